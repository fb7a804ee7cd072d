"""The interpreter's loads and stores of vectors: whole, masked, gathered and transferred."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from mlir import ir

from tirbridge.ir.attributes import axes_of, segments_of
from tirbridge.ir.structure import is_buffer, name_of
from tirbridge.simulate.accesses import Accesses
from tirbridge.simulate.closures import Registers, Step, refuse
from tirbridge.simulate.memory import View
from tirbridge.simulate.vectors import is_vector

_Lanes = Sequence[Sequence[int] | None]
"""The indices of each lane's element, or None for a lane that is off."""


def _in_memory(view: View, first: Sequence[int], offset: int) -> list[int]:
    """The element that lies `offset` elements after `first`, in its row or another."""
    position = offset + sum(at * math.prod(view.shape[n + 1 :]) for n, at in enumerate(first))
    indices = []
    for size in reversed(view.shape[1:]):
        position, index = divmod(position, max(size, 1))
        indices.append(index)
    return [position, *reversed(indices)]


class VectorAccesses(Accesses):
    def _locator(
        self, op: ir.OpView, buffer: ir.Value, vector: ir.Value
    ) -> Callable[[View, Sequence[int], Sequence[Any]], _Lanes]:
        """Takes the buffer, the indices, and the operands after those."""
        if not is_buffer(buffer) or not buffer.type.rank or not is_vector(vector.type):
            refuse(op, f"the {self._runner} cannot access {vector.type} in {buffer.type}")
        name, count = name_of(op), vector.type.shape[0]
        spans_rows = 0 <= buffer.type.shape[-1] < count
        if name in ("vector.load", "vector.store"):
            return lambda view, first, _: view.run_from(first, count, spans_rows)
        if name in ("vector.maskedload", "vector.maskedstore"):
            return lambda view, first, rest: [
                at if is_on else None
                for at, is_on in zip(view.run_from(first, count, spans_rows), rest[0])
            ]
        if name in ("vector.gather", "vector.scatter"):
            return lambda view, first, rest: [
                _in_memory(view, first, offset) if is_on else None
                for offset, is_on in zip(rest[0], rest[1])
            ]
        (axis,), (in_bounds,) = (
            axes_of(op.attributes["permutation_map"]),
            op.attributes["in_bounds"],
        )
        has_mask, may_pass = bool(segments_of(op)[-1]) and axis is not None, not in_bounds.value

        def transfer(view: View, first: Sequence[int], rest: Sequence[Any]) -> _Lanes:
            lanes = [
                [at + lane * (n == axis) for n, at in enumerate(first)] for lane in range(count)
            ]
            return [
                None
                if (has_mask and not rest[-1][lane])
                or (may_pass and axis is not None and at[axis] >= view.shape[axis])
                else at
                for lane, at in enumerate(lanes)
            ]

        return transfer

    def _vector_load(self, op: ir.OpView) -> Step:
        locate, load = self._locator(op, op.operands[0], op.result), self._loader(op)
        rank, is_padded = op.operands[0].type.rank, name_of(op) == "vector.transfer_read"

        def run(registers: Registers, view: View, *operands: Any) -> Sequence[Any]:
            rest = operands[rank:]
            values = (
                load(registers, view, at) if at else rest[0] if is_padded else rest[-1][lane]
                for lane, at in enumerate(locate(view, operands[:rank], rest))
            )
            return (tuple(values),)

        return self._general(op, run)

    def _vector_store(self, op: ir.OpView) -> Step:
        target, source = (0, -1) if is_buffer(op.operands[0]) else (1, 0)
        locate = self._locator(op, op.operands[target], op.operands[source])
        end = target + 1 + op.operands[target].type.rank

        def run(registers: Registers, *operands: Any) -> None:
            view = operands[target]
            lanes = locate(view, operands[target + 1 : end], operands[end:])
            for at, value in zip(lanes, operands[source]):
                if at:
                    view.data[self._position(op, registers, view, at)] = value

        return self._general(op, run)

    _vector_maskedload = _vector_gather = _vector_transfer_read = _vector_load
    _vector_maskedstore = _vector_scatter = _vector_transfer_write = _vector_store
