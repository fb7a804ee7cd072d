"""TVM's expression for each op that works lane by lane.

TVM leaves undefined much that the dialect defines, so some ops get a guard. Nodes are built
directly, since TVM's operators fold floats as if there were no NaN.
"""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

from mlir import ir
from tvm import tirx

from tirbridge.ir.dtypes import FLOATS, INTEGERS, bits_of, join_lanes, range_of, split_lanes
from tirbridge.ir.structure import name_of

Node = Any
Bounds = Callable[[Node], range]

# For each op: its node, and whether it needs unsigned operands.
_BINARY: dict[str, tuple[Node, bool | None]] = {
    **dict.fromkeys(("arith.addi", "arith.addf"), (tirx.Add, None)),
    **dict.fromkeys(("arith.subi", "arith.subf"), (tirx.Sub, None)),
    **dict.fromkeys(("arith.muli", "arith.mulf"), (tirx.Mul, None)),
    "arith.divf": (tirx.Div, None),
    "arith.andi": (tirx.BitwiseAnd, None),
    "arith.ori": (tirx.BitwiseOr, None),
    "arith.xori": (tirx.BitwiseXor, None),
    **{f"arith.min{sign}i": (tirx.Min, sign == "u") for sign in "su"},
    **{f"arith.max{sign}i": (tirx.Max, sign == "u") for sign in "su"},
}
_DIVISIONS = {
    **dict.fromkeys(("tir.floordiv", "arith.floordivsi"), tirx.FloorDiv),
    "tir.floormod": tirx.FloorMod,
    **dict.fromkeys(("arith.divsi", "arith.divui"), tirx.Div),
    **dict.fromkeys(("arith.remsi", "arith.remui"), tirx.Mod),
}
EXTREMES = {"arith.minimumf": tirx.Min, "arith.maximumf": tirx.Max}
_NUMBER_EXTREMES = {"arith.minnumf": tirx.Min, "arith.maxnumf": tirx.Max}
_EXACT_CALLS = {
    "math.absf": tirx.abs,
    "math.roundeven": tirx.round,
    **{f"math.{name}": getattr(tirx, name) for name in ("floor", "ceil", "trunc", "sqrt")},
}
_CALLS = {
    "math.powf": tirx.pow,
    **dict.fromkeys(
        ("math.fma", "vector.fma"), lambda *xs: tirx.call_intrin(xs[0].ty, "tirx.fma", *xs)
    ),
    **{
        f"math.{name}": getattr(tirx, name)
        for name in (
            *("exp", "exp2", "log", "log2", "log10", "log1p", "rsqrt", "erf", "copysign"),
            *("sin", "cos", "tan", "asin", "acos", "atan", "atan2", "sinh", "cosh", "tanh"),
            *("asinh", "acosh", "atanh"),
        )
    },
}
# TVM has no such op, but C and CUDA both have the function.
_LIBRARY_CALLS = ("math.expm1", "math.cbrt", "math.erfc", "math.round", "arith.remf")
SCALAR_CALLS = (
    *_LIBRARY_CALLS,
    *("math.log1p", "math.rsqrt", "math.erf", "math.ctlz", "math.sinh", "math.cosh"),
    *(f"math.{name}" for name in ("asin", "acos", "atan", "atan2", "asinh", "acosh", "atanh")),
)
"""TVM has these for scalars only."""
_TESTS = {"math.isnan": tirx.isnan, "math.isinf": tirx.isinf, "math.isfinite": tirx.isfinite}
# For each conversion: whether it needs an unsigned operand.
_CASTS: dict[str, bool | None] = {
    **dict.fromkeys(("arith.extsi", "arith.sitofp", "arith.index_cast"), False),
    **dict.fromkeys(("arith.extui", "arith.uitofp", "arith.index_castui"), True),
    **dict.fromkeys(("arith.trunci", "arith.extf", "arith.truncf"), None),
}
_ORDERS = (tirx.LT, tirx.LE, tirx.GT, tirx.GE)
_INTEGER_RELATIONS = (tirx.EQ, tirx.NE, *_ORDERS, *_ORDERS)
_FLOAT_RELATIONS = (tirx.EQ, tirx.GT, tirx.GE, tirx.LT, tirx.LE, tirx.NE)


def type_of(x: Node) -> str:
    return str(x.ty.dtype)


def element_of(x: Node) -> str:
    return split_lanes(type_of(x))[0]


def lanes_of(x: Node) -> int:
    return split_lanes(type_of(x))[1]


def is_unsigned(x: Node) -> bool:
    return type_of(x).startswith("u")


def number_in(x: Node) -> Any:
    """The value of a constant, in all its lanes. None for anything else."""
    x = x.value if isinstance(x, tirx.Broadcast) else x
    return x.value if isinstance(x, tirx.IntImm | tirx.FloatImm) else None


def constant(number: float, dtype: str) -> Node:
    """An integer wraps."""
    element, lanes = split_lanes(dtype)
    if element in FLOATS:
        scalar = tirx.FloatImm(element, float(number))
    else:
        values = range_of(element)
        wrapped = (int(number) - values.start) % (values.stop - values.start) + values.start
        if wrapped >= 2**63:
            scalar = tirx.BitwiseNot(tirx.IntImm(element, 2**64 - 1 - wrapped))
        else:
            scalar = tirx.IntImm(element, wrapped)
    return tirx.Broadcast(scalar, lanes) if lanes else scalar


def cast(x: Node, element: str) -> Node:
    dtype = join_lanes(element, lanes_of(x))
    if type_of(x) == dtype:
        return x
    if isinstance(number_in(x), int) and element in INTEGERS:
        return constant(number_in(x), dtype)
    # TVM's analyzer takes a cast to keep the value, so it would misjudge the sign.
    if element.removeprefix("u") == element_of(x).removeprefix("u"):
        return tirx.reinterpret(dtype, x)
    return tirx.Cast(dtype, x)


def with_sign(x: Node, unsigned: bool | None) -> Node:
    """The same bits. None leaves the sign open."""
    element = element_of(x)
    if unsigned is None or element not in INTEGERS:
        return x
    wanted = "u" * unsigned + element.removeprefix("u")
    if isinstance(x, tirx.Cast) and element_of(x.value) in INTEGERS:
        return cast(x.value, wanted)
    return cast(x, wanted)


def agree(a: Node, b: Node, unsigned: bool | None = None) -> tuple[Node, Node]:
    """Gives both one sign. A constant gives way."""
    if unsigned is None:
        unsigned = is_unsigned(a if number_in(a) is None else b)
    return with_sign(a, unsigned), with_sign(b, unsigned)


def _is_nan(x: Node) -> Node:
    return tirx.isnan(_widened(x))


def _widened(x: Node) -> Node:
    return cast(x, "float32") if element_of(x).startswith(("float16", "bfloat", "float8")) else x


def _may_be_nan(x: Node) -> bool:
    number = number_in(x)
    return number is None or bool(number != number)


def _extreme(node: Node, a: Node, b: Node) -> Node:
    """TVM's min and max give their second operand if either is NaN."""
    if not _may_be_nan(a):
        return node(a, b)
    return tirx.Select(_is_nan(a), a, node(a, b)) if _may_be_nan(b) else node(b, a)


def _compare_floats(predicate: int, a: Node, b: Node, is_same: bool) -> Node:
    """Predicates 1 to 7 are false on NaN, as TVM's are, and 8 to 14 are true on it."""
    if predicate in (0, 15):
        return constant(predicate == 15, join_lanes("bool", lanes_of(a)))
    tests = [_is_nan(x) for x in (a, b)[is_same:] if _may_be_nan(x)]
    if predicate in (7, 14) or (is_same and predicate in (1, 13)):
        either = reduce(tirx.Or, tests or [_is_nan(a)])
        return either if predicate >= 8 else tirx.Not(either)
    ordered = _FLOAT_RELATIONS[(predicate - 1) % 7](a, b)
    return ordered if predicate < 8 else reduce(tirx.Or, tests, ordered)


def _saturate(x: Node, element: str) -> Node:
    x, values = _widened(x), range_of(element)
    source, dtype = type_of(x), join_lanes(element, lanes_of(x))
    low, high = (constant(end, source) for end in (values.start, values.stop))
    below = tirx.Cast(dtype, tirx.Max(x, low))
    saturated = tirx.Select(tirx.GE(x, high), constant(values.stop - 1, dtype), below)
    return tirx.Select(_is_nan(x), constant(0, dtype), saturated)


def _divide(node: Node, a: Node, b: Node, bounds: Bounds) -> Node:
    values, like = bounds(b), partial(constant, dtype=type_of(a))
    traps = [n for n in (0, -1) if n in values and not (n < 0 and is_unsigned(a))]
    if not traps:
        return node(a, b)
    # TVM would hoist a division out of a branch, so this one is safe wherever it runs.
    is_trap = reduce(tirx.Or, [tirx.EQ(b, like(n)) for n in traps])
    result = node(a, tirx.Select(is_trap, like(1), b))
    if node in (tirx.Mod, tirx.FloorMod):
        return result
    return tirx.Mul(result, tirx.Select(is_trap, b, like(1)))


def _shift(name: str, a: Node, b: Node, bounds: Bounds) -> Node:
    a = with_sign(a, None if name == "arith.shli" else name == "arith.shrui")
    node, bits = tirx.LShift if name == "arith.shli" else tirx.RShift, bits_of(element_of(a))
    values, count = bounds(b), with_sign(b, True)
    if values.start >= 0 and values.stop <= bits:
        return node(a, with_sign(b, is_unsigned(a)))
    most = constant(bits - 1, type_of(count))
    shifted = node(a, with_sign(tirx.Min(count, most), is_unsigned(a)))
    if name == "arith.shrsi":
        return shifted
    return tirx.Select(tirx.LE(count, most), shifted, constant(0, type_of(a)))


def _call(name: str, operands: list[Node]) -> Node:
    element = element_of(operands[0])
    if name in _EXACT_CALLS and element != "bfloat16":
        return _EXACT_CALLS[name](*operands)
    operands = list(map(_widened, operands))
    symbol = name.replace("arith.remf", "fmod").removeprefix("math.")
    symbol += "f" * (element != "float64")
    library = partial(tirx.call_pure_extern, element_of(operands[0]), symbol)
    function = _CALLS.get(name) or _EXACT_CALLS.get(name) or library
    if name not in SCALAR_CALLS:
        return cast(function(*operands), element)
    return cast(join(list(map(function, *map(split, operands)))), element)


def split(x: Node) -> list[Node]:
    """The lanes of a vector, or a scalar by itself."""
    if isinstance(x, tirx.Broadcast):
        return [x.value] * lanes_of(x)
    return [tirx.Shuffle([x], [at]) for at in range(lanes_of(x))] or [x]


def join(scalars: list[Node]) -> Node:
    lead = next((x for x in scalars if number_in(x) is None), scalars[0])
    scalars = [with_sign(x, is_unsigned(lead)) for x in scalars]
    return tirx.Shuffle(scalars, list(range(len(scalars)))) if scalars[1:] else scalars[0]


def _as_number(x: Node, unsigned: bool | None) -> Node:
    """TVM has no arithmetic on `bool`. To a signed op, true is -1."""
    if element_of(x) != "bool":
        return with_sign(x, unsigned)
    if unsigned is False:
        return tirx.Sub(constant(0, join_lanes("int8", lanes_of(x))), cast(x, "int8"))
    return cast(x, "uint8")


def _as_truth(x: Node) -> Node:
    return tirx.NE(tirx.BitwiseAnd(x, constant(1, type_of(x))), constant(0, type_of(x)))


def _truncate(x: Node, element: str, bounds: Bounds) -> Node:
    """TVM takes a cast to keep its value, and fails on a constant that does not fit."""
    values, most = bounds(x), 2 ** bits_of(element) - 1
    if number_in(x) is None and not 0 <= values.start < values.stop <= range_of(element).stop:
        x = cast(tirx.BitwiseAnd(x, constant(most, type_of(x))), "u" + element)
    return cast(x, element)


def _convert(name: str, x: Node, element: str, bounds: Bounds) -> Node:
    unsigned = _CASTS[name]
    if element == "bool":
        return _as_truth(x)
    if element in ("int8", "int16") and bits_of(element_of(x)) > bits_of(element):
        return _truncate(x, element, bounds)
    if not (unsigned and element_of(x) == "bool"):
        x = _as_number(x, unsigned)
    if "bfloat16" in (element, element_of(x)):
        x = cast(x, "float32")
    return cast(x, element)


def _logical(name: str, a: Node, b: Node) -> Node:
    if name == "arith.xori":
        if not number_in(b):
            return tirx.NE(cast(a, "int8"), cast(b, "int8"))
        # TVM turns `not x < y` into `y <= x`.
        compares = isinstance(a, _FLOAT_RELATIONS) and element_of(a.a) in FLOATS
        tests = [_is_nan(x) for x in (a.a, a.b) if _may_be_nan(x)] if compares else []
        return reduce(tirx.Or, tests, tirx.Not(a))
    return (tirx.And if name == "arith.andi" else tirx.Or)(a, b)


def _on_integers(op: ir.OpView, operands: list[Node], bounds: Bounds) -> Node | None:
    name = name_of(op)
    if name in _DIVISIONS:
        unsigned = name.endswith("ui") or "is_unsigned" in op.attributes
        a, b = (_as_number(x, unsigned) for x in operands)
        return _divide(_DIVISIONS[name], a, b, bounds)
    if name in ("arith.shli", "arith.shrsi", "arith.shrui"):
        a, b = (_as_number(x, None) for x in operands)
        return _shift(name, a, b, bounds)
    if name in _BINARY:
        node, sign = _BINARY[name]
        a, b = (_as_number(x, sign) for x in operands)
        return node(*agree(a, b))
    if name == "math.absi":
        x = _as_number(operands[0], False)
        return tirx.Max(x, tirx.Sub(constant(0, type_of(x)), x))
    if name == "math.ctpop":
        return tirx.popcount(_as_number(operands[0], True))
    if name == "math.ctlz" and element_of(operands[0]) != "bool":
        x = with_sign(operands[0], True)
        extra = max(32 - bits_of(element_of(x)), 0)
        wide = cast(x, "uint32") if extra else x
        counts = cast(join([tirx.clz(lane) - extra for lane in split(wide)]), element_of(x))
        zero, bits = (constant(n, type_of(x)) for n in (0, bits_of(element_of(x))))
        return tirx.Select(tirx.EQ(x, zero), bits, counts)
    return None


def compute(op: ir.OpView, operands: list[Node], element: str, bounds: Bounds) -> Node | None:
    """`element` is the result's type, as signed. None for an op that TVM cannot express."""
    name, first = name_of(op), operands[0]
    if name == "arith.select":
        return tirx.Select(first, *agree(*operands[1:]))
    if name == "arith.cmpf":
        is_same = op.operands[0] == op.operands[1]
        return _compare_floats(op.attributes["predicate"].value, first, operands[1], is_same)
    if name == "arith.cmpi":
        predicate = op.attributes["predicate"].value
        a, b = (_as_number(x, None if predicate < 2 else predicate >= 6) for x in operands)
        return _INTEGER_RELATIONS[predicate](*agree(a, b))
    if name in _CASTS:
        return _convert(name, first, element, bounds)
    if name in ("arith.fptosi", "arith.fptoui") and element != "bool":
        return _saturate(first, "u" * (name == "arith.fptoui") + element)
    if name == "arith.bitcast":
        return tirx.reinterpret(join_lanes(element, lanes_of(first)), first)
    if name in EXTREMES:
        return _extreme(EXTREMES[name], *operands)
    if name in _NUMBER_EXTREMES:
        return tirx.Select(_is_nan(operands[1]), first, _NUMBER_EXTREMES[name](*operands))
    if name == "arith.negf":
        return tirx.Mul(first, constant(-1, type_of(first)))
    if name in _TESTS:
        return _TESTS[name](_widened(first))
    if name in _CALLS or name in _EXACT_CALLS or name in _LIBRARY_CALLS:
        return _call(name, operands)
    if element == "bool" and name in ("arith.andi", "arith.ori", "arith.xori"):
        return _logical(name, *operands)
    result = _on_integers(op, operands, bounds)
    return _as_truth(result) if result is not None and element == "bool" else result
