"""Makes one loop of several that stand beside each other."""

from collections.abc import Sequence
from itertools import combinations

from mlir import ir

from tirbridge.analysis.conflicts import Instance, find_conflicts
from tirbridge.analysis.expr import TRUE, Condition, all_equal, precedes
from tirbridge.analysis.solver import is_possible
from tirbridge.dialects import tir
from tirbridge.ir.structure import collect, contains, value_name
from tirbridge.schedule.handles import Loop
from tirbridge.schedule.nests import captured, child_in, contents, is_visible, path_to
from tirbridge.schedule.primitives.loops import make_perfect
from tirbridge.schedule.rewrite import move_here
from tirbridge.schedule.scratch import hoist, is_scratch
from tirbridge.schedule.step import Step, label

Chain = Sequence[tir.ForOp]


def _find_chains(step: Step, loops: list[tir.ForOp]) -> list[Chain]:
    """For each loop, the nest from the body that holds them all down to it, in their order."""
    for one, other in combinations(loops, 2):
        if contains(one, other) or contains(other, one):
            step.refuse(f"one of {label(one)} and {label(other)} holds the other")
    body = step.analysis.common_site(*map(step.analysis.site_of, loops)).body
    chains: list[Chain] = []
    for loop in sorted(loops, key=step.analysis.position):
        path, top = path_to(loop), child_in(body, loop)
        chains.append(path[path.index(top) :] if top in path else [top])
        for op in chains[-1]:
            if not isinstance(op, tir.ForOp) or op.kind != "serial" or op.annotations:
                step.refuse(f"{label(op)} is not a plain, serial loop", op)
    if len({chain[0] for chain in chains}) < len(chains) or len(set(map(len, chains))) > 1:
        step.refuse("they do not lie equally deep in nests that stand beside each other")
    return chains


def _check_bounds(step: Step, first: Chain, other: Chain) -> None:
    analysis = step.analysis
    known = analysis.site_of(first[0]).conditions
    renamed = {analysis.variable(b).atom: analysis.variable(a) for a, b in zip(first, other)}
    for mine, theirs in zip(first, other):
        bounds = [each.replace(renamed.get) for each in analysis.reader.bounds(theirs)]
        is_same = all_equal(analysis.reader.bounds(mine), bounds)
        is_alike = mine.induction_variable.type == theirs.induction_variable.type
        if not is_alike or is_possible([*known, ~is_same], analysis.facts):
            step.refuse(f"{label(mine)} and {label(theirs)} have different bounds", mine, theirs)


def _check_order(step: Step, chains: list[Chain]) -> None:
    analysis, tops = step.analysis, [chain[0] for chain in chains]
    frame = analysis.site_of(tops[0])
    for early, late in combinations(chains, 2):

        def is_swapped(
            source: Instance, sink: Instance, a: Chain = early, b: Chain = late
        ) -> Condition:
            return precedes(sink.counters(b), source.counters(a))

        first, second = analysis.accesses_in(early[0]), analysis.accesses_in(late[0])
        step.refuse_any(find_conflicts(first, second, frame, is_swapped))
    ops = contents(frame.body)
    for top in tops[1:]:
        passed = [op for op in ops[ops.index(tops[0]) : ops.index(top)] if op not in tops]
        between = [access for op in passed for access in analysis.accesses_in(op)]
        step.refuse_any(find_conflicts(between, analysis.accesses_in(top), frame, lambda *_: TRUE))
        for check in (op for op in passed if collect(op, "cf.assert")):
            step.refuse(f"{label(top)} would run before an assertion", check)


def merge(step: Step, *loops: Loop) -> Loop:
    """Run the bodies of loops with equal bounds in one loop, which is returned.

        for i in range(8):                  for i_m in range(8):
            P[i] = X[i] * 2         =>          P[i_m] = X[i_m] * 2
        for j in range(8):                      Y[i_m] = P[i_m] + 1
            Y[j] = P[j] + 1

    The loops around them are merged too, up to the body that holds them all. The result stands
    where the first was. No two accesses to an element, of which one writes, may change places.
    """
    given = list(dict.fromkeys(map(step.loop, loops)))
    step.action = f"merge {', '.join(map(label, given))}"
    if len(given) < 2:
        step.refuse("it needs at least two loops")
    chains = first, *others = _find_chains(step, given)
    for chain in chains:
        make_perfect(step, chain)
    for chain in others:
        late = [
            v for v in captured(chain[0]) if not is_visible(v, first[0].operation.block, first[0])
        ]
        for value in (value for value in late if not is_scratch(value)):
            step.refuse(f"`{value_name(value) or '?'}` is computed between them", chain[0])
        hoist(step, late, first[0])
    for chain in others:
        _check_bounds(step, first, chain)
    _check_order(step, chains)
    for chain in others:
        for mine, theirs in zip(first, chain):
            theirs.induction_variable.replace_all_uses_with(mine.induction_variable)
        with ir.InsertionPoint(first[-1].body):
            move_here(list(chain[-1].body.operations))
        step.discard(chain[0])
    for loop in first:
        loop.attributes["var_name"] = ir.StringAttr.get(f"{loop.var_name.value}_m")
    return step.loop_handle(first[-1])
