"""Gives each iteration of a loop its own copy of a histogram, and combines the copies."""

from mlir import ir

from tirbridge import _native
from tirbridge.analysis.accesses import Analysis, writes
from tirbridge.analysis.expr import ZERO, Expr, maximum
from tirbridge.analysis.reductions import Update, find_update
from tirbridge.dialects import tir
from tirbridge.ir.structure import scope_of, value_name
from tirbridge.schedule import emit
from tirbridge.schedule.nests import is_visible, outer_accesses, sources
from tirbridge.schedule.partial_results import rename
from tirbridge.schedule.primitives.loops import trip_count
from tirbridge.schedule.rewrite import after, before, loop_nest, redirect
from tirbridge.schedule.scratch import allocate
from tirbridge.schedule.step import Step


def find_scattered_updates(analysis: Analysis, block: tir.BlockOp, loop: tir.ForOp) -> list[Update]:
    """There are none, unless the block only updates elements which data chooses in `loop`."""
    own = outer_accesses(analysis, block)
    stores = writes(own)
    updates = list(filter(None, map(find_update, stores)))
    counted = {op for update in updates for op in (update.load, update.store)}
    reducers = {(update.store.memref, update.reducer) for update in updates}
    outputs = {store.buffer for store in stores}
    is_plain = all(access.op in counted for access in own if access.buffer in outputs)
    atoms = (atom for store in stores for index in store.indices for atom in index.atoms)
    is_scattered = any(
        atom.kind in ("load", "data") and not analysis.site_of(loop).is_fixed(atom)
        for atom in atoms
    )
    is_single = len(reducers) == len(outputs)
    return updates if is_scattered and is_plain and is_single and not block.init else []


def _over(step: Step, name: str, shape: list[Expr], kinds: list[str]) -> tir.BlockOp:
    with loop_nest(shape) as loops:
        iterators = [
            tir.Iterator(kind, f"v{at}", 0, emit.index(size), loop.induction_variable)
            for at, (kind, size, loop) in enumerate(zip(kinds, shape, loops))
        ]
        return tir.BlockOp(step.block_name(name), iterators)


def factor_scattered(
    step: Step,
    block: tir.BlockOp,
    root: ir.OpView,
    factor: tir.ForOp,
    axis: int,
    updates: list[Update],
) -> None:
    """`block` is alone in the nest `root`, and goes on to update the copies."""
    analysis, body = step.analysis, step.analysis.site_of(root).body
    if not all(is_visible(value, body, root) for value in sources(factor.operands)):
        step.refuse("its bounds depend on a loop around it")
    start, _, stride = analysis.reader.bounds(factor)
    count, part = (
        maximum(trip_count(analysis, factor), ZERO),
        (analysis.variable(factor) - start) // stride,
    )
    accesses: dict[tuple[ir.Value, str], list[ir.OpView]] = {}
    for each in updates:
        accesses.setdefault((each.store.memref, each.reducer), []).extend((each.load, each.store))
    for (buffer, reducer), ops in accesses.items():
        shape, name = analysis.reader.shape(buffer), str(value_name(buffer))
        if type(axis) is not int or not -len(shape) - 1 <= axis <= len(shape):
            step.refuse(f"factor_axis must be from {-len(shape) - 1} to {len(shape)}")
        at, kind = axis % (len(shape) + 1), buffer.type.element_type
        whole = [*shape[:at], count, *shape[at:]]
        with before(root):
            parts = allocate(buffer, whole, step.buffer_name(f"{name}_rf"), scope_of(buffer))
            first = _over(step, f"{name}_rf_init", whole, ["spatial"] * len(whole))
            with ir.InsertionPoint(first.body):
                neutral = _native.identity(reducer, kind)
                # Only -0.0 leaves both zeros as they are.
                neutral = -0.0 if reducer == "arith.addf" else neutral
                emit.store(emit.constant(neutral, kind), parts, first.body.arguments)
        with after(root):
            last = _over(
                step, f"{name}_sum", [count, *shape], ["reduce"] + ["spatial"] * len(shape)
            )
            with ir.InsertionPoint(last.body):
                which, *element = last.body.arguments
                term = emit.load(parts, [*element[:at], which, *element[at:]])
                emit.store(emit.combine(reducer, emit.load(buffer, element), term), buffer, element)
        for op in ops:
            with before(op):
                indices = list(op.indices)
                redirect(op, parts, [*indices[:at], emit.index(part), *indices[at:]])
    rename(step, block, "rf")
