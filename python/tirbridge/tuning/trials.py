"""A point in the space of the rules' choices, and what was learnt about it."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from tirbridge.auto.choices import Choices
from tirbridge.auto.rules import apply_rules
from tirbridge.errors import ScheduleError
from tirbridge.schedule.schedule import Schedule
from tirbridge.schedule.trace import Trace
from tirbridge.script.program import PrimFunc
from tirbridge.target.target import Target
from tirbridge.tuning.keys import function_key


class Decision(NamedTuple):
    name: str
    options: list[str]
    taken: int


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
    """Its time over that of the rules' kernel, which ran in turns with it."""
    error: str = ""
    baseline: str = ""
    """The key of the rules' own program."""
    rules: str = ""
    elapsed: float = 0.0
    """The seconds spent on this function so far, over all runs."""

    @property
    def path(self) -> tuple[int, ...]:
        return tuple(decision.taken for decision in self.decisions)


@dataclass(frozen=True)
class Proposal:
    prefix: tuple[int, ...] = ()
    """The options for the first decisions."""
    hints: Mapping[str, str] = field(default_factory=dict)
    """By name, the option for a later decision, if it is still on offer."""


def follow(
    function: PrimFunc, target: Target, proposal: Proposal
) -> tuple[Schedule, list[Decision]]:
    decisions: list[Decision] = []

    def choose(name: str, options: list[str]) -> int:
        hint = proposal.hints.get(name)
        taken = options.index(hint) if hint in options else 0
        if len(decisions) < len(proposal.prefix):
            taken = min(proposal.prefix[len(decisions)], len(options) - 1)
        decisions.append(Decision(name, options, taken))
        return taken

    return apply_rules(function, target, Choices(choose)), decisions


def restore(function: PrimFunc, target: Target, trial: Trial) -> Schedule | None:
    """The schedule of a stored trial, unless its steps are now refused."""
    replayed = None
    with suppress(ScheduleError):
        Trace.from_json(trial.trace).apply_to_schedule(sch := Schedule(function))
        replayed = sch
    if replayed and function_key(replayed.func) == trial.program:
        return replayed
    # A trace may spell names, and this function may have others.
    again, _ = follow(function, target, Proposal(trial.path))
    return again if function_key(again.func) == trial.program else replayed


def rank_winners(trials: Sequence[Trial]) -> list[Trial]:
    """Those that were confirmed, fastest first."""
    return sorted((t for t in trials if t.status == "confirmed"), key=lambda t: t.ratio or 1.0)
