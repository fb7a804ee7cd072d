"""Steps that put a maximum and the sums that depend on it in one loop."""

from collections.abc import Sequence

from tirbridge.analysis.accesses import block_of, buffers_of
from tirbridge.ir.structure import collect, contains, owner_of
from tirbridge.schedule.dependent_reductions import DependentReductions
from tirbridge.schedule.handles import Block, Loop
from tirbridge.schedule.nests import is_visible, own_nest, statements
from tirbridge.schedule.rewrite import before, move_here, use_iterators
from tirbridge.schedule.scratch import is_scratch, keep_independent
from tirbridge.schedule.step import Step, label
from tirbridge.schedule.tile_loop import TileLoop

_LARGEST_TILE = 1 << 30


def fuse_reductions(
    step: Step,
    blocks: Sequence[Block | str],
    factor: int,
    *,
    skip_masked: bool = True,
    pad: bool = False,
) -> Loop:
    """Compute a maximum and the sums that depend on it together, `factor` terms at a time.

        for j in range(n):                  for j_0 in range(ceildiv(n, 64)):
            M = max(M, X[j])                    M_ref, M = M, max(M, X[j_0 * 64:][:64])
        for j in range(n):          =>          Z *= exp(M_ref - M)
            Z += exp(X[j] - M)                  Z += sum(exp(X[j_0 * 64:][:64] - M))

    `blocks` are a maximum or a minimum and then the sums, each in a nest of its own in one loop
    body. The rescaling is derived from the sums' terms. A factor that needs a finished reduction,
    such as the division of a softmax, is applied to the finished sum. Blocks whose results only
    these reductions read move into the loop, and keep one tile. Any other reader sees what it saw
    before. With `skip_masked`, a tile in which every term is masked is skipped. With `pad`, the
    last tile is filled up with terms that do not count, and needs no predicate. Returns the loop.
    """
    return _fuse(step, blocks, factor, skip_masked, pad, keeps_parts=False)


def rfactor_reductions(
    step: Step,
    blocks: Sequence[Block | str],
    factor: int,
    *,
    skip_masked: bool = True,
    pad: bool = False,
) -> Loop:
    """As `fuse_reductions`, but each tile keeps results of its own, relative to its own maximum.

    They are rescaled and combined after the loop, whose iterations are therefore independent.
    """
    return _fuse(step, blocks, factor, skip_masked, pad, keeps_parts=True)


def _fuse(
    step: Step,
    blocks: Sequence[Block | str],
    factor: int,
    skips_masked: bool,
    pads: bool,
    keeps_parts: bool,
) -> Loop:
    if not isinstance(blocks, list) or len(blocks) < 2:
        step.refuse(f"expected a list of a maximum and its sums, but got {blocks!r:.80}")
    if type(factor) is not int or not 1 <= factor <= _LARGEST_TILE:
        step.refuse(f"the factor must be from 1 to 2**30, but got {factor!r:.80}")
    given = list(map(step.block, blocks))
    step.action = f"fuse {', '.join(map(label, given[1:]))} with {label(given[0])}"
    anchor = own_nest(given[0])
    nests = statements(anchor.operation.block)
    for block in (each for nest in nests for each in collect(nest, "tir.block")):
        if own_nest(block) in nests:
            use_iterators(step, block)

    plan = DependentReductions(step, given)
    buffers = buffers_of([each for op in plan.early for each in step.analysis.accesses_in(op)])
    late = [b for b in filter(is_scratch, buffers) if not is_visible(b, block_of(anchor), anchor)]
    homes = [op for op in map(owner_of, late) if block_of(op) == block_of(anchor)]
    with before(anchor):
        move_here([*homes, *plan.early])
    loop = TileLoop(step, plan, factor, keeps_parts, bool(pads)).write(bool(skips_masked))
    gone = [plan.extremum, *plan.sums, *plan.replaced, *(each.block for each in plan.producers)]
    roots = [plan.roots[each] for each in gone]
    scratch = [each for each in plan.formulas.buffers.values() if is_scratch(each)]
    for op in dict.fromkeys(map(owner_of, scratch)):
        users = [use.owner.opview for use in op.result.uses]
        if all(any(contains(root, user) for root in roots) for user in users):
            roots += [] if any(contains(root, op) for root in roots) else [op]
    for root in roots:
        step.discard(root)
    step.tidy()
    keep_independent(step, [loop])
    return step.loop_handle(loop)
