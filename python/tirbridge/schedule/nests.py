"""Looks at the statements of a function, and at what they use from outside."""

from collections.abc import Iterable
from itertools import dropwhile, takewhile

from mlir import ir

from tirbridge import _native
from tirbridge.analysis.accesses import Access, Analysis, block_of
from tirbridge.analysis.reader import Reader
from tirbridge.dialects import tir
from tirbridge.ir.equality import only_reads
from tirbridge.ir.ops import Role
from tirbridge.ir.structure import (
    ancestors,
    body_of,
    collect,
    contains,
    is_argument,
    name_of,
    ops_in,
    owner_of,
    role_of,
)
from tirbridge.schedule.step import Step

UPSTREAM_LOOPS = ("scf.for", "affine.for")
_VARYING = ("loop", "load", "data")


def floats(op: ir.OpView) -> bool:
    """Whether `Step.tidy` rebuilds `op` where it is used."""
    return _native.floats(op.operation)


def contents(body: ir.Block) -> list[ir.OpView]:
    """The ops of `body` that have a place of their own."""
    return [op for op in body.operations if not floats(op) and role_of(op) is not Role.TERMINATOR]


def is_statement(op: ir.OpView) -> bool:
    if isinstance(op, tir.ForOp | tir.BlockOp):
        return True
    if role_of(op) in (Role.TERMINATOR, Role.PURE, Role.VIEW) and name_of(op) != "memref.reshape":
        return False
    is_declaration = name_of(op) in ("tir.alloc", "tir.match_shape", "memref.get_global")
    return not is_declaration and not only_reads(op)


def statements(body: ir.Block) -> list[ir.OpView]:
    """The ops of `body` that may write memory."""
    return [op for op in body.operations if is_statement(op)]


def parent_of(op: ir.OpView) -> ir.OpView:
    return op.operation.parent.opview


def path_to(op: ir.OpView) -> list[ir.OpView]:
    """From the outermost statement of the block, init or function around `op`, down to `op`."""
    scopes = ("tir.block", "tir.init", "func.func")
    return [*reversed(list(takewhile(lambda o: name_of(o) not in scopes, ancestors(op)))), op]


def is_version_choice(op: ir.OpView) -> bool:
    """Whether `op` is an `if` with an `else`, between which the sizes of the call decide."""
    if name_of(op) != "scf.if" or op.results or not op.regions[1].blocks:
        return False
    return all(atom.kind not in _VARYING for atom in Reader().condition(op.operands[0]).atoms)


def path_in_version(op: ir.OpView) -> list[ir.OpView]:
    """`path_to`, from the outermost statement of the version that holds `op`."""
    return [*dropwhile(is_version_choice, path_to(op)[:-1]), op]


def are_alternatives(first: ir.OpView, second: ir.OpView) -> bool:
    """Whether the ops lie in different versions, so that no call runs both."""
    for mine, theirs in zip(*(reversed([op, *ancestors(op)]) for op in (first, second))):
        if mine != theirs:
            return block_of(mine) != block_of(theirs) and is_version_choice(parent_of(mine))
    return False


def outermost_blocks(ops: Iterable[ir.OpView]) -> list[tir.BlockOp]:
    """The blocks that are or lie in `ops`, and in no other such block."""
    blocks = [block for op in ops for block in collect(op, "tir.block")]
    every = set(blocks)
    return [block for block in blocks if every.isdisjoint(ancestors(block))]


def loops_around(op: ir.OpView) -> list[tir.ForOp]:
    """The loops between `op` and the block or function around it, outermost first."""
    return [each for each in path_to(op)[:-1] if isinstance(each, tir.ForOp)]


def own_nest(op: ir.OpView) -> ir.OpView:
    """The outermost loop or `if` that holds no statement but `op`, or else `op`."""
    while name_of(parent := parent_of(op)) in ("tir.for", "scf.if") and not parent.results:
        bodies = [body for region in parent.regions for body in region]
        if [each for body in bodies for each in statements(body)] != [op]:
            break
        op = parent
    return op


def child_in(body: ir.Block, op: ir.OpView) -> ir.OpView:
    """The op of `body` that is or holds `op`."""
    return next(each for each in (op, *ancestors(op)) if block_of(each) == body)


def sources(values: Iterable[ir.Value]) -> list[ir.Value]:
    """What `values` are computed from, looking through floating ops."""
    found, pending = [], list(dict.fromkeys(values))
    for value in pending:
        if is_argument(value) or not floats(op := owner_of(value)):
            found.append(value)
        else:
            pending += [operand for operand in op.operands if operand not in pending]
    return found


def captured(op: ir.OpView) -> list[ir.Value]:
    """The values from outside that the bodies of `op` use."""
    used = sources(operand for inner in ops_in(op) for operand in inner.operands)
    return [value for value in used if not contains(op, owner_of(value))]


def is_visible(value: ir.Value, body: ir.Block, before: ir.OpView | None) -> bool:
    """Whether `value` can be used in `body`, in front of `before` or else at the end."""
    while body != (value.owner if is_argument(value) else block_of(owner_of(value))):
        before = body.owner.opview
        if name_of(before) == "func.func":
            return False
        body = block_of(before)
    if is_argument(value) or before is None:
        return True
    return bool(owner_of(value).operation.is_before_in_block(before.operation))


def require_same_scope(step: Step, block: ir.OpView, loop: ir.OpView) -> None:
    if parent_of(path_to(block)[0]) != parent_of(path_to(loop)[0]):
        step.refuse("they are not directly inside the same block")


def is_in_block(op: ir.OpView) -> bool:
    return any(isinstance(each, tir.BlockOp) for each in ancestors(op))


def is_storable(value: ir.Value) -> bool:
    """Whether scratch can hold it."""
    return isinstance(value.type, ir.IntegerType | ir.FloatType)


def has_tir_form(loop: ir.OpView) -> bool:
    """Whether an upstream loop is signed, and carries only what scratch can hold."""
    return "unsignedCmp" not in loop.attributes and all(map(is_storable, loop.results))


def outer_accesses(analysis: Analysis, op: ir.OpView) -> list[Access]:
    """Those in `op` to buffers that outlive it."""
    return [each for each in analysis.accesses_in(op) if not contains(op, owner_of(each.buffer))]


def has_loose_statements(op: ir.OpView) -> bool:
    """Whether it holds a statement that is in a loop, but in no block. Carrying a sum is one."""
    loops = [loop for loop in collect(op, "tir.for", *UPSTREAM_LOOPS) if not is_in_block(loop)]
    return any(loop.results and has_tir_form(loop) for loop in loops) or any(
        not collect(each, "tir.block") for loop in loops for each in statements(body_of(loop))
    )
