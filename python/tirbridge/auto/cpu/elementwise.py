"""The rule for a block with no reduction: vectors along its output, and threads outside."""

from dataclasses import replace

from tirbridge.auto.axes import contiguous_run, crossing_axis, output_axis
from tirbridge.auto.cpu.machine import Machine
from tirbridge.auto.protocol import DeclinedError, Outcome, Subject, rule
from tirbridge.errors import ScheduleError
from tirbridge.schedule.block_reader import read_nest
from tirbridge.schedule.computation import Nest
from tirbridge.schedule.handles import Loop

_LARGEST_SQUARE, _LOOKUP_WEIGHT = 16, 5
# The elements of a task, when one loop must give both the tasks and the vectors.
_CHUNK = 4096


def transposing(
    machine: Machine, nest: Nest, lane: int, along: Loop, length: int
) -> tuple[list[Loop], list[Loop]]:
    """Split `lane` and `along` into squares, which the lowering turns over in registers."""
    side = min(machine.lanes(nest), _LARGEST_SQUARE)
    rows = min(side, nest.axes[lane].size)
    columns = min(length, side, 1 << (rows - 1).bit_length())
    split = machine.sch.split
    return split(nest.axes[lane].loop, [None, rows]), split(along, [None, columns])


def _symbolic_run(machine: Machine, nest: Nest, lane: int) -> list[int]:
    """`contiguous_run`, for rows that may be short whatever their expected length."""
    # Strides that agree for unrelated sizes like these agree as formulas.
    odd = {name: 1009 + 210 * at for at, name in enumerate(sorted(nest.symbols))}
    probe = read_nest(machine.sch, nest.block, odd)
    axes = tuple(replace(axis, is_constant=True) for axis in probe.axes)
    return contiguous_run(replace(probe, axes=axes), lane, nest.spatial)


def _is_lookup(nest: Nest, lane: int) -> bool:
    tables = (
        use for use in nest.inputs if use.indices and not use.is_regular and use.stride(lane) != 1
    )
    return nest.weight <= _LOOKUP_WEIGHT and any(
        use.width < 4 and len(use.shape) == 1 for use in tables
    )


@rule("element-wise")
def schedule_elementwise(machine: Machine, subject: Subject) -> Outcome:
    sch, nest = machine.sch, subject.nest
    if (lane := output_axis(nest)) is None:
        raise DeclinedError("it computes a single element")
    run, lanes = [lane], machine.lanes(nest)
    if not (nest.is_conditional or nest.is_nested or nest.axes[lane].is_constant):
        run = _symbolic_run(machine, nest, lane)
    elif not nest.is_conditional and (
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

    crossing, longest = crossing_axis(nest, lane), length
    if not all(nest.axes[at].is_constant for at in run):
        longest = max(length, machine.tasks * _CHUNK)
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
    elif not nest.is_nested and nest.count(others) < machine.tasks and longest >= 4 * _CHUNK:
        chunk, vector = sch.split(vector, [None, _CHUNK])
        loops, sizes = [*loops, chunk], [*sizes, -(-longest // _CHUNK)]
    parts = ["transposed in squares"] * (crossing is not None and not run[1:])
    refusal = None
    try:
        if _is_lookup(nest, lane):
            raise DeclinedError("it only looks up narrow elements, which no CPU can gather")
        sch.vectorize(vector)
        parts.append(f"vectors along {' and '.join(nest.axes[at].name for at in run)}")
    except ScheduleError as error:
        refusal = error
    parts += ["outer loops parallel"] * machine.parallelize(nest, loops, sizes)
    if refusal and not parts and not isinstance(refusal, DeclinedError):
        raise refusal
    return Outcome(", ".join(parts) or str(refusal))
