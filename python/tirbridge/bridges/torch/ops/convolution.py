"""Convolutions of any rank, their transposes and their gradients."""

import math
from collections.abc import Sequence
from typing import Any

from tirbridge.bridges.torch.builder import Indices, LinalgBuilder
from tirbridge.bridges.torch.emitter import TensorValue
from tirbridge.bridges.torch.ops.axes import ReducedAxes, flatten_index, unflatten_index
from tirbridge.bridges.torch.ops.table import lowers, require
from tirbridge.bridges.torch.ops.windows import SlidingWindow, make_windows, pad_image, under
from tirbridge.bridges.torch.scalars import ScalarValue, guarded
from tirbridge.bridges.torch.sizes import Shape, Size, ceil_div, floor_div, is_static, larger

Windows = Sequence[SlidingWindow]


def _channel(w: Shape, groups: Size, f: ScalarValue, c: ScalarValue) -> Any:
    """The channel of the image that the weight `[f, c]` meets, where `w` is the weights' shape."""
    if groups == 1:
        return c
    group = f // floor_div(w[0], groups)
    return group if w[1] == 1 else group * w[1] + c


def _convolve(
    b: LinalgBuilder, x: TensorValue, w: TensorValue, shape: Shape, windows: Windows, groups: Size
) -> Any:
    padded = pad_image(b, x, windows)

    def term(i: Indices, r: Indices) -> Any:
        pixel = padded[i[0], _channel(w.shape, groups, i[1], r[0]), *under(windows, i, r)]
        return pixel.widened() * w[i[1], *r].widened()

    return b.reduce(shape, w.shape[1:], term)


def _split_phases(
    b: LinalgBuilder, w: TensorValue, windows: Windows, plain: Windows, groups: Size
) -> Any:
    """The weights of the `plain` convolution, with a filter for each filter and phase of `w`."""
    strides = [each.stride for each in windows]
    phases, depth = math.prod(strides), floor_div(w.shape[0], groups)

    def weight(f: ScalarValue, c: ScalarValue, *r: ScalarValue) -> ScalarValue:
        f, *phase = unflatten_index(f, [None, *strides])
        taps, exists = [], True
        for old, new, start, at in zip(windows, plain, phase, r):
            back = new.extent - 1 - at
            distance = start + back * old.stride
            taps.append(back if old.stride == 1 else distance // old.dilation)
            if old.stride > 1 and (old.dilation > 1 or old.extent % old.stride):
                exists &= (distance % old.dilation == 0) & (taps[-1] < old.extent)
        channels = (c, f) if groups == 1 else (f // w.shape[1] * depth + c, f % w.shape[1])
        return guarded(exists, w[*channels, *taps], 0)

    shape = [w.shape[1] * groups * phases, depth, *(each.extent for each in plain)]
    return b.compute(shape, weight)


def _convolve_transposed(
    b: LinalgBuilder, x: TensorValue, w: TensorValue, shape: Shape, windows: Windows, groups: Size
) -> Any:
    """Outputs that are a stride apart meet the same weights, so each such phase is a plain
    convolution, and no zeros are put between the pixels."""
    require(is_static(*(size for each in windows for size in each)), "its window is symbolic")
    plain, counts, low, high = [], [], [0, 0], [0, 0]
    for (extent, stride, padding, dilation), size, outputs in zip(windows, x.shape[2:], shape[2:]):
        taps = extent if stride == 1 else ceil_div(dilation * (extent - 1) + 1, stride)
        plain.append(SlidingWindow(taps, 1, 0, dilation if stride == 1 else 1))
        counts.append(floor_div(outputs - 1 + padding, stride) + 1)
        low.append(plain[-1].dilation * (taps - 1))
        high.append(larger(counts[-1] - size, 0))
    weights = _split_phases(b, w, windows, plain, groups)
    split = [shape[0], weights.shape[0], *counts]
    sums = _convolve(b, b.pad(x, low, high), weights, split, plain, groups)
    strides = [each.stride for each in windows]

    def interleave(n: ScalarValue, f: ScalarValue, *i: ScalarValue) -> Any:
        uncropped = [at + each.padding for at, each in zip(i, windows)]
        phase = [at % stride for at, stride in zip(uncropped, strides)]
        pixel = (at // stride for at, stride in zip(uncropped, strides))
        return sums[n, flatten_index([f, *phase], [1, *strides]), *pixel]

    return b.compute(shape, interleave)


def _windows_of(w: TensorValue, geometry: Sequence[Any]) -> Windows:
    return make_windows(w.rank - 2, w.shape[2:], *geometry[:3])


@lowers("convolution")
def _convolution(
    b: LinalgBuilder, x: TensorValue, w: TensorValue, bias: TensorValue | None, *geometry: Any
) -> Any:
    *_, is_transposed, _, groups = geometry
    convolve = _convolve_transposed if is_transposed else _convolve
    sums = convolve(b, x, w, b.out.shape, _windows_of(w, geometry), groups)
    return b.compute(sums.shape, lambda *i: sums[i] + bias[i[1]].widened()) if bias else sums


@lowers("convolution_backward")
def _convolution_backward(
    b: LinalgBuilder, grad: TensorValue, x: TensorValue, w: TensorValue, _bias: Any, *geometry: Any
) -> Any:
    *_, is_transposed, _, groups, wanted = geometry
    windows, results = _windows_of(w, geometry), list[Any]([None] * 3)
    if wanted[0]:
        convolve = _convolve if is_transposed else _convolve_transposed
        results[0] = convolve(b, grad, w, x.shape, windows, groups)
    if wanted[1]:
        image, features = (grad, x) if is_transposed else (x, grad)
        padded = pad_image(b, image, windows)

        def term(i: Indices, r: Indices) -> Any:
            pixel = padded[r[0], _channel(w.shape, groups, *i[:2]), *under(windows, r, i)]
            return pixel.widened() * features[r[0], i[0], *r[1:]].widened()

        results[1] = b.reduce(w.shape, [features.shape[0], *features.shape[2:]], term)
    if wanted[2]:
        axes = ReducedAxes(grad.shape, [0, *range(2, grad.rank)])
        results[2] = axes.reduce(b, lambda at: grad[at].widened())
    return results
