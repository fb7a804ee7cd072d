"""Finds damage in a shared library before the loader, which trusts it, sees it."""

import hashlib
import struct

UNSEALED = "?" * 64
"""Stands for the checksum until `seal` knows it."""

_PROGRAM_HEADER = struct.Struct("<I4xQ16xQ16x")
_LOADED = 1


def is_whole(data: bytes) -> bool:
    """An ELF file ends in its section headers."""
    start, size, count = struct.unpack_from("<Q10xHH", data.ljust(64), 40)
    return bool(start + size * count <= len(data))


def _checksum(data: bytes) -> str:
    """Of all that the loader reads. `strip` changes only the rest."""
    table, count = struct.unpack_from("<Q16xH", data, 32)
    headers = data[table : table + count * _PROGRAM_HEADER.size]
    # The ELF header is 64 bytes, and those left out describe the sections.
    digest = hashlib.sha256(data[:40] + data[48:58] + headers)
    for kind, start, size in _PROGRAM_HEADER.iter_unpack(headers):
        if kind == _LOADED:
            digest.update(memoryview(data)[max(start, 64) : start + size])
    return digest.hexdigest()


def _field(checksum: str) -> bytes:
    return f'"checksum": "{checksum}"}}\0'.encode()


def seal(data: bytes) -> bytes:
    """Puts the checksum in its place, at the end of the manifest."""
    return data.replace(_field(UNSEALED), _field(_checksum(data)))


def unseal(data: bytes, checksum: str) -> bytes:
    return data.replace(_field(checksum), _field(UNSEALED))


def is_intact(data: bytes, checksum: str) -> bool:
    try:
        return _checksum(unseal(data, checksum)) == checksum
    except struct.error:
        return False
