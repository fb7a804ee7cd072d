"""Finds the iterations at the ends of a loop, outside which its clamps and guards never act."""

from bisect import bisect_left

from tirbridge.analysis.accesses import Analysis
from tirbridge.analysis.expr import Condition, Expr, at_most, less
from tirbridge.analysis.solver import is_possible
from tirbridge.auto.loop_trees import look_at_loop
from tirbridge.auto.protocol import Context
from tirbridge.dialects import tir
from tirbridge.ir.structure import collect
from tirbridge.schedule.handles import Loop
from tirbridge.schedule.primitives.partitioning import list_tests

_WIDEST = 32


def _measure(
    analysis: Analysis, known: list[Condition], test: Condition, distance: Expr
) -> int | None:
    """The least distance from one end at which `test` always holds."""

    def holds_from(width: int) -> bool:
        return not is_possible([*known, at_most(width, distance), ~test], analysis.facts)

    return bisect_left(range(_WIDEST), True, key=holds_from) if holds_from(_WIDEST) else None


def _find_borders(analysis: Analysis, loop: tir.ForOp) -> list[int]:
    counter, (start, extent, _) = analysis.variable(loop), analysis.reader.bounds(loop)
    tests = [(analysis.site_of(op), test) for op, test in list_tests(analysis, loop)]
    tests += [
        (analysis.site_of(op), analysis.inside(op).conditions[-1])
        for op in collect(loop, "tir.block")
    ]
    distances, widths = (counter - start, start + extent - 1 - counter), [0, 0]
    for site, test in dict.fromkeys((s, each) for s, own in tests for each in own.comparisons()):
        if counter.atom not in test.atoms or any(a.kind in ("load", "data") for a in test.atoms):
            continue
        sides = [test, ~test] if test.kind == "ge" else [~test]
        for end, side in ((end, side) for end in (0, 1) for side in sides):
            if (width := _measure(analysis, [*site.conditions], side, distances[end])) is not None:
                widths[end] = max(widths[end], width)
                break
    is_short = not is_possible([less(2 * sum(widths), extent)], analysis.facts)
    return [0, 0] if is_short else widths


def peel_borders(context: Context, loop: Loop) -> tuple[Loop, str]:
    """Returns the loop over the interior, and what was peeled, in words."""
    with look_at_loop(context.sch, loop) as (step, op):
        first, last = _find_borders(step.analysis, op)
    if not (first or last):
        return loop, ""
    factors = [*[first] * bool(first), None, *[last] * bool(last)]
    parts = context.sch.loop_partition(loop, factors)
    return parts[bool(first)], f", with borders of {first} and {last} apart"
