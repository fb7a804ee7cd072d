"""New arrays for a model's results, of the kind that its caller passes."""

import sys
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from tirbridge.runtime.arrays import empty_aligned
from tirbridge.runtime.device_arrays import empty_on_gpu
from tirbridge.runtime.torch_tensors import is_tensor

Allocator = Callable[[tuple[int, ...], str], Any]
"""From a shape and a dtype to an array that is not initialized."""

_NUMPY = np.ndarray, np.generic


def _is_foreign(value: object) -> bool:
    return not isinstance(value, _NUMPY) and hasattr(value, "__dlpack__")


def find_example(inputs: Sequence[object]) -> object:
    """The first array that is not NumPy's, if there is one."""
    for value in inputs:
        if _is_foreign(value):
            return value
    return None


@cache
def _torch_allocator(ordinal: int | None) -> Allocator:
    torch = sys.modules["torch"]
    device = torch.device("cpu") if ordinal is None else torch.device("cuda", ordinal)
    empty, dtypes = torch.empty, vars(torch)
    return lambda shape, dtype: empty(shape, dtype=dtypes[dtype], device=device)


def choose_allocator(like: Any, ordinal: int | None) -> tuple[Allocator, Callable[..., Any] | None]:
    """For the CPU or a GPU. The second, if any, hands a finished result to `like`'s library."""
    if is_tensor(like) and (ordinal is None or like.is_cuda):
        return _torch_allocator(ordinal), None
    allocate = empty_aligned if ordinal is None else partial(empty_on_gpu, ordinal=ordinal)
    if not _is_foreign(like):
        return allocate, None
    if hasattr(like, "__array_namespace__"):
        library = like.__array_namespace__()
    else:
        library = sys.modules.get(type(like).__module__.partition(".")[0])
    return allocate, getattr(library, "from_dlpack", None)
