"""What `cuTensorMapEncodeTiled` makes and requires, with no interleave and with zero fill."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
from mlir import ir

from tirbridge.simulate.closures import refuse
from tirbridge.simulate.gpu.addresses import CHUNK
from tirbridge.simulate.gpu.storage import DeviceBuffer
from tirbridge.simulate.gpu.values import Array
from tirbridge.simulate.memory import View

_MOST_EXTENT, _STRIDE_LIMIT = 2**32, 2**40


@dataclass(frozen=True)
class TensorMap:
    """Its axes are outermost first, and it counts in elements."""

    data: DeviceBuffer
    first: int
    extents: Sequence[int]
    strides: Sequence[int]
    box: Sequence[int]
    swizzle: int

    @property
    def box_bytes(self) -> int:
        return math.prod(self.box) * self.data.dtype.itemsize

    def find_box(self, corner: Sequence[int]) -> tuple[Array, Array]:
        """The places in a box that lie inside the tensor, and their elements in the buffer."""
        axes = [np.arange(size) + start for start, size in zip(corner, self.box)]
        tests = [(axis >= 0) & (axis < extent) for axis, extent in zip(axes, self.extents)]
        inside = np.flatnonzero(reduce(np.logical_and.outer, tests))
        offsets = reduce(np.add.outer, [axis * step for axis, step in zip(axes, self.strides)])
        return inside, offsets.ravel()[inside] + self.first


def _find_fault(tensor: TensorMap) -> str | None:
    """The op's verifier has checked the rank and the extents of the box."""
    size = tensor.data.dtype.itemsize
    row = tensor.box[-1] * size
    if excess := (tensor.data.address + tensor.first * size) % CHUNK:
        return f"its address is {excess} past a multiple of {CHUNK}"
    if not all(0 < extent <= _MOST_EXTENT for extent in tensor.extents):
        return f"its extents {tuple(tensor.extents)} must be from 1 to 2^32"
    for stride in tensor.strides[:-1]:
        if stride * size % CHUNK or not 0 <= stride * size < _STRIDE_LIMIT:
            return f"a stride of {stride * size} bytes is not a multiple of {CHUNK} from 0 to 2^40"
    if row % CHUNK:
        return f"a row of its box has {row} bytes, which is not a multiple of {CHUNK}"
    if tensor.swizzle and row > tensor.swizzle:
        return f"a row of its box has {row} bytes, but its swizzle spans {tensor.swizzle}"
    if row < tensor.swizzle:
        return "the simulator needs the rows of a box to be as long as their swizzle"
    return None


def encode(op: ir.OpView, view: View, *numbers: int) -> TensorMap:
    """What a `tir.tensor_map` gives."""
    box, rank = list(op.attributes["box"]), len(view.shape)
    first = view.offset + sum(index * step for index, step in zip(numbers, view.strides))
    extents, strides = numbers[rank : rank + len(box)], (*numbers[rank + len(box) :], 1)
    tensor = TensorMap(view.data, first, extents, strides, box, op.attributes["swizzle"].value)
    if fault := _find_fault(tensor):
        refuse(op, f"cannot make a tensor map of `{view.name}`: {fault}")
    return tensor
