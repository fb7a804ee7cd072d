"""Steps that take a reduction apart."""

from mlir import ir

from tirbridge import _native
from tirbridge.analysis.accesses import buffers_of, writes
from tirbridge.analysis.expr import ZERO, maximum
from tirbridge.analysis.reader import Reader
from tirbridge.analysis.reductions import Update
from tirbridge.analysis.thread_bindings import tag_of
from tirbridge.dialects import tir
from tirbridge.ir.structure import contains, owner_of, scope_of, value_name
from tirbridge.schedule import emit, inits
from tirbridge.schedule.handles import Block, Loop
from tirbridge.schedule.nests import contents, loops_around, own_nest, statements
from tirbridge.schedule.primitives.loops import trip_count
from tirbridge.schedule.rewrite import after, before, rebuild, redirect, sweep, twin, wrap_in_if
from tirbridge.schedule.rfactor import Factoring
from tirbridge.schedule.scratch import CONCURRENT, allocate, find_race, hoist, is_scratch
from tirbridge.schedule.step import ID, Step, label


def decompose_reduction(
    step: Step, block: Block | str, loop: Loop, *, unchecked: bool = False
) -> Block:
    """Move the init of a block in front of one of its loops, as a new block, which is returned.

        for i, k in T.grid(4, 8):               for i in range(4):
            if k == 0:                              Y[i] = 0
                Y[i] = 0                =>      for i, k in T.grid(4, 8):
            Y[i] += X[i, k]                         Y[i] += X[i, k]

    The blocks' names get `_init` and `_update`. No init may pass another access to its element.
    """
    reduction, root = step.block(block), step.loop(loop)
    step.action = f"decompose {label(reduction)} at {label(root)}"
    if not reduction.init:
        step.refuse("it has no init")
    if root not in loops_around(reduction):
        step.refuse("the loop is not one of the block's")
    if not unchecked and (outer := inits.find_skipping_loop(step, reduction, root)):
        step.refuse(f"the init would stay in {label(outer)}, which reduces and may be empty", outer)
    inits.share_scratch(step, reduction, root)
    if not unchecked and (conflict := inits.find_obstacle(step, reduction, root)):
        step.refuse(f"the init would move past another access: {conflict}")
    # Threads share a reduction only while its init is part of its block, or outside their loop.
    reducing = step.analysis.reducing_loops(reduction)
    bound = (each for each in loops_around(root) if isinstance(each, tir.ForOp) and tag_of(each))
    shared = [each for each in bound if each in reducing]
    _, init = inits.split_off(step, reduction, root)
    if not unchecked and shared:
        step.tidy()
        step.refuse_any(find_race(step, each) for each in shared)
    name = step.block_name(f"{reduction.block_name.value}_update")
    reduction.attributes["block_name"] = ir.StringAttr.get(name)
    return step.block_handle(init)


def rfactor(step: Step, loop: Loop, factor_axis: int) -> Block:
    """Keep a partial result for each iteration of a reduction loop, and combine them afterwards.

        for k_0, k_1 in T.grid(8, 4):           for k_0, k_1 in T.grid(8, 4):
            Y[()] += X[k_0 * 4 + k_1]   =>          Y_rf[k_1] += X[k_0 * 4 + k_1]
                                                for k_1 in range(4):
                                                    Y[()] += Y_rf[k_1]

    The loop must hold one block, which reduces by `+`, `*`, `min`, `max`, `and` or `or`. The
    partial results start from the reducer's identity, and get their new axis at `factor_axis`.
    Returns their block. The old block's handle, and its init, go to the block that combines them.
    """
    factor = step.loop(loop)
    step.action = f"rfactor {label(factor)}"
    block = factor
    while isinstance(block, tir.ForOp) and len(inner := statements(block.body)) == 1:
        block = inner[0]
    if not isinstance(block, tir.BlockOp):
        step.refuse("it must hold one block, and nothing else but loops")
    root = own_nest(block)
    outputs = buffers_of(writes(step.analysis.accesses_in(block)))
    hoist(step, [b for b in outputs if is_scratch(b) and contains(root, owner_of(b))], root)

    plan = Factoring(step, block, root, factor, factor_axis)
    with before(root):
        partials = [_allocate_partials(step, plan, update) for update in plan.updates]
    with after(root):
        nest, copy = inits.copy_nest(step, root, block)
    # The copy of the loop reduces, which only the threads of one block can do at once.
    if factor.kind in CONCURRENT and not tag_of(factor).startswith("threadIdx"):
        combining = twin(factor, root, nest)
        combining.kind = "serial"
        if combining.thread is not None:
            del combining.attributes["thread"]
    idle = [twin(each, root, nest) for each in plan.others]
    combiner = _make_combiner(step, plan, nest, copy, partials)
    partial = _make_partial(step, plan, partials)
    if ID in partial.attributes:
        combiner.attributes[ID] = partial.attributes[ID]
        del partial.attributes[ID]
    step.tidy()
    inits.keep_first_iterations(step, nest, combiner, idle)
    sweep(partial)
    return step.block_handle(partial)


def _allocate_partials(step: Step, plan: Factoring, update: Update) -> ir.Value:
    buffer, count = update.store.memref, trip_count(step.analysis, plan.factor)
    shape = plan.insert(step.analysis.reader.shape(buffer), maximum(count, ZERO))
    return allocate(buffer, shape, step.buffer_name(f"{value_name(buffer)}_rf"), scope_of(buffer))


def _counter(step: Step, kind: str, loop: tir.ForOp) -> tir.Iterator:
    """An iterator that counts the iterations of `loop`."""
    start, _, stride = step.analysis.reader.bounds(loop)
    position = emit.index((step.analysis.variable(loop) - start) // stride)
    count = emit.index(trip_count(step.analysis, loop))
    return tir.Iterator(kind, f"v{loop.var_name.value}", 0, count, position)


def _elements(
    plan: Factoring, block: tir.BlockOp, store: ir.OpView
) -> tuple[list[ir.Value], list[ir.Value]]:
    """The element that `store` writes, and its partial result for the first iterator of `block`."""
    element = list(map(Reader(inside=block).expr, store.indices))
    partial = plan.insert(element, emit.variable(block.body.arguments[0]))
    return list(map(emit.index, element)), list(map(emit.index, partial))


def _make_combiner(
    step: Step, plan: Factoring, nest: ir.OpView, copy: tir.BlockOp, partials: list[ir.Value]
) -> tir.BlockOp:
    """Turn `copy`, in `nest`, into the block that adds the partial results to the outputs."""
    analysis = step.analysis
    twins = {loop: twin(loop, plan.root, nest) for loop in plan.loops}
    renamed = {analysis.variable(old).atom: analysis.variable(new) for old, new in twins.items()}
    stores = [twin(update.store, plan.block, copy) for update in plan.updates]
    init = copy.init
    for op in copy.body.operations:
        if init is None or init.operation.is_before_in_block(op.operation):
            step.discard(op)

    with before(copy):
        iterators, kept = [_counter(step, "reduce", twins[plan.factor])], {}
        for at, (it, old) in enumerate(zip(copy.iterators, plan.block.iterators)):
            first = plan.at_first(analysis.reader.expr(old.binding), plan.reducing)
            # A reduce iterator stays only if a loop further out still moves it.
            if it.kind != "reduce" or first != analysis.reader.expr(old.min):
                kept[at] = len(iterators)
                iterators.append(it._replace(binding=emit.index(first.replace(renamed.get))))
        new = rebuild(step, copy, iterators, emit.predicate(plan.outer.replace(renamed.get)))
    for at, iterator in enumerate(copy.body.arguments):
        iterator.replace_all_uses_with(
            new.body.arguments[kept[at]] if at in kept else copy.mins[at]
        )
    with ir.InsertionPoint(new.body):
        for update, store, buffer in zip(plan.updates, stores, partials):
            with store.location:
                element, partial = _elements(plan, new, store)
                terms = emit.load(store.memref, element), emit.load(buffer, partial)
                emit.store(emit.combine(update.reducer, *terms), store.memref, element)
    return new


def _make_partial(step: Step, plan: Factoring, partials: list[ir.Value]) -> tir.BlockOp:
    """Turn the block into one that reduces into `partials`."""
    analysis, block = step.analysis, plan.block
    old, init = block.iterators, block.init
    kept = [at for at, it in enumerate(old) if it.kind != "reduce"]
    with before(block):
        iterators = [_counter(step, "spatial", plan.factor), *(old[at] for at in kept)]
        iterators += [_counter(step, "reduce", loop) for loop in plan.others]
        flag = emit.predicate(plan.outer) if plan.skips_first else block.predicate
        new = rebuild(step, block, iterators, flag)
    new.attributes["block_name"] = ir.StringAttr.get(step.block_name(f"{new.block_name.value}_rf"))

    first, *rest = new.body.arguments
    known = {
        analysis.reader.expr(old[at].binding).atom: emit.variable(v) for at, v in zip(kept, rest)
    }
    for loop, counter in zip([plan.factor, *plan.others], [first, *rest[len(kept) :]]):
        start, _, stride = analysis.reader.bounds(loop)
        known[analysis.variable(loop).atom] = start + emit.variable(counter) * stride
    with ir.InsertionPoint.at_block_begin(new.body):
        for at, iterator in enumerate(block.body.arguments):
            value = analysis.reader.expr(old[at].binding).replace(known.get)
            iterator.replace_all_uses_with(
                rest[kept.index(at)] if at in kept else emit.index(value)
            )

    if init:
        step.discard(init)
    if plan.skips_first:
        wrap_in_if(
            [op for op in contents(new.body) if not isinstance(op, tir.InitOp)],
            plan.inner.replace(known.get),
        )
    start = tir.InitOp(ip=ir.InsertionPoint.at_block_begin(new.body), loc=new.location)
    for update, buffer in zip(plan.updates, partials):
        with ir.InsertionPoint(start.body), update.store.location:
            element = buffer.type.element_type
            neutral = emit.constant(_native.identity(update.reducer, element), element)
            emit.store(neutral, buffer, _elements(plan, new, update.store)[1])
        for access in (update.load, update.store):
            with before(access):
                redirect(access, buffer, _elements(plan, new, access)[1])
    return new
