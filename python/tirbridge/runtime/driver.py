"""The few calls that Python makes of the CUDA driver."""

import ctypes
from collections.abc import Callable
from functools import cache

from tirbridge.errors import DeviceError

_OUT_OF_MEMORY = 2


@cache
def _load() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def driver_for(action: str) -> Callable[..., None]:
    """Calls a function of the driver by its name. An error says that it cannot do `action`."""

    def call(name: str, *arguments: object) -> None:
        try:
            function = getattr(_load(), name)
        except OSError:
            raise DeviceError(f"cannot {action}: this machine has no CUDA driver") from None
        if code := function(*arguments):
            kind = MemoryError if code == _OUT_OF_MEMORY else DeviceError
            raise kind(f"cannot {action}: {name} failed with error {code}")

    return call
