"""Which scratch TVM may move.

TVM's schedules expect scratch in a block's `alloc_buffers`. Its lowering then moves each of those
to the innermost loop around its accesses, without asking whether values cross that loop.
"""

from collections.abc import Mapping

import tvm
from mlir import ir
from tvm import s_tir, tirx

from tirbridge.analysis.accesses import Analysis, UndecidedError, reads
from tirbridge.analysis.coverage import is_private
from tirbridge.bridges.tvm.exporter.arithmetic import Node
from tirbridge.dialects import tir
from tirbridge.ir.signature import axis_read_by
from tirbridge.ir.structure import (
    ancestors,
    collect,
    is_argument,
    is_parameter,
    name_of,
    owner_of,
)


def _is_size(value: ir.Value) -> bool:
    """Whether the parameters alone decide `value`."""
    if is_argument(value):
        return is_parameter(value)
    op = owner_of(value)
    if axis_read_by(value) is not None:
        return True
    return name_of(op).startswith(("arith.", "tir.floor")) and all(map(_is_size, op.operands))


def has_varying_size(allocation: ir.OpView) -> bool:
    """Such scratch cannot move to the start of its block."""
    return not all(map(_is_size, allocation.operands))


def _loops_around(op: ir.OpView) -> list[ir.OpView]:
    kinds = ("tir.for", "tir.launch_thread", "scf.while")
    return [each for each in (op, *ancestors(op)) if name_of(each) in kinds]


def _divides_by_variable(function: ir.OpView) -> bool:
    divisors = (op.operands[1] for op in collect(function, "tir.floordiv", "tir.floormod"))
    return any(isinstance(each.type, ir.IndexType) and not _is_size(each) for each in divisors)


def is_shrunk_wrongly(function: ir.OpView, exported: Node) -> bool:
    """Under some predicates, TVM shrinks scratch to a range of variables that are out of scope."""
    # TVM can take minutes over the ranges of these.
    if _divides_by_variable(function):
        return True
    passes = ("CanonicalizeLoop", "LowerInitBlock", "PlanAndUpdateBufferAllocationLocation")
    module = tvm.IRModule({"main": exported})
    try:
        for name in (*passes, "ConvertBlocksToOpaque", "CompactBufferAllocation"):
            module = getattr(s_tir.transform, name)()(module)
        tirx.analysis.undefined_vars(module["main"].body, list(exported.params))
    except tvm.error.InternalError:
        # It met a variable ahead of its loop, or could not work out a range.
        return True
    return False


def find_misplaced(
    function: ir.OpView,
    exported: Node,
    buffers: Mapping[ir.Value, Node],
    origins: Mapping[Node, ir.OpView],
) -> set[ir.Value]:
    """The scratch that TVM would move to where it has another meaning."""
    places, analysis = s_tir.analysis.detect_buffer_access_lca(exported), Analysis(function)

    def is_misplaced(op: ir.OpView) -> bool:
        # TVM would move it into its one block, whose alignment hint then names no write.
        if "align" in op.attributes and not reads(analysis.accesses_to(op.result)):
            return True
        place = places.get(buffers[op.result])
        ours, theirs = _loops_around(op), _loops_around(origins.get(place, function))
        left = [loop for loop in ours if loop not in theirs]
        if any(not isinstance(loop, tir.ForOp) or loop.kind != "serial" for loop in left):
            return bool(list(op.result.uses))
        entered = [loop for loop in theirs if loop not in ours]
        try:
            return bool(entered) and not is_private(analysis, op.result, entered[0])
        except UndecidedError:
            return True

    return {op.result for op in collect(function, "tir.alloc") if is_misplaced(op)}
