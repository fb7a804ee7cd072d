"""The rule for a reduction whose vectors lie along its output: a matmul, a convolution, a pool."""

import math
from collections.abc import Sequence

from tirbridge.auto.cpu.copies import (
    absorb_epilogue,
    finish_copy,
    is_direct,
    pack_panels,
    pack_rows,
    stage,
)
from tirbridge.auto.cpu.machine import Machine
from tirbridge.auto.cpu.tiles import STREAMED, Tile
from tirbridge.auto.nests import Nest, attempt, read_nest
from tirbridge.schedule.handles import Block, Loop

# The most multiply-adds that unrolling may put in one loop body.
_MOST_UNROLLED = 64
_LONGEST_WINDOW = 9
# Steps of this many bytes leave most of each line unused.
_FAR = 256
# With no more terms, a tile waits for its output, unless that is written in runs of a page.
_SHALLOW, _PAGE = 64, 4096


class _Tiling:
    """
    for the axes that the packed inputs need, and panels of columns:      # outer, parallel
        for blocks of the longest reduce axis, if a panel would outgrow the cache:
            pack the panel
            for the other spatial axes, by tiles:                          # near
                for the reduce axes:
                    for the rows and the columns of a tile: ...            # unrolled, vectorized
    """

    def __init__(self, machine: Machine, nest: Nest, tile: Tile) -> None:
        self.machine, self.sch, self.nest, self.tile = machine, machine.sch, nest, tile
        self.columns = tile.width * machine.lanes(nest)
        if nest.axes[tile.lane].is_constant:
            self.columns = min(self.columns, nest.axes[tile.lane].size)
        self.loops = {at: axis.loop for at, axis in enumerate(nest.axes)}
        self.sizes = {at: axis.size for at, axis in enumerate(nest.axes)}
        self.packed = [use for use in nest.inputs if use.name in tile.packed]
        self.reduced = sorted(nest.reduced, key=self.sizes.__getitem__ if self.packed else None)
        self.deepest = max(self.reduced[::-1], key=self.sizes.__getitem__)
        self.streams = any(
            use.stride(tile.lane) == 1
            and abs(use.stride(self.deepest) or 0) > 2 * self.columns
            and nest.count(use.axes) * use.width > machine.target.caches.l2
            and nest.reuse(use) <= STREAMED
            for use in nest.inputs
            if use not in self.packed
        )
        """Whether a large input is read in place, in rows that lie far apart."""
        self.rereads = not self.streams and self._outgrows_cache()
        """Whether each tile would fetch again, from memory, what is read in place."""
        self.goes_by_rows = self._is_bound_by_output() and bool(self._pick("by rows", [1, 0]))
        """Whether all panels are packed beforehand, so that the output is written in order."""

    def _outgrows_cache(self) -> bool:
        nest, room = self.nest, self.machine.target.caches.l2 // 2
        (output, *_), depth = nest.outputs, nest.count(nest.reduced)
        is_deep = depth * self.columns * max(use.width for use in nest.inputs or [output]) > room
        own = [at for at in output.axes if not all(at in use.axes for use in nest.inputs)]
        is_small = nest.count(own) * output.width <= room
        return nest.is_contraction and not self.packed and is_deep and is_small

    def _is_bound_by_output(self) -> bool:
        nest, lane, cache = self.nest, self.tile.lane, self.machine.target.caches.l2
        output = nest.outputs[0]
        return (
            not nest.is_nested
            and nest.count(nest.reduced) <= _SHALLOW
            and nest.count(output.axes) * output.width > 2 * cache
            and output.stride(lane) == 1
            and nest.axes[lane].is_constant
            and nest.axes[lane].size * output.width >= _PAGE // 2
            and 0 < sum(nest.count(use.axes) * use.width for use in self.packed) <= cache // 2
        )

    def run(self, epilogue: Block | None) -> bool:
        sch, nest, tile = self.sch, self.nest, self.tile
        own = [at for at in (tile.row, tile.lane) if at is not None]
        drain = stage(sch, nest, nest.outputs[0], own)
        is_absorbed, start = absorb_epilogue(sch, epilogue), self._find_start()
        last = [*self.reduced, tile.lane]
        packs = [stage(sch, read_nest(sch, nest.block), use, last) for use in self.packed]
        attempt(sch, self._pack_rows)

        depth = self._choose_depth()
        inside = [self._split(tile.lane, self.columns)]
        if tile.row is not None and tile.height > 1:
            inside.insert(0, self._split(tile.row, tile.height))
        outer, sizes, near = self._order_spatial(bool(depth), len(inside))
        blocks = [self._split_off_blocks(depth)] if depth else []
        summed = [self.loops[at] for at in self.reduced]
        unrolled = self._choose_unrolled(summed)
        sch.reorder(*outer, *blocks, *near, *summed, *inside)

        home = outer[-1] if depth else [*outer, *near][-1]
        sch.reverse_compute_at(drain, home)
        finish_copy(self.machine, drain, is_small=not depth)
        if start:
            sch.compute_at(start, home)
            finish_copy(self.machine, start, is_small=not depth)
        for copy in packs:
            if self.goes_by_rows:
                pack_panels(sch, copy, self.columns)
            else:
                sch.compute_at(copy, [*outer, *blocks][-1])
            finish_copy(self.machine, copy)
        sch.vectorize(inside[-1])
        for loop in [*inside[:-1], *unrolled]:
            sch.unroll(loop)
        if nest.has_init:
            sch.decompose_reduction(nest.block, [*blocks, *summed][0])
        self.machine.parallelize(nest, outer, sizes)
        return is_absorbed

    def _pick(self, what: str, options: Sequence[int]) -> int:
        return self.machine.choices.pick(f"{self.nest.name} {what}", options)

    def _split(self, axis: int, factor: int) -> Loop:
        """Keeps the outer part, and returns the inner one."""
        self.loops[axis], inner = self.sch.split(self.loops[axis], [None, factor])
        self.sizes[axis] = -(-self.sizes[axis] // factor)
        return inner

    def _split_off_blocks(self, depth: int) -> Loop:
        outer, self.loops[self.deepest] = self.sch.split(self.loops[self.deepest], [None, depth])
        self.sizes[self.deepest] = depth
        return outer

    def _find_start(self) -> Block | None:
        """The copy that brings in the earlier sums, for a block with no init."""
        name = self.sch.get(self.nest.block).writes[0]
        producers = self.sch.get_producers(self.nest.block)
        return next((each for each in producers if name in self.sch.get(each).writes), None)

    def _pack_rows(self) -> None:
        """Pack an input of which each step would take a few elements of a distant line."""
        row, lane = self.tile.row, self.tile.lane
        if row is None or not self.packed or self.sizes[lane] <= 2 * self.columns:
            return
        for use in self.nest.inputs:
            is_far = abs(use.stride(self.deepest) or 0) * use.width >= _FAR
            if is_far and is_direct(use) and use.axes & {row, lane} == {row}:
                pack_rows(self.machine, self.nest, use, row, self.tile.height, self.reduced)

    def _choose_depth(self) -> int:
        """The steps of the deepest axis in one block, or 0 for all."""
        nest, size = self.nest, self.sizes[self.deepest]
        options = [16, 8, 32, 64] if self.streams else [0]
        if self.rereads or (self.packed and not self.streams):
            widths = sum(use.width for use in self.packed or nest.inputs)
            step = nest.count(nest.reduced) // size * widths
            fits = max(self.machine.target.caches.l2 // 2 // (step * self.columns), 16)
            even = math.ceil(size / math.ceil(size / fits) / 4) * 4
            if not nest.axes[self.deepest].is_constant:
                return self._pick("depth", [fits, 0])
            options = [even if size > fits else 0, 128, 256, 512]
        return self._pick("depth", [each if each < size else 0 for each in options])

    def _order_spatial(
        self, has_blocks: bool, parts: int
    ) -> tuple[list[Loop], list[int], list[Loop]]:
        """The outer loops with their sizes, and the near ones."""
        nest, cores = self.nest, self.machine.target.num_cores
        needed = {at for use in self.packed for at in use.axes}
        far = [at for at in nest.spatial if at in needed or not self.packed or self.goes_by_rows]
        if (self.streams or self.rereads) and has_blocks:
            far = [at for at in far if all(at in use.axes for use in nest.inputs)]
        near = [at for at in nest.spatial if at not in far]
        outer, sizes = [self.loops[at] for at in far], [self.sizes[at] for at in far]
        # Threads that cannot share out the panels share out rows, and each packs its own.
        spread, tasks = max(near, key=self.sizes.__getitem__, default=None), math.prod(sizes)
        if spread is not None and not nest.is_nested and tasks < 4 * cores:
            count = min(cores // math.gcd(tasks, cores), self.sizes[spread])
            if count > 1 and nest.axes[spread].is_constant:
                chunk, self.loops[spread] = self.sch.split(self.loops[spread], [count, None])
                outer, sizes = [*outer, chunk], [*sizes, count]
        if not outer:
            first = self.sch.get_loops(nest.block)[-len(self.loops) - parts]
            outer, sizes = [self.sch.add_unit_loop(first)], [1]
        return outer, sizes, [self.loops[at] for at in near]

    def _choose_unrolled(self, summed: list[Loop]) -> list[Loop]:
        """The reduce loops to unroll. One that is split for it takes two places in `summed`."""
        body = self.tile.height * self.tile.width
        chosen: list[Loop] = []
        # LLVM starts the next step's loads early, and would spill sums to make room.
        if body + self.tile.width + 3 > self.machine.target.vector_registers:
            return chosen
        for at, loop in reversed(list(zip(self.reduced, summed))):
            size = self.sizes[at]
            if size == 1:
                continue
            if not self.nest.axes[at].is_constant:
                break
            if size <= _LONGEST_WINDOW and size * body <= _MOST_UNROLLED:
                chosen, body = [*chosen, loop], body * size
                continue
            factors = [n for n in (4, 2) if size % n == 0 and n * body <= _MOST_UNROLLED]
            if not chosen and (factor := self._pick("unroll", [*factors, 1])) > 1:
                place = summed.index(loop)
                summed[place : place + 1] = self.sch.split(loop, [None, factor])
                chosen.append(summed[place + 1])
            break
        return chosen


def tile_reduction(machine: Machine, nest: Nest, tile: Tile, epilogue: Block | None) -> bool:
    """Returns whether `epilogue` has become part of the tile's write-back."""
    return _Tiling(machine, nest, tile).run(epilogue)
