"""The runtimes in this process: the one that compiled kernels share, and each library's own.

Code is never unloaded, since a CUDA stream or a captured graph may outlive every `Kernel`.
"""

import ctypes
import hashlib
import itertools
import os
import weakref
from functools import cache

from tirbridge.runtime.binaries import runtime_library
from tirbridge.runtime.files import write_atomically

_libraries: dict[bytes, ctypes.CDLL] = {}
_numbers = itertools.count(1)


@cache
def shared_runtime() -> ctypes.CDLL:
    """The runtime of the kernels that this process compiles."""
    return ctypes.CDLL(runtime_library())


def list_runtimes() -> list[ctypes.CDLL]:
    """Those that have been loaded."""
    shared = [shared_runtime()] if shared_runtime.cache_info().currsize else []
    return [*shared, *_libraries.values()]


def find_code_folder() -> str | None:
    """Where code is loaded from, if it is to have files that `perf` and gdb can read."""
    return os.environ.get("TIRBRIDGE_CODE_DIR") or None


def load_copy(data: bytes) -> ctypes.CDLL:
    if folder := find_code_folder():
        os.makedirs(folder, exist_ok=True)
        path = os.path.abspath(f"{folder}/tirbridge-{hashlib.sha256(data).hexdigest()[:16]}.so")
        write_atomically(path, data, 0o777)
        return ctypes.CDLL(path)
    # The loader answers for a path with what it first found there, and descriptors are reused.
    # So each path spells a new number, in steps that lead nowhere.
    detour = f"{next(_numbers):b}".replace("1", "./").replace("0", "/")
    with open(os.memfd_create("tirbridge kernel"), "wb") as copy:
        copy.write(data)
        copy.flush()
        return ctypes.CDLL(f"/proc/self/fd/{detour}{copy.fileno()}")


class OpenLibrary:
    """A use of a library. When it ends, the library's idle threads do."""

    def __init__(self, data: bytes) -> None:
        self.data, key = data, hashlib.sha256(data).digest()
        self.runtime = _libraries.get(key) or _libraries.setdefault(key, load_copy(data))
        # The first release's libraries cannot stop their threads.
        if release := getattr(self.runtime, "tirbridge_release", None):
            weakref.finalize(self, release).atexit = False

    def __reduce__(self) -> tuple[object, ...]:
        return OpenLibrary, (self.data,)
