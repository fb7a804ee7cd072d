"""Gives each iteration of a loop its own copy of scratch that is private to it."""

from mlir import ir

from tirbridge.analysis.accesses import Analysis, home_of
from tirbridge.analysis.coverage import is_private
from tirbridge.dialects import tir
from tirbridge.ir.structure import body_of, contains, owner_of


def privatize(analysis: Analysis, buffer: ir.Value, loop: ir.OpView) -> bool:
    """Allocate `buffer` in `loop`, if that changes nothing. If so, `analysis` is out of date."""
    is_outside = not analysis.site(home_of(buffer)).lies_in(analysis.inside(loop))
    is_scratch = isinstance(owner_of(buffer), tir.AllocOp)
    if is_movable := is_scratch and is_outside and is_private(analysis, buffer, loop):
        allocate_in(analysis, buffer, loop)
    return is_movable


def allocate_in(analysis: Analysis, buffer: ir.Value, loop: ir.OpView) -> None:
    """Give the accesses in `loop` a `buffer` that each iteration allocates."""
    allocation, first = owner_of(buffer).operation, body_of(loop).operations[0].operation
    if all(contains(loop, use.owner) for use in buffer.uses):
        allocation.move_before(first)
        return
    own = allocation.clone(ir.InsertionPoint(first)).result
    for access in analysis.accesses_in(loop, buffer):
        access.op.operands[int(access.is_write)] = own
