"""The edits that primitives are made of. None of them checks anything."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from mlir import ir

from tirbridge.analysis.accesses import buffers_of
from tirbridge.analysis.boxes import Box
from tirbridge.analysis.expr import TRUE, Condition, Expr, all_of
from tirbridge.analysis.reader import Reader
from tirbridge.analysis.solver import is_possible
from tirbridge.dialects import tir
from tirbridge.ir.equality import is_pure, only_reads
from tirbridge.ir.structure import body_of, collect, contains, name_of, owner_of
from tirbridge.schedule import emit
from tirbridge.schedule.nests import captured, contents, own_nest, sources
from tirbridge.schedule.step import ID, Step, forget_ids


@contextmanager
def before(op: ir.OpView) -> Iterator[None]:
    """Build in front of `op`, with its location."""
    with ir.InsertionPoint(op), op.location:
        yield


@contextmanager
def after(op: ir.OpView) -> Iterator[None]:
    with ir.InsertionPoint.after(op.operation), op.location:
        yield


def end_of(body: ir.Block) -> ir.InsertionPoint:
    is_open = name_of(body.owner).startswith("tir.")
    return ir.InsertionPoint(body) if is_open else ir.InsertionPoint.at_block_terminator(body)


def move_here(ops: Iterable[ir.OpView]) -> None:
    """Move `ops` to the current insertion point."""
    point = ir.InsertionPoint.current
    for op in ops:
        if point.ref_operation is None:
            point.block.append(op.operation)
        else:
            op.operation.move_before(point.ref_operation)


def move_to_start(op: ir.OpView, body: ir.Block) -> None:
    op.operation.move_before(body.operations[0].operation)


def clone(op: ir.OpView) -> ir.OpView:
    """A copy at the current insertion point, which no handle refers to."""
    copy = op.operation.clone(ir.InsertionPoint.current).opview
    forget_ids(copy)
    return copy


def twin(op: ir.OpView, original: ir.OpView, copy: ir.OpView) -> ir.OpView:
    """The op of `copy` that matches `op` of `original`."""
    return collect(copy, name_of(op))[collect(original, name_of(op)).index(op)]


def substitute(old: ir.Value, new: ir.Value, within: ir.OpView | None = None) -> None:
    """Use `new`, an `index`, for the variable `old`: everywhere, or in the bodies of `within`."""
    uses = [(use.owner, use.operand_number) for use in old.uses]
    narrow = emit.cast(new, old.type)
    for user, position in uses:
        if within is None or (user != within and contains(within, user)):
            user.operands[position] = narrow
            # The analysis cannot see through a cast to a narrower type and back.
            if name_of(user) == "arith.index_cast" and narrow != new:
                user.result.replace_all_uses_with(new)


def redirect(access: ir.OpView, buffer: ir.Value, indices: Sequence[ir.Value]) -> None:
    """Replace a load or a store by one of another element. The old op is erased."""
    with before(access):
        if name_of(access) == "memref.store":
            emit.store(access.operands[0], buffer, indices)
        else:
            access.result.replace_all_uses_with(emit.load(buffer, indices))
    access.operation.erase()


@contextmanager
def loop_nest(
    extents: Sequence[Expr], names: Sequence[str] | None = None
) -> Iterator[list[tir.ForOp]]:
    """Build inside new serial loops."""
    loops, point = [], ir.InsertionPoint.current
    for at, extent in enumerate(extents):
        with point:
            loops.append(tir.ForOp(0, emit.index(extent), name=names[at] if names else f"ax{at}"))
        point = ir.InsertionPoint(loops[-1].body)
    with point:
        yield loops


def set_bounds(loop: tir.ForOp, start: Expr, extent: Expr) -> None:
    with before(loop):
        for at, bound in enumerate(emit.span(start, extent)):
            loop.operands[at] = emit.cast(bound, loop.induction_variable.type)


def shift_variable(loop: tir.ForOp, offset: Expr) -> None:
    """Have the body see the variable of `loop`, an `index`, less `offset`."""
    users = [(use.owner, use.operand_number) for use in loop.induction_variable.uses]
    with ir.InsertionPoint.at_block_begin(loop.body), loop.location:
        old = emit.index(emit.variable(loop.induction_variable) - offset)
    for user, at in users:
        user.operands[at] = old


def box_block(step: Step, name: str, shape: Sequence[Expr], box: Box) -> tir.BlockOp:
    """An empty block, in new loops, whose iterators take the points of `box` within `shape`."""
    with loop_nest(box.extents) as loops:
        point = [a + emit.variable(loop.induction_variable) for a, loop in zip(box.mins, loops)]
        iterators = [
            tir.Iterator("spatial", f"v{at}", 0, emit.index(size), emit.index(binding))
            for at, (size, binding) in enumerate(zip(shape, point))
        ]
        test = emit.predicate(box.predicate(point))
        return tir.BlockOp(step.block_name(name), iterators, predicate=test)


def rebuild(
    step: Step,
    block: tir.BlockOp,
    iterators: Sequence[tir.Iterator],
    predicate: ir.Value | None,
) -> tir.BlockOp:
    """Move the body and the handle of `block` to a new one, at the current insertion point.

    The caller replaces the old iterators.
    """
    new = tir.BlockOp(block.block_name.value, iterators, predicate=predicate, loc=block.location)
    for key in (ID, "annotations", "tir.tensorized", "tir.device"):
        if key in block.attributes:
            new.attributes[key] = block.attributes[key]
    with ir.InsertionPoint(new.body):
        move_here(list(block.body.operations))
    step.discard(block)
    return new


def rebind(
    step: Step, block: tir.BlockOp, bindings: Sequence[ir.Value], predicate: ir.Value | None
) -> tir.BlockOp:
    """`rebuild`, with the same iterators."""
    iterators = [it._replace(binding=value) for it, value in zip(block.iterators, bindings)]
    new = rebuild(step, block, iterators, predicate)
    for old, argument in zip(block.body.arguments, new.body.arguments):
        old.replace_all_uses_with(argument)
    return new


def restrict(step: Step, block: tir.BlockOp, test: Condition) -> tir.BlockOp:
    """Add `test` to the predicate of `block`."""
    if test == TRUE:
        return block
    with before(block):
        flag = emit.condition(test)
        if block.predicate is not None:
            flag = emit.combine("arith.andi", block.predicate, flag)
        return rebind(step, block, list(block.bindings), flag)


def prune_predicate(step: Step, block: tir.BlockOp) -> tir.BlockOp:
    """Drop the parts of the predicate that always hold. Needs and leaves a tidy function."""
    analysis = step.analysis
    *around, test = analysis.inside(block).conditions
    needed = [part for part in test.conjuncts if is_possible([*around, ~part], analysis.facts)]
    if block.predicate is not None:
        with before(block):
            block = rebind(step, block, list(block.bindings), emit.predicate(all_of(needed)))
        step.tidy()
    return block


def wrap_in_if(ops: Sequence[ir.OpView], test: Condition) -> None:
    if test == TRUE or not ops:
        return
    with before(ops[0]):
        branch = ir.Operation.create("scf.if", [], [emit.condition(test)], regions=2)
        with ir.InsertionPoint(ir.Block.create_at_start(branch.regions[0])):
            move_here(ops)
            ir.Operation.create("scf.yield")


def guard(step: Step, body: ir.Block, test: Condition) -> None:
    """Run what is in `body` only if `test` holds, testing as far inside as is safe."""
    if test == TRUE:
        return
    ops = contents(body)
    if not all(_is_harmless(op, test) for op in ops):
        wrap_in_if(ops, test)
        return
    for op in ops:
        if isinstance(op, tir.BlockOp):
            restrict(step, op, test)
        elif op.regions:
            guard(step, body_of(op), test)


def _is_harmless(op: ir.OpView, test: Condition) -> bool:
    """Whether `op` itself does nothing wrong in an iteration that should not run."""
    if isinstance(op, tir.AllocOp):
        owners = map(owner_of, sources(op.operands))
        return all(name_of(owner) in ("memref.dim", "func.func") for owner in owners)
    name = name_of(op)
    if name == "memref.load" and any(atom.kind == "load" for atom in test.atoms):
        # The bounds of a sparse row, which the test loads anyway.
        return (
            isinstance(op.result.type, ir.IntegerType)
            and Reader().expr(op.result).atom in test.atoms
        )
    return name in ("tir.block", "tir.for", "tir.launch_thread", "memref.dim") or is_pure(name)


def sweep(op: ir.OpView) -> None:
    """Erase the loads, arithmetic and scratch in `op` that nothing uses. Needs a tidy function."""
    for body in (body for region in op.regions for body in region):
        for inner in reversed(list(body.operations)):
            is_removable = inner.results and (isinstance(inner, tir.AllocOp) or only_reads(inner))
            if is_removable and not any(any(True for _ in each.uses) for each in inner.results):
                inner.operation.erase()
            else:
                sweep(inner)


def unwrap(step: Step, op: ir.OpView) -> None:
    """Put the body of a loop or block in its place."""
    with before(op):
        move_here(list(body_of(op).operations))
    step.discard(op)


def use_iterators(step: Step, block: tir.BlockOp) -> None:
    """Where `block` uses a loop variable that is an iterator's binding, use the iterator."""
    outside, read = captured(block), step.analysis.reader.expr
    pairs = [
        (atom.source, iterator)
        for binding, iterator in zip(block.bindings, block.body.arguments)
        if (atom := read(binding).atom) and atom.kind == "loop" and atom.source in outside
    ]
    for variable, iterator in pairs:
        with ir.InsertionPoint.at_block_begin(block.body):
            substitute(variable, iterator, within=block)
    if pairs:
        step.tidy()


def add_iterators(
    step: Step, block: tir.BlockOp, loops: Sequence[tir.ForOp], kind: str
) -> tir.BlockOp:
    """Have `block` use a new iterator for the variable of each loop. Leaves a tidy function."""
    # Spatial ones go first, as outer axes.
    start = 0 if kind == "spatial" else len(block.iterators)
    with before(block):
        iterators, index = block.iterators, ir.IndexType.get()
        for at, loop in enumerate(loops, start):
            values = (emit.cast(v, index) for v in (loop.min, loop.extent, loop.induction_variable))
            iterators.insert(at, tir.Iterator(kind, f"v{loop.var_name.value}", *values))
        new = rebuild(step, block, iterators, block.predicate)
    arguments = list(new.body.arguments)
    added = [arguments.pop(start) for _ in loops]
    for old, argument in zip(block.body.arguments, arguments):
        old.replace_all_uses_with(argument)
    step.tidy()
    with ir.InsertionPoint.at_block_begin(new.body):
        for loop, argument in zip(loops, added):
            substitute(loop.induction_variable, argument, within=new)
    step.tidy()
    return new


def remove_nest(step: Step, block: ir.OpView) -> None:
    """Remove `block`, the loops that only it was in, and scratch that only it used."""
    buffers = buffers_of(step.analysis.accesses_in(block))
    root = own_nest(block)
    outside = [b for b in buffers if name_of(owner_of(b)) == "tir.alloc"]
    outside = [b for b in outside if not contains(root, owner_of(b))]
    step.discard(root)
    step.tidy()
    for buffer in outside:
        if not list(buffer.uses):
            owner_of(buffer).operation.erase()
