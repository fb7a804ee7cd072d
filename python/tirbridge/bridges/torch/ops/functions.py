"""Transcendental functions and activations, each as one formula without branches."""

import math
from collections.abc import Callable
from typing import Any

from tirbridge.bridges.torch.ops.arithmetic import clamp
from tirbridge.bridges.torch.ops.promotion import elementwise
from tirbridge.bridges.torch.scalars import ScalarValue, maximum, minimum, scalar, where

_IN_MATH = """acos acosh asin asinh atan atan2 atanh cos cosh erf erfc exp exp2 expm1 log log10
    log1p log2 rsqrt sin sinh sqrt tan tanh"""


def _call(name: str) -> Callable[..., ScalarValue]:
    return lambda x, *others: scalar(x).math(name, *others)


def _over_one_plus_exp(top: Any, x: ScalarValue) -> Any:
    """`top * sigmoid(x)`."""
    return top / (1 + (-x).math("exp"))


def _gelu(x: ScalarValue, approximate: str) -> Any:
    if approximate == "tanh":
        # (1 + tanh(u)) / 2 is sigmoid(2 u), which is cheaper and does not cancel.
        scale = 2 * math.sqrt(2 / math.pi)
        return _over_one_plus_exp(x, x * (x * x * (0.044715 * scale) + scale))
    return x * 0.5 * (1 + (x * math.sqrt(0.5)).math("erf"))


def _elu(x: ScalarValue, alpha: Any, scale: Any, input_scale: Any) -> ScalarValue:
    return where(x > 0, x * scale, (x * input_scale).math("expm1") * (alpha * scale))


def _softplus(x: ScalarValue, beta: Any, threshold: Any) -> ScalarValue:
    return where(x * beta > threshold, x, (x * beta).math("exp").math("log1p") / beta)


def _hypot(x: ScalarValue, y: ScalarValue) -> ScalarValue:
    large, small = maximum(abs(x), abs(y)), minimum(abs(x), abs(y))
    ratio = small / large
    length = where(large == 0, 0, large * (ratio * ratio + 1).math("sqrt"))
    return where((abs(x) == math.inf) | (abs(y) == math.inf), math.inf, length)


elementwise(
    {name: _call(name) for name in _IN_MATH.split()}
    | {
        "hypot": _hypot,
        "sigmoid": lambda x: _over_one_plus_exp(1, x),
        "relu": lambda x: clamp(x, 0),
        "gelu": _gelu,
        "silu": lambda x: _over_one_plus_exp(x, x),
        "mish": lambda x: x * x.math("exp").math("log1p").math("tanh"),
        "hardsigmoid": lambda x: clamp(x + 3, 0, 6) / 6,
        "hardswish": lambda x: x * clamp(x + 3, 0, 6) / 6,
        "threshold": lambda x, threshold, value: where(x <= threshold, value, x),
        "threshold_backward": lambda grad, x, threshold: where(x <= threshold, 0, grad),
        "hardshrink": lambda x, limit: where(abs(x) <= limit, 0, x),
        "softshrink": lambda x, limit: where(abs(x) <= limit, 0, x - limit.math("copysign", x)),
    }
)
elementwise(
    {
        "leaky_relu _prelu_kernel": lambda x, slope: where(x > 0, x, x * slope),
        "elu": _elu,
        "celu": lambda x, alpha: _elu(x, alpha, 1, 1 / alpha),
        "softplus": _softplus,
    },
    rounds=False,
)
