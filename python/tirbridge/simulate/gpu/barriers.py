"""The barriers of warps, blocks and clusters where warpgroups run apart, and fences."""

from functools import partial
from typing import Any

import numpy as np
from mlir import ir

from tirbridge.ir.attributes import case_of, segments_of
from tirbridge.ir.structure import name_of
from tirbridge.simulate.closures import Registers, refuse
from tirbridge.simulate.gpu.addresses import group_by
from tirbridge.simulate.gpu.clusters import (
    DONE,
    WARPGROUP,
    Cluster,
    Unit,
    check_together,
    cluster_of,
    join,
)
from tirbridge.simulate.gpu.code import DeviceFunction, Rules, Step
from tirbridge.simulate.gpu.tasks import Stall, Task, wait_until
from tirbridge.simulate.gpu.threads import WARP, Threads, fail
from tirbridge.simulate.gpu.values import Array, Scalar, first_true, uniform

RULES = Rules()

_NAMED_BARRIERS = 16
_REGISTERS, _MOST_REGISTERS, _REGISTER_STEP = 64 * 1024, 255, 8


class Phases(Unit):
    """A barrier. Each of its phases hands what its arrivals came after to those that wait."""

    def __init__(self, cluster: Cluster, operation: str = "barrier") -> None:
        self.cluster, self.agent = cluster, cluster.add_agent(operation)
        self.ends: list[int] = []
        """When each phase ended."""
        self.gathered = self.handed = np.zeros(cluster.clocks.shape[1:], np.int32)
        """The clocks of the current phase, and of the last."""

    def gather(self, threads: Threads) -> None:
        self.gathered = join(self.gathered, self.cluster.release(threads.lanes))
        self.cluster.launch.changes += 1

    def end_phase(self, op: ir.OpView, threads: Threads) -> None:
        threads.stamp(op)
        self.ends.append(self.cluster.now)
        self.handed, self.gathered = self.gathered, np.zeros_like(self.gathered)
        self.handed[DONE, self.agent] = self.cluster.now

    def has_ended(self, phase: int) -> bool:
        return len(self.ends) > phase

    def find_early(self, threads: Threads, phase: int) -> str | None:
        """One of the threads that is not sure to come after a wait for `phase`."""
        if phase < 0:
            return None
        is_early = ~self.cluster.come_after(threads.lanes, self.agent, self.ends[phase])
        return threads.spell(first_true(is_early)) if is_early.any() else None


class _NamedBarrier(Phases):
    def __init__(self, cluster: Cluster, number: int) -> None:
        super().__init__(cluster)
        self._number, self._expected, self._arrived = number, 0, 0
        self._waiting: list[Array] = []
        self._last: ir.OpView | None = None

    def arrive(self, op: ir.OpView, threads: Threads, expected: int, waits: bool) -> Stall:
        count, fault = len(np.unique(threads.numbers // WARP)) * WARP, None
        if self._arrived and expected != self._expected:
            fault = f"{threads.spell(0)} expects {expected} threads, and others {self._expected}"
        elif self._arrived + count > expected:
            fault = f"{threads.spell(0)} is one of {self._arrived + count} threads, not {expected}"
        elif thread := self.find_early(threads, len(self.ends) - 1):
            fault = f"{thread} may arrive while other threads are still using it"
        if fault:
            marks = [(each, "barrier") for each in (self._last, op) if each is not None]
            fail(f"misuse of barrier {self._number}: {fault}", *marks)
        self._expected, self._last = expected, op
        self._arrived += count
        self._waiting += [threads.lanes] * waits
        self.gather(threads)
        if self._arrived == expected:
            self.end_phase(op, threads)
            for lanes in self._waiting:
                self.cluster.acquire(lanes, self.handed)
            self._arrived, self._waiting = 0, []
            if expected >= threads.geometry.block_size:
                threads.note_handover()
        return Stall(op, threads, self._describe)

    def _describe(self) -> str:
        return f"at barrier {self._number}, which {self._arrived} of {self._expected} threads reach"


def meet(
    op: ir.OpView, threads: Threads, number: Scalar, count: Scalar | None = None, waits: bool = True
) -> Task[None]:
    """`bar.sync`, or `bar.arrive`. Without a count, the whole block takes part."""
    check_together(op, "barrier", threads)
    cluster, whole = cluster_of(threads), -(-threads.geometry.block_size // WARP) * WARP
    arrivals, expected = [], uniform(whole) if count is None else count
    for some, name, size in group_by(op, threads, number, expected):
        check_together(op, "barrier", some)
        if not 0 <= name < _NAMED_BARRIERS or size % WARP or not 0 < size <= whole:
            rule = f"a block has {_NAMED_BARRIERS} barriers, each for whole warps of its own"
            fail(
                f"{some.spell(0)} names barrier {name} of {size} threads, but {rule}", (op, "here")
            )
        key = "named", int(some.blocks[0]), name
        barrier = cluster.unit(key, partial(_NamedBarrier, cluster, name))
        arrivals.append((barrier, len(barrier.ends), barrier.arrive(op, some, size, waits)))
    for barrier, phase, stall in arrivals if waits else ():
        yield from wait_until(partial(barrier.has_ended, phase), stall)


@RULES.add("nvvm.barrier", "nvvm.barrier.arrive")
def _named_barrier(code: DeviceFunction, op: ir.OpView) -> Step:
    if op.results:
        refuse(op, "the simulator cannot run a barrier that reduces")
    waits = name_of(op) == "nvvm.barrier"
    has_number = bool(segments_of(op)[0]) if waits else len(op.operands) == 2

    def run(_: Registers, threads: Threads, *operands: Any) -> Task[None]:
        number, *count = operands if has_number else (uniform(0), *operands)
        return meet(op, threads, number, count[0] if count else None, waits)

    return code.task(op, run)


@RULES.add("nvvm.bar.warp.sync")
def _warp_barrier(code: DeviceFunction, op: ir.OpView) -> Step:
    def run(threads: Threads, operand: Scalar) -> None:
        cluster = cluster_of(threads)
        for some, warp, mask in group_by(op, threads, threads.numbers // WARP, operand):
            existing = (1 << min(threads.geometry.block_size - warp * WARP, WARP)) - 1
            if mask & existing != (here := int((1 << some.numbers % WARP).sum())):
                fault = f"names the lanes {mask % 2**WARP:#010x}, but {here:#010x} arrive"
                fail(f"divergent warp: {some.spell(0)} {fault}", (op, "here"))
            cluster.acquire(some.lanes, cluster.release(some.lanes))

    return code.simple(op, run)


class _ClusterBarrier(Phases):
    """Threads that have ended count as arrived, but hand nothing on."""

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self._arrivals, self._waits = np.zeros((2, cluster.lane_count), np.int64)

    def _check_turn(self, op: ir.OpView, threads: Threads, ahead: int, fault: str) -> None:
        if "aligned" in op.attributes:
            check_together(op, "cluster barrier", threads)
        if (is_wrong := (self._arrivals - self._waits)[threads.lanes] != ahead).any():
            thread = threads.spell(first_true(is_wrong))
            fail(f"misuse of the cluster's barrier: {thread} {fault}", (op, "barrier"))

    def arrive(self, op: ir.OpView, threads: Threads) -> None:
        self._check_turn(op, threads, 0, "arrives twice with no wait in between")
        self._arrivals[threads.lanes] += 1
        self.gather(threads)

    def wait(self, op: ir.OpView, threads: Threads) -> Task[None]:
        self._check_turn(op, threads, 1, "waits without having arrived")
        count = int(self._arrivals[threads.lanes].max())

        def find_absent() -> Array:
            return np.flatnonzero((self._arrivals < count) & ~self.cluster.has_ended)

        def describe() -> str:
            return f"at the cluster's barrier for {Threads(self.cluster, find_absent()).spell(0)}"

        yield from wait_until(lambda: not len(find_absent()), Stall(op, threads, describe))
        if not self.has_ended(count - 1):
            self.end_phase(op, threads)
        self._waits[threads.lanes] += 1
        self.cluster.acquire(threads.lanes, self.handed)


def _cluster_barrier(threads: Threads) -> _ClusterBarrier:
    cluster = cluster_of(threads)
    return cluster.unit("cluster", lambda: _ClusterBarrier(cluster))


@RULES.add("nvvm.cluster.arrive")
def _cluster_arrive(code: DeviceFunction, op: ir.OpView) -> Step:
    return code.simple(op, lambda threads: _cluster_barrier(threads).arrive(op, threads))


@RULES.add("nvvm.cluster.wait")
def _cluster_wait(code: DeviceFunction, op: ir.OpView) -> Step:
    return code.task(op, lambda _, threads: _cluster_barrier(threads).wait(op, threads))


@RULES.add("nvvm.read.ptx.sreg.cluster.ctarank")
def _rank(code: DeviceFunction, op: ir.OpView) -> Step:
    return code.simple(op, lambda threads: threads.blocks[:1].astype(np.int32))


@RULES.add("nvvm.fence.proxy")
def _proxy_fence(code: DeviceFunction, op: ir.OpView) -> Step:
    if (kind := case_of(op.attributes["kind"])) != "async.shared":
        refuse(op, f"the simulator has only the proxy fence `async.shared`, not `{kind}`")
    return code.simple(op, lambda threads: cluster_of(threads).fence_proxy(threads.lanes))


class _RegisterPool(Unit):
    """The registers of a block, counted for one lane of each warp."""

    def __init__(self, function: ir.OpView, size: int) -> None:
        """A kernel starts with as many as its attributes allow."""
        blocks, most = (
            function.attributes[key].value if key in function.attributes else default
            for key, default in (("nvvm.minctasm", 1), ("nvvm.maxnreg", _MOST_REGISTERS))
        )
        warps = -(-size // WARP)
        first = min(_REGISTERS // (warps * WARP * blocks), most) // _REGISTER_STEP * _REGISTER_STEP
        self.held, self.total = np.full(warps, first), first * warps


@RULES.add("nvvm.setmaxregister")
def _set_registers(code: DeviceFunction, op: ir.OpView) -> Step:
    count, action = op.attributes["regCount"].value, case_of(op.attributes["action"])

    def run(_: Registers, threads: Threads) -> Task[None]:
        check_together(op, "setmaxnreg", threads, WARPGROUP)
        size, key = threads.geometry.block_size, ("registers", int(threads.blocks[0]))
        pool = cluster_of(threads).unit(key, lambda: _RegisterPool(code.function, size))
        warps = np.unique(threads.numbers // WARP)
        held = int(pool.held[warps[0]])
        if count < held if action == "increase" else count > held:
            fail(
                f"{threads.spell(0)} cannot {action} its {held} registers to {count}", (op, "here")
            )
        stall = Stall(op, threads, lambda: f"for {count} registers, which no other warp gives up")
        more = (count - held) * len(warps)
        yield from wait_until(lambda: pool.held.sum() + more <= pool.total, stall)
        pool.held[warps] = count

    return code.task(op, run)
