"""Tunes each operator of the suite, and races the result against the rules' kernel.

The table goes to standard output. Each winner's plan beside the rules' plan, and the errors of
failed trials, go to standard error.
"""

import argparse
import difflib
import multiprocessing
import os
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from statistics import geometric_mean
from typing import NamedTuple

import machine
from report import pretty, ratio
from suite import add_choice, choose
from timing import race_pools, show, speed


class Result(NamedTuple):
    name: str
    took: float
    trials: int
    failures: list
    seconds: float
    gain: float
    # The lines of the rules' explanation and of the winner's, merged. Empty if the rules won.
    plans: str


def measure_tuning(operator, seconds):
    """The rules get the same sizes as the tuner, so that the gain is the search's alone.

    Both kernels are checked and timed afresh, since the best of the tuner's own noisy timings
    flatters it.
    """
    import tirbridge as tb
    from tirbridge.tuning.tuner import tune_functions

    start = time.perf_counter()
    hints = {"sizes": operator.sizes, "constants": operator.constants}
    tuned, (run,) = tune_functions(
        operator.function, tb.Target("cpu"), seconds, progress=False, **hints
    )
    took = time.perf_counter() - start
    schedules = {"rules": tb.auto_schedule(operator.function, "cpu", **hints), "tuned": tuned}
    inputs, output, rivals = operator.inputs(), operator.output(), {}
    expected = operator.expected(inputs)
    for name, sch in schedules.items():
        kernel, arguments = operator.bind(tb.compile(sch), inputs)
        operator.check(kernel, arguments, expected)
        rivals[name] = partial(kernel, *arguments, output)
    samples = race_pools(rivals)
    gain = speed(samples["tuned"], samples["rules"])
    before, after = (sch.explain().splitlines() for sch in schedules.values())
    lines = [line for line in difflib.ndiff(before, after) if not line.startswith("?")]
    plans = "\n".join(lines) if before != after else ""
    failures = [each.error for each in run.trials if each.status == "failed"]
    return Result(operator.name, took, run.count, failures, min(samples["rules"]), gain, plans)


def measure_one(options, at):
    if options.threads:
        machine.set_threads(options.threads)
    return measure_tuning(choose(options)[at], options.seconds)


def take_core(cores, folder):
    """Pins a process, which then has one worker. The tuner's lock is in its temporary folder."""
    os.sched_setaffinity(0, {cores.get()})
    os.environ["TMPDIR"] = tempfile.tempdir = tempfile.mkdtemp(dir=folder)
    machine.configure()


def measure_all(options):
    """The results, in the order of the operators."""
    measure, places = partial(measure_one, options), range(len(choose(options)))
    if options.jobs == 1:
        yield from map(measure, places)
        return
    context = multiprocessing.get_context("spawn")
    cores = context.Queue()
    for core in sorted(os.sched_getaffinity(0))[: options.jobs]:
        cores.put(core)
    with (
        tempfile.TemporaryDirectory() as folder,
        ProcessPoolExecutor(options.jobs, context, take_core, (cores, folder)) as pool,
    ):
        yield from pool.map(measure, places)


def parse(arguments):
    parser = argparse.ArgumentParser(description=__doc__)
    add_choice(parser)
    parser.add_argument("--seconds", type=float, default=60, help="the time for each operator")
    parser.add_argument("--threads", type=int, help="by default, one for each core")
    parser.add_argument(
        "--jobs", type=int, default=1, help="tune so many side by side, each on one core of its own"
    )
    options = parser.parse_intermixed_args(arguments)
    if not 1 <= options.jobs <= (cores := len(os.sched_getaffinity(0))):
        parser.error(f"--jobs must be from 1 to the number of cores, {cores}")
    if options.jobs > 1 and options.threads not in (None, 1):
        parser.error("each of several --jobs has one thread")
    return options


def main(arguments=None):
    options = parse(arguments)
    machine.configure()
    gains = []
    print("| Operator | Took | Trials | The rules' kernel | Speed against the rules |")
    print("|---|---|---|---|---|")
    for each in measure_all(options):
        gains.append(each.gain)
        cells = pretty(each.name), f"{each.took:.0f} s", each.trials, show(each.seconds)
        print(f"| {' | '.join(map(str, cells))} | {ratio(each.gain)} |", flush=True)
        if each.plans:
            heading = f"{each.name}: {ratio(each.gain)}, with - for the rules and + for the winner"
            print(f"\n{heading}\n{each.plans}\n", file=sys.stderr, flush=True)
        for error in dict.fromkeys(each.failures):
            print(f"{each.name}: a trial failed: {error}", file=sys.stderr, flush=True)
    print(f"| Geometric mean | | | | {ratio(geometric_mean(gains))} |")


if __name__ == "__main__":
    main()
