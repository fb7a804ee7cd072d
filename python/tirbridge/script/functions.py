"""The functions that expressions call, such as `T.exp` and `T.Cast`."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

from mlir import ir

from tirbridge.errors import ScriptError
from tirbridge.ir.dtypes import FLOATS, bits_of, range_of, split_lanes
from tirbridge.ir.equality import PURE_VECTOR_OPS
from tirbridge.ir.input_checks import screen_attribute
from tirbridge.script.arithmetic import (
    absolute,
    binary,
    in_single,
    invert,
    logical,
    negate,
    select,
    truth,
    widens,
)
from tirbridge.script.conversions import (
    as_exact_index,
    cast,
    compute,
    conform,
    convert,
    read_dtype,
    read_value_type,
)
from tirbridge.script.diagnostics import fail
from tirbridge.script.expressions import (
    INDEX,
    KNOWN,
    LET,
    SAME_BITS,
    SIZE,
    WEAK_FLOAT,
    Operand,
    Readable,
    Value,
    constant,
    describe,
    is_float,
    is_unsigned,
    lanes_of,
    literal_of,
    read_operand,
    settle,
    type_of,
)
from tirbridge.script.matrices import MATRIX_FUNCTIONS
from tirbridge.script.promotion import common_type, promote
from tirbridge.script.vectors import VECTOR_FUNCTIONS, reinterpret_lanes

_LARGEST = {
    "float8_e4m3fn": 448.0,
    "float8_e5m2": 57344.0,
    "float16": 65504.0,
    "bfloat16": float(2**128 - 2**120),
    "float32": float(2**128 - 2**104),
    "float64": float(2**1024 - 2**971),
}


def _on_floats(
    build: Callable[..., Value], arity: int = 1, jumps: bool = False
) -> Callable[..., Value]:
    """A function that takes integers as floats."""

    def function(*arguments: object) -> Value:
        if len(arguments) != arity:
            fail(f"this function takes {arity} argument{'s' * (arity > 1)}, not {len(arguments)}")
        values = [read_operand(argument) for argument in arguments]
        return compute(build, values, promote(common_type(values), WEAK_FLOAT), jumps)

    return function


def _math(op: str, arity: int = 1, jumps: bool = False) -> Callable[..., Value]:
    return _on_floats(lambda *values: Value(values[0].dtype, op, values), arity, jumps)


def _rounding(op: str) -> Callable[..., Operand]:
    def function(x: object) -> Operand:
        value = read_operand(x)
        return _math(op, jumps=True)(value) if is_float(type_of(value)) else value

    return function


def _settled(value: object) -> Value:
    operand = read_operand(value)
    return convert(operand, settle(type_of(operand)))


def _counting(op: str) -> Callable[[object], Value]:
    def function(x: object) -> Value:
        value = _settled(x)
        if is_float(value.dtype) or value.dtype == "bool":
            fail(f"expected an integer, but got {describe(value)}")
        value = convert(value, "int64") if value.dtype == INDEX else value
        return Value(value.dtype, op, (value,))

    return function


def _extreme(symbol: str) -> Callable[..., Any]:
    def function(*values: Any) -> Any:
        if len(values) == 1 and isinstance(values[0], tuple | list):
            values = tuple(values[0])
        elif len(values) < 2:
            fail(f"{symbol} needs at least two values")
        return reduce(partial(binary, symbol), values)

    return function


def _limit(sign: int) -> Callable[[object], Value]:
    def function(dtype: object) -> Value:
        name = read_dtype(dtype)
        if is_float(name):
            return constant(sign * _LARGEST[name], name)
        return constant(range_of(name)[-1 if sign > 0 else 0], name)

    return function


def infinity(dtype: object) -> Value:
    if (name := read_dtype(dtype)) not in FLOATS or name == "float8_e4m3fn":
        fail(f"{name} has no infinity; use T.max_value")
    return constant(math.inf, name)


def _rounds_up(a: Operand, b: Operand) -> Any:
    """Whether the quotient is negative and inexact, so that rounding to zero raises it."""
    negative = binary("!=", binary("<", a, 0), binary("<", b, 0))
    return binary("&", negative, binary("!=", binary("%", a, b), 0))


def _truncdiv(a: Operand, b: Operand) -> Any:
    if is_float(common_type((a, b))):
        return _rounding("math.trunc")(binary("/", a, b))
    quotient = binary("//", a, b)
    return select(_rounds_up(a, b), binary("+", quotient, 1), quotient)


def _truncmod(a: Operand, b: Operand) -> Any:
    if is_float(common_type((a, b))):
        return _math("arith.remf", 2, jumps=True)(a, b)
    rest = binary("%", a, b)
    return select(_rounds_up(a, b), binary("-", rest, b), rest)


def _ceildiv(a: Operand, b: Operand) -> Any:
    if common_type((a, b)) != INDEX:
        quotient = binary("//", a, b)
        return select(binary("!=", binary("%", a, b), 0), binary("+", quotient, 1), quotient)
    if isinstance(b, int) and b > 0:
        return binary("//", binary("+", a, b - 1), b)
    return negate(binary("//", negate(a), b))


def _divide(a: object, b: object) -> Any:
    floats = is_float(common_type((read_operand(a), read_operand(b))))
    return binary("/", a, b) if floats else widens(_truncdiv)(a, b)


def reinterpret(*both: object, **named: object) -> Value:
    """Old TVM scripts put the value first, and the type after it as a keyword."""
    if len(both) == 1 and "dtype" in named:
        return _reinterpret(value=both[0], **named)
    return _reinterpret(*both, **named)


def _reinterpret(dtype: object, value: object) -> Value:
    """The bits of `value`, read as another type of the same width."""
    name, source = read_value_type(dtype), _settled(value)
    if source.lanes or split_lanes(name)[1]:
        return reinterpret_lanes(name, source)
    if source.dtype == INDEX:
        source = convert(source, f"{'u' * is_unsigned(name)}int{max(bits_of(name), 8)}")
    if name == INDEX or bits_of(name) != bits_of(source.dtype):
        fail(f"cannot reinterpret {source.dtype} as {name}, since their widths differ")
    moves = name != source.dtype and (is_float(name) or is_float(source.dtype))
    return Value(name, "arith.bitcast" if moves else SAME_BITS, (source,))


def if_then_else(cond: object, t: object, f: object) -> Any:
    """`t if cond else f`. Only the chosen side is computed, so the other may be out of bounds."""
    return select(cond, t, f, "scf.if")


def _let(*parts: Any, where: Any = None) -> Any:
    """`Let(var, value, body)`, or `Let(body, where={var: value})`."""
    is_triple = len(parts) == 3
    body, pairs = (parts[2], {parts[0]: parts[1]}) if is_triple else (parts[0], where or parts[-1])
    for variable, value in reversed(pairs.items()):
        if not isinstance(variable, Value) or variable.op not in (KNOWN, SIZE):
            fail(f"T.Let binds a T.Var, but got {describe(variable)}")
        if not isinstance(body, int | float):
            typed = convert(read_operand(value), variable.attributes.get("dtype", variable.dtype))
            inner, operand = _settled(body), conform(typed, variable.dtype)
            body = Value(inner.dtype, LET, (operand, inner), {"var": variable}, lanes=inner.lanes)
    return body


def _thread_invariant(condition: object) -> Any:
    """A promise that all the threads of a block agree on a condition."""
    if not isinstance(value := read_operand(condition), Value):
        return value
    return Value(value.dtype, SAME_BITS, (_settled(value),), {"is_uniform": True})


def _connective(symbol: str) -> Callable[..., Any]:
    return lambda *values: reduce(partial(logical, symbol), values, symbol == "&")


@dataclass(frozen=True)
class AttributeText:
    """An MLIR attribute that has no Python form."""

    text: str

    def parse(self) -> ir.Attribute:
        if not isinstance(self.text, str):
            fail(f"an MLIR attribute is given as text, but got {describe(self.text)}")
        try:
            screen_attribute(self.text)
        except ScriptError as error:
            fail(str(error).partition(": ")[2])
        return ir.Attribute.parse(self.text)


def mlir_op(name: str, dtype: object, /, *operands: object, **attributes: str) -> Value:
    """An op of `arith` or `math`, or a simple one of `vector`, with attributes as MLIR text."""
    if not isinstance(name, str) or not (
        name.startswith(("arith.", "math.", "tir.floor")) or name in PURE_VECTOR_OPS
    ):
        fail(f"T.mlir_op takes an op of arith or math, but got {describe(name)}")
    texts = {key: AttributeText(text) for key, text in attributes.items()}
    element, lanes = split_lanes(read_value_type(dtype))
    return Value(element, name, tuple(map(_settled, operands)), texts, lanes=lanes)


def _operator(symbol: str) -> Callable[[object, object], Any]:
    return lambda a, b: binary(symbol, a, b)


_exp, _sqrt, _pow = _math("math.exp"), _math("math.sqrt"), _math("math.powf", 2)

_OPERATORS = {
    "Add": "+",
    "Sub": "-",
    "Mul": "*",
    "FloorDiv": "//",
    "FloorMod": "%",
    "floordiv": "//",
    "floormod": "%",
    "indexdiv": "//",
    "indexmod": "%",
    "bitwise_and": "&",
    "bitwise_or": "|",
    "bitwise_xor": "^",
    "BitwiseAnd": "&",
    "BitwiseOr": "|",
    "BitwiseXor": "^",
    "LShift": "<<",
    "RShift": ">>",
    "shift_left": "<<",
    "shift_right": ">>",
    "pow": "**",
    "power": "**",
    "EQ": "==",
    "NE": "!=",
    "LT": "<",
    "LE": "<=",
    "GT": ">",
    "GE": ">=",
    "Min": "min",
    "Max": "max",
}
_UNARY = (
    *("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sqrt", "rsqrt", "cbrt", "erf"),
    *("erfc", "sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh", "asinh"),
    *("acosh", "atanh"),
)


def _hypot(x: Value, y: Value) -> Value:
    """Scaling by a power of two keeps the squares in range, and rounds nothing."""
    edge, step = (2.0**500, 2.0**600) if x.dtype == "float64" else (2.0**60, 2.0**90)
    size, one = binary("+", absolute(x), absolute(y)), conform(1.0, x.dtype)
    scale = select(binary("<", size, 1 / edge), conform(step, x.dtype), one)
    scale = select(binary(">", size, edge), conform(1 / step, x.dtype), scale)
    sides, x, y = (x, y), x * scale, y * scale
    # An infinite side outweighs a NaN.
    is_infinite = binary("|", *(binary("==", absolute(side), math.inf) for side in sides))
    length: Value = select(is_infinite, conform(math.inf, x.dtype), _sqrt(x * x + y * y) / scale)
    return length


_TAKING_VALUES: dict[str, Callable[..., Any]] = {
    **{name: _operator(symbol) for name, symbol in _OPERATORS.items()},
    **{name: _math(f"math.{name}") for name in _UNARY},
    **{name: _rounding(f"math.{name}") for name in ("floor", "ceil", "trunc")},
    **{name: _rounding("math.roundeven") for name in ("round", "nearbyint")},
    "atan2": _math("math.atan2", 2),
    "copysign": _math("math.copysign", 2),
    "fma": _math("math.fma", 3),
    "fmod": _math("arith.remf", 2, jumps=True),
    "exp10": _on_floats(lambda x: _pow(10, x)),
    "hypot": _on_floats(in_single(_hypot), 2),
    "sigmoid": _on_floats(in_single(lambda x: binary("/", 1, binary("+", 1, _exp(negate(x)))))),
    "abs": absolute,
    "fabs": absolute,
    "isnan": lambda x: binary("!=", x, x),
    "isinf": lambda x: binary("==", absolute(x), math.inf),
    "isfinite": lambda x: binary("<", absolute(x), math.inf),
    "popcount": _counting("math.ctpop"),
    "clz": _counting("math.ctlz"),
    "min": _extreme("min"),
    "max": _extreme("max"),
    "truncdiv": widens(_truncdiv),
    "truncmod": widens(_truncmod),
    "ceildiv": widens(_ceildiv),
    "Mod": widens(_truncmod),
    "Div": _divide,
    "div": _divide,
    "bitwise_not": invert,
    "BitwiseNot": invert,
    "And": _connective("&"),
    "Or": _connective("|"),
    "all": _connective("&"),
    "any": _connective("|"),
    "Not": lambda x: invert(truth(x)),
    "Select": lambda condition, true_value, false_value: select(condition, true_value, false_value),
    "if_then_else": if_then_else,
    "Let": _let,
    "tvm_thread_invariant": _thread_invariant,
    "likely": lambda condition: condition,
    "target": lambda config, host=None: config,
    "meta_var": lambda value: value,
    "bind": lambda value: value,
    "mlir_attr": AttributeText,
}


def _ignoring_type(function: Callable[..., Any]) -> Callable[..., Any]:
    """Old TVM scripts state the type of every call's result."""
    return lambda *values, dtype=None, **options: function(*values, **options)


FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: _ignoring_type(function) for name, function in _TAKING_VALUES.items()},
    "min_value": _limit(-1),
    "max_value": _limit(1),
    "infinity": infinity,
    "Cast": lambda dtype, value: cast(value, read_value_type(dtype)),
    "cast": lambda value, dtype: cast(value, read_value_type(dtype)),
    "IntImm": lambda dtype, value: cast(value, read_dtype(dtype)),
    "FloatImm": lambda dtype, value: cast(value, read_dtype(dtype)),
    "const": lambda value, dtype=None: (
        value if dtype is None else cast(value, read_value_type(dtype))
    ),
    "reinterpret": reinterpret,
    "mlir_op": mlir_op,
    **VECTOR_FUNCTIONS,
    **MATRIX_FUNCTIONS,
}


def _to_int(x: Any) -> Any:
    x = x.read() if isinstance(x, Readable) else literal_of(x)
    if lanes_of(x):
        fail("int() takes a scalar; cast a vector with T.Cast")
    if not isinstance(x, Value):
        return int(x)
    return convert(x, INDEX) if is_float(x.dtype) else as_exact_index(x)


def _to_float(x: Any) -> Any:
    return _on_floats(lambda value: value)(x) if isinstance(x, Value) else float(x)


def _sum(values: Iterable[Any], *start: Any) -> Any:
    terms = [*start, *values]
    return reduce(partial(binary, "+"), terms) if terms else 0


BUILTINS: dict[str, Callable[..., Any]] = {
    **{name: FUNCTIONS[name] for name in ("min", "max", "abs", "pow")},
    "round": lambda x: FUNCTIONS["round"](x) if isinstance(x, Value) else round(x),
    "sum": _sum,
    "divmod": lambda a, b: (binary("//", a, b), binary("%", a, b)),
    "int": _to_int,
    "float": _to_float,
    "bool": truth,
    "all": lambda values: FUNCTIONS["all"](*values),
    "any": lambda values: FUNCTIONS["any"](*values),
    "zip": lambda *sequences: list(zip(*sequences)),
    "enumerate": lambda values, start=0: list(enumerate(values, start)),
    "reversed": lambda values: list(values)[::-1],
    "len": len,
    "tuple": tuple,
    "list": list,
}
"""Python's own names, made to work on values of the kernel. None has a side effect."""
