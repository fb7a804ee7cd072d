"""Arrays in a GPU's memory: constant arguments, weights and results."""

import ctypes
import weakref
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from typing import Any

import numpy as np

from tirbridge.errors import DeviceError
from tirbridge.runtime.arrays import Array, numpy_type
from tirbridge.runtime.calls import export_alias
from tirbridge.runtime.driver import driver_for
from tirbridge.runtime.nibbles import storage_of

_RELAXED_CAPTURE, _NON_BLOCKING_STREAM = 2, 1

_call = driver_for("put an array on the GPU")


@cache
def _retain_context(ordinal: int) -> ctypes.c_void_p:
    """For good, as the runtime does."""
    device, context = ctypes.c_int(), ctypes.c_void_p()
    _call("cuInit", 0)
    _call("cuDeviceGet", ctypes.byref(device), ordinal)
    _call("cuDevicePrimaryCtxRetain", ctypes.byref(context), device)
    return context


@cache
def _upload_stream(ordinal: int) -> ctypes.c_void_p:
    """One that no graph captures, for the current context, which is that of `ordinal`."""
    stream = ctypes.c_void_p()
    _call("cuStreamCreate", ctypes.byref(stream), _NON_BLOCKING_STREAM)
    return stream


@contextmanager
def _outside_capture(ordinal: int) -> Iterator[None]:
    """In the context of a GPU, with leave to set things up while a graph is being captured."""
    mode = ctypes.c_int(_RELAXED_CAPTURE)
    with ExitStack() as stack:
        _call("cuCtxPushCurrent_v2", _retain_context(ordinal))
        stack.callback(_call, "cuCtxPopCurrent_v2", ctypes.byref(ctypes.c_void_p()))
        _call("cuThreadExchangeStreamCaptureMode", ctypes.byref(mode))
        stack.callback(_call, "cuThreadExchangeStreamCaptureMode", ctypes.byref(mode))
        yield


def _free(address: ctypes.c_uint64, ordinal: int) -> None:
    # The driver first waits for the kernels that are queued.
    with suppress(DeviceError), _outside_capture(ordinal):
        _call("cuMemFree_v2", address)


class _DeviceMemory:
    def __init__(self, size: int, ordinal: int) -> None:
        self.address = ctypes.c_uint64()
        _call("cuMemAlloc_v2", ctypes.byref(self.address), ctypes.c_size_t(max(size, 1)))
        weakref.finalize(self, _free, self.address, ordinal).atexit = False


def upload(array: Array, ordinal: int) -> Any:
    """A tensor of tvm-ffi that owns the copy. The copy has ended, so any stream may read it."""
    import tvm_ffi

    storage = storage_of(array)
    first, end = np.lib.array_utils.byte_bounds(storage)
    size = end - first if array.size else 0
    with _outside_capture(ordinal):
        memory, stream = _DeviceMemory(size, ordinal), _upload_stream(ordinal)
        source = ctypes.c_void_p(first), ctypes.c_size_t(size)
        _call("cuMemcpyHtoDAsync_v2", memory.address, *source, stream)
        _call("cuStreamSynchronize", stream)
    return tvm_ffi.from_dlpack(export_alias(array, memory.address.value, memory, ordinal))


def empty_on_gpu(shape: Sequence[int], dtype: str, ordinal: int) -> Any:
    """A tensor of tvm-ffi that owns its memory."""
    import tvm_ffi

    # It only describes the tensor, so its pages are never touched.
    array = np.empty(shape, numpy_type(dtype))
    with _outside_capture(ordinal):
        memory = _DeviceMemory(array.nbytes, ordinal)
    return tvm_ffi.from_dlpack(export_alias(array, memory.address.value, memory, ordinal))
