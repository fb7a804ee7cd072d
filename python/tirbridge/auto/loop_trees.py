"""Loops that several blocks share, as a tree of handles, and what their dependences allow."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import groupby

from mlir import ir

from tirbridge.analysis.accesses import Analysis, buffers_of, home_of, writes
from tirbridge.analysis.conflicts import find_races
from tirbridge.analysis.coverage import is_private
from tirbridge.dialects import tir
from tirbridge.ir.structure import collect
from tirbridge.schedule.computation import Nest
from tirbridge.schedule.handles import Block, Loop
from tirbridge.schedule.schedule import Schedule
from tirbridge.schedule.scratch import is_scratch
from tirbridge.schedule.step import Step


@dataclass(frozen=True)
class LoopTree:
    loop: Loop
    outer: tuple[Loop, ...]
    """The loops around it."""
    children: tuple[LoopTree | Block, ...]

    @property
    def subtrees(self) -> list[LoopTree]:
        return [each for each in self.children if isinstance(each, LoopTree)]

    @property
    def blocks(self) -> list[Block]:
        return [
            block
            for each in self.children
            for block in (each.blocks if isinstance(each, LoopTree) else [each])
        ]

    def walk(self) -> Iterator[LoopTree]:
        yield self
        for each in self.subtrees:
            yield from each.walk()

    @property
    def innermost(self) -> list[LoopTree]:
        return [each for each in self.walk() if not each.subtrees]

    @property
    def height(self) -> int:
        return 1 + max((each.height for each in self.subtrees), default=0)


def read_trees(sch: Schedule, blocks: Sequence[Block], depth: int = 0) -> list[LoopTree | Block]:
    """The statements that hold `blocks`, inside the `depth` loops that are around them all."""

    def grow(paths: list[tuple[Block, list[Loop]]], at: int) -> Iterator[LoopTree | Block]:
        for head, run in groupby(paths, lambda path: path[1][at : at + 1]):
            if head:
                yield LoopTree(head[0], (*(own := list(run))[0][1][:at],), (*grow(own, at + 1),))
            else:
                yield from (block for block, _ in run)

    return list(grow([(block, sch.get_loops(block)) for block in blocks], depth))


def read_tree(sch: Schedule, loop: Loop) -> LoopTree:
    blocks = sch.get_child_blocks(loop)
    (tree,) = read_trees(sch, blocks, sch.get_loops(blocks[0]).index(loop))
    assert isinstance(tree, LoopTree)
    return tree


@contextmanager
def look_at_loop(sch: Schedule, loop: Loop) -> Iterator[tuple[Step, tir.ForOp]]:
    with sch._look(loop._function, "analyze the loop") as step:
        yield step, step.loop(loop)


def is_untouched(sch: Schedule, tree: LoopTree) -> bool:
    """Whether all its loops are serial, and none is part of a hand-written schedule."""
    with look_at_loop(sch, tree.loop) as (_, op):
        is_plain = all(
            each.kind == "serial" and not each.annotations for each in collect(op, "tir.for")
        )
        return is_plain and not collect(op, "tir.launch_thread")


def find_trees(sch: Schedule, nests: Sequence[Nest], wanted: set[Block]) -> list[LoopTree]:
    """The untouched statements, among those of `nests`, that hold a block of `wanted`."""
    trees = read_trees(sch, [nest.block for nest in nests]) if wanted else []
    chosen = (x for x in trees if isinstance(x, LoopTree) and wanted.intersection(x.blocks))
    return [tree for tree in chosen if is_untouched(sch, tree)]


def find_private(analysis: Analysis, loop: tir.ForOp) -> list[ir.Value]:
    """The scratch that each iteration has to itself, or could have."""
    body, outputs = analysis.inside(loop), buffers_of(writes(analysis.accesses_in(loop)))
    return [
        buffer
        for buffer in filter(is_scratch, outputs)
        if analysis.site(home_of(buffer)).lies_in(body)
        or (not _is_moved(analysis, buffer, loop) and is_private(analysis, buffer, loop))
    ]


def _is_moved(analysis: Analysis, buffer: ir.Value, loop: tir.ForOp) -> bool:
    counter, stores = analysis.variable(loop).atom, writes(analysis.accesses_in(loop, buffer))
    return any(counter in index.atoms for store in stores for index in store.indices)


def is_independent(sch: Schedule, loop: Loop) -> bool:
    with look_at_loop(sch, loop) as (step, op):
        analysis = step.analysis
        private = find_private(analysis, op)
        shared = [each for each in analysis.accesses_in(op) if each.buffer not in private]
        return next(find_races(analysis, op, shared), None) is None
