"""Gives loops to the thread blocks of a GPU, within the limits of a grid."""

import math
from collections.abc import Sequence

from tirbridge.schedule.handles import Loop
from tirbridge.schedule.schedule import Schedule

# The blocks along y or z that take turns at a loop which may be too long for those.
_TURNS = 64


def known_extent(sch: Schedule, loop: Loop) -> int | None:
    extent = sch.get(loop).extent
    return extent if isinstance(extent, int) else None


def join(sch: Schedule, loops: Sequence[Loop], most: float = math.inf) -> list[Loop]:
    """Fuse nested loops into few, of `most` iterations. Only a constant divisor can be analysed."""
    runs: list[list[Loop]] = []
    count = 1
    for loop in loops:
        extent = known_extent(sch, loop)
        if not runs or extent is None or count * extent > most:
            runs.append([])
            count = 1
        runs[-1].append(loop)
        count *= extent or 1
    return [sch.fuse(*run) if run[1:] else run[0] for run in runs]


def fits(extent: int | None, axis: str, limit: int) -> bool:
    """Only x is long enough for any size."""
    return axis == "x" if extent is None else extent <= limit


def bind_grid(sch: Schedule, loops: Sequence[Loop], limits: Sequence[int]) -> Loop:
    """Give nested loops to thread blocks, which take turns if need be. Returns the innermost."""
    joined = join(sch, loops, limits[0])
    extents = [known_extent(sch, loop) for loop in joined]
    # x goes to the last of unknown extent.
    ranked = sorted(range(len(joined)), key=lambda at: (extents[at] is not None, -at))
    bound, serial = {}, [joined[at] for at in sorted(ranked[3:])]
    for at, axis, limit in zip(ranked, "xyz", limits):
        loop, extent = joined[at], extents[at]
        if not fits(extent, axis, limit):
            turns, loop = sch.split(loop, [None, _TURNS if extent is None else limit])
            serial.append(turns)
        bound[axis] = loop
    order = [*reversed(bound.values()), *serial]
    if order != joined:
        sch.reorder(*order)
    for axis, loop in bound.items():
        sch.bind(loop, f"blockIdx.{axis}")
    return order[-1]
