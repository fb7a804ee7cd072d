"""Steps that reshape loop nests."""

import math
from collections.abc import Sequence
from itertools import pairwise

from mlir import ir

from tirbridge.analysis.accesses import Analysis, block_of
from tirbridge.analysis.expr import (
    TRUE,
    ZERO,
    Condition,
    Expr,
    less,
    lift,
    lower_bound,
    maximum,
)
from tirbridge.analysis.solver import is_possible
from tirbridge.dialects import tir
from tirbridge.ir.ops import Role
from tirbridge.ir.structure import collect, is_written, name_of, owner_of, role_of
from tirbridge.schedule import emit
from tirbridge.schedule.handles import Block, Loop
from tirbridge.schedule.loop_bounds import Scan, check_order, keep_empty_inits
from tirbridge.schedule.nests import contents, is_visible, parent_of, path_to, sources
from tirbridge.schedule.primitives.annotation import read_annotations, write_annotations
from tirbridge.schedule.rewrite import (
    before,
    guard,
    loop_nest,
    move_here,
    move_to_start,
    set_bounds,
    substitute,
)
from tirbridge.schedule.scratch import CONCURRENT, hoist, require_independent
from tirbridge.schedule.step import Step, label

_VOUCH = "independent"
_MOST_PARTS = 32
_MOST_ITERATIONS = 1 << 60


def trip_count(analysis: Analysis, loop: tir.ForOp) -> Expr:
    _, extent, stride = analysis.reader.bounds(loop)
    return extent.ceildiv(stride)


def _may_hold(step: Step, loop: tir.ForOp, test: Condition) -> bool:
    analysis = step.analysis
    return is_possible([*analysis.site_of(loop).conditions, test], analysis.facts)


def _withdraw_vouch(loop: tir.ForOp) -> None:
    """The user vouched for other iterations than those that `loop` now has."""
    write_annotations(loop, {k: v for k, v in read_annotations(loop).items() if k != _VOUCH})


def _refuse_bound(step: Step, loops: Sequence[tir.ForOp]) -> None:
    for loop in loops:
        if loop.thread is not None:
            step.refuse(f"{label(loop)} is bound to {loop.thread.value}")


def _check_factors(step: Step, factors: Sequence[int | None]) -> int:
    """The product of the given factors."""
    if not isinstance(factors, list) or not 1 <= len(factors) <= _MOST_PARTS:
        step.refuse(f"factors must be a list of 1 to {_MOST_PARTS} items, but got {factors!r:.80}")
    given = [factor for factor in factors if factor is not None]
    if any(type(factor) is not int or factor < 1 for factor in given):
        step.refuse(f"each factor must be a positive integer or None, but got {factors!r:.80}")
    if len(given) < len(factors) - 1:
        step.refuse("at most one factor may be None")
    if math.prod(given) > _MOST_ITERATIONS:
        step.refuse("the product of the factors is more than 2**60")
    return math.prod(given)


def split(
    step: Step,
    loop: Loop,
    factors: Sequence[int | None],
    preserve_unit_iters: bool = True,
    disable_predication: bool = False,
) -> list[Loop]:
    """Replace a loop by nested loops with these extents. One may be None, to take what is left.

        for i in range(3, 13):          for i_0, i_1 in T.grid(3, 4):
            ... i ...             =>        if i_0 * 4 + i_1 < 10:
                                                ... 3 + i_0 * 4 + i_1 ...

    With `disable_predication`, a split that needs the test is refused. A parallel loop passes its
    kind to the outermost part, a vectorized one to the innermost, and an unrolled one to all.
    """
    op = step.loop(loop)
    step.action = f"split {label(op)}"
    _refuse_bound(step, [op])
    product = _check_factors(step, factors)
    start, _, stride = step.analysis.reader.bounds(op)
    count = trip_count(step.analysis, op)
    if None not in factors and _may_hold(step, op, less(product, count)):
        step.refuse(f"the factors give {product} iterations, but it has {count}", op)
    rest = count.ceildiv(product)
    extents = [rest if factor is None else lift(factor) for factor in factors]
    is_exact = (rest * product if None in factors else lift(product)) == count
    if disable_predication and not is_exact:
        step.refuse(f"{product} does not divide {count}, so it needs a predicate", op)

    names = [f"{op.var_name.value}_{at}" for at in range(len(factors))]
    with before(op), loop_nest(extents, names) as parts:
        position = ZERO
        for part, extent in zip(parts, extents):
            position = position * extent + emit.variable(part.induction_variable)
        substitute(op.induction_variable, emit.index(start + position * stride))
        move_here(list(op.body.operations))
    guard(step, parts[-1].body, TRUE if is_exact else less(position, count))

    heirs = {"parallel": parts[:1], "vectorized": parts[-1:]}.get(op.kind, parts)
    for part in heirs:
        part.kind = op.kind
    annotations = read_annotations(op)
    write_annotations(parts[0], annotations)
    for part in parts[1:] if _VOUCH in annotations else ():
        write_annotations(part, {_VOUCH: annotations[_VOUCH]})
    step.discard(op)
    return list(map(step.loop_handle, parts))


def _is_repeatable(op: ir.OpView) -> bool:
    name = name_of(op)
    if name == "memref.load":
        return not is_written(op.memref)
    return role_of(op) in (Role.PURE, Role.VIEW) and name != "memref.reshape"


def make_perfect(step: Step, chain: Sequence[tir.ForOp]) -> None:
    """Clear the space between nested loops."""
    top, hoisted, is_changed = chain[0], [], False
    for outer, inner in pairwise(chain):
        sunk = []
        for op in (op for op in contents(outer.body) if op != inner):
            is_changed = True
            is_invariant = all(is_visible(v, block_of(top), top) for v in sources(op.operands))
            if isinstance(op, tir.AllocOp):
                hoisted.append(op.result)
            elif not _is_repeatable(op):
                step.refuse(f"{label(outer)} holds more than {label(inner)}", op)
            elif is_invariant and role_of(op) is Role.PURE:
                op.operation.move_before(top.operation)
            else:
                sunk.append(op)
        if any(owner_of(value) in sunk for value in sources(inner.operands)):
            step.refuse(f"the bounds of {label(inner)} depend on {label(outer)}", inner)
        for op in reversed(sunk):
            move_to_start(op, inner.body)
    if is_changed:
        step.tidy()
    hoist(step, hoisted, top)


def _check_bounds(step: Step, loop: tir.ForOp, others: Sequence[tir.ForOp]) -> None:
    used = sources(loop.operands)
    for other in others:
        if other.induction_variable in used:
            step.refuse(f"the bounds of {label(loop)} depend on {label(other)}", loop)


def _keep_inits(step: Step, chain: list[tir.ForOp], counts: list[Expr]) -> None:
    """An empty reduction runs its init for each element, which a fused loop could not count."""
    unknown = [loop for loop, count in zip(chain, counts) if not count.number]
    for init in collect(chain[-1], "tir.init") if unknown else ():
        reducing = step.analysis.reducing_loops(init.operation.parent.opview)
        has_elements = any(loop not in reducing and n.number != 1 for loop, n in zip(chain, counts))
        for loop in (loop for loop in unknown if has_elements and loop in reducing):
            cause = "reduces and may be empty, which would skip the init; decompose that first"
            step.refuse(f"{label(loop)} {cause}", loop)


def fuse(step: Step, *loops: Loop, preserve_unit_iters: bool = True) -> Loop:
    """Replace directly nested loops, outermost first, by one. No bound may use another's variable.

    for i, j in T.grid(3, 4):       =>      for i_j_fused in range(12):
        ... i, j ...                            ... i_j_fused // 4, i_j_fused % 4 ...
    """
    chain = list(map(step.loop, loops))
    if not chain:
        step.refuse("it needs at least one loop")
    step.action = f"fuse {', '.join(map(label, chain))}"
    _refuse_bound(step, chain)
    for outer, inner in pairwise(chain):
        if parent_of(inner) != outer:
            step.refuse(f"{label(inner)} is not directly inside {label(outer)}")
    kinds = {loop.kind for loop in chain}
    if len(kinds - {"serial"}) > 1:
        step.refuse(f"they are {' and '.join(sorted(kinds - {'serial'}))}")
    make_perfect(step, chain)
    for loop in chain:
        _check_bounds(step, loop, chain)

    counts = [trip_count(step.analysis, loop) for loop in chain]
    for at, count in enumerate(counts):
        # Two empty loops must not make a full one.
        if lower_bound(count) < 0 and _may_hold(step, chain[0], less(count, 0)):
            counts[at] = maximum(count, ZERO)
    _keep_inits(step, chain, counts)
    total = math.prod(counts, start=lift(1))
    if (total.number or 0) > _MOST_ITERATIONS:
        step.refuse("the loop would have more than 2**60 iterations")
    name = "_".join([*(loop.var_name.value for loop in chain), "fused"])
    bounds = list(map(step.analysis.reader.bounds, chain))
    with before(chain[0]), loop_nest([total], [name]) as (fused,):
        rest = emit.variable(fused.induction_variable)
        for loop, count, (start, _, stride) in reversed(list(zip(chain, counts, bounds))):
            position, rest = rest if loop == chain[0] else rest % count, rest // count
            # A spatial iterator that used the fused loop would keep it from counting as reducing.
            position = ZERO if count.number == 1 and total.number is None else position
            substitute(loop.induction_variable, emit.index(start + position * stride))
        move_here(list(chain[-1].body.operations))
    fused.kind = next(iter(kinds - {"serial"}), "serial")
    write_annotations(fused, {k: v for op in chain[::-1] for k, v in read_annotations(op).items()})
    if any(op.kind not in CONCURRENT and _VOUCH not in read_annotations(op) for op in chain):
        _withdraw_vouch(fused)
    step.discard(chain[0])
    step.tidy()
    if fused.kind in CONCURRENT and len(kinds) > 1:
        require_independent(step, fused)
    return step.loop_handle(fused)


def _turn_bounds(step: Step, chain: list[tir.ForOp], order: list[tir.ForOp]) -> Condition:
    """Give the loops of a triangle their bounds for the new order. Returns what is left to test."""
    _refuse_bound(step, chain)
    keep_empty_inits(step, chain)
    counters = step.analysis.variables(order)
    scan = Scan(step, chain, counters)
    for at, loop in enumerate(order):
        set_bounds(loop, *scan.next_range(counters[:at]))
        with before(loop):
            loop.operands[2] = emit.constant(1, loop.induction_variable.type)
    return scan.predicate(counters)


def reorder(step: Step, *ordered_loops: Loop, unchecked: bool = False) -> None:
    """Put loops of one perfect nest in this order. The loops between them keep their places.

    Two iterations that touch one element, and write it, must stay in order. The updates of a
    reduction by `+`, `*`, `min`, `max`, `and` or `or` need not. Bounds that depend on
    each other, as in a triangle, are worked out anew.
    """
    wanted = list(map(step.loop, ordered_loops))
    step.action = f"reorder {', '.join(map(label, wanted))}"
    if len(set(wanted)) < len(wanted):
        step.refuse("a loop is given twice")
    path = max(map(path_to, wanted), key=len, default=[])
    if strays := [loop for loop in wanted if loop not in path]:
        step.refuse(f"{label(strays[0])} and {label(path[-1])} are not in one nest")
    queue = iter(wanted)
    order = [next(queue) if op in wanted else op for op in path]
    moved = [at for at, op in enumerate(path) if op != order[at]]
    if not moved:
        return
    chain, order = path[moved[0] : moved[-1] + 1], order[moved[0] : moved[-1] + 1]
    for op in chain:
        if not isinstance(op, tir.ForOp):
            step.refuse(f"{label(op)} lies between them", op)
    make_perfect(step, chain)
    if not unchecked:
        check_order(step, chain, lambda analysis: analysis.variables(order))
    is_slanted = any(
        other.induction_variable in sources(loop.operands)
        for at, loop in enumerate(order)
        for other in order[at:]
    )
    test = _turn_bounds(step, chain, order) if is_slanted else TRUE

    body = list(chain[-1].body.operations)
    if order[0] != chain[0]:
        order[0].operation.move_before(chain[0].operation)
    for outer, inner in pairwise(order):
        outer.body.append(inner.operation)
    with ir.InsertionPoint(order[-1].body):
        move_here(body)
    guard(step, order[-1].body, test)
    step.tidy()

    # A loop that leaves another takes over the dependences which that one carried.
    for at, loop in enumerate(order):
        has_left = not set(chain[: chain.index(loop)]) <= set(order[:at])
        if has_left and loop.kind in CONCURRENT and not unchecked:
            require_independent(step, loop)
        if has_left and loop.kind not in CONCURRENT:
            _withdraw_vouch(loop)


def add_unit_loop(step: Step, block_or_loop: Block | Loop | str) -> Loop:
    """Put a loop `u` of one iteration around a loop or a block."""
    op = step.loop(block_or_loop) if isinstance(block_or_loop, Loop) else step.block(block_or_loop)
    with before(op), loop_nest([lift(1)], ["u"]) as (loop,):
        move_here([op])
    return step.loop_handle(loop)
