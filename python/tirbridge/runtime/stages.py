"""What a `Model` runs: compiled, simulated or loaded kernels, which only the executor calls."""

import ctypes
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from tirbridge.errors import Error
from tirbridge.runtime.calls import Entry
from tirbridge.runtime.devices import type_of
from tirbridge.runtime.programs import ModelProgram
from tirbridge.runtime.streams import on_callers_stream
from tirbridge.runtime.tables import Table

STAGE_PREFIX = "__tirbridge_stage_"


class StageCode(ABC):
    """The kernels that `KernelCall.kernel` numbers, for one target."""

    target: str
    """Spelled in full."""

    @property
    @abstractmethod
    def runtime(self) -> ctypes.CDLL:
        """The one that the kernels call."""

    @abstractmethod
    def tabulate(self, program: ModelProgram) -> Table: ...

    @abstractmethod
    def link(self, kernels: Sequence[int]) -> list[int]:
        """Their addresses, which are valid for as long as this object lives."""

    @abstractmethod
    def library(self, program: ModelProgram) -> bytes:
        """The contents of a shared library that runs `program`."""

    def profile(self, resets: bool) -> Any:
        raise Error("it was not compiled with `profile=True`")

    def wrap(self, entry: Entry) -> Entry:
        """Adds what the target needs around each call."""
        return on_callers_stream(entry) if type_of(self.target) == "cuda" else entry
