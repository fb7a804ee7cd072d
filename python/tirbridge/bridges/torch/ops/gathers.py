"""Reads at indices that come from data. An index out of range fails the call."""

from collections.abc import Sequence
from typing import Any

import torch

from tirbridge.bridges.torch.builder import Indices, LinalgBuilder
from tirbridge.bridges.torch.emitter import TensorValue
from tirbridge.bridges.torch.ops.axes import replaced, with_axis
from tirbridge.bridges.torch.ops.table import borrow, lowers, require
from tirbridge.bridges.torch.scalars import (
    ScalarValue,
    minimum,
    scalar,
    where,
)
from tirbridge.bridges.torch.sizes import Shape, Size, broadcast, is_static

MASKS = (torch.bool, torch.uint8)


def wrapped(index: ScalarValue, size: Size) -> ScalarValue:
    """A negative index counts from the end."""
    index = index.to(torch.int64)
    return where(index < 0, index + size, index)


class AdvancedIndex:
    """`x[indices]` for an `x` of `shape`, where None takes a whole dimension."""

    def __init__(self, shape: Shape, indices: Sequence[TensorValue | None]) -> None:
        self._sizes, self._given = shape, {dim: x for dim, x in enumerate(indices) if x}
        is_masked = any(each.dtype in MASKS for each in self._given.values())
        require(not is_masked, "it indexes with a mask, whose size depends on data")
        common = broadcast(*(each.shape for each in self._given.values()))
        first, last = min(self._given), max(self._given)
        # Their common dimensions stand in their place, or in front if they are not adjacent.
        start = first if last - first + 1 == len(self._given) else 0
        self._common = slice(start, start + len(common))
        self.shape = [size for dim, size in enumerate(shape) if dim not in self._given]
        self.shape[start:start] = common

    def source(self, i: Indices) -> list[ScalarValue]:
        """The element of `x` that the element `i` stands for."""
        whole = iter(i[: self._common.start] + i[self._common.stop :])
        return [
            wrapped(index.at(i[self._common]), size)
            if (index := self._given.get(dim))
            else next(whole)
            for dim, size in enumerate(self._sizes)
        ]


@lowers("index.Tensor _unsafe_index.Tensor")
def _index(b: LinalgBuilder, x: TensorValue, indices: Sequence[TensorValue | None]) -> Any:
    index = AdvancedIndex(x.shape, indices)
    return b.compute(b.out.shape, lambda *i: x[index.source(i)])


@lowers("embedding")
def _embedding(b: LinalgBuilder, table: TensorValue, indices: TensorValue, *_gradient: Any) -> Any:
    return b.compute(b.out.shape, lambda *i: table[indices[i[:-1]], i[-1]])


@lowers("index_select")
def _index_select(b: LinalgBuilder, x: TensorValue, dim: int, indices: TensorValue) -> Any:
    if not x.rank:
        return _gather(b, x, dim, b.reshape(indices, ()))
    return b.compute(b.out.shape, lambda *i: x[replaced(i, dim, indices.at([i[dim]]))])


@lowers("gather")
def _gather(
    b: LinalgBuilder, x: TensorValue, dim: int, indices: TensorValue, **_sparse: Any
) -> Any:
    if 0 in indices.shape:
        return b.empty(indices.shape, x.dtype)
    x = with_axis(b, x)
    return b.compute(indices.shape, lambda *i: x[replaced(i or [0], dim, indices[i])])


borrow("grid_sampler_2d")


@lowers("searchsorted.Tensor searchsorted.Scalar")
def _searchsorted(
    b: LinalgBuilder,
    rows: TensorValue,
    values: Any,
    *,
    right: bool,
    side: str | None = None,
    sorter: TensorValue | None = None,
    **_out_int32: Any,
) -> Any:
    """A binary search, written out so that it is element-wise."""
    n = rows.shape[-1]
    require(is_static(n), "the number of its boundaries is symbolic")

    def search(*i: ScalarValue) -> ScalarValue:
        value = values[i] if isinstance(values, TensorValue) else values
        row, found = i[: rows.rank - 1], scalar(0, torch.int64)
        for power in reversed(range(n.bit_length())):
            further = found + (1 << power)
            at = minimum(further, n) - 1
            boundary = rows[*row, sorter[*row, at] if sorter else at]
            stops = boundary > value if right or side == "right" else boundary >= value
            found = where(stops | (further > n), found, further)
        return found

    return b.compute(b.out.shape, search)


@lowers("bucketize.Tensor bucketize.Scalar")
def _bucketize(b: LinalgBuilder, values: Any, boundaries: TensorValue, **options: Any) -> Any:
    return _searchsorted(b, boundaries, values, **options)
