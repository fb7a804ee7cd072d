"""What a `Kernel` runs: compiled, simulated or loaded code, behind one interface."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from tirbridge.errors import CompileError, DeviceError, Error
from tirbridge.runtime.calls import Entry, Signature
from tirbridge.runtime.plan import Plan


class GpuChoice(NamedTuple):
    """Which GPU an argument must be on."""

    follows: tuple[str, ...]
    """The parameters that are on the same one."""
    default: int
    """Its ordinal, if a call has none of those."""


class Code(ABC):
    """The functions of one module, for one target."""

    forms: tuple[str, ...] = ()
    """What `source` takes."""

    target: Any
    """A `Target`, or in a library its text, since reading that needs MLIR."""

    takes_numpy = False
    """Whether its entry points are Python, and so need the arrays themselves."""

    @abstractmethod
    def load(self, name: str) -> Entry: ...

    def source(self, form: str) -> str:
        raise NotImplementedError

    def of_device(self, reference: object) -> "Code":
        raise ValueError(f"the kernel has one target, and no device named {reference!r:.60}")

    def choose_gpu(self, signature: Signature, parameter: str) -> GpuChoice | None:
        """`None` for an array in CPU memory."""
        buffers = tuple(each.name for each in signature.parameters if each.is_buffer)
        return GpuChoice(buffers, 0) if str(self.target).startswith("cuda") else None

    def profile(self, resets: bool) -> Any:
        raise Error("it was not compiled with `profile=True`")

    def plan(self, name: str) -> Plan | None:
        return None

    def with_devices(self, mapping: object, missing_here: Callable[[str], str | None]) -> "Code":
        """`missing_here` says why this machine cannot run the code of a CPU target."""
        raise DeviceError("the kernel has no virtual devices to map; compile it with `devices=`")

    def library(self, signatures: Mapping[str, Signature]) -> bytes:
        """The contents of a shared library that offers `signatures`."""
        raise CompileError(f'a kernel for {str(self)!r} cannot be exported; compile it for "cuda"')

    def object_file(self) -> bytes:
        raise CompileError(
            f"this kernel for {str(self)!r} has no object file; "
            'that takes one compiled here, for "cpu" or "cuda" alone'
        )

    def __str__(self) -> str:
        return str(self.target)
