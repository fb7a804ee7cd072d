"""Times rivals in turns, so that whatever slows the machine slows them all."""

import math
import os
import signal
import statistics
import threading
import time
from pathlib import Path

from threadpoolctl import threadpool_info

FEWEST_ROUNDS = 5
# A turn is long enough to time, and to make waking a pool of threads a small part of it.
TURN_SECONDS = 0.006
# One call that takes longer than this tells its time well enough.
SHORT_SECONDS = 20 * TURN_SECONDS


def clock(call, repeats=1):
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    return (time.perf_counter() - start) / repeats


def ends_within(call, seconds):
    """Whether a call needs less CPU time than this. A child makes it, so that it can be stopped."""
    child = os.fork()
    if not child:
        try:
            signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
            call()
        finally:
            os._exit(0)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) != -signal.SIGVTALRM


def count_rounds(most, seconds):
    """Counts to `most`, or less far once `seconds` have gone."""
    deadline = time.perf_counter() + seconds
    for number in range(most):
        if number >= FEWEST_ROUNDS and time.perf_counter() > deadline:
            return
        yield number


def race(*rivals, rounds=60, repeats=1, seconds=2, warm_up=True):
    """The median seconds that one call of each rival takes."""
    # The first call loads code and touches pages.
    for rival in rivals if warm_up else ():
        rival()
    taken = [[clock(rival, repeats) for rival in rivals] for _ in count_rounds(rounds, seconds)]
    return list(map(statistics.median, zip(*taken)))


def race_pools(rivals, rounds=25, seconds=1.25, repeats=None):
    """The seconds of a call in each round, by name, for rivals that each have a pool of threads.

    An idle pool spins for a while, on the cores that the next rival needs. So a turn starts when
    every other thread sleeps, and a short call is first made once untimed, to wake its own pool.
    A rival that uses up `seconds` by itself sits out the remaining rounds. `repeats` has the
    number of calls in each rival's turn, if that is known.
    """
    repeats = repeats or {name: count_repeats(call) for name, call in rivals.items()}
    samples = {name: [] for name in rivals}
    for number in count_rounds(rounds, seconds):
        # Nobody always inherits the same rival's caches and clock speed.
        for name in reversed(rivals) if number % 2 else rivals:
            if sum(samples[name]) > seconds:
                continue
            wait_for_other_threads()
            if repeats[name] > 1:
                rivals[name]()
            samples[name].append(clock(rivals[name], repeats[name]))
    return samples


def count_repeats(call):
    """Turns must be equally long: a shorter one is interrupted less often, and so looks faster."""
    wait_for_other_threads()
    seconds = clock(call)
    if seconds < SHORT_SECONDS:
        seconds = min(clock(call) for _ in range(2 if seconds > TURN_SECONDS else 5))
    return math.ceil(TURN_SECONDS / seconds)


def wait_for_other_threads():
    deadline = time.perf_counter() + 10
    own = str(threading.get_native_id())
    while any(is_running(task) for task in Path("/proc/self/task").iterdir() if task.name != own):
        if time.perf_counter() > deadline:
            raise RuntimeError("a pool of threads never sleeps: is OMP_WAIT_POLICY set to active?")
        # A pool that spins by yielding would never finish while this thread held its core.
        time.sleep(1e-4)


def is_running(task):
    try:
        return (task / "stat").read_text().rpartition(") ")[2][0] == "R"
    except (FileNotFoundError, ProcessLookupError):
        return False


def speed(ours, theirs):
    """The median of each round's ratio, which a slow spell of the machine leaves alone."""
    return statistics.median(peer / own for own, peer in zip(ours, theirs))


def describe_blas():
    """OPENBLAS_CORETYPE can hold NumPy to an older CPU's kernels, which would flatter us."""
    kinds = {pool["architecture"] for pool in threadpool_info() if "architecture" in pool}
    return f"NumPy's BLAS runs its {' and '.join(sorted(kinds)) or 'default'} kernels"


def show(seconds):
    return f"{seconds * 1e6:.2f} µs" if seconds < 1e-4 else f"{seconds * 1e3:.2f} ms"


class TimedSchedule:
    """Stands for a schedule, and notes the seconds that each step takes."""

    def __init__(self, schedule):
        self._schedule, self.steps = schedule, []

    def __getattr__(self, name):
        method = getattr(self._schedule, name)
        if name.startswith("get"):
            return method

        def step(*arguments):
            start = time.perf_counter()
            result = method(*arguments)
            self.steps.append((time.perf_counter() - start, name))
            return result

        return step
