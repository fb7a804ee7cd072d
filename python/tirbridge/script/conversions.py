"""Types by name, and converting a value of the script to one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

from tirbridge.ir.dtypes import DTYPES, INTEGERS, bits_of, range_of, split_lanes
from tirbridge.script.diagnostics import at, current_place, fail
from tirbridge.script.expressions import (
    HALVES,
    INDEX,
    KNOWN,
    SAME_BITS,
    SIZE,
    WEAK_FLOAT,
    Hint,
    Operand,
    Value,
    check_lanes,
    common_lanes,
    constant,
    describe,
    fits,
    is_float,
    is_unsigned,
    lanes_of,
    read_operand,
    spread,
    type_of,
)
from tirbridge.script.promotion import outgrows
from tirbridge.script.ranges import CHOICES, DEEPEST, EXTENSIONS, find_range, holds

# The low bits of these depend only on the low bits of their operands.
_MODULAR = (
    *(f"arith.{name}i" for name in ("add", "sub", "mul", "and", "or", "xor")),
    *("vector.broadcast", *CHOICES),
)
# These need their operands whole. Each has its form for unsigned ones.
_ORDERED = {
    **{f"arith.{name}si": f"arith.{name}ui" for name in ("min", "max", "shr")},
    **{name: name for name in ("tir.floordiv", "tir.floormod")},
}


def conform(value: Operand, dtype: str) -> Value:
    """`convert`, to a type whose lanes count too."""
    element, lanes = split_lanes(dtype)
    if lanes_of(value) not in (0, lanes) and isinstance(value, Value):
        return spread(value, lanes)
    return spread(convert(value, element), lanes)


@dataclass(frozen=True)
class DType(Hint):
    """Such as `T.float32`: an annotation, a cast, and with no argument a symbolic size."""

    name: str

    def __call__(self, value: object = None, *, is_size_var: bool = False) -> Value:
        if value is not None:
            return cast(value, self.name)
        if is_float(self.name) or self.name == "bool" or split_lanes(self.name)[1]:
            fail(f"T.{self.name}() needs a value; only an integer type declares a size")
        return Value(INDEX, SIZE, attributes={"dtype": self.name})


def read_dtype(value: object) -> str:
    """The name of a type that is given as a string, as `T.float32`, or as NumPy's."""
    name = value if isinstance(value, str) else getattr(value, "name", None)
    name = getattr(value, "__name__", name) if isinstance(value, type) else name
    if not isinstance(name, str) or (name not in DTYPES and name != INDEX):
        fail(f"{describe(name or value)} is not a type; the types are {', '.join(DTYPES)}")
    return name


def read_value_type(value: object) -> str:
    """As `read_dtype`, but it may be a vector's."""
    name = value.name if isinstance(value, DType) else value
    if isinstance(name, str) and (lanes := split_lanes(name)[1]):
        check_lanes(lanes)
        return name
    return read_dtype(value)


def weak(dtype: str, values: Sequence[Operand], build: Callable[[str], Value]) -> Value:
    """A value that `build` makes in whichever type it meets."""
    place = current_place()

    @cache
    def retype(met: str) -> Value:
        with at(place):
            return build(met)

    if dtype == WEAK_FLOAT:
        operands = tuple(value for value in values if isinstance(value, Value))
        result = Value(dtype, operands=operands, lanes=common_lanes(values))
        result.has_index = all(each.dtype not in HALVES for each in operands) and any(
            outgrows("float16", each) for each in operands
        )
    else:
        result = build(dtype)
    result.retype = retype
    return result


def loosen(held: Value, has_index: bool = True) -> Value:
    """A local that holds only literals, or arithmetic on floats, gives way as they would."""
    dtype = WEAK_FLOAT if is_float(held.dtype) else INDEX

    def build(met: str) -> Value:
        if dtype == met == INDEX:
            return Value(INDEX, SAME_BITS, (held,), span=held.span)
        for end in (held.span[0], held.span[-1]) if held.span else ():
            if not fits(end, met):
                fail(f"{end} does not fit in {met}")
        return convert(held, met)

    result = weak(dtype, (held,), build)
    result.has_index = has_index and dtype == WEAK_FLOAT
    return result


def compute(
    build: Callable[..., Value], values: Sequence[Operand], dtype: str, jumps: bool = False
) -> Value:
    """`build`, on `values` converted to `dtype`.

    Where the result `jumps`, as that of `floor` does, weak values are as exact as Python's floats.
    """

    def build_in(met: str) -> Value:
        inner = "float64" if jumps and dtype == WEAK_FLOAT else met
        result = build(*(convert(value, inner) for value in values))
        return result if inner == met else convert(result, met)

    return weak(dtype, values, build_in) if dtype == WEAK_FLOAT else build_in(dtype)


def convert(value: Operand, dtype: str) -> Value:
    if not isinstance(value, Value):
        return constant(value, dtype)
    source = value.dtype
    if source == dtype:
        return value
    if dtype == "bool" and value.as_bool is not None:
        return spread(convert(value.as_bool, dtype), value.lanes)
    if source == WEAK_FLOAT and value.retype:
        # A 16-bit float cannot even hold most loop variables.
        is_single = dtype in ("float32", *HALVES)
        return convert(value.retype("float32" if is_single else "float64"), dtype)
    if value.retype and dtype != "bool":
        return value.retype(dtype)
    if value.is_widened and dtype in INTEGERS and bits_of(dtype) < 64:
        return _narrow(value, dtype, {}, DEEPEST)
    if value.is_widened and dtype != INDEX and holds("int32", find_range(value)):
        return convert(convert(value, "int32"), dtype)
    if dtype == "bool":
        op, not_equal = ("arith.cmpf", 13) if is_float(source) else ("arith.cmpi", 1)
        return Value(dtype, op, (value, constant(0, source)), {"predicate": not_equal})
    if INDEX in (source, dtype) and (is_float(source) or is_float(dtype)):
        return convert(convert(value, "int64"), dtype)
    if source in HALVES and dtype in HALVES:
        return convert(convert(value, "float32"), dtype)
    return Value(dtype, conversion_op(source, dtype), (value,))


def _narrow(value: Value, dtype: str, done: dict[tuple[int, str], Value], depth: int) -> Value:
    """The low bits of an `int64`, computed in `dtype` where that gives the same.

    So `B[v] += v * A[v]` stays a sum in the type of `B`, which schedules know as a reduction.
    """
    if (key := (id(value), dtype)) in done:
        return done[key]
    op, kept = value.op, int(value.op in CHOICES)

    def again(kind: str, name: str = op, **attributes: bool) -> Value:
        rest = (_narrow(each, kind, done, depth - 1) for each in value.operands[kept:])
        operands = (*value.operands[:kept], *rest)
        return convert(
            Value(kind, name, operands, attributes, value.place, lanes=value.lanes), dtype
        )

    def fit(kind: str, *parts: Value) -> bool:
        return all(holds(kind, find_range(part)) for part in parts)

    signed, whole = dtype.lstrip("u"), range_of(dtype)
    if isinstance(number := value.attributes.get("value"), int) and fits(number, "int64"):
        result = constant((number - whole.start) % (whole.stop - whole.start) + whole.start, dtype)
    elif op in EXTENSIONS and not value.operands[0].retype:
        result = convert(value.operands[0], dtype)
    elif depth and (op in _MODULAR or (op == "arith.shli" and fit(signed, value.operands[1]))):
        result = again(dtype)
    elif depth and op in _ORDERED and fit(signed, value, *value.operands):
        result = again(signed)
    elif depth and op in _ORDERED and fit("u" + signed, value, *value.operands):
        result = again("u" + signed, _ORDERED[op], **{"is_unsigned": True} if "tir" in op else {})
    else:
        result = Value(dtype, "arith.trunci", (value,))
    done[key] = result
    return result


def conversion_op(source: str, dtype: str) -> str:
    sign = "ui" if is_unsigned(source) else "si"
    if INDEX in (source, dtype):
        return "arith.index_castui" if is_unsigned(source) else "arith.index_cast"
    if is_float(source) and is_float(dtype):
        return "arith.extf" if bits_of(dtype) > bits_of(source) else "arith.truncf"
    if is_float(source):
        return "arith.fptoui" if is_unsigned(dtype) else "arith.fptosi"
    if is_float(dtype):
        return f"arith.{sign}tofp"
    if bits_of(source) == bits_of(dtype):
        return SAME_BITS
    return f"arith.ext{sign}" if bits_of(dtype) > bits_of(source) else "arith.trunci"


def cast(value: object, dtype: str) -> Value:
    """A conversion that the script spells out. A scalar type converts each lane of a vector."""
    element, lanes = split_lanes(dtype)
    if lanes:
        return spread(cast(value, element), lanes)
    if is_float(dtype) and isinstance(value, str) and value.lstrip("+-") in ("inf", "nan"):
        value = float(value)
    operand = read_operand(value)
    result = convert(operand, dtype)
    if not isinstance(operand, Value) and not fits(result.attributes["value"], dtype):
        fail(f"{describe(operand)} does not fit in {dtype}")
    if result.lanes:
        return result if dtype != INDEX else fail("the lanes of a vector cannot be indices")
    source = type_of(operand)
    is_plain = source == INDEX and (dtype != "int32" or _suits_int32(operand))
    keeps_value = is_plain or (dtype, source) == ("int64", "int32")
    if keeps_value and dtype in ("int32", "int64") and result.wide is None:
        result.wide = as_exact_index(operand)
    return result


def _suits_int32(index: Operand) -> bool:
    """A variable or a size is taken to. Arithmetic may be cast so as to wrap, as in a hash."""
    if not isinstance(index, Value) or index.op in (KNOWN, SIZE):
        return True
    return holds("int32", find_range(index))


def as_index(value: object) -> Value | int:
    """`value` as a subscript or a bound."""
    operand = read_operand(value)
    if is_float(type_of(operand)) or lanes_of(operand):
        fail(f"expected an integer, but got {describe(operand)}")
    if not isinstance(operand, Value):
        return int(operand)
    return convert(operand, INDEX) if operand.wide is None else operand.wide


def as_exact_index(value: Operand) -> Value | int:
    """As `as_index`, but narrow and unsigned arithmetic wraps first."""
    return convert(value, INDEX) if isinstance(value, Value) and value.may_wrap else as_index(value)
