"""Arguments that a kernel holds: checking and copying them, and calling with the rest."""

import ctypes
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, Protocol

import numpy as np

from tirbridge._calls import call_bound
from tirbridge.runtime.arrays import (
    Array,
    allocate,
    evaluate,
    fill,
    numpy_type,
    symbols_of,
    view_as_numpy,
)
from tirbridge.runtime.calls import Entry, ExportedArray, Parameter, Signature, Size, describe
from tirbridge.runtime.code import Code, GpuChoice
from tirbridge.runtime.device_arrays import upload
from tirbridge.runtime.nibbles import storage_of, unpack
from tirbridge.runtime.streams import gpu_of
from tirbridge.runtime.torch_tensors import find_flaw, is_tensor

_DLPACK_CPU = 1


class Layout(Protocol):
    def map_shape(self, shape: Sequence[int], /) -> Sequence[Any]: ...
    def map_array(self, array: Any, /) -> Array: ...


class ConstantArgument:
    """A number, or a packed and aligned array that nobody else has."""

    def __init__(self, value: Array | int | float, sizes: Mapping[str, int]) -> None:
        self.value = value
        self.sizes = sizes
        """The symbols that it fixes."""
        self._on_gpus: dict[int, object] = {}

    @cached_property
    def on_host(self) -> object:
        """In the form that is the quickest to pass to machine code."""
        if isinstance(self.value, np.ndarray):
            return ExportedArray(self.value, storage_of(self.value))
        # tvm-ffi's integers are signed, so the upper half of uint64 travels as a pointer.
        is_wide = isinstance(self.value, int) and self.value >= 2**63
        return ctypes.c_void_p(int(self.value)) if is_wide else self.value

    def on_gpu(self, ordinal: int) -> object:
        if ordinal not in self._on_gpus:
            self._on_gpus.setdefault(ordinal, upload(np.asarray(self.value), ordinal))
        return self._on_gpus[ordinal]


Constants = Mapping[str, ConstantArgument]
"""Those of one function, by parameter."""


def _fixed_sizes(constants: Constants) -> dict[str, int]:
    return {symbol: size for each in constants.values() for symbol, size in each.sizes.items()}


def add_constants(
    signature: Signature,
    earlier: Constants,
    values: Mapping[str, object],
    layouts: Mapping[str, Layout],
) -> Constants:
    """`signature` has every parameter, including those that are `earlier` constants."""
    free = {each.name: each for each in signature.parameters if each.name not in earlier}
    for name in values:
        if name in earlier:
            raise TypeError(f"{signature.name}: `{name}` is a constant already")
        if name not in free:
            raise TypeError(f"{signature.name}({', '.join(free)}) has no parameter {name!r:.60}")
        if free[name].is_written:
            raise ValueError(f"{signature.name}: `{name}` is an output, so it cannot be a constant")
    constants = dict(earlier)
    # Scalars come first, since a shape or a stride may use them.
    for name in sorted(values, key=lambda name: free[name].is_buffer):
        read = partial(_read_array, layouts.get(name)) if free[name].is_buffer else _read_scalar
        constants[name] = read(signature, free[name], values[name], _fixed_sizes(constants))
    return constants


def _read_scalar(
    signature: Signature, parameter: Parameter, value: Any, known: Mapping[str, int]
) -> ConstantArgument:
    is_boxed = getattr(value, "ndim", None) == 0 and hasattr(value, "item")
    number = signature.read_scalar(parameter, value.item() if is_boxed else value)
    if known.get(parameter.name, number) != number:
        expected = f"be {known[parameter.name]}, as in the shape of another constant"
        raise ValueError(signature.refusal(parameter, expected, str(number)))
    return ConstantArgument(number, {parameter.name: number} if isinstance(number, int) else {})


def _to_numpy(value: Any) -> Array:
    if is_tensor(value):
        return view_as_numpy(value.detach().cpu().resolve_neg())
    if isinstance(value, np.ndarray) or value.__dlpack_device__()[0] == _DLPACK_CPU:
        return view_as_numpy(value)
    return np.from_dlpack(value, device="cpu")


def _read_array(
    layout: Layout | None,
    signature: Signature,
    parameter: Parameter,
    value: Any,
    known: Mapping[str, int],
) -> ConstantArgument:
    if is_tensor(value) and not value.is_neg() and (flaw := find_flaw(value, False)):
        raise ValueError(signature.refusal(parameter, *flaw))
    value = np.asarray(value) if isinstance(value, np.generic) else value
    if not hasattr(value, "__dlpack__"):
        expected = f"be an array of {parameter.dtype}"
        raise TypeError(signature.refusal(parameter, expected, describe(value)))
    try:
        array = _to_numpy(value)
    except Exception as error:
        reason = str(error).partition("\n")[0]
        raise ValueError(
            f"{signature.name}: cannot read `{parameter.name}`: {reason:.160}"
        ) from None
    if parameter.dtype.endswith("int4") and array.dtype == np.uint8 and array.ndim:
        shape = (*array.shape[:-1], 2 * array.shape[-1])
        array = unpack(array, shape).view(numpy_type(parameter.dtype))
    if str(array.dtype) != parameter.dtype:
        expected = f"have dtype {parameter.dtype}"
        raise TypeError(signature.refusal(parameter, expected, str(array.dtype)))

    declared: Sequence[Size | None] | None = signature.shapes.get(parameter.name)
    if layout is not None:
        first = signature.packings[parameter.name][0]
        declared = _unpacked_shape(layout, first.shape, signature.shapes.get(parameter.name))
    sizes = _match_shape(signature, parameter, declared, array.shape, known)
    if layout is not None:
        return ConstantArgument(layout.map_array(array), sizes)
    return ConstantArgument(hold(signature, parameter, array, {**known, **sizes}), sizes)


def _unpacked_shape(
    layout: Layout, shape: Sequence[int], packed: Sequence[Size] | None
) -> list[Size | None]:
    """A signature has only the packed sizes, so a symbol is known by how those grow with it."""

    def is_size_of(axis: int, symbol: str) -> bool:
        own = {at: size for at, size in enumerate(packed or ()) if symbols_of(size) == {symbol}}
        for probe in (1, 1031, 1_000_003):
            sizes = [probe if at == axis else abs(size) for at, size in enumerate(shape)]
            mapped = layout.map_shape(sizes)
            if any(evaluate(size, {symbol: probe}) != mapped[at] for at, size in own.items()):
                return False
        return bool(own)

    symbols = sorted(symbols_of(["", *(packed or ())]))
    return [
        size if size >= 0 else next((each for each in symbols if is_size_of(axis, each)), None)
        for axis, size in enumerate(shape)
    ]


def _match_shape(
    signature: Signature,
    parameter: Parameter,
    declared: Sequence[Size | None] | None,
    shape: Sequence[int],
    known: Mapping[str, int],
) -> dict[str, int]:
    """The symbols that `shape` fixes. What is still open is checked by each call."""
    if declared is None:
        return {}
    own: dict[str, int] = {}
    for size, given in zip(declared, shape) if len(declared) == len(shape) else ():
        if isinstance(size, str):
            own.setdefault(size, known.get(size, given))
    sizes = {**known, **own}
    wanted = [
        None if size is None or symbols_of(size) - sizes.keys() else evaluate(size, sizes)
        for size in declared
    ]
    if len(wanted) != len(shape) or any(a not in (None, b) for a, b in zip(wanted, shape)):
        spelled = str(tuple(wanted)).replace("None", "?")
        expected = f"have shape {spelled}" + ", unpacked" * (parameter.name in signature.packings)
        raise ValueError(signature.refusal(parameter, expected, str(tuple(shape))))
    return own


def hold(
    signature: Signature, parameter: Parameter, array: Array, sizes: Mapping[str, int]
) -> Array:
    """An aligned copy, with the strides that the parameter declares."""
    held = allocate(parameter, array.shape, signature.strides.get(parameter.name, ()), sizes)
    fill(parameter, held, array)
    return held


Saved = Mapping[str, tuple[Array | int | float, Mapping[str, int]]]
"""The packed value of each constant, and its sizes."""


def save_constants(constants: Constants) -> Saved:
    return {name: (each.value, each.sizes) for name, each in constants.items()}


def restore_constants(signature: Signature, saved: Saved) -> Constants:
    parameters = {each.name: each for each in signature.parameters}
    known = {symbol: size for _, sizes in saved.values() for symbol, size in sizes.items()}
    constants = {}
    for name, (value, sizes) in saved.items():
        if isinstance(value, np.ndarray):
            value = hold(signature, parameters[name], value, known)
        constants[name] = ConstantArgument(value, sizes)
    return constants


def without_constants(signature: Signature, constants: Constants) -> Signature:
    """What callers see: the other parameters, with numbers for the symbols that are fixed."""
    sizes = _fixed_sizes(constants)

    def settle(size: Any) -> Any:
        if isinstance(size, list):
            return [size[0], *map(settle, size[1:])]
        return sizes.get(size, size)

    def rest(table: Mapping[str, Sequence[Any]]) -> dict[str, list[Any]]:
        return {
            name: list(map(settle, row)) for name, row in table.items() if name not in constants
        }

    parameters = [each for each in signature.parameters if each.name not in constants]
    packings = {name: each for name, each in signature.packings.items() if name not in constants}
    shapes, strides = rest(signature.shapes), rest(signature.strides)
    return Signature(signature.name, parameters, packings, shapes, strides)


def load_bound(code: Code, signature: Signature, constants: Constants) -> Entry:
    """The entry point of the other parameters."""
    entry, names = code.load(signature.name), [each.name for each in signature.parameters]
    free = [each for each in signature.parameters if each.name not in constants]
    choices = {
        name: choice
        for name, each in constants.items()
        if isinstance(each.value, np.ndarray) and (choice := code.choose_gpu(signature, name))
    }

    def bind(ordinals: Mapping[str, int]) -> Entry:
        def value_of(name: str) -> object:
            if name in ordinals:
                return constants[name].on_gpu(ordinals[name])
            return constants[name].value if code.takes_numpy else constants[name].on_host

        values = tuple(value_of(name) if name in constants else None for name in names)
        return partial(call_bound, entry, values)

    bound = _follow_gpus(bind, choices, free) if choices else bind({})
    hidden = list(_find_hidden_sizes(signature, constants, free))
    return partial(_call_checked, signature, hidden, bound) if hidden else bound


def _follow_gpus(
    bind: Callable[[Mapping[str, int]], Entry],
    choices: Mapping[str, GpuChoice],
    free: Sequence[Parameter],
) -> Entry:
    """Each constant is copied to a GPU by the first call that needs it there."""
    places = {
        choice: [at for at, each in enumerate(free) if each.name in choice.follows]
        for choice in choices.values()
    }
    entries: dict[tuple[int, ...], Entry] = {}

    def find(choice: GpuChoice, arguments: Sequence[object]) -> int:
        for at in places[choice]:
            if at < len(arguments) and (ordinal := gpu_of(arguments[at])) is not None:
                return ordinal
        return choice.default

    def call(*arguments: object) -> object:
        key = tuple([find(choice, arguments) for choice in places])
        if key not in entries:
            ordinals = dict(zip(places, key))
            entries[key] = bind({name: ordinals[choice] for name, choice in choices.items()})
        return entries[key](*arguments)

    return call


_HiddenSize = tuple[Parameter, int, int | None, int, str]
"""A free parameter, its position, its axis unless it is a scalar, the size, and its constant."""


def _find_hidden_sizes(
    signature: Signature, constants: Constants, free: Sequence[Parameter]
) -> Iterator[_HiddenSize]:
    """The entry point sees only the packed shape, which padding makes the same for many sizes."""
    for name, constant in constants.items():
        for symbol, size in constant.sizes.items() if name in signature.packings else ():
            if symbol in signature.shapes[name]:
                continue
            for at, parameter in enumerate(free):
                shape = list(signature.shapes.get(parameter.name, ()))
                if symbol in shape or (symbol == parameter.name and not parameter.is_buffer):
                    yield parameter, at, shape.index(symbol) if shape else None, size, name
                    break


def _call_checked(
    signature: Signature, hidden: Sequence[_HiddenSize], entry: Entry, *arguments: Any
) -> object:
    for parameter, at, axis, size, name in hidden:
        try:
            given = arguments[at] if axis is None else arguments[at].shape[axis]
        except (AttributeError, IndexError):
            # The entry point says what is wrong with it.
            continue
        if given != size:
            expected = f"be {size}" if axis is None else f"have size {size} on axis {axis}"
            expected += f", like the constant `{name}`"
            raise ValueError(signature.refusal(parameter, expected, f"{given!r:.40}"))
    return entry(*arguments)
