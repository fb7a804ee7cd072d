"""Arrays of 4-bit integers. A kernel holds two in each byte, the first in its low half."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

Array = np.ndarray[Any, Any]


def view_unpacked(value: Any, dtype: str) -> Array | None:
    """The bytes of an array of `ml_dtypes` or torch that has `dtype`, and so one in each."""
    if str(getattr(value, "dtype", "")).removeprefix("torch.") != dtype:
        return None
    if isinstance(value, np.ndarray | np.generic):
        return np.asarray(value).view("uint8")
    return np.from_dlpack(value.view(sys.modules["torch"].uint8))


def pack(elements: Array) -> Array:
    """A flat array of bytes."""
    halves = np.zeros(elements.size + elements.size % 2, "uint8")
    halves[: elements.size] = elements.reshape(-1).view("uint8") & 15
    packed: Array = halves[::2] | halves[1::2] << 4
    return packed


def storage_of(array: Array) -> Array:
    """The memory that a kernel reads for `array`."""
    return pack(array) if str(array.dtype).endswith("int4") else array


def unpack(packed: Array, shape: Sequence[int]) -> Array:
    """The low half of each byte of the result holds an element."""
    flat = packed.reshape(-1)
    halves: Array = np.stack([flat & 15, flat >> 4], 1).reshape(-1)
    return halves[: int(np.prod(shape))].reshape(shape)


def extend_sign(elements: Array) -> Array:
    extended: Array = np.asarray((elements & 15 ^ 8).view("int8") - 8, "int8")
    return extended
