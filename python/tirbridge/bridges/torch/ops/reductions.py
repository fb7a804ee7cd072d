"""Sums, products, extremes and variances. Narrow floats accumulate in float32."""

import operator
from functools import partial
from typing import Any

import torch

from tirbridge.bridges.torch.builder import LinalgBuilder
from tirbridge.bridges.torch.emitter import TensorValue
from tirbridge.bridges.torch.ops.axes import (
    Dims,
    ReducedAxes,
    flatten_index,
    highest,
    is_used,
    lowest,
)
from tirbridge.bridges.torch.ops.table import lowers
from tirbridge.bridges.torch.scalars import ScalarValue, is_float, maximum, minimum, scalar, where


def _fold(
    combine: Any,
    identity: Any,
    b: LinalgBuilder,
    x: TensorValue,
    dims: Dims = None,
    keepdim: bool = False,
    **_dtype: Any,
) -> Any:
    axes, dtype = ReducedAxes(x.shape, dims, keepdim), b.out.dtype
    return axes.reduce(b, lambda at: x[at].to(dtype).widened(), combine, identity(dtype))


_sum = lowers("sum sum.dim_IntList")(partial(_fold, operator.add, lambda _: 0))
lowers("prod prod.dim_int")(partial(_fold, operator.mul, lambda _: 1))
lowers("amax max")(partial(_fold, maximum, lowest))
lowers("amin min")(partial(_fold, minimum, highest))


@lowers("mean mean.dim")
def _mean(
    b: LinalgBuilder, x: TensorValue, dims: Dims = None, keepdim: bool = False, **_dtype: Any
) -> Any:
    return b.map(operator.truediv, _sum(b, x, dims, keepdim), ReducedAxes(x.shape, dims).count)


@lowers("linalg_vector_norm")
def _norm(b: LinalgBuilder, x: TensorValue, p: float, dims: Dims, keepdim: bool, **_: Any) -> Any:
    return ReducedAxes(x.shape, dims, keepdim).norm(
        b, lambda at: x[at].to(b.out.dtype).widened(), p
    )


def _test(
    is_all: bool, b: LinalgBuilder, x: TensorValue, dims: Dims = None, keepdim: bool = False
) -> Any:
    if dims == []:
        # Unlike the other reductions, these then reduce nothing.
        return b.cast(x, torch.bool)
    combine = operator.and_ if is_all else operator.or_
    axes = ReducedAxes(x.shape, dims, keepdim)
    return axes.reduce(b, lambda at: x[at].to(torch.bool), combine, is_all)


lowers("any any.dim any.dims")(partial(_test, False))
lowers("all all.dim all.dims")(partial(_test, True))


def _find_extreme(
    is_max: bool, b: LinalgBuilder, x: TensorValue, dim: int | None, keepdim: bool
) -> Any:
    """The extreme and its index, which is that of the first NaN, or else of the first of equals."""
    axes = ReducedAxes(x.shape, dim, keepdim)

    def candidate(at: list[ScalarValue]) -> tuple[ScalarValue, ScalarValue]:
        return x[at].widened(), scalar(flatten_index(axes.inner(at), axes.extents), torch.int64)

    def keep(old: Any, new: Any) -> Any:
        is_better = new[0] > old[0] if is_max else new[0] < old[0]
        if is_float(x.dtype):
            is_better |= (new[0] != new[0]) & (old[0] == old[0])
        return [where(is_better, *pair) for pair in zip(new, old)]

    return axes.reduce(b, candidate, keep, ((lowest if is_max else highest)(x.dtype), 0))


def _extreme_along(is_max: bool, b: LinalgBuilder, x: TensorValue, dim: int, keepdim: bool) -> Any:
    if is_used(b, 1):
        return _find_extreme(is_max, b, x, dim, keepdim)
    combine, start = (maximum, lowest(x.dtype)) if is_max else (minimum, highest(x.dtype))
    axes = ReducedAxes(x.shape, dim, keepdim)
    return axes.reduce(b, lambda at: x[at].widened(), combine, start), None


lowers("max.dim")(partial(_extreme_along, True))
lowers("min.dim")(partial(_extreme_along, False))
lowers("argmax")(lambda *arguments: _find_extreme(True, *arguments)[1])
lowers("argmin")(lambda *arguments: _find_extreme(False, *arguments)[1])


@lowers("var_mean.correction")
def _var_mean(
    b: LinalgBuilder, x: TensorValue, dims: Dims, *, correction: Any, keepdim: bool
) -> tuple[TensorValue, TensorValue]:
    axes = ReducedAxes(x.shape, dims, keepdim)
    mean, squares = axes.moments(b, x)
    freedom = axes.count - (1 if correction is None else correction)
    return b.map(lambda s: s / maximum(scalar(freedom, s.dtype), 0), squares), mean


@lowers("var.correction")
def _var(b: LinalgBuilder, x: TensorValue, dims: Dims, **options: Any) -> Any:
    return _var_mean(b, x, dims, **options)[0]
