"""What a function that spans several devices does, step by step."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple


def format_table(rows: Sequence[Sequence[str]]) -> str:
    cells = [[cell if cell.isprintable() else repr(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


class Stage(NamedTuple):
    """A top-level statement, compiled for one device."""

    symbol: str
    device: str
    blocks: Sequence[str]


class Copy(NamedTuple):
    """A whole buffer, taken from the memory of one device to that of another."""

    buffer: str
    source: str
    destination: str
    bytes: int | str
    """Text, if it depends on a symbolic size."""


@dataclass(frozen=True)
class Plan:
    """`kernel.plan`. It prints as a table, in program order."""

    steps: Sequence[Stage | Copy]
    targets: Mapping[str, str]
    """The target of each device, by name. The first is the default."""
    homes: Mapping[str, tuple[str, int]] = field(default_factory=dict)
    """The name and the virtual id of the device that holds each buffer parameter."""

    @property
    def stages(self) -> list[Stage]:
        return [step for step in self.steps if isinstance(step, Stage)]

    @property
    def copies(self) -> list[Copy]:
        return [step for step in self.steps if isinstance(step, Copy)]

    @property
    def placement(self) -> dict[str, str]:
        """The name of the device of each block."""
        return {block: stage.device for stage in self.stages for block in stage.blocks}

    def __str__(self) -> str:
        rows = [("step", "what", "device", "bytes")]
        for step in self.steps:
            if isinstance(step, Stage):
                rows.append(("stage", ", ".join(step.blocks) or step.symbol, step.device, ""))
            else:
                route = f"{step.source} -> {step.destination}"
                rows.append(("copy", step.buffer, route, str(step.bytes)))
        return format_table(rows)

    __repr__ = __str__
