"""Running sums, products and extremes along an axis."""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from tirbridge.bridges.torch.builder import Indices, LinalgBuilder
from tirbridge.bridges.torch.emitter import TensorValue
from tirbridge.bridges.torch.ops.axes import replaced
from tirbridge.bridges.torch.ops.table import lowers
from tirbridge.bridges.torch.scalars import ScalarValue, maximum, minimum, where


def scan(
    b: LinalgBuilder, terms: tuple[TensorValue, ...], dim: int, combine: Callable[..., Any]
) -> Any:
    """Replace each element of `terms` but the first by `combine(*those before it, *its own)`."""
    shape = terms[0].shape
    if not shape or 0 in shape:
        return terms

    def step(i: Indices, *now: TensorValue) -> list[TensorValue]:
        at = replaced(i, dim, i[dim] + 1)
        new = list(map(b.let, combine(*(x[i] for x in now), *(x[at] for x in now))))
        return [b.insert(x, at, value) for x, value in zip(now, new, strict=True)]

    return b.loops(replaced(shape, dim, shape[dim] - 1), terms, step)


def _accumulate(combine: Any, b: LinalgBuilder, x: TensorValue, dim: int, **_dtype: Any) -> Any:
    def widen(each: ScalarValue) -> ScalarValue:
        # As in torch: a long running sum in float32 would lose its later terms.
        each = each.to(b.out.dtype)
        return each.to(torch.float64) if each.dtype is torch.float32 else each.widened()

    return scan(b, (b.map(widen, x),), dim, lambda old, new: [combine(old, new)])[0]


def _add_logarithms(x: ScalarValue, y: ScalarValue) -> ScalarValue:
    high, low = maximum(x, y), minimum(x, y)
    is_infinite = (low == math.inf) | (high == -math.inf)
    return where(is_infinite, high, high + (low - high).math("exp").math("log1p"))


lowers("cumsum")(partial(_accumulate, operator.add))
lowers("cumprod")(partial(_accumulate, operator.mul))
lowers("logcumsumexp")(partial(_accumulate, _add_logarithms))


def _running_extreme(reaches: Any, b: LinalgBuilder, x: TensorValue, dim: int) -> Any:
    """The index is that of the last NaN, or else of the last of equals."""

    def keep(
        best: ScalarValue, index: ScalarValue, new: ScalarValue, at: ScalarValue
    ) -> list[ScalarValue]:
        is_taken = reaches(new, best) | (new != new)
        return [where(is_taken, new, best), where(is_taken, at, index)]

    positions = b.compute(x.shape, lambda *i: i[dim] if i else 0, torch.int64)
    return scan(b, (b.map(ScalarValue.widened, x), positions), dim, keep)


lowers("cummax")(partial(_running_extreme, operator.ge))
lowers("cummin")(partial(_running_extreme, operator.le))
