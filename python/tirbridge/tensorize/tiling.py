"""Tiles a contraction for the registers, the caches and the cores of a CPU."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product

from tirbridge.ir.dtypes import bits_of
from tirbridge.layout.algebra import positions_in
from tirbridge.schedule.handles import Block, Loop
from tirbridge.schedule.intrinsic_matching import MismatchError
from tirbridge.schedule.schedule import Schedule
from tirbridge.tensorize.contraction import Contraction, read_axes, read_block
from tirbridge.tensorize.normalize import find_drain, find_fillers

# Half of the smallest second-level cache among recent server cores.
_CACHE_BYTES = 256 * 1024
# Enough iterations for threads to share evenly.
_TASKS = 64
# Each row takes an address register, and wide tiles make panels that outgrow the cache.
_MOST_ROWS, _MOST_COLUMNS, _MOST_COLUMNS_ALONE = 12, 4, 8


@dataclass(frozen=True)
class Registers:
    """How many vector registers there are, and how many one instruction holds."""

    count: int
    accumulator: int = 1
    operand: int = 1
    temporaries: int = 0

    def can_hold(self, rows: int, columns: int) -> bool:
        """A tile keeps its sums, an operand for each column, and one for the current row."""
        held = rows * columns * self.accumulator + (columns + 1) * self.operand
        return held + self.temporaries <= self.count or rows == columns == 1


def tile_for_cpu(
    sch: Schedule, block: Block, tiles: Mapping[int, int], registers: Registers
) -> list[Loop]:
    """Nest the loops of a block whose output is scratch that one later block copies out.

        for batch, far rows, columns, near rows:        # parallel
            for the reduce iterators:
                for rows, columns of a register tile:   # unrolled
                    for each of `tiles`: ...

    `tiles` gives an extent for some iterators, by number, which must divide theirs. Their loops
    are returned in that order, to be tensorized or vectorized.
    """
    found = read_block(sch, block)
    loops = _own_loops(sch, block, found)
    counts = {at: -(-found.axes[at].size // tiles.get(at, 1)) for at in loops}
    spatial = [at for at in loops if found.axes[at].kind != "reduce"]
    walked = [at for index in found.operands[0].indices for at in sorted(positions_in(index))]
    lanes = [at for at in walked if at in spatial]
    lane = next((at for at in reversed(lanes) if at in tiles), lanes[-1] if lanes else None)
    columns = [at for at in spatial if lane is not None and found.role(at) == found.role(lane)]
    shared = [at for at in spatial if len(found.role(at)[1]) == len(found.operands)]
    batch = [at for at in shared if at not in columns]
    rows = [at for at in spatial if at not in batch + columns]
    unrolled = _choose_register_tile(rows, columns, counts, registers)
    near = _choose_near_rows(found, rows, columns, counts, tiles, unrolled)

    tops = dict(loops)
    tile, repeats, nears = {}, {}, {}
    for at in loops:
        # Split off first, the tile stays clear of the test for a ragged edge.
        if at in tiles:
            tops[at], tile[at] = sch.split(tops[at], [None, tiles[at]])
        if at in near and at in unrolled:
            tops[at], nears[at], repeats[at] = sch.split(tops[at], [None, near[at], unrolled[at]])
        elif at in near:
            tops[at], nears[at] = sch.split(tops[at], [None, near[at]])
        elif at in unrolled:
            tops[at], repeats[at] = sch.split(tops[at], [None, unrolled[at]])
    outer = [tops[at] for at in batch + rows + columns] + [nears[at] for at in rows if at in near]
    reduced = sorted((at for at in loops if at not in spatial), key=lambda at: at in tiles)
    summed, inner_loops = [tops[at] for at in reduced], [tile[at] for at in tiles]
    sch.reorder(*outer, *summed, *(repeats[at] for at in unrolled), *inner_loops)

    output = found.operands[0]
    if lane is not None:
        start, drain = find_fillers(sch, block).get(output.name), find_drain(sch, block)
        sch.reverse_compute_at(drain, outer[-1], preserve_unit_loops=True)
        if start:
            sch.compute_at(start, outer[-1], preserve_unit_loops=True)
        # Both copies have an iterator for each one that indexes the output.
        for copy in filter(None, (start, drain)):
            _move_tile(sch, copy, outer[-1], sum(at < lane for at in output.axes), tiles.get(lane))
    if found.has_init and summed:
        init = sch.decompose_reduction(block, summed[0])
        if lane is not None:
            position = sum(axis.kind != "reduce" for axis in found.axes[:lane])
            _move_tile(sch, init, outer[-1], position, None)
    for loop in repeats.values():
        sch.unroll(loop)
    parallelize(sch, outer)
    return inner_loops


def _own_loops(sch: Schedule, block: Block, found: Contraction) -> dict[int, Loop]:
    """The loop of each iterator that the block has to itself."""
    around = sch.get_loops(block)
    places = {at: axis.loop or 0 for at, axis in enumerate(found.axes) if axis.is_free}
    if sorted(places.values()) != list(range(len(around) - len(places), len(around))):
        raise MismatchError("each of its inner loops must be bound to one iterator, so not split")
    return {at: around[place] for at, place in places.items()}


def _choose_register_tile(
    rows: Sequence[int], columns: Sequence[int], counts: Mapping[int, int], registers: Registers
) -> dict[int, int]:
    """How often to repeat the instruction along one of `rows`, and along one of `columns`."""

    def options(axes: Sequence[int], most: int) -> list[tuple[int, int]]:
        found = [(at, n) for at in axes[::-1] for n in range(2, min(most, counts[at]) + 1)]
        return [(-1, 1), *found]

    def cost(tile: tuple[tuple[int, int], ...]) -> float:
        (_, height), (_, width) = tile
        # A ragged tile takes as long as a whole one, and needs a second copy of the code.
        idle = math.prod(
            -(-counts[at] // n) * n / counts[at] + 0.01
            for at, n in tile
            if n > 1 and counts[at] % n
        )
        loads = (height + width) * registers.operand / 2
        return idle * (height * width * registers.operand + loads + 1) / (height * width)

    heights = options(rows, _MOST_ROWS)
    widths = options(columns, _MOST_COLUMNS if heights[1:] else _MOST_COLUMNS_ALONE)
    fitting = [(a, b) for a, b in product(heights, widths) if registers.can_hold(a[1], b[1])]
    return {at: n for at, n in min(fitting, key=cost) if n > 1}


def _choose_near_rows(
    found: Contraction,
    rows: Sequence[int],
    columns: Sequence[int],
    counts: Mapping[int, int],
    tiles: Mapping[int, int],
    unrolled: Mapping[int, int],
) -> dict[int, int]:
    """How many register tiles along each of `rows` use a panel of columns before the next panel.

    Their rows then stay in the cache for all the panels.
    """
    depth = math.prod(axis.size for axis in found.axes if axis.kind == "reduce")
    line = depth * max(bits_of(each.dtype) for each in found.operands[1:] or found.operands) / 8
    if line * math.prod(found.axes[at].size for at in columns) <= _CACHE_BYTES:
        return {}
    height = math.prod(tiles.get(at, 1) * unrolled.get(at, 1) for at in rows)
    room, near = int(_CACHE_BYTES / (line * height)), {}
    for at in reversed(rows):
        count = -(-counts[at] // unrolled.get(at, 1))
        if room > 1 and count > 1:
            even = -(-count // -(-count // room))
            near[at] = room if found.axes[at].extent is None else even
        room //= count
    return near


def _move_tile(sch: Schedule, block: Block, home: Loop, lane: int, width: int | None) -> None:
    """Make straight-line vector code of the loops that a block has inside `home`."""
    around = sch.get_loops(block)
    own = around[around.index(home) + 1 :]
    place = read_axes(sch, block)[lane].loop
    if place is None or (vector := around[place]) not in own:
        return
    others = [loop for loop in own if loop != vector]
    sch.reorder(*others, vector)
    if width and sch.get(vector).extent != width:
        whole, vector = sch.split(vector, [None, width])
        others.append(whole)
    sch.vectorize(vector)
    for loop in others:
        if isinstance(extent := sch.get(loop).extent, int) and extent > 1:
            sch.unroll(loop)


def parallelize(sch: Schedule, loops: Sequence[Loop]) -> None:
    """Fuse as few of these nested loops as give every thread work, and make that parallel."""
    taken: list[Loop] = []
    tasks = 1
    for loop in loops:
        extent = sch.get(loop).extent
        # Only a division by a constant can be analysed.
        if tasks >= _TASKS or (taken and isinstance(extent, str)):
            break
        if taken or extent != 1:
            taken.append(loop)
            tasks *= 1 if isinstance(extent, str) else extent
    if taken:
        sch.parallel(sch.fuse(*taken) if taken[1:] else taken[0])
