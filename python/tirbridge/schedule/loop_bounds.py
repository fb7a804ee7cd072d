"""Bounds for loops that go through the iterations of a perfect nest in another order."""

from collections.abc import Callable, Iterator, Sequence
from functools import reduce

import islpy as isl

from tirbridge.analysis.accesses import Analysis
from tirbridge.analysis.boxes import IN, SET, Decoder
from tirbridge.analysis.conflicts import Conflict, Instance, find_conflicts
from tirbridge.analysis.expr import ZERO, Condition, Expr, all_of, maximum, minimum, precedes
from tirbridge.analysis.polyhedra import LoopSpace
from tirbridge.analysis.reductions import find_reducers
from tirbridge.analysis.solver import is_possible
from tirbridge.dialects import tir
from tirbridge.ir.structure import collect
from tirbridge.schedule.scratch import find_shared
from tirbridge.schedule.step import Step, label

Order = Callable[[Analysis], list[Expr]]
"""The new coordinates of an iteration, which stay readable when the analysis is renewed."""


def check_order(step: Step, chain: Sequence[tir.ForOp], order: Order) -> None:
    """Refuses if iterations that conflict would change places."""

    def search(analysis: Analysis) -> Iterator[Conflict]:
        def is_swapped(source: Instance, sink: Instance) -> Condition:
            was = precedes(source.counters(chain), sink.counters(chain))
            return all_of([was, precedes(sink.at(coordinates), source.at(coordinates))])

        accesses, frame = analysis.accesses_in(chain[-1]), analysis.site_of(chain[0])
        coordinates, reducers = order(analysis), find_reducers(accesses)
        return find_conflicts(accesses, accesses, frame, is_swapped, reducers, is_swapped)

    if conflict := find_shared(step, chain[-1], search):
        step.refuse(f"the new order would swap two accesses: {conflict}")


def keep_empty_inits(step: Step, loops: Sequence[tir.ForOp]) -> None:
    """An init runs if its reduction is empty, so `loops`, which are about to mix, must not be."""
    analysis = step.analysis
    for init in dict.fromkeys(init for loop in loops for init in collect(loop, "tir.init")):
        block = init.operation.parent.opview
        for loop in (loop for loop in analysis.reducing_loops(block) if loop in loops):
            if is_possible(analysis.when_empty(block).conditions, analysis.facts):
                cause = "reduces and may be empty, which would skip the init; decompose that first"
                step.refuse(f"{label(loop)} {cause}", loop)


class Scan:
    """Loops over `coordinates`, which are functions of the variables of `chain`."""

    def __init__(self, step: Step, chain: Sequence[tir.ForOp], coordinates: list[Expr]) -> None:
        self._step, analysis = step, step.analysis
        space = LoopSpace(analysis, chain[0])
        (nest,) = space.prepare([space.at(analysis.inside(chain[-1]), coordinates)])
        if not space.is_exact(nest):
            step.refuse("the bounds of its loops depend on each other, and are not affine")
        self._points, self._decoder = space.relation(nest).range().coalesce(), Decoder(space.names)
        if self._points.is_empty():
            step.refuse("its loops never run")
        self._points = self._points.gist_params(space.context).coalesce()
        universe = isl.Set.universe(self._points.get_space())
        self._known = universe.intersect_params(space.context)

    def next_range(self, outer: list[Expr]) -> tuple[Expr, Expr]:
        """The start and the extent of the loop inside those whose variables are `outer`."""
        level, rank = len(outer), self._points.dim(SET)
        shadow = self._points.eliminate(SET, level + 1, rank - level - 1).remove_divs().coalesce()
        hull = shadow.simple_hull().gist(self._known.remove_divs().simple_hull())
        point, ends = [*outer, *[ZERO] * (rank - level)], (list[Expr](), list[Expr]())
        for constraint in hull.get_constraints():
            aff = constraint.get_aff()
            if factor := aff.get_coefficient_val(IN, level).to_python():
                self._known = self._known.add_constraint(constraint)
                rest = self._decoder.expr(aff, point)
                for sign in (1, -1) if constraint.is_equality() else (1,):
                    is_upper, limit = factor * sign < 0, rest * sign // abs(factor)
                    ends[is_upper].append(
                        limit if is_upper else (rest * -sign).ceildiv(abs(factor))
                    )
        if not all(ends):
            self._step.refuse("the analysis cannot bound the new loops")
        start = reduce(maximum, ends[0])
        return start, reduce(minimum, ends[1]) + 1 - start

    def predicate(self, point: list[Expr]) -> Condition:
        """What the ranges leave to be tested."""
        if self._known.is_subset(self._points):
            return all_of([])
        return self._decoder.condition(self._points.gist(self._known), point)
