"""Cuts the body of a plain loop into groups of ops that hand on values only through memory."""

from itertools import groupby

from mlir import ir

from tirbridge.analysis.accesses import block_of
from tirbridge.dialects import tir
from tirbridge.ir.ops import Role, names_with
from tirbridge.ir.structure import (
    collect,
    contains,
    find_writes,
    is_written,
    name_of,
    ops_in,
    origin_of,
    owner_of,
    role_of,
    value_name,
)
from tirbridge.schedule import emit
from tirbridge.schedule.nests import child_in, contents, floats, is_statement, is_storable, sources
from tirbridge.schedule.rewrite import after, before, clone
from tirbridge.schedule.scratch import allocate_as
from tirbridge.schedule.step import Step

_NESTS = ("tir.for", "tir.block")
# Anything else costs more to compute again than to keep.
_CHEAP = (
    "arith.add",
    "arith.sub",
    "arith.mul",
    "arith.neg",
    "arith.ext",
    "arith.trunc",
    "arith.cmp",
)


def find_users(op: ir.OpView) -> list[ir.OpView]:
    """Those with a place of their own, which may use it through floating ops."""
    direct = (use.owner for result in op.results for use in result.uses)
    return [*dict.fromkeys(each for u in direct for each in (find_users(u) if floats(u) else [u]))]


def _is_unchanged(load: ir.OpView, user: ir.OpView) -> bool:
    """Whether it would read the same in front of `user`, which comes later in its body."""
    if not is_written(load.memref):
        return True
    if origin_of(load.memref) != load.memref or collect(user, *names_with(Role.CALL)):
        return False
    body = block_of(load)
    top = child_in(body, user)
    ops = list(body.operations)
    passed = ops[ops.index(load) + 1 : ops.index(top) + (top != user or bool(top.regions))]
    if any(role_of(op) in (Role.CALL, Role.UNKNOWN) for o in passed for op in (o, *ops_in(o))):
        return False
    stores = [use.owner for use in find_writes(load.memref)]
    return not any(contains(op, store) for op in passed for store in stores)


class StatementGroups:
    def __init__(self, step: Step, body: ir.Block) -> None:
        self._step, self._body = step, body
        self._fixed = {op for op in contents(body) if self._stays_outside(op)}

    @staticmethod
    def _stays_outside(op: ir.OpView) -> bool:
        if isinstance(op, tir.AllocOp):
            return bool(op.result.type.rank)
        is_named = role_of(op) in (Role.VIEW, Role.ALLOCATION) or name_of(op) == "memref.dim"
        return is_named or bool(collect(op, *_NESTS))

    def _runs(self) -> list[list[ir.OpView]]:
        parts = groupby(contents(self._body), self._fixed.__contains__)
        return [list(run) for is_fixed, run in parts if not is_fixed]

    def _reroute(self, op: ir.OpView, user: ir.OpView, new: ir.Value) -> None:
        """Floating ops are each user's own, in a tidy function."""
        for at, operand in enumerate(user.operands):
            if operand == op.result:
                user.operands[at] = new
            elif op.result in sources([operand]):
                inner = clone(owner_of(operand))
                user.operands[at] = inner.result
                with before(inner):
                    self._reroute(op, inner, new)

    def _hand_over(self, op: ir.OpView, far: list[ir.OpView]) -> bool:
        """Have those users compute or load its value for themselves."""
        if len(op.results) != 1:
            return False
        name, is_float = name_of(op), isinstance(op.result.type, ir.FloatType)
        if name == "memref.load":
            is_repeated = all(_is_unchanged(op, user) for user in far)
        else:
            # A product with one use may be fused with a sum.
            is_shared = is_float and len(list(op.result.uses)) > 1
            is_cheap = name.startswith(_CHEAP) or not is_float
            is_repeated = role_of(op) is Role.PURE and is_cheap and not is_shared
        if not is_repeated and not is_storable(op.result):
            return False
        if not is_repeated:
            with after(op):
                wanted = self._step.buffer_name(value_name(op.result) or "value")
                cell = allocate_as(op.result.type, [], wanted, "global")
                emit.store(op.result, cell, [])
            self._fixed.add(owner_of(cell))
            owner_of(cell).operation.move_before(self._body.operations[0].operation)
        for user in far:
            with before(user):
                self._reroute(op, user, clone(op).result if is_repeated else emit.load(cell, []))
        return True

    def _settle(self, op: ir.OpView) -> None:
        run = next(each for each in self._runs() if op in each)
        users = find_users(op)
        if not isinstance(op, tir.AllocOp):
            # A load may serve each statement by itself, which keeps the statements apart.
            ends = [each for each in run[run.index(op) + 1 :] if is_statement(each)]
            if name_of(op) == "memref.load" and ends:
                near = run[: run.index(ends[0]) + 1]
                later = [u for u in users if child_in(self._body, u) not in near]
                run = near if all(_is_unchanged(op, user) for user in later) else run
            bounds = [user for user in users if user in self._fixed]
            far = [u for u in users if child_in(self._body, u) not in run and u not in bounds]
            if (not far or self._hand_over(op, far)) and not bounds:
                if not is_statement(op) and not find_users(op):
                    self._step.discard(op)
                    self._step.tidy()
                return
        elif all(child_in(self._body, user) in run for user in users):
            return
        self._fixed.add(op)
        if isinstance(op, tir.AllocOp):
            op.operation.move_before(self._body.operations[0].operation)

    def find(self) -> list[list[ir.OpView]]:
        """Rewrites the body so that no group uses another's values."""
        for op in reversed(contents(self._body)):
            if op.results and op not in self._fixed:
                self._settle(op)
        groups: list[list[ir.OpView]] = []
        for run in self._runs():
            end = -1
            for at, op in enumerate(run):
                if at > end:
                    groups.append([])
                groups[-1].append(op)
                tops = (child_in(self._body, user) for user in find_users(op))
                end = max(end, at, *(run.index(top) for top in tops if top in run))
        return [group for group in groups if any(map(is_statement, group))]
