"""Normalizations and softmax. torch's decompositions of their gradients serve as they are."""

import math
from typing import Any

import torch

from tirbridge.bridges.torch.builder import Indices, LinalgBuilder
from tirbridge.bridges.torch.emitter import TensorValue
from tirbridge.bridges.torch.ops.axes import ReducedAxes, squared
from tirbridge.bridges.torch.ops.table import borrow, lowers
from tirbridge.bridges.torch.scalars import ScalarValue, maximum, opmath, where
from tirbridge.bridges.torch.sizes import Shape, Size, floor_div

Parameter = TensorValue | None


def _affine(value: Any, weight: Parameter, bias: Parameter, at: Any) -> Any:
    value = value * weight[at].widened() if weight else value
    return value + bias[at].widened() if bias else value


def _inverse_deviation(b: LinalgBuilder, squares: TensorValue, count: Size, eps: float) -> Any:
    return b.map(lambda total: (total / count + eps).math("rsqrt"), squares)


@lowers("native_layer_norm")
def _layer_norm(
    b: LinalgBuilder, x: TensorValue, row: Shape, weight: Parameter, bias: Parameter, eps: float
) -> Any:
    axes = ReducedAxes(x.shape, range(-len(row), 0), keepdim=True)
    mean, squares = axes.moments(b, x)
    scale = _inverse_deviation(b, squares, axes.count, eps)

    def element(*i: ScalarValue) -> Any:
        return _affine((x[i].widened() - mean.at(i)) * scale.at(i), weight, bias, axes.inner(i))

    return b.compute(x.shape, element), mean, scale


@lowers("native_group_norm")
def _group_norm(
    b: LinalgBuilder, x: TensorValue, weight: Parameter, bias: Parameter, *rest: Any
) -> Any:
    *_, groups, eps = rest
    shape, extents = [x.shape[0], groups], [floor_div(x.shape[1], groups), *x.shape[2:]]

    def pixel(i: Indices, r: Indices) -> ScalarValue:
        return x[i[0], i[1] * extents[0] + r[0], *r[1:]].widened()

    mean = b.map(lambda total: total / math.prod(extents), b.reduce(shape, extents, pixel))
    squares = b.reduce(shape, extents, lambda i, r: squared(pixel(i, r) - mean[i]))
    scale = _inverse_deviation(b, squares, math.prod(extents), eps)

    def element(*i: ScalarValue) -> Any:
        group = i[0], i[1] // extents[0]
        return _affine((x[i].widened() - mean[group]) * scale[group], weight, bias, i[1])

    return b.compute(x.shape, element), mean, scale


@lowers("_native_batch_norm_legit_no_training _batch_norm_no_update")
def _batch_norm_inference(
    b: LinalgBuilder, x: TensorValue, weight: Parameter, bias: Parameter, *rest: Any
) -> Any:
    """The scale and the shift do not depend on `x`, so they are folded if weights are frozen."""
    mean, variance, _, eps = rest
    inverse = b.map(lambda each: (each.widened() + eps).math("rsqrt"), variance)
    scale = b.compute(mean.shape, lambda c: _affine(inverse[c], weight, None, c))
    shift = b.compute(mean.shape, lambda c: _affine(-mean[c].widened() * scale[c], None, bias, c))
    y = b.compute(x.shape, lambda *i: _affine(x[i].widened(), scale, shift, i[1]))
    # On a CPU, torch saves no statistics for the gradient.
    saved = zip([mean, inverse, None], b.out[1:])
    return y, *(b.empty(out.shape, out.dtype) if 0 in out.shape else each for each, out in saved)


def _batch_norm_training(
    b: LinalgBuilder, x: TensorValue, weight: Parameter, bias: Parameter, eps: float
) -> Any:
    """The three results that torch gives, and the unbiased variance."""
    axes = ReducedAxes(x.shape, [0, *range(2, x.rank)])
    mean, squares = axes.moments(b, x)
    scale = _inverse_deviation(b, squares, axes.count, eps)

    def element(*i: ScalarValue) -> Any:
        return _affine((x[i].widened() - mean[i[1]]) * scale[i[1]], weight, bias, i[1])

    return b.compute(x.shape, element), mean, scale, b.map(lambda s: s / (axes.count - 1), squares)


@lowers("_native_batch_norm_legit.no_stats")
def _batch_norm_without_statistics(
    b: LinalgBuilder, x: TensorValue, weight: Parameter, bias: Parameter, *rest: Any
) -> Any:
    return _batch_norm_training(b, x, weight, bias, eps=rest[-1])[:3]


@lowers("_native_batch_norm_legit_functional")
def _batch_norm(
    b: LinalgBuilder, x: TensorValue, weight: Parameter, bias: Parameter, *rest: Any
) -> Any:
    *running, is_training, momentum, eps = rest
    if not is_training:
        return *_batch_norm_inference(b, x, weight, bias, *running, momentum, eps)[:3], *running
    y, mean, scale, variance = _batch_norm_training(b, x, weight, bias, eps)

    def blend(old: ScalarValue, new: ScalarValue) -> Any:
        return old.widened() * (1 - momentum) + new * momentum

    return y, mean, scale, *(b.map(blend, *pair) for pair in zip(running, [mean, variance]))


borrow("_batch_norm_with_update_functional")


def exponentials(
    b: LinalgBuilder, x: TensorValue, dim: int, is_safe: bool = False
) -> tuple[TensorValue, TensorValue, TensorValue]:
    """The maximum of each row, `exp(x - maximum)` and its sum.

    If it `is_safe`, a row of -inf sums to 0, and otherwise to NaN.
    """
    axes = ReducedAxes(x.shape, dim, keepdim=True)
    floor = torch.finfo(opmath(x.dtype)).min if is_safe else -math.inf
    top = axes.reduce(b, lambda at: x[at].widened(), maximum, floor)
    powers = b.map(lambda each, most: (each.widened() - most).math("exp"), x, top)
    return top, powers, axes.reduce(b, lambda at: powers[at])


def reciprocal_or_zero(total: ScalarValue) -> ScalarValue:
    return where(total == 0, 0, 1 / total)


@lowers("_softmax")
def _softmax(b: LinalgBuilder, x: TensorValue, dim: int, _to_float: bool) -> Any:
    return b.map(lambda power, total: power * (1 / total), *exponentials(b, x, dim)[1:])


@lowers("_safe_softmax")
def _safe_softmax(b: LinalgBuilder, x: TensorValue, dim: int, _dtype: Any) -> Any:
    _, powers, totals = exponentials(b, b.cast(x, b.out.dtype), dim, is_safe=True)
    return b.map(lambda power, total: power * reciprocal_or_zero(total), powers, totals)


@lowers("_log_softmax")
def _log_softmax(b: LinalgBuilder, x: TensorValue, dim: int, _to_float: bool) -> Any:
    top, _, totals = exponentials(b, x, dim)
    logs = b.map(lambda total: total.math("log"), totals)
    return b.map(lambda each, most, log: each.widened() - most - log, x, top, logs)
