"""Products of matrices, and distances between their rows."""

import math
from typing import Any

import torch

from tirbridge.bridges.torch.builder import Indices, LinalgBuilder
from tirbridge.bridges.torch.emitter import TensorValue
from tirbridge.bridges.torch.ops.axes import squared
from tirbridge.bridges.torch.ops.table import lowers
from tirbridge.bridges.torch.scalars import INDEX, ScalarValue, maximum, opmath
from tirbridge.bridges.torch.sizes import Shape


@lowers("mm bmm mv dot vdot _int_mm")
def _product(b: LinalgBuilder, x: TensorValue, y: TensorValue) -> Any:
    rows, columns, dtype = x.shape[:-1], y.shape[1:][-1:], opmath(b.out.dtype)

    def term(i: Indices, r: Indices) -> Any:
        left, right = x[*i[: len(rows)], *r], y[*i[: y.rank // 3], *r, *i[len(rows) :]]
        return left.to(dtype) * right.to(dtype)

    return b.reduce(rows + columns, x.shape[-1:], term)


def _add(b: LinalgBuilder, bias: TensorValue, product: TensorValue, beta: Any, alpha: Any) -> Any:
    """A bias that is scaled by 0 is not read, so its NaNs do not spread."""

    def scaled(x: ScalarValue, by: Any) -> Any:
        return x.widened() if by == 1 else x.widened() * by

    if beta == 0:
        return b.map(scaled, product, alpha)
    return b.map(lambda x, y: scaled(x, alpha) + scaled(y, beta), product, bias)


@lowers("addmm baddbmm addmv")
def _addmm(b: LinalgBuilder, bias: TensorValue, *factors: TensorValue, **scales: Any) -> Any:
    return _add(b, bias, _product(b, *factors), **scales)


@lowers("addbmm")
def _addbmm(
    b: LinalgBuilder, bias: TensorValue, x: TensorValue, y: TensorValue, **scales: Any
) -> Any:
    def term(i: Indices, r: Indices) -> Any:
        return x[r[0], i[0], r[1]].widened() * y[*r, i[1]].widened()

    return _add(b, bias, b.reduce(b.out.shape, x.shape[::2], term), **scales)


def _distances(b: LinalgBuilder, shape: Shape, length: Any, difference: Any, p: float) -> Any:
    """The `p`-norm of `difference(i, k)` over `k`."""

    def term(i: Indices, r: Indices) -> Any:
        x = difference(i, *r)
        if p == 0:
            return (x != 0).to(x.dtype)
        return squared(x) if p == 2 else abs(x) if p in (1, math.inf) else abs(x).math("powf", p)

    if p == math.inf:
        return b.reduce(shape, [length], term, maximum)
    total = b.reduce(shape, [length], term)
    if p in (0, 1):
        return total
    return b.map(lambda x: x.math("sqrt") if p == 2 else x.math("powf", 1 / p), total)


@lowers("_cdist_forward")
def _cdist(b: LinalgBuilder, x: TensorValue, y: TensorValue, p: float, _mode: int | None) -> Any:
    def difference(i: Indices, k: ScalarValue) -> Any:
        return x.at([*i[:-1], k]).widened() - y.at([*i[:-2], i[-1], k]).widened()

    return _distances(b, b.out.shape, x.shape[-1], difference, p)


@lowers("_pdist_forward")
def _pdist(b: LinalgBuilder, x: TensorValue, p: float) -> Any:
    n = x.shape[0]

    def pair(k: ScalarValue) -> tuple[ScalarValue, ScalarValue]:
        # Counted from the end, the rows of the upper triangle have 1, 2, 3, ... pairs.
        back = b.out.shape[0] - 1 - k
        row = (((8 * back + 1).to(torch.float64).math("sqrt") - 1) / 2).to(INDEX)
        return n - 2 - row, n - 1 - (back - row * (row + 1) // 2)

    first, second = b.compute(b.out.shape, pair, torch.int64)

    def difference(i: Indices, k: ScalarValue) -> Any:
        return x[first[i], k].widened() - x[second[i], k].widened()

    return _distances(b, b.out.shape, x.shape[1], difference, p)
