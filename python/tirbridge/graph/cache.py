"""Keeps lowered graphs and compiled kernels: the latest in memory, and all in the disk cache."""

from tirbridge.compiler import cache_store
from tirbridge.compiler.cache import is_compiler_unchanged
from tirbridge.runtime.forks import create_lock

_MOST_REMEMBERED = 32 << 20


class Entries:
    """Lists of bytes by key. Those in memory are in the order of their last use."""

    def __init__(self) -> None:
        self._recent, self._total, self._lock = dict[bytes, list[bytes]](), 0, create_lock()

    def read(self, key: bytes) -> list[bytes] | None:
        parts = self._recent.get(key)
        if parts is None and (folder := cache_store.find_folder()):
            parts = cache_store.read(folder, key)
        if parts is not None:
            self._remember(key, parts)
        return parts

    def write(self, key: bytes, parts: list[bytes]) -> None:
        self._remember(key, parts)
        if (folder := cache_store.find_folder()) and is_compiler_unchanged():
            cache_store.write(folder, key, parts)

    def _remember(self, key: bytes, parts: list[bytes]) -> None:
        if (size := sum(map(len, parts))) > _MOST_REMEMBERED:
            return
        with self._lock:
            self._total += size - sum(map(len, self._recent.pop(key, ())))
            self._recent[key] = parts
            while self._total > _MOST_REMEMBERED:
                self._total -= sum(map(len, self._recent.pop(next(iter(self._recent)))))


entries = Entries()
