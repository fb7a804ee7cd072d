"""One block of huge pages for the weights of a model, which every call reads from end to end."""

import math
import mmap
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from tirbridge.runtime.arrays import Array, copy_on_threads, empty_aligned, evaluate
from tirbridge.runtime.programs import ModelBuffer
from tirbridge.runtime.sizes import bytes_in

_LINE, _HUGE_PAGE = 64, 2 << 20


class Slab:
    """It has room for each of `buffers` once. Room that is never used takes no memory."""

    def __init__(self, buffers: Iterable[ModelBuffer]) -> None:
        size = sum(evaluate(bytes_in(each), {}) + _LINE for each in buffers)
        if size < _HUGE_PAGE // 2:
            self._free = empty_aligned([size], "uint8")
            return
        memory = mmap.mmap(-1, size + 2 * _HUGE_PAGE, mmap.MAP_PRIVATE)
        # Linux may be built without them.
        with suppress(OSError):
            memory.madvise(mmap.MADV_HUGEPAGE)
        whole = np.frombuffer(memory, "uint8")
        self._free = whole[-whole.ctypes.data % _HUGE_PAGE :]

    def allocate(self, shape: Sequence[int], dtype: np.dtype[Any]) -> Array:
        size = math.prod(shape) * dtype.itemsize
        array: Array = self._free[:size].view(dtype).reshape(shape)
        self._free = self._free[size + -size % _LINE :]
        return array

    def copy(self, array: Array) -> Array:
        copied = self.allocate(array.shape, array.dtype)
        copy_on_threads(copied, array)
        return copied
