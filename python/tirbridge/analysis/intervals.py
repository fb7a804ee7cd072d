"""What the ranges of loops settle without a solver, which is most of what a step asks."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence

from tirbridge.analysis.expr import Atom, Condition, Expr

Interval = tuple[float, float]
"""The least and the greatest value. Each is an `int` unless it is infinite."""
_ANY = (-math.inf, math.inf)


class Bounds:
    """What the plain inequalities among some conditions, which all hold, say of expressions."""

    def __init__(self, conditions: Iterable[Condition]) -> None:
        self._atoms: dict[Atom, Interval] = {}
        self._sums: list[Expr] = []
        for part in (part for each in conditions for part in each.conjuncts if part.kind == "ge"):
            if len(part.expr.terms) > 1:
                self._sums.append(part.expr)
                continue
            ((atom, factor),) = part.expr.terms.items()
            least, most = self._atoms.get(atom, _ANY)
            if factor == 1:
                self._atoms[atom] = max(least, -part.expr.constant), most
            elif factor == -1:
                self._atoms[atom] = least, min(most, part.expr.constant)

    def of_atom(self, atom: Atom) -> Interval:
        least, most = self._atoms.get(atom, _ANY)
        if atom.kind not in ("div", "mod") or (divisor := atom.operands[1].number or 0) <= 0:
            return least, most
        if atom.kind == "mod":
            return max(least, 0), min(most, divisor - 1)
        low, high = (end if end in _ANY else end // divisor for end in self.of(atom.operands[0]))
        return max(least, low), min(most, high)

    def of(self, expr: Expr) -> Interval:
        least: float = expr.constant
        most = least
        for atom, factor in expr.terms.items():
            low, high = self.of_atom(atom)
            least += factor * (low if factor > 0 else high)
            most += factor * (high if factor > 0 else low)
        return least, most

    def rules_out(self, condition: Condition) -> bool:
        """True only if `condition` cannot hold."""
        if condition.kind == "any":
            return all(map(self.rules_out, condition.parts))
        if condition.kind not in ("ge", "eq"):
            return condition.kind == "all" and any(map(self.rules_out, condition.parts))
        expr = condition.expr
        least, most = self.of(expr)
        if most < 0 or (condition.kind == "eq" and least > 0):
            return True
        # Adding what is not negative cannot make it negative.
        return any(self.of(expr + known)[1] < 0 for known in self._sums)


def find_determined(
    indices: Sequence[Expr], bounds: Sequence[Bounds], is_fixed: Callable[[Atom], bool]
) -> set[Atom]:
    """Atoms that must be equal in two runs in which `indices` are. One of `bounds` holds in each.

    From `4a + b`, with `b` from 0 to 3, follow `a` and `b`. From `f // 4` and `f % 4` follows `f`.
    """
    known: set[Atom] = set()
    sums = list(indices)
    while True:
        count = len(known)
        for expr in list(sums):
            terms = {a: k for a, k in expr.terms.items() if a not in known and not is_fixed(a)}
            for atom in terms if _is_positional(terms, bounds) else ():
                known.add(atom)
                other = {"div": "mod", "mod": "div"}.get(atom.kind)
                is_whole = other and Atom(other, atom.operands) in known
                if is_whole and atom.operands[1].number:
                    sums.append(atom.operands[0])
        if len(known) == count:
            return known


def _is_positional(terms: Mapping[Atom, int], bounds: Sequence[Bounds]) -> bool:
    """Whether each factor is more than the terms with smaller ones can differ by."""
    spread: float = 0
    for atom, factor in sorted(terms.items(), key=lambda term: abs(term[1])):
        if spread >= abs(factor):
            return False
        lows, highs = zip(*(each.of_atom(atom) for each in bounds))
        spread += abs(factor) * max(max(highs) - min(lows), 0)
    return True
