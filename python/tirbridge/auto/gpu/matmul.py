"""The rule for a contraction without tensor cores: tiles in shared memory, sums in registers."""

import math
from typing import NamedTuple

from tirbridge.auto.axes import output_axis
from tirbridge.auto.gpu.device import VECTOR_BYTES, Gpu, known_sizes
from tirbridge.auto.gpu.tile_fusion import Neighbours
from tirbridge.auto.gpu.warp_tiles import ENOUGH_BLOCKS
from tirbridge.auto.normalize import (
    COLUMNS,
    DEPTH,
    ROWS,
    fusible,
    normalize,
    separate_groups,
)
from tirbridge.schedule.computation import Nest, Use
from tirbridge.schedule.handles import Block
from tirbridge.schedule.intrinsic_matching import MismatchError
from tirbridge.tensorize.matching import require_group

# The side of a block's tile, and of a thread's.
_SIDES = {128: 8, 64: 4, 32: 4, 16: 2, 8: 1}
_LEAST_THREADS = 64


class SharedTile(NamedTuple):
    rows: int
    columns: int
    depth: int
    stages: int


def _rank_tiles(device: Gpu, nest: Nest, sizes: list[int]) -> list[SharedTile]:
    """By the loads and multiply-adds of the busiest multiprocessor, padding included."""
    m, n, k = sizes
    batch, width = nest.count(nest.spatial) // (m * n), max(use.width for use in nest.inputs)

    def cost(tile: SharedTile) -> tuple[float, bool, int]:
        blocks = batch * -(-m // tile.rows) * -(-n // tile.columns)
        shared = 1 / _SIDES[tile.rows] + 1 / _SIDES[tile.columns]
        each = tile.rows * tile.columns * (1 + shared) + 16 * (tile.rows + tile.columns)
        steps = -(-k // tile.depth) * (tile.depth + 1)
        return max(blocks, ENOUGH_BLOCKS) * each * steps, tile.rows > tile.columns, -tile.stages

    # Sums of 8 bytes take two registers each.
    sides = [side for side in _SIDES if _SIDES[side] * nest.outputs[0].width <= 32]
    tiles = [
        SharedTile(rows, columns, depth, stages)
        for rows in sides
        for columns in sides
        for depth in (16, 8)
        for stages in (3, 2, 1)
        if rows // _SIDES[rows] * (columns // _SIDES[columns]) >= _LEAST_THREADS
        and (rows + columns) * (depth + 4) * width * stages <= device.shared_bytes
        and stages <= -(-k // depth)
    ]
    return sorted(tiles, key=cost)


def _runs_along(operand: Use, axis: int) -> bool:
    return bool(operand.indices) and axis in operand.axes and axis not in operand.axes_in(slice(-1))


def _unit(found: Nest, operand: Use, use: Use, axis: int) -> int:
    """How many steps of `axis` are one aligned load."""
    sizes = known_sizes(found, operand, axis)
    if not (_runs_along(operand, axis) and operand.is_plain_in(axis) and operand.is_dense):
        return 1
    return math.gcd(VECTOR_BYTES // use.width, 8, *(size or 1 for size in sizes))


def schedule_matmul(device: Gpu, nest: Nest, nests: list[Nest]) -> list[Block]:
    """Returns the stages that have become part of it. Raises MismatchError if it is no matmul."""
    sch, block = device.sch, nest.block
    found = separate_groups(device, device.read(block))
    if len(found.operands) != 3:
        raise MismatchError("it is not a product of two operands")
    groups = [fusible(found, require_group(found, role)) for role in (ROWS, COLUMNS, DEPTH)]
    sizes = [math.prod(found.axes[at].size for at in group) for group in groups]
    tile = device.choices.pick(f"{nest.name} tile", _rank_tiles(device, nest, sizes)[:24])
    matmul = normalize(device, block, tile[:3])
    neighbours = Neighbours(device, nest, nests)

    # A tile lies in shared memory as it does in global memory, so that it is a plain copy.
    uses, units, is_deep = {use.name: use for use in nest.inputs}, [], []
    for operand, own, load in zip(found.operands[1:], groups, matmul.loads):
        is_deep.append(not _runs_along(operand, own[-1]))
        units.append(
            _unit(found, operand, uses[operand.name], (groups[2] if is_deep[-1] else own)[-1])
        )
        if not is_deep[-1]:
            sch.transform_layout(load, ("write", 0), lambda *at: (*at[:-2], at[-1], at[-2]))
            sch.transform_block_layout(load, lambda *at: (*at[:-2], at[-1], at[-2]))
        sch.set_scope(load, 0, "shared")
    sch.set_scope(block, 0, "local")
    neighbours.absorb(matmul, matmul.loads)

    kinds = [each.kind for each in sch.get(block).iterators]
    *outer, m, n, k = sch.get_loops(block)[-len(kinds) :]
    batch = [loop for loop, kind in zip(outer, kinds) if kind != "reduce"]
    summed = [loop for loop in outer if loop not in batch]
    # x goes along the output's rows. A thread's sums are spread out, so that neighbouring threads
    # read neighbouring vectors of a tile, or rows of it that start in different banks.
    y, x = (1, 0) if _runs_along(found.operands[0], groups[0][-1]) else (0, 1)
    parts, threads = {}, {}
    for at, tag in ((y, "threadIdx.y"), (x, "threadIdx.x")):
        each = _SIDES[tile[at]]
        width = 1 if is_deep[at] and at == x else min(each, 4)
        threads[tag] = tile[at] // each
        parts[at] = sch.split((m, n)[at], [None, each // width, threads[tag], width])
    (by, vy, ty, iy), (bx, vx, tx, ix) = parts[y], parts[x]
    k0, k1 = sch.split(k, [None, tile.depth])
    sch.reorder(*batch, by, bx, vy, vx, ty, tx, *summed, k0, k1, iy, ix)
    for loop in (k1, iy, ix):
        device.unroll(loop)
    for loop, tag in (
        (vy, "vthread.y"),
        (vx, "vthread.x"),
        (ty, "threadIdx.y"),
        (tx, "threadIdx.x"),
    ):
        sch.bind(loop, tag)

    sch.reverse_compute_at(matmul.store, tx, preserve_unit_loops=True)
    for load in matmul.loads:
        sch.compute_at(load, k0, preserve_unit_loops=True)
    if matmul.start is None:
        start = sch.decompose_reduction(block, [*summed, k0][0])
    else:
        sch.compute_at(start := matmul.start, tx, preserve_unit_loops=True)
    for copy in (start, matmul.store):
        _finish_copy(device, copy)
    for load, unit, deep, use in zip(matmul.loads, units, is_deep, found.operands[1:]):
        if deep:
            pad = VECTOR_BYTES // uses[use.name].width
            sch.storage_align(load, 0, -2, 2 * pad, pad)
        device.share(sch.get_loops(load)[-2:], threads, unit)
    if tile.stages > 1:
        sch.annotate(k0, "software_pipeline_stage", [0, 0, tile.stages - 1])
    device.bind_grid([*batch, by, bx])
    return neighbours.absorbed


def _finish_copy(device: Gpu, copy: Block) -> None:
    """Straight-line code, so that the sums stay in registers."""
    nest = device.read(copy)
    lane = output_axis(nest)
    is_vector = lane == len(nest.axes) - 1 and nest.outputs[0].stride(len(nest.axes) - 1) == 1
    for at, axis in enumerate(nest.axes):
        if at == lane and is_vector:
            device.sch.vectorize(axis.loop)
        else:
            device.unroll(axis.loop)
