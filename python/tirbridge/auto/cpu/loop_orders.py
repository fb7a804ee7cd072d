"""Lists the loops around a register tile: their blocks, their order and their threads."""

import math
from collections.abc import Iterator, Sequence
from itertools import product

from tirbridge.auto.axes import output_order
from tirbridge.auto.cpu.cost import CostModel, Microkernel
from tirbridge.auto.cpu.machine import Machine, has_work_to_share
from tirbridge.auto.cpu.microkernels import ceildiv
from tirbridge.auto.cpu.plan import CpuPlan, Level, Pack, Tile
from tirbridge.auto.cpu.terms import Term

# The most instructions that unrolling may put in one loop body, and the longest loop it takes.
_MOST_UNROLLED, _LONGEST_WINDOW = 64, 9
# The rows of an input that are read side by side: for one row of sums, for more, and in a search.
_STREAMED_DEPTHS = 8, 16, 4, 32


class LoopOrders:
    def __init__(self, machine: Machine, model: CostModel) -> None:
        self._machine, self.nest, self.model = machine, model.nest, model
        self._is_shared = not self.nest.is_nested and has_work_to_share([self.nest])

    def _blocks(self, tile: Tile, axis: int | None, tasks: int) -> list[list[Level]]:
        """No loop over blocks of `axis`, or one that helps the caches or the threads."""
        if axis is None:
            return [[]]
        span, cores = tile.span(axis), self._machine.target.num_cores
        count = ceildiv(self.nest.axes[axis].size, span)
        parts = [cores // math.gcd(tasks, cores)] if self._is_shared and tasks < 4 * cores else []
        steps = {ceildiv(count, n) for n in (*parts, 4, 16, 64) if n > 1}
        return [[], *([Level(axis, n * span)] for n in sorted(steps, reverse=True) if n < count)]

    def _depths(
        self, kernel: Microkernel, deepest: int, terms: list[Term], is_all: bool
    ) -> list[int]:
        """The steps of the longest reduce axis in one block, so that a panel fits in the cache."""
        nest, tile = self.nest, kernel.tile
        size, unit = nest.axes[deepest].size, 16 * tile.span(deepest)
        columns = 1 if tile.column is None else tile.span(tile.column)
        step = nest.count(nest.reduced) // size * columns * max((t.width for t in terms), default=1)
        fits = max(self._machine.target.caches.l2 // 2 // step, 1)
        found = [fits, *([fits // 2, fits // 4, fits // 8, fits // 16] if is_all else [])]
        # Nothing hides the wait for the first panel of a constant, so a small one may be better.
        found += [fits // 4, fits // 8, fits // 20] * self.model.reads_stored(kernel)
        even = (_even_step(size, max(each, 1), unit) for each in found)
        return [each for each in dict.fromkeys(even) if each < size]

    def _orders(
        self, kernel: Microkernel, deepest: int | None, is_all: bool
    ) -> Iterator[tuple[list[Level], int]]:
        """The loops outside the innermost sums, and how many of them lie around a packed panel."""
        nest, tile = self.nest, kernel.tile
        terms = self.model.terms(tile.instruction)
        summed = [at for at, term in enumerate(terms) if term.axes.intersection(nest.reduced)]
        panels = [at for at in summed if tile.column in terms[at].axes]
        order = output_order(nest)
        units = [at for at in order if nest.axes[at].size == 1 and nest.axes[at].is_constant]
        far = [
            axis
            for axis in order
            if axis == tile.column
            or axis in units
            or any(use.dimension_of(axis) is not None for at in panels for use in terms[at].uses)
        ]
        batch = [at for at in far if at != tile.column and all(at in terms[n].axes for n in summed)]
        batch = [at for at in far if at in batch or (at in units and at != tile.column)]
        columns, rows = [at for at in far if at not in batch], [at for at in order if at not in far]

        def levels(axes: Sequence[int]) -> list[Level]:
            return [Level(at, tile.span(at)) for at in axes]

        def tasks(axes: Sequence[int]) -> int:
            return math.prod(ceildiv(nest.axes[at].size, tile.span(at)) for at in axes)

        is_packed = bool(kernel.packed & kernel.tiled & {*panels})
        can_block = deepest is not None and tile.has_lanes
        depths = (
            self._depths(kernel, deepest, terms, is_all)
            if can_block and deepest is not None
            else []
        )
        cuts = [[], *([Level(deepest or 0, each)] for each in depths)]
        if can_block and self.model.reads_stored(kernel) and not is_packed:
            # The weights of one row or one pixel of a window also make a panel.
            window = sorted(nest.reduced, key=lambda at: nest.axes[at].size)[:-1]
            cuts += [levels(window[: count + 1]) for count in range(len(window))]
        if not (is_packed and nest.is_nested):
            yield levels(order), 0
        for block, cut in product(
            self._blocks(
                tile, next((at for at in rows if nest.axes[at].size > 1), None), tasks(far)
            ),
            cuts,
        ):
            outer = [*levels(batch), *block, *levels(columns), *cut]
            if rows or cut or is_packed:
                yield [*outer, *levels(rows)], len(outer)
        if is_packed or (rows and self.model.reads_stored(kernel)):
            return
        if can_block and deepest is not None:
            # An input that is read in place goes by a few whole rows at a time.
            counts = _STREAMED_DEPTHS if is_all else [_STREAMED_DEPTHS[tile.height > 1]]
            few = [n * tile.span(deepest) for n in counts]
            depths += [n for n in few if n < nest.axes[deepest].size]
            cuts = [[], *([Level(deepest, each)] for each in depths)]
        for block, cut in product(
            self._blocks(tile, next(iter(columns), None), tasks(batch)), cuts
        ):
            if cut or (block and rows):
                yield [*levels(batch), *block, *cut, *levels(rows), *levels(columns)], 0

    def _sums(
        self, kernel: Microkernel, order: Sequence[int], is_all: bool
    ) -> Iterator[list[Level]]:
        """The innermost loops, with short ones unrolled, or else a few steps of the last."""
        nest, tile = self.nest, kernel.tile
        levels = [Level(at, tile.span(at)) for at in order]
        body = tile.height * tile.width
        terms = self.model.terms(tile.instruction)
        periods = [
            pattern.step(order[-1])[1] // tile.span(order[-1])
            for at, term in enumerate(terms if order else ())
            for pattern in term.patterns
            if at not in kernel.packed
        ]
        # Unrolled, the elements that share a word are taken out of it by constant shifts.
        factors = sorted(n for n in periods if 1 < n <= 8)[:1]
        # LLVM starts the next step's loads early, and would spill sums to make room.
        is_roomy = self.model.spare_registers(kernel) >= 2 and tile.has_lanes
        place = len(levels)
        while is_roomy and place and not factors:
            axis, step, _ = levels[place - 1]
            count = ceildiv(nest.axes[axis].size, step)
            if not nest.axes[axis].is_constant:
                break
            if count > _LONGEST_WINDOW or count * body > _MOST_UNROLLED:
                if body == tile.height * tile.width:
                    factors = [n for n in (4, 2) if count % n == 0 and n * body <= _MOST_UNROLLED]
                break
            place, body = place - 1, body * count
            levels[place] = Level(axis, step, count > 1)
        for factor in factors[: None if is_all else 1]:
            axis, step, _ = levels[place - 1]
            own = [Level(axis, step * factor), Level(axis, step, True)]
            yield [*levels[: place - 1], *own, *levels[place:]]
        if is_all or not factors:
            yield levels
        if is_all and order:
            *rolled, (axis, step, _) = (Level(at, tile.span(at)) for at in order)
            yield [*rolled, Level(axis, step)]
            for n in (2, 4, 8) if nest.axes[axis].is_constant else ():
                is_short = n * tile.height * tile.width <= 2 * _MOST_UNROLLED
                if is_short and nest.axes[axis].size % (n * step) == 0:
                    yield [*rolled, Level(axis, step * n), Level(axis, step, True)]

    def _threads(self, loops: Sequence[Level], packs: Sequence[Pack]) -> int:
        """As few of the first loops as give each thread work, even if a symbolic size is 1."""
        nest, tasks, count = self.nest, 1, 0
        most = min((pack.depth for pack in packs if pack.depth), default=len(loops))
        spans = {at: axis.size for at, axis in enumerate(nest.axes)}
        is_started = False
        for depth, (at, step, _) in enumerate(loops[:most] if self._is_shared else ()):
            is_first = all(level.axis != at for level in loops[:depth])
            is_symbolic = is_first and not nest.axes[at].is_constant
            # Only a division by a constant can be analysed.
            if (
                nest.axes[at].is_reduce
                or tasks >= self._machine.tasks
                or (is_symbolic and is_started)
            ):
                break
            trips, spans[at] = ceildiv(spans[at], step), step
            tasks *= 1 if is_symbolic else trips
            if is_symbolic or trips > 1:
                is_started, count = True, depth + 1
        return count

    def plans(
        self, kernel: Microkernel, stored: tuple[str, ...], is_all: bool
    ) -> Iterator[CpuPlan]:
        """`is_all` adds those that are seldom the best, for a search."""
        nest, tile = self.nest, kernel.tile
        terms = self.model.terms(tile.instruction)
        by_size = sorted(nest.reduced, key=lambda at: nest.axes[at].size)
        deepest = by_size[-1] if by_size else None
        steps = tile.instruction.steps
        if not tile.has_lanes and not tile.instruction.intrinsic:
            orders = [sorted(nest.reduced, key=steps.__contains__)]
        else:
            orders = (
                [by_size] * bool(kernel.tiled) + [nest.reduced] + [by_size, by_size[::-1]] * is_all
            )
        names = tuple(axis.name for axis in nest.axes), tuple(term.name for term in terms)
        inner = [
            each
            for order in dict.fromkeys(map(tuple, orders))
            for each in self._sums(kernel, order, is_all)
        ]
        for outer, depth in self._orders(kernel, deepest, is_all):
            packs = tuple(
                Pack(
                    at,
                    depth if at in kernel.tiled and tile.column in terms[at].axes else 0,
                    at in kernel.tiled,
                )
                for at in sorted(kernel.packed)
            )
            for sums in inner:
                loops = _without_repeats([*outer, *sums])
                if loops is not None:
                    threads = self._threads(loops, packs) * self.model.pays_for_threads(kernel)
                    yield CpuPlan(tile, loops, threads, packs, stored, *names)


def _even_step(size: int, most: int, unit: int) -> int:
    """A multiple of `unit` near `most` that divides `size`, or else leaves the least over."""
    step = ceildiv(ceildiv(size, ceildiv(size, most)), unit) * unit
    return next((n for n in range(step, step * 2 // 3, -unit) if size % n == 0), step)


def _without_repeats(loops: list[Level]) -> tuple[Level, ...] | None:
    """None unless each step of an axis divides the one before it."""
    steps: dict[int, int] = {}
    kept = []
    for level in loops:
        if steps.get(level.axis, level.step) % level.step:
            return None
        kept += [level] * (steps.get(level.axis) != level.step)
        steps[level.axis] = level.step
    return tuple(kept)
