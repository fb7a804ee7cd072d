"""A block of one store, with its loops, as data that a step can rewrite and write back."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, cast

from mlir import ir

from tirbridge.analysis.accesses import block_of, name_buffer, writes
from tirbridge.analysis.expr import ZERO, Atom, Condition, Expr
from tirbridge.analysis.reader import Reader
from tirbridge.analysis.terms import (
    Element,
    NoFormulaError,
    ScalarTerm,
    Storage,
    as_expr,
    index,
    read,
    rewrite,
    spell_attributes,
    walk,
)
from tirbridge.dialects import tir
from tirbridge.ir.equality import is_pure
from tirbridge.ir.structure import (
    collect,
    contains,
    is_argument,
    is_unsigned,
    name_of,
    owner_of,
    scope_of,
)
from tirbridge.schedule import emit
from tirbridge.schedule.inits import between
from tirbridge.schedule.nests import own_nest
from tirbridge.schedule.scratch import allocate_as, is_scratch
from tirbridge.schedule.step import ID, Step

_MOST_OPS = 200


class OwnLoop(NamedTuple):
    """It counts from 0."""

    counter: Atom
    extent: Expr
    name: str


class BlockAxis(NamedTuple):
    """An iterator. `atom` stands for it in the block's terms."""

    atom: Atom
    kind: str
    start: Expr
    extent: Expr
    binding: Expr


def new_atom(name: str) -> Atom:
    return Atom("axis", key=object(), name=name)


def substitute(term: ScalarTerm, values: Mapping[Atom, Expr]) -> ScalarTerm:
    return rewrite([term], lambda expr: expr.replace(values.get))[term]


def reads_in(*terms: ScalarTerm) -> list[Element]:
    return [each.detail for each in walk(terms) if each.op == "read"]


def axes_in(*terms: ScalarTerm) -> set[Atom]:
    exprs = (expr for each in walk(terms) for expr in each.exprs)
    return {atom for expr in exprs for atom in expr.atoms if atom.kind == "axis"}


@dataclass(frozen=True, eq=False)
class FormulaBlock:
    """In `value`, a read of `target` is the result so far."""

    name: str
    location: ir.Location
    loops: tuple[OwnLoop, ...]
    axes: tuple[BlockAxis, ...]
    predicate: Condition
    target: Element
    value: ScalarTerm
    init: ScalarTerm | None = None
    handle: ir.Attribute | None = None

    @property
    def reduced(self) -> list[BlockAxis]:
        return [axis for axis in self.axes if axis.kind == "reduce"]

    @property
    def roots(self) -> list[ScalarTerm]:
        return [self.value, *filter(None, [self.init])]

    @property
    def is_invertible(self) -> bool:
        """Whether each element that it writes tells all of its iterators that matter."""
        atoms = [each.atom for each in self.target.indices if each.terms]
        spatial = {axis.atom for axis in self.axes if axis.kind != "reduce"}
        is_plain = len({*atoms}) == len(atoms) and spatial.issuperset(atoms)
        return is_plain and spatial & axes_in(*self.roots) <= {*atoms}

    def instance(self, indices: Iterable[Expr]) -> dict[Atom, Expr]:
        """The iterators that write this element. The block must be invertible."""
        return {own.atom: at for own, at in zip(self.target.indices, indices) if own.atom}

    def loop_of(self, atom: Atom) -> OwnLoop | None:
        """The loop of an iterator, if nothing else in the nest depends on it."""
        (axis,) = (each for each in self.axes if each.atom == atom)
        loop = next((each for each in self.loops if each.counter.expr == axis.binding), None)
        others: list[Expr | Condition] = [self.predicate, *(each.extent for each in self.loops)]
        others += [expr for each in self.axes for expr in (each.start, each.extent)]
        others += [each.binding for each in self.axes if each is not axis]
        is_alone = loop and all(loop.counter not in each.atoms for each in others)
        return loop if is_alone and axis.start == ZERO else None

    def without(self, atom: Atom) -> FormulaBlock:
        """Its nest without an iterator and its loop, for another formula."""
        loop = self.loop_of(atom)
        loops = tuple(each for each in self.loops if each is not loop)
        return replace(self, loops=loops, axes=tuple(a for a in self.axes if a.atom != atom))

    def storing(
        self, name: str, target: Element, value: ScalarTerm, init: ScalarTerm | None = None
    ) -> FormulaBlock:
        """Another block in the same nest."""
        return replace(self, name=name, target=target, value=value, init=init, handle=None)


@dataclass(frozen=True, eq=False)
class _Outside:
    """Terms outlive a step, so they must not compare by IR that it may erase."""

    source: ir.Value | Expr


class Formulas:
    """Reads and writes the blocks of one step, between two calls of `Step.tidy`."""

    def __init__(self, step: Step) -> None:
        self._step = step
        self._storages: dict[ir.Value, Storage] = {}
        self.buffers: dict[Storage, ir.Value] = {}
        self._outside: dict[Hashable, ScalarTerm] = {}
        self.places: dict[ScalarTerm, ir.OpView] = {}
        """The op that each term was first read from."""

    def storage(self, buffer: ir.Value) -> Storage:
        if buffer not in self._storages:
            shape, kind = self._step.analysis.reader.shape(buffer), str(buffer.type.element_type)
            made = Storage(name_buffer(buffer), kind, tuple(shape), is_unsigned(buffer))
            self._storages[buffer], self.buffers[made] = made, buffer
        return self._storages[buffer]

    def outside(self, source: ir.Value | Expr) -> ScalarTerm:
        """A value that is the same throughout a nest."""
        kind = "index" if isinstance(source, Expr) else str(source.type)
        key = isinstance(source, Expr), source
        return self._outside.setdefault(key, ScalarTerm("value", kind, detail=_Outside(source)))

    def lift(self, expr: Expr, kept: Mapping[Atom, Expr] = {}) -> Expr:
        """An expression from outside a block, as its terms have it, but for the atoms `kept`."""

        def change(atom: Atom) -> Expr | None:
            if atom in kept or atom.kind not in _LEAVES:
                return kept.get(atom)
            return as_expr(self.outside(atom.expr))

        return expr.replace(change)

    def read(self, block: tir.BlockOp) -> FormulaBlock:
        analysis, root = self._step.analysis, own_nest(block)
        accesses, loops = analysis.accesses_in(block), []
        if (
            not all(each.is_plain for each in accesses)
            or collect(block, "tir.for", "tir.block")[1:]
        ):
            raise NoFormulaError("it holds more than plain loads and stores")
        stores = {block_of(each.op).owner.opview: each.op for each in writes(accesses)}
        if len(stores) < len(writes(accesses)) or {*stores} != {block, *filter(None, [block.init])}:
            raise NoFormulaError("it is not a single, unconditional store")
        if {"tir.tensorized", "tir.device"} & {*block.attributes}:
            raise NoFormulaError("it is already tensorized or placed")
        for op in between(root, block):
            if not isinstance(op, tir.ForOp) or op.kind != "serial":
                raise NoFormulaError("it is under a condition, or its loops are not serial")
            start, extent, stride = analysis.reader.bounds(op)
            if (start, stride.number) != (ZERO, 1):
                raise NoFormulaError("its loops do not count up from 0")
            loops.append(OwnLoop(cast(Atom, analysis.variable(op).atom), extent, op.var_name.value))
        axes = tuple(
            BlockAxis(new_atom(it.name), it.kind, *map(analysis.reader.expr, it[2:]))
            for it in block.iterators
        )
        body = _TermReader(self, block, root, axes)
        target, init = body.element(stores[block]), stores.get(block.init) if block.init else None
        if init and body.element(init) != target:
            raise NoFormulaError("its init writes another element")
        test = analysis.inside(block).conditions[-1]
        exprs: list[Expr | Condition] = [test, *(each.extent for each in loops)]
        for atom in (a for e in [*exprs, *(x for axis in axes for x in axis[2:])] for a in e.atoms):
            if atom.kind == "data" and (not atom.source or contains(root, owner_of(atom.source))):
                raise NoFormulaError("its instances depend on data")
        return FormulaBlock(
            block.block_name.value,
            stores[block].location,
            tuple(loops),
            axes,
            test,
            target,
            body.term(stores[block].operands[0]),
            init and body.term(init.operands[0]),
            block.attributes.get(ID),
        )

    def scratch(self, name: str, kind: str, shape: Iterable[Expr], like: Storage) -> Storage:
        """It is allocated later, in the scope of `like` if that is scratch."""
        made = Storage(name, kind, tuple(shape), like.is_unsigned and kind == like.type)
        self.buffers[made] = self.buffers[like]
        return made

    def allocate(self, storage: Storage) -> None:
        like, kind = self.buffers[storage], ir.Type.parse(storage.type)
        name, scope = self._step.buffer_name(storage.name), scope_of(like)
        scope = scope if is_scratch(like) else "global"
        self.buffers[storage] = allocate_as(kind, storage.shape, name, scope, storage.is_unsigned)

    def write(self, block: FormulaBlock, name: str | None = None) -> tir.BlockOp:
        """At the current insertion point. Its name is made unique, unless one is given."""
        point, counters = ir.InsertionPoint.current, dict[Atom, Expr]()

        def number(expr: Expr) -> ir.Value:
            return emit.index(expr.replace(counters.get))

        for counter, extent, label in block.loops:
            with point, block.location:
                loop = tir.ForOp(0, number(extent), name=label)
            counters[counter] = emit.variable(loop.induction_variable)
            point = ir.InsertionPoint(loop.body)
        with point, block.location:
            iterators = [tir.Iterator(a.kind, a.atom.name, *map(number, a[2:])) for a in block.axes]
            test = emit.predicate(block.predicate.replace(counters.get))
            op = tir.BlockOp(name or self._step.block_name(block.name), iterators, predicate=test)
        if block.handle is not None:
            op.attributes[ID] = block.handle
        values = {axis.atom: value for axis, value in zip(block.axes, op.body.arguments)}
        with ir.InsertionPoint(op.body), block.location:
            if block.init:
                with ir.InsertionPoint(tir.InitOp().body):
                    TermWriter(self, values).store(block.target, block.init)
            TermWriter(self, values).store(block.target, block.value)
        return op


_LEAVES = ("loop", "size", "scalar", "load", "data")


class _TermReader:
    def __init__(
        self, formulas: Formulas, block: tir.BlockOp, root: ir.OpView, axes: Iterable[BlockAxis]
    ) -> None:
        self._formulas, self._root, self._reader = formulas, root, Reader(inside=block)
        self._axes = {value: axis.atom for value, axis in zip(block.body.arguments, axes)}
        self._terms: dict[ir.Value, ScalarTerm] = {}
        self._count = 0

    def _atom(self, atom: Atom) -> Expr | None:
        if atom.kind not in _LEAVES:
            return None
        if atom.kind == "loop" and atom.source in self._axes:
            return self._axes[atom.source].expr
        if atom.kind == "size" or not contains(self._root, owner_of(atom.source)):
            return self._formulas.lift(atom.expr)
        term = self._compute(atom.source)
        return as_expr(term if term.type == "index" else apply("arith.index_cast", "index", term))

    def _expr(self, value: ir.Value) -> Expr:
        return self._reader.expr(value).replace(self._atom)

    def element(self, access: ir.OpView) -> Element:
        storage = self._formulas.storage(access.memref)
        return element_of(storage, map(self._expr, access.indices))

    def term(self, value: ir.Value) -> ScalarTerm:
        if value not in self._terms:
            is_index = isinstance(value.type, ir.IndexType)
            self._terms[value] = index(self._expr(value)) if is_index else self._compute(value)
            self._formulas.places.setdefault(self._terms[value], owner_of(value))
        return self._terms[value]

    def _compute(self, value: ir.Value) -> ScalarTerm:
        op, kind = owner_of(value), str(value.type)
        if name_of(op) != "arith.constant" and not contains(self._root, op):
            return self._formulas.outside(value)
        if is_argument(value):
            raise NoFormulaError("it uses a loop's variable other than through an iterator")
        self._count += 1
        if self._count > _MOST_OPS:
            raise NoFormulaError(f"its formula has more than {_MOST_OPS} ops")
        if name_of(op) == "memref.load":
            return read(self.element(op))
        if name_of(op) == "scf.if" and len(op.results) == 1:
            ends = (list(region.blocks[0].operations)[-1].operands[0] for region in op.regions)
            return apply("if", kind, *map(self.term, (op.operands[0], *ends)))
        if not is_pure(name_of(op)) or len(op.results) != 1 or "<" in kind:
            raise NoFormulaError(f"its `{name_of(op)}` is not arithmetic on numbers")
        operands = tuple(map(self.term, op.operands))
        return ScalarTerm(name_of(op), kind, operands, spell_attributes(op))


def element_of(storage: Storage, indices: Iterable[Expr]) -> Element:
    """Its shape is left to the storage, so that a term holds no IR."""
    return Element(storage, (), tuple(indices))


def apply(op: str, kind: str, *operands: ScalarTerm, **attributes: object) -> ScalarTerm:
    detail = ", ".join(f"{key} = {text}" for key, text in attributes.items())
    return ScalarTerm(op, kind, operands, detail)


class TermWriter:
    """Writes terms at the current insertion point."""

    def __init__(self, formulas: Formulas, axes: Mapping[Atom, ir.Value]) -> None:
        self._buffers, self._axes = formulas.buffers, axes
        self._values = ChainMap[ScalarTerm, ir.Value]()

    def _atom(self, atom: Atom) -> Expr | None:
        if atom.kind != "data":
            return emit.variable(self._axes[atom]) if atom.kind == "axis" else None
        term = cast(ScalarTerm, atom.key)
        is_known = term.op == "value" and isinstance(term.detail.source, Expr)
        return cast(Expr, term.detail.source) if is_known else emit.variable(self.value(term))

    def expr(self, expr: Expr) -> Expr:
        """An index of a term, as `emit` takes it."""
        return expr.replace(self._atom)

    def _place(self, element: Element) -> tuple[ir.Value, list[ir.Value]]:
        indices = [emit.index(self.expr(each)) for each in element.indices]
        return self._buffers[element.storage], indices

    def store(self, target: Element, term: ScalarTerm) -> None:
        emit.store(self.value(term), *self._place(target))

    def value(self, term: ScalarTerm) -> ir.Value:
        if term not in self._values:
            self._values[term] = self._compute(term)
        return self._values[term]

    def _compute(self, term: ScalarTerm) -> ir.Value:
        if term.op == "read":
            return emit.load(*self._place(term.detail))
        if term.op == "index":
            return emit.index(self.expr(term.detail))
        if term.op == "value":
            source = term.detail.source
            return emit.index(source) if isinstance(source, Expr) else source
        kind = ir.Type.parse(term.type)
        if term.op != "if":
            attributes: Any = ir.Attribute.parse(f"{{{term.detail}}}")
            named = {each.name: each.attr for each in attributes}
            return emit.create(term.op, kind, *map(self.value, term.operands), **named)
        test, *sides = term.operands
        branch = ir.Operation.create("scf.if", [kind], [self.value(test)], regions=2)
        for region, side in zip(branch.regions, sides):
            self._values = self._values.new_child()
            with ir.InsertionPoint(ir.Block.create_at_start(region)):
                ir.Operation.create("scf.yield", [], [self.value(side)])
            self._values = self._values.parents
        return branch.result
