"""The place in a script that is being read, and errors that point at it."""

import inspect
import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NoReturn

from tirbridge.errors import ScriptError
from tirbridge.ir.locations import Place, point_at

_place: ContextVar[Place | None] = ContextVar("place", default=None)


@contextmanager
def at(place: Place | None) -> Iterator[None]:
    """Give `place` to the expressions and errors that arise inside."""
    token = _place.set(place)
    try:
        yield
    finally:
        _place.reset(token)


def current_place() -> Place | None:
    return _place.get()


def fail(cause: str, place: Place | None = None) -> NoReturn:
    raise ScriptError(point_at(place or _place.get() or _find_caller(), cause)) from None


def _find_caller() -> Place | None:
    frame = inspect.currentframe()
    while frame and os.path.dirname(frame.f_code.co_filename) == os.path.dirname(__file__):
        frame = frame.f_back
    # A bridge builds with these functions too, and its source is not the user's.
    if frame and frame.f_globals.get("__name__", "").startswith("tirbridge.bridges."):
        return None
    return Place(frame.f_code.co_filename, frame.f_lineno, 1) if frame else None
