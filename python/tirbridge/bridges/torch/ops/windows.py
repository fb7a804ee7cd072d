"""The geometry of convolutions and pools, which slide along the last axes of an image."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from tirbridge.bridges.torch.builder import LinalgBuilder
from tirbridge.bridges.torch.emitter import TensorValue
from tirbridge.bridges.torch.sizes import Size


class SlidingWindow(NamedTuple):
    """How a window slides along one axis."""

    extent: Size
    stride: Size
    padding: Size
    dilation: Size


def make_windows(rank: int, *fields: Sequence[Size]) -> list[SlidingWindow]:
    """From the lists that torch takes, in which one number may stand for all."""
    return [SlidingWindow(*(field[axis % len(field)] for field in fields)) for axis in range(rank)]


def under(windows: Sequence[SlidingWindow], i: Sequence[Any], r: Sequence[Any]) -> list[Any]:
    """Where the element `r` of the window `i` is, in the padded image. Both end with those axes."""
    axes = zip(windows, i[-len(windows) :], r[-len(windows) :], strict=True)
    return [at * each.stride + offset * each.dilation for each, at, offset in axes]


def pad_image(
    b: LinalgBuilder,
    x: TensorValue,
    windows: Sequence[SlidingWindow],
    value: Any = 0,
    ceil_mode: bool = False,
) -> TensorValue:
    others = [0] * (x.rank - len(windows))
    high = [each.padding + (each.stride - 1) * ceil_mode for each in windows]
    return b.pad(x, others + [each.padding for each in windows], others + high, value)
