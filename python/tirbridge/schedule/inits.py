"""Cuts the init of a block out into a loop nest of its own."""

from collections.abc import Iterable, Sequence
from itertools import pairwise

from mlir import ir

from tirbridge.analysis.accesses import buffers_of, reads
from tirbridge.analysis.conflicts import Conflict, find_conflicts
from tirbridge.analysis.expr import Condition, all_of, any_of, equal, less
from tirbridge.analysis.solver import is_possible
from tirbridge.dialects import tir
from tirbridge.ir.structure import body_of, contains, is_written, name_of, owner_of
from tirbridge.schedule import emit
from tirbridge.schedule.nests import loops_around, path_to, sources, statements
from tirbridge.schedule.rewrite import (
    before,
    clone,
    prune_predicate,
    rebuild,
    substitute,
    sweep,
    twin,
    unwrap,
)
from tirbridge.schedule.scratch import hoist, is_scratch
from tirbridge.schedule.step import Step


def between(root: ir.OpView, block: tir.BlockOp) -> list[ir.OpView]:
    """The loops and conditions from `root` down to `block`, without the block."""
    path = path_to(block)
    return path[path.index(root) : -1]


def copy_nest(step: Step, root: ir.OpView, block: tir.BlockOp) -> tuple[ir.OpView, tir.BlockOp]:
    """A copy of `root` with no statement but `block`, at the current insertion point."""
    copy = clone(root)
    own = twin(block, root, copy)
    path = [*between(copy, own), own]
    for outer, inner in pairwise(path):
        for body in (body for region in outer.regions for body in region):
            for op in statements(body):
                if op != inner:
                    step.discard(op)
    return copy, own


def keep_first_iterations(
    step: Step, root: ir.OpView, block: tir.BlockOp, loops: Iterable[tir.ForOp]
) -> tuple[ir.OpView, tir.BlockOp]:
    """Replace each of `loops`, around `block`, by its first iteration. Returns the new root.

    The block then runs even if one of them is empty.
    """
    depth = len(path_to(root)) - 1
    step.tidy()
    sweep(root)
    for loop in loops:
        with before(loop):
            substitute(loop.induction_variable, emit.cast(loop.min, ir.IndexType.get()))
        unwrap(step, loop)
    step.tidy()
    block = prune_predicate(step, block)
    return path_to(block)[depth], block


def share_scratch(step: Step, block: tir.BlockOp, root: ir.OpView) -> None:
    """Allocate in front of `root` the scratch that the init of `block` uses."""
    buffers = buffers_of(step.analysis.accesses_in(block.init))
    inside = [b for b in buffers if is_scratch(b) and contains(root, owner_of(b))]
    inside = [buffer for buffer in inside if not contains(block.init, owner_of(buffer))]
    hoist(step, inside, root)


def find_obstacle(step: Step, block: tir.BlockOp, root: ir.OpView) -> Conflict | None:
    """What stops every init of `block` from running before `root` does."""
    analysis = step.analysis
    own, everything = analysis.accesses_in(block.init), analysis.accesses_in(root)
    sites = analysis.inside(block).bodies
    start = analysis.position(own[0].op) if own else 0
    on_the_way = [a for a in reads(everything) if a.site.body in sites and a.position < start]
    rest = [access for access in everything if access not in own]
    moved = own + [access for access in on_the_way if is_written(access.buffer)]
    return next(find_conflicts(rest, moved, analysis.site_of(root)), None)


def find_skipping_loop(step: Step, block: tir.BlockOp, root: ir.OpView) -> ir.OpView | None:
    """A loop of the reduction around `root` that may be empty, and then could run no init."""
    analysis = step.analysis
    reducing = analysis.reducing_loops(block)
    for loop in loops_around(root):
        if loop in reducing:
            is_empty = ~less(0, analysis.reader.bounds(loop)[1])
            if is_possible([*analysis.site_of(loop).conditions, is_empty], analysis.facts):
                return loop
    return None


def _open_branches(step: Step, nest: ir.OpView, block: tir.BlockOp, idle: list[tir.ForOp]) -> None:
    """Let an empty reduction through the branches around `block`."""
    site, is_empty = step.analysis.site_of(block), step.analysis.reduces_nothing(block)
    for body, test in zip(site.bodies, site.conditions):
        branch = body.owner.opview
        if name_of(branch) == "scf.if" and contains(nest, branch):
            wider = step.analysis.waive(test, idle, is_empty)
            if is_possible([wider, ~test], step.analysis.facts):
                with before(branch):
                    branch.operands[0] = emit.condition(
                        wider if body == body_of(branch) else ~wider
                    )


def split_off(step: Step, block: tir.BlockOp, root: ir.OpView) -> tuple[ir.OpView, tir.BlockOp]:
    """Move the init of `block` to a new block, in a new nest in front of `root`."""
    with before(root):
        nest, copy = copy_nest(step, root, block)
    step.discard(block.init)
    step.tidy()

    analysis = step.analysis
    test, iterators = analysis.init_condition(copy), copy.iterators
    kept = [at for at, it in enumerate(iterators) if it.kind != "reduce"]
    idle = _find_idle_loops(step, nest, copy, [iterators[at].binding for at in kept], test)
    init: ir.OpView = copy.init
    for op in list(copy.body.operations):
        if init.operation.is_before_in_block(op.operation):
            step.discard(op)
    runs = all_of([analysis.inside(copy).conditions[-1], test])
    _open_branches(step, nest, copy, idle)
    is_empty = analysis.reduces_nothing(copy)
    is_entered = all_of(less(0, analysis.reader.bounds(loop)[1]) for loop in idle)
    runs = all_of([analysis.waive(runs, idle, is_empty), any_of([is_empty, is_entered])])
    with before(copy):
        flag = emit.predicate(runs)
        new = rebuild(step, copy, [iterators[at] for at in kept], flag)
    values = dict(zip(kept, new.body.arguments))
    for at, iterator in enumerate(copy.body.arguments):
        iterator.replace_all_uses_with(values.get(at, iterators[at].min))
    unwrap(step, init)
    new.attributes["block_name"] = ir.StringAttr.get(
        step.block_name(f"{block.block_name.value}_init")
    )
    for key in {"annotations", "tir.tensorized"}.intersection(new.attributes):
        del new.attributes[key]
    return keep_first_iterations(step, nest, new, idle)


def _find_idle_loops(
    step: Step, nest: ir.OpView, block: tir.BlockOp, spatial: Sequence[ir.Value], test: Condition
) -> list[tir.ForOp]:
    """The loops in whose later iterations `test` never holds."""
    analysis = step.analysis
    used, runs = sources(spatial), [*analysis.inside(block).conditions, test]
    loops = [op for op in between(nest, block) if isinstance(op, tir.ForOp)]
    return [
        loop
        for loop in loops
        if loop.induction_variable not in used
        and not is_possible(
            [*runs, ~equal(analysis.variable(loop), analysis.reader.bounds(loop)[0])],
            analysis.facts,
        )
    ]
