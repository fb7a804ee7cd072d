"""The layout of a kernel's parameter, as its callers need it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from numpy.typing import NDArray

from tirbridge.analysis.expr import Expr, lift
from tirbridge.errors import LayoutError
from tirbridge.layout.arrays import Allocate, Axes, allocate_aligned, pack, read_array, unpack
from tirbridge.layout.index_map import IndexMap
from tirbridge.layout.proofs import mapped_shape
from tirbridge.layout.text import from_text
from tirbridge.runtime.calls import Packing


class _AppliedMap(NamedTuple):
    index_map: IndexMap
    shape: Sequence[int]
    pad_value: Any

    @property
    def symbolic(self) -> Axes:
        return tuple(axis for axis, extent in enumerate(self.shape) if extent < 0)

    def map_extents(self, shape: Sequence[Expr]) -> list[Expr]:
        return mapped_shape(self.index_map, shape, self.symbolic)


class ParameterLayout(IndexMap):
    """Every layout that a parameter was given, as one map that knows its shape and its padding."""

    __slots__ = ("_packings", "_stages")

    def __init__(self, packings: Sequence[Packing]) -> None:
        self._packings = packings
        self._stages = [
            _AppliedMap(from_text(text), shape, from_text(pad) if isinstance(pad, str) else pad)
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

    def _map_extents(self, shape: Sequence[Expr]) -> list[Expr]:
        # A later map also moves the padding of an earlier one.
        for stage in self._stages:
            shape = stage.map_extents(shape)
        return list(shape)

    def map_array(self, array: Any, pad_value: Any = None) -> NDArray[Any]:
        """What the kernel takes in place of `array`, by default padded as the schedule said."""
        return self._pack(array, allocate_aligned, pad_value)

    def _pack(self, array: Any, allocate: Allocate, pad_value: Any = None) -> NDArray[Any]:
        result = read_array(array)
        self._check(result.shape)
        for stage in self._stages:
            pad = stage.pad_value if pad_value is None else pad_value
            own = allocate if stage is self._stages[-1] else allocate_aligned
            result = pack(stage.index_map, result, pad, stage.symbolic, own)
        return result

    def unmap_array(self, array: Any, shape: Sequence[int] | None = None) -> NDArray[Any]:
        """The array in its first layout. `shape` is needed only if that has a symbolic size."""
        if shape is None and -1 in self._stages[0].shape:
            raise LayoutError("the parameter has a symbolic size, so unmap_array needs its shape")
        shapes = [self._stages[0].shape if shape is None else self._read_constant_shape(shape)]
        self._check(shapes[0])
        for stage in self._stages[:-1]:
            shapes.append([each.constant for each in stage.map_extents([*map(lift, shapes[-1])])])
        result = read_array(array)
        for stage, earlier in zip(reversed(self._stages), reversed(shapes)):
            result = unpack(stage.index_map, result, earlier, stage.symbolic)
        return result

    def __reduce__(self) -> tuple[Any, ...]:
        return ParameterLayout, (self._packings,)
