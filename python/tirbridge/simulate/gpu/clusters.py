"""Blocks whose warpgroups run apart, and the vector clocks that order their accesses.

A clock has a column for each thread of the cluster, and for each agent: a barrier, or a queue of
asynchronous operations that complete in order. A column holds the latest time at which what that
thread or agent did is sure to be complete. A second row holds the same for the async proxy, which
sees what a thread did only once a proxy fence has followed it.
"""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar, cast

import numpy as np
from mlir import ir

from tirbridge.simulate.gpu.threads import (
    NAME_BITS,
    NAME_MASK,
    THREAD_BITS,
    WARP,
    Batch,
    Launch,
    Threads,
    fail,
)
from tirbridge.simulate.gpu.values import Array, first_true

WARPGROUP = 4 * WARP
DONE, FENCED = 0, 1
"""The rows of a clock."""

# CUDA keeps the start of a block's shared memory for itself.
_FIRST_ADDRESS = 1024
_SPARE_COLUMNS = 32


class Unit:
    """Hardware that has a state, such as a barrier."""

    def check_end(self) -> None:
        """Runs when every thread of the cluster has ended."""


_Unit = TypeVar("_Unit", bound=Unit)


def join(one: Array, other: Array) -> Array:
    """A clock that is older than an agent has no column for it."""
    short, long = sorted((one, other), key=lambda clock: clock.shape[1])
    joined = long.copy()
    np.maximum(joined[:, : short.shape[1]], short, out=joined[:, : short.shape[1]])
    return joined


def _rows(lanes: Array) -> Array | slice:
    return slice(lanes[0], lanes[-1] + 1) if lanes[-1] - lanes[0] == len(lanes) - 1 else lanes


class Cluster(Batch):
    """The blocks of one cluster. A kernel that declares none has clusters of one block."""

    def __init__(self, launch: Launch, first_block: int, block_count: int) -> None:
        super().__init__(launch, first_block, block_count)
        self.clocks = np.zeros((self.lane_count, 2, self.lane_count + _SPARE_COLUMNS), np.int32)
        self.has_ended = np.zeros(self.lane_count, bool)
        self.units: dict[Hashable, Unit] = {}
        self.exposed: dict[tuple[int, int], Any] = {}
        """The shared buffers whose addresses the kernel has taken, by their first and end bytes."""
        self._agents: list[str] = []
        self._start, self._free_address = self.now, _FIRST_ADDRESS
        self._agent_at = np.zeros(2, np.int64)
        """For each time since the start, the agent that made the access, or 0 for a thread."""

    @property
    def now(self) -> int:
        return len(self.launch.accesses)

    def unit(self, key: Hashable, create: Callable[[], _Unit]) -> _Unit:
        if key not in self.units:
            self.units[key] = create()
        return cast(_Unit, self.units[key])

    def reserve(self, size: int, alignment: int) -> int:
        """An address in the shared memory of each block."""
        address = -(-self._free_address // alignment) * alignment
        self._free_address = address + size
        return address

    def add_agent(self, operation: str) -> int:
        """Gives its column. `operation` is what an error calls the accesses that it makes."""
        column = self.lane_count + len(self._agents)
        self._agents.append(operation)
        if column == self.clocks.shape[2]:
            self.clocks = np.pad(self.clocks, ((0, 0), (0, 0), (0, len(self._agents))))
        return column

    def note_access(self, agent: int) -> None:
        """The latest access was made by `agent`."""
        at = self.now - self._start
        if at + 1 >= len(self._agent_at):
            self._agent_at = np.pad(self._agent_at, (0, at + 2))
        self._agent_at[at] = agent

    def operation_of(self, stamp: int) -> str | None:
        """None if a thread made the access itself."""
        column = int(self.columns_of(np.array([stamp]))[0])
        return self._agents[column - self.lane_count] if column >= self.lane_count else None

    def columns_of(self, stamps: Array) -> Array:
        """Negative for the accesses of earlier clusters."""
        blocks = ((stamps & NAME_MASK) >> THREAD_BITS) - self.first_block
        lanes = blocks * self.launch.geometry.block_size + (stamps & (1 << THREAD_BITS) - 1)
        agents = self._agent_at.take((stamps >> NAME_BITS) - self._start, mode="clip")
        return np.where(agents, agents, lanes)

    def _own_clocks(self, lanes: Array) -> Array:
        self.clocks[lanes, DONE, lanes] = self.now
        return self.clocks[_rows(lanes)]

    def release(self, lanes: Array) -> Array:
        """A clock of all that any of these threads has done or waited for."""
        return np.asarray(self._own_clocks(lanes).max(0))

    def common_clock(self, lanes: Array) -> Array:
        """A clock of what every one of these threads comes after."""
        return np.asarray(self._own_clocks(lanes).min(0))

    def acquire(self, lanes: Array, clock: Array) -> None:
        place = _rows(lanes), slice(None), slice(clock.shape[1])
        self.clocks[place] = np.maximum(self.clocks[place], clock)

    def fence_proxy(self, lanes: Array) -> None:
        self.clocks[_rows(lanes), FENCED] = self._own_clocks(lanes)[:, DONE]

    def come_after(self, lanes: Array, columns: Array | int, times: Array | int) -> Array:
        """For each thread, whether it comes after what a column did at a time."""
        return np.asarray((self.clocks[lanes, DONE, columns] >= times) | (lanes == columns))

    def find_unordered(self, stamps: Array, threads: Threads, row: int = DONE) -> Array:
        """For each thread, whether it may come before the access that has its stamp."""
        columns, times = self.columns_of(stamps), stamps >> NAME_BITS
        is_foreign, columns = columns < 0, np.maximum(columns, 0)
        if not isinstance(threads, Engine):
            is_ordered = self.come_after(threads.lanes, columns, times)
        elif row == DONE:
            is_ordered = threads.clock[DONE, columns] >= times
        else:
            is_ordered = (threads.clock[FENCED, columns] >= times) | (columns >= self.lane_count)
        return np.asarray((is_foreign | ~is_ordered) & (stamps != 0))


def cluster_of(threads: Threads) -> Cluster:
    assert isinstance(threads.batch, Cluster)
    return threads.batch


class Engine(Threads):
    """TMA or a tensor core, accessing `count` elements at once for the threads that issued it.

    The accesses bear the name of the first of those threads, and complete when `agent` says so.
    """

    def __init__(
        self, issuers: Threads, agent: int, clock: Array, count: int, block: int | None = None
    ) -> None:
        """`clock` is what the accesses come after, and `block` owns the shared memory."""
        super().__init__(issuers.batch, np.broadcast_to(issuers.lanes[0], count))
        self.agent, self.clock, self._issuers = agent, clock, issuers
        self.names = np.broadcast_to(issuers.names[0], count)
        self._block = int(issuers.blocks[0]) if block is None else block
        self.blocks = np.broadcast_to(self._block, count)

    def only(self, chosen: Array) -> "Engine":
        return Engine(self._issuers, self.agent, self.clock, len(chosen), self._block)

    def stamp(self, op: ir.OpView) -> Array:
        stamps = super().stamp(op)
        cluster_of(self).note_access(self.agent)
        return stamps


def check_together(op: ir.OpView, name: str, threads: Threads, size: int = WARP) -> None:
    """Every thread of a warp, or of a warpgroup, must be here if one is."""
    offsets = threads.numbers % size
    first = threads.lanes - offsets
    arrivals = np.bincount(first)[first]
    expected = np.minimum(size, threads.geometry.block_size - threads.numbers + offsets)
    if (is_partial := arrivals != expected).any():
        at, group = first_true(is_partial), "warp" if size == WARP else "warpgroup"
        fault = f"only {arrivals[at]} of the {expected[at]} threads of its {group} do"
        fail(f"divergent {name}: {threads.spell(at)} arrives here, but {fault}", (op, name))
