"""Subscripts as polynomials, in which a division by a symbolic size can cancel."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping

from tirbridge.analysis.expr import ZERO, Atom, Expr, lift, lower_bound

Monomial = frozenset[tuple[Atom, int]]
"""Atoms, none of them a product, with their powers."""
Polynomial = dict[Monomial, int]

_ONE: Monomial = frozenset()
_MOST_STEPS = 64


def _add(total: Polynomial, more: Polynomial, times: int = 1) -> None:
    for monomial, factor in more.items():
        total[monomial] = total.get(monomial, 0) + factor * times
        if not total[monomial]:
            del total[monomial]


def _multiply(left: Polynomial, right: Polynomial) -> Polynomial:
    product: Polynomial = {}
    for first, a in left.items():
        for second, b in right.items():
            _add(
                product, {frozenset((Counter(dict(first)) + Counter(dict(second))).items()): a * b}
            )
    return product


def _expand(expr: Expr) -> Polynomial:
    total: Polynomial = {}
    for atom, factor in expr.terms.items():
        if atom.kind == "mul":
            _add(total, _multiply(*map(_expand, atom.operands)), factor)
        else:
            _add(total, {frozenset([(atom, 1)]): factor})
    _add(total, {_ONE: expr.constant})
    return total


def _factors(monomial: Monomial) -> list[Atom]:
    """In an order that does not change from run to run, with the sizes last."""
    atoms = Counter(dict(monomial)).elements()
    return sorted(atoms, key=lambda atom: (atom.kind == "size", str(atom)))


def _collect(polynomial: Polynomial) -> Expr:
    terms = (
        math.prod((atom.expr for atom in _factors(monomial)), start=lift(factor))
        for monomial, factor in polynomial.items()
    )
    return sum(terms, ZERO)


def multiplied_out(expr: Expr) -> Expr:
    """Equal polynomials give equal expressions."""
    return _collect(_expand(expr)) if any(a.kind == "mul" for a in expr.terms) else expr


def are_equal(left: Expr, right: Expr) -> bool:
    return left == right or not _expand(left - right)


def divide(dividend: Expr, divisor: Expr) -> tuple[Expr, Expr]:
    """The quotient and the remainder of polynomials. No term of the remainder divides evenly."""
    rest, by = _expand(dividend), _expand(divisor)
    quotient: Polynomial = {}
    lead = max(by, key=lambda each: (len(_factors(each)), str(_factors(each))), default=None)
    for _ in range(0 if lead is None else _MOST_STEPS):
        powers, step = Counter(dict(lead or ())), by[lead or _ONE]
        whole = (m for m, k in rest.items() if k % step == 0 and powers <= Counter(dict(m)))
        if (found := next(whole, None)) is None:
            break
        term = {frozenset((Counter(dict(found)) - powers).items()): rest[found] // step}
        _add(quotient, term)
        _add(rest, _multiply(term, by), -1)
    return _collect(quotient), _collect(rest)


def divide_evenly(dividend: Expr, divisor: Expr) -> Expr | None:
    """The quotient, if there is no remainder and neither it nor the divisor can be negative."""
    quotient, rest = divide(dividend, divisor)
    return quotient if rest == ZERO and min(map(lower_bound, (quotient, divisor))) >= 0 else None


class DigitSimplifier:
    """Simplifies subscripts whose variables each count from 0 to below their extent.

    With `j < n`, `(i * n + j) // n` is `i`, and `(i * n + j) % n` is `j`.
    """

    def __init__(self, extents: Mapping[Atom, Expr]) -> None:
        self.extents = extents

    def __call__(self, expr: Expr) -> Expr:
        if not any(atom.kind in ("div", "mod") for atom in expr.atoms):
            return expr
        expr = expr.replace(self._simplify)
        for atom in (atom for atom in expr.atoms if atom.kind == "mod"):
            number, radix = atom.operands
            above = number // radix
            if above.atom in expr.atoms and lower_bound(radix) >= 1:
                joined = _collect(_expand(expr.replace({atom: number - above * radix}.get)))
                expr = expr if above.atom in joined.atoms else joined
        return expr

    def _simplify(self, atom: Atom) -> Expr | None:
        if atom.kind not in ("div", "mod"):
            return None
        return self.split(self(atom.operands[0]), atom.operands[1])[atom.kind == "mod"]

    def split(self, number: Expr, radix: Expr) -> tuple[Expr, Expr]:
        """`number // radix` and `number % radix`."""
        high, low = divide(number, radix)
        if self.is_below(low, radix):
            return high, low
        if lower_bound(radix) < 1:
            return number // radix, number % radix
        for weight in self.weights(low):
            above, below = divide(low, weight)
            if (rest := divide_evenly(radix, weight)) and self.is_below(below, weight):
                carry, digit = self.split(above, rest)
                return high + carry, digit * weight + below
        return high + low // radix, low % radix

    def weights(self, expr: Expr) -> Iterator[Expr]:
        """What each variable is multiplied by, unless that is 1 or holds another variable."""
        for atom in expr.atoms:
            weight = divide(expr, atom.expr)[0] if atom in self.extents else ZERO
            if weight.number not in (0, 1) and not any(a in self.extents for a in weight.atoms):
                yield weight

    def is_below(self, expr: Expr, limit: Expr) -> bool:
        """Whether `0 <= expr < limit` is plain from the signs of the terms."""

        def greatest(atom: Atom) -> Expr | None:
            if atom.kind == "mod" and lower_bound(atom.operands[1]) >= 1:
                return lift(atom.operands[1]) - 1
            if atom.kind == "mul":
                return None
            return self.extents[atom] - 1 if atom in self.extents else atom.expr

        expr = _collect(_expand(expr))
        return self._is_natural(expr) and self._is_natural(limit - 1 - expr.replace(greatest))

    def _is_natural(self, expr: Expr) -> bool:
        return all(
            factor > 0 and all(a in self.extents or lower_bound(a.expr) >= 0 for a, _ in monomial)
            for monomial, factor in _expand(expr).items()
        )
