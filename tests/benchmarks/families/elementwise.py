"""Element-wise chains, math functions and transposes."""

import numpy as np
import torch
from torch.nn import functional

from families.definition import from_stages, show_shape
from nests import stage


def chain(title, shape, inputs, values, with_torch, with_numpy=None):
    """A stage for each of `values`. There `{A}` is an element of `A`, and `{x}` the last value."""
    points = dict(zip("ijkl", shape))
    names = [*(f"T{at}" for at in range(len(values) - 1)), "Y"]
    elements = {name: f"{name}[{', '.join(points)}]" for name in [*inputs, *names]}
    stages = [
        stage(f"{elements[name]} = {value.format(x=elements[last], **elements)}", points)
        for value, last, name in zip(values, [inputs[0], *names], names)
    ]
    parameters, scratch = dict.fromkeys([*inputs, "Y"], shape), dict.fromkeys(names[:-1], shape)
    title = f"{title} {show_shape(*shape)}"
    return from_stages(title, parameters, scratch, stages, with_torch, with_numpy)


def math_function(name, *shape):
    return chain(name, shape, "X", [f"T.{name}({{x}})"], getattr(torch, name), getattr(np, name))


def swiglu(*shape):
    return chain(
        "SwiGLU",
        shape,
        "GU",
        ["T.sigmoid({G})", "{x} * {G}", "{x} * {U}"],
        lambda gate, up: functional.silu(gate).mul_(up),
        lambda gate, up: gate / (1 + np.exp(-gate)) * up,
    )


def add_relu(*shape):
    return chain(
        "add and relu",
        shape,
        "AB",
        ["{A} + {B}", "T.max({x}, 0.0)"],
        lambda a, b: (a + b).relu_(),
        lambda a, b: np.maximum(y := a + b, 0, out=y),
    )


def transpose(shape, order):
    source = "ijkl"[: len(shape)]
    points = {source[axis]: shape[axis] for axis in order}
    return from_stages(
        f"transpose {show_shape(*shape)} to {show_shape(*points.values())}",
        {"X": shape, "Y": tuple(points.values())},
        {},
        [stage(f"Y[{', '.join(points)}] = X[{', '.join(source)}]", points)],
        lambda x: x.permute(order).contiguous(),
        lambda x: x.transpose(order).copy(),
    )
