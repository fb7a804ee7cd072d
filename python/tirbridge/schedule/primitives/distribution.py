"""Gives the statements of one loop loops of their own."""

from collections.abc import Iterator, Sequence
from itertools import combinations

from mlir import ir

from tirbridge.analysis.accesses import Analysis, require_plain
from tirbridge.analysis.conflicts import Conflict, find_conflicts
from tirbridge.analysis.expr import ZERO, Expr, maximum
from tirbridge.analysis.extremes import bound_over, range_over
from tirbridge.analysis.privatization import privatize
from tirbridge.analysis.thread_bindings import tag_of
from tirbridge.dialects import tir
from tirbridge.ir.equality import only_reads
from tirbridge.ir.structure import (
    ancestors,
    collect,
    contains,
    is_written,
    name_of,
    owner_of,
    scope_of,
    value_name,
)
from tirbridge.schedule import emit
from tirbridge.schedule.buffers import BufferRef, find_buffer
from tirbridge.schedule.handles import Block, Loop
from tirbridge.schedule.nests import child_in, contents, path_to, statements
from tirbridge.schedule.primitives.annotation import read_annotations
from tirbridge.schedule.rewrite import before, clone, move_here, redirect, sweep, use_iterators
from tirbridge.schedule.scratch import allocate, find_shared, is_scratch
from tirbridge.schedule.step import Step, label


def expanded_shape(
    analysis: Analysis, buffer: ir.Value, loop: tir.ForOp
) -> tuple[Expr, list[Expr]] | None:
    """The first index along the new axis, and a shape that serves every iteration."""
    outer = [op for op in path_to(loop)[:-1] if isinstance(op, tir.ForOp)]
    start, extent = range_over(analysis, loop, outer) or analysis.reader.bounds(loop)[:2]
    inner = [op for op in ancestors(owner_of(buffer)) if contains(loop, op)][::-1]
    loops = [op for op in inner if isinstance(op, tir.ForOp)]
    sizes = [bound_over(analysis, size, loops, True) for size in analysis.reader.shape(buffer)]
    known = [size for size in sizes if size is not None]
    return (start, [maximum(extent, ZERO), *known]) if len(known) == len(sizes) else None


def _expand(step: Step, buffer: ir.Value, loop: tir.ForOp) -> None:
    """`buffer` is allocated in `loop`. Leaves a tidy function."""
    analysis, name, old = step.analysis, str(value_name(buffer)), owner_of(buffer)
    accesses = analysis.accesses_to(buffer)
    require_plain(accesses)
    found = expanded_shape(analysis, buffer, loop) if is_scratch(buffer) else None
    if found is None or len(accesses) != len(list(buffer.uses)):
        step.refuse(f"`{name}` cannot be given an axis for {label(loop)}", old)
    # Variables may share a name, but the rules tell buffers apart by theirs.
    old.attributes["buffer_name"] = ir.StringAttr.get(step.buffer_name("expanded"))
    name = step.buffer_name(name)
    # Outside a kernel, `local` only says that it was a variable.
    is_variable = scope_of(buffer) == "local" and not any(map(tag_of, ancestors(loop)))
    with before(loop):
        new = allocate(buffer, found[1], name, "global" if is_variable else scope_of(buffer))
    blocks = dict.fromkeys(access.site.block for access in accesses if access.site.block)
    for access in accesses:
        with before(access.op):
            position = emit.index(analysis.variable(loop) - found[0])
            redirect(access.op, new, [position, *access.op.indices])
    step.discard(old)
    step.tidy()
    for block in blocks:
        use_iterators(step, block)


def expand_scratch(step: Step, block: Block | str, buffer: BufferRef, loop: Loop) -> None:
    """Give scratch that each iteration of `loop` has to itself a first axis for that loop.

        for i in range(n):                  s = T.alloc_buffer(n)
            s = T.alloc_buffer(())    =>    for i in range(n):
            s[()] = X[i] ...                    s[i] = X[i] ...

    This is scalar expansion. The iterations can then be interleaved.
    """
    user, op = step.block(block), step.loop(loop)
    target, _ = find_buffer(step, user, buffer, "write")
    step.action = f"expand `{value_name(target)}` along {label(op)}"
    if not contains(op, user):
        step.refuse("the loop is not one of the block's")
    if not contains(op, owner_of(target)):
        if not privatize(step.analysis, target, op):
            step.refuse("it is not scratch that each iteration writes before it reads")
        step.tidy()
        target, _ = find_buffer(step, user, buffer, "write")
    _expand(step, target, op)


def _find_groups(step: Step, loop: tir.ForOp, groups: object) -> list[list[ir.OpView]]:
    ops = statements(loop.body)
    if groups is None:
        return [[op] for op in ops]
    if not isinstance(groups, list) or not all(isinstance(g, list) and g for g in groups):
        step.refuse(f"groups must be a list of lists of blocks or loops, but got {groups!r:.80}")
    found = []
    for group in groups:
        members = list(map(step.statement, group))
        for op in (op for op in members if op == loop or not contains(loop, op)):
            step.refuse(f"{label(op)} is not inside it")
        tops = {child_in(loop.body, op) for op in members}
        found.append([op for op in ops if op in tops])
    for op in (op for op in ops if sum(op in group for group in found) != 1):
        step.refuse("each of its statements must be in exactly one group", op)
    return found


def _check_order(step: Step, loop: tir.ForOp, groups: list[list[ir.OpView]]) -> None:
    def search(analysis: Analysis) -> Iterator[Conflict]:
        own = [[a for op in group for a in analysis.accesses_in(op)] for group in groups]
        for early, late in combinations(own, 2):
            yield from find_conflicts(late, early, analysis.site_of(loop))

    if conflict := find_shared(step, loop, search):
        step.refuse(f"the new order would swap two accesses: {conflict}")
    for group in groups[1:]:
        for check in (check for op in group for check in collect(op, "cf.assert")):
            step.refuse(
                "earlier statements of later iterations would run before an assertion", check
            )
    for check in (check for op in groups[0] for check in collect(op, "cf.assert")):
        step.refuse("an assertion would run before the statements of earlier iterations", check)


def fission(
    step: Step, loop: Loop, groups: Sequence[Sequence[Block | Loop | str]] | None = None
) -> list[Loop]:
    """Give each statement of a loop a copy of the loop, and return those. `merge` undoes this.

        for i in range(8):                  for i in range(8):
            P[i] = X[i] * 2         =>          P[i] = X[i] * 2
            Y[i] = P[i] + 1                 for i in range(8):
                                                Y[i] = P[i] + 1

    `groups` lists the statements of each new loop, in the order of those loops. Scratch that an
    iteration hands from one group to another is expanded, as by `expand_scratch`. No dependence
    may be reversed.
    """
    op = step.loop(loop)
    step.action = f"apply fission to {label(op)}"
    if op.thread is not None or set(read_annotations(op)) - {"independent"}:
        step.refuse("it is bound to threads, or has annotations")
    parts = _find_groups(step, op, groups)
    if len(parts) < 2:
        step.refuse("it needs at least two statements")
    _check_order(step, op, parts)
    for alloc in [each for each in contents(op.body) if isinstance(each, tir.AllocOp)]:
        tops = {child_in(op.body, use.owner) for use in alloc.result.uses}
        if sum(not tops.isdisjoint(part) for part in parts) > 1:
            _expand(step, alloc.result, op)
    shared = [each for each in contents(op.body) if each not in statements(op.body)]
    for each in shared:
        loads = collect(each, "memref.load", "vector.load")
        if any(is_written(load.operands[0]) for load in loads) or not (
            only_reads(each) or name_of(each) == "tir.alloc"
        ):
            step.refuse("its statements share a value that they cannot each compute", each)
    for each in (each for part in parts for each in part if each.results):
        step.refuse("a statement hands a value to the next", each)
    made = [_copy_loop(op, part) for part in parts]
    step.discard(op)
    step.tidy()
    for each in made:
        sweep(each)
    return list(map(step.loop_handle, made))


def _copy_loop(loop: tir.ForOp, part: list[ir.OpView]) -> tir.ForOp:
    """In a tidy function, the floating ops of a statement lie just in front of it."""
    with before(loop):
        new = tir.ForOp(loop.min, loop.extent, loop.step, loop.kind, loop.var_name.value)
    if loop.annotations:
        new.attributes["annotations"] = loop.annotations
    renamed = {loop.induction_variable: new.induction_variable}
    every = statements(loop.body)
    with ir.InsertionPoint(new.body):
        for op in list(loop.body.operations):
            if op in part:
                move_here([op])
            elif op not in every:
                renamed.update(zip(op.results, clone(op).results))
    for old, value in renamed.items():
        for user, at in [(use.owner, use.operand_number) for use in old.uses]:
            if contains(new, user):
                user.operands[at] = value
    return new
