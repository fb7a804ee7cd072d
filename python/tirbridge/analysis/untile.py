"""Undoes splits and fusions, so that isl sees the loops that they came from.

Two loops that appear only as `x * extent(y) + y` become one axis, and an axis that is divided by
`n` becomes its quotient and its remainder. Both changes are bijections that keep the order of
iterations. They remove most divisions, and the products that symbolic extents bring, which isl
cannot express at all.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from tirbridge.analysis.expr import (
    Atom,
    Condition,
    Expr,
    Replacement,
    all_of,
    any_of,
    at_most,
    compare,
    less,
    lift,
    lower_bound,
    within,
)


class Dimension(NamedTuple):
    """A loop, or what untiling made of loops."""

    atom: Atom
    role: str
    """`fixed` for the whole question, `ordered` to tell iterations apart, or `hidden`."""
    position: int = 0
    extent: Expr | None = None
    """Set if the axis takes exactly the values from 0 to below this."""
    core: Expr | None = None
    """The axis takes no value if this is not positive."""
    is_team: bool = False
    """Its iterations pool their needs, so it merges only with others that do."""


@dataclass(frozen=True)
class PointSet:
    """The points `indices`, for the values of `axes` at which `condition` holds."""

    axes: tuple[Dimension, ...]
    condition: Condition
    indices: tuple[Expr, ...] = ()
    shape: tuple[Expr, ...] = ()
    """If given, only the points within it count."""

    def atoms(self) -> Iterator[Atom]:
        yield from self.condition.atoms
        for expr in self.indices + self.shape:
            yield from expr.atoms

    def sums(self) -> Iterator[Expr]:
        yield from self.indices
        yield from (each.expr for each in self.condition.comparisons())
        yield from (e for atom in self.atoms() for e in atom.operands if isinstance(e, Expr))


def untile(nests: list[PointSet]) -> list[PointSet]:
    """The same points, over simpler axes. Nests that shared an axis still do."""
    while changed := next(filter(None, _changes(nests)), None):
        nests = changed
    return nests


def _changes(nests: list[PointSet]) -> Iterator[list[PointSet] | None]:
    tried: set[tuple[Dimension, Dimension]] = set()
    for nest in nests:
        axes = {axis.atom: axis for axis in nest.axes}
        for expr in nest.sums():
            for pair in _split_pairs(expr, axes):
                if pair not in tried:
                    tried.add(pair)
                    yield _merge(nests, *pair)
    for nest in nests:
        axes = {axis.atom: axis for axis in nest.axes}
        for atom in nest.atoms():
            if atom.kind in ("div", "mod") and atom.operands[0].atom in axes:
                yield _unfuse(nests, axes[atom.operands[0].atom], atom.operands[1])


def _split_pairs(expr: Expr, axes: dict[Atom, Dimension]) -> Iterator[tuple[Dimension, Dimension]]:
    if len(expr.terms) < 2:
        return
    present = [axes[atom] for atom in expr.atoms if atom in axes]
    for inner in present:
        if inner.extent is None or inner.atom not in expr.terms:
            continue
        stride = inner.extent * expr.terms[inner.atom]
        for outer in (each for each in present if each is not inner):
            if not stride.terms:
                is_pair = expr.terms.get(outer.atom) == stride.constant
            else:
                is_pair = (outer.atom.expr * stride).terms.items() <= expr.terms.items()
            if is_pair:
                yield outer, inner


def _new_axis(meaning: Expr) -> Atom:
    return Atom("axis", key=object(), source=meaning, name=str(meaning))


def _rewrite(
    nest: PointSet,
    old: list[Dimension],
    new: list[Dimension],
    bound: Callable[[Condition], Condition | None],
    replacement: Replacement,
) -> PointSet:
    """Put `new` where the first of `old` was. `bound` may rewrite a comparison by itself."""
    if old[0] not in nest.axes:
        return nest
    axes = [each for axis in nest.axes for each in (new if axis == old[0] else [axis])]
    return PointSet(
        tuple(axis for axis in axes if axis not in old),
        nest.condition.map(lambda each: bound(each) or each.replace(replacement)),
        tuple(index.replace(replacement) for index in nest.indices),
        tuple(size.replace(replacement) for size in nest.shape),
    )


def _merge(nests: list[PointSet], outer: Dimension, inner: Dimension) -> list[PointSet] | None:
    extent = inner.extent
    assert extent is not None
    if (outer.role, outer.is_team) != (inner.role, inner.is_team):
        return None
    for nest in nests:
        if (outer in nest.axes) != (inner in nest.axes):
            return None
        ordered = outer in nest.axes and outer.role == "ordered"
        if ordered and nest.axes.index(inner) != nest.axes.index(outer) + 1:
            return None

    x, y = outer.atom.expr, inner.atom.expr
    whole = _new_axis(x * extent + y)
    size = None if outer.extent is None else outer.extent * extent
    if size is not None and lower_bound(extent) < 0:
        size = None
    merged = outer._replace(atom=whole, extent=size, core=size and _unround(size))
    own_bounds = within(y, 0, extent).conjuncts

    def bound(each: Condition) -> Condition | None:
        if each in own_bounds:
            return less(0, extent)
        sign = each.expr.terms.get(outer.atom)
        if each.kind != "ge" or sign not in (1, -1) or inner.atom in each.atoms:
            return None
        rest = each.expr - x * sign
        if sign == 1:
            return at_most(-rest * extent, whole.expr)
        return less(whole.expr, (rest + 1) * extent)

    replacement = {inner.atom: whole.expr - x * extent}.get
    result = [_rewrite(nest, [outer, inner], [merged], bound, replacement) for nest in nests]
    gone = {outer.atom, inner.atom}
    extents = (axis.extent for nest in result for axis in nest.axes if axis.extent)
    if any(not gone.isdisjoint(each.atoms) for each in extents):
        return None
    return result if all(gone.isdisjoint(nest.atoms()) for nest in result) else None


def _unround(size: Expr) -> Expr:
    """What `size` is, before a ragged split rounded it up."""
    if len(size.terms) == 1 and not size.constant:
        ((atom, factor),) = size.terms.items()
        divisor = atom.operands[1].number if atom.kind == "div" else None
        if divisor and factor > 0 and factor % divisor == 0:
            return _unround((atom.operands[0] - (divisor - 1)) * (factor // divisor))
    return size


def _quotient(product: Expr, factor: Expr) -> Expr | None:
    """`product / factor`, if the division is exact by its form."""
    candidates = [lift(sign * product.content // factor.content) for sign in (1, -1)]
    for atom, count in product.terms.items():
        candidates += [
            side * (count // factor.content) for side in atom.operands if atom.kind == "mul"
        ]
    if factor.number is not None:
        candidates = [product // factor]
    return next((each for each in candidates if each * factor == product), None)


def _unfuse(nests: list[PointSet], axis: Dimension, divisor: Expr) -> list[PointSet] | None:
    if any(atom.kind in ("loop", "lane", "axis", "data") for atom in divisor.atoms):
        return None
    core = None if axis.core is None else _quotient(axis.core, divisor)
    if lower_bound(divisor) < (1 if core is None else 0):
        return None

    whole = axis.atom.expr
    q, r = _new_axis(whole // divisor), _new_axis(whole % divisor)
    extent = None if axis.extent is None else _quotient(axis.extent, divisor)
    new = [
        axis._replace(atom=q, extent=extent, core=core),
        axis._replace(atom=r, position=0, extent=divisor, core=divisor),
    ]
    parts = {
        Atom("div", (whole, divisor)): q.expr,
        Atom("mod", (whole, divisor)): r.expr,
        axis.atom: q.expr * divisor + r.expr,
    }
    remainder = within(r.expr, 0, divisor)

    def bound(each: Condition) -> Condition | None:
        if each == at_most(0, whole):
            return at_most(0, q.expr)
        if each == compare("eq", whole):
            return all_of([compare("eq", q.expr), compare("eq", r.expr)])
        limit = each.expr + whole + 1
        if each.kind != "ge" or axis.atom in limit.atoms:
            return None
        if (count := _quotient(limit, divisor)) is not None:
            return less(q.expr, count)
        if divisor.terms and (count := _quotient(_unround(limit), divisor)) is not None:
            return Condition("unsure", parts=(less(q.expr, count),))
        return None

    result = []
    for nest in nests:
        changed = _rewrite(nest, [axis], new, bound, parts.get)
        if changed is not nest:
            # The init of an empty reduction has one iteration, which the loop's bounds leave out.
            is_bounded = axis.role == "fixed" or at_most(0, whole) in nest.condition.conjuncts
            is_sure = is_bounded or lower_bound(divisor) >= 1
            inside = remainder if is_sure else any_of([remainder, compare("eq", r.expr)])
            changed = replace(changed, condition=all_of([changed.condition, inside]))
        result.append(changed)
    return result


def in_loop_terms(expr: Expr) -> Expr:
    """`expr` with each axis spelled out in the loops that it came from."""
    return expr.replace(lambda atom: in_loop_terms(atom.source) if atom.kind == "axis" else None)
