"""TVM's buffers. Each is a view of a parameter or of scratch, which its accesses go to."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tirbridge.bridges.tvm.importer.nodes import refuse
from tirbridge.ir.dtypes import bits_of
from tirbridge.script.arithmetic import plus, times
from tirbridge.script.buffers import (
    Address,
    Buffer,
    ElementAccess,
    consecutive,
    find_access,
    flatten,
    strides_of,
    unflatten,
)
from tirbridge.script.expressions import Index, same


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
    def data(self) -> Address:
        """TVM's pointer is to the start of the storage, whatever the view's offset is."""
        return self.home.data.moved(times(self.home.placement.offset, -1))

    def address(self, indices: Sequence[Index]) -> Address:
        return Address(self.home, self.locate([*indices, 0] if self.lanes else indices))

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
    name: str, start: Address, dtype: str, lanes: int, strides: Sequence[Index]
) -> BufferView:
    home = start.buffer
    widths = {8 if each == "bool" else bits_of(each) for each in (dtype, home.dtype)}
    if len(widths) > 1:
        refuse(f"`{name}`, which reads the {home.dtype} of `{home.name}` as {dtype},")
    own = strides_of(home)
    if same(start.position, 0) and len(own) == len(strides) and all(map(same, own, strides)):
        return BufferView(home, dtype, lanes, strides)

    def locate(indices: Sequence[Index]) -> Sequence[Index]:
        return unflatten(home, plus(start.position, flatten(indices, strides)))

    keeps_rows = len(own) == 1 and all(same(each, 1) for each in (*own, *strides[-1:]))
    return BufferView(home, dtype, lanes, strides, locate, keeps_rows)
