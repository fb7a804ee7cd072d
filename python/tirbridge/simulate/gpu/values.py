"""What a register holds for all the active threads at once.

A scalar is an array with an element for each thread, or with one element that they all share.
A vector is a tuple of scalars, a memref is a `View`, and a token is `None`. A pointer to shared
memory is a scalar.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, NoReturn

import ml_dtypes
import numpy as np
from mlir import ir

from tirbridge.simulate.memory import View

Array = np.ndarray[Any, Any]
DType = np.dtype[Any]

SHARED_POINTERS = ("!llvm.ptr<3>", "!llvm.ptr<7>")
DTYPES: dict[str, DType] = {
    **dict.fromkeys(SHARED_POINTERS, np.dtype("i8")),
    "i1": np.dtype(bool),
    "index": np.dtype("i8"),
    # Its sign is extended.
    "i4": np.dtype("i1"),
    "bf16": np.dtype(ml_dtypes.bfloat16),
    **{f"{sign}i{8 * size}": np.dtype(f"i{size}") for sign in "su" for size in (1, 2, 4, 8)},
    **{f"i{8 * size}": np.dtype(f"i{size}") for size in (1, 2, 4, 8)},
    **{f"f{8 * size}": np.dtype(f"f{size}") for size in (2, 4, 8)},
}
_NO_CAUSE = np.zeros(1, np.int64)


@dataclass(slots=True)
class Undefined:
    """A scalar that is garbage in some threads. It may be moved and dropped, but not used."""

    numbers: Array
    causes: Array
    """0 where the number is good, and elsewhere a code from `Threads.blame`."""


Scalar = Array | Undefined


class InFlight(ABC):
    """A vector that an asynchronous op is still writing. Loops and branches may hand it on."""

    @abstractmethod
    def reject(self, user: ir.OpView, threads: Any) -> NoReturn:
        """Reports that `user` reads it."""


def numpy_type(kind: ir.Type) -> DType:
    """The dtype of a scalar type, or of the elements of a vector or a memref."""
    return DTYPES[str(getattr(kind, "element_type", kind))]


def uniform(number: int | float, dtype: DType = DTYPES["index"]) -> Array:
    return np.array([number]).astype(dtype)


def spoil(numbers: Array, causes: Array) -> Scalar:
    return Undefined(*np.broadcast_arrays(numbers, causes)) if causes.any() else numbers


def numbers_of(value: Scalar) -> Array:
    return value.numbers if isinstance(value, Undefined) else value


def causes_of(value: Scalar) -> Array:
    return value.causes if isinstance(value, Undefined) else _NO_CAUSE


def spread(array: Array, count: int) -> Array:
    return array if len(array) == count else array.repeat(count)


def componentwise(function: Callable[..., Any], *operands: Any) -> Any:
    """`function` of scalars, or of each component of vectors. A scalar goes with every one."""
    width = next((len(each) for each in operands if type(each) is tuple), None)
    if width is None:
        return function(*operands)
    columns = [each if type(each) is tuple else (each,) * width for each in operands]
    return tuple(map(function, *columns))


def compute(formula: Callable[..., Array], *operands: Scalar) -> Scalar:
    """The result is garbage wherever an operand is."""
    result = formula(*map(numbers_of, operands))
    spoiled = [each.causes for each in operands if isinstance(each, Undefined)]
    return spoil(result, reduce(np.maximum, spoiled)) if spoiled else result


def take(value: Any, chosen: Array) -> Any:
    """`value` in the threads at the positions `chosen`."""
    if type(value) is np.ndarray:
        return value if len(value) == 1 else value[chosen]
    if isinstance(value, Undefined):
        return spoil(take(value.numbers, chosen), take(value.causes, chosen))
    if isinstance(value, tuple):
        return tuple(take(each, chosen) for each in value)
    if isinstance(value, View) and not isinstance(value.offset, int):
        return replace(value, offset=take(value.offset, chosen))
    return value


def put(whole: Any, count: int, chosen: Array, part: Any) -> Any:
    """`whole`, of `count` threads, with `part` at the positions `chosen`."""
    if whole is part and (whole is None or isinstance(whole, View)):
        return whole
    if isinstance(part, tuple):
        return tuple(put(old, count, chosen, new) for old, new in zip(whole, part))

    def merge(old: Array, new: Array) -> Array:
        merged = spread(old, count).copy()
        merged[chosen] = new
        return merged

    numbers = merge(numbers_of(whole), numbers_of(part))
    if isinstance(whole, Undefined) or isinstance(part, Undefined):
        return spoil(numbers, merge(causes_of(whole), causes_of(part)))
    return numbers


def blank_like(value: Any) -> Any:
    """Zeros that all threads share, for `put` to fill."""
    if value is None:
        return None
    return componentwise(lambda each: np.zeros(1, numbers_of(each).dtype), value)


def first_true(tests: Array | Sequence[bool]) -> int:
    return int(np.argmax(tests))


def number_at(array: Array, position: int) -> int:
    return int(array[position if len(array) > 1 else 0])
