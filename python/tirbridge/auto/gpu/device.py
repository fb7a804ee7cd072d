"""What the rules for GPUs take from a target, and how they spread loops over its threads."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from tirbridge.auto.gpu import grid
from tirbridge.auto.protocol import Context
from tirbridge.schedule.computation import Nest, Use
from tirbridge.schedule.handles import Loop

VECTOR_BYTES = 16
ENOUGH_THREADS = 1 << 16
"""With this many loads in flight, the memory is kept busy."""


def power_above(size: int) -> int:
    return 1 << (size - 1).bit_length()


def vector_width(nest: Nest, axis: int, length: int | None = None) -> int:
    """The steps of `axis` that make one aligned load or store, in rows of this `length`."""
    uses = [use for use in nest.outputs + nest.inputs if axis in use.axes]
    if not uses or nest.is_conditional or any(use.stride(axis) != 1 for use in uses):
        return 1
    most = VECTOR_BYTES // max(use.width for use in uses)
    return math.gcd(most, nest.axes[axis].size if length is None else length)


def known_sizes(nest: Nest, use: Use, axis: int) -> tuple[int | None, int | None]:
    """The extents of `axis` and of the rows of `use`, unless they are symbolic."""
    own = nest.axes[axis]
    return own.size if own.is_constant else None, (
        None if len(use.shape) - 1 in use.symbolic else use.shape[-1]
    )


@dataclass(frozen=True)
class Gpu(Context):
    """One function being scheduled for one GPU."""

    @property
    def shared_bytes(self) -> int:
        """What a block may take and still leave room for another."""
        return self.target.max_shared_memory_per_block // 2

    def extent(self, loop: Loop) -> int | None:
        return grid.known_extent(self.sch, loop)

    def arrange(self, nest: Nest, order: Sequence[int]) -> None:
        if list(order) != sorted(order):
            self.sch.reorder(*nest.loops(order))

    def join(self, loops: Sequence[Loop]) -> list[Loop]:
        return grid.join(self.sch, loops)

    def bind_grid(self, loops: Sequence[Loop]) -> Loop:
        return grid.bind_grid(self.sch, loops, self.target.max_grid_extents)

    def bind_threads(self, loops: Sequence[Loop], threads: int, width: int = 1) -> Loop:
        """Give each thread `width` iterations of nested loops. Returns the loop over threads."""
        sch, warp = self.sch, self.target.thread_warp_size
        *outer, last = self.join(loops)
        if (extent := self.extent(last)) is not None:
            threads = min(threads, -(-max(extent, 1) // (width * warp)) * warp)
        blocks, thread, *lanes = sch.split(last, [None, threads, width][: 2 + (width > 1)])
        for loop in lanes:
            sch.vectorize(loop)
        self.bind_grid([*outer, blocks])
        sch.bind(thread, "threadIdx.x")
        return thread

    def share(self, loops: Sequence[Loop], threads: dict[str, int], width: int = 1) -> None:
        """Have the threads of a block run nested loops together, `width` neighbours each."""
        sch, factors = self.sch, [None, *threads.values(), *[width] * (width > 1)]
        rounds, *parts = sch.split(self.join(loops)[-1], factors)
        if width > 1:
            sch.vectorize(parts[-1])
        self.unroll(rounds)
        for part, tag in zip(parts, threads):
            sch.bind(part, tag)

    def unroll(self, loop: Loop, most: int = 16) -> None:
        if 1 < (self.extent(loop) or 0) <= most:
            self.sch.unroll(loop)
