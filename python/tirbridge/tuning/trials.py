"""A point in the space of the rules' choices, and what was learnt about it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple


class Decision(NamedTuple):
    name: str
    options: list[str]
    taken: int
    estimates: Sequence[float] = ()
    """What the rules' model makes of each option's time, if it has one. They are not stored."""


@dataclass
class Trial:
    decisions: list[Decision]
    status: str = "failed"
    """`timed`, `confirmed` as faster than the rules, `repeat` of another's program, or `failed`."""
    program: str = ""
    """The key of the scheduled function."""
    trace: str = ""
    seconds: float | None = None
    ratio: float | None = None
    """Its time over that of the rules' kernel, which ran in turns with it.

    Over several sizes it is the geometric mean, or the worst if it falls off at one.
    """
    error: str = ""
    baseline: str = ""
    """The key of the rules' own program."""
    rules: str = ""
    elapsed: float = 0.0
    """The seconds spent on this function so far, over all runs."""

    @property
    def path(self) -> tuple[int, ...]:
        return tuple(decision.taken for decision in self.decisions)

    @property
    def options(self) -> dict[str, str]:
        """The one that each decision took."""
        return {each.name: each.options[each.taken] for each in self.decisions}


@dataclass(frozen=True)
class Proposal:
    prefix: tuple[int, ...] = ()
    """The options for the first decisions."""
    options: Mapping[str, str] = field(default_factory=dict)
    """By name, the option for a later decision, if it is still on offer."""
    steps: Trial | None = field(default=None, compare=False)
    """The decisions and the trace, where a user's function has already been run."""


def rank_winners(trials: Sequence[Trial]) -> list[Trial]:
    """Those that were confirmed, fastest first."""
    return sorted((t for t in trials if t.status == "confirmed"), key=lambda t: t.ratio or 1.0)
