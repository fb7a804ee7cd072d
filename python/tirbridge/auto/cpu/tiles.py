"""Chooses a register tile for a reduction, by a model of the core's load and arithmetic units."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations, product

from tirbridge.auto.cpu.machine import Machine
from tirbridge.auto.nests import Nest, Use

# Recent cores start two loads and two multiply-adds in a cycle, and finish one in four.
_UNITS, _LATENCY = 2, 4
# Cycles for each element that moves alone, as in a gather, and for each vector that is copied.
_SCATTERED, _COPIED = 1.0, 3.0
# Further cycles for each vector that is transposed.
_TURNED = 4.0
# Cycles for each byte that comes from beyond the second-level cache.
_FETCHED = 0.2
# Cycles for each line that comes from that cache.
_FROM_L2 = 2.5
_WAYS, _PAGE = 8, 4096
_MOST_ROWS, _MOST_VECTORS = 14, 8
STREAMED = 32
"""An input that is reused no more than this is read in place, a few rows at a time."""


@dataclass(frozen=True)
class Tile:
    """`height` steps of the axis `row` by `width` of `column`, whose sums stay in registers.

    The vectors lie along `lane`. That is `column` too, unless it is a reduce axis.
    """

    lane: int
    row: int | None
    column: int | None
    height: int
    width: int
    packed: tuple[str, ...]
    """The inputs that are copied, so that the lanes lie side by side."""

    def __str__(self) -> str:
        rows = f"{self.height} of axis {self.row} by " * (self.row is not None)
        packs = f", packing {', '.join(self.packed)}" * bool(self.packed)
        return f"{rows}{self.width} of axis {self.column}, lanes on {self.lane}{packs}"


def _idle(size: int, step: int) -> float:
    """A ragged tile takes as long as a whole one."""
    return math.ceil(size / step) * step / size


class _CostModel:
    def __init__(self, machine: Machine, nest: Nest) -> None:
        self._nest, self._lanes = nest, machine.lanes(nest)
        self._registers = machine.target.vector_registers
        self._cache = machine.target.caches
        self._spatial = [at for at in nest.spatial if nest.axes[at].size > 1]

    def _can_pack(self, use: Use, lane: int) -> bool:
        is_once = sum(each.name == use.name for each in self._nest.inputs) == 1
        # A sliding window would be copied once for each of its places.
        is_unfolded = self._nest.count(use.axes) > 2 * math.prod(use.shape)
        is_reused = self._nest.count() > self._nest.count(use.axes)
        return (
            is_once and use.is_regular and is_reused and not (is_unfolded and use.stride(lane) == 1)
        )

    def _packs(self, lane: int) -> Iterator[tuple[str, ...]]:
        yield ()
        inputs = [use for use in self._nest.inputs if lane in use.axes]
        reused = [use for use in inputs if use.axes.intersection(self._nest.reduced)]
        if lane in self._spatial and (names := [u.name for u in reused if self._can_pack(u, lane)]):
            yield tuple(names)

    def candidates(self) -> Iterator[Tile]:
        nest = self._nest

        def counts(axis: int | None, most: int, lanes: int = 1) -> range:
            return range(1, 2 if axis is None else min(most, -(-nest.axes[axis].size // lanes)) + 1)

        for lane in self._spatial:
            rows: list[int | None] = [at for at in self._spatial if at != lane]
            for packed, row in product(self._packs(lane), rows[::-1] or [None]):
                sizes = product(counts(row, _MOST_ROWS), counts(lane, _MOST_VECTORS, self._lanes))
                yield from (Tile(lane, row, lane, *size, packed) for size in sizes)
        for lane in nest.reduced if not nest.outputs[1:] else ():
            if nest.axes[lane].size >= 2 * self._lanes:
                pairs: list[tuple[int | None, int | None]] = list(combinations(self._spatial, 2))
                for row, column in pairs or [(None, next(iter(self._spatial), None))]:
                    # Unless they share a load, more sums are better got from more lanes.
                    is_shared = any(column not in u.axes and lane in u.axes for u in nest.inputs)
                    sizes = product(counts(row, 6), counts(column, 8 if is_shared else 1))
                    yield from (Tile(lane, row, column, *size, ()) for size in sizes)

    def _load(self, use: Use, tile: Tile) -> float:
        """The load slots for one register of `use`."""
        stride = 1 if use.name in tile.packed else use.stride(tile.lane)
        if stride is not None and abs(stride) <= 4:
            return 1 if stride in (0, 1) else 2 * abs(stride)
        return self._lanes * _SCATTERED * _UNITS

    def _misses(self, use: Use, tile: Tile) -> float:
        """The extra cycles of a vector that lies a page from the last, and so is not prefetched."""
        nest = self._nest
        steps = [abs(use.stride(at) or 0) * use.width for at in nest.reduced if at in use.axes]
        is_far = (
            bool(steps) and min(steps) >= 512 and nest.count(use.axes) * use.width > self._cache.l1
        )
        if not is_far or use.name in tile.packed or tile.lane != tile.column:
            return 0
        if tile.lane in use.axes:
            return 2 if nest.reuse(use) > STREAMED else 0.25
        is_transposed = tile.packed and nest.axes[tile.lane].size > 2 * tile.width * self._lanes
        return 0 if is_transposed else 1

    def cycles(self, tile: Tile) -> float:
        nest, lanes = self._nest, self._lanes
        sums, held, loads, waits, lines = tile.height * tile.width, 1, 0.0, 0.0, 0
        for use in nest.inputs:
            rows = tile.height if tile.row in use.axes else 1
            columns = tile.width if tile.column in use.axes else 1
            loads += rows * columns * self._load(use, tile)
            waits += rows * columns * self._misses(use, tile)
            # Rows that lie whole pages apart compete for one set of the first-level cache.
            apart = 0 if rows == 1 or use.name in tile.packed else use.stride(tile.row or 0) or 0
            waits += max(rows - _WAYS + 1, 0) * (apart > 0 and apart * use.width % _PAGE == 0)
            is_large = tile.lane in use.axes and use.axes.intersection(nest.reduced)
            lines += rows * columns if is_large and nest.count(nest.reduced) > 64 else 0
            # What the rows share is loaded first, and kept.
            held += columns if rows < tile.height else 0
        if sums * len(nest.outputs) + held > self._registers:
            return math.inf
        work = max(nest.weight - len(nest.inputs) - 2, 1)
        latency = _LATENCY if tile.lane == tile.column else 1
        step = (
            max(sums * work / _UNITS, loads / _UNITS, latency, lines * _FROM_L2 * lanes / 16)
            + 0.15 * loads
            + 0.5
            + waits
        )
        idle = _idle(nest.axes[tile.lane].size, lanes)
        for axis, count in ((tile.row, tile.height), (tile.column, tile.width)):
            if axis is not None:
                size = nest.axes[axis].size
                size = -(-size // lanes) if axis == tile.lane else size
                # It also needs a second copy of the code.
                idle *= (1 + _idle(size, count)) / 2 + 0.01 * bool(size % count)
        total = nest.count() / (sums * lanes) * step * idle

        results = nest.count(nest.spatial)
        if tile.lane != tile.column:
            total += results * (_LATENCY * lanes.bit_length())
        else:
            is_straight = nest.outputs[0].stride(tile.lane) == 1
            total += results * (_COPIED + 4 * _TURNED * (not is_straight)) / lanes
        for use in nest.inputs:
            if use.name in tile.packed:
                each = (2 * _COPIED + _TURNED * (use.stride(tile.lane) != 1)) / lanes
                # Nothing else runs while the copy waits for memory.
                each += _FETCHED * use.width * (nest.count(use.axes) * use.width > self._cache.l2)
                total += nest.count(use.axes) * each
        return total


def rank_tiles(machine: Machine, nest: Nest) -> list[Tile]:
    """The tiles that fit in the registers, from the fewest estimated cycles up."""
    model = _CostModel(machine, nest)
    costs = {tile: model.cycles(tile) for tile in model.candidates()}
    return sorted((tile for tile in costs if costs[tile] < math.inf), key=costs.__getitem__)
