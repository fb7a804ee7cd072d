"""Products of matrices, and distances between their rows."""

from typing import Any

import torch

from tirbridge.bridges.torch.builder import Indices, LinalgBuilder
from tirbridge.bridges.torch.emitter import TensorValue
from tirbridge.bridges.torch.ops.axes import ReducedAxes
from tirbridge.bridges.torch.ops.table import borrow, decomposes, lowers
from tirbridge.bridges.torch.scalars import INDEX, ScalarValue, is_float, opmath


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

    if not is_float(product.dtype):
        alpha, beta = (int(each) if isinstance(each, float) else each for each in (alpha, beta))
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


@lowers("_cdist_forward")
def _cdist(b: LinalgBuilder, x: TensorValue, y: TensorValue, p: float, _mode: int | None) -> Any:
    def difference(at: Indices) -> Any:
        *batch, row, column, k = at
        return x.at([*batch, row, k]).widened() - y.at([*batch, column, k]).widened()

    return ReducedAxes([*b.out.shape, x.shape[-1]], -1).norm(b, difference, p)


@lowers("_pdist_forward")
def _pdist(b: LinalgBuilder, x: TensorValue, p: float) -> Any:
    n = x.shape[0]

    def pair(k: ScalarValue) -> tuple[ScalarValue, ScalarValue]:
        # Counted from the end, the rows of the upper triangle have 1, 2, 3, ... pairs.
        back = b.out.shape[0] - 1 - k
        row = (((8 * back + 1).to(torch.float64).math("sqrt") - 1) / 2).to(INDEX)
        return n - 2 - row, n - 1 - (back - row * (row + 1) // 2)

    first, second = b.compute(b.out.shape, pair, torch.int64)

    def difference(at: Indices) -> Any:
        return x[first[at[0]], at[1]].widened() - x[second[at[0]], at[1]].widened()

    return ReducedAxes([*b.out.shape, x.shape[1]], -1).norm(b, difference, p)


@decomposes("_trilinear")
def _trilinear(*arguments: Any) -> Any:
    """The product of three tensors, each given the dimensions that it lacks, and then a sum."""
    factors, missing, summed = list(arguments[:3]), arguments[3:6], arguments[6]
    for at, dims in enumerate(missing):
        for dim in sorted(dims):
            factors[at] = factors[at].unsqueeze(dim)
    product = factors[0] * factors[1] * factors[2]
    return product.sum(summed, dtype=product.dtype) if summed else product


borrow("dist")
