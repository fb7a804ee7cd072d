"""Races the engines on one case. Each number of threads has a process of its own.

torch compiles a model anew for each number of threads, which takes longer than most races. So the
processes build their engines side by side, and then take turns to race while the others wait.
"""

import multiprocessing
import traceback
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import lru_cache

import machine
import model_engines
from support.pretrained import MODELS
from timing import SHORT_SECONDS, clock, count_repeats, race_pools

MOST_ROUNDS = 40
# What `build` leaves for `race`, in a worker: each engine's call, and the seconds that it took.
_ready = {}


def start(folder, threads):
    model_engines.configure(folder)
    import torch

    torch.set_grad_enabled(False)
    machine.set_threads(threads)


@lru_cache(1)
def load(name):
    return MODELS[name].load()


def build(case, engines, threads, folder):
    """Builds and checks each engine. It returns the errors of those that failed."""
    import torch

    _ready.clear()
    torch.compiler.reset()
    model, inputs = load(case.model), MODELS[case.model].inputs(case.batch, case.size)
    expected, errors = model(*inputs), {}
    for engine in engines:
        try:
            call, results = model_engines.build(engine, case, model, inputs, threads, folder), []
            seconds = clock(lambda: results.append(call()))
            model_engines.check(results.pop(), expected)
            _ready[engine] = call, seconds
        except Exception as error:
            traceback.print_exc()
            errors[engine] = f"{type(error).__name__}: {error}".splitlines()[0][:200]
    return errors


def race(seconds):
    import torch

    calls = {engine: call for engine, (call, _) in _ready.items()}
    with torch.compiler.set_stance("fail_on_recompile"):
        repeats = {
            engine: 1 if once > SHORT_SECONDS else count_repeats(call)
            for engine, (call, once) in _ready.items()
        }
        return race_pools(calls, MOST_ROUNDS, seconds, repeats)


def race_each(cases, engines, thread_counts, folder, seconds):
    """Yields a record for each case and number of threads. With no `seconds`, nothing is timed."""
    spawn = multiprocessing.get_context("spawn")
    with ExitStack() as stack:
        workers = {
            threads: stack.enter_context(ProcessPoolExecutor(1, spawn, start, (folder, threads)))
            for threads in thread_counts
        }
        for case in cases:
            # In opposite orders, each finds in the cache what the other compiled first.
            builds = [
                worker.submit(build, case, engines[:: (-1) ** at], threads, folder)
                for at, (threads, worker) in enumerate(workers.items())
            ]
            failures = [each.result() for each in builds]
            for (threads, worker), errors in zip(workers.items(), failures):
                samples = worker.submit(race, seconds).result() if seconds else {}
                yield case._asdict() | {"threads": threads, "samples": samples, "errors": errors}
