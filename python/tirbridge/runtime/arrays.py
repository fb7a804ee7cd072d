"""NumPy arrays for buffers: new ones, as a signature declares them, and views of others'."""

import ctypes
import math
import operator
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from tirbridge.errors import Error
from tirbridge.runtime.calls import Parameter, Size
from tirbridge.runtime.threads import get_num_threads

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
_BYTES_FOR_A_THREAD = 1 << 20
_COUNTS = {"bool": 2, "int4": 8, "uint4": 16}


def _is_narrow(dtype: str) -> bool:
    """Whether NumPy lacks it, and so does its DLPack."""
    return dtype.startswith(("bfloat", "float8", "int4", "uint4"))


def numpy_type(dtype: str) -> np.dtype[Any]:
    if _is_narrow(dtype):
        # It teaches NumPy these names, and takes over half a second.
        import ml_dtypes  # noqa: F401
    return np.dtype(dtype)


def view_as_numpy(value: Any) -> Array:
    """An array on the memory of a NumPy array, a torch tensor or anything else with DLPack."""
    if isinstance(value, np.ndarray):
        return np.asarray(value)
    torch = sys.modules.get("torch")
    if torch and isinstance(value, torch.Tensor):
        value = value.detach()
        if _is_narrow(dtype := str(value.dtype).removeprefix("torch.")):
            bits = value.view(getattr(torch, f"int{8 * value.element_size()}"))
            return np.asarray(np.from_dlpack(bits).view(numpy_type(dtype)))
    return np.from_dlpack(value)


def symbols_of(size: Size) -> set[str]:
    if isinstance(size, list):
        return {name for part in size[1:] for name in symbols_of(part)}
    return {size} if isinstance(size, str) else set()


def evaluate(size: Size, sizes: Mapping[str, int]) -> int:
    if isinstance(size, list):
        return _OPERATORS[size[0]](*(evaluate(part, sizes) for part in size[1:]))
    return sizes[size] if isinstance(size, str) else size


def may_overlap_itself(shape: Sequence[int], strides: Sequence[int]) -> bool:
    """False if each stride steps over all that the smaller ones reach."""
    reach = 0
    for stride, size in sorted(zip(map(abs, strides), shape)):
        if size > 1 and stride <= reach:
            return True
        reach += (size - 1) * stride
    return False


def _span(shape: Sequence[int], strides: Sequence[int | None]) -> int:
    return 1 + sum(max(size - 1, 0) * (stride or 0) for size, stride in zip(shape, strides))


def _choose_strides(shape: Sequence[int], known: Sequence[int | None]) -> list[int]:
    """A free axis steps over the later ones, as in a dense array, or failing that over all."""
    for is_dense in (True, False):
        strides = list(known)
        for at in (at for at in reversed(range(len(shape))) if known[at] is None):
            strides[at] = _span(shape[at * is_dense :], strides[at * is_dense :])
        chosen = [stride or 0 for stride in strides]
        if not may_overlap_itself(shape, chosen):
            break
    return chosen


def allocate(
    parameter: Parameter,
    shape: Sequence[int],
    declared: Sequence[Size | None],
    sizes: Mapping[str, int],
) -> Array:
    """Zeros, with each stride that the parameter declares."""
    known = [
        None if each is None or symbols_of(each) - sizes.keys() else evaluate(each, sizes)
        for each in declared or [None] * len(shape)
    ]
    if min(shape, default=0) < 0:
        raise Error(f"`{parameter.name}` would have the shape {tuple(shape)}")
    dtype, strides = numpy_type(parameter.dtype), _choose_strides(shape, known)
    if min(strides, default=0) < 0:
        raise Error(f"`{parameter.name}` would have the strides {tuple(strides)}")
    span = _span(shape, strides)
    try:
        memory = np.zeros(span * dtype.itemsize + _ALIGNMENT, "uint8")
    except (ValueError, MemoryError):
        raise Error(f"`{parameter.name}` of shape {tuple(shape)} does not fit in memory") from None
    start = -memory.ctypes.data % _ALIGNMENT
    return np.ndarray(shape, dtype, memory, start, [each * dtype.itemsize for each in strides])


def empty_aligned(shape: Sequence[int], dtype: str | np.dtype[Any]) -> Array:
    """A dense array that starts on a cache line."""
    kind = numpy_type(dtype) if isinstance(dtype, str) else dtype
    memory = np.empty(math.prod(shape) * kind.itemsize + _ALIGNMENT, "uint8")
    start = -ctypes.addressof(ctypes.c_char.from_buffer(memory.data)) % _ALIGNMENT
    return np.ndarray(shape, kind, memory, start)


def copy_on_threads(target: Array, source: Array) -> None:
    """`target` has the shape of `source`, and no two of its elements share memory."""
    count = min(target.nbytes // _BYTES_FOR_A_THREAD, target.size and max(target.shape, default=0))
    if count < 2 or (count := min(count, get_num_threads())) < 2:
        np.copyto(target, source)
        return
    # Each thread then touches pages of its own.
    axes = (at for at, size in enumerate(target.shape) if size >= count)
    axis = max(axes, key=lambda at: target.strides[at])
    with ThreadPoolExecutor(count) as threads:
        parts = (np.array_split(each, count, axis) for each in (target, source))
        list(threads.map(np.copyto, *parts))


def fill(parameter: Parameter, array: Array, contents: Array) -> None:
    array[...] = contents
    is_shared = may_overlap_itself(array.shape, array.strides)
    if is_shared and array.tobytes() != contents.astype(array.dtype).tobytes():
        raise Error(f"the strides of `{parameter.name}` put different values in one place")


def safe_index(shapes: Iterable[Sequence[int]]) -> int:
    """Integers may be indices, and those below this are inside every axis but one of size 1."""
    return min([100, *(size for shape in shapes for size in shape if size > 1)])


def randomize(
    parameter: Parameter, array: Array, random: "np.random.Generator", least: float, bound: int
) -> None:
    """Floats go from `least` to 1, and integers from 0 to `bound`."""
    if "float" in parameter.dtype:
        array[...] = random.uniform(least, 1, array.shape)
    else:
        array[...] = random.integers(_COUNTS.get(parameter.dtype, bound), size=array.shape)
