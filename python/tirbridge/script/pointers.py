"""Addresses, which only atomics, external calls and `T.decl_buffer` take."""

from collections.abc import Callable
from typing import Any

from tirbridge.script.arithmetic import binary, dense_strides, plus
from tirbridge.script.buffers import MEMORY, Address, Buffer, Region, flatten, strides_of, unflatten
from tirbridge.script.conversions import as_index, convert
from tirbridge.script.diagnostics import fail
from tirbridge.script.expressions import INDEX, Index, Value, describe, literal_of, same
from tirbridge.script.layouts import Placement


def address_of(target: object) -> Address:
    """Of an element, or of the start of a slice or a buffer."""
    if isinstance(target, Address):
        return target
    if isinstance(target, Buffer):
        return target.data
    if isinstance(target, Value) and target.element:
        buffer, indices = target.element
        return Address(buffer.home, indices)
    if not isinstance(target, Region):
        fail(f"expected a buffer, an element or a slice of one, but got {describe(target)}")
    buffer = target.buffer
    first, sizes = target.bounds()
    start = buffer.shift(first)
    if not buffer.is_box:
        return Address(buffer.home, start)
    last = buffer.shift([plus(at, binary("-", size, 1)) for at, size in zip(first, sizes)])
    if buffer.whole is not None:
        sizes = [plus(binary("-", end, at), 1) for at, end in zip(start, last)]
    return Address(buffer.home, start, sizes=sizes)


def access_ptr(target: object, access: object = "rw", *, offset: object = 0) -> Address:
    """An address, and what the callee may do through it."""
    return address_of(target).moved(as_index(offset)).allowing(access)


def _tvm_access_ptr(ptype: Any, data: object, offset: object, extent: Any, mask: object) -> Address:
    return access_ptr(data, literal_of(mask), offset=offset)


def read_element(target: object, user: str) -> tuple[Buffer, list[Value]]:
    if isinstance(target, Region) or (isinstance(target, Value) and not target.element):
        fail(f"{user} takes one element of a buffer, as in A[i], but got {describe(target)}")
    address = address_of(target)
    buffer, indices = address.buffer, address.indices
    if not same(address.offset, 0):
        indices = unflatten(buffer, address.position)
    return buffer, [convert(index, INDEX) for index in indices]


def pass_address(address: Address) -> tuple[Value, Value]:
    """The buffer that a callee may touch, and how far into it the pointer lies."""
    memory = address.buffer.memory
    if address.sizes is None:
        return memory, convert(address.position, INDEX)
    numbers = (convert(each, INDEX) for each in (*address.indices, *address.sizes))
    return Value(MEMORY, "memref.subview", (memory, *numbers)), convert(address.offset, INDEX)


def make_alias(alias: Buffer, start: Address, fix: Callable[[Index], Index]) -> Buffer:
    """Lay `alias` over the memory at `start`."""
    home = start.buffer
    if alias.dtype != home.dtype:
        fail(
            f"`{home.name}` holds {home.dtype}, not {alias.dtype}; use T.reinterpret on its values"
        )
    first = fix(plus(start.position, alias.placement.offset))
    strides = list(map(fix, alias.placement.strides or dense_strides(alias.shape)))
    alias.memory, alias.whole, alias.placement, alias.is_box = home.memory, home, Placement(), False
    alias.keeps_rows = len(home.shape) == 1 and all(
        same(step, 1) for step in (*strides_of(home), *strides[-1:])
    )
    alias.locate = lambda indices: unflatten(home, plus(first, flatten(indices, strides)))
    return alias


POINTERS: dict[str, Callable[..., Any]] = {
    "address_of": address_of,
    "access_ptr": access_ptr,
    "tvm_access_ptr": _tvm_access_ptr,
    "type_annotation": lambda dtype: dtype,
}
