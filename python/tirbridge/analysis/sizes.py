"""Which symbolic sizes count as at least 1: only those without which a call does nothing."""

from mlir import ir

from tirbridge.ir.signature import find_symbols
from tirbridge.ir.structure import body_of, is_buffer, is_written, owner_of, position_of


def outputs_of(function: ir.OpView) -> list[ir.Value]:
    """A call does nothing if each of these is empty."""
    return [each for each in body_of(function).arguments if is_buffer(each) and is_written(each)]


def least_size(parameter: ir.Value, axis: int) -> int:
    """1 if every output has this size, and otherwise 0."""
    function, own = owner_of(parameter), (position_of(parameter), axis)
    symbols, outputs = find_symbols(function), outputs_of(function)

    def has_size(buffer: ir.Value) -> bool:
        axes = ((position_of(buffer), at) for at in range(buffer.type.rank))
        return any(symbols.get(each, each) == symbols.get(own, own) for each in axes)

    return int(bool(outputs) and all(map(has_size, outputs)))
