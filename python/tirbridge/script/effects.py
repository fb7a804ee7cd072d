"""Calls that do something. Each must become exactly one op, so a statement keeps count of them."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from tirbridge.ir.locations import Place
from tirbridge.script.diagnostics import current_place
from tirbridge.script.expressions import Value

_PENDING: ContextVar[list[Any] | None] = ContextVar("pending", default=None)


@contextmanager
def collecting_effects() -> Iterator[list[Any]]:
    """The effects that are made meanwhile, in order. Python helpers may make them too."""
    made: list[Any] = []
    token = _PENDING.set(made)
    try:
        yield made
    finally:
        _PENDING.reset(token)


def _note(made: object) -> None:
    if (pending := _PENDING.get()) is not None:
        pending.append(made)


@dataclass(eq=False)
class Action:
    """An effect that gives no value."""

    place: Place | None = field(default_factory=current_place, kw_only=True)

    def __post_init__(self) -> None:
        _note(self)


@dataclass(eq=False)
class Command(Action):
    """One op, with the fields of a `Value`."""

    op: str
    operands: tuple[Value, ...] = ()
    attributes: dict[str, Any] = field(default_factory=dict)


def effect(dtype: str, op: str, *operands: Value, lanes: int = 0, **attributes: Any) -> Value:
    """An effect that gives a value."""
    value = Value(dtype, op, operands, attributes, loads=True, lanes=lanes, is_effect=True)
    _note(value)
    return value
