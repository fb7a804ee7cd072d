"""Fuses a chain of stencils row by row, so that what each hands on stays in the cache."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from tirbridge.auto.axes import output_order
from tirbridge.auto.cpu.lines import MOST_CHANNELS, is_window, schedule_lines, step_of
from tirbridge.auto.cpu.machine import Machine, has_work_to_share
from tirbridge.auto.groups import FusionGroup, find_groups
from tirbridge.auto.protocol import Outcome, Rule, Subject, apply_first, attempt, first_accepted
from tirbridge.layout.algebra import positions_in
from tirbridge.schedule.computation import Nest, Use
from tirbridge.schedule.handles import Block

# A strip computes the rows around its own again, so it must have many more than those.
_LEAST_STRIP, _RECOMPUTED_ROWS = 64, 32


def _has_halo(nest: Nest, use: Use) -> bool:
    return use.subscript is not None or (bool(use.axes & {*nest.reduced}) and nest.reuse(use) > 1.5)


def _follow(producer: Nest, readers: list[tuple[Use, dict[int, int]]], axis: int) -> int | None:
    """The producer's axis that moves with the root's `axis`, give or take a halo."""
    moved = {
        at
        for use, axes in readers
        for at, index in enumerate(use.indices)
        if axes[axis] in positions_in(index)
    }
    is_near = all(step_of(use, axes[axis]) not in (0, None) for use, axes in readers)
    if len(moved) != 1 or not is_near:
        return None
    own = (at for at in producer.spatial if {u.dimension_of(at) for u in producer.outputs} == moved)
    return next(own, None)


def _is_depthwise(nest: Nest) -> bool:
    """Whether its weights differ between channels. A register tile loads each far less often."""
    moving = {at for at in nest.spatial if nest.axes[at].size > 1}
    summed = [use.axes & moving for use in nest.inputs if not use.axes.isdisjoint(nest.reduced)]
    return len(summed) > 1 and any(0 < len(axes) < len(moving) for axes in summed)


def _is_stencil(nest: Nest) -> bool:
    is_plain = not (nest.is_slanted() or nest.reads_its_output)
    return is_window(nest) and is_plain and not _is_depthwise(nest)


def _split_axes(root: Nest) -> tuple[list[int], list[int]]:
    """Those down to the rows of the image, and those within a row."""
    order = output_order(root)
    has_channels = order[2:] and root.axes[order[-1]].size <= MOST_CHANNELS
    end = -2 if has_channels and root.axes[order[-1]].is_constant else -1
    return order[:end], order[end:]


def find_chains(machine: Machine, nests: list[Nest]) -> Iterator[FusionGroup]:
    """The groups of small windows that hand on more than the cache holds, some with a halo."""
    others = [nest.block for nest in nests if not _is_stencil(nest)]
    for group in find_groups(nests, others, follow=_follow):
        names = {use.name for nest, _ in group.members[1:] for use in nest.outputs}
        reads = [(n, use) for n, _ in group.members for use in n.inputs if use.name in names]
        outer, _ = _split_axes(group.root)
        is_large = group.footprint([]) > machine.target.caches.l2 // 2
        if is_large and outer and outer[-1] in group.shared and any(_has_halo(*x) for x in reads):
            yield group


def _fuse(machine: Machine, group: FusionGroup, slides: bool) -> Outcome:
    sch, root = machine.sch, group.root
    (*leading, row), columns = _split_axes(root)
    outer = [at for at in leading if at in group.shared]
    count, size = _RECOMPUTED_ROWS, root.axes[row].size
    if slides:
        count = max(-(-size * root.count(outer) // machine.tasks), _LEAST_STRIP)
        count = min(count, size) if root.axes[row].is_constant else _LEAST_STRIP
    strips, rows = sch.split(root.axes[row].loop, [None, count])
    inner = [*(at for at in leading if at not in outer), *columns, *root.reduced]
    sch.reorder(*root.loops(outer), strips, rows, *root.loops(inner))
    producers = [nest for nest, _ in group.members[1:]]
    for nest in producers:
        sch.compute_at(nest.block, rows if slides else strips)
    for nest in producers if slides else ():
        with_rows = machine.read(nest.block)
        if with_rows.count(with_rows.spatial) >= 2 * nest.count(_split_axes(nest)[1]):
            sch.rolling_buffer(nest.block, 0, rows)
    within = replace(
        machine, outer=(*root.loops(outer), strips, *[rows] * slides), is_threaded=True
    )
    for nest in (*producers, root):
        apply_first(within, [schedule_lines], Subject(within.read(nest.block)))
    if has_work_to_share([root, *producers]):
        machine.share(
            [*root.loops(outer), strips], [*(root.axes[at].size for at in outer), -(-size // count)]
        )
    how = "a window slides down" if slides else "each computes its own halo, in"
    return Outcome(f"{how} strips of {count} along {root.axes[row].name}", tuple(producers))


def _schedule_chain(group: FusionGroup, machine: Machine, subject: Subject) -> Outcome:
    slides = machine.choices.pick(f"{subject.nest.name} slides", [True, False])
    options = (partial(_fuse, machine, group, each) for each in dict.fromkeys([slides, False]))
    return first_accepted(machine.sch, options)[0]


def fuse_stencils(machine: Machine, blocks: list[Block]) -> list[Block]:
    """Returns the stages that are left."""
    sch, done = machine.sch, set[Block]()
    for group in find_chains(machine, list(map(machine.read, blocks))):
        (root, _), (last, _), *_ = group.members
        # A sum in a variable ends with a copy, which it can do without.
        is_copy = bool(last.reduced) and root.weight <= 1
        if is_copy and attempt(sch, sch.reverse_compute_inline, root.block):
            return fuse_stencils(machine, [b for b in blocks if b not in {root.block, *done}])
        if apply_first(
            machine, [Rule("stencil fusion", partial(_schedule_chain, group))], Subject(root)
        ):
            done.update(nest.block for nest, _ in group.members)
    return [block for block in blocks if block not in done]
