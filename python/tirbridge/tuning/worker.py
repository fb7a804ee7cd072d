"""What a worker process of the tuner does: it builds, checks and times candidates."""

import json
import pickle
import platform
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from tirbridge.auto.choices import Choices
from tirbridge.auto.hints import Hints
from tirbridge.auto.rules import apply_rules
from tirbridge.compiler.lowering import compile_functions
from tirbridge.compiler.options import Options
from tirbridge.errors import CompileError, ScheduleError
from tirbridge.kernel import Kernel
from tirbridge.runtime.threads import set_num_threads
from tirbridge.script.program import PrimFunc, to_module
from tirbridge.target.target import Target
from tirbridge.tuning import kit_files
from tirbridge.tuning.keys import function_key
from tirbridge.tuning.kit_export import dump_layout
from tirbridge.tuning.measuring import Expected, compute_reference, judge, prepare_races
from tirbridge.tuning.space import SearchSpace
from tirbridge.tuning.trials import Proposal, Trial
from tirbridge.tuning.workload import Workload

# What any machine with a GPU can be expected to have.
_HOST_OF_A_KIT = {"x86_64": "cpu -mcpu=x86-64-v3 -num-cores=16"}
_ANY_HOST = "cpu -mcpu=generic -num-cores=16"


@dataclass(frozen=True)
class Reference:
    results: list[Expected | None]
    """For each workload, unless the function refuses its sizes."""
    files: Mapping[str, bytes] = field(default_factory=dict)
    """In their place, the libraries from which a kit computes them."""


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
    fast_math: bool = False
    gpu: str | None = None
    """The model that a GPU's candidates must run on."""
    is_exported: bool = False


def _compile(function: PrimFunc, target: Target, options: Options) -> Kernel:
    """Past the cache, which candidates would only flood."""
    return Kernel(*compile_functions(to_module(function, "tune"), target, options, []))


class Worker:
    def load(self, job: Job) -> float:
        """Returns how long the rules' kernel took to compile."""
        start, self._job = time.perf_counter(), job
        set_num_threads(job.threads)
        self._function = pickle.loads(job.function)
        timed = [each.sizes for each in job.workloads]
        self._space = SearchSpace(self._function, job.target, job.hints, timed)
        self._layouts: dict[str, bytes] = {}
        baseline = pickle.loads(job.baseline)
        self._baseline, self._baseline_key = self._compile(baseline), function_key(baseline)
        return time.perf_counter() - start

    def _compile(self, function: PrimFunc, debug: bool = False) -> Kernel:
        options = Options(fast_math=self._job.fast_math, debug=debug)
        return _compile(function, self._job.target, options)

    @cached_property
    def _unscheduled(self) -> Kernel:
        return self._compile(self._function, debug=True)

    def _compile_for_host(self, target: Target) -> Kernel | None:
        """It shares no device code with the candidates. Some functions are only for a GPU."""
        try:
            sch = apply_rules(self._function, target, Choices(), Hints(self._job.hints.sizes))
            return _compile(sch.func, target, Options())
        except (CompileError, ScheduleError):
            return None

    def compute_reference(self) -> Reference:
        job, baseline = self._job, self._baseline
        if job.is_exported:
            files = self._export(kit_files.BASELINE, baseline)
            host = Target(_HOST_OF_A_KIT.get(platform.machine(), _ANY_HOST))
            if trusted := self._compile_for_host(host):
                files |= self._export(kit_files.REFERENCE, trusted)
            return Reference([], files)
        if job.target.kind == "cuda":
            trusted = self._compile_for_host(Target("cpu")) or baseline
            return Reference(compute_reference(job.workloads, trusted))
        kernels = baseline, lambda: self._unscheduled
        return Reference(compute_reference(job.workloads, *kernels, job.threads))

    def prepare(self, reference: Reference) -> float:
        """Returns about how long the rules' kernel runs, at all the sizes together."""
        self._races, seconds = prepare_races(self._job.workloads, reference.results, self._baseline)
        return seconds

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

    def measure(self, best: float) -> Trial:
        return judge(self._races, self._kernel, self._kernel is self._baseline, self._trial, best)

    def _export(self, name: str, kernel: Kernel) -> dict[str, bytes]:
        """Its library, and the layouts that its arguments need."""
        assert kernel._signature is not None
        files = {name: kernel._code.library(kernel._signatures)}
        for workload in self._job.workloads:
            for each in workload.signature.parameters:
                if added := workload.packings_added(kernel._signature, each.name):
                    shape = workload.shapes[each.name]
                    file = kit_files.layout_file(each.name, shape, added)
                    if file not in self._layouts:
                        self._layouts[file] = dump_layout(shape, each.dtype, added)
                    files[file] = self._layouts[file]
        return files

    def export(self) -> dict[str, bytes]:
        """The baseline's files come with the reference."""
        if self._kernel is self._baseline:
            return {}
        return self._export(f"{self._trial.program}.so", self._kernel)
