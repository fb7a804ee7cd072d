"""What the lowerings that work along axes share."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch

from tirbridge.bridges.torch.builder import LinalgBuilder
from tirbridge.bridges.torch.emitter import TensorValue
from tirbridge.bridges.torch.ops.table import require
from tirbridge.bridges.torch.scalars import DType, ScalarValue, is_float, maximum, minimum
from tirbridge.bridges.torch.sizes import Shape

_Item = TypeVar("_Item")
Dims = int | Sequence[int] | None


def lowest(dtype: DType) -> Any:
    if dtype is torch.bool:
        return False
    return -math.inf if is_float(dtype) else torch.iinfo(dtype).min


def highest(dtype: DType) -> Any:
    if dtype is torch.bool:
        return True
    return math.inf if is_float(dtype) else torch.iinfo(dtype).max


def replaced(items: Sequence[_Item], dim: int, item: Any) -> list[_Item]:
    """`items` with `item` at `dim`. A tensor of rank 0 has a dimension 0, but no index."""
    return [item if at == dim % len(items) else old for at, old in enumerate(items)]


def with_axis(b: LinalgBuilder, x: TensorValue) -> TensorValue:
    """torch takes a tensor of rank 0 for a vector, wherever an op needs an axis."""
    return x if x.rank else b.reshape(x, [1])


def flatten_index(indices: Sequence[Any], shape: Shape) -> Any:
    flat = 0
    for index, size in zip(indices, shape, strict=True):
        flat = flat * size + index
    return flat


def unflatten_index(flat: ScalarValue, shape: Shape) -> list[ScalarValue]:
    inner = []
    for size in reversed(shape[1:]):
        inner.append(flat % size)
        flat = flat // size
    return [flat, *reversed(inner)]


def is_used(b: LinalgBuilder, result: int) -> bool:
    """Whether the graph reads that result of the node."""
    users = b.node.users
    return any(user.target is not operator.getitem or user.args[1] == result for user in users)


class ReducedAxes:
    """The dimensions `dims` of `shape`. To torch, an empty list means all of them."""

    def __init__(self, shape: Shape, dims: Dims, keepdim: bool = False) -> None:
        every = range(len(shape))
        listed = [dims] if isinstance(dims, int) else dims or every
        self.dims = sorted(dim % len(shape) for dim in listed) if shape else []
        self._kept = [dim for dim in every if keepdim or dim not in self.dims]
        self.shape = [1 if dim in self.dims else shape[dim] for dim in self._kept]
        self.extents = [shape[dim] for dim in self.dims]
        self.count = math.prod(self.extents)

    def outer(self, at: Sequence[Any]) -> list[Any]:
        """The indices of the result into which the element `at` goes."""
        return [0 if dim in self.dims else at[dim] for dim in self._kept]

    def inner(self, at: Sequence[Any]) -> list[Any]:
        return [at[dim] for dim in self.dims]

    def reduce(
        self,
        b: LinalgBuilder,
        element: Callable[[list[ScalarValue]], Any],
        combine: Callable[[Any, Any], Any] = operator.add,
        init: Any = 0,
    ) -> Any:
        """Fold `element(at)`, where `at` indexes the whole shape."""

        def term(i: Sequence[ScalarValue], r: Sequence[ScalarValue]) -> Any:
            at = dict(zip(self._kept, i)) | dict(zip(self.dims, r))
            return element([at[dim] for dim in sorted(at)])

        return b.reduce(self.shape, self.extents, term, combine, init)

    def moments(self, b: LinalgBuilder, x: TensorValue) -> tuple[TensorValue, TensorValue]:
        """The mean, and the sum of squared distances from it, which cannot cancel."""
        mean = b.map(lambda total: total / self.count, self.reduce(b, lambda at: x[at].widened()))
        return mean, self.reduce(b, lambda at: squared(x[at].widened() - mean[self.outer(at)]))

    def norm(self, b: LinalgBuilder, element: Callable[[Any], ScalarValue], p: float) -> Any:
        """The `p`-norm of `element(at)`."""
        require(isinstance(p, int | float), "its order is symbolic")

        def term(at: list[ScalarValue]) -> Any:
            x = element(at)
            if p == 0:
                return (x != 0).to(x.dtype)
            if p == 2:
                return squared(x)
            return abs(x) if p == 1 or math.isinf(p) else abs(x).math("powf", p)

        if math.isinf(p):
            return self.reduce(b, term, *((maximum, 0) if p > 0 else (minimum, math.inf)))
        total = self.reduce(b, term)
        if p in (0, 1):
            return total
        return b.map(lambda x: x.math("sqrt") if p == 2 else x.math("powf", 1 / p), total)


def squared(x: ScalarValue) -> Any:
    return x * x
