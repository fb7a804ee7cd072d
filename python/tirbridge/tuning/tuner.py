"""`tune`: the fastest schedule that measuring finds among the rules' choices."""

import math
import operator
import os
import time
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any

from tqdm import tqdm

from tirbridge.auto.hints import Hints, Sizes, read_hints
from tirbridge.errors import DeviceError, Error, warn_caller
from tirbridge.runtime.plots import check_plot
from tirbridge.runtime.threads import get_num_threads
from tirbridge.schedule.schedule import Schedule
from tirbridge.script.program import Module, PrimFunc, to_laid_out
from tirbridge.target.hardware import count_host_cores
from tirbridge.target.target import Target
from tirbridge.tuning.database import Database
from tirbridge.tuning.kit_export import check_kit
from tirbridge.tuning.kit_timings import TimingsFile
from tirbridge.tuning.plot import write_plot
from tirbridge.tuning.processes import check_hardware
from tirbridge.tuning.run import Run
from tirbridge.tuning.sampling import sample_workloads
from tirbridge.tuning.user_space import ScheduleFunction
from tirbridge.tuning.workload import Workload

FilePath = str | os.PathLike[str]

# Timings take turns, so more builders would only wait, each with a compiler in memory.
_MOST_WORKERS = 8
_EXPORTED = 32
_BAR = "{desc} {percentage:3.0f}%|{bar}| {elapsed}{postfix}"


def tune(
    func: PrimFunc | Module,
    target: Target | str = "cpu",
    seconds: float = 60,
    database: FilePath | None = None,
    executor: Executor | None = None,
    *,
    schedule: ScheduleFunction | None = None,
    trials: int | None = None,
    seed: int = 0,
    sizes: Sizes | None = None,
    constants: Iterable[str] = (),
    inputs: Mapping[str, Any] | None = None,
    timeout: float = 10,
    progress: bool = True,
    plot: FilePath | None = None,
    fast_math: bool = False,
    gpu: str | None = None,
    export: FilePath | None = None,
    timings: FilePath | None = None,
) -> Schedule:
    """Search the choices of `auto_schedule` for `seconds`, or for `trials` new programs.

    The result is the rules' own, unless a candidate gave the right result and was confirmed to be
    faster. A later run resumes from the `database`, and `seconds=0` only reads it.

    With `schedule`, a function that takes steps on the `Schedule` that it is given, the search is
    over that function's `sample_*` decisions instead.

    `sizes` and `constants` are as for `auto_schedule`. A size with a range, or with no hint, is
    timed at several values, and a winner is about as fast as the rules or faster at each.
    Candidates run on random values for parameters that `inputs` does not name. One that takes
    `timeout` seconds more than can be expected counts as hung. They are compiled with `fast_math`.

    A `cuda` target is measured on this machine's first GPU. For a GPU elsewhere, `export` writes
    `trials` candidates into a kit, which is a folder whose `tune.py` times them with no compiler.
    `timings` reads the file that it wrote into the database. With either, nothing is measured
    here. If there are timings on several models of GPU, `gpu` is a part of the name of one.
    """
    options = trials, seed, sizes, constants, inputs or {}, timeout, progress, plot, schedule
    for_gpus = fast_math, gpu, export, timings
    return tune_functions(func, Target(target), seconds, database, executor, *options, *for_gpus)[0]


def _plan_workloads(
    functions: Module, hints: Hints, inputs: Mapping[str, Any]
) -> list[list[Workload]]:
    if not isinstance(inputs, Mapping):
        raise TypeError("`inputs` is a dict, by name")
    workloads = [sample_workloads(function, hints, inputs) for function in functions.values()]
    known = {p.name for each in workloads for p in each[0].signature.parameters}
    for name in inputs.keys() - known:
        listed = ", ".join(sorted(known)) or "none"
        raise Error(f"there is no parameter {name!r:.60}; the parameters are {listed:.200}")
    return workloads


def replay_into(sch: Schedule, name: str, own: Schedule) -> None:
    """Give a function of `sch` the steps of a schedule of it alone, and their explanation."""
    sch.work_on(name)
    own.trace.apply_to_schedule(sch)
    sch._verdicts += own._verdicts


def _show(bar: "tqdm[Any]", start: float, runs: Sequence[Run], run: Run) -> None:
    bar.n = min(time.monotonic() - start, bar.total or 0)
    bar.set_postfix_str(
        f"{sum(each.count for each in runs)} trials, {1 / run.ratio:.2f}x the rules"
    )


def _check_gpu_options(
    target: Target, gpu: str | None, export: FilePath | None, timings: FilePath | None
) -> None:
    if target.kind == "gpusim":
        raise DeviceError(f"cannot time {str(target)!r:.80}: the simulator has no clock")
    if not isinstance(gpu, str | None):
        raise TypeError(f'`gpu` is a part of a name, such as "H100", not {gpu!r:.60}')
    for name, value in ("gpu", gpu), ("export", export), ("timings", timings):
        if value is not None and target.kind != "cuda":
            raise Error(f"`{name}` is for a cuda target, not for {str(target)!r:.80}")


def tune_functions(
    func: PrimFunc | Module,
    target: Target,
    seconds: float,
    database: FilePath | None = None,
    executor: Executor | None = None,
    trials: int | None = None,
    seed: int = 0,
    sizes: Sizes | None = None,
    constants: Iterable[str] = (),
    inputs: Mapping[str, Any] = {},
    timeout: float = 10,
    progress: bool = True,
    plot: FilePath | None = None,
    schedule: ScheduleFunction | None = None,
    fast_math: bool = False,
    gpu: str | None = None,
    export: FilePath | None = None,
    timings: FilePath | None = None,
) -> tuple[Schedule, list[Run]]:
    """The functions of a module go in turn, each with an equal share of the time that is left."""
    start, functions = time.monotonic(), to_laid_out(func, "tune")
    most = math.inf if export is None else _EXPORTED
    most = most if trials is None else operator.index(trials)
    for name, value in (("seconds", seconds), ("trials", most), ("timeout", timeout)):
        if not value >= 0:
            raise Error(f"`{name}` must be at least 0, not {value}")
    if executor is not None and not isinstance(executor, Executor):
        raise TypeError(f"`executor` is a concurrent.futures.Executor, not {executor!r:.60}")
    if schedule is not None and not callable(schedule):
        raise TypeError(f"`schedule` is a function of a Schedule, not {schedule!r:.60}")
    _check_gpu_options(target, gpu, export, timings)
    if not functions:
        raise Error("the module has no function to tune")
    is_searching = seconds > 0 and most > 0 and (timings is None or export is not None)
    model = None
    if export is not None:
        if not is_searching:
            raise Error("an export needs some `seconds` and `trials` to build its candidates in")
        check_kit(Path(export))
    elif is_searching and executor is None:
        model = check_hardware(target, gpu)
    elif is_searching and executor and target.arch:
        model = executor.submit(check_hardware, target, gpu).result()
    measured = None if timings is None else TimingsFile(Path(timings))
    if plot is not None:
        check_plot(os.fspath(plot))
        if database is not None and os.path.realpath(plot) == os.path.realpath(database):
            raise Error(f"{plot} is the database; write the plot to another file")
    hints = read_hints(functions, sizes, constants)
    workloads = _plan_workloads(functions, hints, inputs)
    for workload in (each for own in workloads for each in own if target.arch):
        workload.allow_for_gpu(fast_math)
    threads = target.num_cores if target._stated_cores else get_num_threads()

    with ExitStack() as stack:
        store = stack.enter_context(closing(Database(database)))
        pairs = zip(functions.values(), workloads)
        runs = [
            Run(function, target, threads, hints, each, store, schedule, bool(fast_math))
            for function, each in pairs
        ]
        for run in runs if target.arch else ():
            if model:
                run.use_gpu(model)
            elif measured:
                run.read_timings(measured, gpu)
            else:
                run.use_stored_gpu(gpu)
        width = None
        if executor is None:
            width = min(count_host_cores(), _MOST_WORKERS)
            executor = ThreadPoolExecutor(width, "tirbridge-tune")
            stack.callback(executor.shutdown, wait=False)
        # With `None`, it is shown only on a terminal.
        is_hidden = None if progress and is_searching else True
        bar = stack.enter_context(
            tqdm(desc="tuning", total=seconds, bar_format=_BAR, disable=is_hidden)
        )
        for at, run in enumerate(runs if is_searching else ()):
            now = time.monotonic()
            end = now + (start + seconds - now) / (len(runs) - at)
            report = partial(_show, bar, start, runs, run)
            limits = width, end, most, operator.index(seed), timeout
            search = partial(run.search, executor, *limits, report)
            if export is None:
                search()
            else:
                run.export(Path(export), timeout, search)

    if plot is not None:
        write_plot(os.fspath(plot), {run.function.name: run.trials for run in runs})
    winners = [run.best() for run in runs]
    for warning in (warning for each in winners for warning in each.warnings):
        warn_caller(warning)
    if len(runs) == 1:
        return winners[0].sch, runs
    sch = Schedule(functions)
    for run, winner in zip(runs, winners):
        replay_into(sch, run.function.name, winner.sch)
    return sch, runs
