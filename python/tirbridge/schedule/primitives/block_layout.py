"""Changes the iterators of a block, and so the order of its instances."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from mlir import ir

from tirbridge.analysis.accesses import Analysis
from tirbridge.analysis.conflicts import Conflict, Instance, find_conflicts
from tirbridge.analysis.expr import ZERO, Atom, Condition, Expr, all_of, lift, precedes
from tirbridge.analysis.reductions import find_reducers
from tirbridge.dialects import tir
from tirbridge.ir.structure import contains, owner_of
from tirbridge.layout.algebra import Simplifier, division, variable
from tirbridge.layout.algebra import substitute as evaluate_at
from tirbridge.layout.index_map import IndexMap, apply, as_index_map, invert
from tirbridge.layout.proofs import check_injective, mapped_shape
from tirbridge.schedule import emit
from tirbridge.schedule.domains import loop_of_each_iterator
from tirbridge.schedule.handles import Block
from tirbridge.schedule.nests import captured, loops_around, own_nest
from tirbridge.schedule.primitives.loops import make_perfect
from tirbridge.schedule.rewrite import (
    before,
    loop_nest,
    move_here,
    rebuild,
    substitute,
    use_iterators,
)
from tirbridge.schedule.scratch import find_shared
from tirbridge.schedule.step import Step, label


def transform_block_layout(
    step: Step, block: Block | str, index_map: IndexMap | Callable[..., Any]
) -> None:
    """Replace the iterators of a block by what a bijection makes of them, with a loop for each.

        for i, j in T.grid(4, 8):       lambda i, j: i * 8 + j      for ax0 in range(32):
            B[vi, vj] = ...                       =>                    B[v0 // 8, v0 % 8] = ...

    Each iterator must be bound to a serial loop of its own. No result may mix spatial and reduce
    iterators. Instances that touch one element must stay in order, as for `reorder`.
    """
    op = step.block(block)
    step.action = f"transform the iterators of {label(op)}"
    if not op.iterators:
        step.refuse("it has no iterators")
    layout = step.settled["index_map"] = as_index_map(index_map, len(op.iterators))
    use_iterators(step, op)
    loops = loop_of_each_iterator(step, op)
    chain = [loop for loop in loops_around(op) if loop in loops]
    for loop in chain:
        if loop.kind != "serial":
            step.refuse(f"{label(loop)} is not serial", loop)
    make_perfect(step, chain)

    kinds = _choose_kinds(step, op, layout)
    extents = _extents(step.analysis, loops)
    check_injective(layout, extents)
    if invert(layout, extents).padded:
        step.refuse("the map is not a bijection: it leaves gaps between the iterations")
    first = zip(kinds, apply(layout, [ZERO] * len(loops)))
    if op.init and any(kind == "reduce" and value != ZERO for kind, value in first):
        _require_movable_init(step, op)
    _check_order(step, op, chain, layout, kinds)

    # Making scratch private may have renewed the analysis.
    extents = _extents(step.analysis, loops)
    inverse = invert(layout, extents)
    with before(chain[0]), loop_nest(mapped_shape(layout, extents)) as nest:
        counters = [emit.variable(loop.induction_variable) for loop in nest]
        for loop, value in zip(loops, inverse.indices(counters)):
            substitute(loop.induction_variable, emit.index(value))
        move_here(list(chain[-1].body.operations))
    with before(op):
        iterators = [
            tir.Iterator(kind, f"v{at}", 0, loop.extent, loop.induction_variable)
            for at, (kind, loop) in enumerate(zip(kinds, nest))
        ]
        new = rebuild(step, op, iterators, None)
    values = inverse.indices(list(map(emit.variable, new.body.arguments)))
    with ir.InsertionPoint.at_block_begin(new.body):
        for argument, value in zip(op.body.arguments, values):
            argument.replace_all_uses_with(emit.index(value))
    step.discard(chain[0])
    step.tidy()
    _simplify_subscripts(step, new)


def _simplify_subscripts(step: Step, block: tir.BlockOp) -> None:
    """Drop the divisions that the new iterators make needless, as in `(v0 * 4 + v1) // 4`."""
    local = Analysis(step.function, inside=block)
    extents = [local.reader.expr(extent).number or math.inf for extent in block.extents]
    iterators, simplify = local.iterators(block), Simplifier(tuple(extents))
    numbered = {each.atom: variable(at).expr for at, each in enumerate(iterators)}

    def divisions(index: Expr) -> int:
        return sum(division(atom) is not None for atom in index.atoms)

    for access in (each for each in local.accesses_in(block) if each.is_plain):
        for at, index in enumerate(access.indices, 1 + access.is_write):
            if all(atom in numbered or division(atom) for atom in index.atoms):
                short = simplify(index.replace(numbered.get))
                if divisions(short) < divisions(index):
                    with before(access.op):
                        access.op.operands[at] = emit.index(evaluate_at(short, iterators))


def _extents(analysis: Analysis, loops: Sequence[tir.ForOp]) -> list[Expr]:
    return [analysis.reader.bounds(loop)[1] for loop in loops]


def _choose_kinds(step: Step, block: tir.BlockOp, layout: IndexMap) -> list[str]:
    kind_of = {Atom("axis", key=at): it.kind for at, it in enumerate(block.iterators)}
    kinds = []
    for at, result in enumerate(apply(layout, [atom.expr for atom in kind_of])):
        used = {kind_of[atom] for atom in result.atoms if atom in kind_of}
        if "reduce" in used and len(used) > 1:
            step.refuse(f"result {at} of the map mixes {' and '.join(sorted(used))} iterators")
        kinds.append(min(used, default="spatial"))
    return kinds


def _require_movable_init(step: Step, block: tir.BlockOp) -> None:
    """The init is about to run in another instance, which must make no difference to it."""
    pairs = zip(block.iterators, block.body.arguments)
    spatial = [value for iterator, value in pairs if iterator.kind != "reduce"]
    outermost = own_nest(block)
    for value in captured(block.init):
        if value not in spatial and contains(outermost, owner_of(value)):
            step.refuse("its init uses a value that depends on the reduce iterators", block.init)


def _check_order(
    step: Step, block: tir.BlockOp, chain: list[tir.ForOp], layout: IndexMap, kinds: list[str]
) -> None:
    def time(instance: Instance) -> list[Expr]:
        access = instance.access
        values = apply(layout, instance.at(access.analysis.iterators(block)))
        if block.init and contains(block.init, access.op):
            values = [ZERO if kind == "reduce" else each for kind, each in zip(kinds, values)]
            return [*values, ZERO]
        return [*values, lift(1)]

    def is_swapped(source: Instance, sink: Instance) -> Condition:
        return all_of([source.precedes(sink), precedes(time(sink), time(source))])

    def search(analysis: Analysis) -> Iterator[Conflict]:
        accesses, frame = analysis.accesses_in(chain[-1]), analysis.site_of(chain[0])
        return find_conflicts(accesses, accesses, frame, is_swapped, find_reducers(accesses))

    if conflict := find_shared(step, chain[-1], search):
        step.refuse(f"the new order would swap two accesses: {conflict}")
