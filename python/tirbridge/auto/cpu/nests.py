"""Applies the rules for CPUs to nests whose loops are shared, slanted, or carry dependences."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from tirbridge.auto.blocking import Strips, run_terms_outermost
from tirbridge.auto.cpu.histograms import is_histogram, share_histogram
from tirbridge.auto.cpu.lines import find_lane, schedule_lines, vectorize_around
from tirbridge.auto.cpu.machine import Machine, has_work_to_share
from tirbridge.auto.cpu.recurrences import interleave
from tirbridge.auto.cpu.reductions import tile_reduction
from tirbridge.auto.cpu.time_tiles import tile_in_time
from tirbridge.auto.loop_trees import (
    LoopTree,
    find_trees,
    is_independent,
)
from tirbridge.auto.protocol import DeclinedError, Outcome, Rule, Subject, apply_first, attempt
from tirbridge.auto.triangles import as_rectangle
from tirbridge.schedule.computation import Nest
from tirbridge.schedule.handles import Loop

# Fewer iterations are over before a better order of them would matter.
_LEAST_RESTRUCTURED = 1 << 18
_LEAST_ROWS = 8


def _is_product(nest: Nest) -> bool:
    """Whether it has rows, columns and terms, each enough for a register tile."""
    long = [at for at, axis in enumerate(nest.axes) if axis.size >= _LEAST_ROWS]
    return nest.is_contraction and len({*long} - {*nest.reduced}) > 1 and nest.is_plain


def _resume(machine: Machine, strips: Strips) -> None:
    for tree in strips.trees:
        _schedule_inside(machine, tree, True)
        machine.done.update(tree.blocks)


def _in_strips(tree: LoopTree, machine: Machine, subject: Subject) -> Outcome:
    name = f"{subject.nest.name} strip"
    size = machine.choices.pick(name, [64, 48, 32, 96, 128])
    strips = run_terms_outermost(machine, tree, size)
    _resume(machine, strips)
    return Outcome(f"strips of {size} along {strips.axis}, each with one product of whole panels")


def _by_terms(tree: LoopTree, machine: Machine, subject: Subject) -> Outcome:
    strips = run_terms_outermost(machine, tree)
    _resume(machine, strips)
    return Outcome(f"{strips.axis} runs outermost, so that each term updates a row of sums")


def _in_time(tree: LoopTree, machine: Machine, subject: Subject) -> Outcome:
    tiles = tile_in_time(machine, tree, [subject.nest, *subject.others])
    for each in tiles.steps:
        _schedule_inside(replace(machine, is_threaded=True), each, True)
    machine.done.update(block for each in tiles.steps for block in each.blocks)
    if tiles.front:
        machine.sch.parallel(tiles.front)
    return Outcome(tiles.plan)


def _tile_product(machine: Machine, subject: Subject) -> Outcome:
    with as_rectangle(machine, subject.nest) as nest:
        return tile_reduction.apply(machine, Subject(nest))


def _share(tree: LoopTree, machine: Machine, subject: Subject) -> Outcome:
    if not is_independent(machine.sch, tree.loop):
        raise DeclinedError("its outer loop carries a dependence")
    nests, inner = [subject.nest, *subject.others], replace(machine, is_threaded=True)
    loop: Loop = tree.loop
    if not tree.subtrees:
        vectorize_around(machine, loop)
        return Outcome("vectors along the loop that its statements share", subject.others)
    lanes = attempt(machine.sch, interleave, inner, tree, nests)
    if lanes:
        loop = lanes[0].outer
    else:
        _schedule_inside(inner, tree, True)
    is_shared = not machine.is_threaded and has_work_to_share(nests) and machine.share_all([loop])
    parts = [*(each.plan for each in lanes), *["the outer loop is parallel"] * is_shared]
    return Outcome(
        ", and ".join(parts) or "its inner loops are scheduled one by one",
        subject.others * bool(lanes),
    )


def _wavefront(tree: LoopTree, machine: Machine, subject: Subject) -> Outcome:
    return Outcome(interleave(machine, tree, [subject.nest, *subject.others], True).plan)


def _list_rules(
    machine: Machine, tree: LoopTree, nests: list[Nest], is_final: bool
) -> list[Rule[Machine]]:
    def of_tree(name: str, apply: Callable[[LoopTree, Machine, Subject], Outcome]) -> Rule[Machine]:
        return Rule(name, partial(apply, tree))

    heavy, rules = nests[0], []
    if not nests[1:] and is_histogram(machine, heavy):
        rules.append(share_histogram)
    is_large = heavy.count() >= _LEAST_RESTRUCTURED and not is_final
    is_tangled = bool(nests[1:]) or heavy.reads_its_output or heavy.is_slanted(heavy.reduced)
    if _is_product(heavy) and not nests[1:] and not heavy.is_slanted(heavy.reduced):
        rules.append(Rule("register tiling", _tile_product))
    if _is_product(heavy) and is_large and is_tangled:
        rules.append(of_tree("blocking", _in_strips))
    elif heavy.reduced and len(heavy.axes) == 2 and nests[1:] and not is_final:
        rules += [of_tree("interchange", _by_terms)] * (find_lane(heavy) not in heavy.reduced)
    if (
        is_large
        and tree.height > 1
        and not any(0 in use.axes for use in heavy.outputs + heavy.inputs[:1])
    ):
        rules.append(of_tree("time tiling", _in_time))
    if not nests[1:]:
        rules.append(schedule_lines)
    if tree.subtrees or nests[1:]:
        rules.append(of_tree("independent loops", _share))
    if tree.height == 2 and len(tree.children) == 1:
        rules.append(of_tree("wavefront", _wavefront))
    return rules


def _schedule_inside(machine: Machine, tree: LoopTree, is_final: bool) -> None:
    """Its own loop stays serial, unless a caller changes that."""
    for each in tree.subtrees:
        _schedule_tree(machine, each, is_final)


def _schedule_tree(machine: Machine, tree: LoopTree, is_final: bool) -> None:
    """With `is_final`, its loops were generated, and are not generated again."""
    own = replace(machine, outer=tree.outer)
    nests = sorted(map(own.read_with_loops, tree.blocks), key=lambda nest: -nest.count())
    if not all(nest.outputs for nest in nests):
        return
    subject = Subject(nests[0], tuple(nests[1:]))
    if apply_first(own, _list_rules(own, tree, nests, is_final), subject) is None:
        _schedule_inside(machine, tree, is_final)
    elif not tree.outer:
        machine.done.update(tree.blocks)


def schedule_nests(machine: Machine, nests: list[Nest]) -> bool:
    """Those that the rules for single stages cannot take. Returns whether there were any."""
    wanted = {nest.block for nest in nests if nest.is_irregular or is_histogram(machine, nest)}
    for tree in (trees := find_trees(machine.sch, nests, wanted)):
        _schedule_tree(machine, tree, False)
    return bool(trees)
