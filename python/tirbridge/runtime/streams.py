"""Which stream a CUDA kernel runs on, and how that is ordered with its arguments' streams.

tvm-ffi asks torch for the current stream of the first tensor's device, and does no more. CuPy's
arrays name theirs in `__cuda_array_interface__`. Other libraries order their own work before the
stream that `__dlpack__` is given.
"""

import ctypes
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from typing import Any

from tirbridge.runtime.calls import Entry
from tirbridge.runtime.driver import driver_for
from tirbridge.runtime.torch_tensors import is_tensor, is_tensor_type

_DLPACK_CUDA, _DLPACK_MANAGED = 2, 13
# The driver takes both for the default stream, and the array protocols only the second.
_DEFAULT_STREAM, _LEGACY_STREAM = 0, 1
_EVENT_WITHOUT_TIMING = 2


def on_callers_stream(entry: Entry) -> Entry:
    def call(*arguments: Any) -> object:
        tensors = _find_only_tensors(tuple(map(type, arguments)))
        if tensors is not None and len({arguments[at].get_device() for at in tensors} - {-1}) < 2:
            return entry(*arguments)
        with ExitStack() as stack:
            return entry(*_choose_streams(arguments, stack))

    return call


def gpu_of(value: Any) -> int | None:
    """The ordinal of the GPU that has `value`, if it is an array on one."""
    if is_tensor(value):
        return ordinal if (ordinal := int(value.get_device())) >= 0 else None
    kind, ordinal = value.__dlpack_device__() if hasattr(value, "__dlpack_device__") else (0, 0)
    return int(ordinal) if kind == _DLPACK_CUDA else None


def _is_foreign(kind: type) -> bool:
    """Whether it is an array of whose stream tvm-ffi knows nothing."""
    import tvm_ffi

    is_known = is_tensor_type(kind) or issubclass(kind, tvm_ffi.Tensor)
    return hasattr(kind, "__dlpack_device__") and not is_known


@lru_cache
def _find_only_tensors(kinds: tuple[type, ...]) -> tuple[int, ...] | None:
    """The positions of torch's tensors, unless there is a foreign array."""
    if any(map(_is_foreign, kinds)):
        return None
    return tuple(at for at, kind in enumerate(kinds) if is_tensor_type(kind))


def _group_by_gpu(arguments: Sequence[Any]) -> dict[int, list[int]]:
    """The positions of the arrays on each. Managed memory goes with the first."""
    groups: dict[int, list[int]] = {}
    managed = []
    for at, array in enumerate(arguments):
        kind, ordinal = array.__dlpack_device__() if hasattr(array, "__dlpack_device__") else (0, 0)
        if kind == _DLPACK_CUDA:
            groups.setdefault(int(ordinal), []).append(at)
        elif kind == _DLPACK_MANAGED:
            managed.append(at)
    if managed:
        groups.setdefault(next(iter(groups), 0), []).extend(managed)
    return groups


def _stream_of(array: Any) -> int | None:
    stream: int | None
    if is_tensor(array):
        stream = sys.modules["torch"].cuda.current_stream(array.device).cuda_stream
    else:
        stream = getattr(array, "__cuda_array_interface__", {}).get("stream")
    return _DEFAULT_STREAM if stream == _LEGACY_STREAM else stream


def _choose_streams(arguments: Sequence[Any], stack: ExitStack) -> list[Any]:
    """Sets each GPU's stream for as long as `stack` lasts. Returns the arguments to pass."""
    import tvm_ffi

    passed = list(arguments)
    for ordinal, positions in _group_by_gpu(arguments).items():
        device = tvm_ffi.device("cuda", ordinal)
        # torch's comes first, since tvm-ffi will choose that.
        arrays = sorted((arguments[at] for at in positions), key=lambda a: not is_tensor(a))
        named = dict.fromkeys(each for each in map(_stream_of, arrays) if each is not None)
        stream, *others = named or [tvm_ffi.get_raw_stream(device)]
        stack.enter_context(tvm_ffi.use_raw_stream(device, stream))
        if others:
            stack.enter_context(_in_order_with(others, stream, ordinal))
        for at in (at for at in positions if _is_foreign(type(arguments[at]))):
            # -1 asks for no ordering, which the streams that were named already have.
            wanted = (stream or None) if _stream_of(arguments[at]) is None else -1
            passed[at] = tvm_ffi.from_dlpack(arguments[at].__dlpack__(stream=wanted))
    return passed


_call_driver = driver_for("order the arguments' streams")


@contextmanager
def _in_order_with(others: Sequence[int], stream: int, ordinal: int) -> Iterator[None]:
    """What goes on `stream` inside follows the earlier work of `others`, and precedes the later."""
    device, status = ctypes.c_int(), ctypes.c_int()
    context, event = ctypes.c_void_p(), ctypes.c_void_p()

    def follow(leader: int, follower: int) -> None:
        _call_driver("cuEventRecord", event, ctypes.c_void_p(leader))
        _call_driver("cuStreamWaitEvent", ctypes.c_void_p(follower), event, 0)

    with ExitStack() as stack:
        _call_driver("cuInit", 0)
        _call_driver("cuDeviceGet", ctypes.byref(device), ordinal)
        _call_driver("cuDevicePrimaryCtxRetain", ctypes.byref(context), device)
        stack.callback(_call_driver, "cuDevicePrimaryCtxRelease_v2", device)
        _call_driver("cuCtxPushCurrent_v2", context)
        stack.callback(_call_driver, "cuCtxPopCurrent_v2", ctypes.byref(context))
        _call_driver("cuStreamIsCapturing", ctypes.c_void_p(stream), ctypes.byref(status))
        # A graph cannot wait for work outside it, and nothing runs until it is replayed.
        if not status.value:
            _call_driver("cuEventCreate", ctypes.byref(event), _EVENT_WITHOUT_TIMING)
            stack.callback(_call_driver, "cuEventDestroy_v2", event)
            for other in others:
                follow(other, stream)
                stack.callback(follow, stream, other)
        yield
