"""The copies around a register tile: packed inputs, and the results on their way out."""

from collections.abc import Sequence

from tirbridge.auto.cpu.machine import Machine
from tirbridge.auto.elementwise import contiguous_run, crossing_axis, output_axis, transposing
from tirbridge.auto.nests import Nest, Use, attempt, read_nest
from tirbridge.errors import ScheduleError
from tirbridge.layout.index import Index
from tirbridge.schedule.handles import Block
from tirbridge.schedule.schedule import Schedule

# So many lines are read side by side, so that both sides of a copy go in runs.
_BAND = 16


def _permute(sch: Schedule, block: Block, buffer: str, rank: int, last: Sequence[int]) -> None:
    """Make the dimensions `last` of scratch its last ones."""
    order = [*(at for at in range(rank) if at not in last), *last]
    if order != sorted(order):
        sch.transform_layout(block, buffer, lambda *i: [i[at] for at in order])


def is_direct(use: Use) -> bool:
    """Whether each axis is an index of its own, so that a plain copy has the right shape."""
    return all(use.dimension_of(axis) is not None for axis in use.axes)


def stage(sch: Schedule, nest: Nest, use: Use, last: Sequence[int]) -> Block:
    """Put scratch in place of `use`, with the axes `last` as its last dimensions."""
    is_output = use in nest.outputs
    if is_direct(use):
        cache = sch.cache_write if is_output else sch.cache_read
        copy = cache(nest.block, use.name, "local" if is_output else "global")
    else:
        copy = sch.reindex(nest.block, ("write", 0) if is_output else use.name)
    after = read_nest(sch, nest.block)
    before = {each.name for each in nest.inputs + nest.outputs}
    own = next(each for each in after.outputs + after.inputs if each.name not in before)
    dimensions = [own.dimension_of(axis) for axis in last if axis in own.axes]
    _permute(sch, nest.block, own.name, len(own.shape), [d for d in dimensions if d is not None])
    return copy


def absorb_epilogue(sch: Schedule, epilogue: Block | None) -> bool:
    """Have the copy that writes a tile back compute the element-wise block that follows it."""
    return bool(epilogue and attempt(sch, sch.reverse_compute_inline, epilogue))


def finish_copy(machine: Machine, copy: Block, is_small: bool = False) -> None:
    """Vectorize along what a copy writes. A small one becomes straight-line code."""
    sch, nest = machine.sch, read_nest(machine.sch, copy)
    if (lane := output_axis(nest)) is None:
        return
    others = [at for at in nest.spatial if at != lane]
    crossing = crossing_axis(nest, lane)
    if crossing is None:
        if [*others, lane] != nest.spatial:
            sch.reorder(*nest.loops([*others, lane]))
        sch.vectorize(nest.axes[lane].loop)
        for axis in (nest.axes[at] for at in others if is_small):
            if axis.size > 1 and axis.is_constant:
                sch.unroll(axis.loop)
        return
    # Each vector's rows are read to their end before the next ones are begun.
    run = contiguous_run(nest, crossing, others, nest.inputs[:1])
    run = run if nest.axes[crossing].size % machine.lanes(nest) else [crossing]
    rest = [at for at in others if at not in run]
    if run[1:]:
        sch.reorder(*nest.loops([*rest, lane, *run]))
    along = sch.fuse(*nest.loops(run)) if run[1:] else nest.axes[crossing].loop
    (bands, vector), (steps, columns) = transposing(machine, nest, lane, along, nest.count(run))
    sch.reorder(*nest.loops(rest), bands, steps, columns, vector)
    sch.vectorize(vector)
    sch.unroll(columns)


def pack_panels(sch: Schedule, copy: Block, columns: int) -> None:
    """Cut the last dimension of what `copy` writes into panels, each of which lies together."""
    sch.transform_layout(
        copy, ("write", 0), lambda *i: (i[-1] // columns, *i[:-1], i[-1] % columns), pad_value=0
    )
    nest = read_nest(sch, copy)
    for at in nest.spatial:
        if nest.outputs[0].stride(at) is None:
            sch.split(nest.axes[at].loop, [None, columns])


def pack_rows(
    machine: Machine, nest: Nest, use: Use, row: int, height: int, reduced: Sequence[int]
) -> None:
    """Copy all of an input beforehand, with the `height` rows of each tile side by side."""
    sch, dimension = machine.sch, use.dimension_of(row) or 0
    copy = sch.cache_read(nest.block, use.name, "global")
    source = read_nest(sch, copy)
    lanes = [at for at in source.spatial if source.outputs[0].dimension_of(at) == dimension]
    others = [at for at in source.spatial if at not in lanes]
    if len(lanes) != 1 or not others:
        raise ScheduleError("the copy has no loop over the rows, or none along them")
    summed = [use.dimension_of(at) or 0 for at in reduced if at in use.axes]
    kept = [at for at in range(len(use.shape)) if at not in (dimension, *summed)]

    def tiled(*i: Index) -> list[Index]:
        tile, within = divmod(i[dimension], height)
        return [*(i[at] for at in kept), tile, *(i[at] for at in summed), within]

    sch.transform_layout(copy, ("write", 0), tiled, pad_value=0)

    tiles, vector = sch.split(source.axes[lanes[0]].loop, [None, height])
    *outer, last = source.loops(others)
    bands, line = sch.split(last, [None, _BAND])
    sch.reorder(*outer, bands, tiles, line, vector)
    sch.vectorize(vector)
    sizes = [source.axes[at].size for at in others]
    machine.parallelize(source, [*outer, bands], [*sizes[:-1], -(-sizes[-1] // _BAND)])
