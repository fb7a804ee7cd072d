"""NumPy arrays for buffers: new ones, as a signature declares them, and views of others'."""

import operator
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import ml_dtypes
import numpy as np

from tirbridge.errors import Error
from tirbridge.runtime.calls import Parameter, Size

Array = np.ndarray[Any, Any]

_OPERATORS: dict[str, Callable[[int, int], int]] = {
    "add": operator.add,
    "mul": operator.mul,
    "div": lambda a, b: a // b if b else 0,
    "mod": lambda a, b: a % b if b else 0,
    "min": min,
    "max": max,
}
# As an allocator for tensors gives, so that no vector straddles two cache lines.
_ALIGNMENT = 64


def numpy_type(parameter: Parameter) -> np.dtype[Any]:
    return np.dtype(ml_dtypes.bfloat16 if parameter.dtype == "bfloat16" else parameter.dtype)


def view_as_numpy(value: Any) -> Array:
    """An array on the memory of a NumPy array, a torch tensor or anything else with DLPack."""
    if isinstance(value, np.ndarray):
        return np.asarray(value)
    torch = sys.modules.get("torch")
    if torch and isinstance(value, torch.Tensor):
        value = value.detach()
        # NumPy's DLPack has no bfloat16 or float8.
        if narrow := getattr(ml_dtypes, str(value.dtype).removeprefix("torch."), None):
            bits = value.view(getattr(torch, f"int{8 * value.element_size()}"))
            return np.asarray(np.from_dlpack(bits).view(narrow))
    return np.from_dlpack(value)


def symbols_of(size: Size) -> set[str]:
    if isinstance(size, list):
        return {name for part in size[1:] for name in symbols_of(part)}
    return {size} if isinstance(size, str) else set()


def evaluate(size: Size, sizes: Mapping[str, int]) -> int:
    if isinstance(size, list):
        return _OPERATORS[size[0]](*(evaluate(part, sizes) for part in size[1:]))
    return sizes[size] if isinstance(size, str) else size


def allocate(parameter: Parameter, shape: Sequence[int], declared: Sequence[int | None]) -> Array:
    """Zeros, with each stride that the parameter declares."""
    dtype, strides, span = numpy_type(parameter), list[int](), 1
    if min(shape, default=0) < 0:
        raise Error(f"`{parameter.name}` would have the shape {tuple(shape)}")
    for size, stride in reversed(list(zip(shape, declared or [None] * len(shape)))):
        strides.insert(0, span if stride is None else stride)
        span += max(size - 1, 0) * strides[0]
    try:
        memory = np.zeros(span * dtype.itemsize + _ALIGNMENT, "uint8")
    except (ValueError, MemoryError):
        raise Error(f"`{parameter.name}` of shape {tuple(shape)} does not fit in memory") from None
    start = -memory.ctypes.data % _ALIGNMENT
    return np.ndarray(shape, dtype, memory, start, [each * dtype.itemsize for each in strides])
