"""Writes dependent reductions as one loop over tiles of their terms."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial, reduce

from mlir import ir

from tirbridge import _native
from tirbridge.analysis.expr import ZERO, Atom, Expr, less, maximum
from tirbridge.analysis.solver import is_possible
from tirbridge.analysis.terms import Element, ScalarTerm, Storage, read
from tirbridge.dialects import tir
from tirbridge.schedule import emit
from tirbridge.schedule.dependent_reductions import DependentReductions, TileStage
from tirbridge.schedule.float_terms import (
    HIGHEST,
    clamp_finite,
    combine,
    convert,
    factors_of,
    number,
    number_in,
    unwidened,
    widest,
)
from tirbridge.schedule.formula_blocks import (
    BlockAxis,
    FormulaBlock,
    OwnLoop,
    apply,
    axes_in,
    element_of,
    new_atom,
)
from tirbridge.schedule.padded_terms import guard_reads, is_below, or_else
from tirbridge.schedule.rescaling import Separated
from tirbridge.schedule.rewrite import before
from tirbridge.schedule.step import Step
from tirbridge.schedule.tile_skipping import TileSkipping, find_skippable
from tirbridge.schedule.tiling import Tiling


def _factors(term: ScalarTerm) -> tuple[ScalarTerm, ...]:
    return factors_of(term) or (term,)


class TileLoop:
    """If it `keeps_parts`, each tile has results of its own, which are combined afterwards."""

    def __init__(
        self, step: Step, plan: DependentReductions, size: int, keeps_parts: bool, pads: bool
    ) -> None:
        self._step, self._plan, self._keeps_parts = step, plan, keeps_parts
        self._formulas, self._extremum = plan.formulas, plan.extremum
        self._along = plan.extremum.reduced[0].atom
        self._rows = plan.extremum.without(self._along)
        self._tiling = Tiling(plan.formulas, plan.length, size, self._along.name, pads)
        self._count, self._tile = self._tiling.count, self._tiling.tile
        self._sign = -1 if "min" in plan.extremum.value.op else 1
        result = plan.extremum.target.storage
        self._running = (
            self._state(f"{result.name}_rf", result.type, result) if keeps_parts else result
        )
        self._totals = {block: self._total_for(block) for block in plan.sums}
        factors = (unwidened(each) for own in plan.sums.values() for each in _factors(own.term))
        stages = (each for each in (*plan.producers, *plan.staged) if not each.block.reduced)
        self._zeroed = {e.detail.storage for e in factors if e.op == "read"} & {
            e.storage for e in stages
        }
        """The factors of the sums whose own stages fill their padding with 0."""
        self._scales: dict[ScalarTerm, Storage] = {}

    def _state(
        self, name: str, kind: str, like: Storage, shape: tuple[Expr, ...] | None = None
    ) -> Storage:
        """Scratch that lasts from tile to tile, or has a part for each."""
        parts = [maximum(self._count, ZERO)] * self._keeps_parts
        return self._formulas.scratch(
            name, kind, [*parts, *(like.shape if shape is None else shape)], like
        )

    def _at(self, storage: Storage, indices: tuple[Expr, ...]) -> Element:
        return element_of(storage, (*[self._tile.expr] * self._keeps_parts, *indices))

    def _total_for(self, block: FormulaBlock) -> Element:
        """A sum is not yet normalized, so it is kept in at least 32 bits."""
        old, indices, shape = block.target.storage, block.target.indices, None
        if not block.is_invertible:
            axes = [axis for axis in block.axes if axis.kind != "reduce"]
            indices = tuple(axis.atom.expr - self._formulas.lift(axis.start) for axis in axes)
            shape = tuple(axis.extent for axis in axes)
        name = old.name + ("_rf" if self._keeps_parts else "_sum")
        return self._at(
            self._state(
                name,
                widest(old.type),
                self._plan.reference,
                shape if shape is not None else old.shape,
            ),
            indices,
        )

    def _each_tile(self, block: FormulaBlock) -> FormulaBlock:
        return self._tiling.with_tile(block) if self._keeps_parts else block

    def _over_tiles(self, block: FormulaBlock, kind: str) -> FormulaBlock:
        """`block`, in a loop of its own over the parts."""
        loop = OwnLoop(new_atom("part"), self._count, "part")
        axis = BlockAxis(self._tile, kind, ZERO, self._count, loop.counter.expr)
        return replace(block, loops=(*block.loops, loop), axes=(*block.axes, axis))

    def _has_room(self, element: Element) -> bool:
        return element.storage in self._tiling.scratch

    def _padded(self, term: ScalarTerm, along: Atom, fill: float = 0) -> ScalarTerm:
        tiling = self._tiling
        if not tiling.pads or along not in axes_in(term):
            return term
        inner = unwidened(term)
        if not fill and inner.op == "read" and inner.detail.storage in self._zeroed:
            return term
        return or_else(term, fill, along, tiling.is_inside(along), self._has_room)

    def _write_stage(self, stage: TileStage, is_moved: bool) -> None:
        block, along, value, storage = stage
        assert storage is not None
        self._tiling.allocate(storage, block.target.indices.index(along.expr))
        own = replace(block, target=block.target._replace(storage=storage), value=value)
        if self._tiling.pads and storage in self._zeroed:
            is_inside = self._tiling.is_inside(along)
            own = replace(own, value=or_else(value, 0, along, is_inside, self._has_room))
        elif self._tiling.pads:
            guard = partial(guard_reads, along=along, is_inside=self._tiling.is_inside(along))
            value, *init = (guard(each, has_room=self._has_room) for each in own.roots)
            own = replace(own, value=value, init=next(iter(init), None))
        own = own if is_moved else replace(own, name=f"{block.name}_tile", handle=None)
        self._formulas.write(self._tiling.cut(own, along), block.name if is_moved else None)

    def _write_update(self, block: FormulaBlock, total: Element, op: str, term: ScalarTerm) -> None:
        own = replace(block, target=total, value=apply(op, term.type, read(total), term), init=None)
        kind = "spatial" if self._keeps_parts else "reduce"
        self._formulas.write(self._tiling.cut(own, block.reduced[0].atom, kind), block.name)

    def _on_rows(self, suffix: str, target: Element, value: ScalarTerm) -> FormulaBlock:
        return self._rows.storing(f"{self._extremum.name}_{suffix}", target, value)

    def _write_inits(self) -> None:
        extremum, write = self._extremum, self._formulas.write
        kind, row = extremum.target.storage.type, extremum.target.indices
        if self._keeps_parts:
            least = number(_native.identity(extremum.value.op, ir.Type.parse(kind)), kind)
            write(
                self._tiling.with_tile(self._on_rows("init", self._at(self._running, row), least))
            )
        else:
            if extremum.init:
                write(self._on_rows("init", extremum.target, extremum.init))
            end = number(-self._sign * HIGHEST[kind], kind)
            write(self._on_rows("ref_init", element_of(self._plan.reference, row), end))
        for block, total in self._totals.items():
            rows, zero = block.without(block.reduced[0].atom), number(0, total.storage.type)
            write(self._each_tile(rows.storing(f"{block.name}_init", total, zero)))

    def _rescaling(self, own: Separated, row: tuple[Expr, ...]) -> ScalarTerm:
        """From a part to the whole, or from the tiles so far to those with this one."""
        old = read(element_of(self._plan.reference, row))
        if self._keeps_parts:
            old = clamp_finite(read(self._at(self._running, row)))
        new = clamp_finite(read(element_of(self._extremum.target.storage, row)))
        return own.rescaling(combine("subf", *(convert(e, self._plan.wide) for e in (old, new))))

    def _scale_for(self, own: Separated, kind: str) -> ScalarTerm:
        """It is computed once for each row, unless it differs between a sum's elements."""
        assert own.rate is not None and own.row is not None
        if axes_in(own.rate):
            return convert(self._rescaling(own, own.row), kind)
        if own.rate not in self._scales:
            like, row = self._plan.reference, self._extremum.target.indices
            name = f"{self._extremum.target.storage.name}_scale"
            self._scales[own.rate] = scale = self._state(name, self._plan.wide, like)
            self._formulas.allocate(scale)
            block = self._on_rows("scale", self._at(scale, row), self._rescaling(own, row))
            self._formulas.write(self._over_tiles(block, "spatial") if self._keeps_parts else block)
        return convert(read(self._at(self._scales[own.rate], own.row)), kind)

    def _write_tile(self) -> None:
        plan, extremum, write = self._plan, self._extremum, self._formulas.write
        for stage in plan.producers:
            self._write_stage(stage, is_moved=True)
        row = extremum.target.indices
        running = self._at(self._running, row)
        term = self._padded(plan.bounded, self._along, -self._sign * math.inf)
        self._write_update(extremum, running, extremum.value.op, term)
        if self._keeps_parts:
            self._formulas.allocate(plan.reference)
        for block, total in () if self._keeps_parts else self._totals.items():
            value = combine(
                "mulf", read(total), self._scale_for(plan.sums[block], total.storage.type)
            )
            write(
                block.without(block.reduced[0].atom).storing(f"{block.name}_rescale", total, value)
            )
        reference = element_of(plan.reference, row)
        write(self._each_tile(self._on_rows("ref", reference, clamp_finite(read(running)))))
        for stage in plan.staged:
            self._write_stage(stage, is_moved=stage.block in plan.replaced)
        for block, total in self._totals.items():
            along, kind = block.reduced[0].atom, total.storage.type
            parts = (
                convert(self._padded(each, along), kind) for each in _factors(plan.sums[block].term)
            )
            self._write_update(block, total, "arith.addf", reduce(partial(combine, "mulf"), parts))

    def _write_loop(self, skipping: TileSkipping) -> tir.ForOp:
        own = self._extremum.loop_of(self._along)
        assert own is not None
        with skipping.sweeps():
            if not self._keeps_parts:
                self._write_inits()
            loop = skipping.create_loop(f"{own.name}_0", visits_all=self._keeps_parts)
            self._tiling.counter = emit.variable(loop.induction_variable)
            with ir.InsertionPoint(loop.body):
                if self._keeps_parts:
                    self._write_inits()
                with skipping.if_live(visits_all=self._keeps_parts):
                    self._write_tile()
        return loop

    def _combine_parts(self) -> Mapping[FormulaBlock, Element]:
        """Gives the total of each sum."""
        extremum, write, totals = self._extremum, self._formulas.write, {}
        part = read(self._at(self._running, extremum.target.indices))
        value = apply(extremum.value.op, part.type, read(extremum.target), part)
        block = self._rows.storing(
            f"{extremum.name}_combine", extremum.target, value, extremum.init
        )
        write(self._over_tiles(block, "reduce"))
        for block, parts in self._totals.items():
            old, kind = parts.storage, parts.storage.type
            name = f"{block.target.storage.name}_sum"
            total = element_of(
                self._formulas.scratch(name, kind, old.shape[1:], old), parts.indices[1:]
            )
            self._formulas.allocate(total.storage)
            term = combine("mulf", self._scale_for(self._plan.sums[block], kind), read(parts))
            rows, value = block.without(block.reduced[0].atom), combine("addf", read(total), term)
            own = rows.storing(f"{block.name}_combine", total, value, number(0, kind))
            write(self._over_tiles(own, "reduce"))
            totals[block] = total
        return totals

    def _write_result(self, block: FormulaBlock, total: Element) -> None:
        plan, kind = self._plan, block.target.storage.type
        value = plan.sums[block].finish(read(total))
        if is_possible([*plan.frame.conditions, less(plan.length, 1)], self._step.analysis.facts):
            has_terms = is_below(ZERO, self._formulas.lift(plan.length))
            value = apply("arith.select", value.type, has_terms, value, number(0, value.type))
        start = block.init or read(block.target)
        if number_in(start) != 0:
            value = combine("addf", convert(start, value.type), value)
        rows = block.without(block.reduced[0].atom)
        self._formulas.write(
            rows.storing(f"{block.name}_final", block.target, convert(value, kind))
        )

    def write(self, skips_masked: bool) -> tir.ForOp:
        """In front of the old blocks, which the caller removes."""
        plan, totals = self._plan, self._totals
        mask = find_skippable(plan, not self._keeps_parts) if skips_masked else None
        with before(plan.roots[self._extremum]):
            first = self._running if self._keeps_parts else plan.reference
            for storage in (first, *(each.storage for each in totals.values())):
                self._formulas.allocate(storage)
            loop = self._write_loop(TileSkipping(plan, self._tiling, mask))
            finished = self._combine_parts() if self._keeps_parts else totals
        for block, total in finished.items():
            with before(plan.roots[block]):
                self._write_result(block, total)
        return loop
