"""The arguments that candidates run on, and what counts as the same result.

It needs no compiler, so a kit carries it.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tirbridge.runtime.arrays import Array, allocate, fill, randomize, safe_index
from tirbridge.runtime.calls import Packing, Parameter, Signature

# Outputs are compared in pieces of this many elements, which stay in a cache once widened.
_PIECE = 1 << 16


def _widen(array: Array, dtype: str) -> Array:
    if dtype == "bfloat16":
        array = (array.view("uint16").astype("uint32") << 16).view("float32")
    return array.astype("float64")


def _find_disagreement(got: Array, wanted: Array, dtype: str, tolerance: float) -> int | None:
    """The first position at which two flat arrays differ."""
    if "float" not in dtype:
        return None if np.array_equal(got, wanted) else int(np.argmax(got != wanted))
    pieces = [slice(first, first + _PIECE) for first in range(0, got.size, _PIECE)]
    total, count = 0.0, 0
    for piece in pieces:
        sizes = np.abs(_widen(wanted[piece], dtype))
        finite = sizes[np.isfinite(sizes)]
        total, count = total + finite.sum(), count + finite.size
    # An element near zero was rounded at the size of its terms, as a typical one was.
    slack = tolerance * total / max(count, 1)
    for piece in pieces:
        own, other = _widen(got[piece], dtype), _widen(wanted[piece], dtype)
        if not (agrees := np.isclose(own, other, tolerance, slack, equal_nan=True)).all():
            return int(piece.start + np.argmin(agrees))
    return None


class Inputs(ABC):
    """Random values are drawn again in each worker, so that only the user's own have to travel."""

    signature: Signature
    sizes: dict[str, int]
    shapes: dict[str, tuple[int, ...]]
    given: dict[str, Any]
    tolerance: float
    keeps_bits = False
    """Whether bfloat16 is held as uint16, which needs nothing but NumPy."""

    @abstractmethod
    def pack(self, name: str, packings: Sequence[Packing], array: Array) -> Array:
        """The argument `name` in the layout that a candidate gave it."""

    def packings_added(self, signature: Signature, name: str) -> Sequence[Packing]:
        """Those that a candidate has beyond the function's own."""
        return signature.packings.get(name, ())[len(self.signature.packings.get(name, ())) :]

    def allocate(self, parameter: Parameter) -> Array:
        if self.keeps_bits and parameter.dtype == "bfloat16":
            parameter = parameter._replace(dtype="uint16")
        strides = self.signature.strides.get(parameter.name, ())
        return allocate(parameter, self.shapes[parameter.name], strides, self.sizes)

    def make_arguments(self, is_signed: bool) -> list[Any]:
        random = np.random.default_rng(0)
        # Mostly positive, so that a sum does not cancel to less than its own rounding.
        least, bound = -0.5 * is_signed, safe_index(self.shapes.values())

        def make(each: Parameter) -> Any:
            name, is_float = each.name, "float" in each.dtype
            if not each.is_buffer:
                return self.given.get(name, self.sizes.get(name, 0.75 if is_float else 1))
            array = self.allocate(each)
            if name in self.given:
                fill(each, array, self.given[name])
            elif each.dtype == "bfloat16":
                randomize(each, wide := np.empty(array.shape, "float32"), random, least, bound)
                array.view("uint16")[...] = wide.view("uint32") >> 16
            else:
                randomize(each, array, random, least, bound)
            return array

        return list(map(make, self.signature.parameters))

    def outputs(self, arguments: Sequence[Any]) -> dict[str, Array]:
        pairs = zip(self.signature.parameters, arguments)
        return {each.name: array for each, array in pairs if each.is_written}

    def has_nans(self, outputs: Mapping[str, Array]) -> bool:
        floats = (p for p in self.signature.parameters if p.is_written and "float" in p.dtype)
        return any(np.isnan(_widen(outputs[p.name], p.dtype)).any() for p in floats)

    def find_difference(self, arguments: Sequence[Any], expected: Mapping[str, Array]) -> str:
        """Nothing if the outputs agree. Integers must be equal."""
        dtypes = {each.name: each.dtype for each in self.signature.parameters}
        for name, array in self.outputs(arguments).items():
            got, wanted, dtype = array.ravel(), expected[name].ravel(), dtypes[name]
            if np.array_equal(got.view("uint8"), wanted.view("uint8")):
                continue
            if (at := _find_disagreement(got, wanted, dtype, self.tolerance)) is not None:
                pair = (each[at : at + 1] for each in (got, wanted))
                own, other = (_widen(e, dtype)[0] if "float" in dtype else e[0] for e in pair)
                index = list(map(int, np.unravel_index(at, array.shape)))
                return f"{name}{index} is {own}, and {other} in the reference"
        return ""
