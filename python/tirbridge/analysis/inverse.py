"""Solves a subscript for the iterators of its block."""

from collections.abc import Callable, Sequence
from functools import cached_property

import islpy as isl
from mlir import ir

from tirbridge.analysis.accesses import Access, Analysis, Site, require_plain
from tirbridge.analysis.boxes import Decoder
from tirbridge.analysis.expr import Condition, Expr
from tirbridge.analysis.regions import RegionModel
from tirbridge.dialects import tir
from tirbridge.ir.structure import value_name


class SubscriptInverse:
    """From an element to the instance of `block` whose `access` touches it, in a run of `frame`.

    Results can be turned into code anywhere from `first` on. `others` are accesses that
    `test_for` may be asked about.
    """

    def __init__(
        self,
        block: tir.BlockOp,
        access: Access,
        frame: Site,
        first: ir.OpView,
        others: Sequence[Access] = (),
    ) -> None:
        require_plain([access, *others])
        analysis, local = access.analysis, Analysis(access.analysis.function, inside=block)
        (own,) = (each for each in local.accesses_in(block) if each.op == access.op)
        self._name = value_name(access.buffer)
        self._iterators = [atom for each in local.iterators(block) for atom in each.terms]
        plain = {index.atom: axis for axis, index in enumerate(own.indices)}
        self._axes = list(map(plain.get, self._iterators))
        self._model = model = RegionModel(analysis, frame, first)
        self._runs, self._touches, *nests = model.prepare(
            [
                model.nest(analysis.inside(block), analysis.iterators(block)),
                model.nest(own.site, own.indices, within_site=local.inside(block)),
                *map(model.touches, others),
            ]
        )
        self._others = dict(zip(others, nests))
        self._decoder = Decoder(model.names)

    @cached_property
    def _relation(self) -> isl.Map:
        forward = self._model.relation(self._touches, inputs=self._iterators)
        return forward.intersect_domain(self._model.elements([self._runs])).reverse().coalesce()

    @cached_property
    def _solution(self) -> isl.PwMultiAff:
        return self._relation.as_pw_multi_aff().gist(self._relation.domain())

    def find_obstacle(self, needs_domain: bool) -> str | None:
        """Why there is no inverse, or with `needs_domain` no exact `test_for`."""
        model = self._model
        if None not in self._axes and not needs_domain:
            return None
        if not model.is_exact(self._touches, self._iterators):
            return f"its subscript of `{self._name}` cannot be solved for its iterators"
        if needs_domain and not model.elements([self._runs]) <= model.elements([self._runs], True):
            return "the analysis cannot tell exactly which of its instances run"
        if not self._relation.is_single_valued():
            return f"several of its instances touch one element of `{self._name}`"
        return "it never runs" if self._relation.is_empty() else None

    def instance_at(self, element: Sequence[Expr]) -> list[Expr]:
        return [
            self._decoder.cases(self._solution.get_pw_aff(at), element)
            if axis is None
            else element[axis]
            for at, axis in enumerate(self._axes)
        ]

    def test_for(self, other: Access) -> Callable[[Sequence[Expr]], Condition] | None:
        """Whether the block touches an element of `other`. None if it touches them all."""
        given, wanted = self._model.elements([self._others[other]]), self._relation.domain()
        if given.is_subset(wanted):
            return None
        rest = wanted.intersect(given).coalesce().gist(given)
        return lambda element: self._decoder.condition(rest, element)
