"""Tells whether an instruction can use an operand where it lies, and packs one that it cannot."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tirbridge.analysis.expr import ZERO, Expr
from tirbridge.layout.algebra import Simplifier, positions_in, substitute, variable
from tirbridge.layout.index import Index
from tirbridge.schedule.handles import Block
from tirbridge.schedule.schedule import Schedule
from tirbridge.tensorize.contraction import Contraction, Operand, read_block
from tirbridge.tensorize.tiling import parallelize

# A smaller copy is over before another thread would have started.
_LEAST_PARALLEL = 1 << 16
# LLVM interleaves up to this many rows with shuffles, where a vector loop gathers each element.
_MOST_INTERLEAVED = 4


@dataclass(frozen=True)
class OperandTile:
    """What one instruction sees of an operand."""

    wanted: Operand
    """As the description has it."""
    strides: Mapping[int, int]
    """Those that the implementation relies on, by axis."""
    tiles: Mapping[int, int]
    """For each loop of the description, in order, the block's iterator and the loop's extent."""

    def fits(self, found: Contraction, operand: Operand) -> bool:
        """Whether every tile of `operand` is already shaped like the parameter."""
        count, extents = len(found.axes), tuple(self.tiles.values())
        simplify = Simplifier((math.inf,) * count + extents)
        inner = [variable(count + n).expr if e > 1 else ZERO for n, e in enumerate(extents)]
        corner = [variable(at).expr * self.tiles.get(at, 1) for at in range(count)]
        within = dict(zip(self.tiles, inner))
        point = [start + within.get(at, ZERO) for at, start in enumerate(corner)]

        def moves(each: Operand, start: Sequence[Expr], end: Sequence[Expr]) -> dict[int, Expr]:
            ends = ([simplify(substitute(i, p)) for i in each.indices] for p in (start, end))
            return {axis: b - a for axis, (a, b) in enumerate(zip(*ends)) if a != b}

        given, needed = (
            moves(operand, corner, point),
            moves(self.wanted, [ZERO] * len(inner), inner),
        )
        if list(given.values()) != list(needed.values()):
            return False
        return all(
            operand.is_dense and _stride(operand, axis) == self.strides[own]
            for axis, own in zip(given, needed)
            if own in self.strides
        )

    def find_axes(self, operand: Operand) -> dict[int, int] | None:
        """The axis of `operand` that each tiled iterator walks along, from the start of a tile."""
        axes: dict[int, int] = {}
        for at, extent in self.tiles.items():
            users = [n for n, index in enumerate(operand.indices) if at in positions_in(index)]
            if extent == 1 or not users:
                continue
            rest = operand.indices[users[0]] - variable(at).expr
            if users[1:] or positions_in(rest) & {*self.tiles} or rest.content % extent:
                return None
            axes[at] = users[0]
        return axes


def _stride(operand: Operand, axis: int) -> int | None:
    later = operand.shape[axis + 1 :]
    return None if None in later else math.prod(filter(None, later))


def pack(
    sch: Schedule, block: Block, at: int, window: OperandTile, copy: Block | None, source: Operand
) -> None:
    """Lay out the scratch of an operand tile by tile, and have `copy` fill it in that order.

    Tiles that one sum uses lie side by side. `source` is the operand before it had scratch.
    """
    found = read_block(sch, block)
    operand = found.operands[at]
    axes = window.find_axes(operand) or {}
    extents = {axis: window.tiles[iterator] for iterator, axis in axes.items()}

    def rank(axis: int) -> tuple[bool, bool]:
        kinds = {found.axes[n].kind for n in positions_in(operand.indices[axis])}
        return "reduce" in kinds and ("spatial" not in kinds or axis in extents), axis in extents

    order = sorted(range(len(operand.shape)), key=rank)

    def tiled(*i: Index) -> list[Index]:
        outer = [i[axis] // extents.get(axis, 1) for axis in order]
        rests = [
            (i[axes[n]] % size).expr if n in axes else ZERO for n, size in window.tiles.items()
        ]
        return outer + [Index(substitute(e, rests)) for e in window.wanted.indices if e.terms]

    sch.transform_layout(block, operand.name, tiled, pad_value=0)
    if copy is None:
        return

    iterators = list(window.tiles)
    moved = [iterators[n] for index in window.wanted.indices for n in sorted(positions_in(index))]
    tops, parts = sch.get_loops(copy)[-len(order) :], {}
    for axis, extent in extents.items():
        tops[axis], parts[axis] = sch.split(tops[axis], [None, extent])
    within = [n for n in dict.fromkeys(moved) if n in axes]
    sch.reorder(*(tops[axis] for axis in order), *(parts[axes[n]] for n in within))
    interleaves = any(
        window.tiles[n] <= _MOST_INTERLEAVED and n not in source.axes_in(slice(-1, None))
        for n in within[-1:]
    )
    finish_copy(sch, copy, operand, len(order) + len(within), interleaves)


def finish_copy(
    sch: Schedule, copy: Block, scratch: Operand, depth: int, interleaves: bool = False
) -> None:
    """Vectorize the last of the `depth` loops of a copy, and share the others among threads.

    A last loop that interleaves a few rows is unrolled instead.
    """
    if loops := sch.get_loops(copy)[-depth:] if depth else []:
        (sch.unroll if interleaves else sch.vectorize)(loops[-1])
        if scratch.size >= _LEAST_PARALLEL:
            parallelize(sch, loops[: min(len(scratch.shape), depth - 1)])
