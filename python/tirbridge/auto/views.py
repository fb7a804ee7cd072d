"""Gives the stages plain subscripts, in place of views and reshapes, before any rule reads them."""

from tirbridge.auto.protocol import Context, Outcome, Subject, apply_first, attempt, rule
from tirbridge.schedule.handles import Block
from tirbridge.schedule.primitives.views import find_viewed
from tirbridge.schedule.schedule import look_at
from tirbridge.schedule.unflattening import Unflattening


@rule("view folding")
def _fold(context: Context, subject: Subject) -> Outcome:
    context.sch.fold_views(subject.nest.block)
    return Outcome("it accesses the buffers under its views")


def remove_views(context: Context, blocks: list[Block]) -> None:
    sch = context.sch
    for block in blocks:
        with look_at(sch, block) as (_, op):
            has_views = bool(find_viewed(op))
        if has_views:
            apply_first(context, [_fold], Subject(context.read(block)))
    for block in blocks[:1]:
        with look_at(sch, block) as (step, _):
            is_needed = not Unflattening(step.analysis, step.function).is_empty
        if is_needed:
            attempt(sch, sch.unflatten, "root")
