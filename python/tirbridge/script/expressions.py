"""Values of the script.

A statement's expression becomes ops only once the whole statement is read. Until then a literal
has not met its type, and a load may still turn out to lie in a lazy branch.
"""

import math
import numbers
import operator
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import reduce
from typing import Any, Self

from tirbridge.ir.dtypes import FLOAT8S, FLOATS, INTEGERS, MOST_LANES, join_lanes, range_of
from tirbridge.ir.locations import Place
from tirbridge.script.diagnostics import current_place, fail

INDEX = "index"
"""The type of loop variables and sizes, and of integer literals, which give way to any other."""
WEAK_INT = "int"
"""The type of a local that holds only integer literals. No expression has it."""
WEAK_FLOAT = "float"
"""The type of float literals and of what is computed from them. It gives way to any float type."""
HALVES = ("float16", "bfloat16", *FLOAT8S)
"""The floats that are narrower than `float32`."""

# The operations that MLIR has no op for.
KNOWN, SIZE, SAME_BITS, LET = "known", "size", "same bits", "let"

# The least magnitude that rounds to infinity.
_OVERFLOW = {
    "float8_e4m3fn": math.nextafter(464, math.inf),
    "float8_e5m2": 2**16 - 2**12,
    "float16": 2**16 - 2**4,
    "bfloat16": 2**128 - 2**119,
    "float32": 2**128 - 2**103,
    "float64": 2**1024 - 2**970,
}

_ORDERS = (operator.lt, operator.le, operator.gt, operator.ge)
# By op and then by predicate.
_FOLDED: dict[str, dict[int | None, Any]] = {
    "arith.cmpi": dict(enumerate((operator.eq, operator.ne, *_ORDERS, *_ORDERS))),
    "arith.cmpf": dict(zip((1, 13, 4, 5, 2, 3), (operator.eq, operator.ne, *_ORDERS))),
    "arith.andi": {None: operator.and_},
    "arith.ori": {None: operator.or_},
    "arith.xori": {None: operator.xor},
    "arith.shli": {None: lambda a, b: a << b if 0 <= b < 64 else None},
    "arith.shrsi": {None: lambda a, b: a >> b if b >= 0 else None},
}


@dataclass(eq=False, repr=False, slots=True)
class Value:
    """A value that is known only when the kernel runs. `arithmetic` gives it its operators."""

    dtype: str
    """For a vector, the type of a lane."""
    op: str = KNOWN
    """The MLIR op that computes it. The emitter holds the value of a `KNOWN` or a `SIZE`."""
    operands: tuple["Value", ...] = ()
    attributes: dict[str, Any] = field(default_factory=dict)
    place: Place | None = field(default_factory=current_place)
    loads: bool = False
    wide: "Value | int | None" = None
    """The same arithmetic on indices, for use in a subscript or a bound."""
    may_wrap: bool = False
    """Whether `wide` skips the wrapping of a narrow or an unsigned type."""
    has_index: bool = False
    """Whether it comes from a loop variable or a size, or if weak, from any integer as wide."""
    is_widened: bool = False
    """Whether it is an `int64` only so as to lose no value. Fewer bits may do for a use."""
    span: range | None = None
    """What `find_range` has found."""
    as_bool: "Value | bool | None" = None
    """The truth of an `and` or an `or` of numbers, in a form that the analysis can read."""
    retype: "Callable[[str], Value] | None" = None
    """Builds a weak value again in the type that it meets."""
    domain: "tuple[Value | int, Value | int] | None" = None
    """The minimum and extent of a loop variable or an iterator."""
    lanes: int = -1
    """0 for a scalar. If none are given, the op works lane by lane and broadcasts its scalars."""
    ramp: "tuple[Value | int, Value | int] | None" = None
    """The first index and the step, for a vector of evenly spaced indices."""
    is_effect: bool = False
    """Whether computing it does something, and so must happen exactly once."""
    element: "tuple[Any, list[Value]] | None" = None
    """For a scalar load, the buffer and the indices in its memory."""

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
        if (number := _fold_constant(self)) is None:
            fail("Python cannot branch on a value of the kernel; use T.if_then_else")
        return bool(number)

    def __index__(self) -> int:
        if not isinstance(number := _fold_constant(self), int):
            raise TypeError(f"Python needs a constant integer, but got {describe(self)}")
        return number

    def __repr__(self) -> str:
        return f"<{full_type(self)} value>"


class Hint:
    """A name that may annotate a helper's parameter, as in `T.Buffer | None`."""

    def __or__(self, other: object) -> Self:
        return self

    __ror__ = __or__


class Readable:
    """Something that stands for a value where one is needed, as a slice of a buffer does."""

    def read(self) -> Value:
        raise NotImplementedError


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


Index = Value | int
Operand = Value | int | float


def lanes_of(value: object) -> int:
    return value.lanes if isinstance(value, Value) else 0


def check_lanes(count: int) -> int:
    if not 1 <= count <= MOST_LANES:
        fail(f"a vector has from 1 to {MOST_LANES} lanes, but this has {describe(count)}")
    return count


def meet_lanes(first: int, second: int) -> int:
    if first and second and first != second:
        fail(f"a vector of {first} lanes meets one of {second}")
    return first or second


def common_lanes(values: Iterable[object]) -> int:
    return reduce(meet_lanes, map(lanes_of, values), 0)


def full_type(value: Operand) -> str:
    """With the lanes, as in `int8x64`."""
    return join_lanes(
        settle(type_of(value)) if lanes_of(value) else type_of(value), lanes_of(value)
    )


def spread(value: Value, lanes: int) -> Value:
    """`value` with that many lanes. A scalar is broadcast."""
    if value.lanes == lanes:
        return value
    if value.lanes:
        wanted = f"{lanes} lanes" if lanes else "a scalar"
        fail(f"expected {wanted}, but got {describe(value)}")
    return Value(value.dtype, "vector.broadcast", (value,), lanes=lanes)


def describe(value: object) -> str:
    if isinstance(value, Value):
        return f"a value of type {full_type(value)}"
    if value is None or isinstance(value, int | float | str):
        return f"{value!r:.60}"
    return f"a {type(value).__name__}"


def plain(value: Any) -> Any:
    """A NumPy scalar as a Python number. Anything else as it is."""
    if type(value) in (Value, int, float, bool, TypedInt):
        return value
    if isinstance(value, numbers.Integral):
        dtype = str(getattr(value, "dtype", ""))
        return TypedInt.of(int(value), dtype) if dtype in INTEGERS else int(value)
    if getattr(value, "shape", None) == () and not isinstance(value, type):
        return value.item() if hasattr(value, "item") else value
    return float(value) if isinstance(value, numbers.Real) else value


def read_operand(value: object) -> Operand:
    value = value.read() if isinstance(value, Readable) else plain(value)
    if not isinstance(value, Value | int | float):
        fail(f"expected a number, but got {describe(value)}")
    return value


def type_of(value: Operand) -> str:
    if isinstance(value, Value):
        return value.dtype
    return "bool" if isinstance(value, bool) else INDEX if isinstance(value, int) else WEAK_FLOAT


def is_float(dtype: str) -> bool:
    return dtype in FLOATS or dtype == WEAK_FLOAT


def is_unsigned(dtype: str) -> bool:
    return dtype.startswith("u") or dtype == "bool"


def settle(dtype: str) -> str:
    """The type of a value that meets no other."""
    return "float32" if dtype == WEAK_FLOAT else dtype


def fits(number: int | float, dtype: str) -> bool:
    if is_float(dtype):
        return not _OVERFLOW[dtype] <= abs(number) < math.inf
    return isinstance(number, int) and int(number) in range_of(dtype)


def constant(number: int | float, dtype: str) -> Value:
    """The emitter checks the range, since a subscript may use only the wide form."""
    if dtype == "bool" and number in (0, 1):
        number = bool(number)
    elif not is_float(dtype) and (isinstance(number, int) or math.isfinite(number)):
        number = int(number)
    result = Value(dtype, "arith.constant", attributes={"value": number})
    if dtype != INDEX and not is_float(dtype) and fits(number, dtype):
        result.wide = int(number)
    return result


def literal_of(value: object) -> Any:
    """The number in a constant such as `T.int64(4)`. Anything else as it is."""
    if isinstance(value, Value):
        number = value.attributes.get("value", value.wide)
        return number if isinstance(number, int | float) else value
    number = plain(value)
    return int(number) if isinstance(number, TypedInt) else number


def _fold_constant(value: Value) -> Any:
    """The number that a value such as `T.int64(32) > 16` has in every run, or else None."""
    if not isinstance(number := literal_of(value), Value):
        return number if value.dtype == WEAK_FLOAT or fits(number, value.dtype) else None
    if value.op not in _FOLDED or value.loads or value.lanes:
        return None
    numbers = list(map(_fold_constant, value.operands))
    formula = _FOLDED[value.op].get(value.attributes.get("predicate"))
    number = None if None in numbers or not formula else formula(*numbers)
    return number if number is not None and fits(number, value.dtype) else None


def find_parts(root: Value) -> Iterator[Value]:
    """`root`, and all that it is computed from."""
    seen, waiting = {id(root)}, [root]
    while waiting:
        yield (part := waiting.pop())
        waiting += [each for each in part.operands if id(each) not in seen]
        seen.update(map(id, part.operands))


def same(first: Index, second: Index) -> bool:
    """Whether two expressions of one statement are spelled alike."""
    if not (isinstance(first, Value) and isinstance(second, Value)):
        return isinstance(first, int) and isinstance(second, int) and first == second
    return first is second or (
        first.op not in (KNOWN, SIZE, LET)
        and not first.is_effect
        and (first.op, first.dtype, first.lanes, first.attributes)
        == (second.op, second.dtype, second.lanes, second.attributes)
        and all(map(same, first.operands, second.operands))
    )
