"""What a map does to a shape: its extents, whether it is injective, its inverse and its padding.

A map has no symbols, so one that works for every size works on an axis without end. That is how
a symbolic extent is treated, except in the new shape and the padding. isl is imported only once
the structure of a map has failed to answer.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache

from tirbridge.analysis.expr import ZERO, Atom, Expr, at_most, less, lift, spell, within
from tirbridge.errors import LayoutError
from tirbridge.layout import digits
from tirbridge.layout.algebra import (
    BaseMap,
    Extents,
    Simplifier,
    bounds,
    division,
    position_of,
    positions_in,
    spell_tuple,
    substitute,
    variable,
    with_inner_constant,
)
from tirbridge.layout.index import count_of
from tirbridge.layout.inversion import Inversion, unwind

# Past this many, isl takes too long over which tests of the padding follow from the others.
_MOST_ATOMS = 48


def extents_of(shape: Sequence[Expr]) -> Extents:
    """An empty axis counts as one element, so that a map means the same on an empty array."""
    return tuple(max(bounds(extent)[1], 1) for extent in shape)


def _check_shape(index_map: BaseMap, shape: Sequence[Expr]) -> Extents:
    if len(shape) != index_map.ndim:
        takes = count_of(index_map.ndim)
        raise LayoutError(f"the map takes {takes}, but the shape has {len(shape)}")
    if any(bounds(extent)[1] < 0 for extent in shape):
        raise LayoutError(f"the shape {spell_tuple(shape)} has a negative extent")
    return extents_of(shape)


def _image(index_map: BaseMap, point: Sequence[int]) -> str:
    values = [lift(index) for index in point]
    return spell_tuple([substitute(output, values) for output in index_map._outputs])


def mapped_shape(
    index_map: BaseMap, shape: Sequence[Expr], symbolic: Sequence[int] = ()
) -> list[Expr]:
    """The shape that holds every output. `--tir-apply-layout-transforms` has the same rule.

    The `symbolic` axes get the room that a kernel leaves when it knows their sizes only by name.
    """
    extents, result = _check_shape(index_map, shape), []
    for output in index_map._outputs:
        if bounds(output, extents)[0] < 0:
            from tirbridge.layout import isl_queries

            if (point := isl_queries.find_negative(output, extents)) is not None:
                raise LayoutError(
                    f"`{spell(output, index_map._names):.120}` is negative on the shape "
                    f"{spell_tuple(shape)}: {spell_tuple(point)} goes to {_image(index_map, point)}"
                )
        if all(shape[axis].number and axis not in symbolic for axis in positions_in(output)):
            result.append(lift(_maximum(output, extents) + 1))
        else:
            extent = with_inner_constant(_interval_end(output, shape, 1) + 1)
            result.append(extent if extent.terms else lift(max(extent.constant, 0)))
    return result


def _interval_end(expr: Expr, shape: Sequence[Expr], side: int) -> Expr:
    """The upper bound of `expr` for a positive `side`, and its lower bound for a negative one."""
    total = lift(expr.constant)
    for atom, factor in expr.terms.items():
        if atom.kind == "div":
            total += (
                _interval_end(atom.operands[0], shape, side * factor) // atom.operands[1] * factor
            )
        elif side * factor > 0:
            limit = atom.operands[1] if atom.kind == "mod" else shape[position_of(atom)]
            total += (limit - 1) * factor
    return total


def _outside_remainders(expr: Expr) -> Iterator[int]:
    for atom in expr.terms:
        if atom.kind == "div":
            yield from _outside_remainders(atom.operands[0])
        elif atom.kind == "index":
            yield position_of(atom)


@lru_cache(maxsize=1024)
def _maximum(output: Expr, extents: Extents) -> int:
    bounded = set(_outside_remainders(output))
    extents = tuple(n if axis in bounded else math.inf for axis, n in enumerate(extents))
    if _reaches_bounds(output, extents):
        return int(bounds(output, extents)[1])
    if (largest := digits.find_maximum(output, extents)) is not None:
        return largest
    from tirbridge.layout import isl_queries

    return isl_queries.find_maximum(output, extents)


def _are_independent(expr: Expr) -> bool:
    return sum(len(positions_in(atom.expr)) for atom in expr.terms) == len(positions_in(expr))


def _reaches_bounds(expr: Expr, extents: Extents) -> bool:
    """Whether interval arithmetic is sure to be exact."""
    return _are_independent(expr) and all(
        _reaches_bounds(found[0], extents) if atom.kind == "div" else _cycles(*found, extents)
        for atom in expr.terms
        if (found := division(atom))
    )


def _cycles(expr: Expr, modulus: int, extents: Extents) -> bool:
    """Whether `expr` is sure to leave every remainder."""

    def takes_all(atom: Atom, count: int) -> bool:
        if not (found := division(atom)):
            return bool(extents[position_of(atom)] >= count)
        if atom.kind == "div":
            return _cycles(found[0], count * found[1], extents)
        return found[1] >= count and _cycles(*found, extents)

    return _are_independent(expr) and any(
        math.gcd(factor, modulus) == 1 and takes_all(atom, modulus)
        for atom, factor in expr.terms.items()
    )


_unwind = lru_cache(maxsize=256)(unwind)


def check_injective(index_map: BaseMap, shape: Sequence[Expr]) -> None:
    """Refuse a map that sends two elements to one place, whatever the symbolic sizes are."""
    extents = _check_shape(index_map, shape)
    if _unwind(index_map._outputs, extents) is not None:
        return
    if pair := _find_collision(index_map._outputs, extents):
        raise LayoutError(
            f"the map is not injective on the shape {spell_tuple(shape)}: {spell_tuple(pair[0])} "
            f"and {spell_tuple(pair[1])} both go to {_image(index_map, pair[0])}"
        )


def _find_collision(outputs: Sequence[Expr], extents: Extents) -> list[list[int]] | None:
    seen: dict[tuple[int, ...], list[int]] = {}
    for point in digits.unit_points(outputs, extents):
        place = tuple(digits.value_at(output, point) for output in outputs)
        if seen.setdefault(place, point) != point:
            return [seen[place], point]
    from tirbridge.layout import isl_queries

    return isl_queries.find_collision(outputs, extents)


def find_difference(
    left: Sequence[Expr], right: Sequence[Expr], extents: Extents
) -> list[int] | None:
    """A point at which two lists of outputs differ."""
    simplify = Simplifier(extents)
    for difference in map(simplify, map(Expr.__sub__, left, right)):
        if difference != ZERO:
            for unit in digits.unit_points([difference], extents):
                if digits.value_at(difference, unit):
                    return unit
            from tirbridge.layout import isl_queries

            if (point := isl_queries.find_nonzero(difference, extents)) is not None:
                return point
    return None


def find_inverse(
    index_map: BaseMap, shape: Sequence[Expr], new_shape: Sequence[Expr], given: BaseMap | None
) -> Inverse:
    """The inverse of a map that is injective on `shape`. One that is `given` is checked."""
    outputs, extents = index_map._outputs, extents_of(shape)
    if given is not None:
        back = [substitute(each, outputs) for each in given._outputs]
        identity = [variable(axis).expr for axis in range(len(shape))]
        if (point := find_difference(back, identity, extents)) is not None:
            returned = [substitute(each, [lift(index) for index in point]) for each in back]
            raise LayoutError(
                f"`inverse_index_map` is not the inverse: {spell_tuple(point)} goes to "
                f"{_image(index_map, point)}, and comes back as {spell_tuple(returned)}"
            )
        return Inverse(outputs, Inversion(given._outputs), shape, new_shape)
    if (found := _unwind(outputs, extents)) is None:
        from tirbridge.layout import isl_queries

        found = Inversion(isl_queries.solve(outputs, extents))
    simplify = Simplifier(extents_of(new_shape))
    indices = [_arranged(simplify(each)) for each in found.indices]
    return Inverse(outputs, Inversion(indices, found.facts), shape, new_shape)


def _arranged(expr: Expr) -> Expr:
    """The largest factors first."""
    terms = sorted(expr.terms.items(), key=lambda term: -abs(term[1]))
    return with_inner_constant(Expr(dict(terms), expr.constant))


class Inverse:
    """From a place in the new shape back to the element that lies there."""

    def __init__(
        self,
        forward: Sequence[Expr],
        backward: Inversion,
        shape: Sequence[Expr],
        new_shape: Sequence[Expr],
    ) -> None:
        self._forward, (self._backward, self._facts) = forward, backward
        self.shape, self.new_shape = list(shape), list(new_shape)

    def indices(self, new: Sequence[Expr]) -> list[Expr]:
        """The element at `new`. On padding, these indices mean nothing."""
        return [substitute(each, new) for each in self._backward]

    @property
    def padded(self) -> bool:
        """Whether some place may hold no element."""
        sizes = self._sizes()
        return bool(self._tests) if sizes is None else sizes[0] != sizes[1]

    def holds_data(self, new: Sequence[Expr]) -> list[tuple[Expr, Expr]]:
        """Pairs such that `new` holds an element exactly if each left side is at most its right."""
        pairs = []
        for test in self._tests if self.padded else ():
            left = Expr({atom: -factor for atom, factor in test.terms.items() if factor < 0})
            if not left.terms:
                left = lift(-test.constant)
            pairs.append((substitute(left, new), substitute(test + left, new)))
        return pairs

    def _sizes(self) -> list[int] | None:
        both = self.shape, self.new_shape
        if any(extent.terms for shape in both for extent in shape):
            return None
        return [math.prod(extent.constant for extent in shape) for shape in both]

    @cached_property
    def _tests(self) -> list[Expr]:
        """Expressions of which one is negative exactly on padding."""
        extents = extents_of(self.new_shape)
        simplify, tests = Simplifier(extents), []
        for index, extent in zip(self._backward, self.shape):
            tests += [index, extent - 1 - index]
        for axis, output in enumerate(self._forward):
            gap = simplify(substitute(output, self._backward) - variable(axis).expr)
            tests += [gap, -gap]
        tests += map(simplify, self._facts)
        tests = [_reduced(test) for test in tests if bounds(test, extents)[0] < 0]
        tests = list(dict.fromkeys(tests))
        is_small = len({atom for test in tests for atom in test.atoms}) <= _MOST_ATOMS
        return self._without_implied(tests) if tests and is_small else tests

    def _without_implied(self, tests: list[Expr]) -> list[Expr]:
        from tirbridge.analysis.solver import is_possible
        from tirbridge.layout.isl_queries import QUICK, asking

        box = [within(variable(axis).expr, 0, n) for axis, n in enumerate(self.new_shape)]
        sizes = [atom.expr for n in self.shape for atom in n.atoms if atom.kind == "size"]
        facts = [at_most(1, size) for size in (*self.shape, *sizes) if size.terms]
        # A test that isl cannot settle stays, which is never wrong, and so do those after it.
        with suppress(LayoutError), asking("where the padding is", QUICK):
            for test in sorted(tests, key=lambda each: len(each.atoms))[::-1]:
                others = [at_most(0, each) for each in tests if each is not test]
                if not is_possible([*box, *facts, *others, less(test, 0)], []):
                    tests.remove(test)
        return tests


def _reduced(test: Expr) -> Expr:
    """`test >= 0` with no common factor, and `x // 4 < 3` as `x < 12`."""
    if common := math.gcd(*test.terms.values()):
        test //= common
    if len(test.terms) == 1:
        ((atom, factor),) = test.terms.items()
        if atom.kind == "div" and (found := division(atom)):
            return _reduced(
                found[0] * factor + (test.constant + (factor < 0)) * found[1] - (factor < 0)
            )
    return test
