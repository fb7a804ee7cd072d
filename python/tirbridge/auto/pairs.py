"""What the rules for an argmax or an argmin share, on any target."""

from typing import NamedTuple

from tirbridge.analysis.reductions import PairedUpdate, find_pair
from tirbridge.auto.axes import contiguous_run
from tirbridge.auto.protocol import Context
from tirbridge.schedule.computation import Nest, Use
from tirbridge.schedule.handles import Block, Loop
from tirbridge.schedule.schedule import look_at


def is_paired(context: Context, nest: Nest) -> bool:
    if len(nest.outputs) != 2 or not nest.reduced or not nest.is_plain:
        return False
    with look_at(context.sch, nest.block) as (step, op):
        return isinstance(find_pair(step.analysis, op), PairedUpdate)


def largest_input(nest: Nest) -> Use | None:
    return max(nest.inputs, key=lambda use: nest.count(use.axes), default=None)


def join_row(context: Context, nest: Nest, axis: int) -> tuple[Loop, int]:
    """One loop over `axis` and the reduce axes that go on where it ends, and its extent."""
    run = contiguous_run(nest, axis, nest.reduced)
    while not nest.axes[run[0]].is_constant and run[1:]:
        run = run[1:]
    return context.sch.fuse(*nest.loops(run)) if run[1:] else nest.axes[axis].loop, nest.count(run)


class PairedParts(NamedTuple):
    """The blocks that `rfactor` adds."""

    partial: Block
    best: Block
    position: Block


def factor(context: Context, loop: Loop, axis: int) -> PairedParts:
    partial = context.sch.rfactor(loop, axis)
    return PairedParts(partial, *context.sch.get_consumers(partial))


def split_into_chunks(context: Context, nest: Nest, terms: int) -> PairedParts:
    """A partial result for each run of about so many terms."""
    axes = [at for at in nest.reduced if nest.count([at]) > 1 or not nest.axes[at].is_constant]
    loop, step = nest.axes[axes[0]].loop, max(terms // nest.count(axes[1:]), 1)
    if contiguous_run(nest, axes[-1], axes) == axes and nest.axes[axes[0]].is_constant:
        loop, step = join_row(context, nest, axes[-1])[0], terms
    return factor(context, context.sch.split(loop, [None, step])[0] if step > 1 else loop, 0)
