"""The process in which candidates are built and run. It answers calls until its parent goes."""

import fcntl
import json
import math
import os
import pickle
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from multiprocessing.connection import Connection
from statistics import median
from typing import Any, NamedTuple

import numpy as np

from tirbridge.compiler.lowering import compile_functions
from tirbridge.compiler.options import Options
from tirbridge.errors import BoundsError, Error, ScheduleError
from tirbridge.kernel import Kernel
from tirbridge.runtime.arrays import Array
from tirbridge.runtime.threads import set_num_threads
from tirbridge.script.program import PrimFunc, to_module
from tirbridge.target.target import Target
from tirbridge.tuning.keys import function_key
from tirbridge.tuning.trials import Proposal, Trial, follow, restore
from tirbridge.tuning.workload import Workload

# Long enough that the clock and the waking of threads do not show.
_SAMPLE_SECONDS = 0.002
_HOPELESS = 1.5
# Less than this is within what the placement of code and data can do.
_LEAST_GAIN = 0.98


class Reference(NamedTuple):
    is_signed: bool
    outputs: dict[str, Array]


@dataclass(frozen=True)
class Job:
    """Functions are pickled, since threads may not share one."""

    function: bytes
    baseline: bytes
    target: Target
    threads: int
    workload: Workload
    reference: Reference | None = None


def is_surely_faster(ratios: Sequence[float]) -> bool:
    """A sign test, which chance passes about once in 200 times, whatever the noise is like."""
    count, wins = len(ratios), sum(ratio < _LEAST_GAIN for ratio in ratios)
    return sum(math.comb(count, n) for n in range(wins, count + 1)) < 0.005 * (1 << count)


class Worker:
    def load(self, job: Job) -> float:
        """Returns how long the rules' kernel took to compile."""
        start, self._job = time.perf_counter(), job
        set_num_threads(job.threads)
        self._function = pickle.loads(job.function)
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

    def compute_reference(self) -> Reference:
        kernel, workload = self._compile(self._function, debug=True), self._job.workload
        # A root or a logarithm of negative inputs would leave only NaNs to compare.
        for is_signed in (True, False):
            arguments = workload.make_arguments(is_signed)
            try:
                kernel(*arguments)
            except (BoundsError, TypeError, ValueError) as error:
                raise Error(f"{error}\ntuning needs inputs that the function accepts") from None
            outputs = workload.outputs(arguments)
            if not any(np.isnan(each).any() for each in outputs.values()):
                break
        return Reference(is_signed, outputs)

    def prepare(self, reference: Reference) -> float:
        """Returns about how long the rules' kernel runs."""
        self._expected = reference.outputs
        self._arguments = self._job.workload.make_arguments(reference.is_signed)
        outputs = self._job.workload.outputs(self._arguments).values()
        self._initial = [(array, array.copy()) for array in outputs]
        return self._sample(self._baseline, 1)

    def schedule(self, source: Proposal | Trial) -> Trial:
        target = self._job.target
        if isinstance(source, Proposal):
            sch, decisions = follow(self._function, target, source)
        elif restored := restore(self._function, target, source):
            sch, decisions = restored, source.decisions
        else:
            raise ScheduleError("the stored trace no longer applies")
        self._scheduled, trace = sch.func, json.dumps(sch.trace.as_json())
        self._trial = Trial(decisions, program=function_key(sch.func), trace=trace)
        return self._trial

    def build(self) -> None:
        is_baseline = self._trial.program == self._baseline_key
        self._kernel = self._baseline if is_baseline else self._compile(self._scheduled)

    def _sample(self, kernel: Kernel, calls: int) -> float:
        arguments = self._arguments
        for array, contents in self._initial:
            array[...] = contents
        start = time.perf_counter()
        for _ in range(calls):
            kernel(*arguments)
        return (time.perf_counter() - start) / calls

    def _race(self, calls: int, least: int, seconds: float) -> tuple[float, list[float]]:
        """The candidate's time, and its ratio to the rules' in each round."""
        times, ratios, end = [], list[float](), time.perf_counter() + seconds
        while len(ratios) < least or time.perf_counter() < end:
            step = 1 if len(ratios) % 2 else -1
            pair = [self._kernel, self._baseline][::step]
            own, other = [self._sample(kernel, calls) for kernel in pair][::step]
            times.append(own)
            ratios.append(own / other)
            if len(ratios) == 2 and min(ratios) > _HOPELESS:
                break
        return median(times), ratios

    def measure(self, best: float) -> Trial:
        """Check the candidate and time it, and confirm it if it may beat the ratio `best`."""
        trial = self._trial
        self._sample(self._kernel, 1)
        if difference := self._job.workload.find_difference(self._arguments, self._expected):
            raise Error(f"wrong result: {difference}")
        calls = math.ceil(_SAMPLE_SECONDS / min(self._sample(self._baseline, 1) for _ in range(2)))
        trial.status, (trial.seconds, ratios) = "timed", self._race(calls, 4, 0.04)
        trial.ratio = 1.0 if self._kernel is self._baseline else median(ratios)
        if trial.ratio < min(best * 1.01, _LEAST_GAIN):
            # Afresh, since the samples that made it a finalist were picked for being low.
            trial.seconds, ratios = self._race(calls, 12, 0.3)
            trial.ratio = median(ratios)
            trial.status = "confirmed" if is_surely_faster(ratios) else "timed"
        return trial


def serve() -> None:
    # Only the parent holds this pipe, and its closing sends SIGIO, which ends even a hung kernel.
    fcntl.fcntl(0, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(0, fcntl.F_SETFL, os.O_ASYNC)
    # tvm-ffi would import torch at the first call, for seconds, and all arrays here are NumPy's.
    sys.modules["torch"] = None  # type: ignore[assignment]
    connection, worker = Connection(int(sys.argv[1])), Worker()
    while True:
        method, arguments = connection.recv()
        try:
            answer: Any = getattr(worker, method)(*arguments)
        except Error as error:
            answer = error
        except Exception as error:
            answer = Error(f"{type(error).__name__}: {error}")
        connection.send(answer)
