"""The arguments of a call, from the words of a command."""

import os
import tokenize
from argparse import Namespace
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

import tirbridge as tb
from tirbridge.commands.hints import read_options
from tirbridge.commands.models import explain, name_results, signature_of
from tirbridge.runtime.arrays import Array, allocate, evaluate, fill, numpy_type, symbols_of
from tirbridge.runtime.calls import Parameter, Signature
from tirbridge.runtime.tables import find_sources

_TRUTHS = {"true": 1, "false": 0}


def assign(words: Sequence[str], parameters: Sequence[Parameter], what: str) -> dict[str, str]:
    """The text for each parameter that `words` give one, by name or by position."""
    names = [parameter.name for parameter in parameters]
    listed, given, unnamed = ", ".join(names), {}, []
    for word in words:
        name, equals, value = word.partition("=")
        if not equals or not (name in names or name.isidentifier()):
            unnamed.append(word)
        elif name not in names:
            raise tb.Error(f"no {what} is named `{name}`; the {what}s are {listed}")
        elif name in given:
            raise tb.Error(f"`{name}` is given twice")
        else:
            given[name] = value
    left = [parameter for parameter in parameters if parameter.name not in given]
    if len(unnamed) > len(left):
        raise tb.Error(f"{unnamed[len(left)]} is one {what} too many; the {what}s are {listed}")
    inputs = [parameter for parameter in left if not parameter.is_written]
    takers = inputs if len(unnamed) <= len(inputs) else left
    return given | {parameter.name: word for parameter, word in zip(takers, unnamed)}


def _read_array(parameter: Parameter, path: str) -> Array:
    try:
        # Mapped, so that a header cannot ask for more memory than the file has.
        array: Array = np.lib.format.open_memmap(path, "r")
    except FileNotFoundError:
        advice = "; -o names the file for a result" * parameter.is_written
        raise tb.Error(f"there is no file {path} for `{parameter.name}`{advice}") from None
    except (ValueError, SyntaxError, OverflowError, tokenize.TokenError) as error:
        raise tb.Error(f"{path} is not a whole .npy file of numbers ({error!s:.80})") from None
    wanted = numpy_type(parameter.dtype)
    # The format has no name for bfloat16, so NumPy saves it as pairs of bytes.
    if parameter.dtype == "bfloat16" and array.dtype == np.dtype("V2"):
        return array.view(wanted)
    if array.dtype.newbyteorder("=") != wanted:
        raise tb.Error(f"`{parameter.name}` must be {wanted}, but {path} holds {array.dtype}")
    return array.astype(wanted, copy=False)


def _read_scalar(parameter: Parameter, text: str) -> int | float:
    try:
        if parameter.dtype == "bool" and text.lower() in _TRUTHS:
            return _TRUTHS[text.lower()]
        return float(text) if "float" in parameter.dtype else int(text)
    except ValueError:
        kind = parameter.dtype
        raise tb.Error(f"`{parameter.name}` is a scalar of type {kind}, not {text!r:.60}") from None


def read_value(parameter: Parameter, text: str) -> Array | int | float:
    return (_read_array if parameter.is_buffer else _read_scalar)(parameter, text)


class CallArguments:
    """The arguments that were given, with zeros for the other buffers."""

    def __init__(
        self, compiled: "tb.Kernel | tb.Model", options: Namespace, needs_inputs: bool
    ) -> None:
        self.compiled = compiled
        signature = (
            compiled._signature if isinstance(compiled, tb.Kernel) else signature_of(compiled)
        )
        assert signature is not None
        self.signature = signature
        hints, parameters = read_options(options), self.signature.parameters
        self.given = assign(options.arguments, parameters, "parameter")
        self.files = [self.given.get(each.name) for each in parameters if each.is_buffer]
        _check_sizes(hints.numbers, self.signature)
        self.sizes = hints.numbers
        self._bind(hints.constants)
        parameters = self.signature.parameters
        values: dict[str, Any] = {}
        for each in parameters:
            if each.name in self.given:
                values[each.name] = self._read(each)
                self._learn(each, values[each.name])
            elif not each.is_buffer and each.name in self.sizes:
                values[each.name] = self.sizes[each.name]
            elif not each.is_buffer or (needs_inputs and not each.is_written):
                form = "FILE.npy" if each.is_buffer else "NUMBER"
                raise tb.Error(f"`{each.name}` needs a value, as in {each.name}={form}")
        self.values = [
            self._place(each, values.get(each.name)) if each.is_buffer else values[each.name]
            for each in parameters
        ]
        if options.explain and not isinstance(compiled, tb.Kernel):
            symbols = find_sources(compiled.program)
            explain(compiled, {name: self.sizes[name] for name in symbols if name in self.sizes})

    def _read(self, parameter: Parameter) -> Array | int | float:
        text = self.given[parameter.name]
        # A model takes its scalars as arrays of rank 0.
        is_scalar = self.signature.shapes.get(parameter.name) == () and not os.path.exists(text)
        if not is_scalar or text.endswith(".npy") or isinstance(self.compiled, tb.Kernel):
            return read_value(parameter, text)
        with reporting_failures():
            number = self.signature.read_scalar(parameter, _read_scalar(parameter, text))
        return np.array(number, numpy_type(parameter.dtype))

    def _bind(self, constants: Sequence[str]) -> None:
        """Pack those that have a value. Any other stays a parameter, of its packed shape."""
        parameters = {each.name: each for each in self.signature.parameters}
        for name in (name for name in constants if name not in parameters):
            listed = ", ".join(parameters)
            raise tb.Error(f"no parameter is named {name!r:.60}; the parameters are {listed}")
        names = [name for name in constants if name in self.given]
        if not names:
            return
        values = {name: read_value(parameters[name], self.given[name]) for name in names}
        assert isinstance(self.compiled, tb.Kernel)
        with reporting_failures():
            kernel = self.compiled = self.compiled.with_constants(**values)
        assert kernel._signature is not None
        self.signature = kernel._signature
        for name in names:
            for symbol, size in kernel._constants[self.signature.name][name].sizes.items():
                self._settle(symbol, size, name)

    def _settle(self, symbol: str, size: int, name: str) -> None:
        if (known := self.sizes.setdefault(symbol, size)) != size:
            raise tb.Error(f"`{symbol}` is {known}, but {self.given[name]} makes it {size}")

    def _learn(self, parameter: Parameter, value: Any) -> None:
        name, shape = parameter.name, self.signature.shapes.get(parameter.name)
        if shape is not None and len(shape) != value.ndim:
            got = f"{self.given[name]} has the shape {value.shape}"
            raise tb.Error(f"`{name}` must have rank {len(shape)}, but {got}")
        pairs = [(name, value)] if isinstance(value, int) else []
        for symbol, size in zip(shape, value.shape) if shape else pairs:
            if isinstance(symbol, str):
                self._settle(symbol, size, name)

    def _place(self, parameter: Parameter, contents: Array | None) -> Array:
        name = parameter.name
        declared = self.signature.shapes.get(name)
        if contents is not None:
            shape = list(contents.shape)
        elif declared is None:
            raise tb.Error(f"the shape of `{name}` is not known; give it, as in {name}=FILE.npy")
        elif missing := sorted(symbols_of(["", *declared]) - self.sizes.keys()):
            advice = ",".join(f"{symbol}=..." for symbol in missing)
            raise tb.Error(f"the shape of `{name}` is not known; add --size {advice}")
        else:
            shape = [evaluate(size, self.sizes) for size in declared]
        array = allocate(parameter, shape, self.signature.strides.get(name, ()), self.sizes)
        if contents is not None:
            fill(parameter, array, contents)
        return array

    @property
    def output_names(self) -> list[str]:
        if isinstance(self.compiled, tb.Kernel):
            return [each.name for each in self.signature.parameters if each.is_written]
        return name_results(self.compiled)

    def bound(self) -> Callable[[], Any]:
        """The call, with nothing around it."""
        if isinstance(self.compiled, tb.Kernel):
            return partial(self.compiled, *self.values)
        return partial(self.compiled.run, self.values)

    def __call__(self) -> list[Array]:
        """The outputs."""
        with reporting_failures():
            results = self.bound()()
        pairs = zip(self.signature.parameters, self.values)
        return results or [value for each, value in pairs if each.is_written]


@contextmanager
def reporting_failures() -> Iterator[None]:
    """Refused arguments and failed assertions."""
    try:
        yield
    except (TypeError, ValueError, RuntimeError) as error:
        raise tb.Error(str(error)) from None


def _check_sizes(sizes: Iterable[str], signature: Signature) -> None:
    known = symbols_of(["", *(size for shape in signature.shapes.values() for size in shape)])
    scalars = {each.name for each in signature.parameters if not each.is_buffer}
    for name in (name for name in sizes if name not in known | scalars):
        listed = ", ".join(sorted(known)) or "none"
        raise tb.Error(f"`{signature.name}` has no size {name!r:.60}; it has {listed}")
