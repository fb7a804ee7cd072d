"""A caller's arrays: where their elements lie, and the numbers that those stand for."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tirbridge.ir.dtypes import FLOATS
from tirbridge.runtime.arrays import Array
from tirbridge.simulate.scalars import decode, encode

_MOST_TRIALS = 100_000


def strides_of(array: Array) -> tuple[int, ...]:
    """In elements."""
    return tuple(stride // array.itemsize for stride in array.strides)


def may_overlap(a: Array, b: Array) -> bool:
    try:
        return bool(np.shares_memory(a, b, max_work=_MOST_TRIALS))  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def span_of(shape: Sequence[int], strides: Sequence[int], offset: int) -> int:
    """The elements from the start of a buffer's memory to the end of the buffer."""
    return offset + 1 + sum((size - 1) * max(stride, 0) for size, stride in zip(shape, strides))


def _bits(array: Array) -> Array:
    return array.view(f"i{array.itemsize}")


def to_numbers(array: Array) -> list[Any]:
    """The elements in order, as the interpreter holds them."""
    if array.dtype.kind == "b":
        return [-1 if byte else 0 for byte in array.tobytes()]
    flat, name = array.reshape(-1), FLOATS.get(array.dtype.name)
    if name is None:
        return list(_bits(flat).tolist())
    doubles = flat.astype(np.float64)
    numbers: list[Any] = doubles.tolist()
    for at in np.flatnonzero(np.isnan(doubles)):
        numbers[at] = decode(name, int(_bits(flat)[at]))
    return numbers


def write_back(array: Array, before: list[Any], after: list[Any]) -> None:
    """Writes only the elements that the program did."""
    changed = [at for at, (old, new) in enumerate(zip(before, after)) if old is not new]
    values = np.array([after[at] for at in changed]).astype(array.dtype)
    for at in np.flatnonzero(values != values):
        bits = encode(FLOATS[array.dtype.name], after[changed[at]])
        values.view(f"u{array.itemsize}")[at] = bits
    target = np.atleast_1d(array)
    target[np.unravel_index(np.array(changed, np.intp), target.shape)] = values


class Scattered(dict[int, Any]):
    """Memory of which a buffer holds only some positions. It stands in for a list."""

    def __init__(
        self, positions: Sequence[int], numbers: Sequence[Any], span: int, before: int = 0
    ) -> None:
        """With a negative stride, `before` positions are negative."""
        super().__init__(zip(positions, numbers))
        self._span, self.before = span, before

    def __len__(self) -> int:
        return self._span

    def __missing__(self, position: int) -> None:
        return None
