"""Constant globals: which buffers they are, their names, and their data.

A hit in the kernel cache imports this, so NumPy is imported only where it is needed.
"""

import math

# What hashlib offers under this name, without OpenSSL.
from _blake2 import blake2b
from itertools import count
from typing import Any

from mlir import ir

from tirbridge import _native
from tirbridge.ir.dtypes import DTYPES, NIBBLES, bytes_of, to_dtype
from tirbridge.ir.structure import (
    body_of,
    collect,
    find_symbol,
    is_argument,
    name_of,
    owner_of,
    value_name,
)

_CONTENTS = "initial_value"
# Up to here, data is written out in the op and in keys.
_MOST_INLINE_BYTES = 1024


def global_of(buffer: ir.Value) -> ir.OpView | None:
    """The `memref.global` that `buffer` is all of."""
    if is_argument(buffer) or name_of(op := owner_of(buffer)) != "memref.get_global":
        return None
    return find_symbol(op, "name")


def is_constant(buffer: ir.Value) -> bool:
    """Whether `buffer` is a constant global whose data the module holds, and so can repack."""
    declared = global_of(buffer)
    if declared is None or "constant" not in declared.attributes:
        return False
    return _is_readable(declared.attributes.get(_CONTENTS))


def _is_readable(contents: ir.Attribute | None) -> bool:
    if contents is None or (data := _native.raw_data(contents)) is None:
        return False
    kind = contents.type
    size = math.prod(kind.shape) * bytes_of(kind.element_type)
    is_whole = isinstance(contents, ir.DenseElementsAttr) or len(data) == size
    return is_whole and _dtype_of(kind) in DTYPES.keys() - NIBBLES


def _dtype_of(kind: ir.Type) -> str:
    element = kind.element_type
    if isinstance(element, ir.IntegerType) and not element.is_signless:
        return f"{'u' * element.is_unsigned}int{element.width}"
    return to_dtype(element)


def read_constant(buffer: ir.Value) -> Any:
    """A read-only NumPy array of a buffer that `is_constant`. It must not outlive the context."""
    declared = global_of(buffer)
    assert declared is not None
    return read_elements(declared.attributes[_CONTENTS])


def read_elements(contents: ir.Attribute) -> Any:
    """As `read_constant`, for an attribute. None if the module does not hold its data."""
    import numpy as np

    from tirbridge.runtime.arrays import numpy_type

    if not _is_readable(contents):
        return None
    kind, name = contents.type, _dtype_of(contents.type)
    data, is_dense = _native.raw_data(contents), isinstance(contents, ir.DenseElementsAttr)
    assert data is not None
    if name == "bool":
        # `dense` packs them into bits.
        raw = np.frombuffer(data, "uint8")
        flat = (np.unpackbits(raw, bitorder="little") if is_dense else raw) != 0
    else:
        flat = np.frombuffer(data, numpy_type(name))
    if is_dense and contents.is_splat:
        return np.broadcast_to(flat[0], kind.shape)
    return flat[: math.prod(kind.shape)].reshape(kind.shape)


def add_constant(function: ir.OpView, symbol: str, array: Any, element: ir.Type) -> ir.Value:
    """Declare a global before `function`, under a name like `symbol`, and read it here.

    It takes over `array`, which is a contiguous NumPy array.
    """
    taken = {op.attributes["sym_name"].value for op in function.operation.block}
    symbol = unused_name(symbol, taken)
    if array.nbytes > _MOST_INLINE_BYTES:
        tensor = ir.RankedTensorType.get(array.shape, element)
        contents = ir.DenseResourceElementsAttr.get_from_buffer(
            array.reshape(-1).view("uint8"), "constant", tensor, alignment=array.itemsize
        )
    elif array.dtype == bool:
        contents = ir.DenseElementsAttr.get(array)
    else:
        bits = array.view(f"u{array.itemsize}")
        contents = ir.DenseElementsAttr.get(bits, type=element, shape=list(array.shape))
    kind = ir.MemRefType.get(array.shape, element)
    attributes = {
        "sym_name": ir.StringAttr.get(symbol),
        "sym_visibility": ir.StringAttr.get("private"),
        "type": ir.TypeAttr.get(kind),
        "constant": ir.UnitAttr.get(),
        _CONTENTS: contents,
    }
    ir.Operation.create("memref.global", attributes=attributes, ip=ir.InsertionPoint(function))
    reference = {"name": ir.FlatSymbolRefAttr.get(symbol)}
    return ir.Operation.create("memref.get_global", [kind], attributes=reference).result


def unused_name(wanted: str, taken: set[Any]) -> str:
    names = (f"{wanted}_{suffix}" if suffix else wanted for suffix in count())
    return next(name for name in names if name not in taken)


def name_constants(function: ir.OpView) -> None:
    """Make each constant one buffer, which `function` gets first, under a name of its own.

    An unnamed `memref.get_global` would be rebuilt for each use, as if it were another buffer.
    """
    reads = [op for op in collect(function, "memref.get_global") if is_constant(op.result)]
    if not reads:
        return
    body, kept = body_of(function), dict[str, ir.OpView]()
    taken = set(map(value_name, body.arguments))
    taken.update(_native.list_strings(function.operation, "tir.alloc", "buffer_name"))
    for op in reads:
        first = kept.setdefault(op.attributes["name"].value, op)
        if first is op:
            taken.add(name := unused_name(str(value_name(op.result)), taken))
            op.attributes["tir.name"] = ir.StringAttr.get(name, function.context)
        else:
            op.result.replace_all_uses_with(first.result)
            op.operation.erase()
    for op in reversed(kept.values()):
        if op != body.operations[0]:
            op.move_before(body.operations[0])


def is_bulky(op: ir.OpView) -> bool:
    """Whether `op` is a global whose data has a long text, or one that only names it."""
    contents = op.attributes.get(_CONTENTS) if name_of(op) == "memref.global" else None
    if contents is None or (data := _native.raw_data(contents)) is None:
        return False
    return len(data) > _MOST_INLINE_BYTES or not isinstance(contents, ir.DenseElementsAttr)


def digest_contents(op: ir.OpView) -> str | None:
    """What stands for the data of a global that `is_bulky`."""
    if not is_bulky(op):
        return None
    contents = op.attributes[_CONTENTS]
    data = _native.raw_data(contents) or b""
    # As bits and as bytes, booleans could be the same data.
    form = type(contents).__name__ if _dtype_of(contents.type) == "bool" else ""
    return form + blake2b(data, digest_size=32).hexdigest()


def with_digests(module: ir.Operation) -> ir.Operation:
    """`module`, or a copy to print into a key, whose globals have digests in place of data."""
    digests = list(map(digest_contents, body_of(module).operations))
    if not any(digests):
        return module
    copy = module.clone(False)
    for op, digest in zip(body_of(copy).operations, digests):
        if digest:
            op.attributes[_CONTENTS] = ir.StringAttr.get(digest, module.context)
    return copy.operation
