"""Writing files so that a failure loses nothing."""

import errno
import os
import re
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress

Writer = Callable[[str], None]
"""Writes a file at the path that it is given, for contents that are too large to copy."""


def is_file_in_folder(path: str) -> bool:
    """Whether `path` could name a file to write."""
    real = os.path.realpath(path)
    return _is_stream(path) or (
        os.path.isdir(os.path.dirname(real)) and not (path.endswith(os.sep) or os.path.isdir(real))
    )


def _is_stream(path: str) -> bool:
    """A device, a pipe or an open descriptor, which a rename would not write to."""
    is_special = os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path))
    return is_special or bool(re.fullmatch(r"/dev/std(out|err)|/(dev|proc/\w+)/fd/\d+", path))


@contextmanager
def _naming(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror, path) from None


def _imitate(descriptor: int, other: os.stat_result) -> None:
    # Only root may give a file away, and some file systems have no modes.
    with suppress(OSError):
        os.fchmod(descriptor, stat.S_IMODE(other.st_mode))
        os.fchown(descriptor, other.st_uid, other.st_gid)


def _write_draft(draft: str, real: str, data: bytes | Writer, mode: int) -> None:
    old = os.stat(real) if os.path.exists(real) else None
    if old and not os.access(real, os.W_OK):
        raise OSError(errno.EACCES, os.strerror(errno.EACCES))
    with open(draft, "xb", opener=lambda at, flags: os.open(at, flags, mode)) as file:
        if old:
            _imitate(file.fileno(), old)
        if not callable(data):
            file.write(data)
            file.flush()
            return os.fsync(file.fileno())
        own = os.fstat(file.fileno())
    # A writer may put a file of its own in the draft's place.
    data(draft)
    with open(draft, "rb") as written:
        _imitate(written.fileno(), own)
        os.fsync(written.fileno())


def write_together(files: Iterable[tuple[str, bytes | Writer]], mode: int = 0o666) -> None:
    """No path changes until all are written, and nobody ever sees part of a file.

    `mode` is for a new file. One that is replaced keeps its own.
    """
    drafts = []
    try:
        for path, data in files:
            if _is_stream(path) and not callable(data):
                with _naming(path), open(path, "ab") as stream:
                    stream.write(data)
                continue
            real = os.path.realpath(path)
            if path.endswith(os.sep) or os.path.isdir(real) or _is_stream(path):
                raise OSError(f"cannot write to {path}, which is not a regular file")
            draft = os.path.join(os.path.dirname(real), f".tirbridge-{os.urandom(8).hex()}")
            drafts.append((draft, real, path))
            with _naming(path):
                _write_draft(draft, real, data, mode)
        for draft, real, path in drafts:
            with _naming(path):
                os.replace(draft, real)
    finally:
        for draft, _, _ in drafts:
            with suppress(OSError):
                os.unlink(draft)


def write_atomically(path: str, data: bytes, mode: int = 0o666) -> None:
    write_together([(path, data)], mode)
