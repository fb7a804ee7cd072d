"""Quasi-affine expressions: their bounds, their values and their simplest form."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from tirbridge.analysis.expr import ZERO, Atom, Expr, lift, spell

Extents = tuple[Any, ...]
"""The inputs of a map run from 0 to below these, which are ints or infinite."""


def variable(position: int) -> Atom:
    """An input of a map. It has no name, so that maps compare by position."""
    return Atom("index", key=position)


def position_of(atom: Atom) -> int:
    assert isinstance(atom.key, int)
    return atom.key


def positions_in(expr: Expr) -> set[int]:
    return {position_of(atom) for atom in expr.atoms if atom.kind == "index"}


def substitute(expr: Expr, values: Sequence[Expr]) -> Expr:
    return expr.replace(lambda atom: values[position_of(atom)] if atom.kind == "index" else None)


class BaseMap:
    """What an `IndexMap` is made of, and all that its proofs and its packing read."""

    __slots__ = ("_names", "_outputs", "_separators")
    _names: tuple[str, ...]
    _outputs: tuple[Expr, ...]
    _separators: tuple[int, ...]

    @property
    def ndim(self) -> int:
        """How many indices the map takes."""
        return len(self._names)

    def _identity(self) -> object:
        return self.ndim, self._outputs, self._separators

    def __eq__(self, other: object) -> bool:
        return isinstance(other, BaseMap) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())


def division(atom: Atom) -> tuple[Expr, int] | None:
    """The operands of a quotient or remainder by a constant."""
    if atom.kind in ("div", "mod") and not atom.operands[1].terms:
        return atom.operands[0], atom.operands[1].constant
    return None


def bounds(expr: Expr, extents: Extents = ()) -> tuple[Any, Any]:
    """Numbers, perhaps infinite, that `expr` lies between. With no extents, inputs are free."""
    low = high = expr.constant
    for atom, factor in expr.terms.items():
        least, most = sorted(end * factor for end in _atom_bounds(atom, extents))
        low, high = low + least, high + most
    return low, high


def _atom_bounds(atom: Atom, extents: Extents) -> tuple[Any, Any]:
    if atom.kind == "index" and extents:
        return 0, extents[position_of(atom)] - 1
    if atom.kind == "min":
        lows, highs = zip(*(bounds(operand, extents) for operand in atom.operands))
        return min(lows), min(highs)
    if not (found := division(atom)):
        return (1 if atom.kind == "size" else -math.inf), math.inf
    (low, high), divisor = bounds(found[0], extents), found[1]
    first, last = (end // divisor if isinstance(end, int) else end for end in (low, high))
    if atom.kind == "div":
        return first, last
    return (low % divisor, high % divisor) if first == last else (0, divisor - 1)


def evaluate(expr: Expr, values: Mapping[Atom, Any]) -> Any:
    """`expr` on ints or on NumPy arrays, given the value of each leaf."""
    known = dict(values)

    def total(each: Expr) -> Any:
        parts = [known[atom] if k == 1 else known[atom] * k for atom, k in each.terms.items()]
        # Small arrays first, so that few additions run over the whole grid.
        return sum(sorted(parts, key=lambda part: getattr(part, "size", 1)), each.constant)

    for atom in expr.atoms:
        if atom not in known:
            a, b = map(total, atom.operands)
            known[atom] = a // b if atom.kind == "div" else a % b if atom.kind == "mod" else a * b
    return total(expr)


def _without_multiples(expr: Expr, number: int) -> Expr:
    terms = {atom: factor for atom, factor in expr.terms.items() if factor % number}
    return Expr(terms, expr.constant % number)


def _holds(whole: Expr, part: Expr) -> bool:
    return all(whole.terms.get(atom) == factor for atom, factor in part.terms.items())


def with_remainders(expr: Expr) -> Expr:
    """Write `x - x // c * c` as `x % c`, as MLIR does whenever it builds an affine expression."""
    for atom, factor in expr.terms.items():
        if atom.kind == "div" and (found := division(atom)) and factor % found[1] == 0:
            (dividend, divisor), count = found, -factor // found[1]
            if _holds(expr, dividend * count):
                zero = dividend % divisor - dividend + atom.expr * divisor
                return with_remainders(expr + zero * count)
    return expr


def with_inner_constant(expr: Expr) -> Expr:
    """Write `(n - 1) // 4 + 1` as `(n + 3) // 4`."""
    atom = (expr - expr.constant).atom
    if atom and atom.kind == "div" and (found := division(atom)) and found[0].constant:
        return (found[0] + expr.constant * found[1]) // found[1]
    return expr


class Simplifier:
    """Rewrites an expression to one that is equal within `extents`, or everywhere without them.

    A digit comes out as `x // 4 % 8`, however it was written.
    """

    def __init__(self, extents: Extents = ()) -> None:
        self._extents = extents
        self._done: dict[Atom | Expr, Expr] = {}

    def __call__(self, expr: Expr) -> Expr:
        if expr not in self._done:
            total = lift(expr.constant)
            for atom, factor in expr.terms.items():
                total += self._atom(atom) * factor
            self._done[expr] = self._joined(total)
        return self._done[expr]

    def _atom(self, atom: Atom) -> Expr:
        if not (found := division(atom)):
            return atom.expr
        if atom not in self._done:
            rule = self._quotient if atom.kind == "div" else self._remainder
            self._done[atom] = rule(self(found[0]), found[1])
        return self._done[atom]

    def _fixed_quotient(self, expr: Expr, divisor: int) -> int | None:
        low, high = bounds(expr, self._extents)
        is_fixed = high - low < divisor and low // divisor == high // divisor
        return low // divisor if is_fixed else None

    def _low_digit(self, expr: Expr, divisor: int) -> tuple[Expr, int, Expr] | None:
        """`expr` as `high * radix + low`, where the radix divides `divisor` and exceeds `low`."""
        for radix in sorted({math.gcd(k, divisor) for k in expr.terms.values()} - {1})[::-1]:
            low = _without_multiples(expr, radix)
            if (carry := self._fixed_quotient(low, radix)) is not None:
                low -= carry * radix
                return (expr - low) // radix, radix, low
        return None

    def _quotient(self, expr: Expr, divisor: int) -> Expr:
        rest = _without_multiples(expr, divisor)
        whole = (expr - rest) // divisor
        if (fixed := self._fixed_quotient(rest, divisor)) is not None:
            return whole + fixed
        if digit := self._low_digit(rest, divisor):
            return whole + self._quotient(digit[0], divisor // digit[1])
        atom = (rest - rest.constant).atom
        if atom and (found := division(atom)):
            inner, number = found
            if atom.kind == "div":
                return whole + self._quotient(inner + rest.constant * number, number * divisor)
            if number % divisor == 0 and rest.constant == 0:
                return whole + self._remainder(self._quotient(inner, divisor), number // divisor)
        return whole + rest // divisor

    def _remainder(self, expr: Expr, divisor: int) -> Expr:
        for atom, factor in expr.terms.items():
            if (
                atom.kind == "mod"
                and (found := division(atom))
                and found[1] * factor % divisor == 0
            ):
                return self._remainder(expr + (found[0] - atom.expr) * factor, divisor)
        terms = {
            atom: factor if -divisor < factor * 2 < 0 else factor % divisor
            for atom, factor in _without_multiples(expr, divisor).terms.items()
        }
        rest = Expr(terms, expr.constant % divisor)
        if (fixed := self._fixed_quotient(rest, divisor)) is not None:
            return rest - fixed * divisor
        if digit := self._low_digit(rest, divisor):
            high, radix, low = digit
            return self._remainder(high, divisor // radix) * radix + low
        return rest % divisor

    def _joined(self, expr: Expr) -> Expr:
        """Put neighbouring digits of one number together."""
        for atom, factor in expr.terms.items():
            if not (found := division(atom)):
                continue
            number, radix = found
            if atom.kind == "div":
                below = ZERO if factor % radix else self._remainder(number, radix)
                if below.terms and _holds(expr, below * (count := factor // radix)):
                    return self._joined(expr + (number - atom.expr * radix - below) * count)
                continue
            above, weight = self._quotient(number, radix), factor * radix
            if above.terms and _holds(expr, above * weight):
                return self._joined(expr + (number - above * radix - atom.expr) * factor)
            for other, k in expr.terms.items():
                size = found[1] if other.kind == "mod" and (found := division(other)) else 0
                if size and k == weight and self._remainder(above, size) == other.expr:
                    both = self._remainder(number, radix * size)
                    return self._joined(expr + (both - other.expr * radix - atom.expr) * factor)
        shorter = with_remainders(expr)
        return expr if shorter is expr else self(shorter)


def spell_tuple(items: Sequence[object]) -> str:
    texts = [spell(item) if isinstance(item, Expr) else str(item) for item in items]
    return f"({', '.join(texts)}{',' * (len(texts) == 1)})"
