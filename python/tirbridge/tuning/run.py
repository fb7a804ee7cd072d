"""The tuning of one function: keeps an executor busy, and files what comes back."""

import itertools
import os
import pickle
import time
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, Future, wait
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from tirbridge.auto.cache import rules_key
from tirbridge.auto.hints import Hints
from tirbridge.errors import Error, warn_caller
from tirbridge.schedule.report import Verdict
from tirbridge.script.program import PrimFunc
from tirbridge.target.target import Target
from tirbridge.tuning.database import Database, Key
from tirbridge.tuning.keys import ON, function_key, target_key
from tirbridge.tuning.kit_export import write_candidates
from tirbridge.tuning.kit_timings import TimingsFile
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


def _choose_gpu(known: Sequence[str], wanted: str | None, where: str) -> str | None:
    fitting = [each for each in known if wanted is None or wanted in each]
    if len(fitting) > 1 or (known and not fitting):
        raise Error(f"{where} has timings on {' and '.join(known):.300}; choose one with `gpu`")
    return fitting[0] if fitting else None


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
        fast_math: bool = False,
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
        self._target_key = target_key(target, threads, fast_math)
        self._key = Key(function_key(function), self._target_key, arguments)
        space = SearchSpace(function, target, hints, [each.sizes for each in workloads])
        self._space, self._rules = own or space, own.first if own else space.follow(Proposal())
        self._baseline = function_key(self._rules.sch.func)
        plain, ruled = pickle.dumps(function), pickle.dumps(self._rules.sch.func)
        self._job = Job(plain, ruled, target, threads, hints, workloads, fast_math=fast_math)
        self.count = 0
        """The programs that this run has tried, exported or read from a kit's timings."""
        self.is_exhausted = False
        self._files: dict[str, bytes] = {}
        self._read_trials()

    def _read_trials(self) -> None:
        job, store = self._job, self._store
        stored = store.read(self._key)
        self.trials = [each for each in stored if each.baseline == self._baseline]
        """Those whose ratios are to today's rules."""
        older = [each for each in stored if each.baseline != self._baseline]
        if not (older or self._own):
            older = _find_release_trials(
                self.function, self._key, job.workloads[0], job.hints, store
            )
        older = [each for each in older if each.status == "confirmed"]
        self._inherited = rank_winners([t for t in older if t.baseline == older[-1].baseline])[:1]

    def use_gpu(self, gpu: str) -> None:
        """Each model has trials of its own."""
        self._job = replace(self._job, gpu=gpu)
        self._key = self._key._replace(target=f"{self._target_key}{ON}{gpu}")
        self._read_trials()

    def use_stored_gpu(self, wanted: str | None) -> None:
        """The one in the database whose name has `wanted`, or else its only one."""
        parts = (each.partition(ON) for each in self._store.list_targets(self._key))
        known = [gpu for target, _, gpu in parts if target == self._target_key]
        if gpu := _choose_gpu(known, wanted, "the database"):
            self.use_gpu(gpu)

    def read_timings(self, file: TimingsFile, wanted: str | None) -> None:
        """Store those that are new."""
        key = self._key
        found = file.select(self.function.name, key.function, self._target_key, key.arguments)
        gpu = _choose_gpu([*dict.fromkeys(each.gpu for each in found)], wanted, "the kit")
        measured = next(each for each in reversed(found) if each.gpu == gpu)
        file.check_baseline(measured, self._baseline)
        self.use_gpu(measured.gpu)
        known = {(each.program, each.path) for each in self.trials}
        elapsed = max((each.elapsed for each in self.trials), default=0.0)
        # A repeat takes the ratio of its program, which may come after it.
        for trial in sorted(measured.trials, key=lambda each: each.status == "repeat"):
            if (trial.program, trial.path) not in known:
                self._keep(replace(trial, baseline=self._baseline, elapsed=elapsed + trial.elapsed))
            if trial.error and trial.program == self._baseline:
                self._warn(f"the rules' own kernel failed: {trial.error}")

    def export(self, kit: Path, timeout: float, search: Callable[[], None]) -> None:
        """Write the candidates that `search` comes to. The database learns of them when timed."""
        job, before, self.count = self._job, len(self.trials), 0
        self._job = replace(job, is_exported=True)
        search()
        self.trials, new = self.trials[:before], self.trials[before:]
        if not (self._job.reference and any(each.status == "built" for each in new)):
            return self._warn("no new candidate was built, so none is exported")
        identity = self._key._replace(target=self._target_key)._asdict()
        identity |= {"name": self.function.name, "baseline": self._baseline}
        files, arch = {**self._files, **self._job.reference.files}, str(job.target.arch)
        return write_candidates(kit, identity, arch, timeout, job.workloads, new, files)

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
        speed += f" on {self._job.gpu}" if self._job.gpu else ""
        if winner.is_replayed and not self._own:
            return f"{speed}; the rules no longer offer it, so its stored trace was replayed"
        changed = ", ".join(f"`{each.name}`" for each in winner.decisions if each.taken)
        return f"{speed}, with other options for {changed}" if changed else speed

    def _record(self, trial: Trial, source: Proposal | Trial, search: Search) -> None:
        trial.baseline = self._baseline
        trial.elapsed = self._elapsed + time.monotonic() - self._start
        if isinstance(source, Proposal):
            trial.rules = self._rules_key
        elif trial.status == "repeat" or not trial.program:
            return
        self._keep(trial)
        if isinstance(source, Proposal):
            is_pending = self._job.is_exported and trial.status != "failed" and not trial.ratio
            search.tell(replace(trial, ratio=search.guess(source)) if is_pending else trial, source)

    def _keep(self, trial: Trial) -> None:
        if trial.status == "repeat":
            same = (t.ratio for t in self.trials if t.program == trial.program and t.ratio)
            trial.ratio = next(same, 1.0 if trial.program == self._baseline else None)
        if not self._job.is_exported:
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
                    self._files.update(answer.files)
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
