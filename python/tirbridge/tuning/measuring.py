"""Checks a candidate's result, and times it in turns with the rules' kernel.

It needs no compiler, so a kit carries it.
"""

import math
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from statistics import geometric_mean
from typing import NamedTuple

from tirbridge.errors import BoundsError, Error
from tirbridge.kernel import Kernel
from tirbridge.runtime.arrays import Array
from tirbridge.tuning.benches import GpuBench, make_bench
from tirbridge.tuning.inputs import Inputs
from tirbridge.tuning.trials import Trial

# Long enough that the clock and the waking of threads do not show.
_SAMPLE_SECONDS = 0.002
# A race ends once the candidate is this much slower: after one round, two and three.
_HOPELESS = 3.0, 2.0, 1.3
# Another process may take the core for this long, so one round that is lost by less says nothing.
_INTERRUPTION = 0.1
# Less than this is within what the placement of code and data can do.
_LEAST_GAIN = 0.98
# Unscheduled, a kernel that takes this much of a core may take most of a second.
_SLOWEST_CHECKED = 0.004
# What a candidate may lose at one size: on a few samples, and then to be confirmed.
_SEEMING_LOSS, _MOST_LOSS = 1.15, 1.05
# A finalist is about as fast as the best, and seems to gain this much at some size.
_CLOSE, _PROMISING = 1.01, 0.975
# So that a trial on a GPU may take a few times as long as drawing and copying the arrays did.
_SETUP_SHARE = 0.05


class Expected(NamedTuple):
    is_signed: bool
    outputs: dict[str, Array]


class Timing(NamedTuple):
    seconds: float
    """The candidate's."""
    ratio: float
    """To those of the rules' kernel."""
    rounds: list[float]
    """The ratio in each round."""


def is_surely_faster(ratios: Sequence[float], tries: int = 1) -> bool:
    """A sign test. Whatever the noise is like, chance passes one of `tries` once in 200 times."""
    count, wins = len(ratios), sum(ratio < _LEAST_GAIN for ratio in ratios)
    return 200 * tries * sum(math.comb(count, n) for n in range(wins, count + 1)) < 1 << count


def compute_expected(
    inputs: Inputs, trusted: Kernel, unscheduled: Callable[[], Kernel] | None, threads: int
) -> Expected:
    """The unscheduled function's result, or that of `trusted` if it would take too long."""
    # A root or a logarithm of negative inputs would leave only NaNs to compare.
    for is_signed in (True, False):
        bench = make_bench(trusted, inputs, is_signed)
        try:
            # The first call also loads the code, and starts the threads.
            seconds = bench.sample(call := bench.bind(trusted))
            if unscheduled and min(seconds, bench.sample(call)) * threads <= _SLOWEST_CHECKED:
                bench.sample(bench.bind(unscheduled()))
        except (BoundsError, RuntimeError, TypeError, ValueError) as error:
            raise Error(f"{error}\ntuning needs inputs that the function accepts") from None
        if not inputs.has_nans(outputs := inputs.outputs(bench.read())):
            break
    return Expected(is_signed, outputs)


def compute_reference(
    workloads: Sequence[Inputs],
    trusted: Kernel,
    unscheduled: Callable[[], Kernel] | None = None,
    threads: int = 1,
) -> list[Expected | None]:
    """Only the largest sizes must suit the function, which may assert something of them."""
    results: list[Expected | None] = [None] * len(workloads)
    for at, inputs in enumerate(workloads):
        with suppress(*[Error] * (at > 0)):
            results[at] = compute_expected(inputs, trusted, unscheduled, threads)
    return results


class Race:
    def __init__(self, inputs: Inputs, expected: Expected, baseline: Kernel) -> None:
        self._inputs, self._expected, self._rules = inputs, expected.outputs, baseline
        self.bench = make_bench(baseline, inputs, expected.is_signed)
        self._baseline = self._candidate = self.bench.bind(baseline)
        self.seconds = min(self.bench.sample(self._baseline) for _ in range(3))
        """Of the rules' kernel."""

    def enter(self, kernel: Kernel) -> None:
        """Make `kernel` the candidate, if its result is right."""
        self._candidate = self.bench.bind(kernel)
        self.bench.sample(self._candidate)
        if difference := self._inputs.find_difference(self.bench.read(), self._expected):
            sizes = "".join(f" at {name}={size}" for name, size in self._inputs.sizes.items())
            raise Error(f"wrong result{sizes}: {difference}")

    def move(self) -> None:
        """Take new copies of the arrays. The candidate must then enter again."""
        self.bench.move()
        self._baseline = self._candidate = self.bench.bind(self._rules)

    def run(self, least: int, seconds: float) -> Timing:
        """At least so many rounds and seconds, unless the candidate is hopeless."""
        calls = math.ceil(_SAMPLE_SECONDS / self.seconds)
        own, other, end = list[float](), list[float](), time.perf_counter() + seconds
        sides = [(self._candidate, own), (self._baseline, other)]
        while len(own) < least or time.perf_counter() < end:
            sides.reverse()
            for call, times in sides:
                times.append(self.bench.sample(call, calls, self.seconds))
            is_telling = len(own) > 1 or own[0] - other[0] > _INTERRUPTION
            if is_telling and min(own) > min(other) * _HOPELESS[min(len(own), len(_HOPELESS)) - 1]:
                break
        taken, rival = map(self.bench.summarize, (own, other))
        return Timing(taken, taken / rival, [a / b for a, b in zip(own, other)])


def prepare_races(
    workloads: Sequence[Inputs], results: Sequence[Expected | None], baseline: Kernel
) -> tuple[list[Race], float]:
    """With the seconds that a trial's time limit goes by: those of the rules at all the sizes."""
    start = time.perf_counter()
    races = [Race(each, result, baseline) for each, result in zip(workloads, results) if result]
    setup = (time.perf_counter() - start) * isinstance(races[0].bench, GpuBench)
    return races, sum(race.seconds for race in races) + _SETUP_SHARE * setup


def _run_races(
    races: Sequence[Race], least: int, seconds: float, most_loss: float
) -> tuple[list[Timing], float]:
    """With the ratio of them all. No gain at one size makes up for a loss at another."""
    timings: list[Timing] = []
    for race in races:
        timings.append(race.run(least, seconds / len(races)))
        if timings[-1].ratio > most_loss:
            return timings, timings[-1].ratio
    return timings, geometric_mean(each.ratio for each in timings)


def judge(
    races: Sequence[Race], kernel: Kernel, is_baseline: bool, trial: Trial, best: float
) -> Trial:
    """Check the candidate and time it, and confirm it if it may beat the ratio `best`."""
    for race in races:
        race.enter(kernel)
    (timings, ratio), status = _run_races(races, 4, 0.04, _SEEMING_LOSS), "timed"
    if is_baseline:
        ratio = 1.0
    elif ratio < min(best * _CLOSE, 1) and min(each.ratio for each in timings) < _PROMISING:
        # Afresh, since the samples that made it a finalist were picked for being low, and on
        # other memory, since where an array happens to lie can favour either kernel.
        for race in races:
            race.move()
            race.enter(kernel)
        timings, ratio = _run_races(races, 14, 0.3, _MOST_LOSS)
        if ratio < 1 and any(is_surely_faster(each.rounds, len(timings)) for each in timings):
            status = "confirmed"
    return replace(trial, status=status, seconds=timings[0].seconds, ratio=ratio)
