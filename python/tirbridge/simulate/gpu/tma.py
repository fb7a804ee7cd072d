"""TMA's copies of boxes between global and shared memory.

The bytes move when a copy is issued. Its accesses stay in flight until a wait covers them, so any
access that could tell the difference is a race.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from mlir import ir

from tirbridge.ir.attributes import case_of, segments_of
from tirbridge.ir.structure import name_of
from tirbridge.simulate.closures import refuse
from tirbridge.simulate.gpu.addresses import (
    CHUNK,
    check_aligned,
    group_by,
    load_chunks,
    split_pointer,
    store_chunks,
    swizzle,
)
from tirbridge.simulate.gpu.clusters import DONE, Cluster, Engine, Unit, cluster_of
from tirbridge.simulate.gpu.code import DeviceFunction, Rules, Step
from tirbridge.simulate.gpu.mbarriers import find_mbarrier
from tirbridge.simulate.gpu.tensor_maps import TensorMap
from tirbridge.simulate.gpu.threads import Threads, fail
from tirbridge.simulate.gpu.values import Array, Scalar, put, take

RULES = Rules()

LOAD = "nvvm.cp.async.bulk.tensor.shared.cluster.global"
_STORE = "nvvm.cp.async.bulk.tensor.global.shared.cta"
_SHARED_ALIGNMENT = 128


def _check_form(op: ir.OpView, *unsupported: Sequence[ir.Value]) -> None:
    is_tiled = "mode" not in op.attributes or case_of(op.attributes["mode"]) == "tile"
    if not is_tiled or any(unsupported):
        refuse(op, f"the simulator runs `{name_of(op)}` only on tiles, and with no predicate")


def _find_box(
    op: ir.OpView, verb: str, tensor: TensorMap, coordinates: Sequence[int], thread: Threads
) -> tuple[Array, Array]:
    buffer, corner = tensor.data, tuple(reversed(coordinates))
    access = f"{thread.spell(0)} {verb}s the box at {corner} of `{buffer.label.name}`"
    if len(corner) != len(tensor.box):
        fail(f"{access}, whose tensor map has {len(tensor.box)} axes", (op, verb))
    if corner[-1] * buffer.dtype.itemsize % CHUNK:
        fail(f"misaligned {verb}: {access}, which is not aligned to {CHUNK} bytes", (op, verb))
    if verb == "write" and min(corner) < 0:
        fail(f"out-of-bounds write: {access}, but only a load may start below 0", (op, verb))
    inside, elements = tensor.find_box(corner)
    if len(inside) and not -buffer.before <= elements.min() <= elements.max() < len(buffer):
        fault = f"its tensor map reaches outside the shape {buffer.label.shape}"
        fail(f"out-of-bounds {verb}: {access}, and {fault}", (op, verb))
    return inside, elements


def _find_chunks(op: ir.OpView, tensor: TensorMap, address: int, thread: Threads) -> Array:
    check_aligned(op, "TMA copy", address, _SHARED_ALIGNMENT, thread)
    return swizzle(np.arange(address, address + tensor.box_bytes, CHUNK), tensor.swizzle)


def _ranks_in(op: ir.OpView, mask: int, thread: Threads) -> list[int]:
    count, mask = thread.batch.block_count, mask % 2**16
    if not 0 < mask < 1 << count:
        fault = f"{thread.spell(0)} multicasts with the mask {mask:#b} in a cluster of {count}"
        fail(f"no such block: {fault}", (op, "here"))
    return [rank for rank in range(count) if mask >> rank & 1]


@RULES.add(LOAD)
def _load(code: DeviceFunction, op: ir.OpView) -> Step:
    _, _, coordinates, _, offsets, masks, _, predicate = segments_of(op)
    _check_form(op, offsets, predicate)
    rank = len(coordinates)

    def issue(thread: Threads, tensor: TensorMap, pointer: int, *numbers: int) -> None:
        block, address = split_pointer(pointer, thread)
        if not masks and block != thread.blocks[0]:
            fault = "loads into another block, but its mbarrier is in its own"
            fail(f"{thread.spell(0)} {fault}", (op, "load"))
        blocks = _ranks_in(op, numbers[rank + 1], thread) if masks else [block]
        barriers = [find_mbarrier(op, thread, each, numbers[rank]) for each in blocks]
        inside, elements = _find_box(op, "read", tensor, numbers[:rank], thread)
        chunks = _find_chunks(op, tensor, address, thread)
        clock, count = cluster_of(thread).common_clock(thread.lanes), math.prod(tensor.box)
        for barrier in barriers:
            barrier.check_fenced(op, thread, clock)
            engine = Engine(thread, barrier.agent, clock, len(inside), barrier.block)
            box: Scalar = np.zeros(count, tensor.data.dtype)
            if len(inside):
                box = put(box, count, inside, tensor.data.load(op, elements, engine))
            store_chunks(op, chunks, box, engine.only(chunks))
            barrier.complete_load(op, thread, tensor.box_bytes)

    def run(threads: Threads, pointer: Scalar, tensor: TensorMap, *operands: Any) -> None:
        for thread, _, *numbers in group_by(op, threads, threads.lanes, pointer, *operands):
            issue(thread, tensor, *numbers)

    return code.simple(op, run)


class _BulkStore(NamedTuple):
    op: ir.OpView
    group: int
    time: int


class _Stores(Unit):
    """The stores that one thread has issued. Each reads shared memory, and then writes."""

    def __init__(self, thread: Threads) -> None:
        self.thread, self.group = thread, 0
        self.agents = [cluster_of(thread).add_agent("TMA store") for _ in range(2)]
        self.flying: tuple[list[_BulkStore], list[_BulkStore]] = [], []
        """Those that may still read, and those that may still write."""

    def check_end(self) -> None:
        for store in self.flying[0]:
            fault = f"{self.thread.spell(0)} ends while its TMA store may still read shared memory"
            fail(f"early exit: {fault}", (store.op, "store"))


def _stores_of(cluster: Cluster, threads: Threads) -> list[_Stores]:
    units = (unit for unit in cluster.units.values() if isinstance(unit, _Stores))
    return [unit for unit in units if unit.thread.lanes[0] in threads.lanes]


@RULES.add(_STORE)
def _store(code: DeviceFunction, op: ir.OpView) -> Step:
    _, _, coordinates, _, predicate = segments_of(op)
    _check_form(op, predicate)
    rank = len(coordinates)

    def issue(thread: Threads, tensor: TensorMap, address: int, *numbers: int) -> None:
        cluster = cluster_of(thread)
        stores = cluster.unit(("stores", int(thread.lanes[0])), lambda: _Stores(thread))
        inside, elements = _find_box(op, "write", tensor, numbers[:rank], thread)
        chunks = _find_chunks(op, tensor, address, thread)
        clock = cluster.common_clock(thread.lanes)
        box = load_chunks(op, chunks, tensor.data.dtype, Engine(thread, stores.agents[0], clock, 1))
        if len(inside):
            engine = Engine(thread, stores.agents[1], clock, len(inside))
            tensor.data.store(op, elements, take(box, inside), engine)
        for flying in stores.flying:
            flying.append(_BulkStore(op, stores.group, cluster.now))

    def run(threads: Threads, tensor: TensorMap, *operands: Any) -> None:
        for thread, _, *numbers in group_by(op, threads, threads.lanes, *operands):
            issue(thread, tensor, *numbers)

    return code.simple(op, run)


@RULES.add("nvvm.cp.async.bulk.commit.group")
def _commit(code: DeviceFunction, op: ir.OpView) -> Step:
    def run(threads: Threads) -> None:
        for stores in _stores_of(cluster_of(threads), threads):
            stores.group += 1

    return code.simple(op, run)


@RULES.add("nvvm.cp.async.bulk.wait_group")
def _wait(code: DeviceFunction, op: ir.OpView) -> Step:
    allowed, stages = op.attributes["group"].value, 1 if "read" in op.attributes else 2

    def run(threads: Threads) -> None:
        cluster = cluster_of(threads)
        for stores in _stores_of(cluster, threads):
            for agent, flying in zip(stores.agents[:stages], stores.flying):
                while flying and flying[0].group < stores.group - allowed:
                    cluster.clocks[stores.thread.lanes, DONE, agent] = flying.pop(0).time

    return code.simple(op, run)
