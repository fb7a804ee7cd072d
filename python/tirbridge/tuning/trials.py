"""A point in the space of the rules' choices, and what was learnt about it."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple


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
    """`timed`, `confirmed` as faster than the rules, `repeat` of another's program, or `failed`.

    In a kit, one that is yet to run is `built`.
    """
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


def _read_decision(data: object) -> Decision:
    match data:
        case [str(name), list(options), int(taken)] if 0 <= taken < len(options):
            return Decision(name, list(map(str, options)), taken)
    raise ValueError("a decision is malformed")


def read_trial(decisions: Any, *others: Any, **named: Any) -> Trial:
    """From stored fields, which may hold anything."""
    trial = Trial(list(map(_read_decision, decisions)), *others, **named)
    texts = trial.status, trial.program, trial.trace, trial.error, trial.baseline, trial.rules
    is_timed = trial.status in ("timed", "confirmed")
    times = [each for each in (trial.seconds, trial.ratio) if is_timed or each is not None]
    if not all(isinstance(text, str) for text in texts) or not math.isfinite(trial.elapsed):
        raise ValueError("a trial is malformed")
    if not all(isinstance(each, float) and 0 < each < math.inf for each in times):
        raise ValueError("a time is malformed")
    if is_timed:
        json.loads(trial.trace)
    return trial
