"""Writes dependent reductions as one loop over tiles of their terms."""

import math
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import reduce

from mlir import ir

from tirbridge import _native
from tirbridge.analysis.expr import ZERO, Atom, Expr, all_of, less, lift, maximum, minimum
from tirbridge.analysis.solver import is_possible
from tirbridge.analysis.terms import Element, ScalarTerm, Storage, index, read, rewrite
from tirbridge.dialects import tir
from tirbridge.schedule import emit
from tirbridge.schedule.dependent_reductions import DependentReductions, TileStage
from tirbridge.schedule.float_terms import (
    HIGHEST,
    clamp_finite,
    combine,
    compare,
    convert,
    factors_of,
    number,
    number_in,
    widest,
)
from tirbridge.schedule.formula_blocks import (
    BlockAxis,
    FormulaBlock,
    OwnLoop,
    TermWriter,
    apply,
    axes_in,
    element_of,
    new_atom,
    reads_in,
)
from tirbridge.schedule.masks import Mask, find_mask, may_hold
from tirbridge.schedule.rescaling import Separated, list_slopes
from tirbridge.schedule.rewrite import before
from tirbridge.schedule.step import Step


@contextmanager
def _only_if(flag: ir.Value) -> Iterator[None]:
    branch = ir.Operation.create("scf.if", [], [flag], regions=2)
    with ir.InsertionPoint(ir.Block.create_at_start(branch.regions[0])):
        yield
        ir.Operation.create("scf.yield")


class TileLoop:
    """If it `keeps_parts`, each tile has results of its own, which are combined afterwards."""

    def __init__(self, step: Step, plan: DependentReductions, size: int, keeps_parts: bool) -> None:
        self._step, self._plan, self._size, self._keeps_parts = step, plan, size, keeps_parts
        self._formulas, self._extremum = plan.formulas, plan.extremum
        self._along = plan.extremum.reduced[0].atom
        self._rows = plan.extremum.without(self._along)
        self._count = plan.length.ceildiv(size)
        self._tile = new_atom(f"{self._along.name}_0")
        self._counter = ZERO
        self._is_whole = self._count * size == plan.length
        self._tiles: dict[Storage, tuple[Storage, int]] = {}
        """The scratch for a tile of each buffer, with the dimension that is cut."""
        self._sign = -1 if "min" in plan.extremum.value.op else 1
        result = plan.extremum.target.storage
        self._running = (
            self._state(f"{result.name}_rf", result.type, result) if keeps_parts else result
        )
        self._totals = {block: self._total_for(block) for block in plan.sums}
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

    def _in_tile(self, block: FormulaBlock, kind: str = "spatial") -> FormulaBlock:
        """`block`, with an iterator for the tile."""
        kind = "spatial" if self._keeps_parts else kind
        axis = BlockAxis(self._tile, kind, ZERO, self._count, self._counter)
        at = next((at for at, each in enumerate(block.axes) if each.kind == kind), 0)
        return replace(block, axes=(*block.axes[:at], axis, *block.axes[at:]))

    def _each_tile(self, block: FormulaBlock) -> FormulaBlock:
        return self._in_tile(block) if self._keeps_parts else block

    def _over_tiles(self, block: FormulaBlock, kind: str) -> FormulaBlock:
        """`block`, in a loop of its own over the parts."""
        loop = OwnLoop(new_atom("part"), self._count, "part")
        axis = BlockAxis(self._tile, kind, ZERO, self._count, loop.counter.expr)
        return replace(block, loops=(*block.loops, loop), axes=(*block.axes, axis))

    def _cut(self, block: FormulaBlock, along: Atom, kind: str = "spatial") -> FormulaBlock:
        """The instances of `block` in this tile. Its iterator then counts from the tile's start."""
        loop, start, size = block.loop_of(along), self._tile.expr * self._size, lift(self._size)
        assert loop is not None

        def place(element: Element) -> ScalarTerm:
            storage, at = self._tiles.get(element.storage, (element.storage, -1))
            indices = (each - start if n == at else each for n, each in enumerate(element.indices))
            return read(element_of(storage, indices))

        shift = {along: start + along.expr}
        new = rewrite([read(block.target), *block.roots], lambda e: e.replace(shift.get), place)
        inside = less(self._counter * self._size + loop.counter.expr, self._plan.length)
        inner = loop._replace(extent=size, name=f"{loop.name}_1")
        cut = replace(
            block,
            loops=tuple(inner if each is loop else each for each in block.loops),
            axes=tuple(a._replace(extent=size) if a.atom == along else a for a in block.axes),
            predicate=block.predicate if self._is_whole else all_of([block.predicate, inside]),
            target=new[read(block.target)].detail,
            value=new[block.value],
            init=block.init and new[block.init],
        )
        return self._in_tile(cut, kind)

    def _write_stage(self, stage: TileStage, is_moved: bool) -> None:
        block, along, value, storage = stage
        assert storage is not None
        at, name = block.target.indices.index(along.expr), block.target.storage.name
        shape = [lift(self._size) if n == at else each for n, each in enumerate(storage.shape)]
        tile = self._formulas.scratch(f"{name}_tile", storage.type, shape, storage)
        self._formulas.allocate(tile)
        self._tiles[storage] = tile, at
        own = replace(block, target=block.target._replace(storage=storage), value=value)
        if is_moved:
            self._formulas.write(self._cut(own, along), block.name)
        else:
            self._formulas.write(
                self._cut(replace(own, name=f"{block.name}_tile", handle=None), along)
            )

    def _write_update(self, block: FormulaBlock, total: Element, op: str, term: ScalarTerm) -> None:
        value = apply(op, term.type, read(total), term)
        own = replace(block, target=total, value=value, init=None)
        self._formulas.write(self._cut(own, block.reduced[0].atom, "reduce"), block.name)

    def _on_rows(self, suffix: str, target: Element, value: ScalarTerm) -> FormulaBlock:
        return self._rows.storing(f"{self._extremum.name}_{suffix}", target, value)

    def _write_inits(self) -> None:
        extremum, write = self._extremum, self._formulas.write
        kind, row = extremum.target.storage.type, extremum.target.indices
        if self._keeps_parts:
            least = number(_native.identity(extremum.value.op, ir.Type.parse(kind)), kind)
            write(self._in_tile(self._on_rows("init", self._at(self._running, row), least)))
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
        self._write_update(extremum, running, extremum.value.op, plan.bounded)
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
            term, kind = plan.sums[block].term, total.storage.type
            parts = (convert(each, kind) for each in factors_of(term) or [term])
            self._write_update(
                block, total, "arith.addf", reduce(lambda a, b: combine("mulf", a, b), parts)
            )

    def _find_mask(self) -> Mask | None:
        plan = self._plan
        slopes = (
            slope for own in plan.sums.values() if own.rate for slope in list_slopes(own.rate)
        )
        if self._sign < 0 or min(slopes) <= 0:
            return None
        computed = {each.block.target.storage for each in plan.producers}

        def is_known(term: ScalarTerm) -> bool:
            storages = {each.storage for each in reads_in(term)}
            sources = map(plan.producer, storages)
            return computed.isdisjoint(storages) and not any(e and e.reduced for e in sources)

        mask = find_mask(plan.expand(plan.bounded), self._along, is_known)
        if mask is None or self._along not in axes_in(mask.is_live):
            return None
        is_checkable = not self._keeps_parts and not any(
            axes_in(s.rate) for s in plan.sums.values() if s.rate
        )
        return mask if mask.fill == -math.inf or is_checkable else None

    def _any(
        self, name: str, nest: FormulaBlock, test: ScalarTerm, is_cut: bool = False
    ) -> ir.Value:
        """Whether `test` holds in any instance of `nest`."""
        flag = self._formulas.scratch(name, "i1", (), self._plan.reference)
        self._formulas.allocate(flag)
        target, writer = element_of(flag, ()), TermWriter(self._formulas, {})
        writer.store(target, number(False, "i1"))
        block = nest.storing(name, target, combine("ori", read(target), test))
        block = self._cut(block, self._along) if is_cut else block
        axes = tuple(axis._replace(kind="reduce") for axis in block.axes)
        self._formulas.write(replace(block, axes=axes))
        return writer.value(read(target))

    def _is_live(self, mask: Mask) -> ir.Value:
        first, name = self._tile.expr * self._size, f"{self._extremum.name}_live"
        end = first + self._size
        end = end if self._is_whole else minimum(end, self._formulas.lift(self._plan.length))
        if test := may_hold(mask.is_live, self._along, first, end - 1):
            return self._any(name, self._in_tile(self._rows), test)
        return self._any(name, self._extremum, mask.is_live, is_cut=True)

    def _is_unsettled(self, mask: Mask) -> ir.Value:
        """Whether a masked term would still count in some row, as it does if all of them are."""
        wide, reference = (
            self._plan.wide,
            element_of(self._plan.reference, self._extremum.target.indices),
        )
        by = combine("subf", number(mask.fill, wide), convert(read(reference), wide))
        tests = {compare(own.rescaling(by), "!=", 0): None for own in self._plan.sums.values()}
        name = f"{self._extremum.name}_unsettled"
        return self._any(name, self._rows, reduce(lambda a, b: combine("ori", a, b), tests))

    def _write_loop(self, mask: Mask | None) -> tir.ForOp:
        with ExitStack() as stack:
            is_first = None
            if mask and mask.fill > -math.inf:
                sweeps = tir.ForOp(0, 2, name="sweep")
                stack.enter_context(ir.InsertionPoint(sweeps.body))
                is_first = emit.condition(less(emit.variable(sweeps.induction_variable), 1))
                is_due = emit.combine("arith.ori", is_first, self._is_unsettled(mask))
                stack.enter_context(_only_if(is_due))
            name = (self._extremum.loop_of(self._along) or OwnLoop(self._tile, ZERO, "j")).name
            loop = tir.ForOp(0, emit.index(self._count), name=f"{name}_0")
            stack.enter_context(ir.InsertionPoint(loop.body))
            self._counter = emit.variable(loop.induction_variable)
            if self._keeps_parts:
                self._write_inits()
            if mask:
                flag = self._is_live(mask)
                if is_first is not None:
                    same = tir.to_attribute(0)
                    flag = emit.create("arith.cmpi", flag.type, flag, is_first, predicate=same)
                stack.enter_context(_only_if(flag))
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
            sides = index(ZERO), index(self._formulas.lift(plan.length))
            has_terms = apply("arith.cmpi", "i1", *sides, predicate="2 : i64")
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
        mask = self._find_mask() if skips_masked else None
        with before(plan.roots[self._extremum]):
            first = self._running if self._keeps_parts else plan.reference
            for storage in (first, *(each.storage for each in totals.values())):
                self._formulas.allocate(storage)
            if not self._keeps_parts:
                self._write_inits()
            loop = self._write_loop(mask)
            finished = self._combine_parts() if self._keeps_parts else totals
        for block, total in finished.items():
            with before(plan.roots[block]):
                self._write_result(block, total)
        return loop
