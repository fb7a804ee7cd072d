"""Applies the rules for CPUs to each stage of a function."""

from tirbridge.auto.axes import output_axis
from tirbridge.auto.cpu.elementwise import schedule_elementwise
from tirbridge.auto.cpu.fusion import fuse
from tirbridge.auto.cpu.grouping import group_stages
from tirbridge.auto.cpu.machine import Machine
from tirbridge.auto.cpu.pairs import rules_for_pair
from tirbridge.auto.cpu.reductions import (
    is_long_sum,
    share_long_sum,
    share_results,
    tile_reduction,
)
from tirbridge.auto.cpu.versions import make_versions
from tirbridge.auto.groups import FusionGroup, find_epilogue
from tirbridge.auto.inlining import inline_producers
from tirbridge.auto.normalize import separate_groups
from tirbridge.auto.pairs import is_paired
from tirbridge.auto.protocol import Rule, Subject, apply_first, attempt
from tirbridge.schedule.computation import Nest
from tirbridge.schedule.handles import Block


def _rules_for(machine: Machine, nest: Nest) -> list[Rule[Machine]]:
    if all(nest.axes[at].size == 1 and nest.axes[at].is_constant for at in nest.reduced):
        return [schedule_elementwise]
    if is_paired(machine, nest):
        return rules_for_pair(machine, nest)
    return [*[share_long_sum] * is_long_sum(machine, nest), tile_reduction, share_results]


def _schedule_group(machine: Machine, group: FusionGroup) -> None:
    nests = tuple(nest for nest, _ in reversed(group.members))
    is_chain = sum(not find_epilogue(nest, nests) for nest in nests) > 1
    fused = attempt(machine.sch, fuse, machine, group) if is_chain else []
    absorbed: set[Block] = set()
    for nest in nests:
        if nest.block not in absorbed:
            now = machine.read(nest.block)
            epilogue = find_epilogue(nest, nests)
            others = (machine.read(epilogue.block),) if epilogue else ()
            outcome = apply_first(machine, _rules_for(machine, now), Subject(now, others))
            absorbed.update(each.block for each in (outcome.absorbed if outcome else ()))
    for loops, sizes in filter(None, fused):
        machine.share(loops, sizes)


def _separate_groups(machine: Machine, blocks: list[Block]) -> None:
    """Give the groups of a group norm a loop in its last stage, so that the sums can move there."""
    nests = list(map(machine.read, blocks))
    sums = {use.name for nest in nests if nest.reduced for use in nest.outputs}
    for nest in (nest for nest in nests if nest.is_plain and not nest.reduced):
        uses = [use for use in nest.inputs if use.name in sums]
        divided = {at for use in uses for at in use.axes if use.stride(at) is None}
        if divided and output_axis(nest) not in divided:
            attempt(machine.sch, separate_groups, machine, nest)


def schedule_for_cpu(machine: Machine, blocks: list[Block]) -> None:
    blocks = inline_producers(machine, blocks)
    _separate_groups(machine, blocks)
    for version, own in make_versions(machine, blocks):
        for group in group_stages(list(map(version.read, own))):
            _schedule_group(version, group)
