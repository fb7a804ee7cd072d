"""A schedule from the bytes that it saved, which can be compiled without importing the steps."""

from __future__ import annotations

import sys
from abc import ABC
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, cast

from mlir import ir

from tirbridge.ir.context import create_context
from tirbridge.script.program import Module, PrimFunc

if TYPE_CHECKING:
    from tirbridge.schedule.schedule import Schedule


# An object can change only to a class that is laid out alike, which takes the same base.
class _Dormant(ABC):  # noqa: B024
    """Turns into a `Schedule` when anything but its program is asked of it, even its class."""

    def __init__(self, functions: Module, history: bytes) -> None:
        self._stored = functions, history

    def __getattribute__(self, name: str) -> Any:
        functions, _ = object.__getattribute__(self, "_stored")
        if name == "mod":
            return functions
        if name == "func" and len(functions) == 1:
            return functions["main"]
        return getattr(_wake(self), name)

    def __repr__(self) -> str:
        return repr(_wake(self))


def _wake(dormant: _Dormant) -> Schedule:
    from tirbridge.schedule.schedule import Schedule

    own = object.__getattribute__(dormant, "__dict__")
    own.update(vars(Schedule._restore(*own["_stored"])))
    object.__setattr__(dormant, "__class__", Schedule)
    del own["_stored"]
    return cast(Schedule, dormant)


def load_schedule(parts: Sequence[bytes]) -> Schedule:
    """From what `Schedule._save` gave."""
    history, *programs = parts
    functions = [PrimFunc._own(ir.Module.parse(each, create_context())) for each in programs]
    dormant = _Dormant(Module({each.name: each for each in functions}), history)
    is_imported = "tirbridge.schedule.schedule" in sys.modules
    return _wake(dormant) if is_imported else cast("Schedule", dormant)
