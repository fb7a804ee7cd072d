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
from tirbridge.runtime.nibbles import storage_of, unpack

_RELAXED_CAPTURE, _NON_BLOCKING_STREAM = 2, 1

_call = driver_for("put an array on the GPU")
_call_to_copy = driver_for("copy an array from the GPU")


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
def in_context(ordinal: int) -> Iterator[None]:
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
    with suppress(DeviceError), in_context(ordinal):
        _call("cuMemFree_v2", address)


class DeviceMemory:
    def __init__(self, size: int, ordinal: int) -> None:
        self.address, self.size = ctypes.c_uint64(), size
        _call("cuMemAlloc_v2", ctypes.byref(self.address), ctypes.c_size_t(max(size, 1)))
        weakref.finalize(self, _free, self.address, ordinal).atexit = False


def _bounds(storage: Array) -> tuple[ctypes.c_void_p, ctypes.c_size_t]:
    first, end = np.lib.array_utils.byte_bounds(storage)
    return ctypes.c_void_p(first), ctypes.c_size_t(end - first if storage.size else 0)


def upload(array: Array, ordinal: int, dtype: str | None = None) -> Any:
    """A tensor of tvm-ffi that owns the copy. The copy has ended, so any stream may read it.

    With `dtype`, the array may hold the bits of that type.
    """
    import tvm_ffi

    storage = storage_of(array)
    first, size = _bounds(storage)
    with in_context(ordinal):
        memory, stream = DeviceMemory(size.value, ordinal), _upload_stream(ordinal)
        _call("cuMemcpyHtoDAsync_v2", memory.address, first, size, stream)
        _call("cuStreamSynchronize", stream)
    return tvm_ffi.from_dlpack(export_alias(array, memory.address.value, memory, ordinal, dtype))


def download(tensor: Any, array: Array) -> None:
    """Copy an upload of `array` back into it, after the work on the default stream."""
    first, size = _bounds(storage := storage_of(array))
    with in_context(tensor.device.index):
        _call_to_copy("cuMemcpyDtoHAsync_v2", first, ctypes.c_uint64(tensor.data_ptr()), size, None)
        _call_to_copy("cuStreamSynchronize", None)
    if storage is not array:
        array[...] = unpack(storage, array.shape).view(array.dtype)


def copy_on_gpu(target: Any, source: Any, array: Array) -> None:
    """Queue a copy from one upload of `array` to another, on the default stream."""
    addresses = (ctypes.c_uint64(each.data_ptr()) for each in (target, source))
    with in_context(target.device.index):
        _call_to_copy("cuMemcpyAsync", *addresses, _bounds(storage_of(array))[1], None)


def empty_on_gpu(shape: Sequence[int], dtype: str, ordinal: int) -> Any:
    """A tensor of tvm-ffi that owns its memory."""
    import tvm_ffi

    # It only describes the tensor, so its pages are never touched.
    array = np.empty(shape, numpy_type(dtype))
    with in_context(ordinal):
        memory = DeviceMemory(array.nbytes, ordinal)
    return tvm_ffi.from_dlpack(export_alias(array, memory.address.value, memory, ordinal))
