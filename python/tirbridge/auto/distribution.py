"""Gives each statement a nest of its own, as far as the cycles of their dependences allow."""

import math
from collections.abc import Mapping
from itertools import permutations

from mlir import ir

from tirbridge.analysis.accesses import Analysis, buffers_of, home_of, writes
from tirbridge.analysis.conflicts import find_conflicts
from tirbridge.analysis.expr import Expr
from tirbridge.auto.loop_trees import (
    LoopTree,
    find_private,
    is_independent,
    is_untouched,
    look_at_loop,
    read_trees,
)
from tirbridge.auto.protocol import Context, attempt
from tirbridge.dialects import tir
from tirbridge.ir.structure import collect, contains, dtype_of, is_parameter, owner_of
from tirbridge.schedule.block_reader import expected_value
from tirbridge.schedule.handles import Block
from tirbridge.schedule.nests import outermost_blocks, statements
from tirbridge.schedule.primitives.distribution import expanded_shape

# Each pair of statements is one question.
_MOST_STATEMENTS = 32


def _can_expand(
    analysis: Analysis, buffer: ir.Value, loop: tir.ForOp, sizes: Mapping[str, int]
) -> bool:
    """Whether it would then be about as large as the others that the loop uses, at most."""

    def count(shape: list[Expr]) -> int:
        return math.prod(expected_value(size, sizes) for size in shape)

    others = map(analysis.reader.shape, buffers_of(analysis.accesses_in(loop)))
    found = expanded_shape(analysis, buffer, loop)
    return found is not None and count(found[1]) <= 4 * max(map(count, others))


def _find_components(
    analysis: Analysis, loop: tir.ForOp, sizes: Mapping[str, int]
) -> list[list[ir.OpView]]:
    """The strongly connected components of its statements, each after those that it depends on."""
    ops, frame = statements(loop.body), analysis.site_of(loop)
    own = [analysis.accesses_in(op) for op in ops]
    private = find_private(analysis, loop)
    expanded = [buffer for buffer in private if _can_expand(analysis, buffer, loop, sizes)]
    reached = [{at} for at in range(len(ops))]
    for a, b in permutations(range(len(ops)), 2):
        shared = {*buffers_of(own[a])} & {*buffers_of(own[b])} & {*private}
        first, second = ([x for x in own[at] if x.buffer not in private] for at in (a, b))
        is_tied = any(a < b or buffer not in expanded for buffer in shared)
        if is_tied or next(find_conflicts(first, second, frame), None):
            reached[a].add(b)
    for middle, each in ((at, each) for at in range(len(ops)) for each in reached):
        each.update(reached[middle] if middle in each else ())
    groups, left = [], list(range(len(ops)))
    while left:
        first_free = next(a for a in left if all(b in reached[a] for b in left if a in reached[b]))
        group = [b for b in left if b in reached[first_free] and first_free in reached[b]]
        groups.append([ops[at] for at in group])
        left = [at for at in left if at not in group]
    return groups


def _is_flag(buffer: ir.Value) -> bool:
    return not buffer.type.rank and dtype_of(buffer) == "bool"


def _gains_nothing(context: Context, tree: LoopTree) -> bool:
    """Whether its iterations are independent, and no rule would take a statement by itself."""
    with look_at_loop(context.sch, tree.loop) as (step, op):
        analysis = step.analysis
        # As an array, the flag of a `break` would no longer end its loop.
        if any(_is_flag(each.result) for each in collect(op, "tir.alloc")):
            return True
        for block in collect(op, "tir.block"):
            if any(contains(op, loop) for loop in analysis.reducing_loops(block)):
                return False
        outputs = buffers_of(writes(analysis.accesses_in(op)))
        outputs = [each for each in outputs if not step.analysis.site(home_of(each)).block]
        # The stages of a pipeline do better apart, since each can then move to its readers.
        are_stages = not any(is_parameter(each) or contains(op, owner_of(each)) for each in outputs)
    return not (are_stages and len(tree.innermost) == 1) and is_independent(context.sch, tree.loop)


def distribute(context: Context, tree: LoopTree) -> None:
    if not tree.blocks[1:] or _gains_nothing(context, tree):
        return
    for each in tree.subtrees:
        distribute(context, each)
    groups: list[list[Block]] = []
    with look_at_loop(context.sch, tree.loop) as (step, op):
        inside = [outermost_blocks([each]) for each in statements(op.body)]
        if 1 < len(inside) <= _MOST_STATEMENTS and all(inside):
            for group in _find_components(step.analysis, op, context.sizes):
                groups.append([step.block_handle(outermost_blocks([each])[0]) for each in group])
    if groups[1:]:
        attempt(context.sch, context.sch.fission, tree.loop, groups)


def distribute_all(context: Context, blocks: list[Block]) -> bool:
    """Returns whether any of them shared a loop."""
    trees = (each for each in read_trees(context.sch, blocks) if isinstance(each, LoopTree))
    shared = [each for each in trees if each.blocks[1:] and is_untouched(context.sch, each)]
    for tree in shared:
        attempt(context.sch, distribute, context, tree)
    return bool(shared)
