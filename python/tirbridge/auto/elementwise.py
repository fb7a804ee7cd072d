"""The rule for a block with no reduction: vectors along its output, and threads outside."""

from collections.abc import Sequence

from tirbridge.auto.cpu.machine import Machine
from tirbridge.auto.nests import Nest, Use, attempt
from tirbridge.schedule.handles import Loop

_LINE = 64
_LARGEST_SQUARE = 16
# The elements of a task, when one loop must give both the tasks and the vectors.
_CHUNK = 4096


def contiguous_run(nest: Nest, inner: int, among: list[int], uses: Sequence[Use] = ()) -> list[int]:
    """`inner`, and before it the axes with which `uses`, or all accesses, go on where it ends."""
    run = [inner]
    while (outer := run[0] - 1) in among and nest.axes[run[0]].is_constant:
        pairs = ((u.stride(outer), u.stride(run[0])) for u in uses or nest.outputs + nest.inputs)
        if not all(b is not None and a == b * nest.axes[run[0]].size for a, b in pairs):
            break
        run.insert(0, outer)
    return run


def output_axis(nest: Nest) -> int | None:
    """The spatial axis that takes the shortest steps through the output."""
    moving = [at for at in nest.spatial if nest.axes[at].size > 1]
    return min(moving[::-1], key=lambda at: abs(nest.outputs[0].stride(at) or _LINE), default=None)


def crossing_axis(nest: Nest, lane: int) -> int | None:
    """For a transpose, the axis along which the input that `lane` crosses is contiguous."""
    crossed = (use for use in nest.inputs if abs(use.stride(lane) or 0) > 4)
    pairs = ((use, at) for use in crossed for at in nest.spatial if nest.axes[at].size > 1)
    return next((at for use, at in pairs if use.stride(at) == 1), None)


def transposing(
    machine: Machine, nest: Nest, lane: int, along: Loop, length: int
) -> tuple[list[Loop], list[Loop]]:
    """Split `lane` and `along` into squares, which the lowering turns over in registers."""
    side = min(machine.lanes(nest), _LARGEST_SQUARE)
    rows = min(side, nest.axes[lane].size)
    columns = min(length, side, 1 << (rows - 1).bit_length())
    split = machine.sch.split
    return split(nest.axes[lane].loop, [None, rows]), split(along, [None, columns])


def schedule_elementwise(machine: Machine, nest: Nest) -> None:
    sch, lane = machine.sch, output_axis(nest)
    if lane is None:
        return
    run, lanes = [lane], machine.lanes(nest)
    if not nest.is_conditional and (
        nest.axes[lane].size % lanes or nest.axes[lane].size < 4 * lanes
    ):
        run = contiguous_run(nest, lane, nest.spatial)
    others = [at for at in nest.spatial if at not in run]
    loops, sizes = nest.loops(others), [nest.axes[at].size for at in others]
    vector, length = nest.axes[lane].loop, nest.count(run)
    if others and others[-1] > lane:
        sch.reorder(*loops, *nest.loops(run))
    if run[1:]:
        vector = sch.fuse(*nest.loops(run))

    crossing = crossing_axis(nest, lane)
    if crossing is not None and not run[1:]:
        at = others.index(crossing)
        (bands, vector), (steps, columns) = transposing(machine, nest, lane, loops[at], sizes[at])
        # Squares go in blocks, so that both sides are read and written in runs of lines.
        count = machine.choices.pick(f"{nest.name} block", [4, 1, 2, 8, 16])
        (bands, band), (loops[at], step) = (
            sch.split(each, [None, count]) for each in (bands, steps)
        )
        sch.reorder(*loops, bands, step, band, columns, vector)
        sch.unroll(columns)
        sizes[at] = -(-sizes[at] // (count * lanes))
        loops, sizes = [*loops, bands], [*sizes, -(-length // (count * lanes))]
    elif not nest.is_nested and nest.count(others) < machine.tasks and length >= 4 * _CHUNK:
        chunk, vector = sch.split(vector, [None, _CHUNK])
        loops, sizes = [*loops, chunk], [*sizes, -(-length // _CHUNK)]
    attempt(sch, sch.vectorize, vector)
    machine.parallelize(nest, loops, sizes)
