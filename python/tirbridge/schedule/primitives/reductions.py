"""Steps that take a reduction apart."""

from mlir import ir

from tirbridge import _native
from tirbridge.analysis.accesses import buffers_of, writes
from tirbridge.analysis.thread_bindings import tag_of
from tirbridge.dialects import tir
from tirbridge.errors import ScheduleError
from tirbridge.ir.structure import contains, name_of, owner_of, scope_of, value_name
from tirbridge.schedule import emit, inits
from tirbridge.schedule.handles import Block, Loop
from tirbridge.schedule.nests import loops_around, own_nest, statements
from tirbridge.schedule.paired_rfactor import factor_pair
from tirbridge.schedule.partial_results import Combiner, elements, make_partial, partial_shape
from tirbridge.schedule.rewrite import before, redirect, sweep
from tirbridge.schedule.rfactor import Factoring
from tirbridge.schedule.scattered_rfactor import factor_scattered, find_scattered_updates
from tirbridge.schedule.scratch import allocate, find_race, hoist, is_scratch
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

    If the terms read other results, as in a Cholesky factorization, or their number differs from
    result to result, as in a sparse row, each result is combined before the next is begun.

    Where data chooses the element, as in a histogram, each iteration gets a copy of the whole
    buffer. The block keeps its handle, and `<buffer>_sum` combines the copies.

    An argmax or an argmin keeps the best term of each part, and where it was. Two more blocks,
    `_best` and `_position`, then reduce the parts to the one term that wins, and the old block runs
    on that term alone. It runs on all terms where that might give other bits, as after a NaN.
    """
    factor = step.loop(loop)
    step.action = f"rfactor {label(factor)}"
    block, has_branch = factor, False
    while name_of(block) in ("tir.for", "scf.if") and not block.results:
        inner = [op for region in block.regions for body in region for op in statements(body)]
        if len(inner) != 1:
            break
        block, has_branch = inner[0], has_branch or name_of(block) == "scf.if"
    is_alone = isinstance(block, tir.BlockOp)
    if not is_alone or (has_branch and not find_scattered_updates(step.analysis, block, factor)):
        step.refuse("it must hold one block, and nothing else but loops")
    root = own_nest(block)
    outputs = buffers_of(writes(step.analysis.accesses_in(block)))
    hoist(step, [b for b in outputs if is_scratch(b) and contains(root, owner_of(b))], root)

    if updates := find_scattered_updates(step.analysis, block, factor):
        factor_scattered(step, block, root, factor, factor_axis, updates)
        return step.block_handle(block)

    plan = _plan(step, block, root, factor, factor_axis)
    partial, combiners = factor_pair(step, plan, plan.pair) if plan.pair else _factor(step, plan)
    if ID in partial.attributes:
        combiners[-1].block.attributes[ID] = partial.attributes[ID]
        del partial.attributes[ID]
    for combiner in combiners:
        combiner.finish()
    sweep(partial)
    return step.block_handle(partial)


def _plan(
    step: Step, block: tir.BlockOp, root: ir.OpView, factor: tir.ForOp, axis: int
) -> Factoring:
    """For the whole nest if it can, and else for one result at a time."""
    try:
        return Factoring(step, block, root, factor, axis)
    except ScheduleError:
        path = inits.between(root, block)
        reducing = [op for op in path if op in step.analysis.reducing_loops(block) or op == factor]
        if reducing[0] == root:
            raise
        return Factoring(step, block, reducing[0], factor, axis)


def _factor(step: Step, plan: Factoring) -> tuple[tir.BlockOp, list[Combiner]]:
    """The block of the partial results, and the one that adds them to the outputs."""
    partials = []
    with before(plan.root):
        for buffer in (update.store.memref for update in plan.updates):
            shape, name = partial_shape(step, plan, buffer), f"{value_name(buffer)}_rf"
            partials.append(allocate(buffer, shape, step.buffer_name(name), scope_of(buffer)))
    combiner = Combiner(step, plan)
    for update, store, buffer in zip(plan.updates, combiner.stores, partials):
        with ir.InsertionPoint(combiner.block.body), store.location:
            element, part = elements(plan, combiner.block, store)
            terms = emit.load(store.memref, element), emit.load(buffer, part)
            emit.store(emit.combine(update.reducer, *terms), store.memref, element)

    partial, init = make_partial(step, plan)
    for update, buffer in zip(plan.updates, partials):
        with ir.InsertionPoint(init.body), update.store.location:
            kind = buffer.type.element_type
            neutral = emit.constant(_native.identity(update.reducer, kind), kind)
            emit.store(neutral, buffer, elements(plan, partial, update.store)[1])
        for access in (update.load, update.store):
            with before(access):
                redirect(access, buffer, elements(plan, partial, access)[1])
    return partial, [combiner]
