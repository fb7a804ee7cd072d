"""A plan for a contraction on a GPU, as plain data. Tiles are in rows, columns and depth."""

import math
from typing import Literal, NamedTuple

from tirbridge.intrinsics.hopper import Wgmma


class GpuInstruction(NamedTuple):
    shape: tuple[int, int, int]
    lanes: int
    """The threads that issue it together, which are called a team."""
    intrinsic: str | None = None
    """Without one, it is the block's own formula on one element."""

    @property
    def wgmma(self) -> Wgmma | None:
        return Wgmma.parse(self.intrinsic or "")


MULTIPLY_ADD = GpuInstruction((1, 1, 1), 1)


class Fetch(NamedTuple):
    """How an input gets to shared memory."""

    name: str
    dtype: str
    is_transposed: bool
    """Whether its rows run along the tile's side, and not along the depth."""
    unit: int
    """The elements in one load."""
    source: Literal["read in place", "packed by a kernel", "stored packed"]

    def __str__(self) -> str:
        along = "across" if self.is_transposed else "along"
        return f"{self.name} {self.source}, {self.unit} at a time {along} the depth"


class GpuPlan(NamedTuple):
    instruction: GpuInstruction
    block: tuple[int, int, int]
    """The tile of a thread block, whose inputs are staged in shared memory."""
    team: tuple[int, int]
    """The sums that a warp or a thread keeps in registers."""
    stages: int
    """The tiles of each input that shared memory holds at once."""
    operands: tuple[Fetch, ...]
    order: tuple[int, int]
    """The sides, of which the last is the one along which neighbouring teams lie."""
    staged: int = 0
    """The bytes of each row of results that leave through shared memory at a time, if any do."""
    cluster: int = 1
    """The blocks along the rows that load their second input together."""

    @property
    def teams(self) -> list[int]:
        """Along each side."""
        return [whole // part for whole, part in zip(self.block, self.team)]

    @property
    def threads(self) -> int:
        return math.prod(self.teams) * self.instruction.lanes

    def __str__(self) -> str:
        def times(sizes: tuple[int, ...]) -> str:
            return " x ".join(map(str, sizes))

        team = "warp" if self.instruction.intrinsic else "thread"
        name, shape = self.instruction.intrinsic or "multiply-add", self.instruction.shape
        return (
            f"\ninstruction: {name}, on {times(shape)}"
            f"\nblock tile: {times(self.block)}, with {self.threads} threads"
            f"\n{team} tile: {times(self.team)}, side by side along the "
            f"{('rows', 'columns')[self.order[-1]]}"
            f"\nstages in shared memory: {self.stages}"
            + "".join(f"\ninput: {each}" for each in self.operands)
            + f"\nresults: through shared memory, in rows of {self.staged} bytes"
            * bool(self.staged)
            + f"\nclusters: of {self.cluster} blocks" * (self.cluster > 1)
        )
