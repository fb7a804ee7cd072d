"""TVM's intrinsics, on values that have their types already."""

from collections.abc import Callable
from typing import Any

from tirbridge.ir.dtypes import bits_of
from tirbridge.script.arithmetic import binary, select
from tirbridge.script.conversions import convert
from tirbridge.script.expressions import Value, constant
from tirbridge.script.functions import FUNCTIONS, reinterpret
from tirbridge.script.names import CUDA, NAMES
from tirbridge.script.warps import WARPS

_AS_IN_THE_SCRIPT = (
    *("exp", "exp2", "exp10", "log", "log2", "log10", "log1p", "sqrt", "rsqrt", "erf", "sigmoid"),
    *("sin", "cos", "tan", "asin", "acos", "atan", "atan2", "sinh", "cosh", "tanh", "asinh"),
    *("acosh", "atanh", "floor", "ceil", "trunc", "round", "nearbyint", "fabs", "fmod", "pow"),
    *("fma", "copysign", "hypot", "isnan", "isinf", "isfinite", "popcount", "clz"),
    *("vectorlow", "vectorhigh", "vectorcombine", "tvm_thread_invariant"),
)


def _ldexp(x: Value, exponent: Value) -> Any:
    # The power alone may overflow where the product does not, so it is applied in three parts.
    whole = binary("min", binary("max", convert(exponent, "float64"), -2100), 2100)
    third = binary("//", whole, 3)
    first, rest = map(FUNCTIONS["exp2"], (binary("-", whole, binary("*", third, 2)), third))
    return convert(x, "float64") * first * rest * rest


def _nextafter(x: Value, toward: Value) -> Any:
    toward, integer = convert(toward, x.dtype), f"int{bits_of(x.dtype)}"
    lanes = f"x{x.lanes}" if x.lanes else ""
    grows = binary("==", binary("<", x, toward), binary(">", x, 0))
    step = select(grows, constant(1, integer), constant(-1, integer))
    moved = reinterpret(x.dtype + lanes, binary("+", reinterpret(integer + lanes, x), step))
    least = FUNCTIONS["copysign"](reinterpret(x.dtype, constant(1, integer)), toward)
    result = select(binary("==", x, toward), toward, select(binary("==", x, 0), least, moved))
    is_nan = binary("|", binary("!=", x, x), binary("!=", toward, toward))
    return select(is_nan, binary("+", x, toward), result)


def _fixed_point(x: Value, y: Value, left: Value, right: Value) -> Any:
    """`(x << left) * y >> right` in 64 bits, with halves rounded up."""
    x, y, left, right = (convert(each, "int64") for each in (x, y, left, right))
    half = binary("<<", constant(1, "int64"), binary("-", right, 1))
    return binary(">>", binary("+", binary("*", binary("<<", x, left), y), half), right)


def _q_multiply_shift(x: Value, y: Value, q: Value, shift: Value) -> Any:
    return _fixed_point(x, y, binary("max", shift, 0), binary("-", q, binary("min", shift, 0)))


def _q_multiply_shift_per_axis(
    x: Value, y: Value, left: Value, right: Value, q: Value, shifts_left: Value, shifts_right: Value
) -> Any:
    return _fixed_point(x, y, select(shifts_left, left, 0), binary("+", right, q))


def _dp4a(a: Value, b: Value, total: Any) -> Any:
    products = binary("*", convert(a, "int32"), convert(b, "int32"))
    return sum(products, total)


INTRINSICS: dict[str, Callable[..., Any]] = {
    **{name: FUNCTIONS[name] for name in _AS_IN_THE_SCRIPT},
    "ctpop": FUNCTIONS["popcount"],
    "ldexp": _ldexp,
    "nextafter": _nextafter,
    "q_multiply_shift": _q_multiply_shift,
    "q_multiply_shift_per_axis": _q_multiply_shift_per_axis,
    "dp4a": _dp4a,
}

_ACTING = (
    *("break_loop", "continue_loop", "thread_return", "atomic_add", "tvm_storage_sync"),
    *("tvm_thread_allreduce", *(name for name in WARPS if name.startswith("tvm_"))),
)
ACTIONS: dict[str, Any] = {
    **{name: NAMES[name] for name in _ACTING},
    **{f"cuda.{name}": function for name, function in vars(CUDA).items()},
}
"""Those that have effects. They also take text and addresses."""
