"""TVM's buffers. Each is a view of a parameter or of scratch, which its accesses go to."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce

from tirbridge.bridges.tvm.importer.nodes import refuse
from tirbridge.ir.dtypes import bits_of
from tirbridge.script.arithmetic import binary, dense_strides, plus, times
from tirbridge.script.buffers import Buffer, ElementAccess, consecutive, find_access
from tirbridge.script.expressions import Index, same


def strides_of(buffer: Buffer) -> Sequence[Index]:
    return buffer.placement.strides or dense_strides(buffer.shape)


def flatten(indices: Sequence[Index], strides: Sequence[Index]) -> Index:
    return reduce(plus, map(times, indices, strides), 0)


def _unflatten(buffer: Buffer, position: Index) -> list[Index]:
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
        refuse(f"an alias of `{buffer.name}`, whose strides are symbolic,")
    for step, axis in sorted(steps, reverse=True):
        if step and not same(shape[axis], 1):
            indices[axis], position = binary("//", position, step), binary("%", position, step)
    return indices


@dataclass(frozen=True, eq=False)
class Pointer:
    home: Buffer
    offset: Index
    """From the first element of `home`, in its elements."""


@dataclass(frozen=True, eq=False)
class BufferView:
    """The lanes of a vector element are one more axis, the last."""

    home: Buffer
    dtype: str
    lanes: int
    strides: Sequence[Index]
    locate: Callable[[Sequence[Index]], Sequence[Index]] = list
    """Gives the indices in `home`."""
    keeps_rows: bool = True
    """Whether a step along its last axis is one along that of `home`."""

    @property
    def data(self) -> Pointer:
        """TVM's pointer is to the start of the storage, whatever the view's offset is."""
        return Pointer(self.home, times(self.home.placement.offset, -1))

    def address(self, indices: Sequence[Index]) -> Pointer:
        located = self.locate([*indices, 0] if self.lanes else indices)
        return Pointer(self.home, flatten(located, strides_of(self.home)))

    def row(self, start: Sequence[Index], lanes: int) -> ElementAccess:
        """That many elements along the last axis. With no lanes, one element."""
        if self.keeps_rows or not lanes:
            return consecutive(self.home, self.locate(start), lanes)
        return self.gather([[*start[:-1], plus(start[-1], lane)] for lane in range(lanes)])

    def element(self, indices: Sequence[Index]) -> ElementAccess:
        return self.row([*indices, 0] if self.lanes else indices, self.lanes)

    def gather(self, places: Sequence[Sequence[Index]]) -> ElementAccess:
        parts = [find_access(self.home, self.locate(place)) for place in places]
        return ElementAccess(self.home, [run for part in parts for run in part.runs], len(parts))

    def window(self, origin: Sequence[Index], rank: int) -> "BufferView":
        """As `match_buffer` has it: the window's axes are the last `rank` of this view."""
        start = [*origin, 0] if self.lanes else origin
        dropped = len(origin) - rank

        def locate(indices: Sequence[Index]) -> Sequence[Index]:
            return self.locate([*start[:dropped], *map(plus, start[dropped:], indices)])

        strides = self.strides[dropped:]
        return BufferView(self.home, self.dtype, self.lanes, strides, locate, self.keeps_rows)


def alias(
    name: str, start: Pointer, dtype: str, lanes: int, strides: Sequence[Index]
) -> BufferView:
    home = start.home
    widths = {8 if each == "bool" else bits_of(each) for each in (dtype, home.dtype)}
    if len(widths) > 1:
        refuse(f"`{name}`, which reads the {home.dtype} of `{home.name}` as {dtype},")
    own = strides_of(home)
    if same(start.offset, 0) and len(own) == len(strides) and all(map(same, own, strides)):
        return BufferView(home, dtype, lanes, strides)

    def locate(indices: Sequence[Index]) -> Sequence[Index]:
        return _unflatten(home, plus(start.offset, flatten(indices, strides)))

    keeps_rows = len(own) == 1 and all(same(each, 1) for each in (*own, *strides[-1:]))
    return BufferView(home, dtype, lanes, strides, locate, keeps_rows)
