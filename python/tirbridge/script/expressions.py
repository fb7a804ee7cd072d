"""Values of the script, and their types.

A statement's expression becomes ops only once the whole statement is read. Until then a literal
has not met its type, and a load may still turn out to lie in a lazy branch.
"""

import inspect
import math
import numbers
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache, reduce
from typing import Any, NoReturn

from tirbridge.errors import ScriptError
from tirbridge.ir.dtypes import (
    DTYPES,
    FLOATS,
    INTEGERS,
    MOST_LANES,
    bits_of,
    join_lanes,
    range_of,
    split_lanes,
)
from tirbridge.ir.locations import Place, point_at
from tirbridge.script.ranges import CHOICES, DEEPEST, EXTENSIONS, find_range, holds

INDEX = "index"
"""The type of loop variables and sizes, and of integer literals, which give way to any other."""
WEAK_INT = "int"
"""The type of a local that holds only integer literals. No expression has it."""
WEAK_FLOAT = "float"
"""The type of float literals and of what is computed from them. It gives way to any float type."""
HALVES = ("float16", "bfloat16")

# The operations that MLIR has no op for.
KNOWN, SIZE, SAME_BITS = "known", "size", "same bits"

# The least magnitude that rounds to infinity.
_OVERFLOW = {
    "float16": 2**16 - 2**4,
    "bfloat16": 2**128 - 2**119,
    "float32": 2**128 - 2**103,
    "float64": 2**1024 - 2**970,
}
_SIGNIFICANT_BITS = {"float16": 11, "bfloat16": 8}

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

_place: ContextVar[Place | None] = ContextVar("place", default=None)


@contextmanager
def at(place: Place | None) -> Iterator[None]:
    """Give `place` to the expressions and errors that arise inside."""
    token = _place.set(place)
    try:
        yield
    finally:
        _place.reset(token)


def current_place() -> Place | None:
    return _place.get()


def fail(cause: str, place: Place | None = None) -> NoReturn:
    raise ScriptError(point_at(place or _place.get() or _find_caller(), cause)) from None


def _find_caller() -> Place | None:
    frame = inspect.currentframe()
    while frame and os.path.dirname(frame.f_code.co_filename) == os.path.dirname(__file__):
        frame = frame.f_back
    # A bridge builds with these functions too, and its source is not the user's.
    if frame and frame.f_globals.get("__name__", "").startswith("tirbridge.bridges."):
        return None
    return Place(frame.f_code.co_filename, frame.f_lineno, 1) if frame else None


@dataclass(eq=False, repr=False, slots=True)
class Expr:
    """A value that is known only when the kernel runs. `arithmetic` gives it its operators."""

    dtype: str
    """For a vector, the type of a lane."""
    op: str = KNOWN
    """The MLIR op that computes it. The emitter holds the value of a `KNOWN` or a `SIZE`."""
    operands: tuple["Expr", ...] = ()
    attributes: dict[str, Any] = field(default_factory=dict)
    place: Place | None = field(default_factory=current_place)
    loads: bool = False
    wide: "Expr | int | None" = None
    """The same arithmetic on indices, for use in a subscript or a bound."""
    may_wrap: bool = False
    """Whether `wide` skips the wrapping of a narrow or an unsigned type."""
    has_index: bool = False
    """Whether it comes from a loop variable or a size, or if weak, from any integer as wide."""
    is_widened: bool = False
    """Whether it is an `int64` only so as to lose no value. Fewer bits may do for a use."""
    span: range | None = None
    """What `find_range` has found."""
    as_bool: "Expr | bool | None" = None
    """The truth of an `and` or an `or` of numbers, in a form that the analysis can read."""
    retype: "Callable[[str], Expr] | None" = None
    """Builds a weak value again in the type that it meets."""
    domain: "tuple[Expr | int, Expr | int] | None" = None
    """The minimum and extent of a loop variable or an iterator."""
    lanes: int = -1
    """0 for a scalar. If none are given, the op works lane by lane and broadcasts its scalars."""
    ramp: "tuple[Expr | int, Expr | int] | None" = None
    """The first index and the step, for a vector of evenly spaced indices."""

    # Makes NumPy's scalars leave an operator to the reflected method.
    __array_ufunc__ = None

    def __post_init__(self) -> None:
        self.loads = self.loads or any(operand.loads for operand in self.operands)
        if self.lanes < 0:
            self.lanes = common_lanes(self.operands)
            if self.lanes:
                # One condition can choose between two whole vectors.
                kept = int(self.op in ("arith.select", "scf.if"))
                rest = (spread(operand, self.lanes) for operand in self.operands[kept:])
                self.operands = (*self.operands[:kept], *rest)

    def __bool__(self) -> bool:
        fail("Python cannot branch on a value of the kernel; use T.if_then_else")

    def __repr__(self) -> str:
        return f"<{full_type(self)} value>"

    def astype(self, dtype: object) -> "Expr":
        return cast(self, read_value_type(dtype))


class Readable:
    """Something that stands for a value where one is needed, as a slice of a buffer does."""

    def read(self) -> Expr:
        raise NotImplementedError

    def astype(self, dtype: object) -> Expr:
        return self.read().astype(dtype)


class TypedInt(int):
    """A NumPy integer. It is a constant, but unlike a literal it does not give way."""

    dtype: str

    @staticmethod
    def of(number: int, dtype: str) -> int:
        if not fits(number, dtype):
            return number
        typed = TypedInt(number)
        typed.dtype = dtype
        return typed


Operand = Expr | int | float


def lanes_of(value: object) -> int:
    return value.lanes if isinstance(value, Expr) else 0


def check_lanes(count: int) -> int:
    if not 1 <= count <= MOST_LANES:
        fail(f"a vector has from 1 to {MOST_LANES} lanes, but this has {describe(count)}")
    return count


def _meet(first: int, second: int) -> int:
    if first and second and first != second:
        fail(f"a vector of {first} lanes meets one of {second}")
    return first or second


def common_lanes(values: Iterable[object]) -> int:
    return reduce(_meet, map(lanes_of, values), 0)


def full_type(value: Operand) -> str:
    """With the lanes, as in `int8x64`."""
    return join_lanes(
        settle(type_of(value)) if lanes_of(value) else type_of(value), lanes_of(value)
    )


def local_type(value: Operand) -> str:
    """As `full_type`, but it tells an integer literal from a loop variable."""
    return WEAK_INT if type_of(value) == INDEX and not is_position(value) else full_type(value)


def merge_types(first: str, second: str) -> str:
    """The `local_type` of a name that has a value of either."""
    (a, a_lanes), (b, b_lanes) = split_lanes(first), split_lanes(second)
    if WEAK_INT in (a, b):
        dtype = b if a == WEAK_INT else a
        dtype = dtype if dtype != "bool" else "int32" if a_lanes or b_lanes else WEAK_INT
    else:
        dtype = common_type([Expr(a), Expr(b)])
        dtype = "float32" if dtype == WEAK_FLOAT and {a, b} & {*HALVES} else dtype
    return join_lanes(dtype, _meet(a_lanes, b_lanes))


def spread(value: Expr, lanes: int) -> Expr:
    """`value` with that many lanes. A scalar is broadcast."""
    if value.lanes == lanes:
        return value
    if value.lanes:
        wanted = f"{lanes} lanes" if lanes else "a scalar"
        fail(f"expected {wanted}, but got {describe(value)}")
    return Expr(value.dtype, "vector.broadcast", (value,), lanes=lanes)


def conform(value: Operand, dtype: str) -> Expr:
    """`convert`, to a type whose lanes count too."""
    element, lanes = split_lanes(dtype)
    if lanes_of(value) not in (0, lanes) and isinstance(value, Expr):
        return spread(value, lanes)
    return spread(convert(value, element), lanes)


@dataclass(frozen=True)
class DType:
    """Such as `T.float32`: an annotation, a cast, and with no argument a symbolic size."""

    name: str

    def __call__(self, value: object = None, *, is_size_var: bool = False) -> Expr:
        if value is not None:
            return cast(value, self.name)
        if is_float(self.name) or self.name == "bool" or split_lanes(self.name)[1]:
            fail(f"T.{self.name}() needs a value; only an integer type declares a size")
        return Expr(INDEX, SIZE)


def describe(value: object) -> str:
    if isinstance(value, Expr):
        return f"a value of type {full_type(value)}"
    if value is None or isinstance(value, int | float | str):
        return f"{value!r:.60}"
    return f"a {type(value).__name__}"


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


def plain(value: Any) -> Any:
    """A NumPy scalar as a Python number. Anything else as it is."""
    if type(value) in (Expr, int, float, bool, TypedInt):
        return value
    if isinstance(value, numbers.Integral):
        dtype = str(getattr(value, "dtype", ""))
        return TypedInt.of(int(value), dtype) if dtype in INTEGERS else int(value)
    if getattr(value, "shape", None) == () and not isinstance(value, type):
        return value.item() if hasattr(value, "item") else value
    return float(value) if isinstance(value, numbers.Real) else value


def read_operand(value: object) -> Operand:
    value = value.read() if isinstance(value, Readable) else plain(value)
    if not isinstance(value, Expr | int | float):
        fail(f"expected a number, but got {describe(value)}")
    return value


def type_of(value: Operand) -> str:
    if isinstance(value, Expr):
        return value.dtype
    return "bool" if isinstance(value, bool) else INDEX if isinstance(value, int) else WEAK_FLOAT


def is_float(dtype: str) -> bool:
    return dtype in FLOATS or dtype == WEAK_FLOAT


def is_unsigned(dtype: str) -> bool:
    return dtype.startswith("u") or dtype == "bool"


def promote(first: str, second: str) -> str:
    """The type in which values of two types meet."""
    if first == second:
        return first
    for weakest in ("bool", INDEX):
        if weakest in (first, second):
            return second if first == weakest else first
    if is_float(first) != is_float(second):
        return first if is_float(first) else second
    if WEAK_FLOAT in (first, second):
        return second if first == WEAK_FLOAT else first
    broad = max(first, second, key=bits_of)
    if is_float(first):
        return "float32" if broad in HALVES else broad
    if is_unsigned(first) == is_unsigned(second):
        return broad
    unsigned, signed = (first, second) if is_unsigned(first) else (second, first)
    if unsigned == "uint64":
        return unsigned
    return f"int{max(2 * bits_of(unsigned), bits_of(signed))}"


def is_position(value: object) -> bool:
    """Whether it is a loop variable, a size or arithmetic on those, rather than a literal."""
    return isinstance(value, Expr) and value.dtype == INDEX and not value.retype


def _outgrows(half: str, value: Operand) -> bool:
    """Whether it is an integer that a 16-bit float may not hold, or is computed from one."""
    if isinstance(value, int):
        digits = (abs(value) // (value & -value or 1)).bit_length()
        return digits > _SIGNIFICANT_BITS[half] or not fits(value, half)
    if not isinstance(value, Expr):
        return False
    if value.dtype in INTEGERS:
        return bits_of(value.dtype) > 8
    return is_position(value) or (value.dtype == WEAK_FLOAT and value.has_index)


def common_type(values: Sequence[Operand]) -> str:
    """The type in which `values` meet."""
    dtype = reduce(promote, map(type_of, values))
    if dtype in HALVES and any(_outgrows(dtype, value) for value in values):
        return WEAK_FLOAT
    for value in values if dtype in INTEGERS else ():
        if is_position(value) or isinstance(value, TypedInt):
            dtype = promote(dtype, value.dtype if isinstance(value, TypedInt) else "int64")
    return dtype


def settle(dtype: str) -> str:
    """The type of a value that meets no other."""
    return "float32" if dtype == WEAK_FLOAT else dtype


def fits(number: int | float, dtype: str) -> bool:
    if is_float(dtype):
        return not _OVERFLOW[dtype] <= abs(number) < math.inf
    return isinstance(number, int) and int(number) in range_of(dtype)


def constant(number: int | float, dtype: str) -> Expr:
    """The emitter checks the range, since a subscript may use only the wide form."""
    if dtype == "bool" and number in (0, 1):
        number = bool(number)
    elif not is_float(dtype) and (isinstance(number, int) or math.isfinite(number)):
        number = int(number)
    result = Expr(dtype, "arith.constant", attributes={"value": number})
    if dtype != INDEX and not is_float(dtype) and fits(number, dtype):
        result.wide = int(number)
    return result


def literal_of(value: object) -> Any:
    """The number in a constant such as `T.int64(4)`. Anything else as it is."""
    if isinstance(value, Expr):
        number = value.attributes.get("value", value.wide)
        return number if isinstance(number, int | float) else value
    number = plain(value)
    return int(number) if isinstance(number, TypedInt) else number


def weak(dtype: str, values: Sequence[Operand], build: Callable[[str], Expr]) -> Expr:
    """A value that `build` makes in whichever type it meets."""
    place = current_place()

    @cache
    def retype(met: str) -> Expr:
        with at(place):
            return build(met)

    if dtype == WEAK_FLOAT:
        operands = tuple(value for value in values if isinstance(value, Expr))
        result = Expr(dtype, operands=operands, lanes=common_lanes(values))
        result.has_index = all(each.dtype not in HALVES for each in operands) and any(
            _outgrows("float16", each) for each in operands
        )
    else:
        result = build(dtype)
    result.retype = retype
    return result


def loosen(held: Expr, has_index: bool = True) -> Expr:
    """A local that holds only literals, or arithmetic on floats, gives way as they would."""
    dtype = WEAK_FLOAT if is_float(held.dtype) else INDEX

    def build(met: str) -> Expr:
        if dtype == met == INDEX:
            return Expr(INDEX, SAME_BITS, (held,), span=held.span)
        for end in (held.span[0], held.span[-1]) if held.span else ():
            if not fits(end, met):
                fail(f"{end} does not fit in {met}")
        return convert(held, met)

    result = weak(dtype, (held,), build)
    result.has_index = has_index and dtype == WEAK_FLOAT
    return result


def compute(
    build: Callable[..., Expr], values: Sequence[Operand], dtype: str, jumps: bool = False
) -> Expr:
    """`build`, on `values` converted to `dtype`.

    Where the result `jumps`, as that of `floor` does, weak values are as exact as Python's floats.
    """

    def build_in(met: str) -> Expr:
        inner = "float64" if jumps and dtype == WEAK_FLOAT else met
        result = build(*(convert(value, inner) for value in values))
        return result if inner == met else convert(result, met)

    return weak(dtype, values, build_in) if dtype == WEAK_FLOAT else build_in(dtype)


def find_parts(root: Expr) -> Iterator[Expr]:
    """`root`, and all that it is computed from."""
    seen, waiting = {id(root)}, [root]
    while waiting:
        yield (part := waiting.pop())
        waiting += [each for each in part.operands if id(each) not in seen]
        seen.update(map(id, part.operands))


def convert(value: Operand, dtype: str) -> Expr:
    if not isinstance(value, Expr):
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
        return Expr(dtype, op, (value, constant(0, source)), {"predicate": not_equal})
    if INDEX in (source, dtype) and (is_float(source) or is_float(dtype)):
        return convert(convert(value, "int64"), dtype)
    if source in HALVES and dtype in HALVES:
        return convert(convert(value, "float32"), dtype)
    return Expr(dtype, conversion_op(source, dtype), (value,))


def _narrow(value: Expr, dtype: str, done: dict[tuple[int, str], Expr], depth: int) -> Expr:
    """The low bits of an `int64`, computed in `dtype` where that gives the same.

    So `B[v] += v * A[v]` stays a sum in the type of `B`, which schedules know as a reduction.
    """
    if (key := (id(value), dtype)) in done:
        return done[key]
    op, kept = value.op, int(value.op in CHOICES)

    def again(kind: str, name: str = op, **attributes: bool) -> Expr:
        rest = (_narrow(each, kind, done, depth - 1) for each in value.operands[kept:])
        operands = (*value.operands[:kept], *rest)
        return convert(
            Expr(kind, name, operands, attributes, value.place, lanes=value.lanes), dtype
        )

    def fit(kind: str, *parts: Expr) -> bool:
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
        result = Expr(dtype, "arith.trunci", (value,))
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


def cast(value: object, dtype: str) -> Expr:
    """A conversion that the script spells out. A scalar type converts each lane of a vector."""
    element, lanes = split_lanes(dtype)
    if lanes:
        return spread(cast(value, element), lanes)
    if is_float(dtype) and isinstance(value, str) and value.lstrip("+-") in ("inf", "nan"):
        value = float(value)
    operand = read_operand(value)
    result = convert(operand, dtype)
    if not isinstance(operand, Expr) and not fits(result.attributes["value"], dtype):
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
    if not isinstance(index, Expr) or index.op in (KNOWN, SIZE):
        return True
    return holds("int32", find_range(index))


def as_index(value: object) -> Expr | int:
    """`value` as a subscript or a bound."""
    operand = read_operand(value)
    if is_float(type_of(operand)) or lanes_of(operand):
        fail(f"expected an integer, but got {describe(operand)}")
    if not isinstance(operand, Expr):
        return int(operand)
    return convert(operand, INDEX) if operand.wide is None else operand.wide


def as_exact_index(value: Operand) -> Expr | int:
    """As `as_index`, but narrow and unsigned arithmetic wraps first."""
    return convert(value, INDEX) if isinstance(value, Expr) and value.may_wrap else as_index(value)


def same(first: Expr, second: Expr) -> bool:
    """Whether two expressions of one statement are spelled alike."""
    return first is second or (
        first.op not in (KNOWN, SIZE)
        and (first.op, first.dtype, first.lanes, first.attributes)
        == (second.op, second.dtype, second.lanes, second.attributes)
        and all(map(same, first.operands, second.operands))
    )
