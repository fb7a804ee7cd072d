"""The reference interpreter. Only layouts and empty reductions come from the lowering."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any

import numpy as np
from mlir import ir

from tirbridge.ir.context import apply_passes, copy_module
from tirbridge.ir.dtypes import DTYPES, FLOAT8S, NIBBLES
from tirbridge.ir.signature import axis_read_by, declared_numbers, signature_of, strided_layout
from tirbridge.ir.structure import body_of, buffer_attributes, is_buffer, is_dense
from tirbridge.runtime import nibbles
from tirbridge.runtime.arrays import Array, may_overlap_itself, view_as_numpy
from tirbridge.runtime.calls import Parameter, Signature
from tirbridge.simulate.arguments import (
    Scattered,
    may_overlap,
    span_of,
    strides_of,
    to_numbers,
    write_back,
)
from tirbridge.simulate.closures import Registers, refuse
from tirbridge.simulate.control import Control, Return
from tirbridge.simulate.foreign import ForeignCalls
from tirbridge.simulate.memory import View
from tirbridge.simulate.scalars import encode, narrower
from tirbridge.simulate.vector_accesses import VectorAccesses

_FINDING_IN_PLACE = "tir-choose-target-code, tir-lower-exits, tir-mark-in-place"


class Program(VectorAccesses, Control, ForeignCalls):
    """One function, ready to run."""


def _is_passable(buffer: ir.Value) -> bool:
    return is_dense(buffer) or strided_layout(buffer) is not None


def _is_same(a: Array, b: Array) -> bool:
    steps = zip(a.shape, a.strides, b.strides)
    is_alike = a.shape == b.shape and all(size == 1 or x == y for size, x, y in steps)
    return is_alike and a.ctypes.data == b.ctypes.data


def _spell(numbers: Sequence[Any]) -> str:
    text = ", ".join(str(number) if isinstance(number, int) else "?" for number in numbers)
    return f"({text}{',' * (len(numbers) == 1)})"


class Entry:
    """Checks the arguments of a function, and runs it."""

    _program_type = Program

    def __init__(self, op: ir.OpView, signature: Signature | None = None) -> None:
        self._op, self._signature = op, signature or signature_of(op)
        self._values, self._is_stage = list(body_of(op).arguments), "tir.stage" in op.attributes
        for parameter, value in zip(self._signature.parameters, self._values):
            if parameter.dtype not in DTYPES or (is_buffer(value) and not _is_passable(value)):
                refuse(op, f"a caller cannot pass `{parameter.name}` of type {value.type}")
        if len(op.type.results):
            refuse(op, f"`{self._signature.name}` returns a value; write results to parameters")
        with self._limiting_depth():
            self._program = program = self._program_type(op)
            self._slots = [program.slot(value) for value in self._values]
            declared = [declared_numbers(v) if is_buffer(v) else [] for v in self._values]
            ranks = [value.type.rank if is_buffer(value) else 0 for value in self._values]
            numbers = [
                [program.evaluator(each) if isinstance(each, ir.Value) else each for each in own]
                for own in declared
            ]
        self._shapes = [own[:rank] for own, rank in zip(numbers, ranks)]
        self._layouts = {
            at: (own[rank:-1], own[-1] or 0)
            for at, (own, rank) in enumerate(zip(numbers, ranks))
            if len(own) > rank
        }
        """The declared strides and the offset of each parameter that has them."""
        self._shared_strides = [
            ((at, axis), (source[0], source[1] - ranks[source[0]]))
            for at in self._layouts
            for axis, tie in enumerate(declared[at][ranks[at] : -1])
            if isinstance(tie, ir.Value) and (source := axis_read_by(tie))
            if 0 <= source[1] - ranks[source[0]] < ranks[source[0]]
        ]
        """Each axis that is tied to the stride of an axis, with that axis."""

    @contextmanager
    def _limiting_depth(self) -> Iterator[None]:
        try:
            yield
        except RecursionError:
            refuse(self._op, "calls, loops or sizes are nested too deeply to interpret")

    def __call__(self, *arguments: object) -> None:
        self._signature.check_count(len(arguments))
        registers, arrays = self._program.start(), {}
        parameters = self._signature.parameters
        for at, (parameter, argument) in enumerate(zip(parameters, arguments)):
            if parameter.is_buffer:
                arrays[at] = self._read_array(parameter, argument, self._shapes[at])
                registers[self._slots[at]] = self._view(at, arrays[at])
            else:
                number = self._signature.read_scalar(parameter, argument)
                if parameter.dtype in FLOAT8S and isinstance(self._values[at].type, ir.IntegerType):
                    # The lowering holds it as its bits.
                    number = encode(FLOAT8S[parameter.dtype], number)
                registers[self._slots[at]] = narrower(self._values[at].type)(number)
        self._settle_free_strides(arrays, registers)
        # The executor has checked the call, and its scratch may be empty.
        if not self._is_stage:
            self._check_sizes(arrays, registers)
            self._check_strides(arrays, registers)
            outputs = [at for at in arrays if parameters[at].is_written]
            if outputs and not any(arrays[at].size for at in outputs):
                return
            self._check_memory(arrays)

        with np.errstate(all="ignore"), self._limiting_depth():
            self._run(arrays, registers)
        for at, array in arrays.items():
            if parameters[at].dtype in NIBBLES and parameters[at].is_written:
                given, is_packed = self._find_nibbles(parameters[at], arguments[at])
                given[...] = nibbles.pack(array).reshape(given.shape) if is_packed else array & 15

    def _run(self, arrays: dict[int, Array], registers: Registers) -> None:
        outputs = [at for at in arrays if self._signature.parameters[at].is_written]
        before = {at: to_numbers(array) for at, array in arrays.items()}
        for at, numbers in before.items():
            view = registers[self._slots[at]]
            if at in self._layouts:
                span = span_of(view.shape, view.strides, view.offset)
                view.data = Scattered(list(view.positions()), numbers, span, view.count_before())
            else:
                view.data = numbers.copy() if at in outputs else numbers
        with suppress(Return):
            self._program.run(registers)
        for at in outputs:
            view = registers[self._slots[at]]
            after = [view.data[p] for p in view.positions()] if at in self._layouts else view.data
            write_back(arrays[at], before[at], after)

    def _refuse(self, parameter: Parameter, expected: str, got: str) -> ValueError:
        return ValueError(self._signature.refusal(parameter, expected, got))

    def _find_nibbles(self, parameter: Parameter, value: Any) -> tuple[Array, bool]:
        """The caller's bytes, and whether each holds two elements."""
        array = nibbles.view_unpacked(value, parameter.dtype)
        is_packed = array is None
        array = self._signature.share(parameter, view_as_numpy, value) if array is None else array
        if array.dtype != "uint8" or (is_packed and not array.ndim):
            expected = f"have dtype {parameter.dtype}, or uint8 with two elements in each"
            raise TypeError(self._signature.refusal(parameter, expected, str(array.dtype)))
        self._signature.check_numpy(parameter._replace(dtype="uint8"), array)
        return array, is_packed

    def _read_array(self, parameter: Parameter, value: Any, shape: Sequence[Any]) -> Array:
        if isinstance(value, np.generic) and not parameter.is_written:
            value = np.asarray(value)
        if parameter.dtype in NIBBLES:
            array, is_packed = self._find_nibbles(parameter, value)
            if is_packed:
                array = nibbles.unpack(array, (*array.shape[:-1], 2 * array.shape[-1]))
            array = np.array(nibbles.extend_sign(array), order="C")
        else:
            array = self._signature.share(parameter, view_as_numpy, value)
            self._signature.check_numpy(parameter, array)
        wanted = f"shape {_spell(shape)}"
        if array.ndim != len(shape):
            got = f"rank {array.ndim} and shape {array.shape}"
            raise self._refuse(parameter, f"have rank {len(shape)} and {wanted}", got)
        if any(isinstance(size, int) and size != got for size, got in zip(shape, array.shape)):
            raise self._refuse(parameter, f"have {wanted}", str(array.shape))
        return array

    def _view(self, at: int, array: Array) -> View:
        """It has no data yet."""
        parameter, given = self._signature.parameters[at], strides_of(array)
        if at not in self._layouts:
            view = View.dense(parameter.name, array.shape, [])
            if not array.flags.c_contiguous:
                expected = f"be contiguous, with element strides {tuple(view.strides)}"
                raise self._refuse(parameter, expected, f"strides {given}")
            return view
        declared, offset = self._layouts[at]
        strides = [own if isinstance(own, int) else got for own, got in zip(declared, given)]
        for size, stride, got in zip(array.shape, strides, given) if array.size else ():
            if size > 1 and stride != got:
                expected = f"have element strides {_spell(declared)}"
                raise self._refuse(parameter, expected, f"strides {given}")
        return View(parameter.name, [], array.shape, strides, offset)

    def _settle_free_strides(self, arrays: dict[int, Array], registers: Registers) -> None:
        """An axis of size 1 may have any stride, so its symbol takes that of another axis."""
        for (at, axis), (source, theirs) in self._shared_strides:
            if arrays[source].shape[theirs] == 1 and arrays[at].shape[axis] != 1:
                registers[self._slots[source]].strides[theirs] = strides_of(arrays[at])[axis]

    def _check_strides(self, arrays: dict[int, Array], registers: Registers) -> None:
        for at, (declared, _) in self._layouts.items():
            array, given = arrays[at], strides_of(arrays[at])
            wanted = tuple(s(registers) if callable(s) else got for s, got in zip(declared, given))
            if array.size and any(n > 1 and a != b for n, a, b in zip(array.shape, wanted, given)):
                expected = f"have element strides {wanted} in this call"
                raise self._refuse(self._signature.parameters[at], expected, f"strides {given}")

    def _check_sizes(self, arrays: dict[int, Array], registers: Registers) -> None:
        for at, array in arrays.items():
            sizes = zip(self._shapes[at], array.shape)
            wanted = tuple(size(registers) if callable(size) else got for size, got in sizes)
            if wanted != array.shape:
                parameter = self._signature.parameters[at]
                raise self._refuse(parameter, f"have shape {wanted} in this call", str(array.shape))

    @cached_property
    def _in_place(self) -> list[list[int]]:
        """For each parameter, the outputs that may be the same array."""
        function, module = self._op, None
        if self._program_type is Program:
            module = apply_passes(copy_module(function.operation.parent), _FINDING_IN_PLACE)
            function = ir.SymbolTable(module.operation)[function.attributes["sym_name"].value]
        marks = (buffer_attributes(v).get("tir.in_place") for v in body_of(function).arguments)
        return [list(mark or ()) for mark in marks]

    def _check_memory(self, arrays: dict[int, Array]) -> None:
        parameters = self._signature.parameters
        for at, array in arrays.items():
            if not array.size:
                continue
            if (
                parameters[at].is_written
                and at in self._layouts
                and may_overlap_itself(array.shape, strides_of(array))
            ):
                got = f"shape {array.shape} with strides {strides_of(array)}"
                raise self._refuse(parameters[at], "not overlap itself, since it is written", got)
            for other in arrays if parameters[at].is_written else ():
                if other != at and may_overlap(array, arrays[other]):
                    if _is_same(array, arrays[other]) and at in self._in_place[other]:
                        continue
                    expected = "not overlap another argument, since it is written"
                    got = f"memory that `{parameters[other].name}` also covers"
                    raise self._refuse(parameters[at], expected, got)
