"""What threads know of each other: their indices, barriers and warp shuffles."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from mlir import ir

from tirbridge.ir.attributes import case_of
from tirbridge.ir.structure import name_of
from tirbridge.simulate.closures import Registers
from tirbridge.simulate.gpu.barriers import meet
from tirbridge.simulate.gpu.clusters import Cluster
from tirbridge.simulate.gpu.code import DeviceFunction, Rules, Step
from tirbridge.simulate.gpu.tasks import Task
from tirbridge.simulate.gpu.threads import WARP, Threads, fail
from tirbridge.simulate.gpu.values import (
    Array,
    Scalar,
    causes_of,
    componentwise,
    first_true,
    numbers_of,
    spoil,
    spread,
    take,
    uniform,
)

RULES = Rules()

_SOURCE_LANES: dict[str, Callable[[Array, Array], Array]] = {
    "xor": operator.xor,
    "down": operator.add,
    "up": operator.sub,
    "idx": lambda lane, offset: offset,
}
_WARP_QUERIES: dict[str, Callable[[Threads], Array]] = {
    "gpu.lane_id": lambda threads: threads.numbers % WARP,
    "gpu.subgroup_id": lambda threads: threads.numbers // WARP,
    "gpu.subgroup_size": lambda threads: uniform(WARP),
    "gpu.num_subgroups": lambda threads: uniform(-(-threads.geometry.block_size // WARP)),
}


@RULES.add("gpu.thread_id", "gpu.block_id", "gpu.block_dim", "gpu.grid_dim")
def _coordinate(code: DeviceFunction, op: ir.OpView) -> Step:
    name, axis = name_of(op), "xyz".index(case_of(op.attributes["dimension"]))
    is_in_block = name in ("gpu.thread_id", "gpu.block_dim")

    def run(threads: Threads) -> Array:
        sizes = threads.geometry.block if is_in_block else threads.geometry.grid
        if name.endswith("dim"):
            return uniform(sizes[axis])
        numbers = threads.numbers if is_in_block else threads.blocks + threads.batch.first_block
        ids: Array = numbers // math.prod(sizes[:axis]) % sizes[axis]
        return ids[:1] if (ids == ids[0]).all() else ids

    return code.simple(op, run)


@RULES.add(*_WARP_QUERIES)
def _warp_query(code: DeviceFunction, op: ir.OpView) -> Step:
    return code.simple(op, _WARP_QUERIES[name_of(op)])


@RULES.add("gpu.barrier")
def _barrier(code: DeviceFunction, op: ir.OpView) -> Step:
    def step(_: Registers, threads: Threads) -> Task[None] | None:
        batch, size = threads.batch, threads.geometry.block_size
        if isinstance(batch, Cluster):
            return meet(op, threads, uniform(0))
        arrivals = np.bincount(threads.blocks, minlength=batch.block_count)
        if (is_partial := arrivals[threads.blocks] != size).any():
            block = threads.blocks[at := first_true(is_partial)]
            absent = np.setdiff1d(np.arange(size) + block * size, threads.lanes)
            fail(
                f"divergent barrier: {threads.spell(at)} waits here, but "
                f"{Threads(batch, absent).spell(0)} does not; "
                f"{arrivals[block]} of {size} threads arrive",
                (op, "barrier"),
            )
        batch.barriers[arrivals != 0] = threads.launch.now
        threads.note_handover()
        return None

    return step


def _explain_shuffle(thread: str, lane: int) -> str:
    source = f"lane {lane} of its warp, which takes no part" if lane < WARP else "outside its warp"
    return f"use of an undefined shuffle: {thread} reads from {source}"


def _check_arrivals(op: ir.OpView, width: Array, positions: Array, threads: Threads) -> None:
    """The first `width` lanes of a warp, or as many as it has, shuffle together."""
    lane = threads.numbers % WARP
    if (is_outside := (lane >= width) | (width > WARP)).any():
        at = first_true(is_outside)
        message = f"is lane {lane[at]} of its warp, but the shuffle's width is {width[at]}"
        fail(f"divergent shuffle: {threads.spell(at)} {message}", (op, "shuffle"))
    first = threads.lanes - lane
    expected = np.minimum(width, threads.geometry.block_size - (threads.numbers - lane))
    if (is_partial := np.bincount(first)[first] != expected).any():
        at = first_true(is_partial)
        members = first[at] + np.arange(expected[at])
        absent = members[positions[members] < 0]
        fault = f"{Threads(threads.batch, absent).spell(0)} does not" if len(absent) else ""
        fault = fault or "its warp disagrees on the width"
        fail(f"divergent shuffle: {threads.spell(at)} waits here, but {fault}", (op, "shuffle"))


@RULES.add("gpu.shuffle")
def _shuffle(code: DeviceFunction, op: ir.OpView) -> Step:
    find_source = _SOURCE_LANES[case_of(op.attributes["mode"])]

    def run(_: Registers, threads: Threads, value: Any, *operands: Scalar) -> Sequence[Any]:
        offset, width = (spread(threads.use(each, op), threads.count) for each in operands)
        _check_arrivals(op, width, _positions_of(threads), threads)
        lane = threads.numbers % WARP
        source = find_source(lane, offset.astype(np.int64))
        is_valid = (source >= 0) & (source < width)
        return read_lanes(op, value, source, is_valid, threads), is_valid

    return code.step(op, run)


def read_lanes(op: ir.OpView, value: Any, source: Array, is_valid: Array, threads: Threads) -> Any:
    """`value` in the lane `source` of each thread's warp. It is garbage unless that takes part."""
    lane = threads.numbers % WARP
    exists = is_valid & (threads.numbers - lane + source < threads.geometry.block_size)
    moved = take(value, _positions_of(threads)[threads.lanes + (source - lane) * exists])
    if exists.all():
        return moved
    causes = threads.blame(op, "shuffle", _explain_shuffle, source.clip(-1, WARP) % (WARP + 1))

    def mark(each: Scalar) -> Scalar:
        return spoil(numbers_of(each), np.where(exists, causes_of(each), causes))

    return componentwise(mark, moved)


def _positions_of(threads: Threads) -> Array:
    """For each lane of the batch, its place among `threads`, or -1."""
    positions = np.full(threads.batch.lane_count, -1)
    positions[threads.lanes] = np.arange(threads.count)
    return positions
