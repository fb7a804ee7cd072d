"""The type in which values of the script meet."""

from collections.abc import Sequence
from functools import reduce

from tirbridge.ir.dtypes import INTEGERS, bits_of, join_lanes, split_lanes
from tirbridge.script.expressions import (
    HALVES,
    INDEX,
    WEAK_FLOAT,
    WEAK_INT,
    Operand,
    TypedInt,
    Value,
    fits,
    full_type,
    is_float,
    is_unsigned,
    meet_lanes,
    type_of,
)

_SIGNIFICANT_BITS = {"float16": 11, "bfloat16": 8, "float8_e4m3fn": 4, "float8_e5m2": 3}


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
        dtype = common_type([Value(a), Value(b)])
        dtype = "float32" if dtype == WEAK_FLOAT and {a, b} & {*HALVES} else dtype
    return join_lanes(dtype, meet_lanes(a_lanes, b_lanes))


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
    return isinstance(value, Value) and value.dtype == INDEX and not value.retype


def outgrows(half: str, value: Operand) -> bool:
    """Whether it is an integer that a 16-bit float may not hold, or is computed from one."""
    if isinstance(value, int):
        digits = (abs(value) // (value & -value or 1)).bit_length()
        return digits > _SIGNIFICANT_BITS[half] or not fits(value, half)
    if not isinstance(value, Value):
        return False
    if value.dtype in INTEGERS:
        return bits_of(value.dtype) > _SIGNIFICANT_BITS[half]
    return is_position(value) or (value.dtype == WEAK_FLOAT and value.has_index)


def common_type(values: Sequence[Operand]) -> str:
    """The type in which `values` meet."""
    dtype = reduce(promote, map(type_of, values))
    if dtype in HALVES and any(outgrows(dtype, value) for value in values):
        return WEAK_FLOAT
    for value in values if dtype in INTEGERS else ():
        if is_position(value) or isinstance(value, TypedInt):
            dtype = promote(dtype, value.dtype if isinstance(value, TypedInt) else "int64")
    return dtype
