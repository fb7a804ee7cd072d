"""The schedules that a user's own function leads to, by its `sample_*` decisions."""

import hashlib
import json
import marshal
import random
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from tirbridge.errors import ScheduleError
from tirbridge.schedule.sampling import Chooser
from tirbridge.schedule.schedule import Schedule
from tirbridge.script.program import PrimFunc
from tirbridge.tuning.space import Candidate, follow_proposal, replay_trial
from tirbridge.tuning.trials import Decision, Proposal, Trial

ScheduleFunction = Callable[[Schedule], object]

_MOST_DRAWS = 200


class UserSpace:
    """The function runs in this process, so it need not pickle. Workers get its traces."""

    def __init__(self, function: PrimFunc, schedule: ScheduleFunction) -> None:
        self._function, self._schedule = function, schedule
        code = marshal.dumps(getattr(schedule, "__code__", None))
        self.name = getattr(schedule, "__qualname__", type(schedule).__name__)
        self.key = hashlib.sha256(code).hexdigest()
        self.first = self._find_first()

    def _run(self, choose: Chooser) -> Schedule:
        sch = Schedule(self._function)
        sch._chooser = choose
        self._schedule(sch)
        return sch

    def _find_first(self) -> Candidate:
        """The first option of each decision, or if a step refuses that, a draw that works."""
        draw, proposal, refusals = random.Random(0), Proposal(), []
        for _ in range(_MOST_DRAWS):
            decisions: list[Decision] = []
            try:
                return Candidate(self._run(follow_proposal(proposal, decisions)), decisions, [])
            except ScheduleError as error:
                refusals.append(error)
            if not decisions:
                break
            proposal = Proposal(tuple(draw.randrange(len(each.options)) for each in decisions))
        raise refusals[0]

    def prepare(self, proposal: Proposal) -> Proposal | Trial:
        """The proposal with its steps, or the failed trial if one is refused."""
        sch, decisions = self.first.sch, self.first.decisions
        try:
            if proposal.prefix:
                sch = self._run(follow_proposal(proposal, decisions := []))
        except ScheduleError as error:
            return Trial(decisions, error=str(error).partition("\n")[0])
        return replace(proposal, steps=Trial(decisions, trace=json.dumps(sch.trace.as_json())))

    def restore(self, trial: Trial) -> Candidate | None:
        with suppress(ScheduleError):
            return replay_trial(self._function, trial)
        return None
