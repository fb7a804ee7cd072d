"""Rewrites a product over a triangle, or within one buffer, as the planners expect it."""

from collections.abc import Iterator
from contextlib import contextmanager

from tirbridge.auto.protocol import Context, DeclinedError, attempt
from tirbridge.schedule.computation import Nest
from tirbridge.schedule.handles import Block


def rectangularize(context: Context, nest: Nest) -> Nest:
    for axis in nest.axes:
        if axis.follows:
            context.sch.rectangularize(axis.loop, nest.axes[0].loop)
    return context.read(nest.block) if nest.is_slanted() else nest


def _separate_operands(context: Context, nest: Nest) -> list[Block]:
    """Give each operand a buffer of its own. Returns the copies."""
    copies = []
    while shared := [use for use in nest.inputs if use.subscript is not None]:
        use = shared[-1]
        copies.append(context.sch.reindex(nest.block, use.name, subscript=use.subscript))
        if nest.axes[0].loop in context.sch.get_loops(copies[-1]):
            raise DeclinedError(f"it reads what it writes to `{use.name}`")
        nest = context.read(nest.block)
    return copies


@contextmanager
def as_rectangle(context: Context, nest: Nest) -> Iterator[Nest]:
    """Afterwards, the copies that it added are merged into those of the plan."""
    copies = _separate_operands(context, rectangularize(context, nest))
    yield context.read(nest.block)
    for copy in copies:
        attempt(context.sch, context.sch.compute_inline, copy)
