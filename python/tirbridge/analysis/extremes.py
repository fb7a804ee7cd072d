"""Bounds on an expression that hold in every iteration of some loops."""

from collections.abc import Sequence

from mlir import ir

from tirbridge.analysis.accesses import Analysis
from tirbridge.analysis.expr import COMPUTED, Atom, Expr, lift


def bound_over(
    analysis: Analysis, expr: Expr, loops: Sequence[ir.OpView], is_upper: bool
) -> Expr | None:
    """One that uses none of the nested `loops`, or None if `expr` is not monotonic in them."""
    ranges = [each for loop in loops for each in analysis.ranges(loop)]
    counters = {each.variable.atom for each in ranges}
    if loops and any(
        atom.kind == "data" and not analysis.site_of(loops[0]).is_fixed(atom) for atom in expr.atoms
    ):
        return None
    for variable, start, extent, _ in reversed(ranges):
        assert variable.atom is not None
        ends = start, None if extent is None else start + extent - 1
        if (found := _at_end(expr, variable.atom, ends, is_upper)) is None:
            return None
        expr = found
    is_free = all(
        atom not in counters and (atom.kind != "data" or analysis.site_of(loops[0]).is_fixed(atom))
        for atom in (expr.atoms if loops else ())
    )
    return expr if is_free else None


def _at_end(
    expr: Expr, counter: Atom, ends: tuple[Expr, Expr | None], is_upper: bool
) -> Expr | None:
    total = lift(expr.constant)
    for atom, factor in expr.terms.items():
        is_high = is_upper == (factor > 0)
        part: Expr | None = None
        if counter not in atom.atoms:
            part = atom.expr
        elif atom == counter:
            part = ends[is_high]
        elif atom.kind in ("min", "max") or (atom.kind == "div" and atom.operands[1].number):
            sides = [_at_end(each, counter, ends, is_high) for each in atom.operands]
            part = None if any(each is None for each in sides) else COMPUTED[atom.kind](*sides)
        elif atom.kind == "mod" and atom.operands[1].number:
            part = (atom.operands[1] - 1) * is_high
        if part is None:
            return None
        total += part * factor
    return total


def range_over(
    analysis: Analysis, loop: ir.OpView, outer: Sequence[ir.OpView]
) -> tuple[Expr, Expr] | None:
    """A start and an extent that cover those of `loop` in every iteration of `outer`."""
    start, extent, _ = analysis.reader.bounds(loop)
    first = bound_over(analysis, start, outer, is_upper=False)
    end = bound_over(analysis, start + extent, outer, is_upper=True)
    return None if first is None or end is None else (first, end - first)
