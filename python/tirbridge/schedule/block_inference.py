"""Gives the statements of plain loops their blocks, and infers the kinds of the iterators."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from mlir import ir

from tirbridge.analysis.accesses import Access, Analysis, block_of, home_of, reads, writes
from tirbridge.analysis.expr import Expr
from tirbridge.analysis.extremes import range_over
from tirbridge.analysis.thread_bindings import tag_of
from tirbridge.dialects import tir
from tirbridge.ir.ops import MATRIX_OPS, Role, names_with
from tirbridge.ir.structure import (
    ancestors,
    body_of,
    collect,
    contains,
    name_of,
    ops_in,
    owner_of,
    value_name,
)
from tirbridge.schedule import emit
from tirbridge.schedule.nests import (
    contents,
    has_loose_statements,
    is_in_block,
    is_statement,
    parent_of,
    sources,
    statements,
)
from tirbridge.schedule.rewrite import before, move_here, substitute
from tirbridge.schedule.statement_groups import StatementGroups
from tirbridge.schedule.step import Step
from tirbridge.schedule.upstream_loops import lower_upstream_loops, lower_variables

_OF_THREADS = ("tir.launch_thread", "tir.barrier", *MATRIX_OPS, *names_with(Role.COLLECTIVE))


def find_plain_nests(function: ir.OpView) -> list[ir.OpView]:
    """The statements of the function that need blocks. A GPU kernel is left as it was written."""
    return [
        op
        for op in body_of(function).operations
        if op.regions
        and has_loose_statements(op)
        and not collect(op, *_OF_THREADS)
        and not any(map(tag_of, collect(op, "tir.for")))
        and all(len(region.blocks) <= 1 for each in (op, *ops_in(op)) for region in each.regions)
    ]


@dataclass
class _Group:
    """The ops of a future block."""

    ops: list[ir.OpView]
    init: list[ir.OpView] = field(default_factory=list)
    summed: list[tir.ForOp] = field(default_factory=list)
    """The loops between the init and the others."""

    def accesses(self, analysis: Analysis) -> list[Access]:
        """Those to buffers that outlive it."""
        found = (access for op in self.ops for access in analysis.accesses_in(op))
        return [a for a in found if not any(contains(op, owner_of(a.buffer)) for op in self.ops)]

    @property
    def inputs(self) -> list[ir.Value]:
        ops = (each for op in self.ops + self.init for each in (op, *ops_in(op)))
        return sources(value for op in ops for value in op.operands)


def _find_groups(step: Step, op: ir.OpView, is_in_loop: bool = False) -> Iterator[_Group]:
    is_in_loop |= isinstance(op, tir.ForOp)
    for body in (body for region in op.regions for body in region):
        if is_in_loop:
            yield from map(_Group, StatementGroups(step, body).find())
        for inner in contents(body):
            if not isinstance(inner, tir.BlockOp) and collect(inner, "tir.for"):
                yield from _find_groups(step, inner, is_in_loop)


def _moves(analysis: Analysis, store: Access, loop: tir.ForOp) -> bool:
    """Whether the iterations of `loop` may store to different elements."""
    if analysis.site(home_of(store.buffer)).lies_in(analysis.inside(loop)):
        return True
    atoms, outside = [a for index in store.indices for a in index.atoms], analysis.site_of(loop)
    is_data = any(atom.kind == "data" and not outside.is_fixed(atom) for atom in atoms)
    return is_data or analysis.variable(loop).atom in atoms


def _updates(accesses: list[Access]) -> list[Access]:
    read = {(load.buffer, load.indices) for load in reads(accesses)}
    return [store for store in writes(accesses) if (store.buffer, store.indices) in read]


def _adopt_init(analysis: Analysis, update: _Group, groups: list[_Group]) -> _Group | None:
    """The store that starts the sum of `update`, just in front of the loops that it sums over."""
    own = update.accesses(analysis)
    if len(writes(own)) != 1 or not (stores := _updates(own)) or not stores[0].is_plain:
        return None
    store, top, chain = stores[0], update.ops[-1], list[tir.ForOp]()
    if any(a.buffer == store.buffer and a.indices != store.indices for a in own):
        return None
    while isinstance(loop := parent_of(top), tir.ForOp) and not _moves(analysis, store, loop):
        if contents(loop.body) != (chain[:1] or update.ops) or loop.kind != "serial":
            break
        chain.insert(0, top := loop)
    counters = {each.atom for each in analysis.variables(analysis.site_of(top).loops)}
    own_counters = {analysis.variable(loop).atom for loop in chain}
    for bound in (each for loop in chain for each in analysis.reader.bounds(loop)):
        # In a triangle, some sums are empty, and most steps would have to refuse their inits.
        is_slanted = any(t.kind != "load" and counters & {*t.atoms} for t in bound.terms)
        if is_slanted or own_counters & {*bound.atoms}:
            return None
    earlier = statements(block_of(top))[: statements(block_of(top)).index(top)] if chain else []
    start = next((group for group in groups if earlier and earlier[-1] in group.ops), None)
    if start is None or start.init or any(map(is_statement, start.ops[:-1])):
        return None
    first = start.accesses(analysis)
    touching = [(a.op, a.indices) for a in first if a.buffer == store.buffer]
    is_start = touching == [(start.ops[-1], store.indices)] and first[-1].is_write
    between = contents(block_of(top))
    between = between[between.index(start.ops[-1]) + 1 : between.index(top)]
    if not is_start or any(
        a.buffer == store.buffer for op in between for a in analysis.accesses_in(op)
    ):
        return None
    update.init, update.summed = start.ops, chain
    return start


def _choose_kind(analysis: Analysis, group: _Group, loop: tir.ForOp) -> str | None:
    """None for a loop that only repeats the block."""
    own = group.accesses(analysis)
    still = [store for store in writes(own) if not _moves(analysis, store, loop)]
    is_repeated = analysis.reader.bounds(loop)[1].number != 1
    is_summed = is_repeated and any(store in still for store in _updates(own))
    if loop in group.summed or (is_summed and not group.init):
        return "reduce"
    if writes(own) and not still:
        return "spatial"
    return "opaque" if loop.induction_variable in group.inputs else None


def _list_iterators(analysis: Analysis, group: _Group) -> dict[tir.ForOp, tuple[str, Expr, Expr]]:
    around = [op for op in ancestors(group.ops[0]) if isinstance(op, tir.ForOp)][::-1]
    found = {}
    for at, loop in enumerate(around):
        if kind := _choose_kind(analysis, group, loop):
            box = None if loop in group.summed else range_over(analysis, loop, around[:at])
            found[loop] = kind, *(box or analysis.reader.bounds(loop)[:2])
    return found


def _take_predicate(analysis: Analysis, group: _Group) -> ir.OpView | None:
    """The `if` that is all of `group`, if only loops and sizes decide it."""
    (branch, *others) = group.ops
    if others or group.init or name_of(branch) != "scf.if" or branch.regions[1].blocks:
        return None
    kinds = {atom.kind for atom in analysis.reader.condition(branch.operands[0]).atoms}
    return None if kinds & {"data", "load"} else branch


def _wrap(step: Step, group: _Group) -> tuple[tir.BlockOp, Sequence[tir.ForOp]]:
    analysis = step.analysis
    iterators, branch = _list_iterators(analysis, group), _take_predicate(analysis, group)
    stores = writes(group.accesses(analysis))
    name = step.block_name((value_name(stores[0].buffer) if stores else None) or "statement")
    with before(group.ops[-1]):
        listed, index = [], ir.IndexType.get()
        for loop, (kind, *domain) in iterators.items():
            values = emit.cast(loop.min, index), emit.cast(loop.extent, index)
            if tuple(domain) != analysis.reader.bounds(loop)[:2]:
                values = emit.span(*domain)
            binding = emit.cast(loop.induction_variable, index)
            listed.append(tir.Iterator(kind, f"v{loop.var_name.value}", *values, binding))
        block = tir.BlockOp(name, listed, predicate=branch and branch.operands[0])
    return block, list(iterators)


def _fill(step: Step, group: _Group, block: tir.BlockOp) -> None:
    with ir.InsertionPoint(block.body), block.location:
        if group.init:
            with ir.InsertionPoint(tir.InitOp(loc=group.init[-1].location).body):
                move_here(group.init)
        if block.predicate is None:
            move_here(group.ops)
        else:
            move_here(list(body_of(group.ops[0]).operations)[:-1])
            step.discard(group.ops[0])


def wrap_plain_statements(step: Step) -> list[tir.BlockOp]:
    """Returns the new blocks. Leaves a tidy function."""
    for nest in find_plain_nests(step.function):
        lower_upstream_loops(step, nest)
    step.tidy()
    lower_variables(step)
    step.tidy()
    nests = find_plain_nests(step.function)
    for op in (op for nest in nests for op in ops_in(nest)):
        # Without its name, index arithmetic floats to each statement that uses it.
        is_index = op.results and all(str(v.type) == "index" for v in (*op.operands, *op.results))
        if is_index and "tir.name" in op.attributes and not is_in_block(op):
            del op.attributes["tir.name"]
    step.tidy()
    groups = [group for nest in nests for group in _find_groups(step, nest)]
    step.tidy()
    starts = [_adopt_init(step.analysis, group, groups) for group in groups]
    groups = [group for group in groups if not any(group is start for start in starts)]
    order = {op: at for at, op in enumerate(ops_in(step.function))}
    groups.sort(key=lambda group: order[group.ops[0]])
    made = [_wrap(step, group) for group in groups]
    for group, (block, _) in zip(groups, made):
        _fill(step, group, block)
    step.tidy()
    for block, loops in made:
        with ir.InsertionPoint.at_block_begin(block.body), block.location:
            for loop, iterator in zip(loops, block.body.arguments):
                substitute(loop.induction_variable, iterator, within=block)
    step.tidy()
    return [block for block, _ in made]
