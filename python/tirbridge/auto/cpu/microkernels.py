"""Lists the register tiles for a reduction, each with the ways in which it gets its operands."""

from collections.abc import Iterable, Iterator
from itertools import combinations, product

from tirbridge.auto.cpu.cost import CostModel, Microkernel
from tirbridge.auto.cpu.instructions import tiled_dimension, windows
from tirbridge.auto.cpu.machine import Machine
from tirbridge.auto.cpu.plan import Instruction, Tile
from tirbridge.auto.cpu.terms import Term, divisors
from tirbridge.auto.normalize import ragged_axes
from tirbridge.schedule.computation import Use

# Each row takes an address register, and wide tiles make panels that outgrow the cache.
_MOST_ROWS, _MOST_COLUMNS, _MOST_ROWS_OF_SUMS = 14, 8, 6
# A symbolic edge gets a copy of the tile for each of its sizes.
_MOST_SYMBOLIC_ROWS, _MOST_SYMBOLIC_COLUMNS = 8, 4
# Steps of this many bytes leave most of each line unused.
_FAR = 256

Handling = tuple[bool, bool]
"""Whether a term is packed, and whether it then lies in tiles."""
_IN_PLACE, _CONVERTED, _PACKED, _STORED = (False, False), (True, False), (True, True), (False, True)


def ceildiv(count: int, parts: int) -> int:
    return -(-count // parts)


class Microkernels:
    def __init__(self, machine: Machine, model: CostModel) -> None:
        self._machine, self.nest, self.model = machine, model.nest, model
        self._moving = [at for at in self.nest.spatial if self.nest.axes[at].size > 1]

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
        has_lanes = tile.has_lanes
        is_stored = is_summed and has_lanes and self._can_store(term, instruction, lane)
        if window := windows(instruction).get(number + 1):
            (use,) = term.uses
            is_whole = not ragged_axes(nest, instruction.steps) & use.axes
            is_whole |= self._machine.laid_out.get(use.name) == instruction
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
        is_laid_out |= term.uses[0].name in self._machine.laid_out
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
        nest, lane = self.nest, instruction.lane
        if lane is not None:
            columns = [lane]
            # In a blocked layout, one instruction takes a whole block, and a tile takes several.
            if instruction.intrinsic and nest.axes[lane].size == instruction.steps[lane]:
                alike = (at for at in self._moving if nest.role(at) == nest.role(lane))
                columns += [at for at in alike if at != lane][-1:]
            for column in columns:
                rows: list[int | None] = [a for a in self._moving[::-1] if a not in (lane, column)]
                yield from (Tile(instruction, row, 1, column, 1) for row in rows[:3] or [None])
        elif self._moving[1:]:
            pairs = combinations(self._moving[-3:], 2)
            yield from (Tile(instruction, row, 1, column, 1) for row, column in pairs)
        else:
            yield Tile(instruction, None, 1, next(iter(self._moving), None), 1)

    def _sizes(self, kernel: Microkernel, terms: list[Term]) -> Iterator[Microkernel]:
        """The largest tiles that fit in the registers, and those that divide their axes evenly."""
        nest, tile = self.nest, kernel.tile
        has_lanes = tile.has_lanes
        is_stored = self.model.reads_stored(kernel)

        # Such rows share no loads, and LLVM would take minutes over all the copies of their code.
        lane = tile.instruction.extents[0][0] if tile.instruction.extents else -1
        is_strided = any(p.step(lane)[0] not in (0, 1) for term in terms for p in term.patterns)
        is_bulky = (
            bool(nest.symbols) and not nest.is_contraction and (nest.is_conditional or is_strided)
        )

        def counts(axis: int | None, most: int) -> list[int]:
            if axis is None or (
                is_bulky and (nest.is_conditional or not nest.axes[axis].is_constant)
            ):
                return [1]
            # One tile for all the rows reads packed weights just once.
            is_whole = axis == tile.row and is_stored and nest.axes[axis].size <= most
            if not (nest.axes[axis].is_constant or is_whole):
                most = min(
                    most, _MOST_SYMBOLIC_ROWS if axis == tile.row else _MOST_SYMBOLIC_COLUMNS
                )
            unit = tile.span(axis)
            found = range(1, min(most, ceildiv(nest.axes[axis].size, unit)) + 1)
            for at, term in enumerate(terms):
                for pattern in term.patterns:
                    stride, period = pattern.step(axis)
                    # Each instruction may have a panel of its own, but a vector loop may not.
                    is_own = tile.instruction.intrinsic is not None and period == unit
                    if stride and period and period % unit == 0 and not is_own:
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
        rows = 1 if tile.row is None else ceildiv(nest.axes[tile.row].size, tile.span(tile.row))
        for width in counts(tile.column, _MOST_COLUMNS if is_shared else 1):
            left = 2
            for height in heights[::-1]:
                if left <= 0 and (rows % height or left < 0):
                    continue
                sized = kernel._replace(tile=tile._replace(height=height, width=width))
                if self.model.spare_registers(sized) >= 0 or height == width == 1:
                    left -= 1
                    yield sized

    def stored(self, kernel: Microkernel) -> tuple[str, ...]:
        """The constants that `kernel` reads in its own layout."""
        tile = kernel.tile
        return tuple(
            use.name
            for at, term in enumerate(self.model.terms(tile.instruction))
            if at in kernel.tiled
            and self._can_store(
                term, tile.instruction, tile.column if tile.column in term.axes else tile.row
            )
            for use in term.uses
        )

    def by_form(self, instructions: Iterable[Instruction]) -> list[list[Microkernel]]:
        """Those of one form differ only in the axes and the sizes of their tiles."""
        forms: dict[object, list[Microkernel]] = {}
        for instruction in instructions:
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
        return list(forms.values())
