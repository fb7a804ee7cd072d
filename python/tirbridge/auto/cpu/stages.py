"""Applies the rules for CPUs to each stage of a function."""

from dataclasses import replace

from tirbridge.auto.axes import output_axis
from tirbridge.auto.chains import Chain, find_chain
from tirbridge.auto.cpu.attention import LEAST_QUERIES, schedule_attention
from tirbridge.auto.cpu.decoding import fuse_decoding
from tirbridge.auto.cpu.elementwise import schedule_elementwise
from tirbridge.auto.cpu.fusion import fuse
from tirbridge.auto.cpu.grouping import group_stages
from tirbridge.auto.cpu.lines import has_borders, is_window, schedule_lines
from tirbridge.auto.cpu.machine import LEAST_PARALLEL_WORK, Machine
from tirbridge.auto.cpu.nests import schedule_nests
from tirbridge.auto.cpu.pairs import rules_for_pair
from tirbridge.auto.cpu.reductions import (
    is_long_sum,
    share_long_sum,
    share_results,
    tile_reduction,
)
from tirbridge.auto.cpu.stencils import fuse_stencils
from tirbridge.auto.cpu.versions import make_versions
from tirbridge.auto.groups import FusionGroup, find_epilogue
from tirbridge.auto.inlining import inline_producers, saves_work
from tirbridge.auto.normalize import separate_groups
from tirbridge.auto.pairs import is_paired
from tirbridge.auto.protocol import (
    DeclinedError,
    Outcome,
    Rule,
    Subject,
    apply_first,
    attempt,
    rule,
)
from tirbridge.schedule.computation import Nest
from tirbridge.schedule.handles import Block


def _rules_for(machine: Machine, nest: Nest) -> list[Rule[Machine]]:
    if all(nest.axes[at].size == 1 and nest.axes[at].is_constant for at in nest.reduced):
        return [*[schedule_lines] * has_borders(nest), schedule_elementwise]
    if is_paired(machine, nest):
        return rules_for_pair(machine, nest)
    if has_borders(nest) and is_window(nest):
        return [schedule_lines, tile_reduction, share_results]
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


def _schedule_apart(machine: Machine, blocks: list[Block]) -> None:
    for nest in map(machine.read, blocks):
        if nest.outputs[0].dtype != "bool":
            apply_first(machine, _rules_for(machine, nest), Subject(nest))


@rule("decoding")
def _schedule_decoding(machine: Machine, subject: Subject) -> Outcome:
    chain = find_chain([subject.nest, *subject.others])
    assert chain is not None
    return Outcome(fuse_decoding(machine, chain, _schedule_apart), (*chain.nests[1:],))


def _schedule_chain(machine: Machine, nests: list[Nest], chain: Chain) -> list[Nest]:
    """`nests` go from the chain's first stage to its last. Returns those that it schedules."""
    (first, axes), symbols = chain.group.members[-1], set[str]()
    blocks, few, copies = [nest.block for nest in nests], machine, []
    shared = set[str]()
    if chain.query is not None:
        # The queries may be few, as in decoding. If they are also the keys, plain loops do.
        symbols = {*first.axes[axes[chain.query]].symbols}
        others = (first.axes[at] for at in first.spatial if at != axes[chain.query])
        shared = symbols & {each for axis in others for each in axis.symbols}
        symbols -= shared
        if not symbols and len(shared) == 1:
            least = replace(machine, sizes={**machine.sizes, min(shared): LEAST_QUERIES - 1})
            is_little = sum(least.read(block).work for block in blocks) < LEAST_PARALLEL_WORK
            symbols = {*shared} if is_little else symbols
    if len(symbols) == 1 and machine.ranges.get(symbol := symbols.pop(), (1,))[0] < LEAST_QUERIES:
        few = replace(machine, choices=machine.choices.within(symbol, 0, LEAST_QUERIES - 1))
        few = replace(few, sizes={**machine.sizes, symbol: 1})
        copies = machine.sch.version(blocks, symbol, [LEAST_QUERIES - 1])[: len(blocks)]
    rules = [schedule_attention, _schedule_decoding]
    if chain.query is None or first.axes[axes[chain.query]].size < machine.lanes(first):
        rules.reverse()
    if apply_first(machine, rules, Subject(first, (*nests[1:],))) is None:
        raise DeclinedError("its rules have declined")
    left = list(map(few.read, copies))
    for nest in left:
        machine.report(nest, "version", f"for {symbol} up to {LEAST_QUERIES - 1}")
    if left and symbol in shared:
        return chain.nests
    if left and find_chain(left):
        outcome = apply_first(few, [_schedule_decoding], Subject(left[0], (*left[1:],)))
        left = [nest for nest in left[1:] if nest not in outcome.absorbed] if outcome else left
    for group in group_stages(left):
        _schedule_group(few, group)
    return chain.nests


def _schedule_chains(machine: Machine, nests: list[Nest]) -> list[Nest]:
    """Returns the stages that are left."""
    done: list[Nest] = []
    for at, nest in enumerate(nests):
        if nest not in done and (chain := find_chain(nests[at:])):
            own = nests[at : nests.index(chain.group.root) + 1]
            done += next(iter(attempt(machine.sch, _schedule_chain, machine, own, chain)), [])
    return [nest for nest in nests if nest not in done]


def _inline(machine: Machine, blocks: list[Block]) -> list[Block]:
    """What several stages read of a contraction's results is computed once, as its epilogue."""
    nests = map(machine.read, blocks)
    products = {use.name for nest in nests if nest.is_contraction for use in nest.outputs}

    def pays(producer: Nest, consumers: list[Nest]) -> bool:
        is_epilogue = any(u.name in products and producer.reuse(u) == 1 for u in producer.inputs)
        return not (is_epilogue and consumers[1:]) and saves_work(producer, consumers)

    return inline_producers(machine, blocks, pays)


def schedule_for_cpu(machine: Machine, blocks: list[Block]) -> None:
    if schedule_nests(machine, list(map(machine.read, blocks))):
        blocks = machine.sch.get_child_blocks("root")
    blocks = _inline(machine, blocks)
    blocks = fuse_stencils(machine, blocks)
    _separate_groups(machine, blocks)
    blocks = [nest.block for nest in _schedule_chains(machine, list(map(machine.read, blocks)))]
    for version, own in make_versions(machine, blocks):
        for group in group_stages(list(map(version.read, own))):
            _schedule_group(version, group)
