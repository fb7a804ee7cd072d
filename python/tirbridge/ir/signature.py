"""What a caller must know about a function."""

import math
import re

from mlir import ir

from tirbridge.dialects import tir
from tirbridge.ir.structure import (
    body_of,
    constant_of,
    dtype_of,
    is_argument,
    is_buffer,
    is_parameter,
    is_written,
    name_of,
    owner_of,
    position_of,
    value_name,
)
from tirbridge.runtime.calls import Parameter, Signature


def _callers_type(parameter: ir.Value) -> str:
    """MLIR text may also give an integer its sign in its type."""
    return re.sub(r"^(?:s|(u))i(?=\d)", r"\1int", dtype_of(parameter))


def signature_of(function: ir.OpView) -> Signature:
    parameters = [
        Parameter(
            str(value_name(p)), _callers_type(p), is_buffer(p), is_buffer(p) and is_written(p)
        )
        for p in body_of(function).arguments
    ]
    return Signature(function.attributes["sym_name"].value, parameters)


def _match_of(buffer: ir.Value) -> tir.MatchShapeOp | None:
    users = (use.owner.opview for use in buffer.uses)
    return next((op for op in users if isinstance(op, tir.MatchShapeOp)), None)


def declared_shape(buffer: ir.Value) -> list[int | ir.Value | None]:
    """The sizes of a parameter or scratch buffer. `None` is a size that nothing ties."""
    owner = _match_of(buffer) if is_argument(buffer) else owner_of(buffer)
    sizes = iter(owner.sizes if isinstance(owner, tir.MatchShapeOp | tir.AllocOp) else ())
    return [size if size >= 0 else next(sizes, None) for size in buffer.type.shape]


def strided_layout(buffer: ir.Value) -> ir.StridedLayoutAttr | None:
    layout = buffer.type.layout
    return layout if isinstance(layout, ir.StridedLayoutAttr) else None


def has_dense_strides(buffer: ir.Value) -> bool:
    """Whether a buffer's type spells out the constant strides that it would have anyway."""
    layout, shape = strided_layout(buffer), buffer.type.shape
    dense = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    return layout is not None and layout.offset == 0 and list(layout.strides) == dense


def declared_numbers(buffer: ir.Value) -> list[int | ir.Value | None]:
    """`declared_shape`, and then the strides and the offset if the type has those."""
    numbers = declared_shape(buffer)
    if (layout := strided_layout(buffer)) is None:
        return numbers
    match = _match_of(buffer)
    ties = iter([] if match is None else list(match.sizes)[sum(n < 0 for n in buffer.type.shape) :])
    dynamic = ir.ShapedType.get_dynamic_stride_or_offset()
    steps = (*layout.strides, layout.offset)
    return numbers + [next(ties, None) if step == dynamic else step for step in steps]


def reads_strides(op: ir.OpView) -> bool:
    """Whether `op` gives the numbers of a parameter that declares strides, and nothing else."""
    if name_of(op) != "memref.extract_strided_metadata" or list(op.results[0].uses):
        return False
    return is_parameter(op.operands[0]) and strided_layout(op.operands[0]) is not None


ParameterAxis = tuple[int, int]
"""The position of a parameter, and a position in its `declared_numbers`."""


def axis_read_by(value: ir.Value) -> ParameterAxis | None:
    """The axis of a parameter whose size or stride `value` reads, if it reads one."""
    op = owner_of(value)
    if reads_strides(op):
        _, offset, *others = op.results
        return position_of(op.operands[0]), [*others, offset].index(value)
    if name_of(op) != "memref.dim" or not is_parameter(op.operands[0]):
        return None
    axis = constant_of(op.operands[1])
    return None if axis is None else (position_of(op.operands[0]), int(axis))


def find_symbols(function: ir.OpView) -> dict[ParameterAxis, ParameterAxis]:
    """For each number that is a bare symbol, the first number that has the same symbol."""
    ties = {
        (position, axis): size
        for position, parameter in enumerate(body_of(function).arguments)
        if is_buffer(parameter)
        for axis, size in enumerate(declared_numbers(parameter))
        if not isinstance(size, int)
    }
    firsts: dict[ParameterAxis, ParameterAxis] = {}
    symbols = {}
    for axis in ties:
        path: list[ParameterAxis] = []
        step: ParameterAxis | None = axis
        while step is not None and step in ties and step not in path:
            path.append(step)
            tie = ties[step]
            step = step if tie is None else axis_read_by(tie)
        if step is not None and step in path:
            symbols[axis] = firsts.setdefault(min(path[path.index(step) :]), axis)
    return symbols
