"""Steps that choose where scratch lives, and how its rows are spaced."""

from mlir import ir

from tirbridge.dialects import tir
from tirbridge.ir.constants import is_constant
from tirbridge.ir.ops import Role
from tirbridge.ir.structure import is_dense, name_of, owner_of, role_of, value_name
from tirbridge.schedule.buffers import BufferRef, find_buffer
from tirbridge.schedule.handles import Block
from tirbridge.schedule.scratch import check_scope, is_scratch
from tirbridge.schedule.step import Step

_LARGEST_FACTOR = 1 << 20


def _find_scratch(step: Step, block: Block | str, wanted: BufferRef, action: str) -> tir.AllocOp:
    buffer, _ = find_buffer(step, step.block(block), wanted, "write")
    step.action = f"{action} `{value_name(buffer)}`"
    if not is_scratch(buffer):
        step.refuse(f"it is a {'constant' if is_constant(buffer) else 'parameter'}, not scratch")
    for user in (use.owner for use in buffer.uses):
        if role_of(user) not in (Role.ACCESS, Role.INERT) and name_of(user) != "memref.dim":
            step.refuse(f"`{name_of(user)}` depends on its type", user)
    allocation: tir.AllocOp = owner_of(buffer)
    return allocation


def set_scope(step: Step, block: Block | str, buffer_index: BufferRef, storage_scope: str) -> None:
    """Move scratch that the block writes to another memory, such as `"shared"`."""
    buffer = _find_scratch(step, block, buffer_index, "set the scope of").result
    space = tir.scope(check_scope(step, storage_scope))
    kind = buffer.type
    buffer.set_type(ir.MemRefType.get(kind.shape, kind.element_type, kind.layout, space))


def storage_align(
    step: Step, block: Block | str, buffer_index: BufferRef, axis: int, factor: int, offset: int
) -> None:
    """Pad the stride of an axis of scratch until `stride % factor == offset`.

    The last axis always has stride 1.
    """
    allocation = _find_scratch(step, block, buffer_index, "align")
    if not is_dense(allocation.result):
        step.refuse("it declares its strides")
    rank = allocation.result.type.rank
    if type(axis) is not int or not -rank <= axis < rank or axis % rank == rank - 1:
        step.refuse(f"the axis must be one of its {rank} other than the last, but got {axis!r:.80}")
    if type(factor) is not int or not 0 < factor <= _LARGEST_FACTOR or type(offset) is not int:
        step.refuse("the factor must be an integer from 1 to 2**20, and the offset an integer")
    old = list(allocation.align or ())
    triples = {old[at]: old[at : at + 3] for at in range(0, len(old), 3)}
    triples[axis % rank] = [axis % rank, factor, offset % factor]
    numbers = [number for _, triple in sorted(triples.items()) for number in triple]
    allocation.attributes["align"] = ir.DenseI64ArrayAttr.get(numbers)
