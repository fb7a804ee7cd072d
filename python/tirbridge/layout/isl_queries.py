"""What is asked of isl about a map, where its structure does not give the answer."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import pairwise, product

import islpy as isl

from tirbridge.analysis.expr import ZERO, Condition, Expr, lift
from tirbridge.analysis.isl_encoding import BUDGET, budget, is_from_isl, isl_context
from tirbridge.errors import LayoutError
from tirbridge.layout.algebra import Extents, Simplifier, division, evaluate, position_of, variable

_SET = isl.dim_type.set
# Solving for an inverse has far slower operations than deciding a question has.
QUICK, _PATIENT = BUDGET // 60, BUDGET // 6
_LARGEST_TABLE = 1024
_FEW_DIVISIONS = 16


@contextmanager
def asking(question: str, operations: int = BUDGET) -> Iterator[None]:
    """A budget of its own, after which that of a surrounding schedule step applies again."""
    outer = isl_context().get_max_operations()
    try:
        with budget():
            isl_context().set_max_operations(operations)
            try:
                yield
            except (isl.Error, TypeError) as error:
                if not is_from_isl(error):
                    raise
                cause = f"isl did not settle it within {operations:,} operations"
                raise LayoutError(f"cannot tell {question}: {cause}") from None
    finally:
        isl_context().set_max_operations(outer)


def _allowance(*exprs: Expr) -> int:
    """An operation takes time in the square of the number of divisions, so many get fewer."""
    divisions = len({atom for expr in exprs for atom in expr.atoms if atom.operands})
    return max(QUICK, BUDGET * _FEW_DIVISIONS**2 // max(divisions, _FEW_DIVISIONS) ** 2)


def _text(expr: Expr) -> str:
    text = str(expr.constant)
    for atom, factor in expr.terms.items():
        if found := division(atom):
            form = "floor(({}) / {})" if atom.kind == "div" else "(({}) mod {})"
            term = form.format(_text(found[0]), found[1])
        else:
            term = f"x{position_of(atom)}"
        text += f" {factor:+} * {term}"
    return text


def _tuple(rank: int) -> str:
    return f"[{', '.join(f'x{at}' for at in range(rank))}]"


def _box(extents: Extents) -> isl.Set:
    limits = [f"0 <= x{at}" + f" < {n}" * (n != math.inf) for at, n in enumerate(extents)]
    return isl.Set(f"{{ {_tuple(len(extents))} : {' and '.join(limits)} }}", isl_context())


def _function(expr: Expr, rank: int) -> isl.Aff:
    return isl.Aff(f"{{ {_tuple(rank)} -> [({_text(expr)})] }}", isl_context())


def _relation(outputs: Sequence[Expr], extents: Extents) -> isl.Map:
    results = ", ".join(f"({_text(output)})" for output in outputs)
    whole = isl.Map(f"{{ {_tuple(len(extents))} -> [{results}] }}", isl_context())
    return whole.intersect_domain(_box(extents))


def _first(points: isl.Set) -> list[int] | None:
    """The first of `points` in dictionary order. isl's `lexmin` takes far longer."""
    if points.is_empty():
        return None
    found = []
    for axis in range(points.dim(_SET)):
        least = points.dim_min_val(axis)
        points = points.fix_val(_SET, axis, least)
        found.append(least.to_python())
    return found


def find_maximum(expr: Expr, extents: Extents) -> int:
    with asking("the extent of an output", _allowance(expr)):
        return int(_box(extents).max_val(_function(expr, len(extents))).to_python())


def find_negative(expr: Expr, extents: Extents) -> list[int] | None:
    with asking("whether an output is negative", _allowance(expr)):
        below = _function(expr, len(extents)).neg_basic_set()
        return _first(_box(extents).intersect(isl.Set.from_basic_set(below)))


def find_nonzero(expr: Expr, extents: Extents) -> list[int] | None:
    found = find_negative(expr, extents)
    return find_negative(-expr, extents) if found is None else found


def find_collision(outputs: Sequence[Expr], extents: Extents) -> list[list[int]] | None:
    with asking("whether the map is injective", _allowance(*outputs)):
        forward = _relation(outputs, extents)
        pairs = forward.apply_range(forward.reverse())
        found = _first(pairs.intersect(isl.Map.lex_lt(forward.domain().get_space())).wrap())
    return None if found is None else [found[: len(extents)], found[len(extents) :]]


def solve(outputs: Sequence[Expr], extents: Extents) -> list[Expr]:
    """The inverse of an injective map, which is right at least on the map's image."""
    question = "the inverse of the map"
    with suppress(LayoutError), asking(question, QUICK):
        loose = list(extents)
        for axis in range(len(loose)):
            trial = (*loose[:axis], math.inf, *loose[axis + 1 :])
            if extents[axis] != 1 and _relation(outputs, trial).is_injective():
                loose[axis] = math.inf
        return _solve_on(outputs, tuple(loose), extents)
    if math.prod(extents) <= _LARGEST_TABLE:
        return _tabulate(outputs, extents)
    with asking(question, _PATIENT):
        return _solve_on(outputs, extents, extents)


def _solve_on(outputs: Sequence[Expr], domain: Extents, extents: Extents) -> list[Expr]:
    solution = _relation(outputs, domain).reverse().lexmin_pw_multi_aff()
    flattener = _Flattener(_relation(outputs, extents).range(), len(outputs))
    return [flattener.flatten(solution.get_pw_aff(axis)) for axis in range(len(extents))]


def _tabulate(outputs: Sequence[Expr], extents: Extents) -> list[Expr]:
    """An inverse with no structure at all: a staircase, with a step at each element's place."""
    inputs = [variable(at) for at in range(len(extents))]
    images = {
        point: [evaluate(output, dict(zip(inputs, point))) for output in outputs]
        for point in product(*map(range, extents))
    }
    flat, places, size = ZERO, dict.fromkeys(images, 0), 1
    for axis, column in enumerate(zip(*images.values())):
        extent = max(column) + 1
        flat, size = flat * extent + variable(axis).expr, size * extent
        places = {point: place * extent + images[point][axis] for point, place in places.items()}
    points = sorted(places, key=places.__getitem__)
    result = [lift(index) for index in points[0]]
    for before, point in pairwise(points):
        step = (flat + size - places[point]) // size
        result = [total + step * (b - a) for total, a, b in zip(result, before, point)]
    return result


class _Flattener:
    """Turns a function by cases into one expression that agrees with it on `points`."""

    def __init__(self, points: isl.Set, rank: int) -> None:
        # The decoder is the only part of this file that needs MLIR.
        from tirbridge.analysis.boxes import Decoder

        self._points, self._rank = points, rank
        self._inputs = [variable(at).expr for at in range(rank)]
        self._decoder, self._simplify = Decoder({}), Simplifier()

    def flatten(self, function: isl.PwAff) -> Expr:
        cases = [
            (where, self._simplify(self._decoder.expr(value, self._inputs)))
            for where, value in function.coalesce().get_pieces()
            if not where.is_disjoint(self._points)
        ]
        (_, result), *others = cases
        base = result
        for where, value in others:
            low, high = self._bounds(value - base, self._points.intersect(where))
            if (low, high) != (0, 0):
                test = self._decoder.condition(where.gist(self._points), self._inputs)
                result += self._times(self._indicator(test), value - base - low, high - low)
                result += self._indicator(test) * low
        return self._simplify(result)

    def _bounds(self, expr: Expr, points: isl.Set) -> tuple[int, int]:
        function = _function(expr, self._rank)
        low, high = points.min_val(function), points.max_val(function)
        if not (low.is_int() and high.is_int()):
            raise LayoutError("the inverse of the map has cases that need constant extents")
        return low.to_python(), high.to_python()

    def _indicator(self, test: Condition) -> Expr:
        """1 where `test` holds, and 0 elsewhere."""
        if test.kind in ("all", "any"):
            total, count = sum(map(self._indicator, test.parts), ZERO), len(test.parts)
            if not count:
                return ZERO + (test.kind == "all")
            return (total if test.kind == "all" else total + count - 1) // count
        low, high = self._bounds(test.expr, self._points)
        width = max(-low, high) + 1
        above, below = ((side + width) // width for side in (test.expr, -test.expr))
        if test.kind == "ge":
            return above
        return below if low >= 0 else above if high <= 0 else above + below - 1

    def _times(self, flag: Expr, value: Expr, largest: int) -> Expr:
        """`flag * value`, bit by bit, since a product is not affine."""
        weights = (2**at for at in range(largest.bit_length()))
        return sum(((value // weight % 2 + flag) // 2 * weight for weight in weights), ZERO)
