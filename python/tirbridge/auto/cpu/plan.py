"""A plan for a reduction on a CPU, as plain data. Axes are numbered as in the block's `Nest`."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from tirbridge.tensorize.instruction import IntrinsicInfo


@dataclass(frozen=True)
class Instruction:
    """An instruction, laid on the axes of a block."""

    extents: tuple[tuple[int, int], ...]
    """For each of its loops, an axis and the steps that it takes of that."""
    intrinsic: IntrinsicInfo | None = field(default=None, hash=False)
    """Without one, it is the block's own formula on whole vectors."""
    operands: tuple[int, ...] = ()
    """The block's operand for each of the intrinsic's."""
    lane: int | None = None
    """The axis along which its results lie. With none, it gives a single sum or parts of one."""

    @property
    def name(self) -> str:
        return self.intrinsic.name if self.intrinsic else "vector"

    @cached_property
    def steps(self) -> dict[int, int]:
        return dict(self.extents)


class Tile(NamedTuple):
    """The sums in registers: `height` instructions along `row`, by `width` along `column`."""

    instruction: Instruction
    row: int | None
    height: int
    column: int | None
    width: int

    @property
    def has_lanes(self) -> bool:
        return self.instruction.lane is not None

    @property
    def counts(self) -> dict[int, int]:
        pairs = (self.row, self.height), (self.column, self.width)
        return {axis: count for axis, count in pairs if axis is not None}

    def span(self, axis: int) -> int:
        """The steps that it takes of `axis`."""
        count = self.height if axis == self.row else self.width if axis == self.column else 1
        return count * self.instruction.steps.get(axis, 1)


class Level(NamedTuple):
    """A loop that moves `step` along `axis`, within a step of the axis's loop before it."""

    axis: int
    step: int
    is_unrolled: bool = False


class Pack(NamedTuple):
    """A term of the formula that is computed into scratch, or just copied there."""

    term: int
    depth: int
    """The number of loops around the copy."""
    is_tiled: bool
    """Whether what a tile reads in one step then lies side by side."""


@dataclass(frozen=True)
class CpuPlan:
    tile: Tile
    loops: tuple[Level, ...]
    """Those around the tile, from the outside in."""
    threads: int
    """How many of the first loops are shared out among threads."""
    packs: tuple[Pack, ...]
    constants: tuple[str, ...]
    """The constant inputs that are stored tile by tile."""
    axis_names: tuple[str, ...] = field(compare=False)
    term_names: tuple[str, ...] = field(compare=False)

    @property
    def kernel_text(self) -> str:
        names, tile = self.axis_names, self.tile
        taken = " by ".join(f"{n} of {names[at]}" for at, n in tile.instruction.extents)
        counts = " by ".join(f"{n} along {names[at]}" for at, n in tile.counts.items())
        lines = [f"instruction: {tile.instruction.name}, on {taken or 'one element'}"]
        lines += [f"register tile: {counts}"] * bool(counts)
        lines += [f"stored in tiles: {', '.join(self.constants)}"] * bool(self.constants)
        packed = ", ".join(
            self.term_names[pack.term] + " in tiles" * pack.is_tiled for pack in self.packs
        )
        return "\n".join(lines + [f"packed: {packed}"] * bool(packed))

    @property
    def loops_text(self) -> str:
        parts = []
        for depth, level in enumerate(self.loops):
            parts += [f"pack {self.term_names[p.term]}" for p in self.packs if p.depth == depth]
            kind = "parallel " if depth < self.threads else "unrolled " * level.is_unrolled
            parts.append(
                kind + self.axis_names[level.axis] + f" by {level.step}" * (level.step > 1)
            )
        return ", ".join(parts)

    def __str__(self) -> str:
        return f"\n{self.kernel_text}\nloops: {self.loops_text}"
