"""Arithmetic, comparisons and operations on bits."""

import math
import operator
from collections.abc import Callable
from typing import Any

import torch

from tirbridge.bridges.torch.builder import LinalgBuilder
from tirbridge.bridges.torch.emitter import TensorValue
from tirbridge.bridges.torch.ops.promotion import elementwise, lowering_of
from tirbridge.bridges.torch.ops.table import lowers, require
from tirbridge.bridges.torch.scalars import (
    UNSIGNED,
    ScalarValue,
    checked,
    is_float,
    maximum,
    minimum,
    scalar,
    truncated_remainder,
    where,
    width,
)

_Binary = Callable[[ScalarValue, ScalarValue], Any]


def _scaled(x: ScalarValue, factor: ScalarValue) -> Any:
    return x if factor.number == 1 else x * factor


def _of_integers(divide: _Binary, x: ScalarValue, y: ScalarValue, by_minus_one: Any) -> Any:
    """The instruction would trap on a divisor of 0, and on the least integer over -1."""
    require(y.number != 0, "it divides by zero")
    if y.number is not None:
        return by_minus_one if y.number == -1 and y.dtype not in UNSIGNED else divide(x, y)
    if y.kind == "size" and y.detail.is_positive:
        return divide(x, y)
    y = checked(y != 0, "ZeroDivisionError: integer division by zero", y)
    if y.dtype in UNSIGNED:
        return divide(x, maximum(y, 1))
    return where(y == -1, by_minus_one, divide(x, where((y == -1) | (y == 0), 1, y)))


def _fmod(x: ScalarValue, y: ScalarValue) -> Any:
    if is_float(x.dtype):
        return truncated_remainder(x, y)
    return _of_integers(truncated_remainder, x, y, scalar(0, x.dtype))


def _differs_in_sign(rest: ScalarValue, y: ScalarValue) -> Any:
    return (rest != 0) & ((rest < 0) != (y < 0))


def _remainder(x: ScalarValue, y: ScalarValue) -> ScalarValue:
    rest = _fmod(x, y)
    return where(_differs_in_sign(rest, y), rest + y, rest)


def _floor_divide(x: ScalarValue, y: ScalarValue) -> Any:
    if not is_float(x.dtype):
        return _of_integers(operator.floordiv, x, y, -x)
    # As in Python, `1 // 0.1` is 9, although `1 / 0.1` rounds to 10.
    rest = truncated_remainder(x, y)
    near = (x - rest) / y - _differs_in_sign(rest, y).to(x.dtype)
    whole = near.math("floor")
    whole = where(near - whole > 0.5, whole + 1, whole)
    return where(y == 0, x / y, where(near == 0, near.math("copysign", x / y), whole))


def _divide(x: ScalarValue, y: ScalarValue, rounding_mode: str | None) -> Any:
    if rounding_mode == "floor":
        return _floor_divide(x, y)
    if is_float(x.dtype):
        return (x / y).math("trunc") if rounding_mode else x / y
    return _of_integers(operator.truediv, x, y, -x)


def _multiplied(x: ScalarValue, times: int) -> Any:
    if times < 2:
        return x if times else scalar(1, x.dtype)
    half = _multiplied(x * x, times // 2)
    return half * x if times % 2 else half


def _power(x: ScalarValue, y: ScalarValue) -> Any:
    if is_float(x.dtype):
        return x.math("powf", y)
    if x.dtype is torch.bool:
        return x | ~y
    result = scalar(1, x.dtype)
    square = x
    for bit in range(min(width(x.dtype), 64)):
        result = where((y >> bit) & 1 != 0, result * square, result)
        square = square * square
    if x.dtype in UNSIGNED:
        return result
    return where((y < 0) & (x != 1) & (x != -1), 0, result)


def _power_by_number(x: ScalarValue, y: ScalarValue) -> Any:
    """torch takes these short cuts too, which differ from `pow` at -0 and at infinity."""
    if not is_float(x.dtype):
        require(y.number is not None and y.number >= 0, "its exponent may be negative")
        return _multiplied(x, int(y.number))
    if y.number in (0.5, -0.5):
        return x.math("sqrt" if y.number > 0 else "rsqrt")
    if y.number in (-1, -2):
        return 1 / _multiplied(x, int(-y.number))
    return _multiplied(x, int(y.number)) if y.number in (0, 1, 2, 3) else _power(x, y)


def _shift_left(x: ScalarValue, y: ScalarValue) -> ScalarValue:
    return where((y >= 0) & (y < width(x.dtype)), x << (y & width(x.dtype) - 1), 0)


def _shift_right(x: ScalarValue, y: ScalarValue) -> ScalarValue:
    last = width(x.dtype) - 1
    return where((y >= 0) & (y <= last), x >> (y & last), 0 if x.dtype in UNSIGNED else x >> last)


def clamp(x: ScalarValue, low: Any = None, high: Any = None) -> ScalarValue:
    for bound, is_beyond, extreme in ((low, operator.lt, maximum), (high, operator.gt, minimum)):
        if bound is None:
            continue
        # Against a bound that is not NaN, a comparison keeps NaN, and is one instruction.
        number = (bound := scalar(bound, x.dtype)).number
        is_ordered = number is not None and not math.isnan(number)
        x = where(is_beyond(x, bound), bound, x) if is_ordered else extreme(x, bound)
    return x


def _lerp(start: ScalarValue, end: ScalarValue, weight: ScalarValue) -> ScalarValue:
    """It is exact at both ends."""
    is_small = abs(weight) < 0.5
    return scalar(where(is_small, weight, weight - 1) * (end - start) + where(is_small, start, end))


def _sign(x: ScalarValue) -> Any:
    return x if x.dtype is torch.bool else (x > 0).to(x.dtype) - (x < 0).to(x.dtype)


def _is_negative(x: ScalarValue) -> Any:
    return (scalar(1, x.dtype).math("copysign", x) if is_float(x.dtype) else x) < 0


def _equals(x: ScalarValue, value: float) -> Any:
    return x == value if is_float(x.dtype) else False


def _both(name: str) -> str:
    return f"{name}.Tensor {name}.Scalar"


def _mixed(name: str) -> str:
    return f"{name}.Tensor {name}.Tensor_Scalar {name}.Scalar_Tensor"


def _rounding(name: str) -> Callable[[ScalarValue], ScalarValue]:
    return lambda x: x.math(name) if is_float(x.dtype) else x


elementwise(
    {
        _both("add"): lambda x, y, alpha: x + _scaled(y, alpha),
        _both("sub"): lambda x, y, alpha: x - _scaled(y, alpha),
        _both("rsub"): lambda x, y, alpha: y - _scaled(x, alpha),
        "neg": operator.neg,
        "abs": abs,
        "sign sgn": _sign,
        "reciprocal": lambda x: 1 / x,
        _both("fmod"): _fmod,
        _both("remainder") + " remainder.Scalar_Tensor": _remainder,
        "pow.Tensor_Tensor pow.Scalar": _power,
        "pow.Tensor_Scalar": _power_by_number,
        "maximum": maximum,
        "minimum": minimum,
        "fmax": lambda x, y: where((x > y) | (y != y), x, y),
        "fmin": lambda x, y: where((x < y) | (y != y), x, y),
        "clamp clamp.Tensor clamp_min clamp_min.Tensor hardtanh": clamp,
        "clamp_max clamp_max.Tensor": lambda x, high: clamp(x, None, high),
        _both("copysign"): lambda x, y: x.math("copysign", y),
        "floor": _rounding("floor"),
        "ceil": _rounding("ceil"),
        "trunc": _rounding("trunc"),
        "round": _rounding("roundeven"),
        "frac": lambda x: x - x.math("trunc"),
        "bitwise_not": operator.invert,
        _both("bitwise_and") + " bitwise_and.Scalar_Tensor": operator.and_,
        _both("bitwise_or") + " bitwise_or.Scalar_Tensor": operator.or_,
        _both("bitwise_xor") + " bitwise_xor.Scalar_Tensor": operator.xor,
        _both("__lshift__"): _shift_left,
        _both("__rshift__"): _shift_right,
        _mixed("bitwise_left_shift"): _shift_left,
        _mixed("bitwise_right_shift"): _shift_right,
    }
)
elementwise(
    {
        _both("mul"): operator.mul,
        _both("div") + " true_divide.Tensor": operator.truediv,
        "floor_divide floor_divide.Scalar": _floor_divide,
        "addcmul": lambda x, y, z, value: x + _scaled(y, value) * z,
        "addcdiv": lambda x, y, z, value: x + _scaled(y, value) / z,
        _both("lerp"): _lerp,
    },
    rounds=False,
)
elementwise(
    {_both(name): getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}
    | {
        "logical_not": lambda x: x == 0,
        "logical_and": lambda x, y: (x != 0) & (y != 0),
        "logical_or": lambda x, y: (x != 0) | (y != 0),
        "logical_xor": lambda x, y: (x != 0) ^ (y != 0),
        "isnan": lambda x: x != x,
        "isinf": lambda x: _equals(abs(x), math.inf),
        "isposinf": lambda x: _equals(x, math.inf),
        "isneginf": lambda x: _equals(x, -math.inf),
        "signbit": _is_negative,
    },
    is_predicate=True,
)


@lowers("div.Tensor_mode div.Scalar_mode")
def _divide_and_round(b: LinalgBuilder, x: Any, y: Any, rounding_mode: str | None) -> Any:
    divide = lowering_of(_divide, is_predicate=False, rounds=False)
    if rounding_mode == "trunc" and is_float(b.out.dtype) and isinstance(y, TensorValue) and y.rank:
        # torch rounds this quotient to 16 bits, if that is its type, before it truncates.
        return b.map(lambda each: each.math("trunc"), divide(b, x, y, rounding_mode=None))
    return divide(b, x, y, rounding_mode=rounding_mode)


@lowers("where.self")
def _where(b: LinalgBuilder, condition: TensorValue, x: Any, y: Any) -> Any:
    dtype = b.out.dtype
    return b.map(lambda c, x, y: where(c, scalar(x, dtype), scalar(y, dtype)), condition, x, y)


@lowers("masked_fill.Scalar masked_fill.Tensor")
def _masked_fill(b: LinalgBuilder, x: TensorValue, mask: TensorValue, value: Any) -> Any:
    return _where(b, mask, value, x)


@lowers("round.decimals")
def _round_to_decimals(b: LinalgBuilder, x: TensorValue, decimals: int) -> Any:
    scale = 10.0 ** min(abs(decimals), 308)
    there, back = (operator.mul, operator.truediv)[:: 1 if decimals >= 0 else -1]
    require(is_float(x.dtype), "it rounds integers")
    return b.map(
        lambda x: back(there(x.widened(), scale).math("roundeven"), scale), x, dtype=x.dtype
    )
