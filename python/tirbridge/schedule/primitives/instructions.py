"""Puts an instruction in place of a loop nest."""

from mlir import ir

from tirbridge.dialects import tir
from tirbridge.ir.context import copy_module
from tirbridge.ir.structure import ancestors, body_of, collect
from tirbridge.schedule.handles import Block, Loop
from tirbridge.schedule.intrinsic import TensorIntrin
from tirbridge.schedule.intrinsic_matching import MismatchError
from tirbridge.schedule.nests import outermost_blocks, own_nest, statements
from tirbridge.schedule.primitives.blocks import blockize, lift_init
from tirbridge.schedule.step import Step, label
from tirbridge.schedule.tensorized import (
    TENSORIZED,
    find_function,
    instruction_of,
    mark,
    tensorized_blocks,
)
from tirbridge.script.program import PrimFunc


def tensorize(
    step: Step,
    block_or_loop: Block | Loop | str,
    tensor_intrin: str,
    preserve_unit_iters: bool = True,
) -> Block:
    """Have the instruction named `tensor_intrin` compute a loop, or the body of a block.

    The tile must have the description's loops, in their order, and compute the same. Operands may
    commute. A loop is wrapped in a block first, which is returned. The block keeps its scalar
    body, and later steps must leave that as the description says.
    """
    intrinsic = TensorIntrin.get(tensor_intrin)
    is_loop = isinstance(block_or_loop, Loop)
    target = step.loop(block_or_loop) if is_loop else step.block(block_or_loop)
    action = step.action = f"tensorize {label(target)} with `{tensor_intrin}`"
    if tensorized_blocks(target) or any(TENSORIZED in op.attributes for op in ancestors(target)):
        step.refuse("it is already tensorized")
    if isinstance(block_or_loop, Loop):
        target = step.block(blockize(step, block_or_loop, preserve_unit_iters))
        step.action = action

    inner = outermost_blocks(body_of(target).operations)
    is_alone = len(inner) == 1 and statements(target.body) == [own_nest(inner[0])]
    if is_alone and inner[0].init and not collect(intrinsic.desc.operation, "tir.init"):
        lift_init(step, target, inner[0])
    desc = _add_function(step, f"{tensor_intrin}.desc", intrinsic.desc)
    impl = _add_function(step, f"{tensor_intrin}.impl", intrinsic.impl)
    try:
        mark(step.analysis, target, tensor_intrin, desc, impl)
    except MismatchError as error:
        step.refuse(error)
    return step.block_handle(target)


def _add_function(step: Step, symbol: str, function: PrimFunc) -> str:
    """Put a private copy in the module, unless one is there. Returns its symbol."""
    module = copy_module(function.operation.operation, step.function.context)
    (copy,) = module.body.operations
    copy.attributes["sym_visibility"] = ir.StringAttr.get("private")
    while True:
        copy.attributes["sym_name"] = ir.StringAttr.get(symbol)
        if not (present := find_function(step.function, symbol)):
            copy.operation.clone(ir.InsertionPoint(step.function))
        if not present or str(present) == str(copy):
            return symbol
        symbol += "_"


def check_tensorized(step: Step, changed: ir.OpView) -> None:
    """After any step, each tensorized block must still be what its instruction computes."""
    block: tir.BlockOp
    for block in tensorized_blocks(changed):
        name, desc, impl = instruction_of(block)
        try:
            mark(step.analysis, block, name, desc, impl)
        except MismatchError as error:
            step.refuse(f"{label(block)} would no longer match `{name}`: {error}")
