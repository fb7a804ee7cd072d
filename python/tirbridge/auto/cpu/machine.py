"""What the rules for CPUs take from a target, and how they share work among its cores."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from tirbridge.auto.cpu.plan import Instruction
from tirbridge.auto.protocol import Context, attempt
from tirbridge.schedule.computation import Nest
from tirbridge.schedule.handles import Block, Loop

LEAST_PARALLEL_WORK = 1 << 17
"""Fewer instructions, on single elements, are over before another thread would have started."""
UNBOUNDED = 2048
"""The size to plan for in the last version, which takes all sizes above the others."""
_TASKS_EACH = 8


def has_work_to_share(nests: Sequence[Nest]) -> bool:
    """With a symbolic size the kernel decides, in each call, whether to wake the threads."""
    work = sum(nest.work for nest in nests)
    return work >= LEAST_PARALLEL_WORK or any(nest.symbols for nest in nests)


@dataclass(frozen=True)
class Machine(Context):
    """One function being scheduled for one CPU."""

    laid_out: dict[str, Instruction] = field(default_factory=dict)
    """The constants that a plan has stored in tiles, padded for its instruction."""

    def read(self, block: Block) -> Nest:
        nest = super().read(block)
        return replace(nest, complication="it is already scheduled") if block in self.done else nest

    def lanes(self, nest: Nest) -> int:
        """How many results fill a register. Halves are computed in single precision."""
        widths = (max(use.width, 4 * ("float" in use.dtype)) for use in nest.outputs)
        return max(self.target.vector_bits // 8 // max(widths), 1)

    @property
    def tasks(self) -> int:
        """Enough iterations for the threads to share evenly."""
        return _TASKS_EACH * max(self.target.num_cores, 2)

    def shares_evenly(self, tasks: int) -> bool:
        """Whether so many equal tasks keep every core busy for most of the time."""
        return tasks % self.target.num_cores == 0 or tasks >= _TASKS_EACH * self.target.num_cores

    def parallelize(self, nest: Nest, loops: Sequence[Loop], sizes: Sequence[int]) -> bool:
        """Fuse as few of these nested loops as give each thread work, and make that parallel."""
        return not nest.is_nested and has_work_to_share([nest]) and self.share(loops, sizes)

    def share(self, loops: Sequence[Loop], sizes: Sequence[int]) -> bool:
        """The same, whatever the amount of work."""
        first = next((at for at, size in enumerate(sizes) if size > 1), len(sizes))
        end = first + 1
        while end < len(loops) and math.prod(sizes[first:end]) < self.tasks:
            # Only a division by a constant can be analysed.
            if isinstance(self.sch.get(loops[end]).extent, str):
                break
            end += 1
        return self.share_all(loops[first:end])

    def share_all(self, loops: Sequence[Loop]) -> bool:
        """Make one parallel loop of these nested loops, or else of the first."""

        def steps(taken: Sequence[Loop]) -> None:
            self.sch.parallel(self.sch.fuse(*taken) if taken[1:] else taken[0])

        options = dict.fromkeys([(*loops,), (*loops[:1],)])
        return any(taken and attempt(self.sch, steps, taken) for taken in options)
