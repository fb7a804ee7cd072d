"""The layout of a kernel's parameter, as its callers need it."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tirbridge.analysis.expr import lift
from tirbridge.errors import LayoutError
from tirbridge.layout.arrays import enlarge, read_array
from tirbridge.layout.index_map import IndexMap
from tirbridge.layout.proofs import mapped_shape
from tirbridge.layout.text import from_text
from tirbridge.runtime.calls import Packing


class _Stage(NamedTuple):
    index_map: IndexMap
    shape: Sequence[int]
    pad_value: Any

    def map_shape(self, shape: Sequence[Any]) -> list[Any]:
        """As the kernel has it. Knowing a size only by name, it may have left more room."""
        exact = self.index_map.map_shape(shape)
        if -1 not in self.shape or not all(isinstance(size, Integral) for size in shape):
            return exact
        sizes = {f"size{at}": int(size) for at, size in enumerate(shape)}
        named = [name if own < 0 else size for (name, size), own in zip(sizes.items(), self.shape)]
        extents = mapped_shape(self.index_map, self.index_map._read_shape(named))
        values = (
            each.replace(lambda a: None if a.operands else lift(sizes[a.name])) for each in extents
        )
        return [max(value.constant, least) for value, least in zip(values, exact)]


class ParameterLayout(IndexMap):
    """Every layout that a parameter was given, as one map that knows its shape and its padding."""

    __slots__ = ("_packings", "_stages")

    def __init__(self, packings: Sequence[Packing]) -> None:
        self._packings = packings
        self._stages = [
            _Stage(from_text(text), shape, from_text(pad) if isinstance(pad, str) else pad)
            for text, shape, pad in packings
        ]
        whole = self._stages[0].index_map
        for stage in self._stages[1:]:
            whole = whole.then(stage.index_map)
        self._fill(whole._names, whole._outputs, whole._separators)

    def _check(self, shape: Sequence[int]) -> None:
        wanted = self._stages[0].shape
        if len(shape) != len(wanted) or any(a not in (-1, b) for a, b in zip(wanted, shape)):
            spelled = str(tuple(wanted)).replace("-1", "?")
            raise LayoutError(f"the layout is for shape {spelled}, but got {tuple(shape)}")

    def map_shape(self, shape: Sequence[Any]) -> list[Any]:
        # A later map also moves the padding of an earlier one.
        for stage in self._stages:
            shape = stage.map_shape(shape)
        return list(shape)

    def map_array(self, array: Any, pad_value: Any = None) -> NDArray[Any]:
        """What the kernel takes in place of `array`, by default padded as the schedule said."""
        self._check(np.shape(array))
        for stage in self._stages:
            pad = stage.pad_value if pad_value is None else pad_value
            shape = stage.map_shape(np.shape(array))
            array = enlarge(stage.index_map.map_array(array, pad), shape, pad)
        return np.asarray(array)

    def map_ndarray(self, arr_src: Any, pad_value: Any = None) -> NDArray[Any]:
        return self.map_array(arr_src, pad_value)

    map_tensor = map_ndarray

    def unmap_array(self, array: Any, shape: Sequence[int] | None = None) -> NDArray[Any]:
        """The array in its first layout. `shape` is needed only if that has a symbolic size."""
        if shape is None and -1 in self._stages[0].shape:
            raise LayoutError("the parameter has a symbolic size, so unmap_array needs its shape")
        shapes = [self._stages[0].shape if shape is None else shape]
        self._check(shapes[0])
        for stage in self._stages[:-1]:
            shapes.append(stage.map_shape(shapes[-1]))
        for stage, earlier in zip(reversed(self._stages), reversed(shapes)):
            array = read_array(array)
            if list(array.shape) == stage.map_shape(earlier):
                array = array[(*map(slice, stage.index_map.map_shape(earlier)), ...)]
            array = stage.index_map.unmap_array(array, earlier)
        return np.asarray(array)

    def __reduce__(self) -> tuple[Any, ...]:
        return ParameterLayout, (self._packings,)
