"""The tuning of one function: keeps an executor busy, and files what comes back."""

import itertools
import os
import pickle
import time
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, Future, wait
from contextlib import suppress
from dataclasses import replace

from tirbridge.auto.cache import rules_key
from tirbridge.auto.hints import Hints
from tirbridge.errors import Error, warn_caller
from tirbridge.schedule.report import Verdict
from tirbridge.script.program import PrimFunc
from tirbridge.target.target import Target
from tirbridge.tuning.database import Database, Key
from tirbridge.tuning.keys import function_key, target_key
from tirbridge.tuning.processes import Answer, Task, perform, release
from tirbridge.tuning.sampling import arguments_key
from tirbridge.tuning.search import Search
from tirbridge.tuning.space import Candidate, SearchSpace
from tirbridge.tuning.trials import Proposal, Trial, rank_winners
from tirbridge.tuning.user_space import ScheduleFunction, UserSpace
from tirbridge.tuning.worker import Job, Reference
from tirbridge.tuning.workload import Workload

_MOST_LOSSES = 8


def _find_release_trials(
    function: PrimFunc, key: Key, workload: Workload, hints: Hints, store: Database
) -> list[Trial]:
    """Those of release 0.1.0, which had no hints in its keys, and printed constants into them."""
    key = key._replace(arguments=workload.key())
    has_others = hints.constants or any(least < most for _, least, most in hints.sizes)
    if has_others or not store.has_other_functions(key):
        return []
    if stored := store.read(key):
        return stored
    return store.read(key._replace(function=function_key(function, prints_constants=True)))


class Run:
    def __init__(
        self,
        function: PrimFunc,
        target: Target,
        threads: int,
        hints: Hints,
        workloads: Sequence[Workload],
        store: Database,
        schedule: ScheduleFunction | None = None,
    ) -> None:
        """With a `schedule` function, its first schedule stands in for the rules' own."""
        self._own = own = schedule and UserSpace(function, schedule)
        self._rules_key = own.key if own else rules_key()
        self.function, self._store = function, store
        top = workloads[0]
        names = {*top.sizes, *(each.name for each in top.signature.parameters)}
        hints = Hints(
            tuple(each for each in hints.sizes if each[0] in names),
            tuple(name for name in hints.constants if name in names),
        )
        arguments = arguments_key(workloads, hints) + (f" by {own.name}" if own else "")
        self._key = Key(function_key(function), target_key(target, threads), arguments)
        space = SearchSpace(function, target, hints, [each.sizes for each in workloads])
        self._space, self._rules = own or space, own.first if own else space.follow(Proposal())
        self._baseline = function_key(self._rules.sch.func)
        plain, ruled = pickle.dumps(function), pickle.dumps(self._rules.sch.func)
        self._job = Job(plain, ruled, target, threads, hints, workloads)
        stored = store.read(self._key)
        self.trials = [each for each in stored if each.baseline == self._baseline]
        """Those whose ratios are to today's rules."""
        older = [each for each in stored if each.baseline != self._baseline]
        if not (older or own):
            older = _find_release_trials(function, self._key, top, hints, store)
        older = [each for each in older if each.status == "confirmed"]
        self._inherited = rank_winners([t for t in older if t.baseline == older[-1].baseline])[:1]
        self.count = 0
        """The programs that this run has tried."""
        self.is_exhausted = False

    @property
    def ratio(self) -> float:
        return next((each.ratio or 1.0 for each in rank_winners(self.trials)), 1.0)

    def best(self) -> Candidate:
        for trial in rank_winners(self.trials) if self.trials else self._inherited:
            if winner := self._space.restore(trial):
                return self._explain(winner, self._describe(winner, trial))
        if self._own:
            detail = f"nothing that was measured beat the first schedule of `{self._own.name}`"
            return self._explain(self._rules, detail)
        return self._rules

    def _explain(self, winner: Candidate, detail: str) -> Candidate:
        verdict = Verdict(self.function.name, "the whole function", "tuning", True, detail)
        winner.sch._verdicts.append(verdict)
        return winner

    def _describe(self, winner: Candidate, trial: Trial) -> str:
        whose = "the rules" if trial.baseline == self._baseline else "an earlier release's rules"
        whose = f"the first schedule of `{self._own.name}`" if self._own else whose
        speed = f"measured at {1 / (trial.ratio or 1):.2f}x the speed of {whose}"
        if winner.is_replayed and not self._own:
            return f"{speed}; the rules no longer offer it, so its stored trace was replayed"
        changed = ", ".join(f"`{each.name}`" for each in winner.decisions if each.taken)
        return f"{speed}, with other options for {changed}" if changed else speed

    def _record(self, trial: Trial, source: Proposal | Trial, search: Search) -> None:
        trial.baseline = self._baseline
        trial.elapsed = self._elapsed + time.monotonic() - self._start
        if isinstance(source, Proposal):
            trial.rules = self._rules_key
            if trial.status == "repeat":
                same = (t.ratio for t in self.trials if t.program == trial.program and t.ratio)
                trial.ratio = next(same, 1.0 if trial.program == self._baseline else None)
            search.tell(trial, source)
        elif trial.status == "repeat" or not trial.program:
            return
        self._store.add(self._key, trial)
        self.trials.append(trial)
        self.count += trial.status != "repeat"

    def _warn(self, message: str) -> None:
        warn_caller(f"tuning `{self.function.name}`: {message}")

    def _resume(self, seed: int) -> tuple[Search, list[Proposal | Trial]]:
        """The search as it was left, and the candidates that go ahead of it."""
        search = Search(seed)
        search.tell(Trial(self._rules.decisions, ratio=1.0))
        for trial in self.trials:
            if trial.rules == self._rules_key:
                search.tell(trial)
        known = {each.program for each in self.trials}
        first: list[Proposal | Trial] = [] if self._baseline in known else [Proposal()]
        return search, first + [each for each in self._inherited if each.program not in known]

    def search(
        self,
        executor: Executor,
        width: int | None,
        end: float,
        most: float,
        seed: int,
        patience: float,
        report: Callable[[], None],
    ) -> None:
        """With no `width`, one more task is in flight than the executor has shown threads."""
        self._start = time.monotonic()
        self._elapsed = max((each.elapsed for each in self.trials), default=0.0)
        search, queue = self._resume(seed)
        if not queue and (proposal := search.ask()):
            queue.append(proposal)
        name, numbers, losses = os.urandom(16).hex(), itertools.count(), 0
        pending: dict[Future[Answer], Task] = {}
        runners: set[object] = set()

        def submit(source: Proposal | Trial | str, job: Job | None = None) -> None:
            known = frozenset(each.program for each in self.trials if each.status != "repeat")
            left = end - time.monotonic()
            task = Task(name, next(numbers), source, left, patience, self.ratio, known, job)
            pending[executor.submit(perform, task)] = task

        def fill() -> None:
            while self._job.reference and len(pending) < (width or len(runners) + 1):
                flying = sum(not isinstance(task.source, str) for task in pending.values())
                if self.count + flying >= most:
                    return
                # The first candidates bring the reference, which no machine has yet.
                job = self._job if queue else None
                if (source := queue.pop(0) if queue else search.ask()) is None:
                    return
                if self._own and isinstance(source, Proposal):
                    proposal, source = source, self._own.prepare(source)
                    if isinstance(source, Trial):
                        self._record(source, proposal, search)
                        if time.monotonic() > end:
                            return
                        continue
                submit(source, job)

        try:
            for source in ["reference", *["warm"] * ((width or 2) - 1)] if queue else ():
                submit(source, self._job)
            while pending and (left := end - time.monotonic()) > 0:
                for future in wait(pending, min(left, 0.5), FIRST_COMPLETED).done:
                    task = pending.pop(future)
                    try:
                        answer, losses = future.result(), 0
                    except (Error, BrokenExecutor):
                        raise
                    except Exception as error:
                        # The machine's fault rather than the candidate's, so it goes again.
                        if (losses := losses + 1) > _MOST_LOSSES:
                            raise Error(f"workers keep failing: {error!r:.200}") from error
                        submit(task.source, self._job)
                        continue
                    runners.add(answer.runner)
                    if answer.needs_job:
                        submit(task.source, self._job)
                    elif isinstance(answer.result, Reference):
                        self._job = replace(self._job, reference=answer.result)
                    elif answer.result and not isinstance(task.source, str):
                        self._record(answer.result, task.source, search)
                        if answer.result.error and task.source == Proposal():
                            self._warn(f"the rules' own kernel failed: {answer.result.error}")
                fill()
                report()
            self.is_exhausted = time.monotonic() < end and not queue and search.ask() is None
            if queue and not self._job.reference:
                self._warn("the time ran out before any candidate could be checked")
        except BrokenExecutor as error:
            raise Error(f"the executor broke after {self.count} trials: {error!s:.200}") from error
        finally:
            release(name)
            for future in pending:
                future.cancel()
            if width is None and runners:
                # A broken executor must not hide the error that is on its way.
                with suppress(Exception):
                    wait([executor.submit(release, name, n) for n in range(4 * len(runners))], 1)
