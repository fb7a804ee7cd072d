"""Convolutions and pooling. A layout names the axes of an image, as "NCHW", "NHWC" or "NCW"."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch.nn import functional

from families.definition import from_stages, show_shape
from families.epilogues import NO_POST_OP, Epilogue
from nests import stage

# The iterator that moves the window along each axis of the image.
OFFSETS = {"h": "r", "w": "s"}


class Window(NamedTuple):
    layout: str
    extent: int
    stride: int
    pad: int
    dilation: int = 1

    @property
    def axes(self):
        return [axis for axis in self.layout.lower() if axis in OFFSETS]

    @property
    def offsets(self):
        return {OFFSETS[axis]: self.extent for axis in self.axes}

    def image(self, batch, channels, size):
        return {axis: {"n": batch, "c": channels}.get(axis, size) for axis in self.layout.lower()}

    def positions(self, size):
        """The number of windows along an axis."""
        overhang = self.dilation * (self.extent - 1) - 2 * self.pad
        return size - overhang if self.stride == 1 else (size - (overhang + 1)) // self.stride + 1

    def pixel(self, channel):
        """The text of the element under the window, in the padded image."""
        step, gap = (f" * {each}" * (each > 1) for each in (self.stride, self.dilation))
        indices = {axis: f"{axis}{step} + {OFFSETS[axis]}{gap}" for axis in self.axes}
        indices |= {"n": "n", "c": channel}
        return f"{'P' if self.pad else 'X'}[{', '.join(map(indices.get, self.layout.lower()))}]"

    def padding(self, batch, channels, size, value):
        """The scratch and the stages that pad `X` into `P`."""
        if not self.pad:
            return {}, []
        points = self.image(batch, channels, size + 2 * self.pad)
        inside = " and ".join(f"{self.pad} <= {axis} < {size + self.pad}" for axis in self.axes)
        source = ", ".join(f"{axis} - {self.pad}" if axis in OFFSETS else axis for axis in points)
        statement = f"P[{', '.join(points)}] = T.if_then_else({inside}, X[{source}], {value})"
        return {"P": tuple(points.values())}, [stage(statement, points)]

    @property
    def title(self):
        return show_shape(*self.offsets.values()) + "-wide" * (len(self.axes) == 1)

    def to_torch(self, x):
        """A view as NCHW."""
        x = x.movedim(-1, 1) if self.layout[-1] == "C" else x
        return x.unsqueeze(2) if len(self.axes) == 1 else x

    def from_torch(self, y):
        y = y.squeeze(2) if len(self.axes) == 1 else y
        return (y.movedim(1, -1) if self.layout[-1] == "C" else y).contiguous()

    def pair(self, value, neutral):
        return [value if len(self.axes) == 2 else neutral, value]


def convolution_peers(window, groups, epilogue, is_constant, x, w, bias=None, residual=None):
    """`w` is a view as OIHW. A peer that works in another layout converts inside its call."""
    image, finish, plain = window.to_torch(x), epilogue.finish, window.from_torch
    pad, stride = window.pair(window.pad, 0), window.pair(window.stride, 1)
    dilation = window.pair(window.dilation, 1)
    geometry, is_last = (pad, stride, dilation, groups), window.layout[-1] == "C"
    if is_constant:
        w = w.contiguous(memory_format=torch.channels_last if is_last else torch.contiguous_format)
    with_torch = partial(torch.conv2d, image, w, bias, stride, pad, dilation, groups)
    peers = {"torch": lambda: finish(plain(with_torch()), residual)}

    if is_constant and torch.backends.mkldnn.is_available():
        # torch packs only for channels last. "torch" is oneDNN's blocked kernel, not packed.
        packed = torch.ops.mkldnn._reorder_convolution_weight(w, *geometry, image.shape)
        convolve = torch.ops.mkldnn._convolution_pointwise
        post_op, done = epilogue.post_op or NO_POST_OP, int(bool(epilogue.post_op))
        fused = partial(convolve.default, image, packed, bias, *geometry, *post_op)
        if is_last and epilogue.steps == ("residual", "relu"):
            operands = image, window.to_torch(residual), packed, bias, *geometry
            fused, done = partial(convolve.binary, *operands, "add", None, "relu", [], None), 2
        peers["oneDNN"] = lambda: finish(plain(fused()), residual, done)

    if window.extent == 1 and groups == 1 and not window.pad and epilogue.is_in_numpy:
        pixels = image.numpy()[:, :, :: stride[0], :: stride[1]]
        matrix, shape = w.flatten(1).numpy(), plain(with_torch()).shape
        offsets, skip = (None if each is None else each.numpy() for each in (bias, residual))

        def with_numpy():
            if is_last:
                y = pixels.transpose(0, 2, 3, 1).reshape(-1, matrix.shape[1]) @ matrix.T
            else:
                y = matrix @ pixels.reshape(*pixels.shape[:2], -1)
            if offsets is not None:
                np.add(y, offsets if is_last else offsets[:, None], out=y)
            return finish(y.reshape(shape), skip)

        peers["NumPy"] = with_numpy
    return peers


def convolution(
    batch,
    channels,
    size,
    filters,
    extent,
    stride=1,
    epilogue="",
    *,
    groups=1,
    pad=None,
    dilation=1,
    layout="NCHW",
    is_constant=True,
):
    """The default padding is half the window. Weights are OIHW, or HWIO if channels are last."""
    pad = dilation * (extent // 2) if pad is None else pad
    window, after = Window(layout, extent, stride, pad, dilation), Epilogue.parse(epilogue)
    depth, is_last = channels // groups, layout[-1] == "C"
    outputs = window.image(batch, filters, window.positions(size))
    points = {axis.replace("c", "f"): each for axis, each in outputs.items()}

    inputs = {"c": depth} if depth > 1 or groups == 1 else {}
    summed = window.offsets | inputs if is_last else inputs | window.offsets
    group = "f" if filters == groups else f"f // {filters // groups}"
    channel = "c" if groups == 1 else f"{group} * {depth} + c" if inputs else group
    within = {"c" if inputs else "0": depth}
    weight = window.offsets | within | {"f": filters}
    weight = weight if is_last else {"f": filters} | within | window.offsets

    padded, pads = window.padding(batch, channels, size, 0.0)
    total, scratch, stages = after.write(points, "f")
    statement = f"{total}[{', '.join(points)}] += {window.pixel(channel)} * W[{', '.join(weight)}]"
    image = tuple(window.image(batch, channels, size).values())
    parameters = {"X": image, "W": tuple(weight.values())} | after.parameters(points, "f")

    def peers(x, w, *rest, is_constant=is_constant):
        w = w.movedim((-1, -2), (0, 1)) if is_last else w
        w = w.unsqueeze(2) if w.dim() == 3 else w
        return convolution_peers(window, groups, after, is_constant, x, w, *after.operands(rest))

    kind = "depthwise" if groups == channels > 1 else "convolution"
    title = f"{window.title} {kind} {show_shape(*image)}"
    notes = [
        title + f" to {filters}" * (kind == "convolution" or filters != channels),
        layout * (layout != "NCHW"),
        f"stride {stride}" * (stride > 1),
        f"dilation {dilation}" * (dilation > 1),
        f"{groups} groups" * (1 < groups < channels),
        epilogue,
    ]
    return from_stages(
        ", ".join(filter(None, notes)),
        parameters | {"Y": tuple(points.values())},
        padded | scratch,
        [*pads, stage(statement, points, summed), *stages],
        lambda *inputs: peers(*inputs, is_constant=False)["torch"](),
        peers=peers,
        flops=int(2 * math.prod(points.values()) * math.prod(summed.values())),
        constants=("W",) * is_constant,
        deviations={"W": math.prod(summed.values()) ** -0.5},
    )


def pooling(kind, batch, channels, size, extent, stride, pad=0, layout="NCHW"):
    """`kind` is "max" or "average". Padding counts as zeros in an average."""
    window, lowest = Window(layout, extent, stride, pad), 'T.min_value("float32")'
    points = window.image(batch, channels, window.positions(size))
    scratch, stages = window.padding(batch, channels, size, lowest if kind == "max" else 0.0)
    at, pixel, shape = ", ".join(points), window.pixel("c"), tuple(points.values())
    if kind == "max":
        stages.append(stage(f"Y[{at}] = T.max(Y[{at}], {pixel})", points, window.offsets, lowest))
    else:
        scratch["S"] = shape
        stages.append(stage(f"S[{at}] += {pixel}", points, window.offsets))
        stages.append(stage(f"Y[{at}] = S[{at}] / {math.prod(window.offsets.values())}", points))
    pool = functional.max_pool2d if kind == "max" else functional.avg_pool2d
    geometry = window.pair(extent, 1), window.pair(stride, 1), window.pair(pad, 0)

    def with_torch(x):
        return window.from_torch(pool(window.to_torch(x), *geometry))

    def peers(x):
        calls = {"torch": partial(with_torch, x)}
        if layout == "NCHW":
            # torch vectorizes only over channels, which can pay for two transposes.
            last = partial(x.contiguous, memory_format=torch.channels_last)
            calls["torch, channels last"] = lambda: with_torch(last())
            if torch.backends.mkldnn.is_available():
                calls["oneDNN"] = lambda: pool(x.to_mkldnn(), *geometry).to_dense()
        return calls

    image = tuple(window.image(batch, channels, size).values())
    title = f"{window.title} {kind} pool {show_shape(*image)}"
    title += f", {layout}" * (layout != "NCHW") + f", stride {stride}" * (stride > 1)
    return from_stages(title, {"X": image, "Y": shape}, scratch, stages, with_torch, peers=peers)
