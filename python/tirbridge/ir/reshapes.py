"""The sizes of a `memref.reshape`, which takes them from a buffer."""

from mlir import ir

from tirbridge.ir.structure import constant_of, is_argument, is_scratch, is_view, name_of, owner_of


def stored_shape(reshape: ir.OpView) -> list[ir.Value] | None:
    """The sizes, if each is stored once to scratch, ahead of `reshape`."""
    shape, rank = reshape.operands[1], reshape.result.type.rank
    if is_view(shape) or not is_scratch(shape):
        return None
    sizes = {}
    for op in (use.owner for use in shape.uses):
        if name_of(op) in ("memref.reshape", "memref.load", "memref.dealloc"):
            if name_of(op) == "memref.reshape" and op.operands[0] == shape:
                return None
            continue
        if name_of(op) != "memref.store" or op.operation.block != reshape.operation.block:
            return None
        axis = constant_of(op.indices[0])
        if axis in sizes or not op.operation.is_before_in_block(reshape.operation):
            return None
        sizes[axis] = _before_cast(op.operands[0])
    return [sizes[axis] for axis in range(rank)] if set(sizes) == set(range(rank)) else None


def _before_cast(size: ir.Value) -> ir.Value:
    is_cast = not is_argument(size) and name_of(owner_of(size)) == "arith.index_cast"
    return owner_of(size).operands[0] if is_cast and str(size.type) == "i64" else size
