"""Finds the expressions in a block that could be computed elsewhere, and copies them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from mlir import ir

from tirbridge.dialects import tir
from tirbridge.ir.dtypes import DTYPES
from tirbridge.ir.equality import is_pure
from tirbridge.ir.structure import contains, is_argument, is_buffer, name_of, ops_in, owner_of
from tirbridge.schedule.rewrite import clone
from tirbridge.schedule.rounding import is_accumulated_product


@dataclass(frozen=True)
class Subexpression:
    """A value, and the ops of a block that compute it."""

    value: ir.Value
    ops: list[ir.OpView]
    """Each after its operands. A conditional expression counts as one."""
    leaves: list[ir.Value]
    """The iterators and other scalars that it starts from."""

    @property
    def all_ops(self) -> list[ir.OpView]:
        return [each for op in self.ops for each in (op, *ops_in(op))]

    @property
    def loads(self) -> list[ir.OpView]:
        return [op for op in self.all_ops if name_of(op) == "memref.load"]

    @property
    def is_movable(self) -> bool:
        """Whether it only loads and computes, and would round in the same way in a block alone."""
        return all(
            (is_pure(name := name_of(op)) or name in ("memref.load", "scf.if", "scf.yield"))
            and not is_accumulated_product(op)
            for op in self.all_ops
        )

    def emit(self, replacements: Mapping[ir.Value, ir.Value]) -> ir.Value:
        """A copy at the current insertion point, with other values for some leaves."""
        values = dict(replacements)
        for op in self.ops:
            copy = clone(op)
            for user in (copy, *ops_in(copy)):
                for at, operand in enumerate(user.operands):
                    user.operands[at] = values.get(operand, operand)
            values.update(zip(op.results, copy.results))
        return values.get(self.value, self.value)


def read_subexpression(
    block: tir.BlockOp, value: ir.Value, given: Iterable[ir.Value] = ()
) -> Subexpression:
    """How `block` computes `value`, taking the values `given` as leaves."""
    ops: dict[ir.OpView, None] = {}
    leaves: dict[ir.Value, None] = {}
    given = set(given)
    pending = [(value, False)]
    while pending:
        each, is_ready = pending.pop()
        op = owner_of(each)
        if is_ready:
            ops[op] = None
        elif each in given or is_argument(each) or is_buffer(each) or not contains(block, op):
            leaves[each] = None
        elif op not in ops:
            used = [operand for inner in ops_in(op) for operand in inner.operands]
            outer = [operand for operand in used if not contains(op, owner_of(operand))]
            pending += [(each, True), *((v, False) for v in reversed([*op.operands, *outer]))]
    return Subexpression(value, list(ops), [leaf for leaf in leaves if not is_buffer(leaf)])


def find_largest(block: tir.BlockOp, buffers: Iterable[ir.Value]) -> Subexpression | None:
    """The first of the largest movable scalars in `block` that load from just these buffers."""
    wanted, found = set(buffers), []
    pending = [use.owner for buffer in wanted for use in buffer.uses if contains(block, use.owner)]
    for op in pending:
        for value in op.results:
            expression = read_subexpression(block, value)
            loaded = {load.memref for load in expression.loads}
            if not (loaded <= wanted and expression.is_movable):
                continue
            if loaded == wanted and str(value.type) in DTYPES.values():
                found.append(expression)
            for user in (use.owner for use in value.uses):
                user = user.operation.parent.opview if name_of(user) == "scf.yield" else user
                if user not in pending:
                    pending.append(user)
    order = {op: at for at, op in enumerate(ops_in(block))}
    return max(found, key=lambda e: (len(e.all_ops), -order[owner_of(e.value)]), default=None)
