"""Tiles a contraction for tensor cores: global memory, shared memory, fragments, and back."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tirbridge.auto.gpu.device import Gpu, known_sizes
from tirbridge.auto.gpu.grid import bind_grid, fits, known_extent
from tirbridge.auto.normalize import (
    COLUMNS,
    DEPTH,
    ROWS,
    Matmul,
    fusible,
    normalize,
    separate_groups,
)
from tirbridge.intrinsics.cuda import LANES, TILE, fragment_digits, join_digits, name_of_load
from tirbridge.schedule.block_reader import read_description
from tirbridge.schedule.computation import Nest, Use
from tirbridge.schedule.handles import Block, Loop
from tirbridge.schedule.intrinsic import TensorIntrin
from tirbridge.schedule.intrinsic_matching import MismatchError
from tirbridge.schedule.schedule import Schedule
from tirbridge.target.target import Target
from tirbridge.tensorize.matching import require_group

_UNIT = 8
"""The elements in 16 bytes."""
ENOUGH_BLOCKS = 100
"""About one for each multiprocessor."""
_MOST_WASTE = 1.15
_STAGES = 3
_COPYING_THREADS = 128
_GRID = Target("gpusim").max_grid_extents
"""Every architecture has the same."""


@dataclass(frozen=True)
class _InputLayout:
    """How an input lies in global memory."""

    operand: str
    dtype: str
    is_transposed: bool
    """Whether its rows run along m or n, and not along k."""
    has_units: bool
    """Whether each 8 elements of a row of a tile are 16 aligned bytes of it."""


def tensorize_on_gpu(
    device: Gpu,
    block: Block,
    intrin: str,
    absorb: Callable[[Matmul, list[Block]], None] | None = None,
) -> Block:
    """Make a kernel of `block`, whose warps run `intrin`. Returns the tensorized block.

    `absorb` may inline other stages into the store, and into the loads that it is given.
    Raises MismatchError or ScheduleError, perhaps after some steps.
    """
    sch = device.sch
    desc = read_description(TensorIntrin.get(intrin).desc)
    if [operand.scope for operand in desc.operands] != ["warp"] * 3:
        raise MismatchError("on a GPU, an instruction must multiply fragments of a warp")
    found = separate_groups(device, device.read(block))
    groups = [fusible(found, require_group(found, role)) for role in (ROWS, COLUMNS, DEPTH)]
    sources = [
        _read_source(found, name, operand, own, groups[2])
        for name, operand, own in zip("ab", found.operands[1:], groups)
    ]
    tiles = _choose_tiles(found, groups)
    matmul = normalize(device, block, tiles)

    stages = []
    for source, load in zip(sources, matmul.loads):
        if source.is_transposed:
            sch.transform_layout(load, ("write", 0), lambda *at: (*at[:-2], at[-1], at[-2]))
            sch.transform_block_layout(load, lambda *at: (*at[:-2], at[-1], at[-2]))
    for source, load, name in zip(sources, matmul.loads, matmul.buffers):
        if source.has_units:
            sch.set_scope(load, 0, "shared")
            stages.append(load)
        else:
            stages.append(sch.cache_read(block, name, "shared"))
    sch.set_scope(block, 0, "warp")
    if absorb:
        absorb(matmul, [load for load in matmul.loads if load not in stages])
    fragments = [sch.cache_read(block, sch.get(each).writes[0], "warp") for each in stages]

    warps = [min(tile // TILE, 2) for tile in tiles[:2]]
    grid, warp, first, k0, k1 = _tile(sch, block, tiles, warps)
    sums = [matmul.store]
    sch.reverse_compute_at(matmul.store, warp, preserve_unit_loops=True)
    for fragment in fragments:
        sch.compute_at(fragment, k1, preserve_unit_loops=True)
    for stage in stages:
        sch.compute_at(stage, k0, preserve_unit_loops=True)
    if matmul.start is None:
        sums.append(sch.decompose_reduction(block, first))
    else:
        sch.compute_at(matmul.start, warp, preserve_unit_loops=True)
        sums.append(matmul.start)
    # After the moves, which would turn the test of a ragged split into one of each element.
    _bind_tiles(sch, grid)

    for each in sums:
        _spread_over_lanes(sch, each)
    for stage in stages:
        _fetch_together(sch, stage, warps)
    for source, load in zip(sources, matmul.loads):
        if not source.has_units:
            _bind_as_kernel(sch, load)
    sch.annotate(k0, "software_pipeline_stage", [0, 0, _STAGES - 1])

    loads = [_cut_into_tiles(sch, fragment) for fragment in fragments]
    _lay_out(sch, block, "c", False)
    for source, fragment in zip(sources, fragments):
        _lay_out(sch, fragment, source.operand, source.is_transposed)
    # Each later step checks the tensorized blocks again, so they come last.
    tile = sch.blockize(sch.get_loops(block)[-3])
    for source, load_tile in zip(sources, loads):
        sch.tensorize(load_tile, name_of_load(source.operand, source.is_transposed, source.dtype))
    sch.tensorize(tile, intrin)
    return tile


def _lay_out(sch: Schedule, block: Block, operand: str, is_transposed: bool) -> None:
    """`fragment_layout` in two steps, which are far quicker to prove injective than the one."""

    def digits(*at: Any) -> tuple[Any, ...]:
        *batch, i, j = at
        return (*batch, i // TILE, j // TILE, *fragment_digits(operand, is_transposed, i, j))

    sch.transform_layout(block, ("write", 0), digits)
    sch.transform_layout(block, ("write", 0), lambda *at: (*at[:-5], *join_digits(*at[-5:])))


def _read_source(
    found: Nest, name: str, operand: Use, own: Sequence[int], depth: Sequence[int]
) -> _InputLayout:
    def runs_along(axis: int) -> bool:
        return bool(operand.indices) and axis in operand.axes_in(slice(-1, None))

    is_transposed = any(map(runs_along, own)) and not any(map(runs_along, depth))
    inner = (own if is_transposed else depth)[-1]
    sizes = known_sizes(found, operand, inner)
    has_units = (
        runs_along(inner)
        and operand.is_plain_in(inner)
        and inner not in operand.axes_in(slice(-1))
        and all(size is not None and size % _UNIT == 0 for size in sizes)
        and operand.is_dense
    )
    return _InputLayout(name, operand.dtype, is_transposed, has_units)


def _choose_tiles(found: Nest, groups: Sequence[Sequence[int]]) -> list[int]:
    """The largest that waste little on padding, and that leave work for every multiprocessor."""
    sizes = [math.prod(found.axes[at].size for at in group) for group in groups]

    def fit(size: int, tile: int) -> int:
        while tile > TILE and -size % tile + size > (-size % TILE + size) * _MOST_WASTE:
            tile //= 2
        return tile

    tiles = [
        fit(size, most) for size, most in zip(sizes, (128, 128, 64 if sizes[2] >= 512 else 32))
    ]
    outputs = math.prod(axis.size for axis in found.axes if not axis.is_reduce)
    is_known = all(axis.is_constant for axis in found.axes if not axis.is_reduce)
    for at in (0, 1):
        if is_known and outputs < ENOUGH_BLOCKS * tiles[0] * tiles[1]:
            tiles[at] = min(tiles[at], 64)
    return tiles


def _tile(
    sch: Schedule, block: Block, tiles: Sequence[int], warps: Sequence[int]
) -> tuple[list[Loop], Loop, Loop, Loop, Loop]:
    """Gives the loops over tiles, the last over warps, the first that reduces, and two over k."""
    kinds = [each.kind for each in sch.get(block).iterators]
    *outer, m, n, k = sch.get_loops(block)[-len(kinds) :]
    batch = [loop for loop, kind in zip(outer, kinds) if kind != "reduce"]
    summed = [loop for loop in outer if loop not in batch]
    (m0, m1, m2, m3), (n0, n1, n2, n3) = (
        sch.split(loop, [None, count, tile // count // TILE, TILE])
        for loop, tile, count in zip((m, n), tiles, warps)
    )
    k0, k1, k2 = sch.split(k, [None, tiles[2] // TILE, TILE])
    sch.reorder(m0, n0, m1, n1, *summed, k0, k1, m2, n2, m3, n3, k2)
    sch.bind(m1, "threadIdx.z")
    sch.bind(n1, "threadIdx.y")
    sch.unroll(k1)
    return [*batch, m0, n0], n1, [*summed, k0][0], k0, k1


def _bind_tiles(sch: Schedule, loops: list[Loop]) -> None:
    """The batch, the rows and the columns each get an axis of the grid, if they fit there."""
    *batch, rows, columns = loops

    def count(group: list[Loop]) -> int | None:
        extents = [known_extent(sch, loop) for loop in group]
        return None if None in extents else math.prod(each or 0 for each in extents)

    groups = [[columns], [rows], *[batch] * bool(batch)]
    groups.sort(key=lambda group: count(group) or math.inf, reverse=True)
    if not all(map(fits, map(count, groups), "xyz", _GRID)):
        bind_grid(sch, loops, _GRID)
        return
    for group, axis in zip(groups, "xyz"):
        sch.bind(sch.fuse(*group) if group[1:] else group[0], f"blockIdx.{axis}")


def _spread_over_lanes(sch: Schedule, block: Block) -> None:
    """Gives each element of the sums to the lane that holds it."""
    i, j = sch.get_loops(block)[-2:]
    rows, group = sch.split(i, [None, 8])
    columns, member, pair = sch.split(j, [None, 4, 2])
    sch.reorder(rows, columns, group, member)
    sch.bind(sch.fuse(group, member), "threadIdx.x")
    sch.vectorize(pair)


def _fetch_together(sch: Schedule, stage: Block, warps: Sequence[int]) -> None:
    fused = sch.fuse(*sch.get_loops(stage)[-2:])
    rounds, *threads, unit = sch.split(fused, [None, *warps, LANES, _UNIT])
    for loop, axis in zip(threads, "zyx"):
        sch.bind(loop, f"threadIdx.{axis}")
    sch.vectorize(unit)
    sch.unroll(rounds)


def _bind_as_kernel(sch: Schedule, copy: Block) -> None:
    fused = sch.fuse(*sch.get_loops(copy)[-len(sch.get(copy).iterators) :])
    blocks, threads, unit = sch.split(fused, [None, _COPYING_THREADS, _UNIT])
    bind_grid(sch, [blocks], _GRID)
    sch.bind(threads, "threadIdx.x")
    sch.vectorize(unit)


def _cut_into_tiles(sch: Schedule, block: Block) -> Loop:
    """Gives the outer loop of a tile."""
    (i0, i1), (j0, j1) = (sch.split(loop, [None, TILE]) for loop in sch.get_loops(block)[-2:])
    sch.reorder(i0, j0, i1, j1)
    return i1
