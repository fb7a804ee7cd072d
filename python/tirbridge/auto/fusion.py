"""Runs stages that work on the same rows together, so that what they hand on stays in the cache."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile

from tirbridge.auto.cpu.machine import LEAST_PARALLEL_WORK, Machine
from tirbridge.auto.nests import Nest, Use, attempt, read_nest
from tirbridge.schedule.handles import Loop

# Each stage in a loop makes the next one slower to move there.
_MOST_STAGES = 12
# A contraction needs this many rows to pay for packing its other operand again.
_LEAST_ROWS = 96
# A row shorter than this is over before its loops have started.
_LEAST_ELEMENTS = 256


@dataclass
class FusionGroup:
    """Stages that can all be tiled along the same axes of the last one."""

    root: Nest
    shared: list[int]
    members: list[tuple[Nest, dict[int, int]]] = field(default_factory=list)
    """From the last to the first, each with its own axis for each of the root's."""

    def footprint(self, taken: Sequence[int]) -> int:
        """The bytes that the stages hand on in one iteration of the axes `taken`."""
        return sum(
            max(nest.count(use.axes) // nest.count([axes[at] for at in taken]), 1) * use.width
            for nest, axes in self.members[1:]
            for use in nest.outputs
        )


def _follow(producer: Nest, readers: list[tuple[Use, dict[int, int]]], axis: int) -> int | None:
    """The producer's axis that moves as the root's `axis` does in every read."""
    dimensions = {use.dimension_of(axes[axis]) for use, axes in readers}
    if len(dimensions) != 1 or (dimension := dimensions.pop()) is None:
        return None
    if any(use.indices[dimension].constant for use, _ in readers):
        return None
    own = (
        at
        for at in producer.spatial
        if all(u.dimension_of(at) == dimension for u in producer.outputs)
    )
    return next(own, None)


def find_groups(nests: list[Nest]) -> list[FusionGroup]:
    """Every plain stage is in one group, which may have no other member."""
    groups: list[FusionGroup] = []
    home: dict[Nest, FusionGroup] = {}
    for position in reversed(range(len(nests))):
        nest = nests[position]
        if not nest.is_plain or nest.is_nested:
            continue
        names = {use.name for use in nest.outputs}
        users = [
            n for n in nests if n is not nest and names & {u.name for u in n.inputs + n.outputs}
        ]
        group = home.get(users[0]) if users else None
        is_private = not any(use.is_parameter for use in nest.outputs)
        if (
            group
            and is_private
            and len(group.members) < _MOST_STAGES
            and all(home.get(n) is group for n in users)
        ):
            readers = [(u, axes) for n, axes in group.members for u in n.inputs if u.name in names]
            found = {axis: _follow(nest, readers, axis) for axis in group.shared} if readers else {}
            axes = {axis: own for axis, own in found.items() if own is not None}
            if axes:
                group.shared = list(axes)
                group.members.append((nest, axes))
                home[nest] = group
                continue
        shared = [at for at in nest.spatial if nest.axes[at].size > 1]
        home[nest] = FusionGroup(nest, shared, [(nest, {at: at for at in shared})])
        groups.append(home[nest])
    return groups


def _least_step(machine: Machine, group: FusionGroup, axis: int) -> int:
    """The fewest steps of `axis` that the stages can do well by themselves."""
    least = 1
    for nest, axes in group.members:
        own = axes[axis]
        if nest.is_contraction and not all(own in use.axes for use in nest.inputs):
            least = max(least, _LEAST_ROWS)
        large = (use for use in nest.inputs + nest.outputs if nest.count(use.axes) == nest.count())
        if any(use.stride(own) == 1 for use in large):
            least = max(least, 4 * machine.lanes(nest))
    return least


def _move_in(machine: Machine, stages: list[Nest], loop: Loop, has_subgroups: bool) -> None:
    """`stages` go from the last to the first. Between contractions, they share single rows."""
    sch = machine.sch
    while stages:
        last, *stages = stages
        sch.compute_at(last.block, loop)
        light = list(takewhile(lambda nest: not nest.is_contraction, stages))
        if has_subgroups and light and not last.is_contraction:
            root = replace(read_nest(sch, last.block), is_nested=False)
            inner = find_groups([*reversed(light), root])[0]
            if inner.members[1:] and any(attempt(sch, fuse, machine, inner)):
                stages = [nest for nest in stages if all(nest is not n for n, _ in inner.members)]


def _choose_steps(machine: Machine, group: FusionGroup, is_heavy: bool) -> dict[int, int]:
    """How much of each shared axis one iteration takes, for those that it does not take whole."""
    root = group.root
    room = machine.target.caches.l2 // 4 if is_heavy else machine.target.caches.l1 // 2
    steps: dict[int, int] = {}
    for axis in group.shared:
        size, footprint = root.axes[axis].size, group.footprint(list(steps))
        tasks = root.count(list(steps))
        if steps and footprint <= room and tasks >= machine.tasks:
            break
        least = _least_step(machine, group, axis)
        step = max(
            least, min(size * room // footprint, size * tasks // machine.tasks) if is_heavy else 1
        )
        most = max(
            n.count() // n.count([own[at] for at in (*steps, axis)]) for n, own in group.members
        )
        step = max(step, -(-_LEAST_ELEMENTS // most))
        if step > 1 and root.axes[axis].is_constant:
            # Even parts, if some are not much larger.
            step = next((n for n in range(step, min(2 * step, size) + 1) if size % n == 0), step)
        if step >= size:
            continue
        steps[axis] = step
        if step > 1:
            break
    return steps


def fuse(machine: Machine, group: FusionGroup) -> tuple[list[Loop], list[int]] | None:
    """Move the stages into the root's outer loops. Returns those to share out, and their sizes."""
    sch, root = machine.sch, group.root
    is_heavy = any(nest.is_contraction for nest, _ in group.members)
    steps = _choose_steps(machine, group, is_heavy)
    if not steps or not machine.choices.pick(f"fuse {root.name}", [True, False]):
        return None

    outer: list[Loop] = []
    inner: list[Loop] = []
    for at, loop in enumerate(root.loops(range(len(root.axes)))):
        if steps.get(at, 1) > 1:
            parts = sch.split(loop, [None, steps[at]])
            outer.append(parts[0])
            inner.append(parts[1])
        else:
            is_leading_unit = root.axes[at].size == 1 and not inner and at < max(steps)
            (outer if at in steps or is_leading_unit else inner).append(loop)
    sch.reorder(*outer, *inner)
    _move_in(machine, [nest for nest, _ in group.members[1:]], outer[-1], is_heavy)
    sizes = [sch.get(loop).extent for loop in outer]
    is_large = sum(nest.work for nest, _ in group.members) >= LEAST_PARALLEL_WORK
    return (
        (outer, [machine.tasks if isinstance(n, str) else n for n in sizes])
        if is_large
        else ([], [])
    )
