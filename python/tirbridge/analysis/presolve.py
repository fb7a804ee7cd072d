"""Settles what needs no solver: that equal tiled indices have equal parts.

From `4a + b = 4c + d`, with `b` and `d` from 0 to 3, follow `a = c` and `b = d`. Most questions
about a tiled nest are then plainly false, and the rest have half the variables.
"""

from collections.abc import Iterator

from tirbridge.analysis.expr import FALSE, Atom, Condition, Expr, all_of, any_of, compare
from tirbridge.analysis.intervals import Bounds


def presolve(goal: Condition) -> Condition:
    """A condition that can hold exactly if `goal` can."""
    while True:
        bounds, known = Bounds([goal]), {}
        parts: list[Condition] = []
        for part in goal.conjuncts:
            sums = _digits(part.expr, bounds) if part.kind == "eq" else ()
            parts += [compare("eq", each) for each in sums] or [part]
        used: set[Atom] = set()
        for part in parts:
            terms = part.expr.terms
            if part.kind == "eq" and len(terms) <= 2 and used.isdisjoint(terms):
                atom, factor = next(reversed(list(terms.items())))
                if abs(factor) == 1 and not any(each.operands for each in terms):
                    known[atom] = atom.expr - part.expr * factor
                    used.update(terms)
        if not known:
            return all_of(_prune(part, bounds) for part in parts)
        goal = all_of(parts).replace(known.get)


def _prune(part: Condition, bounds: Bounds) -> Condition:
    if part.kind == "any":
        return any_of(each for each in part.parts if not bounds.rules_out(each))
    return FALSE if part.kind == "eq" and bounds.rules_out(part) else part


def _digits(total: Expr, bounds: Bounds) -> Iterator[Expr]:
    """Sums that are all zero exactly if `total` is."""
    for radix in sorted({abs(factor) for factor in total.terms.values()} - {1}):
        low = Expr({a: k for a, k in total.terms.items() if k % radix}, total.constant)
        least, most = bounds.of(low)
        if -radix < least and most < radix:
            yield low
            yield from _digits((total - low) // radix, bounds)
            return
    yield total
