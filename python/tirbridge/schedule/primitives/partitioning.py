"""Cuts the range of a loop into parts, and drops the tests that each part decides."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise

from mlir import ir

from tirbridge.analysis.accesses import Analysis
from tirbridge.analysis.expr import ZERO, Condition, Expr, at_most, lift, maximum, minimum, within
from tirbridge.analysis.reader import is_flag
from tirbridge.analysis.solver import is_possible
from tirbridge.dialects import tir
from tirbridge.ir.structure import collect, name_of
from tirbridge.schedule.handles import Loop
from tirbridge.schedule.loop_bounds import keep_empty_inits
from tirbridge.schedule.primitives.loops import trip_count
from tirbridge.schedule.rewrite import before, clone, move_here, prune_predicate, set_bounds, sweep
from tirbridge.schedule.step import Step, label

_MOST_PARTS, _MOST_FACTOR = 32, 1 << 60
_CHOICES = ("arith.minsi", "arith.maxsi", "arith.select", "scf.if", "tir.floormod")


def list_tests(analysis: Analysis, loop: tir.ForOp) -> Iterator[tuple[ir.OpView, Condition]]:
    """The clamps, wraps, choices and branches in `loop`, with when each takes its first option."""
    read = analysis.reader
    for op in collect(loop, *_CHOICES):
        first, *rest = op.operands
        if name_of(op) in ("arith.select", "scf.if"):
            yield from [(op, read.condition(first))] if is_flag(first) else ()
        elif (atom := read.expr(op.result).atom) is None or atom.kind != "data":
            sides = read.expr(first), read.expr(rest[0])
            if name_of(op) == "tir.floormod":
                yield op, within(sides[0], ZERO, sides[1])
            else:
                yield op, at_most(*sides[:: 1 if name_of(op) == "arith.minsi" else -1])


def _decide(analysis: Analysis, op: ir.OpView, test: Condition) -> bool | None:
    known = analysis.site_of(op).conditions
    if not is_possible([*known, ~test], analysis.facts):
        return True
    if name_of(op) == "tir.floormod":
        return None
    # Where the two sides of a clamp are equal, either will do.
    is_clamp = name_of(op) in ("arith.minsi", "arith.maxsi") and test.kind == "ge"
    strict = at_most(1, test.expr) if is_clamp else test
    return None if is_possible([*known, strict], analysis.facts) else False


def _take(step: Step, op: ir.OpView, is_first: bool) -> None:
    if name_of(op) == "scf.if":
        results = []
        for body in op.regions[not is_first]:
            *ops, end = body.operations
            results = list(end.operands)
            with before(op):
                move_here(ops)
    else:
        results = [list(op.operands)[-2:][not is_first]]
    for old, new in zip(op.results, results):
        old.replace_all_uses_with(new)
    if op.regions:
        step.discard(op)


def drop_decided_tests(step: Step, loop: tir.ForOp) -> None:
    """Needs and leaves a tidy function."""
    analysis, counter = step.analysis, step.analysis.variable(loop).atom
    tests = [(op, test) for op, test in list_tests(analysis, loop) if counter in test.atoms]
    answers: dict[object, bool | None] = {}
    for op, test in tests:
        if (key := (op.operation.block, name_of(op), test)) not in answers:
            answers[key] = _decide(analysis, op, test)
    decided = [(op, answers[op.operation.block, name_of(op), test]) for op, test in tests]
    for op, is_first in reversed(decided):
        if is_first is not None:
            _take(step, op, is_first)
    step.tidy()
    for block in collect(loop, "tir.block"):
        if block.predicate is not None and not block.init:
            prune_predicate(step, block)
    sweep(loop)


def _find_cuts(step: Step, loop: tir.ForOp, factors: object) -> list[Expr]:
    """The iterations before each part, and then all of them."""
    if not isinstance(factors, list) or not 1 <= len(factors) <= _MOST_PARTS:
        step.refuse(f"factors must be a list of 1 to {_MOST_PARTS} items, but got {factors!r:.80}")
    analysis, count = step.analysis, trip_count(step.analysis, loop)
    site = analysis.site_of(loop)
    sizes = [None if each is None else _read_size(step, loop, each) for each in factors]
    sizes += [None] * (None not in factors and count != sum(filter(None, sizes), ZERO))
    if sizes.count(None) > 1:
        step.refuse("at most one factor may be None")
    rest = sizes.index(None) if None in sizes else len(sizes)
    given = [size or ZERO for size in sizes]
    if (count - sum(given, ZERO)).number is not None and (count - sum(given, ZERO)).constant < 0:
        step.refuse(f"the factors give {sum(given, ZERO)} iterations, but it has {count}", loop)
    wanted = [*accumulate(given[:rest], initial=ZERO)]
    wanted += [count - sum(given[at:], ZERO) for at in range(rest + 1, len(given) + 1)]

    def may(test: Condition) -> bool:
        return is_possible([*site.conditions, test], analysis.facts)

    cuts = [ZERO]
    for cut in wanted[1:-1]:
        cut = maximum(cut, cuts[-1]) if may(~at_most(cuts[-1], cut)) else cut
        cuts.append(minimum(cut, maximum(count, ZERO)) if may(~at_most(cut, count)) else cut)
    return [*cuts, count]


def _read_size(step: Step, loop: tir.ForOp, factor: object) -> Expr:
    """A number, or the name of a loop around `loop`, which stands for its variable."""
    if type(factor) is int and 0 <= factor <= _MOST_FACTOR:
        return lift(factor)
    for outer in reversed(step.analysis.site_of(loop).loops):
        if isinstance(outer, tir.ForOp) and outer.var_name.value == factor:
            return step.analysis.variable(outer)
    step.refuse(
        f"a factor is None, a number from 0 up, or an outer loop's name, not {factor!r:.80}"
    )


def loop_partition(
    step: Step, loop: Loop, factors: Sequence[int | str | None], preserve_unit_iters: bool = True
) -> list[Loop]:
    """Replace a loop by consecutive loops with so many iterations, and return those.

        for x in range(n):               [1, None]      for x_0 in range(1):
            Y[x] = X[T.max(x - 1, 0)]       =>              Y[x_0] = X[0]
                                                        for x_1 in range(1, n):
                                                            Y[x_1] = X[x_1 - 1]

    None takes what the others leave, and is the last factor if none is given. The name of an outer
    loop stands for its variable. A part is shorter if a symbolic size leaves it no room.

    Each part loses the clamps, wraps, guards and choices that its range decides. The part for
    None, or else the first, keeps the names and the handles of the blocks and the loops inside.
    """
    op = step.loop(loop)
    step.action = f"partition {label(op)}"
    if op.thread is not None:
        step.refuse(f"it is bound to {op.thread.value}")
    cuts = _find_cuts(step, op, factors)
    keep_empty_inits(step, [op])
    start, _, stride = step.analysis.reader.bounds(op)
    heir, name = factors.index(None) if None in factors else 0, op.var_name.value
    end, parts = start + step.analysis.reader.bounds(op)[1], []
    with before(op):
        for at in range(len(cuts) - 1):
            parts.append(op if at == heir else clone(op))
            for block in collect(parts[-1], "tir.block") if at != heir else ():
                wanted = step.block_name(f"{block.block_name.value}_{at}")
                block.attributes["block_name"] = ir.StringAttr.get(wanted)
    for part in reversed(parts[heir + 1 :]):
        part.operation.move_after(op.operation)
    for at, (part, (first, last)) in enumerate(zip(parts, pairwise(cuts))):
        begin = start + first * stride
        set_bounds(part, begin, end - begin if part == parts[-1] else (last - first) * stride)
        part.attributes["var_name"] = ir.StringAttr.get(f"{name}_{at}")
    step.tidy()
    for part in parts:
        drop_decided_tests(step, part)
    return list(map(step.loop_handle, parts))
