"""What a worker process of the tuner does: it builds, checks and times candidates."""

import json
import pickle
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from statistics import geometric_mean

from tirbridge.auto.hints import Hints
from tirbridge.compiler.lowering import compile_functions
from tirbridge.compiler.options import Options
from tirbridge.errors import Error, ScheduleError
from tirbridge.kernel import Kernel
from tirbridge.runtime.threads import set_num_threads
from tirbridge.script.program import PrimFunc, to_module
from tirbridge.target.target import Target
from tirbridge.tuning.keys import function_key
from tirbridge.tuning.measuring import Expected, Race, Timing, compute_expected, is_surely_faster
from tirbridge.tuning.space import SearchSpace
from tirbridge.tuning.trials import Proposal, Trial
from tirbridge.tuning.workload import Workload

# What a candidate may lose at one size: on a few samples, and then to be confirmed.
_SEEMING_LOSS, _MOST_LOSS = 1.15, 1.05
# A finalist is about as fast as the best, and seems to gain this much at some size.
_CLOSE, _PROMISING = 1.01, 0.975


@dataclass(frozen=True)
class Reference:
    results: list[Expected | None]
    """For each workload, unless the function refuses its sizes."""


@dataclass(frozen=True)
class Job:
    """Functions are pickled, since threads may not share one."""

    function: bytes
    baseline: bytes
    target: Target
    threads: int
    hints: Hints
    workloads: Sequence[Workload]
    reference: Reference | None = None


class Worker:
    def load(self, job: Job) -> float:
        """Returns how long the rules' kernel took to compile."""
        start, self._job = time.perf_counter(), job
        set_num_threads(job.threads)
        self._function = pickle.loads(job.function)
        timed = [each.sizes for each in job.workloads]
        self._space = SearchSpace(self._function, job.target, job.hints, timed)
        baseline = pickle.loads(job.baseline)
        self._baseline, self._baseline_key = self._compile(baseline), function_key(baseline)
        return time.perf_counter() - start

    def _compile(self, function: PrimFunc, debug: bool = False) -> Kernel:
        """Past the cache, which candidates would only flood."""
        return Kernel(
            *compile_functions(
                to_module(function, "tune"), self._job.target, Options(debug=debug), []
            )
        )

    @cached_property
    def _unscheduled(self) -> Kernel:
        return self._compile(self._function, debug=True)

    def compute_reference(self) -> Reference:
        """Only the largest sizes must suit the function, which may assert something of them."""
        results: list[Expected | None] = [None] * len(self._job.workloads)
        kernels = self._baseline, lambda: self._unscheduled
        for at, workload in enumerate(self._job.workloads):
            with suppress(*[Error] * (at > 0)):
                results[at] = compute_expected(workload, *kernels, self._job.threads)
        return Reference(results)

    def prepare(self, reference: Reference) -> float:
        """Returns about how long the rules' kernel runs, at all the sizes together."""
        pairs = zip(self._job.workloads, reference.results)
        self._races = [Race(each, expected, self._baseline) for each, expected in pairs if expected]
        return sum(race.seconds for race in self._races)

    def schedule(self, source: Proposal | Trial) -> Trial:
        space = self._space
        candidate = space.follow(source) if isinstance(source, Proposal) else space.restore(source)
        if candidate is None:
            raise ScheduleError("the stored trace no longer applies")
        self._scheduled, trace = candidate.sch.func, json.dumps(candidate.sch.trace.as_json())
        self._trial = Trial(candidate.decisions, program=function_key(self._scheduled), trace=trace)
        return self._trial

    def build(self) -> None:
        is_baseline = self._trial.program == self._baseline_key
        self._kernel = self._baseline if is_baseline else self._compile(self._scheduled)

    def _race(self, least: int, seconds: float, most_loss: float) -> list[Timing]:
        """Sets the trial's time and ratio. No gain at one size makes up for a loss at another."""
        timings: list[Timing] = []
        for race in self._races:
            timings.append(race.run(least, seconds / len(self._races)))
            if timings[-1].ratio > most_loss:
                break
        ratios = [each.ratio for each in timings]
        self._trial.seconds = timings[0].seconds
        self._trial.ratio = max(ratios) if max(ratios) > most_loss else geometric_mean(ratios)
        return timings

    def measure(self, best: float) -> Trial:
        """Check the candidate and time it, and confirm it if it may beat the ratio `best`."""
        trial = self._trial
        for race in self._races:
            race.enter(self._kernel)
        least = min(each.ratio for each in self._race(4, 0.04, _SEEMING_LOSS))
        trial.status = "timed"
        if self._kernel is self._baseline:
            trial.ratio = 1.0
        elif (trial.ratio or 1) < min(best * _CLOSE, 1) and least < _PROMISING:
            # Afresh, since the samples that made it a finalist were picked for being low, and on
            # other memory, since where an array happens to lie can favour either kernel.
            for race in self._races:
                race.move()
            timings = self._race(14, 0.3, _MOST_LOSS)
            is_sure = any(is_surely_faster(each.rounds, len(timings)) for each in timings)
            if is_sure and (trial.ratio or 1) < 1:
                trial.status = "confirmed"
        return trial
