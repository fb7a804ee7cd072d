"""Maximum, average and adaptive pools, and their gradients."""

import math
import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import torch

from tirbridge.bridges.torch.builder import Indices, LinalgBuilder
from tirbridge.bridges.torch.emitter import TensorValue
from tirbridge.bridges.torch.ops.axes import flatten_index, is_used, lowest, unflatten_index
from tirbridge.bridges.torch.ops.scatters import scatter
from tirbridge.bridges.torch.ops.table import lowers
from tirbridge.bridges.torch.ops.windows import SlidingWindow, make_windows, pad_image, under
from tirbridge.bridges.torch.scalars import (
    INDEX,
    ScalarValue,
    guarded,
    maximum,
    minimum,
    opmath,
    where,
)
from tirbridge.bridges.torch.sizes import Shape, Size, ceil_div, floor_div, is_static


class Pooling(NamedTuple):
    """The pixels that each output `i` gathers, one for each `r` within `extents`."""

    extents: Shape
    pixel: Callable[[Indices, Indices], ScalarValue]
    position: Callable[[Indices, Indices], list[ScalarValue]]


def _rank(b: LinalgBuilder) -> int:
    return 3 if "3d" in b.node.target.name() else 2


def _sliding(
    b: LinalgBuilder,
    x: TensorValue,
    windows: Sequence[SlidingWindow],
    outside: Any,
    ceil_mode: bool,
) -> Pooling:
    padded = pad_image(b, x, windows, outside, ceil_mode)
    return Pooling(
        [each.extent for each in windows],
        lambda i, r: padded[*i[: -len(r)], *under(windows, i, r)].widened(),
        lambda i, r: [at - each.padding for at, each in zip(under(windows, i, r), windows)],
    )


def _bins(i: Indices, sizes: Shape, counts: Shape) -> list[tuple[ScalarValue, ScalarValue]]:
    """Where the bin `i` starts and ends, on each of the last axes."""
    axes = zip(i[-len(sizes) :], sizes, counts, strict=True)
    return [(at * size // n, ((at + 1) * size + n - 1) // n) for at, size, n in axes]


def _is_even(sizes: Shape, counts: Shape) -> bool:
    return all(
        n == 1 or (is_static(size, n) and n and not size % n) for size, n in zip(sizes, counts)
    )


def _widest_bin(size: Size, n: Size) -> Size:
    if not is_static(size, n):
        return ceil_div(size, n) + 1
    return max((ceil_div((at + 1) * size, n) - at * size // n for at in range(n)), default=0)


def _adaptive(b: LinalgBuilder, x: TensorValue, counts: Shape, outside: Any) -> Pooling:
    sizes = x.shape[-len(counts) :]
    if _is_even(sizes, counts):
        extents = [floor_div(size, n) for size, n in zip(sizes, counts)]
        strides = [1 if n == 1 else extent for extent, n in zip(extents, counts)]
        return _sliding(b, x, make_windows(len(counts), extents, strides, [0], [1]), outside, False)

    def position(i: Indices, r: Indices) -> list[ScalarValue]:
        return [start + at for (start, _), at in zip(_bins(i, sizes, counts), r)]

    def pixel(i: Indices, r: Indices) -> ScalarValue:
        inside = [at < end for at, (_, end) in zip(position(i, r), _bins(i, sizes, counts))]
        value = x[*i[: -len(r)], *position(i, r)].widened()
        return guarded(reduce(operator.and_, inside), value, outside)

    return Pooling(list(map(_widest_bin, sizes, counts)), pixel, position)


def _take_maximum(b: LinalgBuilder, x: TensorValue, pool: Pooling, first: Any) -> Any:
    """`first(i)` is the first `r` within the image, which a window of -inf reports."""
    shape, sizes, least = b.out[0].shape, x.shape[-len(pool.extents) :], lowest(x.dtype)
    if not is_used(b, 1):
        return b.reduce(shape, pool.extents, pool.pixel, maximum, least), None

    def index(i: Indices, r: Indices) -> Any:
        return flatten_index(pool.position(i, r), sizes).to(torch.int64)

    def keep(old: Any, new: Any) -> Any:
        is_better = (new[0] > old[0]) | (new[0] != new[0])
        return [where(is_better, *pair) for pair in zip(new, old)]

    init = least, b.compute(shape, lambda *i: index(i, first(i)))
    return b.reduce(shape, pool.extents, lambda i, r: (pool.pixel(i, r), index(i, r)), keep, init)


@lowers("max_pool2d_with_indices max_pool3d_with_indices")
def _max_pool(b: LinalgBuilder, x: TensorValue, extents: Shape, strides: Shape, *rest: Any) -> Any:
    paddings, dilations, ceil_mode = rest
    windows = make_windows(_rank(b), extents, strides or extents, paddings, dilations)

    def first(i: Indices) -> list[ScalarValue]:
        starts = zip(windows, under(windows, i, [0] * len(i)))
        return [(maximum(w.padding - at, 0) + w.dilation - 1) // w.dilation for w, at in starts]

    return _take_maximum(b, x, _sliding(b, x, windows, lowest(x.dtype), ceil_mode), first)


@lowers("adaptive_max_pool2d adaptive_max_pool3d")
def _adaptive_max_pool(b: LinalgBuilder, x: TensorValue, _counts: Shape) -> Any:
    pool = _adaptive(b, x, b.out[0].shape[-_rank(b) :], lowest(x.dtype))
    return _take_maximum(b, x, pool, lambda _: [0] * _rank(b))


@lowers("max_pool2d_with_indices_backward max_pool3d_with_indices_backward")
@lowers("adaptive_max_pool2d_backward adaptive_max_pool3d_backward")
def _max_pool_backward(b: LinalgBuilder, grad: TensorValue, x: TensorValue, *rest: Any) -> Any:
    def target(i: Indices) -> list[ScalarValue]:
        return [*i[: -_rank(b)], *unflatten_index(rest[-1][i].to(INDEX), x.shape[-_rank(b) :])]

    zeros = b.full(x.shape, 0, opmath(x.dtype))
    return scatter(b, zeros, grad.shape, target, lambda i: grad[i].widened(), operator.add)


def _average_windows(
    b: LinalgBuilder, extents: Shape, strides: Shape, pads: Shape
) -> list[SlidingWindow]:
    return make_windows(_rank(b), extents, strides or extents, pads, [1])


def _divide_by_area(
    b: LinalgBuilder,
    sums: TensorValue,
    image: Shape,
    windows: Sequence[SlidingWindow],
    *options: Any,
) -> Any:
    ceil_mode, counts_padding, divisor = options

    def length(window: SlidingWindow, at: ScalarValue, size: Size) -> Any:
        margin = window.padding if counts_padding else 0
        if margin == window.padding and not ceil_mode:
            return window.extent
        start = at * window.stride - window.padding
        return maximum(minimum(start + window.extent, size + margin) - maximum(start, -margin), 1)

    def element(*i: ScalarValue) -> Any:
        lengths = map(length, windows, i[-len(windows) :], image[-len(windows) :])
        return sums[i].widened() / (math.prod(lengths) if divisor is None else divisor)

    return b.compute(sums.shape, element)


@lowers("avg_pool2d avg_pool3d")
def _avg_pool(b: LinalgBuilder, x: TensorValue, *rest: Any) -> Any:
    windows, options = _average_windows(b, *rest[:3]), rest[3:]
    pool = _sliding(b, x, windows, 0, ceil_mode=options[0])
    sums = b.reduce(b.out.shape, pool.extents, pool.pixel)
    return _divide_by_area(b, sums, x.shape, windows, *options)


@lowers("avg_pool2d_backward avg_pool3d_backward")
def _avg_pool_backward(b: LinalgBuilder, grad: TensorValue, x: TensorValue, *rest: Any) -> Any:
    windows = _average_windows(b, *rest[:3])
    shares = _divide_by_area(b, grad, x.shape, windows, *rest[3:])

    def share(i: Indices, r: Indices) -> ScalarValue:
        sources, covers = [], True
        for window, at, back, n in zip(windows, i[-len(r) :], r, grad.shape[-len(r) :]):
            sources.append(source := (at + window.padding) // window.stride - back)
            reaches = source * window.stride + window.extent > at + window.padding
            covers &= (source >= 0) & (source < n) & reaches
        return guarded(covers, shares[*i[: -len(r)], *sources], 0)

    return b.reduce(x.shape, [ceil_div(each.extent, each.stride) for each in windows], share)


def _divide_by_bin(b: LinalgBuilder, sums: TensorValue, image: Shape) -> Any:
    sizes, counts = image[-_rank(b) :], sums.shape[-_rank(b) :]

    def area(i: Indices) -> Any:
        if _is_even(sizes, counts):
            return math.prod(map(floor_div, sizes, counts))
        return math.prod(end - start for start, end in _bins(i, sizes, counts))

    return b.compute(sums.shape, lambda *i: sums[i].widened() / area(i))


@lowers("_adaptive_avg_pool2d _adaptive_avg_pool3d")
def _adaptive_avg_pool(b: LinalgBuilder, x: TensorValue, _counts: Shape) -> Any:
    pool = _adaptive(b, x, b.out.shape[-_rank(b) :], 0)
    return _divide_by_bin(b, b.reduce(b.out.shape, pool.extents, pool.pixel), x.shape)


@lowers("_adaptive_avg_pool2d_backward _adaptive_avg_pool3d_backward")
def _adaptive_avg_pool_backward(b: LinalgBuilder, grad: TensorValue, x: TensorValue) -> Any:
    # The bins that hold a pixel are themselves a bin, of the pool in the other direction.
    pool = _adaptive(b, _divide_by_bin(b, grad, x.shape), x.shape[-_rank(b) :], 0)
    return b.reduce(x.shape, pool.extents, pool.pixel)
