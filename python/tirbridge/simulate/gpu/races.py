"""Finding data races by happens-before.

An access happens before another if one thread makes both, or if their block passes a barrier in
between. Only atomics order two blocks of a launch, and a shuffle orders no memory. Where
warpgroups run apart, the clocks of their cluster give the order instead.
"""

from typing import NoReturn, Protocol

import numpy as np

from tirbridge.simulate.gpu.clusters import FENCED, Engine, cluster_of
from tirbridge.simulate.gpu.ordering import is_handed_over
from tirbridge.simulate.gpu.threads import NAME_MASK, THREAD_BITS, Threads, fail
from tirbridge.simulate.gpu.values import Array, first_true

_BLOCK_MASK = NAME_MASK >> THREAD_BITS << THREAD_BITS
_NO_BARRIER = "with no barrier in between"
_DURING_COPY = "before the asynchronous copy has been waited for"


class Report(Protocol):
    def __call__(self, at: int, other: int, other_kind: str, reason: str = "") -> NoReturn:
        """The thread at the position `at` races with the access whose stamp is `other`."""


class Shadow:
    """For each cell of memory, the stamps of the accesses that a later one could race with.

    Three reads stand for them all: the last, one by another thread with no barrier in between, and
    one from another block. A write that races with any read races with one of these. Atomic updates
    are kept in the same way, since they race with reads and writes but not with each other.
    """

    def __init__(self, cell_count: int, is_global: bool) -> None:
        self._is_global = is_global
        self.writes = np.zeros(cell_count, np.int64)
        self._sharers: dict[str, Array] = {}
        """By their kind: reads, or atomic updates."""

    def _unordered(self, earlier: Array, threads: Threads) -> Array:
        differences = earlier ^ threads.names
        is_recent = earlier > threads.batch.barriers[threads.blocks]
        if self._is_global:
            is_recent |= (differences & _BLOCK_MASK != 0) & (earlier != 0)
        return np.asarray(is_recent & (differences & NAME_MASK != 0))

    def _check(self, earlier: Array, kind: str, threads: Threads, report: Report) -> None:
        latest = earlier.max()
        if latest <= (0 if self._is_global else threads.batch.barriers.min()):
            return
        ordered = set()
        for at in np.flatnonzero(self._unordered(earlier, threads)).tolist():
            pair = int(earlier[at]), int(threads.names[at])
            if pair not in ordered and not is_handed_over(threads.launch, *pair):
                report(at, pair[0], kind, self._explain(pair[0], threads))
            ordered.add(pair)

    def _explain(self, earlier: int, threads: Threads) -> str:
        return ""

    def check_unchanged(self, cells: Array, stamps: Array, report: Report) -> None:
        """The reads with these stamps have lasted until now."""
        writes = self.writes[cells]
        if (races := writes > stamps).any():
            report(at := first_true(races), int(writes[at]), "write", _DURING_COPY)

    def _check_all(self, cells: Array, kind: str, threads: Threads, report: Report) -> None:
        self._check(self.writes[cells], "write", threads, report)
        for other, records in self._sharers.items():
            for record in records if other != kind else ():
                self._check(record[cells], other, threads, report)

    def share(
        self, kind: str, cells: Array, stamps: Array, threads: Threads, report: Report
    ) -> None:
        """An access that does not race with others of its kind."""
        self._check_all(cells, kind, threads, report)
        if kind not in self._sharers:
            self._sharers[kind] = np.zeros((2 + self._is_global, len(self.writes)), np.int64)
        last, rival, *foreign = self._sharers[kind]
        earlier = last[cells]
        last[cells] = stamps
        kept = last[cells]
        _note(rival, cells, earlier, self._unordered(earlier, threads))
        _note(rival, cells, stamps, kept != stamps)
        for record in foreign:
            for each in (earlier, stamps):
                _note(record, cells, each, ((each ^ kept) & _BLOCK_MASK != 0) & (each != 0))

    def write(
        self, cells: Array, stamps: Array, threads: Threads, report: Report, bits: Array | None
    ) -> None:
        """Given the `bits` that each thread stores, those that agree do not race."""
        self._check_all(cells, "write", threads, report)
        self.writes[cells] = stamps
        kept = self.writes[cells]
        lost = kept != stamps
        if bits is not None:
            lost &= bits != bits[np.searchsorted(stamps, kept)]
        if lost.any():
            report(at := first_true(lost), int(kept[at]), "write")


class _Sharers:
    """Every access of one kind that no later one stands for: the last of each cell, and a list."""

    def __init__(self, cell_count: int) -> None:
        self.last = np.zeros(cell_count, np.int64)
        self.is_listed = np.zeros(cell_count, bool)
        self._parts: list[Array] = []
        self._length, self._limit = 0, cell_count

    def listed(self) -> Array:
        """A row of cells, and a row of stamps."""
        if len(self._parts) > 1:
            self._parts = [np.concatenate(self._parts, axis=1)]
        return self._parts[0]

    def keep(self, entries: Array) -> None:
        self._parts, self._length = [self.listed()[:, entries]], len(entries)

    def add(self, cells: Array, stamps: Array, wanted: Array, threads: Threads) -> None:
        if not len(chosen := wanted.nonzero()[0]):
            return
        self._parts.append(np.stack([cells[chosen], stamps[chosen]]))
        self.is_listed[cells[chosen]] = True
        self._length += len(chosen)
        if self._length > 4 * self._limit:
            # The latest access of a thread or an agent stands for its earlier ones.
            cells, stamps = self.listed()
            columns = np.maximum(cluster_of(threads).columns_of(stamps), -1)
            order = np.lexsort((-stamps, columns, cells))
            is_new = np.diff(cells[order], prepend=-1) | np.diff(columns[order], prepend=-1)
            self.keep(order[is_new != 0])
            self._limit = max(self._limit, self._length)


class ClockedShadow(Shadow):
    """For a kernel whose warpgroups run apart. A barrier may order any subset of the readers."""

    def __init__(self, cell_count: int, is_global: bool) -> None:
        super().__init__(cell_count, is_global)
        self._kinds: dict[str, _Sharers] = {}
        self._positions = np.zeros(cell_count, np.int32)
        """Zero between accesses."""

    def _unordered(self, earlier: Array, threads: Threads) -> Array:
        return cluster_of(threads).find_unordered(earlier, threads)

    def _explain(self, earlier: int, threads: Threads) -> str:
        cluster = cluster_of(threads)
        if operation := cluster.operation_of(earlier):
            return f"by a {operation} that may still be in flight"
        return "" if cluster.columns_of(np.array([earlier]))[0] < 0 else _NO_BARRIER

    def _check_proxy(self, writes: Array, threads: Engine, report: Report) -> None:
        cluster = cluster_of(threads)
        if self._is_global:
            unfenced = (writes != 0) & (cluster.columns_of(writes) < cluster.lane_count)
        else:
            unfenced = cluster.find_unordered(writes, threads, FENCED)
        if unfenced.any():
            at = first_true(unfenced)
            report(at, int(writes[at]), "write", "with no proxy fence in between")

    def _check_all(self, cells: Array, kind: str, threads: Threads, report: Report) -> None:
        self._check(writes := self.writes[cells], "write", threads, report)
        if isinstance(threads, Engine):
            self._check_proxy(writes, threads, report)
        for other, sharers in self._kinds.items():
            if other != kind:
                self._check(sharers.last[cells], other, threads, report)
                if sharers.is_listed[cells].any():
                    self._check_listed(cells, other, kind == "write", threads, report)

    def _check_listed(
        self, cells: Array, kind: str, forgets: bool, threads: Threads, report: Report
    ) -> None:
        sharers = self._kinds[kind]
        listed, stamps = sharers.listed()
        self._positions[cells] = np.arange(len(cells)) + 1
        positions = self._positions[listed]
        self._positions[cells] = 0
        entries = positions.nonzero()[0]
        chosen = positions[entries] - 1

        def report_chosen(at: int, other: int, other_kind: str, reason: str = "") -> NoReturn:
            report(int(chosen[at]), other, other_kind, reason)

        self._check(stamps[entries], kind, threads.only(chosen), report_chosen)
        if forgets:
            sharers.keep((positions == 0).nonzero()[0])
            sharers.is_listed[cells] = False

    def share(
        self, kind: str, cells: Array, stamps: Array, threads: Threads, report: Report
    ) -> None:
        self._check_all(cells, kind, threads, report)
        if kind not in self._kinds:
            self._kinds[kind] = _Sharers(len(self.writes))
        sharers = self._kinds[kind]
        if (earlier := sharers.last[cells]).any():
            is_rival = self._unordered(earlier, threads)
            if isinstance(threads, Engine) and is_rival.any():
                is_rival &= cluster_of(threads).columns_of(earlier) != threads.agent
            sharers.add(cells, earlier, is_rival, threads)
        sharers.last[cells] = stamps
        sharers.add(cells, stamps, sharers.last[cells] != stamps, threads)

    def write(
        self, cells: Array, stamps: Array, threads: Threads, report: Report, bits: Array | None
    ) -> None:
        super().write(cells, stamps, threads, report, bits)
        for sharers in self._kinds.values():
            sharers.last[cells] = 0


def _note(record: Array, cells: Array, stamps: Array, wanted: Array) -> None:
    chosen = wanted.nonzero()[0]
    record[cells[chosen]] = stamps[chosen]


def fail_race(
    scope: str, element: str, threads: Threads, *accesses: tuple[int, str], reason: str = ""
) -> NoReturn:
    """Each of the two accesses is a stamp and a kind."""
    (one, _), (other, _) = accesses
    if (one ^ other) & _BLOCK_MASK:
        reason = reason or "and nothing orders two blocks"
    first, second = (f"{threads.geometry.spell(stamp)} {kind}s" for stamp, kind in accesses)
    fail(
        f"data race in {scope} memory: {first} {element}, which {second}, "
        + (reason or _NO_BARRIER),
        *((threads.launch.op_of(stamp), kind) for stamp, kind in reversed(accesses)),
    )
