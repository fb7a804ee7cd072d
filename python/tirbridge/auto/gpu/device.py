"""What the rules for GPUs take from a target, and how they spread loops over its threads."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from tirbridge.auto.protocol import Context
from tirbridge.dialects import tir
from tirbridge.schedule.computation import Nest
from tirbridge.schedule.handles import Loop
from tirbridge.schedule.schedule import look_at

VECTOR_BYTES = 16
ENOUGH_THREADS = 1 << 16
"""With this many loads in flight, the memory is kept busy."""
# The blocks along y or z that take turns at a loop which may be too long for those.
_TURNS = 64


def power_above(size: int) -> int:
    return 1 << (size - 1).bit_length()


def vector_width(nest: Nest, axis: int, length: int | None = None) -> int:
    """The steps of `axis` that make one aligned load or store, in rows of this `length`."""
    uses = [use for use in nest.outputs + nest.inputs if axis in use.axes]
    if not uses or nest.is_conditional or any(use.stride(axis) != 1 for use in uses):
        return 1
    most = VECTOR_BYTES // max(use.width for use in uses)
    return math.gcd(most, nest.axes[axis].size if length is None else length)


def _fits(extent: int | None, axis: str, limit: int) -> bool:
    """Only x is long enough for any size."""
    return axis == "x" if extent is None else extent <= limit


@dataclass(frozen=True)
class Gpu(Context):
    """One function being scheduled for one GPU."""

    @property
    def multiprocessors(self) -> int:
        return self.target._chip.multiprocessors

    def is_open(self, nest: Nest) -> bool:
        return nest.is_plain and not nest.is_nested and nest.block not in self.done

    def knows(self, nest: Nest) -> bool:
        """Whether the caller has said what to expect of its symbolic extents."""
        return bool(nest.symbols) and nest.symbols <= self.sizes.keys()

    def allows_tf32(self, nest: Nest) -> bool:
        """Whether its function lets tensor cores drop the low 13 bits of float32 factors."""
        with look_at(self.sch, nest.block) as (step, _):
            attributes = step.function.attributes
            given = tir.from_attribute(attributes["tir.attrs"]) if "tir.attrs" in attributes else {}
            return bool(given.get("allow_tf32"))

    def extent(self, loop: Loop) -> int | None:
        extent = self.sch.get(loop).extent
        return extent if isinstance(extent, int) else None

    def arrange(self, nest: Nest, order: Sequence[int]) -> None:
        if list(order) != sorted(order):
            self.sch.reorder(*nest.loops(order))

    def join(self, loops: Sequence[Loop], most: float = math.inf) -> list[Loop]:
        """Fuse nested loops into few, of `most` steps. Only a constant divisor can be analysed."""
        runs: list[list[Loop]] = []
        count = 1
        for loop in loops:
            extent = self.extent(loop)
            if not runs or extent is None or count * extent > most:
                runs.append([])
                count = 1
            runs[-1].append(loop)
            count *= extent or 1
        return [self.sch.fuse(*run) if run[1:] else run[0] for run in runs]

    def bind_grid(self, loops: Sequence[Loop]) -> Loop:
        """Give nested loops to blocks, which take turns if need be. Returns the innermost."""
        limits = self.target.max_grid_extents
        joined = self.join(loops, limits[0])
        extents = list(map(self.extent, joined))
        # x goes to the last of unknown extent.
        ranked = sorted(range(len(joined)), key=lambda at: (extents[at] is not None, -at))
        bound, serial = {}, [joined[at] for at in sorted(ranked[3:])]
        for at, axis, limit in zip(ranked, "xyz", limits):
            loop, extent = joined[at], extents[at]
            if not _fits(extent, axis, limit):
                turns, loop = self.sch.split(loop, [None, _TURNS if extent is None else limit])
                serial.append(turns)
            bound[axis] = loop
        order = [*reversed(bound.values()), *serial]
        if order != joined:
            self.sch.reorder(*order)
        for axis, loop in bound.items():
            self.sch.bind(loop, f"blockIdx.{axis}")
        return order[-1]

    def bind_tiles(self, loops: Sequence[Loop]) -> None:
        """Give each loop an axis of the grid if they fit there, which saves dividing an index."""
        extents = {loop: self.extent(loop) for loop in reversed(loops)}
        ranked = sorted(extents, key=lambda loop: extents[loop] or math.inf, reverse=True)
        limits = self.target.max_grid_extents
        if ranked[3:] or not all(map(_fits, map(extents.get, ranked), "xyz", limits)):
            self.bind_grid(loops)
            return
        for loop, axis in zip(ranked, "xyz"):
            self.sch.bind(loop, f"blockIdx.{axis}")

    def bind_persistent(self, loops: Sequence[Loop], cluster: int) -> None:
        """Have a block on each multiprocessor take turns at a batch, its rows and its columns."""
        *outer, rows, columns = loops
        batch = self.join(outer)
        # The launch of a persistent grid has no limits, but `bind` does not know of that.
        most = max(self.extent(loop) or 1 for loop in (*batch, columns))
        if batch[1:] or most > self.target.max_grid_extents[1]:
            rows, cluster = self.bind_grid([*batch, rows, columns]), 1
        else:
            for loop, axis in zip((rows, columns, *batch), "xyz"):
                self.sch.bind(loop, f"blockIdx.{axis}")
        self.sch.annotate(rows, "persistent", 1)
        if cluster > 1:
            self.sch.annotate(rows, "cluster", cluster)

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
