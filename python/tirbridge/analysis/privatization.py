"""Gives each iteration of a loop its own copy of scratch that is private to it."""

from mlir import ir

from tirbridge.analysis.accesses import Analysis, home_of
from tirbridge.analysis.coverage import is_private
from tirbridge.analysis.solver import is_possible
from tirbridge.dialects import tir
from tirbridge.ir.structure import ancestors, body_of, contains, owner_of


def privatize(analysis: Analysis, buffer: ir.Value, loop: ir.OpView) -> bool:
    """Allocate `buffer` in `loop`, if that changes nothing. If so, `analysis` is out of date."""
    is_outside = not analysis.site(home_of(buffer)).lies_in(analysis.inside(loop))
    is_scratch = isinstance(owner_of(buffer), tir.AllocOp)
    if not (is_scratch and is_outside and is_private(analysis, buffer, loop)):
        return False
    if _is_needed_without(analysis, buffer, loop):
        return False
    allocate_in(analysis, buffer, loop)
    return True


def _is_needed_without(analysis: Analysis, buffer: ir.Value, loop: ir.OpView) -> bool:
    """Whether an init names `buffer`, and may have to run although `loop` does not."""
    around = analysis.inside(loop).loops
    for access in analysis.accesses_in(loop, buffer):
        for init in (op for op in ancestors(access.op) if isinstance(op, tir.InitOp)):
            block = init.operation.parent.opview
            if {*around} & {*analysis.reducing_loops(block)} and is_possible(
                analysis.when_empty(block).conditions, analysis.facts
            ):
                return True
    return False


def allocate_in(analysis: Analysis, buffer: ir.Value, loop: ir.OpView) -> None:
    """Give the accesses in `loop` a `buffer` that each iteration allocates."""
    allocation, first = owner_of(buffer).operation, body_of(loop).operations[0].operation
    if all(contains(loop, use.owner) for use in buffer.uses):
        allocation.move_before(first)
        return
    own = allocation.clone(ir.InsertionPoint(first)).result
    for access in analysis.accesses_in(loop, buffer):
        access.op.operands[int(access.is_write)] = own
