"""The schedules that the rules' choices lead to, for one function."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from tirbridge.auto.cache import rules_key
from tirbridge.auto.choices import Choices
from tirbridge.auto.hints import Hints
from tirbridge.auto.rules import apply_rules
from tirbridge.errors import ScheduleError
from tirbridge.schedule.sampling import Chooser
from tirbridge.schedule.schedule import Schedule
from tirbridge.schedule.trace import Trace
from tirbridge.script.program import PrimFunc
from tirbridge.target.target import Target
from tirbridge.tuning.keys import function_key
from tirbridge.tuning.trials import Decision, Proposal, Trial


class Candidate(NamedTuple):
    sch: Schedule
    decisions: list[Decision]
    warnings: list[str]
    is_replayed: bool = False
    """Whether it came from a stored trace, and not from the rules."""


def follow_proposal(
    proposal: Proposal,
    decisions: list[Decision],
    estimate: Callable[[str], Sequence[float]] = lambda _: (),
) -> Chooser:
    """It adds each decision that it takes to `decisions`."""

    def choose(name: str, options: list[str]) -> int:
        wanted = proposal.options.get(name)
        taken = options.index(wanted) if wanted in options else 0
        if len(decisions) < len(proposal.prefix):
            taken = min(proposal.prefix[len(decisions)], len(options) - 1)
        decisions.append(Decision(name, options, taken, estimate(name)))
        return taken

    return choose


def replay_trial(function: PrimFunc, trial: Trial) -> Candidate:
    Trace.from_json(trial.trace).apply_to_schedule(sch := Schedule(function))
    return Candidate(sch, trial.decisions, [], is_replayed=True)


class SearchSpace:
    def __init__(
        self, function: PrimFunc, target: Target, hints: Hints, timed: Sequence[Mapping[str, int]]
    ) -> None:
        self._function, self._target, self._hints, self._timed = function, target, hints, timed
        self._plans: dict[Hashable, Any] = {}

    def follow(self, proposal: Proposal) -> Candidate:
        if proposal.steps:
            return replay_trial(self._function, proposal.steps)
        decisions, warnings = list[Decision](), list[str]()
        choose = follow_proposal(proposal, decisions, lambda name: choices.estimates.pop(name, ()))
        choices: Choices = Choices(choose, self._timed, self._plans)
        sch = apply_rules(self._function, self._target, choices, self._hints, warnings)
        return Candidate(sch, decisions, warnings)

    def restore(self, trial: Trial) -> Candidate | None:
        """The schedule of a stored trial, unless its steps are now refused.

        The rules make it again if they can, since only they can explain it. They also serve a
        function that has other names than those in the trace.
        """

        def remake(proposal: Proposal) -> Candidate | None:
            candidate = self.follow(proposal)
            return candidate if function_key(candidate.sch.func) == trial.program else None

        def replay() -> Candidate | None:
            with suppress(ScheduleError):
                return replay_trial(self._function, trial)
            return None

        if trial.rules == rules_key():
            return remake(Proposal(trial.path)) or replay()
        return remake(Proposal(options=trial.options)) or replay() or remake(Proposal(trial.path))
