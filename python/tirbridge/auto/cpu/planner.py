"""The one planner for CPUs: lists the plans for a reduction, and picks by the cost model."""

import math
from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import cached_property, partial
from itertools import combinations, product

from tirbridge.auto.choices import HOPELESS
from tirbridge.auto.cpu.cost import CostModel, Microkernel, kernel_of
from tirbridge.auto.cpu.instructions import tiled_dimension, windows
from tirbridge.auto.cpu.machine import LEAST_PARALLEL_WORK, Machine
from tirbridge.auto.cpu.plan import CpuPlan, Instruction, Level, Pack, Tile
from tirbridge.auto.cpu.terms import Term, divisors
from tirbridge.auto.normalize import ragged_axes
from tirbridge.schedule.computation import Nest, Use

# Each row takes an address register, and wide tiles make panels that outgrow the cache.
_MOST_ROWS, _MOST_COLUMNS, _MOST_ROWS_OF_SUMS = 14, 8, 6
# The most instructions that unrolling may put in one loop body, and the longest loop it takes.
_MOST_UNROLLED, _LONGEST_WINDOW = 64, 9
# Steps of this many bytes leave most of each line unused.
_FAR = 256
# The tiles of each form for which loops are tried: by the rules, and for a search.
_TILES_TRIED, _TILES_SEARCHED = 3, 16
_STREAMED_DEPTHS = 16, 8, 32

Handling = tuple[bool, bool]
"""Whether a term is packed, and whether it then lies in tiles."""
_IN_PLACE, _CONVERTED, _PACKED, _STORED = (False, False), (True, False), (True, True), (False, True)


def _even(count: int, parts: int) -> int:
    return -(-count // parts)


class Planner:
    def __init__(
        self,
        machine: Machine,
        nest: Nest,
        instructions: Iterable[Instruction],
        like: CpuPlan | None = None,
    ) -> None:
        """`like` is a plan whose layouts of constants all plans must share."""
        self._like = like.tile if like and like.constants else None
        self._machine, self.nest, self.model = machine, nest, CostModel(machine, nest)
        self._instructions = list(instructions)
        self._moving = [at for at in nest.spatial if nest.axes[at].size > 1]
        self._is_shared = not nest.is_nested and (
            nest.work >= LEAST_PARALLEL_WORK or bool(nest.symbols)
        )

    def _ends_with(self, use: Use, axis: int) -> bool:
        """Whether the iterations that round `axis` up would read the padding of a layout."""
        own, dimension = self.nest.axes[axis], use.dimension_of(axis)
        is_plain = dimension is not None and use.is_plain_in(axis) and not use.symbolic
        return is_plain and own.is_constant and use.shape[dimension or 0] == own.size

    def _can_store(self, term: Term, instruction: Instruction, lane: int | None) -> bool:
        """Whether the term's buffers are constants that can be given the layout of a panel."""
        ragged = ragged_axes(self.nest, instruction.steps) if instruction.intrinsic else set()
        return lane in term.axes and all(
            use.name in self._machine.constants
            and use.subscript is None
            and use.is_dense
            and all(self._ends_with(use, at) for at in ragged & use.axes)
            and (lane not in use.axes or tiled_dimension(use, lane, 1) is not None)
            and all(divisors(use, at) is not None for at in use.axes)
            and all(
                tiled_dimension(use, at, step) is not None
                for at, step in instruction.extents
                if at in use.axes
            )
            for use in term.uses
        )

    def _handlings(self, tile: Tile, number: int, term: Term) -> list[Handling]:
        """The ways in which a tile of any size along these axes can get a term."""
        nest, instruction = self.nest, tile.instruction
        lane = tile.column if tile.column in term.axes else tile.row
        is_summed = bool(term.axes.intersection(nest.reduced))
        has_lanes = tile.column in instruction.steps
        is_stored = is_summed and has_lanes and self._can_store(term, instruction, lane)
        if window := windows(instruction).get(number + 1):
            (use,) = term.uses
            is_whole = not ragged_axes(nest, instruction.steps) & use.axes
            if use.scope != window.wanted.scope or not (is_whole or is_stored):
                return [_PACKED if tile.column in term.axes else _CONVERTED]
            if is_stored:
                return [_STORED]
            if not window.fits(nest, use):
                return [_PACKED if tile.column in term.axes else _CONVERTED]
            return [_IN_PLACE]
        found = [_STORED if is_stored else _IN_PLACE]
        is_plain = all(use.is_regular and use.subscript is None for use in term.uses)
        is_laid_out = lane is not None and any(all(each.step(lane)) for each in term.patterns)
        if not is_summed or not is_plain or is_laid_out or nest.count(term.axes) == nest.count():
            return found
        # A sliding window would be copied once for each of its places.
        (use, *others), has_row = term.uses, tile.row in term.axes
        is_unfolded = nest.count(term.axes) > 2 * use.size and not others and use.subscript is None
        is_unfolded &= lane is not None and tiled_dimension(use, lane, 1) is None
        if has_lanes and tile.column in term.axes:
            is_straight = term.patterns[0].step(tile.column or 0)[0] == 1
            if (term.weight or not is_stored) and not (is_unfolded and is_straight):
                return [*found, _PACKED]
        elif has_lanes and has_row and not (is_stored or is_unfolded or nest.is_nested):
            steps = (abs(use.stride(at) or 0) for at in nest.reduced if at in use.axes)
            found += [_PACKED] * (min(steps, default=0) * use.width >= _FAR)
        return found + [_CONVERTED] * (term.weight > 0 and not is_stored)

    def _shapes(self, instruction: Instruction) -> Iterator[Tile]:
        """A tile of one instruction for each choice of its row and its column."""
        own = [at for at, _ in instruction.extents if at in self.nest.spatial]
        if own:
            walked = [at for at in self._output_order() if at in own] or own
            rows: list[int | None] = [at for at in self._moving[::-1] if at != walked[-1]]
            yield from (Tile(instruction, row, 1, walked[-1], 1) for row in rows[:3] or [None])
        elif self._moving[1:]:
            pairs = combinations(self._moving[-3:], 2)
            yield from (Tile(instruction, row, 1, column, 1) for row, column in pairs)
        else:
            yield Tile(instruction, None, 1, next(iter(self._moving), None), 1)

    def _sizes(self, kernel: Microkernel, terms: list[Term]) -> Iterator[Microkernel]:
        """The largest tiles that fit in the registers, and those that divide their axes evenly."""
        nest, tile = self.nest, kernel.tile
        has_lanes = tile.column in tile.instruction.steps

        def counts(axis: int | None, most: int) -> list[int]:
            if axis is None:
                return [1]
            unit = tile.span(axis)
            found = range(1, min(most, _even(nest.axes[axis].size, unit)) + 1)
            for at, term in enumerate(terms):
                for pattern in term.patterns:
                    stride, period = pattern.step(axis)
                    if stride and period and period % unit == 0:
                        return [n for n in found if period // unit % n == 0]
                    if at in kernel.tiled - kernel.packed and axis in pattern.use.axes:
                        return [
                            n
                            for n in found
                            if tiled_dimension(pattern.use, axis, n * unit) is not None
                        ]
            return list(found)

        # Unless they share a load, more partial sums are better got from more lanes.
        is_shared = has_lanes or any(
            tile.column not in term.axes and term.axes.intersection(nest.reduced) for term in terms
        )
        heights = counts(tile.row, _MOST_ROWS if has_lanes else _MOST_ROWS_OF_SUMS)
        rows = 1 if tile.row is None else _even(nest.axes[tile.row].size, tile.span(tile.row))
        for width in counts(tile.column, _MOST_COLUMNS if is_shared else 1):
            left = 2
            for height in heights[::-1]:
                if left <= 0 and (rows % height or left < 0):
                    continue
                sized = kernel._replace(tile=tile._replace(height=height, width=width))
                if self.model.spare_registers(sized) >= 0 or height == width == 1:
                    left -= 1
                    yield sized

    def _suits(self, kernel: Microkernel) -> bool:
        tile, like = kernel.tile, self._like
        if like is None or like.column is None:
            return True
        is_alike = (tile.instruction, tile.column) == (like.instruction, like.column)
        return is_alike and like.span(like.column) % tile.span(like.column) == 0

    def _least(self, kernel: Microkernel) -> float:
        """No plan around `kernel` takes fewer cycles."""
        return self.model.compute(kernel) + sum(
            self.model.copying(kernel, at) for at in kernel.packed
        )

    def kernels(self, each: int) -> list[Microkernel]:
        """So many of each form, from the fewest cycles up."""
        forms: dict[object, list[Microkernel]] = {}
        for instruction in self._instructions:
            terms = self.model.terms(instruction)
            for tile in self._shapes(instruction):
                options = [self._handlings(tile, at, term) for at, term in enumerate(terms)]
                for handlings in product(*options):
                    packed, tiled = (
                        frozenset(at for at, handling in enumerate(handlings) if handling[part])
                        for part in (0, 1)
                    )
                    form = instruction.name, *instruction.steps, packed, tiled
                    forms.setdefault(form, []).extend(
                        self._sizes(Microkernel(tile, packed, tiled), terms)
                    )
        best = (sorted(filter(self._suits, own), key=self._least)[:each] for own in forms.values())
        return sorted((kernel for own in best for kernel in own), key=self._least)

    def _output_order(self) -> list[int]:
        """The spatial axes, from the longest steps through the output to the shortest."""
        output = self.nest.outputs[0]

        def place(axis: int) -> int:
            moved = (
                at for at in range(len(output.shape)) if axis in output.axes_in(slice(at, None))
            )
            return max(moved, default=-1)

        return sorted(self.nest.spatial, key=place)

    def _blocks(self, tile: Tile, axis: int | None, tasks: int) -> list[list[Level]]:
        """No loop over blocks of `axis`, or one that helps the caches or the threads."""
        if axis is None:
            return [[]]
        span, cores = tile.span(axis), self._machine.target.num_cores
        count = _even(self.nest.axes[axis].size, span)
        parts = [cores // math.gcd(tasks, cores)] if self._is_shared and tasks < 4 * cores else []
        steps = {_even(count, n) for n in (*parts, 4, 16, 64) if n > 1}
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
        even = (_even(_even(size, _even(size, max(n, 1))), unit) * unit for n in found)
        return [each for each in dict.fromkeys(even) if each < size]

    def _orders(
        self, kernel: Microkernel, deepest: int | None, is_all: bool
    ) -> Iterator[tuple[list[Level], int]]:
        """The loops outside the innermost sums, and how many of them lie around a packed panel."""
        nest, tile = self.nest, kernel.tile
        terms = self.model.terms(tile.instruction)
        summed = [at for at, term in enumerate(terms) if term.axes.intersection(nest.reduced)]
        panels = [at for at in summed if tile.column in terms[at].axes]
        order = self._output_order()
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
            return math.prod(_even(nest.axes[at].size, tile.span(at)) for at in axes)

        is_packed = bool(kernel.packed & kernel.tiled & {*panels})
        can_block = deepest is not None and tile.column in tile.instruction.steps
        depths = (
            self._depths(kernel, deepest, terms, is_all)
            if can_block and deepest is not None
            else []
        )
        cuts = [[], *([Level(deepest or 0, each)] for each in depths)]
        if not (is_packed and nest.is_nested):
            yield levels(order), 0
        for block, cut in product(
            self._blocks(tile, next((at for at in rows if at in self._moving), None), tasks(far)),
            cuts,
        ):
            outer = [*levels(batch), *block, *levels(columns), *cut]
            if rows or cut or is_packed:
                yield [*outer, *levels(rows)], len(outer)
        if is_packed:
            return
        if can_block and deepest is not None:
            # An input that is read in place goes by a few whole rows at a time.
            few = [n * tile.span(deepest) for n in _STREAMED_DEPTHS[: None if is_all else 1]]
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
        is_roomy = self.model.spare_registers(kernel) >= 2 and tile.column in tile.instruction.steps
        place = len(levels)
        while is_roomy and place and not factors:
            axis, step, _ = levels[place - 1]
            count = _even(nest.axes[axis].size, step)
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
            trips, spans[at] = _even(spans[at], step), step
            tasks *= 1 if is_symbolic else trips
            if is_symbolic or trips > 1:
                is_started, count = True, depth + 1
        return count

    def plans(self, kernel: Microkernel, is_all: bool = False) -> Iterator[CpuPlan]:
        """`is_all` adds those that are seldom the best, for a search."""
        nest, tile = self.nest, kernel.tile
        terms = self.model.terms(tile.instruction)
        by_size = sorted(nest.reduced, key=lambda at: nest.axes[at].size)
        deepest = by_size[-1] if by_size else None
        steps = tile.instruction.steps
        if tile.column not in steps and not tile.instruction.intrinsic:
            orders = [sorted(nest.reduced, key=steps.__contains__)]
        else:
            orders = (
                [by_size] * bool(kernel.tiled) + [nest.reduced] + [by_size, by_size[::-1]] * is_all
            )
        stored = tuple(
            use.name
            for at, term in enumerate(terms)
            if at in kernel.tiled
            and self._can_store(
                term, tile.instruction, tile.column if tile.column in term.axes else tile.row
            )
            for use in term.uses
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
                    yield CpuPlan(tile, loops, self._threads(loops, packs), packs, stored, *names)

    def _best_for(self, kernel: Microkernel) -> tuple[float, CpuPlan]:
        return min(((self.model.cycles(p), p) for p in self.plans(kernel)), key=lambda p: p[0])

    def _key(self, question: Hashable) -> Hashable:
        """All that an answer depends on, for one function and one target."""
        nest = self.nest
        uses = [
            (use.name, use.dtype, use.shape, str(use.address), use.name in self._machine.constants)
            for use in (*nest.operands, *nest.others)
        ]
        axes = [(axis.name, axis.size, axis.is_constant, axis.is_reduce) for axis in nest.axes]
        own = nest.name, nest.weight, nest.is_nested, *axes, *uses
        return question, own, self._like, *self._instructions

    @cached_property
    def best(self) -> tuple[float, CpuPlan] | None:
        return self._machine.choices.recall(partial(self._key, "best"), self._find_best)

    def _find_best(self) -> tuple[float, CpuPlan] | None:
        found = None
        for kernel in self.kernels(_TILES_TRIED):
            if found and self._least(kernel) >= found[0]:
                break
            own = self._best_for(kernel)
            found = own if not found or own[0] < found[0] else found
        return found

    def _search(self, least: float, best: CpuPlan) -> CpuPlan:
        """Offer other tiles, each in its best loops, and then other loops for the one taken."""
        choices, name = self._machine.choices, self.nest.name

        def list_tiles() -> list[tuple[str, float, tuple[float, CpuPlan]]]:
            kernels = (
                k for k in self.kernels(_TILES_SEARCHED) if self._least(k) < HOPELESS * least
            )
            found = (least, best), *map(self._best_for, kernels)
            return [(plan.kernel_text, cycles, (cycles, plan)) for cycles, plan in found]

        tiles = choices.recall(partial(self._key, "tiles"), list_tiles)
        cycles, first = choices.pick_by_cost(f"{name} tile", tiles)
        kernel = kernel_of(first, self.model.terms(first.tile.instruction))

        def list_loops() -> list[tuple[str, float, CpuPlan]]:
            others = dict.fromkeys(self.plans(kernel, is_all=True))
            return [(plan.loops_text, self.model.cycles(plan), plan) for plan in others]

        loops = choices.recall(partial(self._key, first), list_loops)
        return choices.pick_by_cost(f"{name} loops", [(first.loops_text, cycles, first), *loops])

    def choices(self) -> Iterator[CpuPlan]:
        """The plan to take, then the best of other forms, in case that a step is refused."""
        if not (best := self.best):
            return
        yield self._search(*best) if self._machine.choices.is_searching else best[1]
        ranked_forms = sorted(map(self._best_for, self.kernels(1)), key=lambda each: each[0])
        yield from (plan for _, plan in ranked_forms)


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
