"""Scaled dot-product attention on tensors of `[batch, head, token, feature]`, and its gradient."""

import math
from typing import Any

from tirbridge.bridges.torch.builder import Indices, LinalgBuilder
from tirbridge.bridges.torch.emitter import TensorValue
from tirbridge.bridges.torch.ops.axes import ReducedAxes, is_used
from tirbridge.bridges.torch.ops.norms import exponentials, reciprocal_or_zero
from tirbridge.bridges.torch.ops.table import lowers, require
from tirbridge.bridges.torch.scalars import ScalarValue, opmath, scalar, where
from tirbridge.bridges.torch.sizes import floor_div, is_static


def _shared(x: TensorValue, like: TensorValue, i: Indices, *at: ScalarValue) -> ScalarValue:
    """An element of the keys or the values `x`, of which several heads of `like` may share one."""
    return x.at([i[0], i[1] // floor_div(like.shape[1], x.shape[1] or 1), *at]).widened()


def _dot_rows(b: LinalgBuilder, x: TensorValue, y: TensorValue) -> Any:
    def term(i: Indices, r: Indices) -> Any:
        return x[*i[:3], *r].widened() * _shared(y, x, i, i[3], *r)

    return b.reduce([*x.shape[:3], y.shape[2]], x.shape[3:], term)


def _mix_rows(b: LinalgBuilder, weights: TensorValue, y: TensorValue) -> Any:
    def term(i: Indices, r: Indices) -> Any:
        return weights[*i[:3], *r].widened() * _shared(y, weights, i, *r, i[3])

    return b.reduce([*weights.shape[:3], y.shape[3]], weights.shape[3:], term)


def _factor(q: TensorValue, scale: float | None) -> Any:
    if scale is not None:
        return scale
    if is_static(q.shape[3]):
        return max(q.shape[3], 1) ** -0.5
    return scalar(q.shape[3], opmath(q.dtype)).math("rsqrt")


def _scores(
    b: LinalgBuilder,
    q: TensorValue,
    k: TensorValue,
    dropout: float,
    is_causal: bool,
    *,
    attn_mask: TensorValue | None,
    scale: float | None,
) -> Any:
    require(dropout == 0, "it has dropout")
    products = _dot_rows(b, q, k)

    def score(*i: ScalarValue) -> Any:
        value = products[i] * _factor(q, scale)
        value = value + attn_mask.at(i).widened() if attn_mask else value
        return where(i[3] <= i[2], value, -math.inf) if is_causal else value

    return b.compute(products.shape, score)


@lowers("_scaled_dot_product_flash_attention_for_cpu")
def _attention(
    b: LinalgBuilder, q: TensorValue, k: TensorValue, v: TensorValue, *rest: Any, **options: Any
) -> Any:
    """A query that is masked from every key gives zeros."""
    top, powers, totals = exponentials(b, _scores(b, q, k, *rest, **options), -1, is_safe=True)
    # As in torch's kernels, the weights have the type of the values, which tensor cores need.
    weights = powers if powers.dtype == v.dtype else b.map(lambda x: x.to(v.dtype), powers)
    y = b.map(lambda mix, total: mix * reciprocal_or_zero(total), _mix_rows(b, weights, v), totals)

    def logsumexp(*i: ScalarValue) -> ScalarValue:
        return where(totals[*i, 0] == 0, 0, top[*i, 0] + totals[*i, 0].math("log"))

    return y, b.compute(q.shape[:3], logsumexp) if is_used(b, 1) else None


def _mix_columns(b: LinalgBuilder, weights: TensorValue, y: TensorValue, like: TensorValue) -> Any:
    """The gradient of the keys or the values `like`, over all the queries that share them."""
    group = floor_div(y.shape[1], like.shape[1] or 1)

    def term(i: Indices, r: Indices) -> Any:
        query = i[0], i[1] * group + r[0], r[1]
        return weights[*query, i[2]] * y[*query, i[3]].widened()

    return b.reduce(like.shape, [group, y.shape[2]], term)


@lowers("_scaled_dot_product_flash_attention_for_cpu_backward")
def _attention_backward(b: LinalgBuilder, grad: TensorValue, *rest: Any, **options: Any) -> Any:
    q, k, v, y, logsumexp, *rest_of_forward = rest
    scores = _scores(b, q, k, *rest_of_forward, **options)
    weights = b.compute(scores.shape, lambda *i: (scores[i] - logsumexp[i[:3]]).math("exp"))
    drift = ReducedAxes(y.shape, -1).reduce(b, lambda at: grad[at].widened() * y[at].widened())
    pulls, factor = _dot_rows(b, grad, v), _factor(q, options["scale"])
    slopes = b.compute(scores.shape, lambda *i: weights[i] * (pulls[i] - drift[i[:3]]) * factor)
    return _mix_rows(b, slopes, k), _mix_columns(b, slopes, q, k), _mix_columns(b, weights, grad, v)
