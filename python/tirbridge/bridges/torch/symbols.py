"""The sympy expressions of torch's symbolic numbers, as formulas."""

import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

import sympy
import torch

from tirbridge.bridges.torch.scalars import (
    INDEX,
    ScalarValue,
    UnsupportedError,
    maximum,
    minimum,
    scalar,
    where,
)

# A double holds the product of this and any size.
_GREATEST_EXACT = 1024


def _real(x: ScalarValue) -> ScalarValue:
    return x.to(torch.float64)


def _rounded(name: str) -> Callable[[ScalarValue], ScalarValue]:
    return lambda x: _real(x).math(name).to(INDEX)


_FOLDS: dict[str, Callable[[Any, Any], Any]] = {
    "Add": operator.add,
    "Mul": operator.mul,
    "Max": maximum,
    "Min": minimum,
    "And": operator.and_,
    "Or": operator.or_,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(["FloorDiv", "CleanDiv"], operator.floordiv),
    **dict.fromkeys(["Mod", "PythonMod"], operator.mod),
    **dict.fromkeys(["IntTrueDiv", "FloatTrueDiv"], lambda a, b: _real(a) / _real(b)),
    **dict.fromkeys(["Pow", "FloatPow"], lambda a, b: _real(a).math("powf", b)),
    **dict.fromkeys(["floor", "FloorToInt"], _rounded("floor")),
    **dict.fromkeys(["ceiling", "CeilToInt"], _rounded("ceil")),
    "TruncToInt": _rounded("trunc"),
    "RoundToInt": _rounded("roundeven"),
    "TruncToFloat": lambda x: _real(x).math("trunc"),
    "ToFloat": _real,
    "Identity": lambda x: x,
    "Abs": abs,
    "ModularIndexing": lambda x, a, b: x // a % b,
    "Where": where,
    "Not": operator.invert,
    "Equality": operator.eq,
    "Unequality": operator.ne,
    "StrictLessThan": operator.lt,
    "LessThan": operator.le,
    "StrictGreaterThan": operator.gt,
    "GreaterThan": operator.ge,
    "BitwiseFn_bitwise_and": operator.and_,
    "BitwiseFn_bitwise_or": operator.or_,
    "BitwiseFn_bitwise_xor": operator.xor,
}


def is_rounded(expr: Any) -> bool:
    """Whether an integer is made from a float. No shape of a graph can be computed from one."""
    return type(expr).__name__.endswith("ToInt") and _as_quotient(expr) is None


def _as_quotient(expr: Any) -> tuple[Any, Any] | None:
    """For `int(n * 0.5)` and the like, two integers whose quotient rounds down to the same."""
    if type(expr).__name__ not in ("TruncToInt", "FloorToInt"):
        return None
    factor, real = expr.args[0].as_coeff_Mul()
    top, bottom = float(factor).as_integer_ratio()
    is_exact = 0 < top <= _GREATEST_EXACT and bottom <= _GREATEST_EXACT
    is_natural = type(real).__name__ == "ToFloat" and real.args[0].is_nonnegative
    return (real.args[0] * top, sympy.Integer(bottom)) if is_exact and is_natural else None


def expand(expr: Any) -> ScalarValue:
    """The outermost operation of `expr`, on operands that are still symbolic."""
    name, parts = type(expr).__name__, expr.args
    if name in ("Pow", "PowByNatural") and parts[1].is_Integer and 0 < parts[1] <= 16:
        name, parts = "Mul", [parts[0]] * int(parts[1])
    if quotient := _as_quotient(expr):
        name, parts = "FloorDiv", quotient
    if name in ("floor", "ceiling"):
        top, bottom = sympy.fraction(sympy.together(parts[0]))
        if top.is_integer and bottom.is_integer:
            name, parts = "FloorDiv", [top if name == "floor" else top + bottom - 1, bottom]
    if name == "Piecewise":
        *cases, (last, _) = parts
        return reduce(lambda rest, case: where(case[1], case[0], rest), cases[::-1], scalar(last))
    operands = [scalar(part) for part in parts]
    if name in _FOLDS:
        return scalar(reduce(_FOLDS[name], operands))
    if name in _FUNCTIONS:
        return scalar(_FUNCTIONS[name](*operands))
    if name.startswith("OpaqueUnaryFn_"):
        return _real(operands[0]).math(name.removeprefix("OpaqueUnaryFn_"))
    if expr.is_Symbol:
        raise UnsupportedError(f"no argument gives the size {expr}")
    raise UnsupportedError(f"it needs the value of {expr}")
