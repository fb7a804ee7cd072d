"""Device memory, and what is known of each cell of it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
from mlir import ir

from tirbridge.simulate.gpu.races import Report, Shadow, fail_race
from tirbridge.simulate.gpu.threads import THREAD_BITS, Threads, fail
from tirbridge.simulate.gpu.values import (
    Array,
    DType,
    Scalar,
    causes_of,
    first_true,
    number_at,
    numbers_of,
    spoil,
    spread,
)

# A cell's state is one of these, 0 for a good value, or the cause of the garbage that it holds.
_UNWRITTEN, _IN_FLIGHT = -1, -2
_WIDEST = 8


class Memory:
    """An allocation. A shared one has a copy for each block, and a local one for each thread."""

    def __init__(self, scope: str, size: int, cell: int, alignment: int, copies: int = 1) -> None:
        """`size`, `cell` and `alignment` are in bytes."""
        self.scope, self.size, self.cell = scope, size, cell
        self.alignment = alignment
        """The greatest power of two that is sure to divide the address."""
        self.address, self.is_freed = alignment, False
        self.pitch = -(-size // _WIDEST) * _WIDEST
        self.bytes = np.zeros(copies * self.pitch, np.uint8)
        self.cell_count = copies * self.pitch // cell
        self.states: Array | None = np.full(self.cell_count, _UNWRITTEN, np.int64)
        self.shadow = Shadow(self.cell_count, is_global=False) if scope == "shared" else None

    @classmethod
    def of_argument(cls, array: Array, is_written: bool) -> "Memory":
        """An output is copied, so that a call that fails changes nothing."""
        memory = cls("global", 0, array.itemsize, alignment=2**62)
        raw = array.reshape(-1).view(np.uint8)
        memory.bytes, memory.size = raw.copy() if is_written else raw, array.nbytes
        memory.address, memory.cell_count, memory.states = array.ctypes.data, array.size, None
        return memory


@dataclass(frozen=True)
class Label:
    """What the user calls a buffer, and its shape before it was flattened."""

    name: str
    scope: str
    shape: tuple[int, ...]

    def spell(self, element: int) -> str:
        indices = []
        for size in reversed(self.shape[1:]):
            element, index = divmod(element, max(size, 1))
            indices.append(index)
        if self.shape or element:
            indices.append(element)
        return f"{self.name}[{', '.join(map(str, reversed(indices))) or '()'}]"

    def explain_unwritten(self, thread: str, element: int) -> str:
        kind = "device scratch" if self.scope == "global" else f"{self.scope} memory"
        where = self.spell(element)
        return f"read of unwritten {kind}: {thread} reads {where}, which nothing has written"


class DeviceBuffer:
    """Elements of one type in a `Memory`. Its methods take an element for each thread."""

    def __init__(
        self,
        label: Label,
        memory: Memory,
        dtype: DType,
        count: int,
        start: int = 0,
        before: int = 0,
    ) -> None:
        """All count elements. With a negative stride, `before` of them lie before `start`."""
        self.before = before
        self.label, self.memory, self.dtype = label, memory, dtype
        self._count, self._start = count, start
        self._data = memory.bytes.view(dtype)

    def __len__(self) -> int:
        return self._count

    @property
    def address(self) -> int:
        return self.memory.address + self._start * self.dtype.itemsize

    def last_write(self, element: int, block: int) -> int:
        """The stamp of the last write to an element of shared memory."""
        assert self.memory.shadow is not None
        byte = block * self.memory.pitch + (self._start + element) * self.dtype.itemsize
        return int(self.memory.shadow.writes[byte // self.memory.cell])

    def _positions(self, elements: Array, threads: Threads) -> Array:
        positions = elements + self._start if self._start else elements
        if self.memory.scope == "global":
            return positions
        copies = threads.blocks if self.memory.scope == "shared" else threads.lanes
        return np.asarray(copies * (self.memory.pitch // self.dtype.itemsize) + positions)

    def _cells(self, positions: Array, threads: Threads) -> list[Array]:
        """Memory that is viewed as several types has cells of the narrowest."""
        cells, ratio = spread(positions, threads.count), self.dtype.itemsize // self.memory.cell
        return [cells] if ratio == 1 else [cells * ratio + part for part in range(ratio)]

    def _reporter(self, elements: Array, stamps: Array, kind: str, threads: Threads) -> Report:
        def report(at: int, other: int, other_kind: str, reason: str = "") -> NoReturn:
            element = self.label.spell(number_at(elements, at))
            owner = threads.batch.first_block + int(threads.blocks[at])
            if self.memory.scope == "shared" and owner != threads.names[at] >> THREAD_BITS:
                element += f" of {threads.geometry.spell_block(owner)}"
            accesses = (int(stamps[at]), kind), (other, other_kind)
            fail_race(self.memory.scope, element, threads, *accesses, reason=reason)

        return report

    def _track(
        self,
        op: ir.OpView,
        kind: str,
        elements: Array,
        positions: Array,
        threads: Threads,
        bits: Array | None = None,
    ) -> None:
        if (shadow := self.memory.shadow) is None:
            return
        stamps = threads.stamp(op)
        report = self._reporter(elements, stamps, kind, threads)
        states = self.memory.states if threads.batch.copies else None
        for cells in self._cells(positions, threads):
            if states is not None and (is_flying := states[cells] == _IN_FLIGHT).any():
                at = first_true(is_flying)
                reason = "by an asynchronous copy that it has not waited for"
                report(at, int(shadow.writes[cells[at]]), "write", reason)
            if kind == "write":
                shadow.write(cells, stamps, threads, report, bits)
            else:
                shadow.share(kind, cells, stamps, threads, report)

    def load(self, op: ir.OpView, elements: Array, threads: Threads) -> Scalar:
        positions = self._positions(elements, threads)
        self._track(op, "read", elements, positions, threads)
        return self._fetch(op, elements, positions, threads)

    def _fetch(self, op: ir.OpView, elements: Array, positions: Array, threads: Threads) -> Scalar:
        value: Scalar = self._data[positions]
        if self.memory.states is None:
            return value
        for cells in self._cells(positions, threads):
            if (states := self.memory.states[cells]).any():
                fresh = threads.blame(op, "read", self.label.explain_unwritten, elements)
                causes = np.where(states == _UNWRITTEN, fresh, states)
                value = spoil(numbers_of(value), np.maximum(causes, causes_of(value)))
        return value

    def store(self, op: ir.OpView, elements: Array, value: Scalar, threads: Threads) -> None:
        positions = spread(self._positions(elements, threads), threads.count)
        bits = None
        if threads.launch.allows_equal_stores:
            bits = spread(numbers_of(value), threads.count).view(f"u{self.dtype.itemsize}")
        self._track(op, "write", elements, positions, threads, bits)
        self._check_writable(op)
        threads.launch.changes += 1
        if self.memory.states is None:
            self._data[positions] = threads.use(value, op)
        else:
            self._data[positions] = numbers_of(value)
            self._mark(positions, causes_of(value), threads)

    def _check_writable(self, op: ir.OpView) -> None:
        if not self._data.flags.writeable:
            fail(f"write to `{self.label.name}`, which is constant", (op, "write"))

    def update(
        self,
        op: ir.OpView,
        elements: Array,
        operands: Sequence[Array],
        combine: Callable[..., Array],
        threads: Threads,
        orders: bool,
    ) -> Array:
        """Atomic updates, in the order of the threads. Gives what each thread found.

        With `orders`, they acquire and release.
        """
        positions = spread(self._positions(elements, threads), threads.count)
        self._track(op, "atomically update", elements, positions, threads)
        self._check_writable(op)
        found = threads.use(self._fetch(op, elements, positions, threads), op).copy()
        # The nth thread of every element takes its turn at once.
        order = np.argsort(positions, kind="stable")
        turns = np.arange(len(order)) - np.searchsorted(positions[order], positions[order])
        order = order[np.argsort(turns, kind="stable")]
        columns = [spread(each, threads.count) for each in operands]
        for chosen in np.split(order, np.cumsum(np.bincount(turns))[:-1]):
            found[chosen] = old = self._data[positions[chosen]]
            self._data[positions[chosen]] = new = combine(old, *(each[chosen] for each in columns))
            threads.launch.changes += new.tobytes() != old.tobytes()
        if orders:
            threads.note_handover(self.memory, positions)
        return found

    def _mark(self, positions: Array, state: Array | int, threads: Threads) -> None:
        assert self.memory.states is not None
        for cells in self._cells(positions, threads):
            self.memory.states[cells] = state

    def reserve(self, op: ir.OpView, elements: Array, threads: Threads) -> None:
        """Starts an asynchronous write. Any access before `land` races with it."""
        positions = self._positions(elements, threads)
        self._track(op, "write", elements, positions, threads)
        self._mark(positions, _IN_FLIGHT, threads)

    def land(self, op: ir.OpView, elements: Array, value: Scalar, threads: Threads) -> None:
        self._mark(self._positions(elements, threads), 0, threads)
        self.store(op, elements, value, threads)

    def check_unchanged(self, elements: Array, stamps: Array, threads: Threads) -> None:
        """Ends an asynchronous read. Any write since its stamp races with it."""
        if (shadow := self.memory.shadow) is not None:
            report = self._reporter(elements, stamps, "read", threads)
            for cells in self._cells(self._positions(elements, threads), threads):
                shadow.check_unchanged(cells, stamps, report)

    def check_alignment(
        self, op: ir.OpView, verb: str, elements: Array, alignment: int, threads: Threads
    ) -> None:
        memory = self.memory
        if alignment > memory.alignment:
            at, fault = 0, f"`{self.label.name}` is only aligned to {memory.alignment}"
        else:
            excess = ((elements + self._start) * self.dtype.itemsize + memory.address) % alignment
            if not excess.any():
                return
            at = first_true(excess != 0)
            fault = f"its address is {excess[at]} past a multiple of that"
        access = f"{threads.spell(at)} {verb}s {self.label.spell(number_at(elements, at))}"
        fail(
            f"misaligned {verb}: {access} as if aligned to {alignment} bytes, but {fault}",
            (op, verb),
        )

    def reinterpret(
        self, label: Label, dtype: DType, offset: int, count: int
    ) -> "DeviceBuffer | None":
        """Part of a buffer of bytes. None if it is out of bounds or out of step with `dtype`."""
        start, excess = divmod(self._start + offset, dtype.itemsize)
        if excess or not 0 <= offset <= len(self) - count * dtype.itemsize:
            return None
        return DeviceBuffer(label, self.memory, dtype, count, start)


def label_of(attributes: Any, scope: str, shape: Sequence[int]) -> Label:
    """Reads `tir.name` and `tir.shape` from the attributes of an op or an attribution."""
    name = attributes["tir.name"].value if "tir.name" in attributes else "buffer"
    logical = (
        [int(size) for size in attributes["tir.shape"]] if "tir.shape" in attributes else shape
    )
    fits = min(logical, default=1) > 0 and math.prod(logical) == math.prod(shape)
    return Label(name, scope, tuple(logical if fits else shape))
