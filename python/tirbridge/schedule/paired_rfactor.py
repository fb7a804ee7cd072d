"""`rfactor` for an argmax or an argmin.

The parts only find the position of the term that wins. The block as it was written then runs on
that term, so its init, its index and its choice among equal values need no other treatment.
"""

import functools
import math

from mlir import ir

from tirbridge import _native
from tirbridge.analysis.accesses import writes
from tirbridge.analysis.conflicts import Instance, find_conflicts
from tirbridge.analysis.expr import (
    FALSE,
    ZERO,
    Atom,
    Condition,
    Expr,
    all_of,
    any_of,
    at_most,
    less,
    lift,
    within,
)
from tirbridge.analysis.footprints import delinearize, linearize
from tirbridge.analysis.reader import Reader
from tirbridge.analysis.reductions import PairedUpdate, split_accesses
from tirbridge.analysis.solver import is_possible
from tirbridge.dialects import tir
from tirbridge.ir.structure import (
    contains,
    is_argument,
    is_unsigned,
    name_of,
    owner_of,
    scope_of,
    value_name,
)
from tirbridge.schedule import emit
from tirbridge.schedule.nests import captured, child_in, sources
from tirbridge.schedule.partial_results import (
    Combiner,
    elements,
    make_partial,
    partial_shape,
    rename,
)
from tirbridge.schedule.primitives.loops import trip_count
from tirbridge.schedule.rewrite import before, clone, substitute, unwrap, wrap_in_if
from tirbridge.schedule.rfactor import Factoring
from tirbridge.schedule.scratch import allocate_as, is_scratch
from tirbridge.schedule.step import Step, label

# The predicates of `arith`, by which a term is better than another. The next one allows a tie.
_BETTER = {"maximumf": 2, "minimumf": 4, "maxsi": 4, "minsi": 2, "maxui": 8, "minui": 6}
_EQUAL_FLOATS, _UNEQUAL_FLOATS = 1, 13
_WRAPPING = {"arith.addi": Expr.__add__, "arith.subi": Expr.__sub__, "arith.muli": Expr.__mul__}


def factor_pair(
    step: Step, plan: Factoring, pair: PairedUpdate
) -> tuple[tir.BlockOp, list[Combiner]]:
    """The block of the partial results, and the three that follow it, in their order."""
    builder = _Builder(step, plan, pair)
    last_first = [builder.replay(), builder.find_position(), builder.find_best()]
    return builder.find_parts(), last_first[::-1]


def _compare(predicate: int, left: ir.Value, right: ir.Value) -> ir.Value:
    name = "arith.cmpf" if isinstance(left.type, ir.FloatType) else "arith.cmpi"
    flag = ir.IntegerType.get_signless(1)
    return emit.create(name, flag, left, right, predicate=tir.to_attribute(predicate))


def _equal(left: ir.Value, right: ir.Value) -> ir.Value:
    return _compare(_EQUAL_FLOATS * isinstance(left.type, ir.FloatType), left, right)


def _is_nan(value: ir.Value) -> ir.Value:
    return _compare(_UNEQUAL_FLOATS, value, value)


def _select(flag: ir.Value, then: ir.Value, otherwise: ir.Value) -> ir.Value:
    return emit.create("arith.select", then.type, flag, then, otherwise)


def _identity(reducer: str, kind: ir.Type) -> ir.Value:
    return emit.constant(_native.identity(reducer, kind), kind)


def _flip(bits: ir.Value) -> ir.Value:
    """Between the bits of a float and an integer that compares as it does, either way."""
    sign = emit.combine("arith.shrsi", bits, emit.constant(bits.type.width - 1, bits.type))
    mask = emit.combine("arith.andi", sign, _identity("arith.minsi", bits.type))
    return emit.combine("arith.xori", bits, mask)


def _counter_type(count: Expr, least_bits: int) -> ir.Type:
    """Lanes of counters take no more registers than those of the terms, where that is enough."""
    fitting = (n for n in (8, 16, 32) if n >= least_bits and not count.terms)
    bits = next((n for n in fitting if count.constant < 1 << n - 1), 64)
    return ir.IntegerType.get_signless(bits)


def _read_unwrapped(read: Reader, value: ir.Value) -> Expr:
    """What `value` would be if its type were wide enough."""
    op = owner_of(value)
    if not is_argument(value) and not isinstance(value.type, ir.IndexType):
        if name_of(op) in _WRAPPING:
            return _WRAPPING[name_of(op)](*(_read_unwrapped(read, each) for each in op.operands))
        if name_of(op) == "arith.index_cast":
            return read.expr(op.operands[0])
    return read.expr(value)


class _Builder:
    """A term's position is the number of iterations of the reduction that come before it."""

    def __init__(self, step: Step, plan: Factoring, pair: PairedUpdate) -> None:
        self._step, self._plan, self._pair, analysis = step, plan, pair, step.analysis
        self._counts = {loop: trip_count(analysis, loop) for loop in plan.reducing}
        self._check_nest()
        self._may_wrap = self._check_indices() if pair.compares_indices else FALSE
        best = pair.best.memref
        users = (use.owner for use in best.uses)
        is_seen = not is_scratch(best) or not all(contains(plan.block, op) for op in users)
        self._tie = pair.tie if is_seen else "with index"

        bits = getattr(best.type.element_type, "width", 64)
        rounds = math.prod((self._counts[loop] for loop in plan.others), start=lift(1))
        total = rounds * self._counts[plan.factor]
        counter, position = _counter_type(rounds, bits), _counter_type(total + 1, 32)
        self._limit: Condition = FALSE
        """When the positions do not fit their type."""
        if total.terms and plan.factor == plan.reducing[-1] and self._counts[plan.factor].number:
            # These parts are lanes, which wide counters would slow down for every length.
            position = ir.IntegerType.get_signless(32)
            counter = counter if counter.width <= max(bits, 32) else position
            self._limit = less((1 << 31) - 2, total)
        parts, shape = partial_shape(step, plan, best), analysis.reader.shape(best)

        unsigned, self._is_float = is_unsigned(best), isinstance(pair.term.type, ir.FloatType)
        # The best of integers is found by a tree of vector instructions, and that of floats is not.
        key = ir.IntegerType.get_signless(bits) if self._is_float else pair.term.type

        def scratch(like: ir.Value, suffix: str, sizes: list[Expr], kind: ir.Type) -> ir.Value:
            name = step.buffer_name(f"{value_name(like)}_{suffix}")
            return allocate_as(kind, sizes, name, scope_of(best), like == best and unsigned)

        with before(plan.root):
            self._bests = scratch(best, "rf", parts, best.type.element_type)
            self._rounds = scratch(pair.index.memref, "rf", parts, counter)
            self._best = scratch(best, "best", shape, key)
            self._position = scratch(pair.index.memref, "position", shape, position)

    def _check_nest(self) -> None:
        step, plan = self._step, self._plan
        counters = [loop.induction_variable for loop in plan.reducing]
        for loop in plan.reducing:
            if any(value in counters for value in sources(loop.operands)):
                step.refuse(f"the bounds of {label(loop)} depend on another reduction loop", loop)
        used = [*captured(plan.block), *sources(plan.block.operands)]
        for value in used + sources(v for loop in plan.reducing for v in loop.operands):
            if is_argument(value) or not contains(plan.root, op := owner_of(value)):
                continue
            if name_of(op) != "memref.dim" or any(
                contains(plan.root, owner_of(each)) for each in sources(op.operands)
            ):
                step.refuse("the block uses a value that is computed among its loops", op)
            op.operation.move_before(plan.root.operation)

    def _check_indices(self) -> Condition:
        """Ties go by position only while the indices rise. Returns when they might wrap."""
        step, pair, analysis = self._step, self._pair, self._step.analysis
        index = _read_unwrapped(analysis.reader, pair.new_index)
        stores, site = analysis.accesses_in(pair.best), analysis.inside(self._plan.block)

        def falls(source: Instance, sink: Instance) -> Condition:
            return all_of([source.precedes(sink), at_most(*sink.at([index]), *source.at([index]))])

        if any(find_conflicts(stores, stores, analysis.site_of(self._plan.root), falls)):
            step.refuse("it breaks ties by an index that may not rise with the loops", pair.index)
        kinds = pair.new_index.type, pair.index.memref.type.element_type
        bits = min(getattr(kind, "width", 64) for kind in kinds)

        def may_leave(start: int, extent: Expr | int) -> bool:
            return is_possible([*site.conditions, ~within(index, start, extent)], analysis.facts)

        if bits == 64 or not may_leave(-1 << bits - 1, 1 << bits):
            return FALSE
        extents = (it.extent for it in self._plan.block.iterators if it.kind == "reduce")
        count = math.prod(map(analysis.reader.expr, extents), start=lift(1))
        if may_leave(0, count):
            step.refuse("it breaks ties by an index that may not fit its type", pair.index)
        return less(1 << bits - 1, count)

    def find_parts(self) -> tir.BlockOp:
        """Each part keeps its best term, and the round of the other loops that it came in."""
        step, plan, pair = self._step, self._plan, self._pair
        _, own = split_accesses(step.analysis, plan.block)
        results = [each for each in own if each.buffer in (pair.best.memref, pair.index.memref)]
        body = step.analysis.common_site(*(each.site for each in results)).body
        updates = list(dict.fromkeys(child_in(body, store.op) for store in writes(own)))
        block, init = make_partial(step, plan)
        kind, counter = pair.term.type, self._rounds.type.element_type
        with ir.InsertionPoint(init.body), pair.best.location:
            part = elements(plan, block, pair.best)[1]
            emit.store(_identity(pair.reducer, kind), self._bests, part)
            emit.store(emit.constant(0, counter), self._rounds, part)
        with before(updates[-1]):
            part = elements(plan, block, pair.best)[1]
            best, kept = emit.load(self._bests, part), emit.load(self._rounds, part)
            better = _BETTER[pair.reducer.removeprefix("arith.")] + pair.keeps_last
            wins = _compare(better, pair.term, best)
            steps = list(block.body.arguments)[len(block.iterators) - len(plan.others) :]
            now = linearize(list(map(emit.variable, steps)), [self._counts[x] for x in plan.others])
            emit.store(_select(wins, emit.cast(emit.index(now), counter), kept), self._rounds, part)
            if self._tie == "extremum":
                best = emit.combine(pair.reducer, best, pair.term)
            else:
                best = _select(wins, pair.term, best)
                if pair.takes_nan:
                    best = _select(_is_nan(pair.term), emit.constant(math.nan, kind), best)
            emit.store(best, self._bests, part)
        for op in updates:
            step.discard(op)
        return block

    def _reduce(self, suffix: str, reducer: str, result: ir.Value) -> tuple[Combiner, ir.OpView]:
        """A block that reduces the parts into `result`, and its op that still needs a term."""
        combiner = Combiner(self._step, self._plan, has_init=False)
        block, kind = combiner.block, result.type.element_type
        rename(self._step, block, suffix)
        with ir.InsertionPoint(block.body), self._pair.best.location:
            with ir.InsertionPoint(tir.InitOp().body):
                element = elements(self._plan, block, combiner.stores[0])[0]
                emit.store(_identity(reducer, kind), result, element)
            element = elements(self._plan, block, combiner.stores[0])[0]
            total = emit.combine(reducer, *[emit.load(result, element)] * 2)
            emit.store(total, result, element)
        return combiner, owner_of(total)

    def find_best(self) -> Combiner:
        reducer, key = self._pair.reducer, self._best.type.element_type
        is_maximum = reducer == "arith.maximumf"
        if self._is_float:
            reducer = "arith.maxsi" if is_maximum else "arith.minsi"
        combiner, update = self._reduce("best", reducer, self._best)
        with before(update):
            part = elements(self._plan, combiner.block, combiner.stores[0])[1]
            term = own = emit.load(self._bests, part)
            if self._is_float:
                term = _flip(emit.create("arith.bitcast", key, own))
            if self._pair.takes_nan or self._tie == "extremum":
                top = _identity("arith.minsi" if is_maximum else "arith.maxsi", key)
                term = _select(_is_nan(own), top, term)
            update.operands[1] = term
        return combiner

    def _load_best(self, element: list[ir.Value]) -> ir.Value:
        key, kind = emit.load(self._best, element), self._bests.type.element_type
        return emit.create("arith.bitcast", kind, _flip(key)) if self._is_float else key

    def find_position(self) -> Combiner:
        """The first position, or the last, of the parts that are as good as the best."""
        plan, kind = self._plan, self._position.type.element_type
        reducer = "arith.maxsi" if self._pair.keeps_last else "arith.minsi"
        combiner, update = self._reduce("position", reducer, self._position)
        counts = [self._counts[loop].replace(combiner.renamed.get) for loop in plan.reducing]
        at = plan.reducing.index(plan.factor)
        sides = [math.prod(each, start=lift(1)) for each in (counts[:at], counts[at + 1 :])]
        with before(update):
            element, part = elements(plan, combiner.block, combiner.stores[0])
            kept = emit.variable(emit.cast(emit.load(self._rounds, part), ir.IndexType.get()))
            outer, inner = delinearize(kept, sides) if at else (ZERO, kept)
            digits = [outer, emit.variable(combiner.block.body.arguments[0]), inner]
            position = emit.cast(emit.index(linearize(digits, [ZERO, counts[at], sides[1]])), kind)
            ties = _equal(emit.load(self._bests, part), self._load_best(element))
            # With the identity here, LLVM would make a chain of choices of what can be a tree.
            none = -1 if self._pair.keeps_last else (1 << kind.width - 1) - 2
            update.operands[1] = _select(ties, position, emit.constant(none, kind))
        return combiner

    def _needs_all(self, best: ir.Value, start: ir.Value, combiner: Combiner) -> ir.Value:
        """Whether the winner is unknown, or the other terms might leave a mark on the result."""
        flags = [_equal(best, _identity(self._pair.reducer, best.type))]
        if isinstance(best.type, ir.FloatType):
            flags += [_is_nan(best), _is_nan(start)]
        if self._tie == "other":
            flags.append(_equal(best, emit.constant(0, best.type)))
        if (wraps := any_of([self._may_wrap, self._limit])) != FALSE:
            flags.append(emit.condition(wraps.replace(combiner.renamed.get)))
        return functools.reduce(lambda a, b: emit.combine("arith.ori", a, b), flags)

    def replay(self) -> Combiner:
        """The old block, with its init, in loops that as a rule visit the winner alone."""
        step, plan, read = self._step, self._plan, self._step.analysis.reader
        combiner = Combiner(step, plan, visits_parts=False)
        block, known = combiner.block, dict(combiner.renamed)
        if block.init and all(it.kind != "reduce" for it in block.iterators):
            unwrap(step, block.init)
        counts = [self._counts[loop].replace(known.get) for loop in plan.reducing]
        point = ir.InsertionPoint(block.body)
        with point, plan.block.location:
            local = Reader(inside=block)
            element = [emit.index(local.expr(index)) for index in combiner.stores[0].indices]
            output, best = self._pair.best.memref, self._load_best(element)
            needs_all = self._needs_all(best, emit.load(output, element), combiner)
            position = emit.cast(emit.load(self._position, element), ir.IndexType.get())
        digits = delinearize(emit.variable(position), counts)
        for loop, digit, count in zip(plan.reducing, digits, counts):
            with point, loop.location:
                first = _select(needs_all, emit.index(0), emit.index(digit))
                extent = _select(needs_all, emit.index(count), emit.index(1))
                new = tir.ForOp(first, extent, name=loop.var_name.value)
            start, _, stride = (each.replace(known.get) for each in read.bounds(loop))
            known[read.expr(loop.induction_variable).atom] = (
                start + emit.variable(new.induction_variable) * stride
            )
            point = ir.InsertionPoint(new.body)
        with point, plan.block.location:
            self._paste(combiner, known)
        if self._tie == "extremum":
            with ir.InsertionPoint(block.body), self._pair.best.location:
                held = emit.load(output, element)
                merged = emit.combine(self._pair.reducer, held, best)
                emit.store(_select(needs_all, held, merged), output, element)
        return combiner

    def _paste(self, combiner: Combiner, known: dict[Atom | None, Expr]) -> None:
        """The update of the old block, for the values that `known` gives its loops."""
        step, plan, read = self._step, self._plan, self._step.analysis.reader
        known = known | {
            read.expr(it.binding).atom: emit.variable(value)
            for it, value in zip(plan.block.iterators, combiner.iterators)
            if it.kind != "reduce" and read.expr(it.binding).atom in known
        }
        values = [
            emit.index(read.expr(it.binding).replace(known.get)) if it.kind == "reduce" else value
            for it, value in zip(plan.block.iterators, combiner.iterators)
        ]
        copy: tir.BlockOp = clone(plan.block)
        for iterator, value in zip(copy.body.arguments, values):
            iterator.replace_all_uses_with(value)
        with before(copy):
            for loop in plan.loops:
                variable = loop.induction_variable
                substitute(variable, emit.index(known[read.expr(variable).atom]), within=copy)
        if copy.init:
            step.discard(copy.init)
        wrap_in_if([copy], plan.inner.replace(known.get))
        unwrap(step, copy)
