"""Checks a candidate's result on one workload, and times it in turns with the rules' kernel."""

import math
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tirbridge.errors import BoundsError, Error
from tirbridge.kernel import Kernel
from tirbridge.layout.parameter_layout import ParameterLayout
from tirbridge.runtime.arrays import Array
from tirbridge.runtime.constants import hold
from tirbridge.tuning.workload import Workload

# Long enough that the clock and the waking of threads do not show.
_SAMPLE_SECONDS = 0.002
# A shorter call is first made untimed, or it would pay for what its rival left in the caches.
_LONG_CALL = 0.01
# A race ends once the candidate is this much slower: after one round, two and three.
_HOPELESS = 3.0, 2.0, 1.3
# Another process may take the core for this long, so one round that is lost by less says nothing.
_INTERRUPTION = 0.1
# Less than this is within what the placement of code and data can do.
_LEAST_GAIN = 0.98
# Unscheduled, a kernel that takes this much of a core may take most of a second.
_SLOWEST_CHECKED = 0.004


class Expected(NamedTuple):
    is_signed: bool
    outputs: dict[str, Array]


class Timing(NamedTuple):
    seconds: float
    """The candidate's least, since whatever disturbs a sample only makes it longer."""
    ratio: float
    """To the least of the rules' kernel."""
    rounds: list[float]
    """The ratio in each round."""


def is_surely_faster(ratios: Sequence[float], tries: int = 1) -> bool:
    """A sign test. Whatever the noise is like, chance passes one of `tries` once in 200 times."""
    count, wins = len(ratios), sum(ratio < _LEAST_GAIN for ratio in ratios)
    return 200 * tries * sum(math.comb(count, n) for n in range(wins, count + 1)) < 1 << count


_Saved = dict[int, Array]
"""The contents of the outputs, by position."""


def _save(workload: Workload, arguments: Sequence[Any]) -> _Saved:
    parameters = enumerate(workload.signature.parameters)
    return {at: arguments[at].copy() for at, each in parameters if each.is_written}


class _Call:
    """A kernel with a workload's arguments, and its own packed copy of each that it lays out."""

    def __init__(self, kernel: Kernel, workload: Workload, arguments: Sequence[Any]) -> None:
        assert kernel._signature is not None
        self.kernel, self._arguments = kernel, list(arguments)
        for at, (name, *_) in enumerate(workload.signature.parameters):
            given = len(workload.signature.packings.get(name, ()))
            if added := kernel._signature.packings.get(name, ())[given:]:
                self._arguments[at] = ParameterLayout(added).map_array(arguments[at])

    def sample(self, initial: _Saved, calls: int = 1, warms_up: bool = False) -> float:
        """The seconds of one call, starting from these outputs."""
        kernel, arguments = self.kernel, self._arguments
        for at, contents in initial.items():
            arguments[at][...] = contents
        if warms_up:
            kernel(*arguments)
        start = time.perf_counter()
        for _ in range(calls):
            kernel(*arguments)
        return (time.perf_counter() - start) / calls


def compute_expected(
    workload: Workload, baseline: Kernel, unscheduled: Callable[[], Kernel], threads: int
) -> Expected:
    """The unscheduled function's result, or the rules' if that would take too long."""
    # A root or a logarithm of negative inputs would leave only NaNs to compare.
    for is_signed in (True, False):
        arguments = workload.make_arguments(is_signed)
        outputs = workload.outputs(arguments)
        try:
            ruled = _Call(baseline, workload, arguments)
            initial = _save(workload, arguments)
            # The first call also loads the code, and starts the threads.
            if min(ruled.sample(initial) for _ in range(2)) * threads <= _SLOWEST_CHECKED:
                _Call(unscheduled(), workload, arguments).sample(initial)
        except (BoundsError, RuntimeError, TypeError, ValueError) as error:
            raise Error(f"{error}\ntuning needs inputs that the function accepts") from None
        if not any(np.isnan(each).any() for each in outputs.values()):
            break
    return Expected(is_signed, outputs)


class Race:
    def __init__(self, workload: Workload, expected: Expected, baseline: Kernel) -> None:
        self._workload, self._expected = workload, expected.outputs
        self._arguments = workload.make_arguments(expected.is_signed)
        self._initial = _save(workload, self._arguments)
        self._baseline = self._candidate = _Call(baseline, workload, self._arguments)
        self.seconds = min(self._baseline.sample(self._initial) for _ in range(3))
        """Of the rules' kernel."""

    def enter(self, kernel: Kernel) -> None:
        """Make `kernel` the candidate, if its result is right."""
        self._candidate = _Call(kernel, self._workload, self._arguments)
        self._candidate.sample(self._initial)
        if difference := self._workload.find_difference(self._arguments, self._expected):
            sizes = "".join(f" at {name}={size}" for name, size in self._workload.sizes.items())
            raise Error(f"wrong result{sizes}: {difference}")

    def move(self) -> None:
        """Give both kernels new copies of the arrays."""
        workload, signature = self._workload, self._workload.signature
        self._arguments = [
            hold(signature, parameter, value, workload.sizes) if parameter.is_buffer else value
            for parameter, value in zip(signature.parameters, self._arguments)
        ]
        self._baseline = _Call(self._baseline.kernel, workload, self._arguments)
        self._candidate = _Call(self._candidate.kernel, workload, self._arguments)

    def run(self, least: int, seconds: float) -> Timing:
        """At least so many rounds and seconds, unless the candidate is hopeless."""
        calls, is_short = math.ceil(_SAMPLE_SECONDS / self.seconds), self.seconds < _LONG_CALL
        own, other, end = list[float](), list[float](), time.perf_counter() + seconds
        sides = [(self._candidate, own), (self._baseline, other)]
        while len(own) < least or time.perf_counter() < end:
            sides.reverse()
            for call, times in sides:
                times.append(call.sample(self._initial, calls, is_short))
            is_telling = len(own) > 1 or own[0] - other[0] > _INTERRUPTION
            if is_telling and min(own) > min(other) * _HOPELESS[min(len(own), len(_HOPELESS)) - 1]:
                break
        return Timing(min(own), min(own) / min(other), [a / b for a, b in zip(own, other)])
