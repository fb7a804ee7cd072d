"""Buffers, and the views that `memref` makes of them."""

import itertools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from mlir import ir

from tirbridge.ir.attributes import fill_in, groups_of, kept_axes, window_of
from tirbridge.ir.dtypes import bits_of
from tirbridge.ir.structure import name_of
from tirbridge.simulate.scalars import from_bits, to_bits


class Unwritten(NamedTuple):
    """What a plain copy of an unwritten element leaves behind."""

    element: str
    location: ir.Location


@dataclass(slots=True)
class View:
    name: str
    data: Any
    """A list of numbers, `None` where nothing was written, and `Unwritten`; or device memory."""
    shape: Sequence[int]
    strides: Sequence[int]
    offset: Any = 0
    """In a kernel, it may be an array with an offset for each thread."""

    @classmethod
    def dense(cls, name: str, shape: Sequence[int], data: Any = None) -> "View":
        strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
        return cls(name, [None] * math.prod(shape) if data is None else data, shape, strides)

    def spell(self, indices: Sequence[int]) -> str:
        return f"{self.name}[{', '.join(map(str, indices)) or '()'}]"

    def run_from(self, first: Sequence[int], count: int, spans_rows: bool) -> list[list[int]]:
        """The indices of consecutive elements. Those past the end are out of bounds."""
        indices, run = list(first), []
        for _ in range(count):
            run.append(indices.copy())
            indices[-1] += 1
            for axis in range(len(indices) - 1, 0, -1) if spans_rows else ():
                if indices[axis] == self.shape[axis]:
                    indices[axis - 1 : axis + 1] = indices[axis - 1] + 1, 0
        return run

    def positions(self) -> Iterator[int]:
        for indices in itertools.product(*map(range, self.shape)):
            yield self.offset + sum(map(operator.mul, indices, self.strides))

    def reshape(self, shape: Sequence[Any]) -> "View | None":
        """None if `shape` does not hold as many elements."""
        is_shape = all(isinstance(size, int) and size >= 0 for size in shape)
        if not is_shape or math.prod(shape) != math.prod(self.shape):
            return None
        return replace(View.dense(self.name, shape, self.data), offset=self.offset)

    def count_before(self) -> int:
        """How far negative strides reach before position 0."""
        reaches = ((size - 1) * min(stride, 0) for size, stride in zip(self.shape, self.strides))
        return 0 if 0 in self.shape else int(max(-self.offset - sum(reaches), 0))

    def is_inside(self) -> bool:
        reaches = [(size - 1) * stride for size, stride in zip(self.shape, self.strides)]
        low = self.offset + sum(reach for reach in reaches if reach < 0)
        high = self.offset + sum(reach for reach in reaches if reach > 0)
        before = getattr(self.data, "before", 0)
        # A flat view of such memory has a size that says nothing, and each access is checked.
        is_flat = before > 0 and list(self.strides) == [1]
        return 0 in self.shape or is_flat or (low >= -before and high < len(self.data))


class Retyped:
    """Part of a buffer of bytes, seen as elements of another type. It stands in for a list."""

    def __init__(self, source: View, shift: int, count: int, element: ir.Type) -> None:
        self._bytes, self._start, self._count = source.data, source.offset + shift, count
        self._width = bits_of(element) // 8
        self._encode, self._decode = to_bits(element), from_bits(element)

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, position: int) -> Any:
        first = self._start + position * self._width
        parts = [self._bytes[first + at] for at in range(self._width)]
        for unwritten in (part for part in parts if not isinstance(part, int)):
            return unwritten
        return self._decode(int.from_bytes(bytes(part & 255 for part in parts), "little"))

    def __setitem__(self, position: int, value: Any) -> None:
        parts = [value] * self._width
        if isinstance(value, int | float):
            bits = self._encode(value).to_bytes(self._width, "little")
            parts = [(byte ^ 128) - 128 for byte in bits]
        for at, part in enumerate(parts, self._start + position * self._width):
            self._bytes[at] = part


def view_formula(op: ir.OpView) -> Callable[..., View] | None:
    """How `op` makes a view from its operands. None if it makes none."""
    name, attributes = name_of(op), op.attributes
    if name in ("memref.cast", "memref.memory_space_cast", "memref.assume_alignment"):
        return lambda view: view
    if name == "memref.transpose":
        results = attributes["permutation"].value.results
        order = [ir.AffineDimExpr(result).position for result in results]
        return lambda v: View(
            v.name, v.data, [v.shape[at] for at in order], [v.strides[at] for at in order], v.offset
        )
    if name in ("memref.subview", "memref.reinterpret_cast"):
        lists, kept = window_of(op), kept_axes(op)

        def window(view: View, *operands: int) -> View:
            dynamic = iter(operands)
            offsets, sizes, steps = (fill_in(static, dynamic) for static in lists)
            if name == "memref.reinterpret_cast":
                return View(view.name, view.data, sizes, steps, offsets[0])
            offset = view.offset + sum(map(operator.mul, offsets, view.strides))
            strides = [view.strides[at] * steps[at] for at in kept]
            return View(view.name, view.data, [sizes[at] for at in kept], strides, offset)

        return window
    if name not in ("memref.collapse_shape", "memref.expand_shape"):
        return None
    groups = groups_of(op)

    def collapse(view: View) -> View:
        shape = [math.prod(view.shape[at] for at in group) for group in groups]
        moving = [[at for at in group if view.shape[at] != 1] or group for group in groups]
        return View(view.name, view.data, shape, [view.strides[g[-1]] for g in moving], view.offset)

    def expand(view: View, *operands: int) -> View:
        shape = fill_in(expanded, iter(operands))
        strides = [
            stride * math.prod(shape[at + 1 : group[-1] + 1])
            for stride, group in zip(view.strides, groups)
            for at in group
        ]
        return View(view.name, view.data, shape, strides or [1] * len(shape), view.offset)

    expanded = list(attributes.get("static_output_shape") or ())
    return collapse if name == "memref.collapse_shape" else expand


def leaves_source(op: ir.OpView) -> Callable[..., bool]:
    """Whether a subview with these operands passes an end of any axis of its source."""
    lists = window_of(op)

    def leaves(source: View, *operands: int) -> bool:
        dynamic = iter(operands)
        offsets, sizes, steps = (fill_in(static, dynamic) for static in lists)
        return all(sizes) and not all(
            0 <= first < extent and 0 <= first + (size - 1) * step < extent
            for first, size, step, extent in zip(offsets, sizes, steps, source.shape)
        )

    return leaves
