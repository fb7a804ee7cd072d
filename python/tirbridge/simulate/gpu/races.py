"""Finding data races by happens-before.

An access happens before another if one thread makes both, or if their block passes a barrier in
between. Only atomics order two blocks of a launch, and a shuffle orders no memory.
"""

from typing import NoReturn, Protocol

import numpy as np

from tirbridge.simulate.gpu.ordering import is_handed_over
from tirbridge.simulate.gpu.threads import NAME_MASK, THREAD_BITS, Threads, fail
from tirbridge.simulate.gpu.values import Array, first_true

_BLOCK_MASK = NAME_MASK >> THREAD_BITS << THREAD_BITS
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
                report(at, pair[0], kind)
            ordered.add(pair)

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
        + (reason or "with no barrier in between"),
        *((threads.launch.op_of(stamp), kind) for stamp, kind in reversed(accesses)),
    )
