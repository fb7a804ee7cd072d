"""Keeps a loop over tiles away from those in which every term is masked."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial, reduce

from mlir import ir

from tirbridge.analysis.expr import (
    TRUE,
    ZERO,
    Expr,
    less,
    maximum,
    minimum,
    select,
    within,
)
from tirbridge.analysis.terms import Element, ScalarTerm, index, read
from tirbridge.dialects import tir
from tirbridge.schedule import emit
from tirbridge.schedule.dependent_reductions import DependentReductions
from tirbridge.schedule.float_terms import combine, compare, convert, number
from tirbridge.schedule.formula_blocks import (
    FormulaBlock,
    TermWriter,
    axes_in,
    element_of,
    new_atom,
    reads_in,
    substitute,
)
from tirbridge.schedule.masks import Mask, find_mask, list_inequalities
from tirbridge.schedule.padded_terms import or_else
from tirbridge.schedule.rescaling import list_slopes
from tirbridge.schedule.tiling import Tiling


@contextmanager
def _only_if(flag: ir.Value) -> Iterator[None]:
    branch = ir.Operation.create("scf.if", [], [flag], regions=2)
    with ir.InsertionPoint(ir.Block.create_at_start(branch.regions[0])):
        yield
        ir.Operation.create("scf.yield")


def find_skippable(plan: DependentReductions, may_repeat: bool) -> Mask | None:
    """The mask of the maximum's terms, if each sum's terms are 0 there."""
    rates = [own.rate for own in plan.sums.values() if own.rate]
    if "min" in plan.extremum.value.op or min(s for r in rates for s in list_slopes(r)) <= 0:
        return None
    computed = {each.block.target.storage for each in plan.producers}

    def is_known(term: ScalarTerm) -> bool:
        storages = {each.storage for each in reads_in(term)}
        sources = map(plan.producer, storages)
        return computed.isdisjoint(storages) and not any(each and each.reduced for each in sources)

    along = plan.extremum.reduced[0].atom
    mask = find_mask(plan.expand(plan.bounded), along, is_known)
    if mask is None or along not in axes_in(mask.is_live):
        return None
    return mask if mask.fill == -math.inf or (may_repeat and not axes_in(*rates)) else None


class TileSkipping:
    """A finite fill counts in a row that has nothing greater. All tiles are then taken again."""

    def __init__(self, plan: DependentReductions, tiling: Tiling, mask: Mask | None) -> None:
        self._plan, self._tiling, self._mask, self._formulas = plan, tiling, mask, plan.formulas
        self._along = plan.extremum.reduced[0].atom
        self._rows = plan.extremum.without(self._along)
        self._is_first = TRUE
        self._first, self._end = ZERO, self._formulas.lift(tiling.count)
        self._is_exact = True
        """Whether the range from `_first` to `_end` says all that the mask does."""
        for each in list_inequalities(mask.is_live, self._along) if mask else ():
            self._is_exact &= each is not None and self._narrow(each)

    def _narrow(self, excess: Expr) -> bool:
        """To the tiles in which `excess` is not negative for some row, if those can be told."""
        rows, size = self._rows, self._tiling.size
        counters = {loop.counter for loop in rows.loops}
        kept = {counter: new_atom(counter.name).expr for counter in counters}
        values = {axis.atom: self._formulas.lift(axis.binding, kept) for axis in rows.axes}
        rest: Expr = substitute(index(excess), values).detail
        nested = [index(atom.expr) for atom in rest.terms if atom.kind != "axis"]
        slope, rest = rest.terms.get(self._along, 0), rest.replace({self._along: ZERO}.get)
        # A load is safe only if some row is sure to make it.
        is_sure = all(counters.intersection(each.atoms) for each in rows.predicate.conjuncts)
        if any(atom.kind == "load" for axis in rows.axes for atom in axis.binding.atoms):
            return False
        if not slope or axes_in(*nested) or (reads_in(*nested) and not is_sure):
            return False
        for counter, extent, _ in rows.loops:
            if counters.intersection(extent.atoms):
                return False
            (own,) = kept[counter].terms
            end = self._formulas.lift(extent) - 1 if rest.terms.get(own, 0) > 0 else ZERO
            rest = rest.replace({own: end}.get)
        if slope > 0:
            self._first = maximum(self._first, -(rest // slope) // size)
        else:
            self._end = minimum(self._end, rest // -slope // size + 1)
        return True

    def _flag(self, name: str) -> Element:
        name = f"{self._plan.extremum.name}_{name}"
        flag = self._formulas.scratch(name, "i1", (), self._plan.reference)
        self._formulas.allocate(flag)
        return element_of(flag, ())

    def _set(self, flag: Element, value: bool) -> None:
        TermWriter(self._formulas, {}).store(flag, number(value, "i1"))

    def _get(self, term: ScalarTerm) -> ir.Value:
        return TermWriter(self._formulas, {}).value(term)

    def _search(self, flag: Element, nest: FormulaBlock, test: ScalarTerm) -> None:
        """Set `flag` to whether `test` holds in any instance of `nest`."""
        self._set(flag, False)
        block = nest.storing(flag.storage.name, flag, combine("ori", read(flag), test))
        block = block if nest is self._rows else self._tiling.cut(block, self._along)
        used, counters = axes_in(block.value), {loop.counter for loop in block.loops}
        # The heads of a tile need not each search the same mask.
        for axis in (each for each in block.axes if each.atom not in used):
            block = block.without(axis.atom) if block.loop_of(axis.atom) else block
        kinds = ("reduce" if counters & {*each.binding.atoms} else "spatial" for each in block.axes)
        axes = tuple(axis._replace(kind=kind) for axis, kind in zip(block.axes, kinds))
        self._formulas.write(replace(block, axes=axes))

    @contextmanager
    def sweeps(self) -> Iterator[None]:
        """Around the inits and the loop."""
        if self._mask is None or self._mask.fill == -math.inf:
            yield
            return
        plan, is_due = self._plan, self._flag("unsettled")
        self._set(is_due, True)
        loop = tir.ForOp(0, 2, name="sweep")
        self._is_first = less(emit.variable(loop.induction_variable), 1)
        with ir.InsertionPoint(loop.body), _only_if(self._get(read(is_due))):
            yield
            reference = read(element_of(plan.reference, plan.extremum.target.indices))
            by = combine("subf", number(self._mask.fill, plan.wide), convert(reference, plan.wide))
            tests = {compare(own.rescaling(by), "!=", 0): None for own in plan.sums.values()}
            self._search(is_due, self._rows, reduce(partial(combine, "ori"), tests))

    def _bounds(self) -> tuple[Expr, Expr]:
        writer = TermWriter(self._formulas, {})
        first, end = map(writer.expr, (self._first, self._end))
        return select(self._is_first, first, ZERO), select(self._is_first, end, self._tiling.count)

    def create_loop(self, name: str, visits_all: bool) -> tir.ForOp:
        first, end = (ZERO, self._tiling.count) if visits_all else self._bounds()
        return tir.ForOp(emit.index(first), emit.index(end - first), name=name)

    @contextmanager
    def if_live(self, visits_all: bool) -> Iterator[None]:
        """Around the work on a tile."""
        tiling = self._tiling
        with ExitStack() as stack:
            first, end = self._bounds() if visits_all else (ZERO, tiling.count)
            if (first, end) != (ZERO, tiling.count):
                stack.enter_context(
                    _only_if(emit.condition(within(tiling.counter, first, end - first)))
                )
            if self._mask and not self._is_exact:
                is_live, test = self._flag("live"), self._mask.is_live
                if tiling.pads:
                    test = or_else(
                        test, 0, self._along, tiling.is_inside(self._along), lambda _: False
                    )
                self._search(is_live, self._plan.extremum, test)
                flag = self._get(read(is_live))
                if self._is_first != TRUE:
                    flag = emit.combine("arith.ori", flag, emit.condition(~self._is_first))
                stack.enter_context(_only_if(flag))
            yield
