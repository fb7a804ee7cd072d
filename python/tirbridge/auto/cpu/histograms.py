"""The rule for updates of elements that data chooses: each thread fills a copy of its own."""

from tirbridge.auto.cpu.elementwise import schedule_elementwise
from tirbridge.auto.cpu.machine import Machine, has_work_to_share
from tirbridge.auto.cpu.reductions import tile_reduction
from tirbridge.auto.loop_trees import is_independent
from tirbridge.auto.protocol import DeclinedError, Outcome, Subject, apply_first, rule
from tirbridge.schedule.computation import Nest
from tirbridge.schedule.scattered_rfactor import find_scattered_updates
from tirbridge.schedule.schedule import look_at

# The updates for each element of each copy, which pay for clearing it and adding it up.
_LEAST_UPDATES = 8


def is_histogram(machine: Machine, nest: Nest) -> bool:
    if not (nest.axes and nest.is_plain) or all(use.is_regular for use in nest.outputs):
        return False
    with look_at(machine.sch, nest.block) as (step, op):
        return bool(find_scattered_updates(step.analysis, op, step.loop(nest.axes[0].loop)))


@rule("private copies")
def share_histogram(machine: Machine, subject: Subject) -> Outcome:
    sch, nest, copies = machine.sch, subject.nest, machine.target.num_cores
    first, bins = nest.axes[0], sum({use.name: use.size for use in nest.outputs}.values())
    if is_independent(sch, first.loop):
        raise DeclinedError("its rows update different elements")
    is_long = nest.count() >= _LEAST_UPDATES * copies * bins or not first.is_constant
    if copies == 1 or nest.is_nested or not (is_long and has_work_to_share([nest])):
        return Outcome("its updates run in order, since copies would not pay")
    # Without a product of two unknowns, which no analysis could follow.
    if first.is_constant:
        *turns, parts, _ = sch.split(first.loop, [None, -(-first.size // copies)])
    else:
        *turns, parts, _ = sch.split(
            first.loop, [None, copies, max(4096 * first.size // nest.count(), 1)]
        )
    block = sch.rfactor(parts, 0)
    # Each copy takes its turns in order, so this moves no update past another.
    sch.reorder(parts, *turns)
    sch.parallel(parts)
    for each in (*sch.get_producers(block), *sch.get_consumers(block)):
        if (own := machine.read(each)).is_plain and any(
            "_rf" in use.name for use in own.outputs + own.inputs
        ):
            apply_first(
                machine, [tile_reduction if own.reduced else schedule_elementwise], Subject(own)
            )
    return Outcome(f"{copies} threads each update a copy, and the copies are then combined")
