"""Steps that find loops and blocks, and change nothing."""

from collections.abc import Iterator
from itertools import takewhile
from typing import Any

from mlir import ir

from tirbridge.analysis.accesses import buffers_of, home_of, writes
from tirbridge.analysis.expr import Expr
from tirbridge.dialects import tir
from tirbridge.ir.structure import ancestors, body_of, contains, is_parameter, value_name
from tirbridge.schedule.buffers import list_buffers
from tirbridge.schedule.handles import Block, BlockInfo, IteratorInfo, Loop, LoopInfo
from tirbridge.schedule.nests import (
    are_alternatives,
    loops_around,
    outermost_blocks,
    parent_of,
    path_to,
)
from tirbridge.schedule.primitives.annotation import read_annotations
from tirbridge.schedule.step import Step


def get_block(step: Step, name: str, func_name: str | None = None) -> Block:
    """The one block with this name. `"root"` is the whole function."""
    step.action = "get the block"
    return step.block_handle(step.scope(name))


def get_loops(step: Step, block: Block | str) -> list[Loop]:
    """The loops between a block and the block or function around it, outermost first."""
    op = step.scope(block)
    return [] if op == step.function else list(map(step.loop_handle, loops_around(op)))


def _children(op: ir.OpView) -> list[tir.BlockOp]:
    return outermost_blocks(body_of(op).operations)


def get_child_blocks(step: Step, block_or_loop: Block | Loop | str) -> list[Block]:
    """The outermost blocks inside a block or a loop."""
    return list(map(step.block_handle, _children(step.statement(block_or_loop))))


def _neighbours(step: Step, handle: Block | str, is_later: bool) -> Iterator[Block]:
    block = step.scope(handle)
    if block == step.function:
        return
    analysis, scope = step.analysis, parent_of(path_to(block)[0])
    own = analysis.accesses_in(block)
    others = analysis.accesses_to(*buffers_of(writes(own) if is_later else own))
    for access in others if is_later else writes(others):
        inside = takewhile(lambda op: op != scope, ancestors(access.op))
        blocks = [op for op in inside if isinstance(op, tir.BlockOp)]
        is_beside = blocks and blocks[-1] != block and contains(scope, access.op)
        is_beside = is_beside and not are_alternatives(block, access.op)
        if is_beside and (access.position > analysis.position(block)) == is_later:
            yield step.block_handle(blocks[-1])


def get_producers(step: Step, block: Block | str) -> list[Block]:
    """The earlier blocks beside this one that write a buffer which it reads or writes."""
    return list(dict.fromkeys(_neighbours(step, block, is_later=False)))


def get_consumers(step: Step, block: Block | str) -> list[Block]:
    """The later blocks beside this one that read or write a buffer which it writes."""
    return list(dict.fromkeys(_neighbours(step, block, is_later=True)))


def get_output_blocks(step: Step, scope_block: Block | str) -> list[Block]:
    """The child blocks that write a buffer which outlives `scope_block`."""
    scope, analysis = step.scope(scope_block), step.analysis

    def outlives(buffer: ir.Value) -> bool:
        is_inside = analysis.site(home_of(buffer)).lies_in(analysis.inside(scope))
        return is_parameter(buffer) or not is_inside

    return [
        step.block_handle(block)
        for block in _children(scope)
        if any(map(outlives, buffers_of(writes(analysis.accesses_in(block)))))
    ]


def _shown(expr: Expr) -> int | str:
    return str(expr) if expr.terms else expr.constant


def describe(step: Step, handle: Loop | Block) -> LoopInfo | BlockInfo:
    op, read = step.statement(handle), step.analysis.reader
    annotations: dict[str, Any] = {
        k: tir.from_attribute(v) for k, v in read_annotations(op).items()
    }
    if isinstance(op, tir.ForOp):
        start, extent, stride = map(_shown, read.bounds(op))
        thread = None if op.thread is None else op.thread.value
        return LoopInfo(op.var_name.value, start, extent, stride, op.kind, thread, annotations)
    is_block = isinstance(op, tir.BlockOp)
    iterators = [
        IteratorInfo(it.name, it.kind, _shown(read.expr(it.min)), _shown(read.expr(it.extent)))
        for it in (op.iterators if is_block else [])
    ]
    inputs, outputs = (
        [str(value_name(buffer)) for buffer in list_buffers(step.analysis, op, side)]
        for side in ("read", "write")
    )
    name = op.block_name.value if is_block else "root"
    return BlockInfo(name, iterators, inputs, outputs, annotations)
