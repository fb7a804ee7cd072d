"""Where in its source an op came from."""

import linecache
import os
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from mlir import ir

from tirbridge.errors import ScriptError
from tirbridge.runtime.forks import create_lock

_LONGEST_QUOTE = 160
_LONGEST_MESSAGE = 1000
# Past this many characters the oldest texts go, and their errors name a line without quoting it.
_MOST_REMEMBERED = 4_000_000


class Place(NamedTuple):
    file: str
    line: int
    column: int
    """Counts from 1."""

    def __str__(self) -> str:
        return f"{os.path.basename(self.file)}:{self.line}"


def find_place(location: ir.Location) -> Place | None:
    if location.is_a_file():
        return Place(location.filename, location.start_line, location.start_col)
    if location.is_a_name():
        return find_place(location.child_loc)
    if location.is_a_fused():
        return next(filter(None, map(find_place, location.locations)), None)
    return None


def decode(data: bytes, file: str | None) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError as error:
        place = Place(file or "<bytes>", data.count(b"\n", 0, error.start) + 1, 1)
        raise ScriptError(f"{place}: this is not UTF-8 text; save the file as UTF-8") from None


class _Texts:
    """The latest texts. With no time of modification, linecache would never drop one."""

    def __init__(self) -> None:
        self._sizes, self._total, self._lock = dict[str, int](), 0, create_lock()

    def add(self, file: str, size: int, lines: list[str]) -> None:
        with self._lock:
            self._total += size - self._sizes.pop(file, 0)
            while self._sizes and self._total > _MOST_REMEMBERED:
                oldest = next(iter(self._sizes))
                self._total -= self._sizes.pop(oldest)
                linecache.cache.pop(oldest, None)
            self._sizes[file] = size
            linecache.cache[file] = (size, None, lines, file)


_texts = _Texts()


def remember_source(text: str, file: str | None, kind: str) -> tuple[str, list[str]]:
    """The name and the lines of text that may be in no file, kept for errors to quote."""
    text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    lines = [line + "\n" for line in text.split("\n")]
    file = file or f"<{kind}-{zlib.crc32(text.encode(errors='replace')):08x}>"
    _texts.add(file, len(text), lines)
    return file, lines


def read_line(file: str, line: int) -> str:
    """MLIR text can give any path as a location, and reading a pipe might never end."""
    is_source = file in linecache.cache or os.path.isfile(file)
    return linecache.getline(file, line).rstrip() if is_source else ""


def _shown(source: str) -> str:
    """This shows a no-break space, and keeps control codes from the terminal."""
    return "".join(each if each.isprintable() else "?" for each in source.replace("\t", " "))


def point_at(place: Place | None, message: str) -> str:
    """`message` with its place before it, and its source line after it."""
    if len(message) > _LONGEST_MESSAGE:
        message = f"{message[:200]}...{message[-200:]}"
    if place is None:
        return message
    source = read_line(place.file, place.line)
    if not source:
        return f"{place}: {message}"
    indent = len(source) - len(source.lstrip())
    column = min(max(place.column - 1, indent), len(source))
    first = max(indent, column - _LONGEST_QUOTE // 2) if len(source) > _LONGEST_QUOTE else indent
    shown = _shown(source[first : first + _LONGEST_QUOTE])
    return f"{place}: {message}\n    {shown}\n    {' ' * (column - first)}^"


Quotation = tuple[str, list[tuple[Place, str]]]
"""What `quote` gave, and the places and the labels in it."""
_quotations: ContextVar[list[Quotation] | None] = ContextVar("quotations", default=None)


@contextmanager
def recording_quotes() -> Iterator[list[Quotation]]:
    found: list[Quotation] = []
    token = _quotations.set(found)
    try:
        yield found
    finally:
        _quotations.reset(token)


def quote(marks: Sequence[tuple[ir.Location, str]]) -> str:
    """The source lines of `marks`, each with its label underneath, to follow a message."""
    lines: dict[tuple[str, int], list[tuple[Place, str]]] = {}
    for location, label in marks:
        if place := find_place(location):
            lines.setdefault((place.file, place.line), []).append((place, label))
    text = ""
    for (file, line), labels in lines.items():
        prefix = f"  {labels[0][0]}    "
        source = read_line(file, line)
        if not 0 < len(source.lstrip()) <= 2 * _LONGEST_QUOTE:
            text += f"\n{prefix}{', '.join(dict.fromkeys(label for _, label in labels))}"
            continue
        indent = len(source) - len(source.lstrip())
        under = ""
        for place, label in sorted(set(labels)):
            column = len(prefix) + max(min(place.column - 1, len(source)) - indent, 0)
            under = under.ljust(column) + f"^ {label} "
        text += f"\n{prefix}{_shown(source.lstrip())}\n{under.rstrip()}"
    if (found := _quotations.get()) is not None:
        found.append((text, [mark for labels in lines.values() for mark in labels]))
    return text
