"""Makes one loop of several that stand beside each other."""

from collections.abc import Sequence
from functools import reduce
from itertools import combinations
from typing import cast

from mlir import ir

from tirbridge.analysis.conflicts import Instance, find_conflicts
from tirbridge.analysis.expr import (
    TRUE,
    Condition,
    all_equal,
    all_of,
    lift,
    maximum,
    minimum,
    precedes,
    within,
)
from tirbridge.analysis.solver import is_possible
from tirbridge.dialects import tir
from tirbridge.ir.structure import collect, contains, value_name
from tirbridge.schedule.handles import Loop
from tirbridge.schedule.loop_bounds import keep_empty_inits
from tirbridge.schedule.nests import captured, child_in, contents, is_visible, path_to, sources
from tirbridge.schedule.primitives.loops import make_perfect
from tirbridge.schedule.rewrite import guard, move_here, set_bounds, shift_variable
from tirbridge.schedule.scratch import hoist, is_scratch
from tirbridge.schedule.step import Step, label

Chain = Sequence[tir.ForOp]
_MOST_SHIFT = 1 << 30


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
    known = analysis.site_of(other[0]).conditions
    renamed = {analysis.variable(b).atom: analysis.variable(a) for a, b in zip(first, other)}
    for mine, theirs in zip(first, other):
        bounds = [each.replace(renamed.get) for each in analysis.reader.bounds(theirs)]
        is_same = all_equal(analysis.reader.bounds(mine), bounds)
        is_alike = mine.induction_variable.type == theirs.induction_variable.type
        if not is_alike or is_possible([*known, ~is_same], analysis.facts):
            step.refuse(f"{label(mine)} and {label(theirs)} have different bounds", mine, theirs)


def _check_order(step: Step, chains: list[Chain], delays: list[int]) -> None:
    analysis, tops = step.analysis, [chain[0] for chain in chains]
    frame = analysis.site_of(tops[0])
    for (early, lead), (late, lag) in combinations(zip(chains, delays), 2):

        def is_swapped(
            source: Instance,
            sink: Instance,
            a: Chain = early,
            b: Chain = late,
            by: int = lag - lead,
        ) -> Condition:
            *outer, own = sink.counters(b)
            return precedes([*outer, own + by], source.counters(a))

        first, second = analysis.accesses_in(early[0]), analysis.accesses_in(late[0])
        step.refuse_any(find_conflicts(first, second, frame, is_swapped))
    ops = contents(frame.body)
    for top in tops[1:]:
        passed = [op for op in ops[ops.index(tops[0]) : ops.index(top)] if op not in tops]
        between = [access for op in passed for access in analysis.accesses_in(op)]
        step.refuse_any(find_conflicts(between, analysis.accesses_in(top), frame, lambda *_: TRUE))
        for check in (op for op in passed if collect(op, "cf.assert")):
            step.refuse(f"{label(top)} would run before an assertion", check)


def _read_delays(
    step: Step, loops: list[tir.ForOp], chains: list[Chain], shifts: object
) -> list[int]:
    """In the order of `chains`."""
    is_list = isinstance(shifts, list) and len(shifts) == len(loops)
    if not is_list or not all(
        type(n) is int and abs(n) <= _MOST_SHIFT for n in cast(list[int], shifts)
    ):
        step.refuse(f"shifts must list an integer for each loop, but got {shifts!r:.80}")
    for loop in loops:
        if step.analysis.reader.bounds(loop)[2].number != 1 or str(loop.min.type) != "index":
            step.refuse(f"{label(loop)} must count by 1, in an index", loop)
    keep_empty_inits(step, loops)
    return [cast(list[int], shifts)[loops.index(chain[-1])] for chain in chains]


def _delay(step: Step, chains: list[Chain], delays: list[int]) -> None:
    """Give the innermost loops one range, in which each runs its own iterations so much later."""
    analysis, ranges = step.analysis, []
    for chain, delay in zip(chains, delays):
        renamed = {
            analysis.variable(b).atom: analysis.variable(a) for a, b in zip(chains[0], chain)
        }
        start, extent, _ = (each.replace(renamed.get) for each in analysis.reader.bounds(chain[-1]))
        ranges.append((start + delay, extent))
    first = reduce(minimum, (start for start, _ in ranges))
    count = reduce(maximum, (start + extent for start, extent in ranges)) - first
    known, tests = analysis.site_of(chains[0][-1]).conditions, []
    for chain, own in zip(chains, ranges):
        counter = analysis.variable(chain[-1])
        around = [*known, within(counter, first, count)]
        needed = (
            t for t in within(counter, *own).conjuncts if is_possible([*around, ~t], analysis.facts)
        )
        tests.append(all_of(needed))
    for (*_, loop), delay, test in zip(chains, delays, tests):
        shift_variable(loop, lift(delay))
        guard(step, loop.body, test)
    set_bounds(chains[0][-1], first, count)


def merge(step: Step, *loops: Loop, shifts: Sequence[int] | None = None) -> Loop:
    """Run the bodies of loops with equal bounds in one loop, which is returned.

        for i in range(8):                  for i_m in range(8):
            P[i] = X[i] * 2         =>          P[i_m] = X[i_m] * 2
        for j in range(8):                      Y[i_m] = P[i_m] + 1
            Y[j] = P[j] + 1

    The loops around them are merged too, up to the body that holds them all. The result stands
    where the first was. No two accesses to an element, of which one writes, may change places.

    With `shifts`, each loop runs its iteration `i` in iteration `i + shift` of the result, and
    their ranges may differ. A stencil that reads `P[j + 1]` needs `shifts=[0, 1]`.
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
    delays = [0] * len(chains) if shifts is None else _read_delays(step, given, chains, shifts)
    for chain in others:
        _check_bounds(step, first if shifts is None else first[:-1], chain)
        for value in sources(chain[-1].operands) if shifts else ():
            is_own = any(value == loop.induction_variable for loop in chain)
            if not (is_own or is_visible(value, first[0].operation.block, first[0])):
                step.refuse(f"the bounds of {label(chain[-1])} are computed between them")
    _check_order(step, chains, delays)
    if shifts is not None:
        _delay(step, chains, delays)
    for chain in others:
        for mine, theirs in zip(first, chain):
            theirs.induction_variable.replace_all_uses_with(mine.induction_variable)
        with ir.InsertionPoint(first[-1].body):
            move_here(list(chain[-1].body.operations))
        step.discard(chain[0])
    for loop in first:
        loop.attributes["var_name"] = ir.StringAttr.get(f"{loop.var_name.value}_m")
    return step.loop_handle(first[-1])
