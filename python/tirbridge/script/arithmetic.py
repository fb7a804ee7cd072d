"""The operators of the script, and the choice between two values."""

import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce, wraps
from typing import Any

from tirbridge.script.conversions import (
    as_exact_index,
    as_index,
    cast,
    compute,
    convert,
    read_value_type,
    weak,
)
from tirbridge.script.diagnostics import fail
from tirbridge.script.expressions import (
    HALVES,
    INDEX,
    WEAK_FLOAT,
    Index,
    Operand,
    Readable,
    TypedInt,
    Value,
    common_lanes,
    constant,
    fits,
    is_float,
    is_unsigned,
    lanes_of,
    read_operand,
    same,
    type_of,
)
from tirbridge.script.promotion import common_type, promote

# The op for signed integers, unsigned integers and floats.
_OPS = {
    "+": ("arith.addi", "arith.addi", "arith.addf"),
    "-": ("arith.subi", "arith.subi", "arith.subf"),
    "*": ("arith.muli", "arith.muli", "arith.mulf"),
    "/": (None, None, "arith.divf"),
    "//": ("tir.floordiv", "tir.floordiv", None),
    "%": ("tir.floormod", "tir.floormod", None),
    "&": ("arith.andi", "arith.andi", None),
    "|": ("arith.ori", "arith.ori", None),
    "^": ("arith.xori", "arith.xori", None),
    "<<": ("arith.shli", "arith.shli", None),
    ">>": ("arith.shrsi", "arith.shrui", None),
    "min": ("arith.minsi", "arith.minui", "arith.minimumf"),
    "max": ("arith.maxsi", "arith.maxui", "arith.maximumf"),
}
# Likewise, the number of the predicate.
_PREDICATES = {
    "==": (0, 0, 1),
    "!=": (1, 1, 13),
    "<": (2, 6, 4),
    "<=": (3, 7, 5),
    ">": (4, 8, 2),
    ">=": (5, 9, 3),
}
_METHODS = {
    "+": "add",
    "-": "sub",
    "*": "mul",
    "/": "truediv",
    "//": "floordiv",
    "%": "mod",
    "**": "pow",
    "&": "and",
    "|": "or",
    "^": "xor",
    "<<": "lshift",
    ">>": "rshift",
    "==": "eq",
    "!=": "ne",
    "<": "lt",
    "<=": "le",
    ">": "gt",
    ">=": "ge",
}
_WIDENED = ("+", "-", "*", "//", "%", "min", "max")
_MOST_BITS = 4096


def _column(dtype: str) -> int:
    return 2 if is_float(dtype) else int(is_unsigned(dtype))


def _widen(
    result: Operand, values: tuple[Operand, ...], again: Callable[..., Any] | None, is_modular: bool
) -> Any:
    """Give integer arithmetic the form that it takes in a subscript, which `again` builds."""
    if not isinstance(result, Value) or is_float(result.dtype) or result.dtype in (INDEX, "bool"):
        return result
    parts = [value for value in values if isinstance(value, Value)]
    result.is_widened = result.dtype == "int64" and (
        any(part.is_widened for part in parts) or all(part.dtype != "int64" for part in parts)
    )
    if result.lanes or again is None:
        return result
    # A hash relies on wrapping, as does arithmetic between two narrow or unsigned values.
    if not is_modular and any(part.dtype in ("uint32", "uint64") for part in parts):
        return result
    is_signed = result.dtype in ("int32", "int64")
    if is_signed or INDEX in map(type_of, values):
        result.wide = again(*map(as_index, values))
        result.has_index = any(map(_has_index, values))
        result.may_wrap = not is_signed or any(part.may_wrap for part in parts)
    return result


def _has_index(value: Operand) -> bool:
    return isinstance(value, Value) and (value.dtype == INDEX or value.has_index)


def widens(function: Callable[[Operand, Operand], Operand]) -> Callable[[object, object], Operand]:
    """Let a function of two integers work on indices in a subscript."""

    @wraps(function)
    def widened(a: object, b: object) -> Any:
        values = read_operand(a), read_operand(b)
        return _widen(function(*values), values, function, False)

    return widened


def _fold(symbol: str, a: Any, b: Any) -> Any:
    integers = isinstance(a, int) and isinstance(b, int)
    if symbol in ("min", "max"):
        return a if a != a else b if b != b else min(a, b) if symbol == "min" else max(a, b)
    if integers and symbol in ("//", "%") and b == 0:
        return 0
    grows = integers and symbol in ("**", "<<") and b > _MOST_BITS
    try:
        result = None if grows else getattr(operator, f"__{_METHODS[symbol]}__")(a, b)
    except (ArithmeticError, TypeError, ValueError) as error:
        fail(f"cannot compute this constant: {error.args[-1]}")
    if grows or (isinstance(result, int) and result.bit_length() > _MOST_BITS):
        fail("this constant is too large")
    types = [side.dtype for side in (a, b) if isinstance(side, TypedInt)]
    if types and type(result) is int:
        return TypedInt.of(result, reduce(promote, types))
    return read_operand(result)


def binary(symbol: str, left: object, right: object) -> Any:
    """A binary operator, `min` or `max`. Literals give a literal."""
    values = a, b = read_operand(left), read_operand(right)
    if not isinstance(a, Value) and not isinstance(b, Value):
        return _fold(symbol, a, b)
    if symbol in _PREDICATES:
        return _compare(symbol, a, b)
    dtype = common_type(values)
    if dtype == "bool" and symbol in ("min", "max"):
        symbol = "&" if symbol == "min" else "|"
    counts = dtype == "bool" or (dtype == INDEX and not any(map(_has_index, values)))
    if counts and (dtype, symbol) not in (("bool", "&"), ("bool", "|"), ("bool", "^")):
        dtype = "int64" if dtype == INDEX and not common_lanes(values) else "int32"
    if symbol == "**":
        return _power(a, b, dtype)
    if is_float(dtype) and symbol in ("//", "%"):
        formula = _float_quotient if symbol == "//" else _float_remainder
        return compute(in_single(formula), values, dtype, jumps=True)
    op = _OPS[symbol][_column(dtype)]
    if op is None and symbol == "/":
        fail("`/` on integers is ambiguous; write `//`, or cast one side to a float type")
    if op is None:
        fail(f"`{symbol}` needs integers, but got a float")
    attributes = {"is_unsigned": True} if op.startswith("tir.") and is_unsigned(dtype) else {}
    result = compute(lambda x, y: Value(x.dtype, op, (x, y), attributes), values, dtype)
    if symbol == "+" and dtype in ("int32", "int64"):
        for vector, shift in (values, values[::-1]):
            if isinstance(vector, Value) and vector.ramp and not lanes_of(shift):
                result.ramp = binary("+", vector.ramp[0], as_index(shift)), vector.ramp[1]
    again = partial(binary, symbol) if symbol in _WIDENED else None
    return _widen(result, values, again, symbol in ("+", "-", "*"))


def _compare(symbol: str, a: Operand, b: Operand) -> Any:
    dtype = common_type((a, b))
    if dtype == "uint64":
        # No type holds both sides, so a negative one decides alone.
        for signed, outcome in ((a, _fold(symbol, -1, 0)), (b, _fold(symbol, 0, -1))):
            if isinstance(signed, Value) and not is_unsigned(signed.dtype):
                exact = _compare(symbol, convert(a, dtype), convert(b, dtype))
                return select(binary("<", signed, 0), outcome, exact)
    elif dtype == WEAK_FLOAT:
        dtype = "float64"
    elif not is_float(dtype) and any(
        _has_index(side) if isinstance(side, Value) else not fits(side, dtype) for side in (a, b)
    ):
        a, b = (side if lanes_of(side) else as_exact_index(side) for side in (a, b))
        dtype = "int64" if common_lanes((a, b)) else INDEX
    op = "arith.cmpf" if is_float(dtype) else "arith.cmpi"
    predicate = _PREDICATES[symbol][_column(dtype)]
    return Value("bool", op, (convert(a, dtype), convert(b, dtype)), {"predicate": predicate})


def _power(base: Operand, exponent: Operand, dtype: str) -> Value:
    if is_float(dtype) and (isinstance(exponent, Value) or exponent != 2):
        return compute(
            lambda *both: Value(both[0].dtype, "math.powf", both), (base, exponent), dtype
        )
    if isinstance(exponent, Value) or not 0 <= exponent <= 64:
        fail("an integer power needs a constant exponent from 0 to 64")

    def multiply(factor: Value) -> Value:
        factors = [factor] * int(exponent) or [constant(1, factor.dtype)]
        return reduce(partial(binary, "*"), factors)

    return compute(multiply, (base,), dtype)


def in_single(build: Callable[..., Value]) -> Callable[..., Value]:
    """For a formula whose steps would overflow or round too much in 16 bits."""

    def through(*values: Value) -> Value:
        dtype = values[0].dtype
        inner = "float32" if dtype in HALVES else dtype
        return convert(build(*(convert(value, inner) for value in values)), dtype)

    return through


def _truncated_remainder(a: Any, b: Any) -> tuple[Any, Any]:
    """The exact remainder with the sign of `a`, and whether that is not the sign of `b`."""
    rest: Any = Value(a.dtype, "arith.remf", (a, b))
    return rest, (rest != 0) & ((rest < 0) ^ (b < 0))


def _float_quotient(a: Any, b: Any) -> Any:
    """`a / b` may round up to a whole number, so this divides what the remainder leaves."""
    (rest, crosses), rough = _truncated_remainder(a, b), a / b
    near = (a - rest) / b
    near = select(crosses, near - 1, near)
    whole: Any = Value(a.dtype, "math.floor", (near,))
    whole = select(near - whole > 0.5, whole + 1, whole)
    return select(b == 0, rough, Value(a.dtype, "math.copysign", (whole, rough)))


def _float_remainder(a: Any, b: Any) -> Any:
    rest, crosses = _truncated_remainder(a, b)
    return Value(a.dtype, "math.copysign", (select(crosses, rest + b, rest), b))


def truth(value: object) -> Value | bool:
    operand = read_operand(value)
    return convert(operand, "bool") if isinstance(operand, Value) else bool(operand)


def negate(value: object) -> Any:
    operand = read_operand(value)
    if not isinstance(operand, Value):
        return -operand if isinstance(operand, float) else _fold("-", 0, operand)
    if is_float(operand.dtype):
        return compute(lambda x: Value(x.dtype, "arith.negf", (x,)), (operand,), operand.dtype)
    return binary("-", 0, operand)


def invert(value: object) -> Any:
    operand = read_operand(value)
    dtype = type_of(operand)
    if is_float(dtype):
        fail("`~` needs an integer, but got a float")
    if dtype == "bool":
        return binary("^", operand, True)
    dtype = operand.dtype if isinstance(operand, TypedInt) else dtype
    return binary("^", operand, 2 ** int(dtype[4:]) - 1 if is_unsigned(dtype) else -1)


def logical(symbol: str, left: object, right: object) -> Any:
    """`and` for `&`, and `or` for `|`. The right side loads only if it has to."""
    a, b = truth(left), truth(right)
    if not isinstance(a, Value):
        return b if a == (symbol == "&") else a
    if not isinstance(b, Value):
        return a if b == (symbol == "&") else b
    if not b.loads or a.lanes:
        return binary(symbol, a, b)
    return select(a, b, False, "scf.if") if symbol == "&" else select(a, True, b, "scf.if")


def either(symbol: str, left: object, right: object) -> Any:
    """As `logical`, but it gives one of its operands, as Python's `and` and `or` do."""
    a, b = read_operand(left), read_operand(right)
    if type_of(a) == type_of(b) == "bool":
        return logical(symbol, a, b)
    is_lazy = isinstance(b, Value) and b.loads and not lanes_of(a)
    sides = (b, a) if symbol == "&" else (a, b)
    result = select(a, *sides, "scf.if" if is_lazy else "arith.select")
    result.as_bool = logical(symbol, a, b)
    return result


def select(condition: object, yes: object, no: object, op: str = "arith.select") -> Any:
    """One of two values. With `scf.if` for `op`, the other is not computed."""
    test = truth(condition)
    values = read_operand(yes), read_operand(no)
    dtype = common_type(values)
    if not isinstance(test, Value):
        chosen = values[not test]
        typed = any(isinstance(value, Value) and value.dtype == dtype for value in values)
        return convert(chosen, dtype) if typed and dtype not in (INDEX, WEAK_FLOAT) else chosen
    if test.lanes and op == "scf.if":
        fail("each lane would need its own branch; T.Select chooses lane by lane")
    if test.lanes and dtype == INDEX:
        dtype = "int32"

    def build(met: str) -> Value:
        return Value(met, op, (test, *(convert(value, met) for value in values)))

    literals = all(not isinstance(value, Value) or value.retype for value in values)
    if dtype == WEAK_FLOAT or (dtype == INDEX and literals):
        return weak(dtype, (test, *values), build)
    return _widen(build(dtype), values, lambda a, b: select(test, a, b, op), True)


def absolute(value: object) -> Any:
    operand = read_operand(value)
    if not isinstance(operand, Value):
        return abs(operand)
    if is_float(operand.dtype):
        return compute(lambda x: Value(x.dtype, "math.absf", (x,)), (operand,), operand.dtype)
    return operand if is_unsigned(operand.dtype) else binary("max", operand, negate(operand))


def plus(a: Index, b: Index) -> Any:
    return b if same(a, 0) else a if same(b, 0) else binary("+", a, b)


def times(a: Index, b: Index) -> Any:
    if same(a, 0) or same(b, 0):
        return 0
    return b if same(a, 1) else a if same(b, 1) else binary("*", a, b)


def dense_strides(shape: Sequence[Index]) -> list[Index]:
    return [reduce(times, shape[axis + 1 :], 1) for axis in range(len(shape))]


def _add_operators() -> None:
    """These serve Python functions that a script calls with its values."""
    methods: dict[str, Any] = {"neg": negate, "invert": invert, "abs": absolute, "pos": lambda x: x}
    for symbol, name in _METHODS.items():
        methods[name] = lambda a, b, symbol=symbol: binary(symbol, a, b)
        if symbol not in _PREDICATES:
            methods["r" + name] = lambda a, b, symbol=symbol: binary(symbol, b, a)
    methods = {f"__{name}__": method for name, method in methods.items()}
    methods["astype"] = lambda value, dtype: cast(value, read_value_type(dtype))
    for name, method in methods.items():
        for kind in (Value, Readable):
            setattr(kind, name, method)


_add_operators()
