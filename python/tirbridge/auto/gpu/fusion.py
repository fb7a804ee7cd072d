"""Finds the stages that can join the kernel of a reduction's last stage."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import partial

from tirbridge.auto.gpu.device import Gpu
from tirbridge.auto.groups import FusionGroup, find_groups
from tirbridge.auto.protocol import DeclinedError, Outcome, Subject, first_accepted
from tirbridge.schedule.computation import Nest
from tirbridge.schedule.handles import Block


def sums_of(group: FusionGroup) -> list[Nest]:
    return [nest for nest, _ in group.members if nest.count(nest.reduced) > 1]


def extents_of(group: FusionGroup) -> tuple[int, int]:
    """The rows that the stages share, and the most steps that one of them takes for a row."""
    count = group.root.count(group.shared)
    return count, max(nest.count() for nest, _ in group.members) // count


def find_row_groups(nests: Sequence[Nest], done: Collection[Block]) -> list[FusionGroup]:
    """`find_groups`, for which a single row is still a row."""
    actual = {nest.block: nest for nest in nests}
    widened = [
        replace(nest, axes=tuple(replace(axis, size=max(axis.size, 2)) for axis in nest.axes))
        for nest in nests
    ]
    return [
        FusionGroup(
            actual[g.root.block], g.shared, [(actual[n.block], own) for n, own in g.members]
        )
        for g in find_groups(widened, done)
    ]


def fuse_most(device: Gpu, subject: Subject, steps: Callable[[Gpu, FusionGroup], str]) -> Outcome:
    """Try `steps` on the last open stage, with fewer and fewer of the stages before it."""
    members = find_row_groups(subject.others, device.done)[0].members
    groups = (
        FusionGroup(subject.nest, list(members[count - 1][1]), members[:count])
        for count in range(len(members), 0, -1)
    )

    def take(group: FusionGroup) -> Outcome:
        plan, others = steps(device, group), tuple(nest for nest, _ in group.members[1:])
        name = f"fuse {len(group.members)} into {subject.nest.name}"
        if others and not device.choices.pick(name, [True, False]):
            raise DeclinedError("it was chosen to stay apart from the stages before it")
        return Outcome(plan, others)

    options = (
        partial(take, group)
        for group in groups
        if {nest.count(nest.spatial) for nest in sums_of(group)} == {extents_of(group)[0]}
    )
    return first_accepted(device.sch, options, "it has no reduction, nor one to take in")[0]
