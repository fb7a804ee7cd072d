"""Decides whether a maximum and the sums that depend on it can go through their terms together."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple, NoReturn

from mlir import ir

from tirbridge.analysis.accesses import Access, block_of, buffers_of, reads, writes
from tirbridge.analysis.conflicts import Instance, find_conflicts
from tirbridge.analysis.coverage import is_covered
from tirbridge.analysis.expr import Atom, Condition, Expr, all_equal
from tirbridge.analysis.reductions import find_updates
from tirbridge.analysis.terms import (
    Element,
    NoFormulaError,
    ScalarTerm,
    Storage,
    index,
    read,
    rewrite,
)
from tirbridge.dialects import tir
from tirbridge.ir.structure import collect, contains
from tirbridge.schedule.float_terms import HIGHEST, combine
from tirbridge.schedule.formula_blocks import (
    FormulaBlock,
    Formulas,
    apply,
    axes_in,
    reads_in,
    substitute,
)
from tirbridge.schedule.inits import between
from tirbridge.schedule.nests import own_nest, statements
from tirbridge.schedule.rescaling import InseparableError, Separated, Separator
from tirbridge.schedule.scratch import is_scratch
from tirbridge.schedule.step import Step, label

_EXTREMA = ("arith.maximumf", "arith.minimumf", "arith.maxnumf", "arith.minnumf")


class TileStage(NamedTuple):
    """A block that is computed a tile at a time, along one of its iterators."""

    block: FormulaBlock
    along: Atom
    value: ScalarTerm
    """Its new value, or the term of a sum."""
    storage: Storage | None = None
    """What stands for a tile of its results, with their shape."""


class DependentReductions:
    """`blocks` are the maximum or minimum, and then its sums. Making one may refuse the step."""

    def __init__(self, step: Step, blocks: Sequence[tir.BlockOp]) -> None:
        self._step, self._analysis, self.formulas = step, step.analysis, Formulas(step)
        roots = list(map(own_nest, blocks))
        self.frame = self._analysis.site_of(roots[0])
        for block, root in zip(blocks, roots):
            if block_of(root) != self.frame.body:
                step.refuse(f"{label(block)} is not in the same loop as {label(blocks[0])}", block)
        self._statements = statements(self.frame.body)
        self._accesses = list(map(self._analysis.accesses_in, self._statements))
        self._start, *places = map(self._statements.index, roots)
        if min(places) <= self._start or len({*places}) < len(places):
            step.refuse("the sums must be distinct, and come after the first block")
        self._end = max(places)
        self.roots: dict[FormulaBlock, ir.OpView] = {}
        self._producers: dict[Storage, FormulaBlock | None] = {}

        self.extremum = self._read_reduction(blocks[0], _EXTREMA)
        self.bounded = self._term_of(self.extremum)
        self.length = self._length_of(self.extremum, self.extremum.reduced[0].atom)
        result = self.extremum.target.storage
        if self.producer(result) is not self.extremum:
            reason = "each element that is read once, at its own iterators, from unchanging inputs"
            step.refuse(f"{label(blocks[0])} alone must write {reason}", blocks[0])
        self._dependent = self._find_dependents(result)
        self.reference = self.formulas.scratch(
            f"{result.name}_ref", result.type, result.shape, result
        )
        self.staged: list[TileStage] = []
        """The element-wise blocks between the extremum and the sums."""
        separator = Separator(self, self.extremum, self.bounded, self.reference, self._stage)
        self.wide = separator.wide
        self.sums: dict[FormulaBlock, Separated] = {}
        for _, block in sorted(zip(places, blocks[1:]), key=lambda each: each[0]):
            own = self._read_reduction(block, ("arith.addf",))
            self.sums[own] = self._separate(separator, own)
        self.replaced = self._find_replaced()
        """The element-wise blocks whose results only the sums needed."""
        self.producers = self._find_producers()
        """The blocks whose results only the reductions read, in their order."""
        self.early = self._find_early()
        """The statements that must move in front of the extremum."""

    def _position(self, block: FormulaBlock) -> int:
        return self._statements.index(self.roots[block])

    def _read(self, op: tir.BlockOp) -> FormulaBlock:
        root = own_nest(op)
        known = (block for block, own in self.roots.items() if own == root)
        block = next(known, None) or self.formulas.read(op)
        self.roots[block] = root
        return block

    def _read_reduction(self, op: tir.BlockOp, reducers: Sequence[str]) -> FormulaBlock:
        step, analysis = self._step, self._analysis
        if isinstance(updates := find_updates(analysis, op), tuple):
            step.refuse(f"{label(op)} is not a reduction: {updates[0]}", updates[1])
        try:
            block = self._read(op)
        except NoFormulaError as reason:
            step.refuse(f"{label(op)} cannot be rewritten: {reason}", op)
        if updates[0].reducer not in reducers or block.target.storage.type not in HIGHEST:
            what = "a sum" if len(reducers) == 1 else "a maximum or a minimum"
            step.refuse(f"{label(op)} is not {what} of floats with at least 16 bits", op)
        if len(block.reduced) != 1:
            step.refuse(f"{label(op)} must have one reduce iterator", op)
        counter = (block.loop_of(block.reduced[0].atom) or [None])[0]
        loops = [e for e in between(self.roots[block], op) if analysis.variable(e).atom != counter]

        def differ(source: Instance, sink: Instance) -> Condition:
            return ~all_equal(source.counters(loops), sink.counters(loops))

        stores = analysis.accesses_in(updates[0].store)
        self._length_of(block, block.reduced[0].atom)
        if conflict := next(find_conflicts(stores, stores, self.frame, differ), None):
            step.refuse(f"another loop of {label(op)} also reduces: {conflict}")
        return block

    def _length_of(self, block: FormulaBlock, along: Atom) -> Expr:
        loop, own = block.loop_of(along), {each.counter for each in block.loops}
        (axis,) = (each for each in block.axes if each.atom == along)
        if loop is None or own.intersection(loop.extent.atoms) or axis.extent != loop.extent:
            reason = "must run over its whole range, in a loop that nothing else depends on"
            self._refuse(f"`{along.name}` of block `{block.name}` {reason}", block)
        if block is not getattr(self, "extremum", block) and loop.extent != self.length:
            self._refuse(f"block `{block.name}` has {loop.extent} terms, not {self.length}", block)
        return loop.extent

    def _refuse(self, reason: str, block: FormulaBlock) -> NoReturn:
        self._step.refuse(reason, collect(self.roots[block], "memref.store")[-1])

    def _term_of(self, block: FormulaBlock) -> ScalarTerm:
        value, total = block.value, read(block.target)
        rest = [each for each in value.operands if each is not total]
        if len(rest) == len(value.operands):
            self._refuse(f"block `{block.name}` must combine its result with one term", block)
        term = combine("mulf", *rest) if value.op == "math.fma" else rest[0]
        return apply("arith.negf", term.type, term) if value.op == "arith.subf" else term

    def _touching(
        self, storage: Storage, among: Callable[[list[Access]], list[Access]]
    ) -> list[int]:
        buffer = self.formulas.buffers[storage]
        return [at for at, own in enumerate(self._accesses) if buffer in buffers_of(among(own))]

    def _find_dependents(self, result: Storage) -> set[ir.Value]:
        found = {self.formulas.buffers[result]}
        for own in self._accesses[self._start + 1 :]:
            if not found.isdisjoint(buffers_of(reads(own))):
                found.update(buffers_of(writes(own)))
        return found

    def depends(self, storage: Storage) -> bool:
        """Whether its contents follow from the extremum."""
        return self.formulas.buffers[storage] in self._dependent

    def producer(self, storage: Storage) -> FormulaBlock | None:
        """The block whose formula gives each element of `storage` that is read here."""
        if storage not in self._producers:
            self._producers[storage] = None
            with suppress(NoFormulaError):
                self._producers[storage] = self._find_producer(storage)
        return self._producers[storage]

    def _find_producer(self, storage: Storage) -> FormulaBlock | None:
        at, *others = self._touching(storage, writes) or [len(self._statements)]
        ops = collect(self._statements[at], "tir.block") if at <= self._end and not others else []
        if len(ops) != 1 or own_nest(ops[0]) != self._statements[at]:
            return None
        block, buffer = self._read(ops[0]), self.formulas.buffers[storage]
        is_update = any(each.storage is storage for each in reads_in(block.value))
        if (
            not block.is_invertible
            or is_update != bool(block.reduced)
            or self._find_overwrite(block)
        ):
            return None
        stores = writes(self._accesses[at])
        later = (
            a
            for own in self._accesses[: self._end + 1]
            if own is not self._accesses[at]
            for a in reads(own)
        )
        is_whole = all(is_covered(a, stores, self.frame) for a in later if a.buffer == buffer)
        return block if is_whole else None

    def _find_overwrite(self, block: FormulaBlock) -> ir.OpView | None:
        """A later statement, up to the last sum, that writes an input of `block`."""
        inputs = {each.storage for each in reads_in(*block.roots)} - {block.target.storage}
        places = (at for storage in inputs for at in self._touching(storage, writes))
        late = (at for at in places if self._position(block) < at <= self._end)
        return next((self._statements[at] for at in late), None)

    def expand(self, term: ScalarTerm, only: Callable[[Element], bool] = bool) -> ScalarTerm:
        """`term`, with the formulas of element-wise producers in place of their results."""

        def inline(element: Element) -> ScalarTerm:
            block = self.producer(element.storage) if only(element) else None
            if block is None or block.reduced:
                return read(element)
            return self.expand(substitute(block.value, block.instance(element.indices)), only)

        return rewrite([term], on_read=inline)[term]

    def _stage(self, block: FormulaBlock, along: Atom, value: ScalarTerm) -> Storage:
        self._length_of(block, along)
        old = block.target.storage
        storage = self.formulas.scratch(old.name, old.type, old.shape, old)
        self.staged.append(TileStage(block, along, value, storage))
        return storage

    def _separate(self, separator: Separator, block: FormulaBlock) -> Separated:
        term, name = self._term_of(block), self.extremum.target.storage.name
        try:
            found = separator.separate(term, block.reduced[0].atom)
        except InseparableError as error:
            place = self.formulas.places.get(error.term)
            reason = f"a term of `{block.name}` would see a partial value of `{name}`: {error}"
            self._step.refuse(reason, place) if place else self._refuse(reason, block)
        if found.rate is None:
            self._refuse(f"the terms of `{block.name}` hold no exponential of `{name}`", block)
        return found

    def _is_private(self, block: FormulaBlock, readers: Iterable[FormulaBlock]) -> bool:
        """Whether only `readers` see what `block` writes, and not after their loop."""
        buffer, storage = self.formulas.buffers[block.target.storage], block.target.storage
        roots = [self.roots[each] for each in (block, *readers)]
        accesses = self._analysis.accesses_to(buffer)
        late = [each.operand for own in self.sums.values() for each in own.deferred]
        late += [each.init for each in (self.extremum, *self.sums) if each.init]
        late += [own.rate for own in self.sums.values() if own.rate]
        late += [read(each.target) for each in self.sums]
        return (
            is_scratch(buffer)
            and all(any(contains(root, each.op) for root in roots) for each in accesses)
            and all(each.storage is not storage for each in reads_in(*late))
        )

    def _find_replaced(self) -> list[FormulaBlock]:
        found: list[FormulaBlock] = []
        blocks = (b for s, b in self._producers.items() if b and self.depends(s) and not b.reduced)
        for block in sorted(blocks, key=self._position, reverse=True):
            if self._is_private(block, [*found, *self.sums]):
                found.append(block)
        return found

    def _list_stages(self) -> list[TileStage]:
        terms = {self.extremum: self.bounded} | {b: own.term for b, own in self.sums.items()}
        return [*self.staged, *(TileStage(b, b.reduced[0].atom, t) for b, t in terms.items())]

    def _find_producers(self) -> list[TileStage]:
        found: list[TileStage] = []
        for own in reversed(self._accesses[: self._end]):
            stages = [*self._list_stages(), *found]
            storage = next(
                (self.formulas.storage(a.buffer) for a in writes(own) if a.is_plain), None
            )
            uses = [
                (stage.along, element.indices)
                for stage in stages
                for element in reads_in(stage.value, *filter(None, [stage.block.init]))
                if element.storage is storage and stage.block.target.storage is not storage
            ]
            block = (
                self.producer(storage) if storage and uses and not self.depends(storage) else None
            )
            readers = [self.extremum, *self.sums, *self.replaced, *(each.block for each in found)]
            if block is None or not self._is_private(block, readers):
                continue
            moved = {
                tuple(
                    (at, i.atom == along)
                    for at, i in enumerate(indices)
                    if along in axes_in(index(i))
                )
                for along, indices in uses
            }
            if len(moved) == 1 and len(dimensions := moved.pop()) == 1 and dimensions[0][1]:
                along = block.target.indices[dimensions[0][0]].atom
                is_whole = along and (loop := block.loop_of(along)) and loop.extent == self.length
                if along and is_whole and (block.init or not block.reduced):
                    found.insert(0, TileStage(block, along, block.value, block.target.storage))
        return found

    def _find_early(self) -> list[ir.OpView]:
        """What the terms read must be complete when the extremum starts."""
        stages = [*self._list_stages(), *self.producers]
        rates = [own.rate for own in self.sums.values() if own.rate]
        terms = [
            *(each.value for each in stages),
            *(e.block.init for e in self.producers if e.block.init),
        ]
        inside = {self.reference, *(each.storage for each in stages)}
        storages = {each.storage for each in reads_in(*terms, *rates)} - inside
        needed = {self.formulas.buffers[each] for each in storages}
        for block in (self.extremum, *self.sums):
            if writer := self._find_overwrite(block):
                self._step.refuse(f"an input of `{block.name}` is written again", writer)
        moved = {self._position(each.block) for each in self.producers}
        early: list[int] = []
        for at in (at for at in range(self._end, self._start, -1) if at not in moved):
            if not needed.isdisjoint(buffers_of(writes(self._accesses[at]))):
                early.insert(0, at)
                needed.update(buffers_of(self._accesses[at]))
        for at in early:
            own = self._accesses[at]
            passed = [
                a for n in range(self._start, at) if n not in early for a in self._accesses[n]
            ]
            passed += [a for n in moved if n < at for a in self._accesses[n]]
            for first, second in ((own, passed), (passed, own)):
                is_bare = not self._statements[at].regions
                if is_bare or {*buffers_of(writes(first))} & {*buffers_of(second)}:
                    reason = "the sums need what a statement writes, which cannot come before"
                    self._step.refuse(f"{reason} `{self.extremum.name}`", writes(own)[0].op)
        return [self._statements[at] for at in early]
