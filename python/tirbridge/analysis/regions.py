"""The sets of elements and iterations that run within one run of a body, as isl sets.

What cannot be said exactly is said twice: the set that *may* be touched, and the smaller one that
*must* be. Values that are fixed for the whole run are isl's parameters.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

import islpy as isl
from mlir import ir

from tirbridge.analysis.accesses import Access, Analysis, Site, UndecidedError, home_of
from tirbridge.analysis.boxes import PARAM, SET
from tirbridge.analysis.expr import (
    COMPUTED,
    FALSE,
    TRUE,
    Atom,
    Condition,
    Expr,
    all_of,
    any_of,
    at_most,
    equal,
    lift,
    lower_bound,
    within,
)
from tirbridge.analysis.isl_encoding import (
    ConstraintSystem,
    Names,
    Space,
    close,
    relevant,
    remembered,
    to_map,
)
from tirbridge.analysis.untile import Dimension, PointSet, untile
from tirbridge.ir.structure import is_argument, name_of, owner_of

# A product with a loop of at most this extent is spelled out case by case.
_MOST_CASES = 16


def union(relations: Iterable[isl.Map]) -> isl.Map:
    return reduce(isl.Map.union, relations).coalesce()


class _Relation(NamedTuple):
    formula: ConstraintSystem
    inputs: int
    hidden: int
    """How many of its coordinates, the last ones, may have any value."""
    parameters: tuple[str, ...]

    def to_map(self) -> isl.Map:
        points = self.formula.to_set()
        points = points.project_out(SET, points.dim(SET) - self.hidden, self.hidden)
        for at, name in enumerate(self.parameters):
            points = points.set_dim_name(PARAM, at, name)
        return to_map(points, self.inputs)


@remembered
def _read_context(context: _Relation) -> isl.Map:
    return context.to_map().coalesce()


@remembered
def _read_map(relation: _Relation, context: _Relation) -> isl.Map:
    return relation.to_map().intersect_params(_read_context(context).params()).coalesce()


class RegionModel:
    """Describe the nests with `nest` and `touches`, pass them to `prepare`, then ask `relation`.

    With `before`, an op of the frame's body, only values that code in front of that op can use
    are parameters, so that any result can be turned into code there.
    """

    def __init__(
        self,
        analysis: Analysis,
        frame: Site,
        before: ir.OpView | None = None,
        team: Collection[ir.OpView] = (),
    ) -> None:
        self.analysis = analysis
        self.frame = frame
        self.names = Names()
        self._before, self._team = before, team
        self._axes: dict[Atom, Dimension] = {}
        self._fixed: dict[Atom, bool] = {}

    def _axes_of(self, loop: ir.OpView, role: str) -> Iterator[Dimension]:
        position = self.analysis.position(loop, 0)
        for variable, start, extent, step in self.analysis.ranges(loop):
            if extent is None and role == "ordered":
                raise UndecidedError(f"the iterations of `{name_of(loop)}` cannot be counted")
            size = extent if (start.number, step.number) == (0, 1) else None
            (atom,) = variable.terms
            yield Dimension(atom, role, position, size, size, loop in self._team)

    def nest(
        self,
        site: Site,
        indices: Sequence[Expr] = (),
        ordered: Collection[ir.OpView] = (),
        within_site: Site | None = None,
    ) -> PointSet:
        """The values of `indices` at `site`, for each iteration of the loops `ordered`.

        With `within_site`, what lies between the frame and that body is left out.
        """
        start = within_site or self.frame
        axes = [axis for loop in self.frame.loops for axis in self._axes_of(loop, "fixed")]
        for loop in site.loops[len(start.loops) :]:
            axes += self._axes_of(loop, "ordered" if loop in ordered else "hidden")
        axes += [Dimension(lane, "hidden", 0, size, size) for lane, size in site.lanes]
        return PointSet(tuple(axes), all_of(site.conditions[len(start.bodies) :]), tuple(indices))

    def touches(
        self, access: Access, ordered: Collection[ir.OpView] = (), within_site: Site | None = None
    ) -> PointSet:
        """The elements that `access` touches."""
        nest = self.nest(access.site, access.indices, ordered, within_site)
        return replace(nest, shape=tuple(self.analysis.reader.shape(access.buffer)))

    def _regroup(self, nests: list[PointSet]) -> list[PointSet]:
        return untile(nests)

    def prepare(self, nests: Sequence[PointSet]) -> list[PointSet]:
        """Untile `nests` together, and settle the parameters."""
        around = replace(self.nest(self.frame), condition=all_of(self.frame.conditions))
        around, *prepared = self._regroup([around, *nests])
        self._axes = {axis.atom: axis for nest in [around, *prepared] for axis in nest.axes}
        atoms = [atom for nest in [around, *prepared] for atom in nest.atoms()]
        facts = relevant(self.analysis.facts, atoms)
        definitions = close(atoms + [atom for fact in facts for atom in fact.atoms])
        self.parameters = [atom for atom in definitions if self.is_fixed(atom)]
        self._parameter_names = tuple(map(self.names.__getitem__, self.parameters))
        known = [_possible(around.condition), *facts]
        for atom in self.parameters:
            known.append(self._cases(atom) or definitions[atom])
            if atom.kind == "mul" and (least := lower_bound(atom.expr)) >= 0:
                known.append(at_most(int(least), atom.expr))
        self._context = self._quantify(all_of(known))
        self.context = _read_context(self._context).params()
        return prepared

    def is_fixed(self, atom: Atom) -> bool:
        if atom not in self._fixed:
            self._fixed[atom] = self._decide_fixed(atom)
        return self._fixed[atom]

    def _decide_fixed(self, atom: Atom) -> bool:
        if atom in self._axes:
            return self._axes[atom].role == "fixed"
        if atom.kind == "axis" or not all(map(self.is_fixed, atom.atoms[:-1])):
            return False
        if atom.kind in (*COMPUTED, "size") or (atom.kind == "load" and self._before is None):
            return True
        if atom.source is None:
            return False
        home = home_of(atom.source)
        if self._before is None or home != self.frame.body or is_argument(atom.source):
            return home in self.frame.bodies
        return bool(owner_of(atom.source).operation.is_before_in_block(self._before.operation))

    def _cases(self, atom: Atom) -> Condition | None:
        """The definition of a product of a short loop."""
        if atom.kind != "mul":
            return None
        for counter, factor in (atom.operands, atom.operands[::-1]):
            extent = self._axes[counter.atom].extent if counter.atom in self._axes else None
            count = extent.number if extent else None
            if count is not None and count <= _MOST_CASES:
                return any_of(
                    all_of([equal(counter, at), equal(atom.expr, factor * at)])
                    for at in range(count)
                )
        return None

    def _is_exact(self, atom: Atom, inputs: Collection[Atom]) -> bool:
        """Whether isl knows the value of `atom` from the parameters and the axes."""

        def is_given(each: Atom) -> bool:
            return self.is_fixed(each) or each in self._axes or each in inputs

        def is_affine(each: Atom) -> bool:
            if each.kind in ("div", "mod"):
                return each.operands[1].number is not None
            return each.kind in ("min", "max", "select") or self._cases(each) is not None

        return is_given(atom) or all(is_given(each) or is_affine(each) for each in atom.atoms)

    def is_exact(self, nest: PointSet, inputs: Collection[Atom] = ()) -> bool:
        return all(self._is_exact(atom, inputs) for atom in nest.atoms())

    def _certain(self, condition: Condition, inputs: Collection[Atom]) -> Condition:
        if condition.kind in ("ge", "eq"):
            return condition if all(self._is_exact(a, inputs) for a in condition.atoms) else FALSE
        parts = (self._certain(part, inputs) for part in condition.parts)
        return any_of(parts) if condition.kind == "any" else all_of(parts)

    def _quantify(
        self, condition: Condition, inputs: Sequence[Atom] = (), outputs: Sequence[Atom] = ()
    ) -> _Relation:
        """`condition`, for some value of each atom that is none of these, nor a parameter."""
        definitions, outer = close(condition.atoms), {*self.parameters, *inputs, *outputs}
        inner = [atom for atom in definitions if atom not in outer]
        known = (self._cases(atom) or definitions[atom] for atom in inner)
        formula = Space([*inputs, *outputs, *inner], self.parameters).encode(
            all_of([condition, *known])
        )
        return _Relation(formula, len(inputs), len(inner), self._parameter_names)

    def relation(
        self, nest: PointSet, must: bool = False, inputs: Sequence[Atom] | None = None
    ) -> isl.Map:
        """From the ordered axes of a prepared nest, or from `inputs`, to its indices."""
        if inputs is None:
            inputs = [axis.atom for axis in nest.axes if axis.role == "ordered"]
        outputs = [Atom("axis", key=at) for at in range(len(nest.indices))]
        body = all_of([*map(equal, (atom.expr for atom in outputs), nest.indices), nest.condition])
        body = self._certain(body, [*inputs, *outputs]) if must else _possible(body)
        inside = (
            within(atom.expr, 0, size if self._all_fixed(size) else lift(1 << 62))
            for atom, size in zip(outputs, nest.shape)
        )
        return _read_map(self._quantify(all_of([body, *inside]), inputs, outputs), self._context)

    def _all_fixed(self, expr: Expr) -> bool:
        return all(map(self.is_fixed, expr.atoms))

    def bounds(self, shape: Sequence[Expr]) -> isl.Set:
        """Every point of a shape that a prepared nest had."""
        point = [Atom("axis", key=("point", at)) for at in range(len(shape))]
        nest = PointSet((), TRUE, tuple(atom.expr for atom in point), tuple(shape))
        return self.relation(nest, inputs=point).range()

    def elements(self, nests: Sequence[PointSet], must: bool = False) -> isl.Set:
        """All the points of some prepared nests."""
        return union(self.relation(nest, must, []) for nest in nests).range()


def _possible(condition: Condition) -> Condition:
    if condition.kind in ("ge", "eq"):
        return condition
    if condition.kind == "unsure":
        return TRUE
    return (all_of if condition.kind == "all" else any_of)(map(_possible, condition.parts))
