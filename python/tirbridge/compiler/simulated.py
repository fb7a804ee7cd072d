"""Kernels for the target `gpusim`."""

import ctypes
import math
import struct
from collections.abc import Mapping
from functools import cached_property
from itertools import count, islice
from typing import Any

from mlir import ir

from tirbridge.errors import SimulationError
from tirbridge.ir.context import create_context, to_bytecode
from tirbridge.ir.signature import strided_layout
from tirbridge.ir.structure import body_of, is_buffer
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

    _uses_dlpack = False

    def __call__(self, /, *arguments: object, **named: object) -> None:
        if named or self._signature is None:
            return self._call_by_name(arguments, named) if named else self._entry()
        self._signature.check_count(len(arguments))
        try:
            self._entry(*arguments)
        except ValueError as error:
            self._signature.advise_packing(arguments, error)
            raise


class SimulatedStage:
    """Gives the simulator arrays on the executor's memory."""

    def __init__(self, code: SimulatedCode, name: str) -> None:
        self._run = code.load(name)
        with code._lock:
            values = body_of(ir.SymbolTable(code._module.operation)[name]).arguments
            self._parameters = [
                (parameter.dtype, value.type.rank, strided_layout(value) is not None)
                if is_buffer(value)
                else (parameter.dtype, None, False)
                for parameter, value in zip(code._signatures[name].parameters, values)
            ]

    def __call__(self, slots: Any) -> None:
        words, arguments = map(slots.__getitem__, count()), []
        for dtype, rank, is_strided in self._parameters:
            if rank is None:
                arguments.append(_read_scalar(dtype, next(words)))
                continue
            address, *shape = islice(words, 1 + rank)
            strides = list(islice(words, rank)) if is_strided else None
            arguments.append(_array_at(address, dtype, shape, strides))
        try:
            self._run(*arguments)
        except (TypeError, ValueError) as error:
            # The caller's own arguments were accepted, and earlier stages have run.
            raise SimulationError(str(error)) from None


def _read_scalar(dtype: str, word: int) -> Any:
    if "float" in dtype:
        return struct.unpack("d", struct.pack("q", word))[0]
    if dtype == "bool":
        return word & 1
    return word % 2 ** int(dtype[4:]) if dtype.startswith("uint") else word


def _array_at(address: int, dtype: str, shape: list[int], strides: list[int] | None) -> Any:
    import numpy

    from tirbridge.runtime.arrays import numpy_type

    kind = numpy_type(dtype)
    if 0 in shape:
        return numpy.empty(shape, kind)
    steps = strides and [stride * kind.itemsize for stride in strides]
    reaches = [(extent - 1) * step for extent, step in zip(shape, steps or ())]
    before = -sum(reach for reach in reaches if reach < 0)
    size = kind.itemsize + sum(map(abs, reaches)) if steps else math.prod(shape) * kind.itemsize
    memory = (ctypes.c_char * size).from_address(address - before)
    return numpy.ndarray(shape, kind, memoryview(memory), before, steps or None)
