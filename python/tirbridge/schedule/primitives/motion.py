"""Steps that move a block into a loop of its consumer or its producer."""

from mlir import ir

from tirbridge.analysis.accesses import Analysis, buffers_of, reads, writes
from tirbridge.analysis.boxes import Box
from tirbridge.analysis.motion import Motion, find_disorder, find_frame
from tirbridge.analysis.solver import is_possible
from tirbridge.analysis.thread_bindings import is_shared, team_of
from tirbridge.dialects import tir
from tirbridge.ir.structure import collect, contains, owner_of, value_name
from tirbridge.schedule import emit
from tirbridge.schedule.handles import Block, Loop
from tirbridge.schedule.nests import (
    captured,
    child_in,
    is_visible,
    own_nest,
    require_same_scope,
    sources,
    statements,
)
from tirbridge.schedule.primitives.inlining import compute_inline
from tirbridge.schedule.rewrite import before, end_of, loop_nest, rebind, use_iterators
from tirbridge.schedule.scratch import hoist, is_scratch, keep_independent, settle
from tirbridge.schedule.step import Step, label


def compute_at(
    step: Step,
    block: Block | str,
    loop: Loop | str,
    preserve_unit_loops: bool = False,
    index: int = -1,
    *,
    unchecked: bool = False,
) -> None:
    """Move a producer into a loop, to compute in each iteration what that iteration reads.

        for i in range(16):                 for j_0 in range(4):
            P[i] = X[i]                         for ax0 in range(5):
        for j_0, j_1 in T.grid(4, 4):   =>          P[j_0 * 4 + ax0] = X[j_0 * 4 + ax0]
            ... P[j], P[j + 1] ...              for j_1 in range(4):
                                                    ... P[j], P[j + 1] ...

    Every read, and every output, must keep its last writer. `index` counts the statements of the
    loop: -1 is the last place that can work, and -2 the first. A producer of `shared` scratch
    covers what all the threads around the loop read. In place of a loop, `"root"` leaves the block
    where it is, and `"inline"` inlines it.
    """
    if loop == "inline":
        compute_inline(step, block, unchecked=unchecked)
    elif loop != "root":
        _move(
            step, step.block(block), step.loop(loop), preserve_unit_loops, index, unchecked, False
        )


def reverse_compute_at(
    step: Step,
    block: Block | str,
    loop: Loop,
    preserve_unit_loops: bool = False,
    index: int = -1,
    *,
    unchecked: bool = False,
) -> None:
    """Move a consumer into a loop, to run each instance once, when its last input is written.

    The rules and the arguments are those of `compute_at`.
    """
    _move(step, step.block(block), step.loop(loop), preserve_unit_loops, index, unchecked, True)


def _move(
    step: Step,
    block: tir.BlockOp,
    loop: tir.ForOp,
    keeps_units: bool,
    index: int,
    unchecked: bool,
    is_reverse: bool,
) -> None:
    step.action = f"move {label(block)} into {label(loop)}"
    require_same_scope(step, block, loop)
    root = own_nest(block)
    if contains(root, loop):
        step.refuse("the loop holds nothing else")
    anchor = _find_place(step, block, root, loop, index, is_reverse)
    use_iterators(step, block)
    # What threads share must cover the needs of them all.
    outputs = buffers_of(writes(step.analysis.accesses_in(block)))
    is_pooled = not is_reverse and all(map(is_shared, outputs))
    team = team_of(step.analysis.inside(loop)) if is_pooled else []
    buffers = _share_buffers(step, block, root, loop, team)
    for value in captured(block):
        if not is_visible(value, loop.body, anchor):
            step.refuse(f"it uses `{value_name(value) or '?'}`, which is not one of its iterators")

    motion = Motion(step.analysis, block, root, loop, anchor, team)
    # If each instance runs once, before and after, the block's own order can be checked apart
    # from the rest, and may then be reassociated.
    is_apart = is_reverse and motion.runs_once
    span = motion.frame if is_apart else step.analysis.site_of(root)
    if not unchecked and (conflict := find_disorder(step.analysis, block, span)):
        step.refuse(f"its instances must stay in their present order: {conflict}")
    box = _choose_box(step, motion, loop, unchecked, is_reverse)
    frame = motion.frame.body
    stand_in = _make_stand_in(step, block, loop, anchor, box, keeps_units)
    is_empty = step.analysis.reduces_nothing(block)
    if (
        not unchecked
        and collect(block, "tir.init")
        and is_possible([is_empty], step.analysis.facts)
    ):
        empty = Motion(Analysis(step.function), block, root, loop, anchor, team, stand_in)
        if change := empty.find_init_change():
            step.refuse(f"when it reduces over nothing, and only its init runs, {change}")
    for at, bound in enumerate([*stand_in.mins, *stand_in.extents]):
        block.operands[at] = bound
    with before(stand_in):
        moved = rebind(step, block, list(stand_in.bindings), stand_in.predicate)
    step.discard(stand_in)
    step.discard(root)
    step.tidy()
    analysis = step.analysis
    is_checked = is_apart and not unchecked
    if is_checked and (conflict := find_disorder(analysis, moved, analysis.site(frame))):
        step.refuse(f"its instances would change their order: {conflict}")
    settle(step, buffers)
    if not unchecked:
        keep_independent(step, [moved])


def _find_place(
    step: Step, block: tir.BlockOp, root: ir.OpView, loop: tir.ForOp, index: int, is_reverse: bool
) -> ir.OpView | None:
    """The statement of `loop` that the block will stand in front of."""
    analysis, own = step.analysis, step.analysis.accesses_in(block)
    inputs, outputs = buffers_of(reads(own)), buffers_of(writes(own))
    siblings = [op for op in statements(loop.body) if op != root]
    others = [[a for a in analysis.accesses_in(op) if a not in own] for op in siblings]
    producers = [at for at, each in enumerate(others) if {*buffers_of(writes(each))} & {*inputs}]
    consumers = [at for at, each in enumerate(others) if {*buffers_of(reads(each))} & {*outputs}]
    if is_reverse and not producers:
        step.refuse("nothing in the loop writes what the block reads")
    if not is_reverse and not consumers:
        step.refuse("nothing in the loop reads what the block writes")

    first, last = max(producers, default=-1) + 1, min(consumers, default=len(siblings))
    if first > last:
        first = last = first if is_reverse else last
    if type(index) is not int or index not in (-1, -2, *range(first, last + 1)):
        step.refuse(f"the index must be -1, -2, or from {first} to {last}, but got {index!r:.80}")
    return [*siblings, None][{-1: last, -2: first}.get(index, index)]


def _share_buffers(
    step: Step, block: tir.BlockOp, root: ir.OpView, loop: tir.ForOp, team: list[ir.OpView]
) -> list[ir.Value]:
    """Allocate the scratch of `block` where both its old and its new place can see it."""
    analysis = step.analysis
    frame = find_frame(analysis, root, loop, team)
    ends = [root] if frame is analysis.inside(loop) else [root, loop]
    first = min((child_in(frame.body, op) for op in ends), key=analysis.position)
    if frame is analysis.inside(loop):
        first = statements(loop.body)[0]
    buffers = buffers_of(analysis.accesses_in(block))
    buffers = [each for each in buffers if is_scratch(each) and not contains(block, owner_of(each))]
    hoist(step, buffers, first)
    return buffers


def _choose_box(
    step: Step, motion: Motion, loop: tir.ForOp, unchecked: bool, is_reverse: bool
) -> Box:
    placement = motion.enabled() if is_reverse else motion.needed()
    if placement is None:
        step.refuse("it shares no element with the statements of the loop")
    if is_reverse and (instance := motion.find_left_out(placement)):
        step.refuse(f"{instance} has no place there, since the loop may not run")

    # Computing more than is needed saves a predicate, and is harmless if nobody else can see it.
    analysis, body = step.analysis, step.analysis.inside(loop)
    may_fill = not is_reverse and all(
        is_scratch(buffer)
        and all(
            access.site.lies_in(body) or contains(motion.block, access.op)
            for access in analysis.accesses_to(buffer)
        )
        for buffer in buffers_of(writes(motion.own))
    )
    is_apart, change = is_reverse and motion.runs_once, None
    is_safe = unchecked or (is_apart and motion.only_follows)
    for plan, box in motion.plans(placement, may_fill):
        if is_safe or not (change := motion.find_change(plan, is_apart)):
            return box
    step.refuse(change)


def _make_stand_in(
    step: Step,
    block: tir.BlockOp,
    loop: tir.ForOp,
    anchor: ir.OpView | None,
    box: Box,
    keeps_units: bool,
) -> tir.BlockOp:
    """An empty block in new loops, with the iterators and predicate that `block` will have."""
    looped = [at for at, extent in enumerate(box.extents) if keeps_units or extent.number != 1]
    point = list(box.mins)
    here = end_of(loop.body) if anchor is None else ir.InsertionPoint(anchor)
    with here, block.location, loop_nest([box.extents[at] for at in looped]) as loops:
        for at, new in zip(looped, loops):
            point[at] += emit.variable(new.induction_variable)
        bindings, test = list(map(emit.index, point)), box.predicate(point)
        # A domain may depend on an old loop, as in a triangle.
        read = step.analysis.reader.expr
        renamed = {read(old).atom: new for old, new in zip(block.bindings, point)}
        bounds = [*block.mins, *block.extents]
        for at, value in enumerate(bounds):
            if not all(is_visible(each, loop.body, anchor) for each in sources([value])):
                bound = read(value).replace(renamed.get)
                for atom in read(value).atoms:
                    is_left = atom.kind in ("loop", "data") and atom in bound.atoms
                    if is_left and not is_visible(atom.source, loop.body, anchor):
                        step.refuse("the domain of an iterator depends on a loop that it leaves")
                bounds[at] = emit.index(bound)
        iterators = [
            it._replace(min=start, extent=extent, binding=binding)
            for it, start, extent, binding in zip(
                block.iterators, bounds, bounds[len(bindings) :], bindings
            )
        ]
        return tir.BlockOp(block.block_name.value, iterators, predicate=emit.predicate(test))
