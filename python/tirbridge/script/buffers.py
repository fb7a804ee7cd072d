"""Buffers as a script sees them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn

from tirbridge.ir.dtypes import split_lanes
from tirbridge.ir.locations import Place
from tirbridge.script.accesses import Store, consecutive, find_access
from tirbridge.script.arithmetic import binary
from tirbridge.script.expressions import (
    INDEX,
    Expr,
    Readable,
    as_index,
    at,
    convert,
    current_place,
    describe,
    fail,
    lanes_of,
    read_operand,
    read_value_type,
)
from tirbridge.script.layouts import Placement

MEMORY = "memref"


@dataclass(frozen=True, eq=False)
class BufferType:
    """What `T.Buffer(...)` says, unchecked until a function gives errors a place."""

    shape: Any
    dtype: Any = "float32"
    scope: Any = "global"
    options: dict[str, Any] = field(default_factory=dict)


class _BufferAnnotation:
    """`T.Buffer(shape, dtype)`, or `T.Buffer[shape, dtype]` as old TVM scripts have it."""

    def __call__(
        self, shape: object, dtype: object = "float32", *, scope: object = "global", **options: Any
    ) -> BufferType:
        return BufferType(shape, dtype, scope, options)

    def __getitem__(self, key: Any) -> BufferType:
        typed = isinstance(key, tuple) and len(key) == 2 and isinstance(key[1], str)
        return self(*key) if typed else self(key)


buffer_annotation = _BufferAnnotation()


@dataclass(eq=False)
class Buffer:
    """A parameter, scratch memory, or a window on one of those."""

    name: str
    shape: tuple[Expr | int, ...]
    dtype: str
    memory: Expr = field(default_factory=lambda: Expr(MEMORY))
    origin: Sequence[Expr | int] | None = None
    """Where a window starts, on each axis of its memory."""
    axes: Sequence[int] = ()
    """The axis of the memory for each axis of a window."""
    placement: Placement = field(default_factory=Placement)

    def __getitem__(self, key: object) -> "Expr | Region":
        items = key if isinstance(key, tuple | list) else (key,)
        if any(isinstance(item, slice) for item in items):
            return Region(self, tuple(items), current_place())
        return find_access(self, items).load()

    def __iter__(self) -> NoReturn:
        fail(f"`{self.name}` is a buffer; loop over a range and subscript it")

    def vload(self, begin: object, dtype: object = None) -> Expr:
        element, lanes = split_lanes(self.dtype if dtype is None else read_value_type(dtype))
        if element != self.dtype:
            fail(f"`{self.name}` holds {self.dtype}, not {element}; use T.reinterpret or T.Cast")
        start = begin if isinstance(begin, tuple | list) else (begin,)
        return consecutive(self, start, lanes).load()

    def vstore(self, begin: object, value: object) -> Store:
        start = begin if isinstance(begin, tuple | list) else (begin,)
        operand = read_operand(value)
        return Store(consecutive(self, start, lanes_of(operand)), operand)

    def shift(self, items: Sequence[object]) -> list[Expr | int]:
        if len(items) != len(self.shape):
            rank = len(self.shape)
            fail(f"`{self.name}` has rank {rank}, but the subscript has {len(items)} indices")
        indices = [as_index(item) for item in items]
        if self.origin is None:
            return indices
        shifted = list(self.origin)
        for axis, index in zip(self.axes, indices):
            start = shifted[axis]
            shifted[axis] = (
                index if isinstance(start, int) and not start else binary("+", start, index)
            )
        return shifted


@dataclass(frozen=True, eq=False)
class Region(Readable):
    """A subscript with slices: a window for `T.match_buffer`, and otherwise a vector."""

    buffer: Buffer
    items: tuple[Any, ...]
    place: Place | None

    def read(self) -> Expr:
        with at(self.place):
            return find_access(self.buffer, self.items).load()


def dim(buffer: Buffer, axis: object) -> Expr:
    """The size of an axis, read from the buffer rather than from its declared shape."""
    if not isinstance(buffer, Buffer) or buffer.origin is not None:
        fail(f"T.dim needs a parameter or scratch buffer, but got {describe(buffer)}")
    index = as_index(axis)
    if not buffer.shape or (isinstance(index, int) and not 0 <= index < len(buffer.shape)):
        fail(f"`{buffer.name}` has no axis {describe(index)}")
    return Expr(INDEX, "memref.dim", (buffer.memory, convert(index, INDEX)))
