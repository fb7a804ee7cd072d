"""Checks one operator, and races it against its peers and against its unscheduled program."""

import statistics
import time
from functools import cache, partial
from typing import NamedTuple

import torch

import tirbridge as tb
from machine import set_threads
from timing import TURN_SECONDS, clock, ends_within, race_pools, speed
from tirbridge.compiler.profiling.peaks import build_multiply_adds

# A peer that is this much slower than another on one thread cannot be the fastest on two.
HOPELESS = 3
# A call that takes this long is timed well enough by making it once.
SLOW_SECONDS = 0.1
PEAK_FLOPS = 2 * 10**9
OURS, UNSCHEDULED, PEAK = "ours", "unscheduled", "peak"


class Race(NamedTuple):
    """An operator on one number of threads. `speed` is the fastest peer's time divided by ours."""

    seconds: float
    peer: str
    peer_seconds: float
    speed: float


class Result(NamedTuple):
    name: str
    flops: int
    schedule_seconds: float
    compile_seconds: float
    # By the number of threads.
    races: dict
    # Our speed against the unscheduled program and against the core's peak, on one thread.
    over_unscheduled: float | None
    share_of_peak: float | None
    # The peers that were left out for giving another result.
    inexact: list
    # Whether the unscheduled program was stopped, so that the speed against it is a lower bound.
    was_stopped: bool = False


def allocating(operator, kernel, arguments):
    """A call that allocates its output, as the peers do."""
    like, empty_like = operator.output(), torch.empty_like
    return lambda: kernel(*arguments, empty_like(like))


def screen_peers(operator, inputs, expected):
    """The names of the peers that are worth racing, and of those whose result is not ours."""
    seconds, inexact = {}, []
    for name, call in operator.peers(*inputs).items():
        start = time.perf_counter()
        output = call()
        first = time.perf_counter() - start
        if operator.is_right(torch.as_tensor(output), expected):
            seconds[name] = (
                first if first > 5 * SLOW_SECONDS else min(clock(call) for _ in range(3))
            )
        elif not inputs[0].is_floating_point():
            # Without VNNI, oneDNN adds products of bytes in 16 bits, which saturate.
            inexact.append(name)
        else:
            raise AssertionError(f"the result of {name} for {operator.name} is wrong")
    return [name for name in seconds if seconds[name] < HOPELESS * min(seconds.values())], inexact


def race_unscheduled(operator, target, inputs, expected, ours):
    """Our speed against the unscheduled program, and whether that was stopped for being slow."""
    kernel = tb.compile(operator.function, target)
    theirs, own = allocating(operator, kernel, inputs), min(clock(ours) for _ in range(3))
    limit = max(2 * SLOW_SECONDS, HOPELESS * own)
    if not ends_within(partial(kernel, *inputs, operator.output()), limit):
        return limit / own, True
    operator.check(kernel, inputs, expected)
    if (once := clock(theirs)) > max(TURN_SECONDS, HOPELESS * own):
        return once / own, False
    samples = race_pools({OURS: ours, UNSCHEDULED: theirs}, rounds=5)
    return speed(samples[OURS], samples[UNSCHEDULED]), False


def summarize(samples, peers):
    lead, peer = min((speed(samples[OURS], samples[name]), name) for name in peers)
    return Race(statistics.median(samples[OURS]), peer, statistics.median(samples[peer]), lead)


_build_peak = cache(partial(build_multiply_adds, PEAK_FLOPS))


def measure(operator, target="cpu", thread_counts=(1, 2), is_quick=False):
    """A quick measurement has few rounds, and leaves out the unscheduled program and the peak."""
    operator.function  # noqa: B018 (parsing is not timed)
    start = time.perf_counter()
    sch = operator.schedule(target)
    scheduled = time.perf_counter()
    kernel = tb.compile(sch, target)
    compiled = time.perf_counter()

    set_threads(1)
    inputs = operator.inputs()
    expected = operator.expected(inputs)
    kernel, arguments = operator.bind(kernel, inputs)
    ours = allocating(operator, kernel, arguments)
    peers, inexact = screen_peers(operator, inputs, expected)
    rivals = {}
    for threads in thread_counts:
        set_threads(threads)
        operator.check(kernel, arguments, expected)
        # The layout that a library packs to can depend on its number of threads.
        calls = operator.peers(*inputs)
        rivals[threads] = {OURS: ours} | {name: calls[name] for name in peers}
    has_peak = operator.is_large_matmul and 1 in rivals and not is_quick
    if has_peak:
        peak, peak_flops = _build_peak(target)
        rivals[1] = {PEAK: peak} | rivals[1]

    # The thread counts take turns too, since their times are compared with each other.
    samples = {threads: {name: [] for name in calls} for threads, calls in rivals.items()}
    for _ in range(1 if is_quick else 2):
        for threads, calls in rivals.items():
            set_threads(threads)
            for name, taken in race_pools(calls, rounds=5).items():
                samples[threads][name] += taken

    set_threads(1)
    share, gain, was_stopped = None, None, False
    if has_peak:
        share = speed(samples[1][OURS], samples[1][PEAK]) * operator.flops / peak_flops
    if not is_quick:
        gain, was_stopped = race_unscheduled(operator, target, inputs, expected, ours)
    races = {threads: summarize(each, peers) for threads, each in samples.items()}
    times = scheduled - start, compiled - scheduled
    return Result(operator.name, operator.flops, *times, races, gain, share, inexact, was_stopped)
