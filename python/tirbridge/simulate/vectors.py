"""What the ops on vectors compute, if they touch no memory. A vector is a tuple of numbers."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

from mlir import ir

from tirbridge.ir.attributes import case_of
from tirbridge.ir.dtypes import MOST_LANES, bits_of
from tirbridge.ir.structure import constant_of, name_of
from tirbridge.simulate.instructions import find_instruction
from tirbridge.simulate.scalars import (
    Formula,
    combiner,
    exact_formula,
    from_bits,
    is_scalar,
    narrower,
    to_bits,
)


class CannotRunError(Exception):
    """The caller gives the message its place."""


def is_vector(kind: ir.Type) -> bool:
    if not isinstance(kind, ir.VectorType) or kind.rank != 1 or kind.scalable:
        return False
    return kind.shape[0] <= MOST_LANES and is_scalar(kind.element_type)


def _lanes(kind: ir.Type) -> tuple[ir.Type, int]:
    return (kind.element_type, kind.shape[0]) if is_vector(kind) else (kind, 1)


def _size(kind: ir.Type) -> int:
    element, count = _lanes(kind)
    return bits_of(element) * count


def _packer(kind: ir.Type) -> Formula:
    """Gives all the bits of a value as one integer, with lane 0 lowest."""
    element = _lanes(kind)[0]
    encode, width = to_bits(element), bits_of(element)
    if not is_vector(kind):
        return encode
    return lambda vector: sum(encode(x) << at * width for at, x in enumerate(vector))


def _unpacker(kind: ir.Type) -> Formula:
    element, count = _lanes(kind)
    decode, width = from_bits(element), bits_of(element)
    if not is_vector(kind):
        return decode
    return lambda bits: tuple(decode(bits >> at * width) for at in range(count))


def _intrinsic(op: ir.OpView) -> Formula:
    name = op.attributes["callee"].value
    if (instruction := find_instruction(name)) is None:
        advice = "compile the function" if name.startswith("llvm.") else "use a GPU target"
        raise CannotRunError(f"the interpreter has no model of {name!r:.80}; {advice}")
    skipped, given = len(instruction.shape), list(op.operands)
    if tuple(map(constant_of, given[:skipped])) != instruction.shape:
        raise CannotRunError(
            f"the interpreter models `{name}` only with the shape {instruction.shape}"
        )
    bits, kinds = _size(op.result.type), [operand.type for operand in given[skipped:]]
    if bits not in instruction.widths or list(map(_size, kinds)) != [bits] * instruction.arity:
        wanted = " or ".join(map(str, instruction.widths))
        raise CannotRunError(
            f"`{name}` takes {instruction.arity} operands of {wanted} bits and gives as many bits, "
            f"but these have {list(map(_size, kinds))} and the result has {bits}"
        )
    packers, unpack = list(map(_packer, kinds)), _unpacker(op.result.type)

    def run(*operands: Any) -> Any:
        registers = (
            pack(x).to_bytes(bits // 8, "little") for pack, x in zip(packers, operands[skipped:])
        )
        return unpack(int.from_bytes(instruction.run(*registers), "little"))

    return run


def _lane(vector: Sequence[Any], at: int) -> int:
    if not 0 <= at < len(vector):
        raise CannotRunError(f"lane {at} is out of bounds in a vector of {len(vector)}")
    return at


def _rearrangement(op: ir.OpView) -> Formula | None:
    name, kind = name_of(op), op.result.type
    if name == "vector.broadcast":
        count = _lanes(kind)[1]
        return lambda x: x * (count // len(x)) if type(x) is tuple else (x,) * count
    if name == "vector.from_elements":
        return lambda *elements: elements
    if name == "vector.step":
        return lambda: tuple(range(kind.shape[0]))
    if name in ("vector.create_mask", "vector.constant_mask"):
        count, static = kind.shape[0], op.attributes.get("mask_dim_sizes") or [0]
        return lambda end=static[0]: tuple(-(at < end) for at in range(count))
    if name == "vector.shuffle":
        order = list(op.attributes["mask"])

        def shuffle(a: tuple[Any, ...], b: tuple[Any, ...]) -> tuple[Any, ...]:
            both = a + b
            return tuple(both[_lane(both, at)] for at in order)

        return shuffle
    if name == "vector.bitcast":
        pack, unpack = _packer(op.operands[0].type), _unpacker(kind)
        return lambda vector: unpack(pack(vector))
    if name not in ("vector.extract", "vector.insert") or not op.attributes["static_position"]:
        return None
    static = op.attributes["static_position"][0]
    if name == "vector.extract":
        return lambda vector, at=static: vector[_lane(vector, at)]
    return lambda x, vector, at=static: (*vector[: _lane(vector, at)], x, *vector[at + 1 :])


def vector_formula(op: ir.OpView) -> Formula | None:
    """What `op` gives, rounded or wrapped. None for an unknown op."""
    name = name_of(op)
    if len(op.results) != 1:
        return None
    if name == "tir.intrinsic":
        return _intrinsic(op)
    if name == "arith.select":
        return lambda test, yes, no: (
            tuple(a if each else b for each, a, b in zip(test, yes, no))
            if type(test) is tuple
            else (yes if test else no)
        )
    fit = narrower(_lanes(op.result.type)[0])
    if name == "vector.reduction":
        kind = case_of(op.attributes["kind"])
        combine = combiner(kind, op.result.type)
        return lambda vector, *first: reduce(lambda a, b: fit(combine(a, b)), (*first, *vector))
    if formula := exact_formula(op):
        return lambda *vectors: tuple(map(fit, map(formula, *vectors)))
    return _rearrangement(op)
