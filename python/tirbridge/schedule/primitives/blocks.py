"""Wraps statements in new blocks."""

from collections.abc import Sequence
from dataclasses import dataclass

from mlir import ir

from tirbridge.analysis.accesses import Site
from tirbridge.analysis.expr import Atom, Condition, Expr, all_of, lift
from tirbridge.analysis.solver import is_possible
from tirbridge.dialects import tir
from tirbridge.ir.structure import collect
from tirbridge.schedule import emit, inits
from tirbridge.schedule.block_inference import wrap_plain_statements
from tirbridge.schedule.handles import Block, Loop
from tirbridge.schedule.nests import (
    captured,
    child_in,
    contents,
    loops_around,
    outermost_blocks,
    own_nest,
    path_to,
    statements,
)
from tirbridge.schedule.rewrite import (
    add_iterators,
    before,
    move_here,
    prune_predicate,
    rebind,
)
from tirbridge.schedule.scratch import hoist
from tirbridge.schedule.step import Step, label


@dataclass
class _Outer:
    """An iterator of the new block."""

    kind: str
    name: str
    min: Expr
    extent: Expr
    binding: Expr


def infer_blocks(step: Step) -> list[Block]:
    """Give a block to each statement that is in a loop but in no block. Returns those blocks.

        for i in range(4):                  for i, k in T.grid(4, 8):
            Y[i] = 0                  =>        block "Y", with vi spatial and vk reducing:
            for k in range(8):                      init: Y[vi] = 0
                Y[i] += X[i, k]                     Y[vi] += X[vi, vk]

    A block is named after the buffer that it writes. Serial `scf.for` and `affine.for` loops
    become `tir` loops. A schedule starts with this done if its function has no block at all.
    """
    step.action = "infer blocks"
    return list(map(step.block_handle, wrap_plain_statements(step)))


def blockize(
    step: Step, target: Loop | Sequence[Block | str], preserve_unit_iters: bool = True
) -> Block:
    """Wrap a loop, or the statements that hold some blocks, in a new block, which is returned.

        for i_0, i_1 in T.grid(4, 16):              for i_0 in range(4):
            block "B", vi = i_0 * 16 + i_1    =>        block "B_o", vi_o = i_0
                                                            for i_1 in range(16):
                                                                block "B", vi = vi_o * 16 + i_1

    If the reduction goes on outside the new block, its init moves there when that is safe.
    """
    ops, blocks = _find_statements(step, target)
    step.action = f"blockize {label(ops[0])}"
    frame = step.analysis.site_of(ops[0])
    found = _choose_iterators(step, ops[0], blocks, frame, preserve_unit_iters)
    is_alone = len(blocks) == 1 and len(ops) == 1 and ops[0] in path_to(blocks[0])
    is_alone = is_alone and own_nest(blocks[0]) in path_to(ops[0])
    predicate = step.analysis.inside(blocks[0]).conditions[-1] if is_alone else all_of([])
    lifted = [part for part in predicate.conjuncts if all(map(frame.is_fixed, part.atoms))]

    name = "_".join([*(block.block_name.value for block in blocks), "o"])
    with before(ops[0]):
        iterators = [
            tir.Iterator(it.kind, it.name, *map(emit.index, (it.min, it.extent, it.binding)))
            for it in found
        ]
        flag = emit.predicate(all_of(lifted))
        outer = tir.BlockOp(step.block_name(name), iterators, predicate=flag)
    values = list(map(emit.variable, outer.body.arguments))
    inner = [_rebind(step, block, found, values, lifted) for block in blocks]
    with ir.InsertionPoint(outer.body):
        move_here(
            op for old in ops for op in [old, *(n for b, n in zip(blocks, inner) if b == old)]
        )
    step.tidy()

    outer = _close(step, outer)
    is_spread = any(each.terms for each in step.analysis.iterators(outer, "reduce"))
    if is_alone and inner[0].init and is_spread:
        lift_init(step, outer, inner[0])
    return step.block_handle(outer)


def _find_statements(step: Step, target: object) -> tuple[list[ir.OpView], list[tir.BlockOp]]:
    """The neighbouring ops to wrap, and the outermost blocks in them."""
    if isinstance(target, list) and target:
        given, analysis = list(map(step.block, target)), step.analysis
        body = analysis.common_site(*map(analysis.site_of, given)).body
        wanted, ops = {child_in(body, block) for block in given}, statements(body)
        at = [position for position, op in enumerate(ops) if op in wanted]
        if at[-1] - at[0] >= len(at):
            step.refuse("another statement stands between the blocks")
        ops = contents(body)
        ops = ops[min(map(ops.index, wanted)) : max(map(ops.index, wanted)) + 1]
        hoist(step, [op.result for op in ops if isinstance(op, tir.AllocOp)], ops[0])
        ops = [op for op in ops if not isinstance(op, tir.AllocOp)]
    else:
        ops = [step.loop(target)]
    return ops, outermost_blocks(ops)


def _choose_iterators(
    step: Step, first: ir.OpView, blocks: list[tir.BlockOp], frame: Site, keeps_units: bool
) -> list[_Outer]:
    """One for the part of each binding that the loops further out decide."""
    read, found = step.analysis.reader.expr, []
    for iterator in (it for block in blocks for it in block.iterators):
        terms = read(iterator.binding).terms
        part = Expr({atom: factor for atom, factor in terms.items() if frame.is_fixed(atom)})
        start, extent, name = read(iterator.min), read(iterator.extent), f"{iterator.name}_o"
        is_bounded = all(map(frame.is_fixed, (*start.atoms, *extent.atoms)))
        if not any(atom.kind == "loop" for atom in part.atoms):
            if keeps_units and len(blocks) == 1:
                found.append(_Outer(iterator.kind, name, lift(0), lift(1), lift(0)))
        elif is_bounded and all(each.binding != part // part.content for each in found):
            tile, offset = part.content, read(iterator.binding).constant
            bounds = (start - offset) // tile, extent.ceildiv(tile)
            found.append(_Outer(iterator.kind, name, *bounds, part // tile))
    return found


def _rebind(
    step: Step, block: tir.BlockOp, found: list[_Outer], values: list[Expr], lifted: list[Condition]
) -> tir.BlockOp:
    """Say the bindings and the predicate of `block` in terms of the new iterators."""
    solved: dict[Atom, Expr] = {}
    for each, value in zip(found, values):
        for atom, factor in reversed(list(each.binding.terms.items())):
            if abs(factor) == 1 and atom not in solved:
                solved[atom] = atom.expr + (value - each.binding) * factor
                break
    parts = step.analysis.inside(block).conditions[-1].conjuncts
    with before(block):
        bindings = [emit.index(each.replace(solved.get)) for each in step.analysis.iterators(block)]
        test = all_of(part for part in parts if part not in lifted).replace(solved.get)
        return rebind(step, block, bindings, emit.predicate(test))


def _close(step: Step, outer: tir.BlockOp) -> tir.BlockOp:
    """Give `outer` an iterator for each loop around it whose variable it still uses."""
    used = captured(outer)
    loops = [loop for loop in loops_around(outer) if loop.induction_variable in used]
    return add_iterators(step, outer, loops, "opaque") if loops else outer


def lift_init(step: Step, outer: tir.BlockOp, inner: tir.BlockOp) -> None:
    """Make the init of the only block in `outer` its own, if that is safe."""
    analysis, root = step.analysis, child_in(outer.body, inner)
    runs = [*analysis.inside(inner).conditions, analysis.init_condition(inner)]
    if root == inner or collect(root, "tir.alloc"):
        return
    if is_possible([*runs, ~analysis.init_condition(outer)], analysis.facts):
        return
    if inits.find_obstacle(step, inner, root):
        return
    nest, block = inits.split_off(step, inner, root)
    start = tir.InitOp(ip=ir.InsertionPoint(nest), loc=nest.location)
    start.body.append(nest.operation)
    step.tidy()
    prune_predicate(step, block)
