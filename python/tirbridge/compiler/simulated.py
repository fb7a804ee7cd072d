"""Kernels for the target `gpusim`."""

from collections.abc import Mapping
from functools import cached_property

from mlir import ir

from tirbridge.ir.context import create_context, to_bytecode
from tirbridge.kernel import Kernel
from tirbridge.runtime.calls import Entry, Signature
from tirbridge.runtime.code import Code
from tirbridge.runtime.forks import create_lock
from tirbridge.target.target import Target


class SimulatedCode(Code):
    """A module in the `gpu` dialect."""

    forms = ("mlir",)
    takes_numpy = True

    def __init__(
        self, module: ir.Module | bytes, target: Target, signatures: Mapping[str, Signature]
    ) -> None:
        """`module` may be the bytecode that `save` gave."""
        self.target, self._given, self._signatures = target, module, signatures
        # The module's context is not safe for threads.
        self._lock = create_lock()

    @cached_property
    def _module(self) -> ir.Module:
        given = self._given
        return ir.Module.parse(given, create_context()) if isinstance(given, bytes) else given

    def save(self) -> list[bytes]:
        with self._lock:
            return [to_bytecode(self._module.operation)]

    def __reduce__(self) -> tuple[object, ...]:
        return SimulatedCode, (*self.save(), self.target, self._signatures)

    def load(self, name: str) -> Entry:
        from tirbridge.simulate.gpu import simulate

        assert self.target.arch is not None
        with self._lock:
            return simulate(self._module, name, self._signatures[name], self.target.arch)

    def source(self, form: str) -> str:
        with self._lock:
            return str(self._module)


class SimulatedKernel(Kernel):
    """The simulator checks and explains its own arguments."""

    def __call__(self, /, *arguments: object, **named: object) -> None:
        if named or self._signature is None:
            return self._call_by_name(arguments, named) if named else self._entry()
        self._signature.check_count(len(arguments))
        try:
            self._entry(*arguments)
        except ValueError as error:
            self._signature.advise_packing(arguments, error)
            raise
