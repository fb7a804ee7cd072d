"""Runs stages that work on the same rows together, so that what they hand on stays in the cache."""

from dataclasses import replace
from itertools import takewhile

from tirbridge.auto.cpu.machine import Machine, has_work_to_share
from tirbridge.auto.groups import FusionGroup, find_groups
from tirbridge.auto.protocol import attempt
from tirbridge.schedule.computation import Nest
from tirbridge.schedule.handles import Loop

# A contraction needs this many rows to pay for packing its other operand again.
_LEAST_ROWS = 96
# A row shorter than this is over before its loops have started.
_LEAST_ELEMENTS = 256
# Rows of symbolic length may be short, and then each stage waits for the last unless some overlap.
_OVERLAPPED_ROWS = 4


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
            root = replace(machine.read(last.block), is_nested=False)
            inner = find_groups([*reversed(light), root])[0]
            if inner.members[1:] and any(attempt(sch, fuse, machine, inner)):
                stages = [nest for nest in stages if all(nest is not n for n, _ in inner.members)]


def _has_symbolic_rows(group: FusionGroup) -> bool:
    return any(not nest.axes[at].is_constant for nest, _ in group.members for at in nest.reduced)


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
        if axis == group.shared[-1] and _has_symbolic_rows(group):
            step = max(step, _OVERLAPPED_ROWS)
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
    axis, step = [*steps.items()][-1]
    scaled = (step * 2, step // 2, step * 4, step // 4, step * 16)
    others = [n for n in scaled if 0 < n < root.axes[axis].size]
    steps[axis] = machine.choices.pick(f"{root.name} fused step", [step, *others])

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
    taken = " by ".join(f"{step} of {root.axes[at].name}" for at, step in steps.items())
    for nest, _ in group.members[:0:-1]:
        machine.report(nest, "fusion", f"computed in the loops of `{root.name}`, {taken} at a time")
    sizes = [sch.get(loop).extent for loop in outer]
    is_large = has_work_to_share([nest for nest, _ in group.members])
    return (
        (outer, [machine.tasks if isinstance(n, str) else n for n in sizes])
        if is_large
        else ([], [])
    )
