"""Turns an isl set into loop bounds and a predicate."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import islpy as isl

from tirbridge.analysis.accesses import UndecidedError
from tirbridge.analysis.expr import (
    Atom,
    Condition,
    Expr,
    all_of,
    any_of,
    compare,
    lift,
    select,
)

PARAM, SET, IN, DIV = isl.dim_type.param, isl.dim_type.set, isl.dim_type.in_, isl.dim_type.div
OUT = isl.dim_type.out
# Eliminating each may square the number of constraints, and no budget counts that work.
_MOST_DIVISIONS = 12


@dataclass(frozen=True)
class Box:
    """The points from `mins`, `extents` wide, at which `predicate` holds."""

    mins: list[Expr]
    extents: list[Expr]
    predicate: Callable[[Sequence[Expr]], Condition]
    whole: isl.Set
    """The box without its predicate."""


class Decoder:
    """Reads isl's expressions back, given the atom that each parameter stands for."""

    def __init__(self, names: Mapping[Atom, str]) -> None:
        self._names = names

    def _parameter(self, name: str) -> Expr:
        return next(atom.expr for atom, own in self._names.items() if own == name)

    def expr(self, aff: isl.Aff, point: Sequence[Expr] = ()) -> Expr:
        """`aff` at `point`, rounded down."""
        denominator = aff.get_denominator_val()
        whole = aff.scale_val(denominator)
        result = lift(whole.get_constant_val().to_python())
        variables: dict[isl.dim_type, Callable[[int], Expr]] = {
            PARAM: lambda at: self._parameter(aff.get_dim_name(PARAM, at)),
            IN: lambda at: point[at],
            DIV: lambda at: self.expr(aff.get_div(at), point),
        }
        for kind, variable in variables.items():
            for at in range(aff.dim(kind)):
                if factor := whole.get_coefficient_val(kind, at).to_python():
                    result += variable(at) * factor
        return _with_remainders(result) // int(denominator.to_python())

    def condition(self, points: isl.Set, point: Sequence[Expr] = ()) -> Condition:
        """Whether `point` is one of `points`."""
        return any_of(
            all_of(
                compare("eq" if each.is_equality() else "ge", self.expr(each.get_aff(), point))
                for each in piece.get_constraints()
                if not each.is_div_constraint()
            )
            for piece in points.compute_divs().get_basic_sets()
        )

    def cases(self, function: isl.PwAff, point: Sequence[Expr] = ()) -> Expr:
        """`function` at `point`. Its last piece also serves wherever it is undefined."""
        *pieces, (_, last) = function.get_pieces()
        result = self.expr(last, point)
        for domain, aff in pieces:
            result = select(self.condition(domain, point), self.expr(aff, point), result)
        return result


def _with_remainders(expr: Expr) -> Expr:
    """Write `x - x // c * c`, isl's only way to say it, as `x % c`."""
    for atom, factor in expr.terms.items():
        divisor = atom.operands[1].number if atom.kind == "div" else None
        if divisor and factor % divisor == 0:
            dividend, count = atom.operands[0], -factor // divisor
            shorter = expr + (dividend % divisor - dividend + atom.expr * divisor) * count
            if len(shorter.terms) < len(expr.terms):
                return _with_remainders(shorter)
    return expr


def _everywhere(function: isl.PwAff) -> isl.PwAff:
    """The function that `Decoder.cases` computes."""
    *pieces, (_, last) = function.get_pieces()
    result = isl.PwAff.from_aff(last)
    for domain, aff in pieces:
        result = result.subtract_domain(domain).union_add(isl.PwAff.alloc(domain, aff))
    return result


def _bounds(line: isl.Set) -> Iterator[isl.Aff]:
    """Expressions of the parameters that bound a part of a one-dimensional set."""
    yield isl.Aff.zero_on_domain(isl.LocalSpace.from_space(line.get_space()))
    for piece in (each for each in line.get_basic_sets() if each.dim(DIV) <= _MOST_DIVISIONS):
        for loose in (piece.remove_divs(), piece.remove_divs_involving_dims(SET, 0, 1)):
            for constraint in loose.remove_unknown_divs().get_constraints():
                aff = constraint.get_aff()
                factor = aff.get_coefficient_val(IN, 0).to_python()
                rest = aff.set_coefficient_val(IN, 0, 0)
                if factor and not rest.involves_dims(IN, 0, 1):
                    exact = rest.scale_down_val(abs(factor)).floor()
                    yield exact.neg() if factor > 0 else exact


def _span(line: isl.Set, context: isl.Set, decoder: Decoder) -> tuple[Expr, Expr, isl.Set]:
    """The start and extent of a range around `line`, and that range. The extent is constant if
    it can be, since only such loops unroll and such buffers fit in registers."""
    x = isl.Aff.var_on_domain(isl.LocalSpace.from_space(line.get_space()), SET, 0)
    options = []
    for bound in {str(bound): bound for bound in _bounds(line)}.values():
        least, most = line.min_val(x - bound), line.max_val(x - bound)
        if least.is_int() and most.is_int():
            start = bound.add_constant_val(least)
            extent = (most - least).to_python() + 1
            options.append((extent, decoder.expr(start), start))
    if options:
        extent, first, start = min(options, key=lambda each: (each[0], len(each[1].atoms)))
        return first, lift(extent), x.ge_set(start) & x.lt_set(start + extent)

    ends = [end.gist_params(context).coalesce() for end in (line.dim_min(0), line.dim_max(0))]
    if any(end.involves_nan() or not line.is_bounded() for end in ends):
        raise UndecidedError("the analysis cannot bound the region")
    low, high = (_everywhere(end).insert_domain(line.get_space()) for end in ends)
    first, last = map(decoder.cases, ends)
    point = isl.PwAff.from_aff(x)
    return first, last - first + 1, point.ge_set(low) & point.le_set(high)


def enclose(points: isl.Set, context: isl.Set, decoder: Decoder) -> Box:
    """A box for `points`, which are not empty, where the parameters satisfy `context`."""
    rank = points.dim(SET)
    points = points.intersect_params(context)
    mins, extents, whole = [], [], isl.Set.universe(points.get_space())
    for axis in range(rank):
        line = points.project_out(SET, axis + 1, rank - axis - 1).project_out(SET, 0, axis)
        start, extent, span = _span(line.coalesce(), context, decoder)
        mins.append(start)
        extents.append(extent)
        whole &= span.insert_dims(SET, 0, axis).add_dims(SET, rank - axis - 1)
    return restrict(Box(mins, extents, lambda point: all_of([]), whole), points, context, decoder)


def restrict(box: Box, points: isl.Set, context: isl.Set, decoder: Decoder) -> Box:
    """`box`, with the predicate that leaves `points` of it."""
    known = box.whole.intersect_params(context)
    rest = points.intersect(known).coalesce()
    if rest.n_basic_set() > 1:
        # isl does not join pieces whose union is convex only over the integers.
        hull = isl.Set.from_basic_set(rest.unshifted_simple_hull())
        rest = hull if hull.intersect(known).is_subset(rest) else rest
    rest = isl.Set.universe(rest.get_space()) if known.is_subset(rest) else rest.gist(known)
    return Box(box.mins, box.extents, lambda point: decoder.condition(rest, point), box.whole)
