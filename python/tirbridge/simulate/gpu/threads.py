"""Which threads are running, and what to call them."""

import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NoReturn

import numpy as np
from mlir import ir

from tirbridge.errors import SimulationError
from tirbridge.ir.locations import quote
from tirbridge.simulate.gpu.values import Array, Scalar, Undefined, first_true, number_at

WARP = 32
# A thread's name is its block's number and then its own. An access's stamp is its time and then
# the name of its thread, so that later accesses have greater stamps.
THREAD_BITS, NAME_BITS = 10, 34
NAME_MASK = (1 << NAME_BITS) - 1
MOST_BLOCKS = 1 << (NAME_BITS - THREAD_BITS)
# The cause of a garbage value is the place that made it, then a lane, and then an element.
_LANE_BITS, _ELEMENT_BITS = 13, 28
MOST_LANES, MOST_ELEMENTS = 1 << _LANE_BITS, 1 << _ELEMENT_BITS

Sizes = tuple[int, ...]
Explanation = Callable[[str, int], str]
"""Says what went wrong, given the thread and the element."""


def fail(message: str, *marks: tuple[ir.OpView, str]) -> NoReturn:
    raise SimulationError(message + quote([(op.location, label) for op, label in marks]))


def _coordinates(number: int, sizes: Sizes) -> str:
    """As `5` or `(5, 2)`: x first, and with no trailing axes of size 1."""
    rank = max((axis + 1 for axis, size in enumerate(sizes) if size > 1), default=1)
    point = [number // math.prod(sizes[:axis]) % sizes[axis] for axis in range(rank)]
    return str(point[0]) if rank == 1 else str(tuple(point))


@dataclass(frozen=True)
class Geometry:
    grid: Sizes
    block: Sizes

    @cached_property
    def block_size(self) -> int:
        return math.prod(self.block)

    def spell(self, stamp: int) -> str:
        block, thread = divmod(stamp & NAME_MASK, 1 << THREAD_BITS)
        return f"thread {_coordinates(thread, self.block)} of {self.spell_block(block)}"

    def spell_block(self, block: int) -> str:
        return f"block {_coordinates(block, self.grid)}"


@dataclass(frozen=True)
class Origin:
    """An op that made garbage."""

    op: ir.OpView
    label: str
    explain: Explanation
    geometry: Geometry
    first_block: int


@dataclass
class CallState:
    """What the launches of one call share."""

    arch: str
    origins: list[Origin] = field(default_factory=list)
    """Garbage in device scratch outlives its kernel."""


@dataclass(frozen=True)
class Handover:
    """A barrier, or an atomic that acquires and releases the `cells` of a memory."""

    time: int
    names: Array
    memory: object = None
    cells: Array | None = None


@dataclass
class Launch:
    geometry: Geometry
    dynamic_bytes: int
    call: CallState
    accesses: list[ir.OpView] = field(default_factory=list)
    """The op that ran at each time, from 1."""
    allows_equal_stores: bool = False
    """Whether threads that store the same bits in one step are spared from racing."""
    has_locks: bool = False
    """Whether the kernel has atomics that order other accesses. Only then are `handovers` kept."""
    handovers: list[Handover] = field(default_factory=list)
    changes: int = 0
    """Rises whenever memory or a barrier may have changed."""

    def op_of(self, stamp: int) -> ir.OpView:
        return self.accesses[(stamp >> NAME_BITS) - 1]

    @property
    def now(self) -> int:
        """A stamp that is at least that of every access so far."""
        return len(self.accesses) << NAME_BITS | NAME_MASK


class Batch:
    """Consecutive blocks that run together. Each of their threads has a lane."""

    def __init__(self, launch: Launch, first_block: int, block_count: int) -> None:
        self.launch, self.first_block, self.block_count = launch, first_block, block_count
        self.lane_count = block_count * launch.geometry.block_size
        self.barriers = np.zeros(block_count, np.int64)
        """When each block last passed a barrier."""
        self.groups = np.zeros(self.lane_count, np.int64)
        """How many groups of asynchronous copies each thread has closed."""
        self.copies: list[Any] = []
        """The asynchronous copies in flight."""
        self.dynamic_memory: Any = None
        self.origins: dict[Hashable, int] = {}


class Threads:
    """The threads of a batch that reach an op. The others have no place in its operands."""

    def __init__(self, batch: Batch, lanes: Array) -> None:
        self.batch, self.lanes, self.count = batch, lanes, len(lanes)
        self.launch, self.geometry = batch.launch, batch.launch.geometry

    def only(self, chosen: Array) -> "Threads":
        return Threads(self.batch, self.lanes[chosen])

    @cached_property
    def blocks(self) -> Array:
        """Counted from the start of the batch."""
        return self.lanes // self.geometry.block_size

    @cached_property
    def numbers(self) -> Array:
        """Counted from the start of the block."""
        return np.asarray(self.lanes - self.blocks * self.geometry.block_size)

    @cached_property
    def names(self) -> Array:
        return np.asarray((self.blocks + self.batch.first_block) << THREAD_BITS | self.numbers)

    def spell(self, position: int) -> str:
        return self.geometry.spell(int(self.names[position]))

    def stamp(self, op: ir.OpView) -> Array:
        """Notes that these threads access memory through `op`."""
        self.launch.accesses.append(op)
        return self.names | len(self.launch.accesses) << NAME_BITS

    def note_handover(self, memory: object = None, cells: Array | None = None) -> None:
        if (launch := self.launch).has_locks:
            launch.handovers.append(Handover(len(launch.accesses), self.names, memory, cells))

    def blame(
        self, op: ir.OpView, label: str, explain: Explanation, elements: Array | int = 0
    ) -> Array:
        """For each thread, a code that leads back to `op`, should its garbage be used."""
        key, origins = (id(op), explain), self.launch.call.origins
        if key not in self.batch.origins:
            origins.append(Origin(op, label, explain, self.geometry, self.batch.first_block))
            self.batch.origins[key] = len(origins)
        return (self.lanes | self.batch.origins[key] << _LANE_BITS) << _ELEMENT_BITS | elements

    def use(self, value: Scalar, op: ir.OpView) -> Array:
        """The numbers of an address, a condition or an output, which must not be garbage."""
        if not isinstance(value, Undefined):
            return value
        rest, element = divmod(number_at(value.causes, first_true(value.causes > 0)), MOST_ELEMENTS)
        index, lane = divmod(rest, MOST_LANES)
        origin = self.launch.call.origins[index - 1]
        block, number = divmod(lane, origin.geometry.block_size)
        thread = origin.geometry.spell((origin.first_block + block) << THREAD_BITS | number)
        fail(origin.explain(thread, element), (origin.op, origin.label), (op, "use"))
