"""Expressions that are linear in the digits of their indices, as tiles and Morton orders are."""

import math
from collections.abc import Iterator, Sequence
from itertools import count, pairwise
from typing import NamedTuple

from tirbridge.analysis.expr import ZERO, Expr
from tirbridge.layout.algebra import (
    Extents,
    Simplifier,
    division,
    evaluate,
    position_of,
    substitute,
    variable,
)


class Digits(NamedTuple):
    """The digits of one index plus `shift`, the highest first."""

    shift: int
    weights: list[int]
    factors: list[int]
    """What one step of each digit adds to the expression."""

    def boxes(self, extent: int) -> Iterator[tuple[int, list[int]]]:
        """Runs of indices whose digits form a box: the first index, and each digit's count."""
        start, stop, weights = self.shift, self.shift + extent, self.weights
        while start < stop:
            level = next(at for at, w in enumerate(weights) if start % w == 0 and start + w <= stop)
            above = weights[level - 1] if level else 0
            end = min(stop, (start // above + 1) * above) if above else stop
            steps = (end - start) // weights[level]
            yield start - self.shift, [*[1] * level, steps, *_radices(weights[level:])]
            start += steps * weights[level]


def _radices(weights: Sequence[int]) -> list[int]:
    return [a // b for a, b in pairwise(weights)]


def _find_periods(expr: Expr, rank: int) -> list[dict[int, int]]:
    """For each axis, the periods with which `expr` treats it, and the shift that aligns each."""
    periods: list[dict[int, int]] = [{1: 0} for _ in range(rank)]
    for atom in expr.atoms:
        number, period = division(atom) or (ZERO, 1)
        while len(number.terms) == 1:
            ((inner, factor),) = number.terms.items()
            if factor < 0:
                number = -number - 1
            elif inner.kind == "div" and factor == 1 and (found := division(inner)):
                number, period = found[0] + number.constant * found[1], period * found[1]
            else:
                if inner.kind == "index" and factor == 1:
                    periods[position_of(inner)][period] = number.constant % period
                break
    return periods


def split(expr: Expr, rank: int) -> list[Digits] | None:
    """The digits of each index, if `expr` is linear in them."""
    indices, found = [], []
    extents: list[float] = []
    positions = count()
    for periods in _find_periods(expr, rank):
        weights = sorted(periods, reverse=True)
        if any(a % b for a, b in pairwise(weights)):
            return None
        shift, digits = periods[weights[0]], [variable(next(positions)) for _ in weights]
        indices.append(Expr(dict(zip(digits, weights)), -shift))
        extents += [math.inf, *_radices(weights)]
        found.append((shift, weights, digits))
    linear = Simplifier(tuple(extents))(substitute(expr, indices))
    if any(atom.operands for atom in linear.terms):
        return None
    return [
        Digits(shift, weights, [linear.terms.get(digit, 0) for digit in digits])
        for shift, weights, digits in found
    ]


def value_at(expr: Expr, point: Sequence[int]) -> int:
    return int(evaluate(expr, {variable(axis): index for axis, index in enumerate(point)}))


def find_maximum(expr: Expr, extents: Extents) -> int | None:
    """The largest value, if `expr` is linear in digits. It must repeat along an endless axis."""
    if (axes := split(expr, len(extents))) is None:
        return None
    best = [0] * len(axes)
    for axis, (digits, extent) in enumerate(zip(axes, extents)):
        rising = [weight * (factor > 0) for weight, factor in zip(digits.weights, digits.factors)]
        corners = []
        for first, counts in digits.boxes(digits.weights[0] if extent == math.inf else extent):
            best[axis] = first + sum(step * (n - 1) for step, n in zip(rising, counts))
            corners.append((value_at(expr, best), best[axis]))
        _, best[axis] = max(corners)
    return value_at(expr, best)


def unit_points(exprs: Sequence[Expr], extents: Extents) -> list[list[int]]:
    """The origin and each point with a single digit of 1 or 2, where a misplaced digit shows."""
    rank = len(extents)
    found = {
        (axis, index)
        for expr in exprs
        for axis, periods in enumerate(_find_periods(expr, rank))
        for period in periods
        for index in (period, 2 * period)
        if index < extents[axis]
    }
    return sorted([[0] * rank, *([w * (at == axis) for at in range(rank)] for axis, w in found)])
