"""Activations, biases and residuals, in the script and in each library."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch.nn import functional

from nests import stage


class Activation(NamedTuple):
    script: str
    # These two may overwrite their argument.
    with_torch: Callable
    with_numpy: Callable | None
    # The name, the scalars and the algorithm of oneDNN's post-op.
    post_op: tuple


NO_POST_OP = "none", [], ""
ACTIVATIONS = {
    "relu": Activation(
        "T.max({x}, 0.0)", torch.relu_, lambda x: np.maximum(x, 0, out=x), ("relu", [], "")
    ),
    "relu6": Activation(
        "T.min(T.max({x}, 0.0), 6.0)",
        partial(functional.relu6, inplace=True),
        lambda x: x.clip(0, 6, out=x),
        ("hardtanh", [0.0, 6.0], ""),
    ),
    "GELU": Activation(
        "0.5 * {x} * (1.0 + T.erf({x} * 0.7071067811865476))",
        torch._C._nn.gelu_,
        None,
        ("gelu", [], "none"),
    ),
    "tanh GELU": Activation(
        "0.5 * {x} * (1.0 + T.tanh(0.7978845608028654 * ({x} + 0.044715 * {x} * {x} * {x})))",
        partial(torch._C._nn.gelu_, approximate="tanh"),
        lambda x: 0.5 * x * (1 + np.tanh(0.7978845608028654 * (x + 0.044715 * x * x * x))),
        ("gelu", [], "tanh"),
    ),
    "SiLU": Activation(
        "{x} * T.sigmoid({x})",
        partial(functional.silu, inplace=True),
        lambda x: x / (1 + np.exp(-x)),
        ("swish", [], ""),
    ),
}


class Epilogue(NamedTuple):
    """What follows a sum: a bias `B` if any, and then activations and a residual `R`, in order."""

    has_bias: bool
    steps: tuple

    @classmethod
    def parse(cls, text):
        steps = tuple(text.split(", ")) if text else ()
        has_bias = steps[:1] == ("bias",)
        return cls(has_bias, steps[has_bias:])

    def parameters(self, points, channel, dtype="float32"):
        shapes = {"B": (points[channel],)} if self.has_bias else {}
        shapes |= {"R": tuple(points.values())} if "residual" in self.steps else {}
        return {name: (shape, dtype) for name, shape in shapes.items()}

    def operands(self, tensors):
        """The bias and the residual, each of which may be None."""
        return (
            tensors[0] if self.has_bias else None,
            tensors[-1] if "residual" in self.steps else None,
        )

    def write(self, points, channel, dtype="float32"):
        """The buffer that the sum goes to, the scratch, and the stages that lead from it to `Y`."""
        at = ", ".join(points)
        widen = "{}" if dtype == "float32" else "T.float32({})"
        values = ["{x} + " + widen.format(f"B[{channel}]")] * self.has_bias
        for step in self.steps:
            residual = "{x} + " + widen.format(f"R[{at}]")
            values.append(residual if step == "residual" else ACTIVATIONS[step].script)
        values += [f"T.{dtype}({{x}})"] * (dtype != "float32")
        names = [*"CDEFGH"[: len(values)], "Y"]
        stages = [
            stage(f"{result}[{at}] = {value.format(x=f'{source}[{at}]')}", points)
            for value, source, result in zip(values, names, names[1:])
        ]
        return names[0], dict.fromkeys(names[:-1], tuple(points.values())), stages

    @property
    def post_op(self):
        """The first step as oneDNN fuses it, or None if that is no activation."""
        first = ACTIVATIONS.get(self.steps[0]) if self.steps else None
        return first and first.post_op

    @property
    def is_in_numpy(self):
        return all(each == "residual" or ACTIVATIONS[each].with_numpy for each in self.steps)

    def finish(self, y, residual, done=0):
        """Applies the steps after the first `done` to a tensor or an array, in place if it can."""
        for step in self.steps[done:]:
            if step == "residual":
                y += residual
            elif isinstance(y, np.ndarray):
                y = ACTIVATIONS[step].with_numpy(y)
            else:
                y = ACTIVATIONS[step].with_torch(y)
        return y
