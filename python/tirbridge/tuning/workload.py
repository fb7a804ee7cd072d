"""The arguments that candidates run on, and what counts as the same result."""

import json
import math
import operator
from collections.abc import Mapping, Sequence
from typing import Any

import ml_dtypes
import numpy as np

from tirbridge.compiler.signatures import signature_with_packings
from tirbridge.errors import Error
from tirbridge.ir.structure import collect, constant_of, dtype_of
from tirbridge.runtime.arrays import (
    Array,
    allocate,
    evaluate,
    fill,
    numpy_type,
    randomize,
    safe_index,
    symbols_of,
)
from tirbridge.runtime.calls import Parameter
from tirbridge.schedule.block_reader import TYPICAL_EXTENT
from tirbridge.script.program import PrimFunc
from tirbridge.tuning.keys import digest

_MOST_GUESSED_ELEMENTS = 1 << 20
# Rounding errors add up as a random walk, and this many deviations cover every element.
_MARGIN = 4


def _epsilon(dtype: str) -> float:
    if "float" not in dtype:
        return 0.0
    return float(ml_dtypes.finfo(dtype).eps)  # type: ignore[no-untyped-call]


class Workload:
    """Random values are drawn again in each worker, so that only the user's own have to travel."""

    def __init__(
        self, function: PrimFunc, sizes: Mapping[str, int], inputs: Mapping[str, Any]
    ) -> None:
        self.signature = signature = signature_with_packings(function.operation)
        self.symbols = symbols_of(["", *(n for each in signature.shapes.values() for n in each)])
        self.scalars = {each.name for each in signature.parameters if not each.is_buffer}
        self.symbols |= self.scalars & sizes.keys()
        self._given = {
            each.name: self._read(each, inputs[each.name])
            for each in signature.parameters
            if each.name in inputs
        }
        stated = self._read_sizes(sizes)
        self.guessed = self.symbols - stated.keys()
        self.sizes = self._guess_sizes(stated)
        buffers = (each.name for each in signature.parameters if each.is_buffer)
        self._shapes = {name: self._find_shape(name) for name in buffers}
        self.tolerance = self._find_tolerance(function)

    def _read(self, parameter: Parameter, value: Any) -> Any:
        if not parameter.is_buffer:
            return self.signature.read_scalar(parameter, value)
        array = np.asarray(value)
        if array.dtype.newbyteorder("=") != numpy_type(parameter.dtype):
            raise Error(f"`{parameter.name}` must be {parameter.dtype}, but is {array.dtype}")
        return array

    def _read_sizes(self, stated: Mapping[str, int]) -> dict[str, int]:
        sizes = {name: operator.index(stated[name]) for name in self.symbols & stated.keys()}
        for name, value in self._given.items():
            shape = self.signature.shapes.get(name, ())
            pairs = zip(shape, value.shape) if isinstance(value, np.ndarray) else [(name, value)]
            for symbol, size in pairs:
                is_symbol = isinstance(symbol, str) and symbol in self.symbols
                if is_symbol and sizes.setdefault(str(symbol), size) != size:
                    known = sizes[str(symbol)]
                    raise Error(f"`{symbol}` is {known}, but `{name}` makes it {size}")
        return sizes

    def _guess_sizes(self, sizes: dict[str, int]) -> dict[str, int]:
        missing, guess = self.guessed, TYPICAL_EXTENT
        shapes = [s for s in self.signature.shapes.values() if symbols_of(["", *s]) & missing]
        while True:
            whole = sizes | dict.fromkeys(missing, guess)
            counts = (math.prod(evaluate(size, whole) for size in shape) for shape in shapes)
            if guess == 1 or max(counts, default=0) <= _MOST_GUESSED_ELEMENTS:
                return whole
            guess //= 2

    def _find_shape(self, name: str) -> tuple[int, ...]:
        given = self._given[name].shape if name in self._given else None
        if name not in self.signature.shapes:
            if given is None:
                raise Error(f"the shape of `{name}` is not known; give it among the inputs")
            return tuple(given)
        shape = tuple(evaluate(size, self.sizes) for size in self.signature.shapes[name])
        if given not in (None, shape):
            raise Error(f"`{name}` must have the shape {shape}, but has {given}")
        return shape

    def _find_tolerance(self, function: PrimFunc) -> float:
        """A rounding of the coarsest type, and the square root of each float reduction's length."""

        def coarsest(root: Any) -> float:
            stores = collect(root, "memref.store", "vector.store")
            return max((_epsilon(dtype_of(store.operands[1])) for store in stores), default=0.0)

        longest = max((size for shape in self._shapes.values() for size in shape), default=1)
        error = coarsest(function.operation)
        for block in collect(function.operation, "tir.block"):
            summed = [each.extent for each in block.iterators if each.kind == "reduce"]
            if summed:
                terms = math.prod(constant_of(extent) or longest for extent in summed)
                error += coarsest(block) * math.sqrt(abs(terms))
        return _MARGIN * error

    @property
    def elements(self) -> int:
        """Of the largest buffer that has a symbolic size."""
        symbolic = (n for n, shape in self.signature.shapes.items() if symbols_of(["", *shape]))
        return max((math.prod(self._shapes[name]) for name in symbolic), default=0)

    @property
    def sizes_in_order(self) -> list[str]:
        """As the parameters bring them in."""
        shapes = (self.signature.shapes.get(p.name, [p.name]) for p in self.signature.parameters)
        names = (name for shape in shapes for size in shape for name in sorted(symbols_of(size)))
        return [name for name in dict.fromkeys(names) if name in self.sizes]

    def key(self) -> str:
        """By position, since names do not count."""

        def describe(name: str) -> object:
            value = self._given.get(name, self.sizes.get(name))
            contents = digest(value.tobytes()) if isinstance(value, np.ndarray) else value
            return self._shapes.get(name), contents

        return json.dumps([describe(each.name) for each in self.signature.parameters])

    def make_arguments(self, is_signed: bool) -> list[Any]:
        random = np.random.default_rng(0)
        bound = safe_index(self._shapes.values())

        def make(each: Parameter) -> Any:
            name, is_float = each.name, "float" in each.dtype
            if not each.is_buffer:
                return self._given.get(name, self.sizes.get(name, 0.75 if is_float else 1))
            strides = self.signature.strides.get(name, ())
            array = allocate(each, self._shapes[name], strides, self.sizes)
            if name in self._given:
                fill(each, array, self._given[name])
            else:
                # Mostly positive, so that a sum does not cancel to less than its own rounding.
                randomize(each, array, random, -0.5 * is_signed, bound)
            return array

        return list(map(make, self.signature.parameters))

    def outputs(self, arguments: Sequence[Any]) -> dict[str, Array]:
        pairs = zip(self.signature.parameters, arguments)
        return {each.name: array for each, array in pairs if each.is_written}

    def find_difference(self, arguments: Sequence[Any], expected: Mapping[str, Array]) -> str:
        """Nothing if the outputs agree. Integers must be equal."""
        for name, got in self.outputs(arguments).items():
            wanted = expected[name]
            if np.array_equal(got, wanted):
                continue
            if "float" in str(got.dtype):
                got, wanted = got.astype("float64"), wanted.astype("float64")
                finite = np.abs(wanted[np.isfinite(wanted)])
                # An element near zero was rounded at the size of its terms, as a typical one was.
                slack = self.tolerance * finite.mean() if finite.size else 0.0
                agrees = np.isclose(got, wanted, self.tolerance, slack, equal_nan=True)
            else:
                agrees = got == wanted
            if not np.all(agrees):
                at = tuple(map(int, np.unravel_index(np.argmin(agrees), got.shape)))
                return f"{name}{list(at)} is {got[at]}, and {wanted[at]} in the reference"
        return ""
