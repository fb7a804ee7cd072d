"""Where the elements of an array lie, for a buffer that declares strides."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tirbridge.runtime.arrays import Array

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
    return offset + 1 + sum((size - 1) * stride for size, stride in zip(shape, strides))


class Scattered(dict[int, Any]):
    """Memory of which a buffer holds only some positions. It stands in for a list."""

    def __init__(self, positions: Sequence[int], numbers: Sequence[Any], span: int) -> None:
        super().__init__(zip(positions, numbers))
        self._span = span

    def __len__(self) -> int:
        return self._span

    def __missing__(self, position: int) -> None:
        return None
