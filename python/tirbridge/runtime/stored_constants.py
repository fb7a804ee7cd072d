"""The constant arguments of an exported library, which follow the ELF file in its own file.

So a kernel that was loaded can be given constants and exported again, with no compiler. After the
ELF file come the arrays in row-major order, an index in JSON, and a footer.
"""

import json
import struct
import zlib
from collections.abc import Mapping
from typing import Any

from tirbridge.errors import Error
from tirbridge.runtime.calls import Signature

_MAGIC = b"tirbridge consts"
# Where the arrays and the index start, and the CRC-32 of all from there to the footer.
_FOOTER = struct.Struct(f"<QQI{len(_MAGIC)}s")

Saved = Mapping[str, Mapping[str, tuple[Any, Mapping[str, int]]]]
"""For each function, what `save_constants` gives."""


def append_constants(library: bytes, saved: Saved) -> bytes:
    index: dict[str, dict[str, object]] = {function: {} for function in saved}
    parts, offset, checksum = [], 0, 0
    for function, constants in saved.items():
        for name, (value, sizes) in constants.items():
            if isinstance(value, int | float):
                index[function][name] = {"number": value, "sizes": sizes}
                continue
            index[function][name] = {"offset": offset, "shape": value.shape, "sizes": sizes}
            parts.append(memoryview(value.ravel().view("uint8")))
            offset += value.nbytes
    parts.append(memoryview(json.dumps(index).encode()))
    for part in parts:
        checksum = zlib.crc32(part, checksum)
    footer = _FOOTER.pack(len(library), len(library) + offset, checksum, _MAGIC)
    return b"".join([library, *parts, footer])


def library_in(data: bytes) -> bytes:
    """The file without its constants, if it has any."""
    if len(data) < _FOOTER.size or not data.endswith(_MAGIC):
        return data
    return data[: _FOOTER.unpack(data[-_FOOTER.size :])[0]]


def read_constants(name: str, data: bytes, signatures: Mapping[str, Signature]) -> Saved:
    """From all of the file `name`. The arrays are views of `data`."""
    import numpy as np

    from tirbridge.runtime.arrays import numpy_type

    if not data.endswith(_MAGIC):
        raise Error(f"{name} has lost its constants; it was stripped or cut short")
    start, middle, checksum, _ = _FOOTER.unpack(data[-_FOOTER.size :])
    if zlib.crc32(memoryview(data)[start : -_FOOTER.size]) != checksum:
        raise Error(f"{name} is damaged: its constants do not match their checksum")

    def read(function: str, key: str, entry: Any) -> tuple[Any, Mapping[str, int]]:
        (parameter,) = (each for each in signatures[function].parameters if each.name == key)
        if not parameter.is_buffer:
            return entry["number"], entry["sizes"]
        place = start + entry["offset"]
        return np.ndarray(entry["shape"], numpy_type(parameter.dtype), data, place), entry["sizes"]

    try:
        return {
            function: {key: read(function, key, entry) for key, entry in entries.items()}
            for function, entries in json.loads(data[middle : -_FOOTER.size]).items()
        }
    except (AttributeError, KeyError, TypeError, ValueError):
        raise Error(f"{name} is damaged: the index of its constants cannot be read") from None
