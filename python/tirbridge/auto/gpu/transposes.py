"""The rule for a transpose: squares are turned in shared memory, so both sides are coalesced."""

from tirbridge.auto.axes import output_axis
from tirbridge.auto.gpu.device import Gpu
from tirbridge.auto.gpu.launches import kernel_rule
from tirbridge.auto.protocol import DeclinedError, Outcome, Subject

# A narrower side would leave most of a square's threads idle.
_LEAST_SIDE = 8
_MOST_STAGES = 3


@kernel_rule("transpose")
def schedule_transpose(device: Gpu, subject: Subject) -> Outcome:
    nest = subject.nest
    sch, side, lane = device.sch, device.target.thread_warp_size, output_axis(nest)
    wide = [at for at in nest.spatial if nest.axes[at].size >= _LEAST_SIDE]
    if lane not in wide or lane is None:
        raise DeclinedError(f"its output has rows of fewer than {_LEAST_SIDE} elements")
    names = [use.name for use in nest.inputs]
    crossed = [
        (use, at, dimension)
        for use in nest.inputs
        for at in wide
        if at != lane and use.stride(at) == 1 and names.count(use.name) == 1 and use.is_regular
        if (dimension := use.dimension_of(lane)) is not None
        if dimension < (use.dimension_of(at) or 0)
    ]
    if not crossed:
        raise DeclinedError("it reads no input across that input's rows")
    along = crossed[0][1]
    rows = device.choices.pick(f"{nest.name} rows", [8, 4, 16])
    bands, step, y = sch.split(nest.axes[along].loop, [None, side // rows, rows])
    squares, x = sch.split(nest.axes[lane].loop, [None, side])
    grid = [*nest.loops([at for at in nest.spatial if at not in (along, lane)]), bands, squares]
    sch.reorder(*grid, step, y, x)
    square = device.bind_grid(grid)
    for use, _, dimension in [each for each in crossed if each[1] == along][:_MOST_STAGES]:
        stage = sch.cache_read(nest.block, use.name, "shared")
        sch.compute_at(stage, square, preserve_unit_loops=True)
        # Rows that start one bank apart let a warp read a column at once.
        sch.storage_align(stage, 0, dimension, side, max(4 // use.width, 1))
        copy = device.read(stage)
        device.share(copy.loops(copy.spatial), {"threadIdx.y": rows, "threadIdx.x": side})
    sch.unroll(step)
    sch.bind(y, "threadIdx.y")
    sch.bind(x, "threadIdx.x")
    return Outcome(f"squares of {side} x {side} in shared memory, with {rows * side} threads")
