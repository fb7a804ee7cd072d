"""Barriers in shared memory, which count arrivals and bytes.

The simulator runs one order of many. So it also checks that each arrival and each wait would meet
the same phase in every other order.
"""

from typing import NoReturn

import numpy as np
from mlir import ir

from tirbridge.ir.structure import name_of
from tirbridge.simulate.closures import Registers, refuse
from tirbridge.simulate.gpu.addresses import check_aligned, find_buffer, group_by, split_pointer
from tirbridge.simulate.gpu.barriers import Phases
from tirbridge.simulate.gpu.clusters import DONE, FENCED, WARPGROUP, cluster_of
from tirbridge.simulate.gpu.code import DeviceFunction, Rules, Step
from tirbridge.simulate.gpu.storage import DeviceBuffer
from tirbridge.simulate.gpu.tasks import Stall, Task, wait_until
from tirbridge.simulate.gpu.threads import NAME_BITS, Threads, fail
from tirbridge.simulate.gpu.values import Array, Scalar, first_true, uniform
from tirbridge.simulate.gpu.wgmma import agent_of_warpgroup

RULES = Rules()

_BYTES, _MOST_COUNT = 8, 2**20 - 1


def _locate(op: ir.OpView, address: int, threads: Threads) -> tuple[DeviceBuffer, int]:
    check_aligned(op, "mbarrier", address, _BYTES, threads)
    buffer = find_buffer(op, "use", address, address + _BYTES, threads)
    return buffer, (address - buffer.address) // buffer.dtype.itemsize


class Mbarrier(Phases):
    def __init__(self, op: ir.OpView, thread: Threads, address: int, count: int) -> None:
        super().__init__(cluster_of(thread), "TMA load")
        self._buffer, self._element = _locate(op, address, thread)
        self.block, self.lane = int(thread.blocks[0]), int(thread.lanes[0])
        self.name = f"{self._buffer.label.spell(self._element)} of {self._spell_block()}"
        zero = np.zeros(1, self._buffer.dtype)
        for part in reversed(range(_BYTES // zero.itemsize)):
            self._buffer.store(op, uniform(self._element + part), zero, thread)
        self.initialization, self._born = op, self.cluster.now
        self.fenced_at: int | None = None
        """When `fence.mbarrier_init` first followed the initialization."""
        self._expected = self._pending = count
        self._bytes = 0
        self._waits, self._visits = np.zeros((2, self.cluster.lane_count), np.int64)
        """When each thread last waited in this phase, and last arrived from another block."""
        self._load = 0
        """When a load last counted its bytes here."""

    def _spell_block(self) -> str:
        return self.cluster.launch.geometry.spell_block(self.cluster.first_block + self.block)

    def _op_at(self, time: int) -> ir.OpView:
        return self.cluster.launch.op_of(int(time) << NAME_BITS)

    def _spell(self, lane: int) -> str:
        return Threads(self.cluster, np.array([lane])).spell(0)

    def check_ready(self, op: ir.OpView, threads: Threads) -> None:
        if (is_early := ~self.cluster.come_after(threads.lanes, self.lane, self._born)).any():
            fail(
                f"uninitialized mbarrier: {threads.spell(first_true(is_early))} uses {self.name}, "
                f"which {self._spell(self.lane)} initializes, with no barrier in between",
                (self.initialization, "init"),
                (op, "use"),
            )
        if (time := self._buffer.last_write(self._element, self.block) >> NAME_BITS) != self._born:
            fault = f"{threads.spell(0)} uses {self.name}, which has been overwritten"
            fail(f"uninitialized mbarrier: {fault}", (self._op_at(time), "write"), (op, "use"))

    def _reuse(self, op: ir.OpView, thread: str, verb: str, phase: int) -> NoReturn:
        fail(
            f"stage reused too early: {thread} {verb} {self.name} again, "
            f"but nothing is sure to have waited for its phase {phase}",
            (op, "here"),
        )

    def _count(self, op: ir.OpView, threads: Threads, verb: str, count: int, size: int) -> None:
        phase = len(self.ends)
        if thread := self.find_early(threads, phase - 1):
            self._reuse(op, thread, verb, phase - 1)
        if count and not self._pending:
            self._reuse(op, threads.spell(0), verb, phase)
        if count > self._pending:
            fault = f"{threads.spell(0)} and others arrive {self._expected - self._pending + count}"
            fault += f" times in phase {phase} of {self.name}, which expects {self._expected}"
            fail(f"too many arrivals: {fault}", (self.initialization, "init"), (op, "arrive"))
        self._pending -= count
        self._bytes += size
        if abs(self._bytes) > _MOST_COUNT:
            fail(f"{self.name} cannot count {abs(self._bytes)} bytes", (op, "here"))
        self.gather(threads)
        if not self._pending and not self._bytes:
            self._check_waits(op)
            self.end_phase(op, threads)
            self._pending = self._expected

    def _check_waits(self, op: ir.OpView) -> None:
        """A wait that may come after the end of the next phase would see the wrong parity."""
        done = self.gathered[DONE]
        late = np.flatnonzero(self._waits > done[: len(self._waits)])
        size = self.cluster.launch.geometry.block_size
        for first in np.unique(late - late % size % WARPGROUP).tolist():
            lanes = late[late - late % size % WARPGROUP == first]
            # A `wgmma` cannot complete before its whole warpgroup has issued it.
            agent, time = agent_of_warpgroup(self.cluster, first), self._waits[lanes].max()
            if agent is None or agent >= len(done) or done[agent] < time:
                fail(
                    f"missed phase: phase {len(self.ends)} of {self.name} may end before "
                    f"{self._spell(lanes[0])} has waited for the one before it",
                    (self._op_at(time), "wait"),
                    (op, "arrive"),
                )
        self._waits[:] = 0

    def arrive(self, op: ir.OpView, threads: Threads, count: int, size: int) -> None:
        threads.stamp(op)
        if threads.blocks[0] != self.block:
            self._visits[threads.lanes] = self.cluster.now
        self._count(op, threads, "arrives on", count * threads.count, size * threads.count)

    def check_fenced(self, op: ir.OpView, thread: Threads, clock: Array) -> None:
        """TMA reaches the barrier through the async proxy."""
        is_fenced = self.fenced_at is not None and clock[DONE, self.lane] >= self.fenced_at
        if not is_fenced and clock[FENCED, self.lane] < self._born:
            fail(
                f"missing fence: {thread.spell(0)} gives {self.name} to TMA, "
                "with no fence after its initialization",
                (self.initialization, "init"),
                (op, "use"),
            )

    def complete_load(self, op: ir.OpView, thread: Threads, size: int) -> None:
        self._load = self.cluster.now
        self._count(op, thread, "loads onto", 0, -size)

    def wait(self, op: ir.OpView, threads: Threads, parity: int) -> Task[None]:
        yield from wait_until(
            lambda: len(self.ends) % 2 != parity, Stall(op, threads, self._describe)
        )
        phase = len(self.ends) - 1
        if thread := self.find_early(threads, phase - 1):
            fail(
                f"skipped phase: {thread} waits for phase {phase} of {self.name}, but would also "
                f"pass before the end of phase {phase - 1}, which nothing makes it wait for",
                (op, "wait"),
            )
        threads.stamp(op)
        self._waits[threads.lanes] = self.cluster.now
        self.cluster.acquire(threads.lanes, self.handed)

    def _describe(self) -> str:
        lacks = f"{self._pending} of {self._expected} arrivals"
        if self._bytes > 0:
            lacks += f" and {self._bytes} bytes"
        elif self._bytes:
            lacks += f" and has {-self._bytes} bytes that it does not expect"
        return f"for phase {len(self.ends)} of {self.name}, which lacks {lacks}"

    def check_end(self) -> None:
        size = self.cluster.launch.geometry.block_size
        done = self.cluster.release(np.arange(size) + self.block * size)[DONE]
        ending = f"early exit: {self._spell_block()} may end"
        if self._load > done[self.agent]:
            fault = f"while a TMA load onto {self.name} is in flight"
            fail(f"{ending} {fault}", (self._op_at(self._load), "load"))
        if (is_late := self._visits > done[: len(self._visits)]).any():
            lane = first_true(is_late)
            fault = f"before {self._spell(lane)} arrives on {self.name}"
            fail(f"{ending} {fault}", (self._op_at(self._visits[lane]), "arrive"))


def find_mbarrier(op: ir.OpView, threads: Threads, block: int, address: int) -> Mbarrier:
    barrier = cluster_of(threads).units.get(("mbarrier", block, address))
    if not isinstance(barrier, Mbarrier):
        buffer, element = _locate(op, address, threads)
        owner = threads.geometry.spell_block(threads.batch.first_block + block)
        fault = f"uses {buffer.label.spell(element)} of {owner}, which may not be initialized yet"
        fail(f"uninitialized mbarrier: {threads.spell(0)} {fault}", (op, "use"))
    barrier.check_ready(op, threads)
    return barrier


def _check_form(op: ir.OpView, most_operands: int) -> None:
    is_relaxed = "relaxed" in op.attributes and op.attributes["relaxed"].value
    is_used = any(list(result.uses) for result in op.results)
    if is_relaxed or is_used or len(op.operands) > most_operands:
        refuse(op, f"the simulator runs `{name_of(op)}` with no predicate, `relaxed` or result")
    if str(op.operands[0].type) == "!llvm.ptr":
        refuse(op, "the simulator needs a pointer to shared memory for an mbarrier")


def _check_count(op: ir.OpView, threads: Threads, count: int, least: int) -> None:
    if not least <= count <= _MOST_COUNT:
        fault = f"gives an mbarrier the count {count}, which is not from {least} to {_MOST_COUNT}"
        fail(f"{threads.spell(0)} {fault}", (op, "here"))


@RULES.add("nvvm.mbarrier.init")
def _initialize(code: DeviceFunction, op: ir.OpView) -> Step:
    _check_form(op, 2)

    def run(threads: Threads, *operands: Scalar) -> None:
        units = cluster_of(threads).units
        for thread, address, count, _ in group_by(op, threads, *operands, threads.lanes):
            _check_count(op, thread, count, 1)
            key = "mbarrier", int(thread.blocks[0]), address
            if isinstance(old := units.get(key), Mbarrier):
                fault = f"{thread.spell(0)} initializes {old.name}, which is already an mbarrier"
                fail(fault, (old.initialization, "init"), (op, "init"))
            units[key] = Mbarrier(op, thread, address, count)

    return code.simple(op, run)


@RULES.add("nvvm.fence.mbarrier.init")
def _fence(code: DeviceFunction, op: ir.OpView) -> Step:
    def run(threads: Threads) -> None:
        cluster = cluster_of(threads)
        threads.stamp(op)
        for unit in cluster.units.values():
            if isinstance(unit, Mbarrier) and unit.lane in threads.lanes:
                unit.fenced_at = unit.fenced_at or cluster.now

    return code.simple(op, run)


@RULES.add("nvvm.mbarrier.arrive", "nvvm.mbarrier.arrive.expect_tx")
def _arrive(code: DeviceFunction, op: ir.OpView) -> Step:
    _check_form(op, 2)
    expects = name_of(op).endswith("expect_tx")

    def run(threads: Threads, pointers: Scalar, numbers: Scalar | None = None) -> None:
        numbers = uniform(1) if numbers is None else numbers
        for some, pointer, number in group_by(op, threads, pointers, numbers):
            _check_count(op, some, number, 0 if expects else 1)
            barrier = find_mbarrier(op, some, *split_pointer(pointer, some))
            barrier.arrive(op, some, *((1, number) if expects else (number, 0)))

    return code.simple(op, run)


@RULES.add("nvvm.mbarrier.try_wait.parity")
def _wait(code: DeviceFunction, op: ir.OpView) -> Step:
    _check_form(op, 3)

    def run(_: Registers, threads: Threads, *operands: Scalar) -> Task[None]:
        for some, address, parity in group_by(op, threads, *operands[:2]):
            if parity not in (0, 1):
                fail(f"{some.spell(0)} waits for the parity {parity}, not 0 or 1", (op, "wait"))
            barrier = find_mbarrier(op, some, int(some.blocks[0]), address)
            yield from barrier.wait(op, some, parity)

    return code.task(op, run)
