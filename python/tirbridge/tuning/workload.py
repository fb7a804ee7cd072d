"""The sizes, the inputs and the tolerance that a function is tuned with."""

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
from tirbridge.layout.parameter_layout import ParameterLayout
from tirbridge.runtime.arrays import Array, evaluate, numpy_type, symbols_of
from tirbridge.runtime.calls import Packing, Parameter
from tirbridge.schedule.block_reader import TYPICAL_EXTENT
from tirbridge.script.program import PrimFunc
from tirbridge.tuning.inputs import Inputs
from tirbridge.tuning.keys import digest

_MOST_GUESSED_ELEMENTS = 1 << 20
# Rounding errors add up as a random walk, and this many deviations cover every element.
_MARGIN = 4
# Tensor cores cut their sums off instead of rounding them, so this adds up with each term.
_TRUNCATION = 2.0**-25
# The least exact of a GPU's approximate instructions is good to 11 bits.
_APPROXIMATION = 2.0**-10


def _epsilon(dtype: str) -> float:
    if "float" not in dtype:
        return 0.0
    return float(ml_dtypes.finfo(dtype).eps)  # type: ignore[no-untyped-call]


class Workload(Inputs):
    def __init__(
        self, function: PrimFunc, sizes: Mapping[str, int], inputs: Mapping[str, Any]
    ) -> None:
        self.signature = signature = signature_with_packings(function.operation)
        self.symbols = symbols_of(["", *(n for each in signature.shapes.values() for n in each)])
        self.scalars = {each.name for each in signature.parameters if not each.is_buffer}
        self.symbols |= self.scalars & sizes.keys()
        self.given = {
            each.name: self._read(each, inputs[each.name])
            for each in signature.parameters
            if each.name in inputs
        }
        stated = self._read_sizes(sizes)
        self.guessed = self.symbols - stated.keys()
        self.sizes = self._guess_sizes(stated)
        buffers = (each.name for each in signature.parameters if each.is_buffer)
        self.shapes = {name: self._find_shape(name) for name in buffers}
        self.tolerance, self._truncation = self._find_tolerance(function)

    def _read(self, parameter: Parameter, value: Any) -> Any:
        if not parameter.is_buffer:
            return self.signature.read_scalar(parameter, value)
        array = np.asarray(value)
        if array.dtype.newbyteorder("=") != numpy_type(parameter.dtype):
            raise Error(f"`{parameter.name}` must be {parameter.dtype}, but is {array.dtype}")
        return array

    def _read_sizes(self, stated: Mapping[str, int]) -> dict[str, int]:
        sizes = {name: operator.index(stated[name]) for name in self.symbols & stated.keys()}
        for name, value in self.given.items():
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
        given = self.given[name].shape if name in self.given else None
        if name not in self.signature.shapes:
            if given is None:
                raise Error(f"the shape of `{name}` is not known; give it among the inputs")
            return tuple(given)
        shape = tuple(evaluate(size, self.sizes) for size in self.signature.shapes[name])
        if given not in (None, shape):
            raise Error(f"`{name}` must have the shape {shape}, but has {given}")
        return shape

    def _find_tolerance(self, function: PrimFunc) -> tuple[float, float]:
        """A rounding of the coarsest type, and the square root of each float reduction's length.

        The second is what tensor cores may add, if there is a type for them.
        """

        def coarsest(root: Any) -> float:
            stores = collect(root, "memref.store", "vector.store")
            return max((_epsilon(dtype_of(store.operands[1])) for store in stores), default=0.0)

        longest = max((size for shape in self.shapes.values() for size in shape), default=1)
        error, truncated = coarsest(function.operation), 0.0
        epsilons = [error, *(_epsilon(each.dtype) for each in self.signature.parameters)]
        for block in collect(function.operation, "tir.block"):
            summed = [each.extent for each in block.iterators if each.kind == "reduce"]
            if summed:
                terms = math.prod(constant_of(extent) or longest for extent in summed)
                error += coarsest(block) * math.sqrt(abs(terms))
                truncated += abs(terms) if coarsest(block) else 0
        return _MARGIN * error, truncated * _TRUNCATION * (max(epsilons) > _epsilon("float32"))

    def allow_for_gpu(self, fast_math: bool) -> None:
        """Its result is compared with a CPU's."""
        if self.tolerance:
            self.tolerance += self._truncation + _APPROXIMATION * fast_math

    def pack(self, name: str, packings: Sequence[Packing], array: Array) -> Array:
        return ParameterLayout(packings).map_array(array)

    @property
    def elements(self) -> int:
        """Of the largest buffer that has a symbolic size."""
        symbolic = (n for n, shape in self.signature.shapes.items() if symbols_of(["", *shape]))
        return max((math.prod(self.shapes[name]) for name in symbolic), default=0)

    @property
    def sizes_in_order(self) -> list[str]:
        """As the parameters bring them in."""
        shapes = (self.signature.shapes.get(p.name, [p.name]) for p in self.signature.parameters)
        names = (name for shape in shapes for size in shape for name in sorted(symbols_of(size)))
        return [name for name in dict.fromkeys(names) if name in self.sizes]

    def key(self) -> str:
        """By position, since names do not count."""

        def describe(name: str) -> object:
            value = self.given.get(name, self.sizes.get(name))
            contents = digest(value.tobytes()) if isinstance(value, np.ndarray) else value
            return self.shapes.get(name), contents

        return json.dumps([describe(each.name) for each in self.signature.parameters])
