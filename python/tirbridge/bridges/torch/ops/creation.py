"""Ops that make a tensor from numbers."""

from typing import Any

import torch

from tirbridge.bridges.torch.builder import LinalgBuilder
from tirbridge.bridges.torch.emitter import TensorValue
from tirbridge.bridges.torch.ops.table import lowers, require
from tirbridge.bridges.torch.scalars import INDEX, is_float, scalar


def _fill(b: LinalgBuilder, value: Any, options: dict[str, Any]) -> TensorValue:
    require(not options.get("pin_memory"), "it pins memory")
    return b.full(b.out.shape, value, b.out.dtype)


# No result may show what the arena held before, and zeros that nothing reads cost nothing.
@lowers("empty.memory_format empty_strided empty_permuted empty_like new_empty new_empty_strided")
@lowers("zeros zeros_like new_zeros zero")
def _zeros(b: LinalgBuilder, *_: Any, **options: Any) -> TensorValue:
    return _fill(b, 0, options)


@lowers("ones ones_like new_ones")
def _ones(b: LinalgBuilder, *_: Any, **options: Any) -> TensorValue:
    return _fill(b, 1, options)


@lowers("full full_like new_full scalar_tensor fill.Scalar")
def _full(b: LinalgBuilder, *arguments: Any, **options: Any) -> TensorValue:
    return _fill(b, arguments[-1], options)


@lowers("arange.start_step")
def _arange(b: LinalgBuilder, start: Any, end: Any = None, step: Any = 1, **options: Any) -> Any:
    require(not options.get("pin_memory"), "it pins memory")
    wide = torch.float64 if is_float(b.out.dtype) else INDEX
    start, step = scalar(start, wide), scalar(step, wide)
    return b.compute(b.out.shape, lambda i: i.to(wide) * step + start, b.out.dtype)


lowers("arange.start")(_arange)
lowers("arange")(lambda b, end, **options: _arange(b, 0, **options))
lowers("prims.iota")(lambda b, length, start, step, **_: _arange(b, start, step=step))


@lowers("eye eye.m")
def _eye(b: LinalgBuilder, *_: Any, **options: Any) -> Any:
    require(not options.get("pin_memory"), "it pins memory")
    return b.compute(b.out.shape, lambda i, j: i == j, b.out.dtype)
