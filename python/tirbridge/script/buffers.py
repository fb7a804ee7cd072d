"""Buffers as a script sees them, and the elements that a subscript names."""

import math
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any, NamedTuple, NoReturn

from tirbridge.ir.dtypes import join_lanes, split_lanes
from tirbridge.ir.locations import Place
from tirbridge.script.arithmetic import binary, dense_strides, plus, times
from tirbridge.script.conversions import as_index, conform, convert, read_value_type
from tirbridge.script.diagnostics import at, current_place, fail
from tirbridge.script.effects import Action
from tirbridge.script.expressions import (
    INDEX,
    KNOWN,
    SIZE,
    Hint,
    Index,
    Readable,
    Value,
    check_lanes,
    describe,
    lanes_of,
    literal_of,
    read_operand,
    same,
)
from tirbridge.script.layouts import Placement
from tirbridge.script.vectors import join, pick, vector

MEMORY = "memref"


@dataclass(frozen=True, eq=False)
class BufferType(Hint):
    """What `T.Buffer(...)` says, unchecked until a function gives errors a place."""

    shape: Any
    dtype: Any = "float32"
    scope: Any = "global"
    options: dict[str, Any] = field(default_factory=dict)


class _BufferAnnotation(Hint):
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
    shape: tuple[Value | int, ...]
    dtype: str
    memory: Value = field(default_factory=lambda: Value(MEMORY))
    placement: Placement = field(default_factory=Placement)
    whole: "Buffer | None" = None
    """For a window or an alias, the parameter or the scratch that it lies in."""
    locate: Callable[[list[Index]], list[Index]] = list
    """Gives the indices in that."""
    keeps_rows: bool = True
    """Whether a step along its last axis is one along that of `whole`."""
    is_box: bool = True
    """Whether each of its axes runs along one of `whole`."""

    @property
    def home(self) -> "Buffer":
        return self.whole or self

    @property
    def data(self) -> "Address":
        return self.ptr_to([0] * len(self.shape))

    def ptr_to(self, indices: Sequence[object]) -> "Address":
        return Address(self.home, self.shift(indices))

    def access_ptr(self, access_mask: object, *, offset: object = 0, **hints: object) -> "Address":
        return self.data.moved(as_index(offset)).allowing(access_mask)

    def __getitem__(self, key: object) -> "Value | Region":
        items = key if isinstance(key, tuple | list) else (key,)
        if any(isinstance(item, slice) for item in items):
            return Region(self, tuple(items), current_place())
        return find_access(self, items).load()

    def __iter__(self) -> NoReturn:
        fail(f"`{self.name}` is a buffer; loop over a range and subscript it")

    def __len__(self) -> NoReturn:
        fail(f"`{self.name}` is a buffer, whose length is `{self.name}.shape[0]`")

    def __bool__(self) -> bool:
        return True

    def vload(self, begin: object, dtype: object = None) -> Value:
        element, lanes = split_lanes(self.dtype if dtype is None else read_value_type(dtype))
        if element != self.dtype:
            fail(f"`{self.name}` holds {self.dtype}, not {element}; use T.reinterpret or T.Cast")
        start = begin if isinstance(begin, tuple | list) else (begin,)
        return consecutive(self, start, lanes).load()

    def vstore(self, begin: object, value: object) -> "Store":
        start = begin if isinstance(begin, tuple | list) else (begin,)
        operand = read_operand(value)
        return Store(consecutive(self, start, lanes_of(operand)), operand)

    def shift(self, items: Sequence[object]) -> list[Value | int]:
        if len(items) != len(self.shape):
            rank = len(self.shape)
            fail(f"`{self.name}` has rank {rank}, but the subscript has {len(items)} indices")
        return self.locate([as_index(item) for item in items])

    def open_window(self, window: "Buffer", origin: Sequence[Index], axes: Sequence[int]) -> None:
        """Make `window` the part of this that starts at `origin`, and runs along `axes`."""

        def locate(indices: list[Index]) -> list[Index]:
            shifted = list(origin)
            for axis, index in zip(axes, indices):
                shifted[axis] = index if same(origin[axis], 0) else binary("+", origin[axis], index)
            return self.locate(shifted)

        window.memory, window.whole, window.locate = self.memory, self.home, locate
        window.keeps_rows = self.keeps_rows and list(axes[-1:]) == [len(origin) - 1]
        window.is_box = self.is_box


def strides_of(buffer: Buffer) -> Sequence[Index]:
    return buffer.placement.strides or dense_strides(buffer.shape)


def flatten(indices: Sequence[Index], strides: Sequence[Index]) -> Index:
    return reduce(plus, map(times, indices, strides), 0)


def unflatten(buffer: Buffer, position: Index) -> list[Index]:
    """The element that lies `position` elements after the first."""
    shape, strides = buffer.shape, buffer.placement.strides
    indices: list[Index] = [0] * len(shape)
    if strides is None:
        axes = [axis for axis, size in enumerate(shape) if not same(size, 1)]
        for axis in reversed(axes):
            indices[axis] = position if axis == axes[0] else binary("%", position, shape[axis])
            position = binary("//", position, shape[axis])
        return indices
    steps = [(step, axis) for axis, step in enumerate(strides) if isinstance(step, int)]
    if len(steps) != len(shape):
        fail(f"an alias of `{buffer.name}`, whose strides are symbolic, is not supported")
    for step, axis in sorted(steps, reverse=True):
        if step and not same(shape[axis], 1):
            indices[axis], position = binary("//", position, step), binary("%", position, step)
    return indices


@dataclass(frozen=True, eq=False)
class Address:
    """`offset` elements after the element `indices` of a parameter or of scratch."""

    buffer: Buffer
    indices: Sequence[Index]
    offset: Index = 0
    access: str | None = None
    """What a callee does through it, if that is declared."""
    sizes: Sequence[Index] | None = None
    """The box from `indices` on that a callee keeps to. None is the whole buffer."""

    @property
    def position(self) -> Index:
        position: Index = plus(flatten(self.indices, strides_of(self.buffer)), self.offset)
        return position

    def moved(self, count: Index) -> "Address":
        return replace(self, offset=plus(self.offset, count))

    def allowing(self, access: object) -> "Address":
        modes = {1: "r", 2: "w", 3: "rw", "r": "r", "w": "w", "rw": "rw"}
        if access not in modes:
            fail(f'an access is "r", "w" or "rw", but got {describe(access)}')
        return replace(self, access=modes[access])


@dataclass(frozen=True, eq=False)
class Region(Readable):
    """A subscript with slices: a window for `T.match_buffer`, and otherwise a vector."""

    buffer: Buffer
    items: tuple[Any, ...]
    place: Place | None

    def read(self) -> Value:
        with at(self.place):
            return find_access(self.buffer, self.items).load()

    def bounds(self) -> tuple[list[Index], list[Index]]:
        """The first index and the size on each axis."""
        self.buffer.shift([0] * len(self.items))
        first, sizes = list[Index](), list[Index]()
        for item, size in zip(self.items, self.buffer.shape):
            if not isinstance(item, slice):
                first.append(as_index(item))
                sizes.append(1)
                continue
            if item.step is not None:
                fail(f"a window on `{self.buffer.name}` cannot have a step")
            first.append(as_index(0 if item.start is None else item.start))
            sizes.append(_length(first[-1], as_index(size if item.stop is None else item.stop)))
        return first, sizes


def dim(buffer: Buffer, axis: object) -> Value:
    """The size of an axis, read from the buffer rather than from its declared shape."""
    if not isinstance(buffer, Buffer) or buffer.whole is not None:
        fail(f"T.dim needs a parameter or scratch buffer, but got {describe(buffer)}")
    index = as_index(axis)
    if not buffer.shape or (isinstance(index, int) and not 0 <= index < len(buffer.shape)):
        fail(f"`{buffer.name}` has no axis {describe(index)}")
    return Value(INDEX, "memref.dim", (buffer.memory, convert(index, INDEX)))


class _Transfer(NamedTuple):
    """What one op loads or stores. With no lanes, it is a scalar."""

    indices: list[Value]
    lanes: int


@dataclass(eq=False)
class ElementAccess:
    buffer: Buffer
    runs: list[_Transfer]
    lanes: int

    @property
    def dtype(self) -> str:
        return join_lanes(self.buffer.dtype, self.lanes)

    def load(self) -> Value:
        dtype, memory = self.buffer.dtype, self.buffer.memory
        parts = [
            Value(dtype, f"{_dialect(lanes)}.load", (memory, *indices), loads=True, lanes=lanes)
            for indices, lanes in self.runs
        ]
        if not self.lanes:
            parts[0].element = self.buffer, self.runs[0].indices
        return join(parts) if parts[0].lanes or not self.lanes else vector(*parts)

    def stores(self, value: object) -> list[tuple[str, list[Value]]]:
        """The name and the operands of each op."""
        whole, first, ops = conform(read_operand(value), self.dtype), 0, []
        for run in self.runs:
            key = slice(first, first + run.lanes) if run.lanes else first
            part = whole if run.lanes == self.lanes else pick(whole, key)
            ops.append((f"{_dialect(run.lanes)}.store", [part, self.buffer.memory, *run.indices]))
            first += run.lanes or 1
        return ops


@dataclass(eq=False)
class Store(Action):
    """`A.vstore(...)` or `T.buffer_store(...)`."""

    access: ElementAccess
    value: object


def _dialect(lanes: int) -> str:
    return "vector" if lanes else "memref"


def _run(buffer: Buffer, items: Sequence[object], lanes: int = 0) -> _Transfer:
    return _Transfer([convert(index, INDEX) for index in buffer.shift(items)], lanes)


def _plus(index: Index, offset: Index) -> Any:
    return index if isinstance(offset, int) and not offset else binary("+", index, offset)


def _row(buffer: Buffer, start: Sequence[Index], lanes: int) -> list[_Transfer]:
    # LLVM packs a vector of booleans into bits, but a buffer gives each a byte.
    if buffer.keeps_rows and buffer.dtype != "bool":
        return [_run(buffer, start, lanes)]
    return [_run(buffer, [*start[:-1], _plus(start[-1], lane)]) for lane in range(lanes)]


def consecutive(buffer: Buffer, start: Sequence[object], lanes: int) -> ElementAccess:
    """Along the last axis. More lanes than that has go on through the following rows."""
    if not lanes:
        return find_access(buffer, start)
    if not buffer.shape:
        fail(f"`{buffer.name}` has no axis for the lanes of a vector")
    buffer.shift(start)
    first, width = [as_index(index) for index in start], buffer.shape[-1]
    if not isinstance(width, int) or lanes <= width:
        return ElementAccess(buffer, _row(buffer, first, lanes), lanes)
    sizes = [size for size in buffer.shape if isinstance(size, int)]
    if not width or (len(sizes) == len(buffer.shape) and lanes > math.prod(sizes)):
        fail(f"`{buffer.name}` has only {math.prod(sizes)} elements, but this takes {lanes}")
    if buffer.whole is None and buffer.dtype != "bool":
        return ElementAccess(buffer, [_run(buffer, first, lanes)], lanes)

    # The rows of a window are not those of its memory, so each is an access of its own.
    runs, done = [], 0
    while done < lanes:
        place = [*first[:-1], _plus(first[-1], done)]
        for axis in range(len(place) - 1, 0, -1):
            place[axis - 1] = _plus(place[axis - 1], binary("//", place[axis], buffer.shape[axis]))
            place[axis] = binary("%", place[axis], buffer.shape[axis])
        count = min(width - place[-1], lanes - done) if isinstance(place[-1], int) else 0
        runs += _row(buffer, place, count) if count else [_run(buffer, place)]
        done += count or 1
    return ElementAccess(buffer, runs, lanes)


def _spelling(expr: Value) -> Hashable:
    if expr.op in (KNOWN, SIZE) or expr.is_effect or "var" in expr.attributes:
        return id(expr)
    return expr.op, expr.dtype, repr(expr.attributes), *map(_spelling, expr.operands)


def _add_terms(terms: Counter[Hashable], index: Index, factor: int) -> None:
    """The constant term has the key `None`."""
    index = literal_of(index)
    if isinstance(index, int):
        terms[None] += factor * index
        return
    parts = [literal_of(operand) for operand in index.operands]
    if index.op in ("arith.addi", "arith.subi"):
        _add_terms(terms, parts[0], factor)
        _add_terms(terms, parts[1], factor if index.op == "arith.addi" else -factor)
    elif index.op == "arith.muli" and any(isinstance(part, int) for part in parts):
        number, other = parts if isinstance(parts[0], int) else parts[::-1]
        _add_terms(terms, other, factor * number)
    else:
        terms[_spelling(index)] += factor


def _length(start: Index, stop: Index) -> Any:
    """A number if the other terms cancel."""
    terms: Counter[Hashable] = Counter()
    _add_terms(terms, stop, 1)
    _add_terms(terms, start, -1)
    length = terms.pop(None, 0)
    if not any(terms.values()):
        return length
    is_sum = isinstance(stop, Value) and stop.op == "arith.addi" and same(stop.operands[0], start)
    return stop if same(start, 0) else stop.operands[1] if is_sum else binary("-", stop, start)  # type: ignore[union-attr]


def _read_slice(item: slice, size: Index) -> tuple[Index, Index, int]:
    """The start, the step and the number of lanes."""
    start = as_index(0 if item.start is None else item.start)
    step = literal_of(as_index(1 if item.step is None else item.step))
    length = _length(start, as_index(size if item.stop is None else item.stop))
    if not isinstance(length, int) or not isinstance(step, int) or step < 1:
        fail("a slice is a vector, so it needs a constant length and a constant, positive step")
    return start, step, check_lanes(-(-length // step))


def has_lanes(item: object) -> bool:
    return isinstance(item, slice | Readable) or (isinstance(item, Value) and item.lanes > 0)


def find_access(buffer: Buffer, key: object) -> ElementAccess:
    items = list(key) if isinstance(key, tuple | list) else [key]
    if not buffer.shape and len(items) == 1 and isinstance(items[0], int) and items[0] == 0:
        items = []
    axes = [axis for axis, item in enumerate(items) if has_lanes(item)]
    if not axes:
        return ElementAccess(buffer, [_run(buffer, items)], 0)
    buffer.shift([0] * len(items))
    if len(axes) > 1:
        fail(f"a vector has one axis, but this subscript of `{buffer.name}` spans {len(axes)}")
    (axis,) = axes
    before, item, after = items[:axis], items[axis], items[axis + 1 :]
    if isinstance(item, slice):
        start, step, lanes = _read_slice(item, buffer.shape[axis])
    else:
        indices = read_operand(item)
        assert isinstance(indices, Value)
        lanes = indices.lanes
        if indices.ramp is None:
            each = (pick(indices, lane) for lane in range(lanes))
            return ElementAccess(
                buffer, [_run(buffer, [*before, at, *after]) for at in each], lanes
            )
        start, step = indices.ramp
    if not after and isinstance(step, int) and step == 1:
        return consecutive(buffer, [*before, start], lanes)
    each = (_plus(start, binary("*", step, lane)) for lane in range(lanes))
    return ElementAccess(buffer, [_run(buffer, [*before, at, *after]) for at in each], lanes)
