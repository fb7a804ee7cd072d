"""Writes at indices that come from data. They are made in order, so the last of equals wins."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch

from tirbridge.bridges.torch.builder import Indices, LinalgBuilder
from tirbridge.bridges.torch.emitter import TensorValue
from tirbridge.bridges.torch.ops.axes import flatten_index, highest, lowest, replaced, with_axis
from tirbridge.bridges.torch.ops.gathers import MASKS, AdvancedIndex, wrapped
from tirbridge.bridges.torch.ops.scans import scan
from tirbridge.bridges.torch.ops.table import lowers
from tirbridge.bridges.torch.scalars import (
    ScalarValue,
    guarded,
    is_float,
    maximum,
    minimum,
    opmath,
    scalar,
    where,
)
from tirbridge.bridges.torch.sizes import Shape, broadcast

Formula = Callable[[Indices], Any]

_SUM, _PRODUCT = (operator.add, lambda _: 0), (operator.mul, lambda _: 1)
# Each has its operator, and that operator's identity in a dtype.
_REDUCERS: dict[str, tuple[Any, Any]] = {
    **dict.fromkeys(["sum", "add", "mean"], _SUM),
    **dict.fromkeys(["prod", "multiply"], _PRODUCT),
    "amax": (maximum, lowest),
    "amin": (minimum, highest),
}


def scatter(
    b: LinalgBuilder,
    x: TensorValue,
    shape: Shape,
    target: Formula,
    value: Formula,
    combine: Callable[[ScalarValue, ScalarValue], Any] | None = None,
) -> Any:
    """For each `i` within `shape`, put `value(i)` at `target(i)`, or combine it with what is."""

    def write(i: Indices, now: TensorValue) -> TensorValue:
        at, new = target(i), scalar(value(i), x.dtype)
        return b.insert(now, at, combine(now[at], new) if combine else new)

    return x if 0 in shape else b.loops(shape or [1], x, lambda i, now: write(i[: len(shape)], now))


def _scatter_reduce(
    b: LinalgBuilder,
    x: TensorValue,
    shape: Shape,
    target: Formula,
    value: Formula,
    reduce: str | None = None,
    include_self: bool = True,
) -> Any:
    x = with_axis(b, x)
    if reduce is None:
        return b.reshape(scatter(b, x, shape, target, value), b.out.shape)
    (combine, identity), y = _REDUCERS[reduce], b.cast(x, opmath(x.dtype))
    if not include_self:
        y = scatter(b, y, shape, target, lambda _: identity(x.dtype))
    y = scatter(b, y, shape, target, value, combine)
    if reduce == "mean":
        counts = b.full(x.shape, int(include_self), torch.int64)
        counts = scatter(b, counts, shape, target, lambda _: 1, operator.add)
        divide = operator.truediv if is_float(x.dtype) else operator.floordiv
        y = b.map(lambda total, n: divide(total, maximum(n, 1)), y, counts)
    return b.reshape(y, b.out.shape)


@lowers("scatter.src scatter.value scatter.reduce scatter.value_reduce scatter_reduce.two")
def _scatter(
    b: LinalgBuilder,
    x: TensorValue,
    dim: int,
    indices: TensorValue,
    source: Any,
    *how: Any,
    **named: Any,
) -> Any:
    indices = with_axis(b, indices)

    def value(i: Indices) -> Any:
        return source[i[: source.rank]] if isinstance(source, TensorValue) else source

    def target(i: Indices) -> Any:
        return replaced(i, dim, indices[i])

    return _scatter_reduce(b, x, indices.shape, target, value, *how, **named)


@lowers("scatter_add")
def _scatter_add(b: LinalgBuilder, *arguments: Any) -> Any:
    return _scatter(b, *arguments, "sum")


def _along(x: TensorValue, dim: int, indices: TensorValue, wraps: bool = False) -> Any:
    """The shape of the slices of `x` that `indices` pick, and where their elements are."""
    shape = x.shape or (1,)

    def target(i: Indices) -> Any:
        index = indices.at([i[dim]])
        return replaced(i, dim, wrapped(index, shape[dim]) if wraps else index)

    return replaced(shape, dim, math.prod(indices.shape)), target


@lowers("index_copy index_reduce")
def _index_copy(
    b: LinalgBuilder,
    x: TensorValue,
    dim: int,
    indices: TensorValue,
    source: TensorValue,
    *how: Any,
    **named: Any,
) -> Any:
    shape, target = _along(x, dim, indices)
    return _scatter_reduce(b, x, shape, target, source.at, *how, **named)


@lowers("index_add")
def _index_add(
    b: LinalgBuilder,
    x: TensorValue,
    dim: int,
    indices: TensorValue,
    source: TensorValue,
    *,
    alpha: Any,
) -> Any:
    if alpha != 1:
        source = b.map(lambda each: each.widened() * scalar(alpha, opmath(x.dtype)), source)
    return _index_copy(b, x, dim, indices, source, "sum")


@lowers("index_fill.int_Scalar index_fill.int_Tensor")
def _index_fill(b: LinalgBuilder, x: TensorValue, dim: int, indices: TensorValue, fill: Any) -> Any:
    value = fill[()] if isinstance(fill, TensorValue) else fill
    shape, target = _along(x, dim, indices, wraps=True)
    return _scatter_reduce(b, x, shape, target, lambda _: value)


@lowers("index_put _unsafe_index_put")
def _index_put(
    b: LinalgBuilder,
    x: TensorValue,
    indices: Sequence[TensorValue | None],
    values: TensorValue,
    accumulate: bool,
) -> Any:
    (dim, mask), *others = ((dim, each) for dim, each in enumerate(indices) if each)
    end = dim + mask.rank
    is_shared = all(size == 1 for size in values.shape[: max(values.rank - x.rank + end, 0)])
    if mask.dtype in MASKS and not others and is_shared:
        # All that the mask picks get the same values, so their number does not matter.
        def element(*i: ScalarValue) -> ScalarValue:
            new = values.at([*[0] * values.rank, *i[end:]])
            return where(mask[i[dim:end]], x[i] + new if accumulate else new, x[i])

        return b.compute(x.shape, element)
    index = AdvancedIndex(x.shape, indices)

    def value(i: Indices) -> ScalarValue:
        return values.at([*[0] * values.rank, *i])

    return _scatter_reduce(b, x, index.shape, index.source, value, "sum" if accumulate else None)


@lowers("masked_scatter")
def _masked_scatter(
    b: LinalgBuilder, x: TensorValue, mask: TensorValue, source: TensorValue
) -> Any:
    shape = broadcast(x.shape, mask.shape)
    picked = b.reshape(b.compute(shape, lambda *i: mask.at(i), torch.int64), [math.prod(shape)])
    (counts,) = scan(b, (picked,), 0, lambda old, new: [old + new])
    flat = b.reshape(source, [math.prod(source.shape)])

    def element(*i: ScalarValue) -> ScalarValue:
        return guarded(mask.at(i), flat[counts[flatten_index(i, shape)] - 1], x.at(i))

    return b.compute(shape, element)
