"""Keeps the rounding of a store that inlining removes.

The lowering fuses a product with the add that takes it straight into a sum's accumulator. One that
went through a buffer was rounded on the way, and must stay so.
"""

from collections.abc import Iterator

from mlir import ir

from tirbridge.dialects import tir
from tirbridge.ir.structure import ancestors, is_argument, name_of, owner_of
from tirbridge.schedule import emit
from tirbridge.schedule.rewrite import before
from tirbridge.schedule.step import Step

_SUMS = ("arith.addf", "arith.subf", "math.fma")
_EXACT_FACTORS = {"f32": ("f16",), "f64": ("f16", "bf16", "f32")}
"""The types that can fuse, each with those whose products it holds exactly."""


def _maker(value: ir.Value) -> str:
    return "" if is_argument(value) else name_of(owner_of(value))


def _ends(value: ir.Value) -> Iterator[ir.OpView]:
    """The stores and yields that `value` reaches through sums alone."""
    pending = [value]
    for each in pending:
        for user in (use.owner for use in each.uses):
            if not user.results:
                yield user
            elif name_of(user) in _SUMS and user.results[0] not in pending:
                pending.append(user.results[0])


def _terms(value: ir.Value) -> list[ir.Value]:
    """`value`, and all that is added up in it."""
    terms = [value]
    for each in terms:
        if _maker(each) in _SUMS:
            terms += [part for part in list(owner_of(each).operands)[-2:] if part not in terms]
    return terms


def _adds_to(value: ir.Value, store: ir.OpView) -> bool:
    """Whether a term of `value` is loaded from the buffer of `store`."""
    loads = (owner_of(term) for term in _terms(value) if _maker(term) == "memref.load")
    return any(load.operands[0] in list(store.operands) for load in loads)


def _may_accumulate(end: ir.OpView) -> bool:
    if name_of(end) == "scf.yield":
        return bool(end.operation.parent.name != "scf.if")
    around = [op for op in ancestors(end) if name_of(op) != "scf.if"]
    blocks = [op for op in around if isinstance(op, tir.BlockOp) and op.iterators]
    is_elementwise = all(it.kind != "reduce" for block in blocks for it in block.iterators)
    return _adds_to(end.operands[0], end) and not (is_elementwise and around[0] in blocks)


def _is_inexact_product(value: ir.Value) -> bool:
    if _maker(value) != "arith.mulf" or str(value.type) not in _EXACT_FACTORS:
        return False
    return not all(
        _maker(factor) == "arith.extf"
        and str(owner_of(factor).operands[0].type) in _EXACT_FACTORS[str(value.type)]
        for factor in owner_of(value).operands
    )


def is_accumulated_product(op: ir.OpView) -> bool:
    """Whether `op` is a product that is added straight into a sum's accumulator."""
    if name_of(op) != "arith.mulf":
        return False
    sums = [use.owner.results[0] for use in op.result.uses if name_of(use.owner) in _SUMS[:2]]
    return any(
        _may_accumulate(end) and (name_of(end) == "scf.yield" or _adds_to(total, end))
        for total in sums
        for end in _ends(total)
    )


def keep_rounding(step: Step, value: ir.Value) -> None:
    """Write `a * b` as `T.fma(a, b, -0.0)` where `value`, just inlined, would let it fuse."""
    ends = list(filter(_may_accumulate, _ends(value)))
    terms = _terms(value) if any(_adds_to(value, end) for end in ends) else [value] * bool(ends)
    for product in filter(_is_inexact_product, terms):
        with before(op := owner_of(product)):
            zero = emit.constant(-0.0, product.type)
            product.replace_all_uses_with(emit.create("math.fma", product.type, *op.operands, zero))
        step.discard(op)
