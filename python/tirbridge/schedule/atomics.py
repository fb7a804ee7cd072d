"""Lets iterations that update elements chosen by data, as in a histogram, run at once."""

from mlir import ir
from mlir.dialects import arith

from tirbridge import _native
from tirbridge.analysis.accesses import Access, writes
from tirbridge.analysis.reductions import Update, find_update
from tirbridge.analysis.thread_bindings import is_shared, tag_of
from tirbridge.ir.dtypes import FLOAT8S, bits_of
from tirbridge.ir.structure import collect, is_argument, name_of, owner_of, scope_of
from tirbridge.schedule import emit
from tirbridge.schedule.rewrite import before, sweep
from tirbridge.schedule.step import Step


def _find_scatters(accesses: list[Access]) -> list[Update] | None:
    """The updates, if the accesses are nothing else, by one reducer, at indices that load."""
    updates = [update for store in writes(accesses) if (update := find_update(store))]
    in_pairs = [op for update in updates for op in (update.load, update.store)]
    if in_pairs != [access.op for access in accesses] or len({u.reducer for u in updates}) != 1:
        return None
    indices = [index for update in updates for index in update.store.indices]
    for value in indices:
        op = None if is_argument(value) else owner_of(value)
        if op is not None and collect(op, "memref.load"):
            return updates
        indices += [each for each in (op.operands if op else ()) if each not in indices]
    return None


def _term_of(update: Update) -> ir.Value:
    """What the update combines with the old element."""
    stored, old = update.store.operands[0], update.load.result
    if not is_argument(stored) and name_of(last := owner_of(stored)) == update.reducer:
        left, right = last.operands
        if old in (left, right):
            return right if old == left else left
    with before(update.load):
        old.replace_all_uses_with(
            emit.constant(_native.identity(update.reducer, old.type), old.type)
        )
    return stored


def make_atomic(step: Step, loop: ir.OpView, buffer: ir.Value) -> bool:
    """Turn the accesses to `buffer` in `loop` into atomics, if that keeps their result."""
    element, tag = buffer.type.element_type, tag_of(loop)
    is_common = not tag or scope_of(buffer) == "global" or (is_shared(buffer) and "thread" in tag)
    if not is_common or bits_of(element) < 8 or str(element) in FLOAT8S.values():
        return False
    if (updates := _find_scatters(step.analysis.accesses_in(loop, buffer))) is None:
        return False
    name = updates[0].reducer.removeprefix("arith.")
    kind = arith.AtomicRMWKind[name[:-1] if name.endswith(("si", "ui")) else name]
    for update in updates:
        operands = [_term_of(update), *list(update.store.operands)[1:]]
        with before(update.store):
            number = ir.IntegerAttr.get(ir.IntegerType.get_signless(64), int(kind))
            emit.create("memref.atomic_rmw", element, *operands, kind=number)
        step.discard(update.store)
    step.tidy()
    sweep(loop)
    step.tidy()
    return True
