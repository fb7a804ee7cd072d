"""The cache's folder: checksummed files of bytes, of which the least recently used go first.

A file appears whole, by a rename, and never changes, so nobody takes a lock. Any failure to read
is a miss, and any failure to write leaves things as they were.
"""

import os
import re
import stat
import struct
import time

# What hashlib offers under this name. Importing that would load OpenSSL, for 5 ms.
from _blake2 import blake2b
from collections.abc import Sequence
from contextlib import suppress

from tirbridge.errors import CompileError

FORMAT_VERSION = 1

_MAGIC = b"tirbridge kernel" + struct.pack("<I", FORMAT_VERSION)
_LENGTH = struct.Struct("<Q")
_DEFAULT_SIZE = 256 << 20
# A draft this old was left by a process that died.
_DRAFT_SECONDS = 3600
# Each process may take the folder past its limit by this share of it, until it next looks.
_MOST_UNSEEN = 1 / 64

_room: dict[tuple[str, int], float] = {}
"""For a folder and its limit, the bytes that this process may add before it lists the folder."""


def find_folder() -> str | None:
    """`None` if the cache is off."""
    if size_limit() == 0:
        return None
    if folder := os.environ.get("TIRBRIDGE_CACHE_DIR"):
        return os.path.expanduser(folder)
    # The XDG specification has a relative path ignored. `~` stays so if there is no home.
    homes = os.environ.get("XDG_CACHE_HOME", ""), os.path.expanduser("~/.cache")
    return next((os.path.join(home, "tirbridge") for home in homes if os.path.isabs(home)), None)


def size_limit() -> int:
    if not (text := os.environ.get("TIRBRIDGE_CACHE_SIZE", "").strip()):
        return _DEFAULT_SIZE
    if not (size := re.fullmatch(r"(\d{1,18}(?:\.\d+)?) ?(?:([KMGT])I?)?B?", text.upper())):
        raise CompileError(f"TIRBRIDGE_CACHE_SIZE is {text!r:.40}; expected a size such as 500M")
    return int(float(size[1]) * (1 << 10 * " KMGT".index(size[2] or " ")))


def digest(data: bytes) -> bytes:
    return blake2b(data, digest_size=32).digest()


def _path(folder: str, key: bytes) -> str:
    return os.path.join(folder, f"{key.hex()}.tirkernel")


def _is_ours(status: os.stat_result) -> bool:
    return stat.S_ISREG(status.st_mode) and status.st_uid == os.geteuid()


def _header(key: bytes, body: bytes) -> bytes:
    return _MAGIC + digest(key + body)


def _mark_used(file: int) -> None:
    # The file system's own clock is too coarse to order entries by.
    with suppress(OSError):
        os.utime(file, ns=(time.time_ns(),) * 2)


def read(folder: str, key: bytes) -> list[bytes] | None:
    """The parts that `write` was given, if they are intact."""
    flags = os.O_NOFOLLOW | os.O_NONBLOCK
    try:
        with open(_path(folder, key), "rb", opener=lambda at, f: os.open(at, f | flags)) as file:
            status = os.fstat(file.fileno())
            # It is machine code, so nobody else may have had a hand in it.
            if not _is_ours(status) or status.st_mode & 0o022 or status.st_size > size_limit():
                return None
            header, body = file.read(len(_header(key, b""))), file.read()
            if header != _header(key, body):
                return None
            _mark_used(file.fileno())
    except OSError:
        return None
    parts, end = [], 0
    while end < len(body):
        start = end + _LENGTH.size
        end = start + _LENGTH.unpack_from(body, end)[0]
        parts.append(body[start:end])
    return parts


def write(folder: str, key: bytes, parts: Sequence[bytes]) -> None:
    body = b"".join(_LENGTH.pack(len(part)) + part for part in parts)
    data, limit = _header(key, body) + body, size_limit()
    draft = f"{_path(folder, os.urandom(len(key)))}-draft"
    if len(data) <= limit:
        try:
            with suppress(OSError):
                os.makedirs(folder, 0o700, exist_ok=True)
                # No fsync: what a crash tears fails its checksum.
                with open(draft, "xb", opener=lambda at, f: os.open(at, f, 0o600)) as file:
                    file.write(data)
                    file.flush()
                    _mark_used(file.fileno())
                os.replace(draft, _path(folder, key))
        finally:
            _remove(draft)
    # A model writes many entries, and to list a full folder takes longer than to compile one.
    room = _room.get((folder, limit), 0) - len(data)
    if room < 0:
        with suppress(OSError):
            room = min(_trim(folder, limit), limit * _MOST_UNSEEN)
    _room[folder, limit] = room


def _remove(path: str) -> None:
    with suppress(OSError):
        os.unlink(path)


def _trim(folder: str, limit: int) -> int:
    """Returns the bytes that are left."""
    own, kept = re.compile(r"[0-9a-f]{64}\.tirkernel(-draft)?"), []
    for name in filter(own.fullmatch, os.listdir(folder)):
        path = os.path.join(folder, name)
        # Another process may be trimming too.
        with suppress(OSError):
            if not _is_ours(status := os.lstat(path)):
                continue
            if not name.endswith("-draft"):
                kept.append((status.st_mtime_ns, status.st_size, path))
            elif status.st_mtime < time.time() - _DRAFT_SECONDS:
                _remove(path)
    # A full folder is emptied a little further, or every write would have to list it.
    total = sum(size for _, size, _ in kept)
    most = limit if total <= limit else limit * (1 - _MOST_UNSEEN)
    for _, size, path in sorted(kept):
        if total > most:
            _remove(path)
            total -= size
    return limit - total
