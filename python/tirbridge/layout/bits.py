"""Bitwise operators as quasi-affine expressions, where one operand has a known width."""

import re

from tirbridge.analysis.expr import ZERO, Expr, spell
from tirbridge.errors import LayoutError
from tirbridge.layout.algebra import Simplifier, bounds


def _possible_bits(expr: Expr) -> int:
    """A mask of the bits that `expr` may set. It is negative if they do not end."""
    if not expr.terms:
        return expr.constant
    low, high = bounds(expr)
    lowest = expr.content & -expr.content
    return -lowest & (2 ** high.bit_length() - 1 if low >= 0 and isinstance(high, int) else -1)


def _keep(expr: Expr, mask: int) -> Expr:
    """`expr & mask`, as a sum with a term for each run of ones."""
    width = (~mask if mask < 0 else mask).bit_length()
    total = expr // 2**width * 2**width if mask < 0 else ZERO
    for run in re.finditer("1+", f"{mask % 2**width:b}"[::-1]):
        total += expr // 2 ** run.start() % 2 ** len(run[0]) * 2 ** run.start()
    return total


def bitwise(symbol: str, left: Expr, right: Expr) -> Expr:
    """`left & right`, `left | right` or `left ^ right`."""
    simplify = Simplifier()
    if symbol == "&" and not (left.terms and right.terms):
        number, mask = (right, left) if right.terms else (left, right)
        return _simplify_terms(_keep(number, mask.constant), simplify)
    if symbol == "^" and any(not each.terms and each.constant < 0 for each in (left, right)):
        number, mask = (right, left) if right.terms else (left, right)
        return -bitwise(symbol, number, -mask - 1) - 1
    if symbol == "|" and any(not each.terms and each.constant < 0 for each in (left, right)):
        return -bitwise("&", -left - 1, -right - 1) - 1
    shared = _possible_bits(left) & _possible_bits(right)
    if shared < 0:
        raise LayoutError(
            f"`{symbol}` of `{spell(left)}` and `{spell(right)}` needs one side of known width, "
            f"as in `j {symbol} (i % 8)`"
        )
    total = ZERO
    if symbol != "&":
        for side in (left, right):
            if _possible_bits(side) & ~shared:
                total += _keep(side, ~shared)
    for weight in (2**at for at in reversed(range(shared.bit_length())) if shared >> at & 1):
        both = left // weight % 2 + right // weight % 2
        total += (both % 2 if symbol == "^" else (both + (symbol == "|")) // 2) * weight
    return _simplify_terms(total, simplify)


def _simplify_terms(expr: Expr, simplify: Simplifier) -> Expr:
    return sum((simplify(atom.expr) * k for atom, k in expr.terms.items()), ZERO) + expr.constant
