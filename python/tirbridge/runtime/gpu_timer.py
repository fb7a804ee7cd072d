"""Which GPU this machine has, and how long the work that a call queues takes on it."""

import ctypes
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache
from typing import NamedTuple

from tirbridge.runtime.device_arrays import DeviceMemory, in_context
from tirbridge.runtime.driver import driver_for

_MULTIPROCESSORS, _L2_BYTES, _MAJOR, _MINOR = 16, 38, 75, 76
# A cache need not evict the oldest line, so one pass of its own size would leave some.
_FLUSH_FACTOR = 4

_call = driver_for("time a kernel on a GPU")


class GpuModel(NamedTuple):
    name: str
    capability: int
    multiprocessors: int
    l2_bytes: int

    def __str__(self) -> str:
        """The count tells apart the slices of a GPU, and the variants that share a name."""
        return f"{self.name} ({self.multiprocessors} SMs)"

    def runs(self, arch: str) -> bool:
        """PTX runs on later GPUs too, unless it is for one such as `sm_90a`."""
        wanted = int(arch.removeprefix("sm_").rstrip("a"))
        return self.capability == wanted if arch.endswith("a") else self.capability >= wanted


@cache
def find_gpu(ordinal: int = 0) -> GpuModel:
    """It creates no context, and so takes none of the GPU's memory."""
    device, name = ctypes.c_int(), ctypes.create_string_buffer(256)
    _call("cuInit", 0)
    _call("cuDeviceGet", ctypes.byref(device), ordinal)
    _call("cuDeviceGetName", name, len(name), device)

    def ask(attribute: int) -> int:
        _call("cuDeviceGetAttribute", ctypes.byref(value := ctypes.c_int()), attribute, device)
        return value.value

    capability = 10 * ask(_MAJOR) + ask(_MINOR)
    return GpuModel(name.value.decode(), capability, ask(_MULTIPROCESSORS), ask(_L2_BYTES))


@cache
def _flushed_memory(ordinal: int) -> DeviceMemory:
    return DeviceMemory(_FLUSH_FACTOR * find_gpu(ordinal).l2_bytes, ordinal)


def time_cold_calls(call: Callable[[], object], count: int, ordinal: int = 0) -> list[float]:
    """The seconds of each of `count` calls that queue work on the default stream.

    A write to other memory empties the L2 cache before each. It also keeps the GPU busy while the
    host queues the call, so that the host's time stays out of the span between the two events.
    """
    with in_context(ordinal), ExitStack() as stack:
        flushed = _flushed_memory(ordinal)
        spans = [(ctypes.c_void_p(), ctypes.c_void_p()) for _ in range(count)]
        for event in (event for span in spans for event in span):
            _call("cuEventCreate", ctypes.byref(event), 0)
            stack.callback(_call, "cuEventDestroy_v2", event)
        for start, end in spans:
            _call("cuMemsetD8Async", flushed.address, 0, ctypes.c_size_t(flushed.size), None)
            _call("cuEventRecord", start, None)
            call()
            _call("cuEventRecord", end, None)
        _call("cuStreamSynchronize", None)
        seconds, milliseconds = [], ctypes.c_float()
        for start, end in spans:
            _call("cuEventElapsedTime", ctypes.byref(milliseconds), start, end)
            seconds.append(milliseconds.value / 1000)
        return seconds
