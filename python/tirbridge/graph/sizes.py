"""Arithmetic on the symbolic sizes of a graph, and the equations between them."""

import math
from collections.abc import Iterable

from tirbridge.analysis.expr import ZERO, Atom, Expr, lift, lower_bound, maximum, minimum
from tirbridge.analysis.polynomials import divide, multiplied_out
from tirbridge.analysis.terms import ONE
from tirbridge.ir.constants import unused_name

# Producers write "to the end" as the greatest integer. No size comes near this.
_BEYOND_ANY_SIZE = 1 << 62


def symbol(name: str) -> Atom:
    return Atom("size", key=name, name=name, least=0)


def product(sizes: Iterable[Expr]) -> Expr:
    return multiplied_out(math.prod(sizes, start=ONE))


def is_size(expr: Expr) -> bool:
    """Whether it is the same throughout a call, and known at its start."""
    return not any(atom.kind in ("axis", "data") for atom in expr.atoms)


def is_natural(expr: Expr) -> bool:
    """Whether it is plain that `expr` is never negative."""
    if expr.constant >= _BEYOND_ANY_SIZE:
        return is_size(expr)
    counted = expr.replace(lambda atom: symbol(atom.name).expr if atom.kind == "axis" else None)
    return lower_bound(counted) >= 0


def smaller(left: Expr, right: Expr) -> Expr:
    if is_natural(right - left):
        return left
    return right if is_natural(left - right) else minimum(left, right)


def larger(left: Expr, right: Expr) -> Expr:
    if is_natural(right - left):
        return right
    return left if is_natural(left - right) else maximum(left, right)


def quotient(left: Expr, right: Expr) -> Expr:
    """It rounds down."""
    if right.terms and (parts := divide(left, right))[1] == ZERO:
        return parts[0]
    return left // right


def remainder(left: Expr, right: Expr) -> Expr:
    return ZERO if right.terms and divide(left, right)[1] == ZERO else left % right


def flag(size: Expr) -> Expr:
    """1 if `size` is at least 0, and otherwise 0."""
    if is_natural(size) or is_natural(-size - 1):
        return lift(int(is_natural(size)))
    return minimum(maximum(size + 1, ZERO), ONE)


class SizeEquations:
    """Expresses the sizes of some arguments by those of others, where the ops tie them."""

    def __init__(self) -> None:
        self.solved: dict[Atom, Expr] = {}
        self.unknowns: dict[Atom, None] = {}
        """The symbols that may be solved for. Later ones go first."""
        self._names: dict[tuple[int, ...], str] = {}

    def name(self, place: tuple[int, ...], wanted: str) -> str:
        """One that no other argument or dimension has."""
        if place not in self._names:
            self._names[place] = unused_name(wanted, set(self._names.values()))
        return self._names[place]

    def unknown(self, place: tuple[int, ...], name: str) -> Expr:
        self.unknowns[atom := symbol(self.name(place, name))] = None
        return self.resolve(atom.expr)

    def resolve(self, size: Expr) -> Expr:
        return multiplied_out(size.replace(self.solved.get))

    def solve(self, difference: Expr) -> bool:
        """Make `difference` 0 by giving up one symbol, if that can be done."""
        for atom in reversed(self.unknowns):
            factor = difference.terms.get(atom, 0)
            value = atom.expr - difference * factor
            if abs(factor) == 1 and atom not in value.atoms and not is_natural(-value - 1):
                self.solved[atom] = value
                self.solved = {key: self.resolve(each) for key, each in self.solved.items()}
                return True
        return False
