"""Inverts a map by undoing its splits, fusions, offsets, rotations and swizzles one at a time.

Every step follows from the map and the extents, so an inverse found here also proves the map
injective. It comes out as a person would write it, which isl's does not.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

from tirbridge.analysis.expr import ZERO, Atom, Expr, lift
from tirbridge.layout.algebra import (
    Extents,
    Simplifier,
    bounds,
    division,
    positions_in,
    substitute,
    variable,
)

_Equations = Iterator[tuple[Expr, Expr]]
"""Each has old indices on its left, and new ones on its right."""

_EQUATIONS_PER_ATOM = 5
"""The rules can feed one another without end, but a map that they undo needs few."""


class Inversion(NamedTuple):
    indices: Sequence[Expr]
    """The inputs, in terms of the outputs."""
    facts: Sequence[Expr] = ()
    """Expressions of the outputs that are not negative for any element."""


def unwind(outputs: Sequence[Expr], extents: Extents) -> Inversion | None:
    """The inverse, or None where these rules do not reach."""
    inputs = [variable(at).expr for at in range(len(extents))]
    used = set().union(*map(positions_in, outputs))
    units = {at for at, extent in enumerate(extents) if extent == 1}
    atoms = {atom for output in outputs for atom in output.atoms}
    allowance = len(outputs) + _EQUATIONS_PER_ATOM * (len(atoms) + 2)
    # The first attempt leans on the extents as little as it can.
    for simplify, zeros in ((Simplifier(), units - used), (Simplifier(extents), units)):
        pinned = [ZERO if at in zeros else each for at, each in enumerate(inputs)]
        solver = _Solver(extents, simplify, allowance)
        for at, output in enumerate(outputs):
            solver.learn(simplify(substitute(output, pinned)), variable(at).expr)
        if (found := solver.solve(pinned)) is not None:
            return Inversion(found, solver.list_facts())
    return None


class _Solver:
    def __init__(self, extents: Extents, simplify: Simplifier, allowance: int) -> None:
        self._allowance = allowance
        self._extents, self._simplify, self._tidy = extents, simplify, Simplifier()
        self._known: dict[Atom, Expr] = {}
        self._sums: dict[Expr, Expr] = {}

    def solve(self, wanted: Sequence[Expr]) -> list[Expr] | None:
        rules = (
            self._substitute,
            self._join_digits,
            self._isolate_in_remainders,
            self._split_sums,
            self._eliminate,
            self._drop_divisions,
            self._expand_digits,
            self._join_remainders,
            self._take_remainders,
            self._eliminate_in_remainders,
        )
        while True:
            found = [value for each in wanted if (value := self._value(each)) is not None]
            if len(found) == len(wanted):
                return found
            learned = (sum(self.learn(*equation) for equation in list(rule())) for rule in rules)
            if self._allowance <= 0 or not any(learned):
                return None

    def list_facts(self) -> list[Expr]:
        """A remainder is less than its divisor, which is how a gap in a skewed layout shows."""
        known = self._known.items()
        return [atom.operands[1] - 1 - value for atom, value in known if atom.kind == "mod"]

    def learn(self, left: Expr, right: Expr) -> bool:
        """Note an equation. False if it says nothing new."""
        unknown, known = self._separate(left)
        if not unknown.terms:
            self._keep_shorter(left, right)
            return False
        scale = unknown.content * (1 if max(unknown.terms.values(), key=abs) > 0 else -1)
        unknown //= scale
        if unknown in self._sums or self._allowance <= 0:
            return False
        self._allowance -= 1
        value = self._tidy((right - known) // scale)
        if unknown.atom:
            self._known[unknown.atom] = value
        else:
            self._sums[unknown] = value
        return True

    def _keep_shorter(self, left: Expr, right: Expr) -> None:
        for atom, factor in left.terms.items():
            if len(left.terms) == 1 and atom in self._known:
                value = self._tidy((right - left.constant) // factor)
                self._known[atom] = min(self._known[atom], value, key=lambda e: len(e.terms))

    def _separate(self, expr: Expr, modulus: int = 0) -> tuple[Expr, Expr]:
        """The unknown terms of `expr` and the value of the rest, up to multiples of `modulus`."""
        unknown, known = {}, lift(expr.constant)
        for atom, factor in expr.terms.items():
            value = self._atom_value(atom)
            if value is None and modulus:
                value = self._stored_remainder(atom.expr, modulus // math.gcd(factor, modulus))
            if value is None:
                unknown[atom] = factor
            else:
                known += value * factor
        return Expr(unknown), known

    def _value(self, expr: Expr) -> Expr | None:
        unknown, known = self._separate(expr)
        return None if unknown.terms else known

    def _stored(self, expr: Expr) -> Expr | None:
        if not all(atom in self._known for atom in expr.terms):
            return None
        return expr.replace(self._known.get)

    def _divisors(self, kind: str) -> list[int]:
        return sorted({atom.operands[1].constant for atom in self._known if atom.kind == kind})

    def _stored_remainder(self, expr: Expr, divisor: int) -> Expr | None:
        for multiple in self._divisors("mod"):
            if multiple % divisor == 0:
                value = self._stored(self._simplify(expr % multiple))
                if value is not None:
                    return value
        return None

    def _atom_value(self, atom: Atom) -> Expr | None:
        if atom in self._known or not (found := division(atom)):
            return self._known.get(atom)
        dividend, divisor = found
        if atom.kind == "mod":
            unknown, known = self._separate(dividend, divisor)
            rest = self._stored_remainder(unknown, divisor) if unknown.terms else ZERO
            return None if rest is None else (known + rest) % divisor
        if (value := self._value(dividend)) is not None:
            return value // divisor
        for part in self._divisors("div"):
            if divisor % part == 0:
                value = self._stored(self._simplify(dividend // part))
                if value is not None:
                    return value // (divisor // part)
        return None

    def _divisions(self, kind: str) -> Iterator[tuple[Expr, int, Expr]]:
        """The known quotients or remainders of what is itself unknown."""
        for atom, value in self._known.items():
            if atom.kind == kind and self._value(atom.operands[0]) is None:
                yield atom.operands[0], atom.operands[1].constant, value

    def _substitute(self) -> _Equations:
        for total, value in list(self._sums.items()):
            if self._separate(total)[0] != total:
                del self._sums[total]
                yield total, value

    def _join_digits(self) -> _Equations:
        """`x // 4` and `x % 4` give `x`."""
        for dividend, divisor, quotient in self._divisions("div"):
            if (rest := self._value(self._simplify(dividend % divisor))) is not None:
                yield dividend, quotient * divisor + rest
        for dividend, divisor, rest in self._divisions("mod"):
            if (above := self._value(self._simplify(dividend // divisor))) is not None:
                yield dividend, above * divisor + rest

    def _join_remainders(self) -> _Equations:
        """`x // 4 % 8` and `x % 4` give `x % 32`."""
        for dividend, divisor, value in self._divisions("mod"):
            for atom, factor in dividend.terms.items():
                if atom.kind == "div" and factor == 1:
                    number, radix = atom.operands
                    if (rest := self._value(self._simplify(number % radix))) is not None:
                        whole = (number + (dividend - atom.expr) * radix) % (radix * divisor)
                        yield self._simplify(whole), value * radix + rest

    def _isolate_in_remainders(self) -> _Equations:
        """`(3 * x + i) % 8` and `i` give `x % 8`."""
        for atom, value in self._known.items():
            if atom.kind == "mod":
                divisor = atom.operands[1].constant
                unknown, known = self._separate(atom.operands[0])
                yield from self._isolate(unknown, value - known, divisor)
                unknown, known = self._separate(atom.operands[0], divisor)
                yield from self._isolate(unknown, value - known, divisor)

    def _isolate(self, left: Expr, right: Expr, modulus: int) -> _Equations:
        if left.terms:
            common = math.gcd(left.content, modulus)
            left, right, modulus = left // common, right // common, modulus // common
            factor = next(iter(left.terms.values())) if len(left.terms) == 1 else 1
            inverse = pow(factor, -1, modulus)
            yield self._simplify(left * inverse % modulus), right * inverse % modulus

    def _span(self, expr: Expr) -> float:
        low, high = bounds(expr, self._extents)
        return high - low  # type: ignore[no-any-return]

    def _split_sums(self) -> _Equations:
        """`4 * i + j` gives `i` and `j`, if `j` stays below 4."""
        for total, value in self._sums.items():
            terms = sorted(total.terms.items(), key=lambda t: (abs(t[1]), self._span(t[0].expr)))
            for cut in reversed(range(1, len(terms))):
                low, high = Expr(dict(terms[:cut])), Expr(dict(terms[cut:]))
                if self._span(low) < (radix := high.content):
                    least = bounds(low, self._extents)[0]
                    yield high // radix, (value - least) // radix
                    yield low, (value - least) % radix + least
                    break

    def _eliminate(self) -> _Equations:
        """`i + j` and `i - j` give `i`."""
        for (a, a_value), (b, b_value) in combinations(self._sums.items(), 2):
            shared = [atom for atom in a.terms if atom in b.terms]
            for atom in shared:
                left = a * b.terms[atom] - b * a.terms[atom]
                if len(left.terms) < max(len(a.terms), len(b.terms)):
                    yield left, a_value * b.terms[atom] - b_value * a.terms[atom]

    def _eliminate_in_remainders(self) -> _Equations:
        """`(i + j) % 5` and `(i + 2 * j) % 5` give `j % 5`."""
        pairs = combinations(self._divisions("mod"), 2)
        for (a, modulus, a_value), (b, other, b_value) in pairs:
            for atom in a.terms if modulus == other else ():
                if atom in b.terms:
                    left = a * b.terms[atom] - b * a.terms[atom]
                    if len(left.terms) < max(len(a.terms), len(b.terms)):
                        right = a_value * b.terms[atom] - b_value * a.terms[atom]
                        yield self._simplify(left % modulus), right % modulus

    def _drop_divisions(self) -> _Equations:
        """`x % 8` gives `x` if that takes at most 8 values, and `3 * x // 2` always does."""
        for dividend, divisor, value in reversed(list(self._divisions("mod"))):
            if self._span(dividend) < divisor:
                least = bounds(dividend, self._extents)[0]
                yield dividend, (value - least) % divisor + least
        for dividend, divisor, value in self._divisions("div"):
            unknown, known = self._separate(dividend)
            if (step := unknown.content) >= divisor:
                yield unknown // step, (value * divisor + divisor - 1 - known) // step

    def _expand_digits(self) -> _Equations:
        """`x + x // 4` is `5 * (x // 4) + x % 4`."""
        for total, value in self._sums.items():
            for atom in (*total.atoms, *self._known):
                number, radix = division(atom) or (ZERO, 1)
                for term, factor in number.terms.items():
                    if term in total.terms and abs(factor) == 1:
                        high, low = map(self._simplify, (number // radix, number % radix))
                        zero = high * radix + low - number
                        expanded = total + zero * (total.terms[term] * factor)
                        if expanded.terms.keys().isdisjoint(number.terms):
                            yield expanded, value

    def _take_remainders(self) -> _Equations:
        """`2 * i + 3 * j` gives `i % 3` and `j % 2`."""
        for total, value in self._sums.items():
            for modulus in {abs(factor) for factor in total.terms.values()} - {1}:
                yield self._simplify(total % modulus), value % modulus
