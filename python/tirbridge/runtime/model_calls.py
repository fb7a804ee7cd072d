"""Calling a `ModelProgram` on flat inputs: allocating results, and entering the executor once."""

import ctypes
import numbers
import operator
import weakref
from collections.abc import Mapping, Sequence
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np

from tirbridge.runtime.arrays import Array, evaluate, numpy_type, symbols_of
from tirbridge.runtime.calls import Entry, Function, Parameter, Signature, address_of, entry_at
from tirbridge.runtime.device_arrays import upload
from tirbridge.runtime.devices import type_of
from tirbridge.runtime.programs import ModelProgram
from tirbridge.runtime.results import choose_allocator, find_example
from tirbridge.runtime.stages import StageCode
from tirbridge.runtime.streams import gpu_of
from tirbridge.runtime.tables import FUNCTION_NAME, Table, find_sources, list_parameters
from tirbridge.runtime.torch_tensors import is_tensor

_REMEMBERED_SIZES = 256
_LEADING = [Parameter(name, "int64", False, False) for name in ("model", "weights", "threads")]


def _encode(text: str) -> bytes:
    return text.replace("\0", "").encode(errors="replace")


class Weights:
    """Packed arrays, and the list of their addresses on each device that has needed them."""

    def __init__(self, arrays: Sequence[Array]) -> None:
        self.arrays = arrays
        self._placed: dict[int | None, tuple[int, object]] = {}

    def address(self, ordinal: int | None) -> int:
        if ordinal not in self._placed:
            copies = [] if ordinal is None else [upload(each, ordinal) for each in self.arrays]
            starts = [each.data_ptr() for each in copies] or [a.ctypes.data for a in self.arrays]
            table = (ctypes.c_void_p * len(starts))(*starts)
            self._placed.setdefault(ordinal, (ctypes.addressof(table), (table, copies)))
        return self._placed[ordinal][0]


class _NativeModel:
    """The runtime's object, with the memory that it points into."""

    def __init__(self, table: Table, code: StageCode) -> None:
        self._code, stages = code, code.link(table.kernels)
        self._parts = (
            (ctypes.c_int64 * len(table.words))(*table.words),
            b"".join(_encode(name) + b"\0" for name in table.names),
            (ctypes.c_char_p * len(table.texts))(*map(_encode, table.texts)),
            (ctypes.c_void_p * len(stages))(*stages),
        )
        create = ctypes.CFUNCTYPE(ctypes.c_void_p)(("tirbridge_create_model", code.runtime))
        self.address: int = create(*self._parts)
        destroy = code.runtime.tirbridge_destroy_model
        weakref.finalize(self, destroy, ctypes.c_void_p(self.address)).atexit = False


def _load_entry(code: StageCode) -> Entry:
    return code.wrap(entry_at(address_of(code.runtime.tirbridge_call_model), code))


def _read_size(value: Any, axis: int | None) -> int:
    """It is 0 for an input that the executor is going to refuse."""
    try:
        if axis is None:
            return operator.index(value)
        if hasattr(value, "shape"):
            return int(value.shape[axis])
        import tvm_ffi

        return int(tvm_ffi.from_dlpack(value).shape[axis])
    except Exception:
        return 0


def _shape_results(
    program: ModelProgram, names: Sequence[str], *values: int
) -> list[tuple[tuple[int, ...], str]]:
    sizes = dict(zip(names, values))
    return [
        (tuple(max(evaluate(each, sizes), 0) for each in shape), program.buffers[buffer].dtype)
        for buffer, shape in program.results
    ]


def _normalize(value: Any) -> Any:
    """The executor copies any other input that kernels cannot take as it is."""
    if isinstance(value, np.ndarray):
        is_odd = any(step % (value.itemsize or 1) for step in value.strides)
        if is_odd or not value.dtype.isnative:
            return value.astype(value.dtype.newbyteorder("="), order="C")
    elif is_tensor(value) and value.is_neg():
        return value.resolve_neg()
    return value


class Runner:
    """All that the models of one program share."""

    def __init__(self, program: ModelProgram, code: StageCode) -> None:
        self.program, self.code, self._table = program, code, code.tabulate(program)
        parameters = list_parameters(program)
        self.inputs = Signature(FUNCTION_NAME, parameters[: len(program.inputs)])
        whole = Signature(FUNCTION_NAME, [*_LEADING, *parameters])
        self._function = Function(whole, partial(_load_entry, code))
        self._is_cuda = type_of(code.target) == "cuda"
        self._scalars = [
            at
            for at, each in enumerate(program.inputs)
            if isinstance(each, int) and not program.buffers[each].shape
        ]
        sizes = (size for view in program.results for size in view.shape)
        names = sorted({name for size in sizes for name in symbols_of(size)})
        sources = find_sources(program)
        self._sources = [sources[name] for name in names]
        self._shape_results = lru_cache(_REMEMBERED_SIZES)(partial(_shape_results, program, names))

    @cached_property
    def _native(self) -> _NativeModel:
        return _NativeModel(self._table, self.code)

    def run(
        self,
        weights: Weights,
        inputs: Sequence[Any],
        like: object,
        threads: int,
        donated: Mapping[int, int] = {},
    ) -> list[Any]:
        if len(inputs) != len(self.inputs.parameters):
            self.inputs.check_count(len(inputs))
        native, ordinal = self._native, None
        if like is None:
            like = find_example(inputs)
        if self._is_cuda:
            found = (each for each in map(gpu_of, (like, *inputs)) if each is not None)
            ordinal = next(found, 0)
            # The executor's copies would take a call of the driver for each row.
            inputs = [each.contiguous() if is_tensor(each) else each for each in inputs]
        allocate, convert = choose_allocator(like, ordinal)
        if self._scalars:
            inputs = self._box_numbers(inputs, like, ordinal)
        shapes = self._shape_results(*[_read_size(inputs[at], axis) for at, axis in self._sources])
        results = [
            inputs[donated[at]] if at in donated else allocate(*each)
            for at, each in enumerate(shapes)
        ]
        leading = native.address, weights.address(ordinal), threads
        try:
            self._function(*leading, *inputs, *results)
        except (TypeError, ValueError):
            normal = list(map(_normalize, inputs))
            if all(map(operator.is_, normal, inputs)):
                raise
        else:
            return results if convert is None else list(map(convert, results))
        return self.run(weights, normal, like, threads, donated)

    def _box_numbers(self, inputs: Sequence[Any], like: Any, ordinal: int | None) -> list[Any]:
        """Puts each number that stands for an array of rank 0 into one."""
        boxed = list(inputs)
        for at in self._scalars:
            if not isinstance(inputs[at], numbers.Number | np.generic):
                continue
            parameter = self.inputs.parameters[at]
            number = self.inputs.read_scalar(parameter, inputs[at])
            # As in a cast, a float that is too large for its type becomes infinite.
            with np.errstate(over="ignore"):
                array = np.array(number, numpy_type(parameter.dtype))
            if ordinal is None:
                boxed[at] = array
            elif is_tensor(like) and like.is_cuda:
                # Unlike a copy, it is ordered with the caller's stream, and a graph can capture it.
                boxed[at] = choose_allocator(like, ordinal)[0]((), parameter.dtype).fill_(number)
            else:
                boxed[at] = upload(array, ordinal)
        return boxed
