"""Compiles the distinct kernels of a graph, through the cache and on as many cores as pay."""

import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress

from tirbridge.auto.cache import describe_rules, digest_overrides
from tirbridge.compiler.cache import make_key
from tirbridge.errors import Error
from tirbridge.graph import cache
from tirbridge.graph.building import BuiltKernel, KernelBuilder, KernelJob
from tirbridge.target.hardware import count_host_cores

# A worker takes about this long to start, so it needs at least as much work.
_SECONDS_FOR_A_WORKER = 1.0
_MOST_WORKERS = 7
_SECONDS_BEFORE_A_BAR = 2.0
_BAR = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}"


def estimate_seconds(job: KernelJob) -> float:
    """Roughly how long it takes to build. Only the order and the total are used."""
    text = job.source.text
    if not job.is_scheduled:
        return 0.03
    # A symbolic size gives a reduction several versions, and each loop a remainder.
    return 0.05 * text.count("tir.block ") + text.count("tir.init") * (0.6 if "?" in text else 0.2)


def build_kernels(jobs: Sequence[KernelJob]) -> list[BuiltKernel]:
    keys = [
        make_key([], ("stage", job.source, describe_rules(job.target), job[2:]), has_places=False)
        for job in jobs
    ]
    built = {key: BuiltKernel.restore(parts) for key in keys if (parts := cache.entries.read(key))}
    missing = {key: job for key, job in zip(keys, jobs) if key not in built}
    seconds = {key: estimate_seconds(job) for key, job in missing.items()}
    with ExitStack() as stack:
        advance = _show_progress(stack, sum(seconds.values()))

        def build(key: bytes, builder: Callable[[KernelJob], BuiltKernel]) -> None:
            built[key] = builder(missing[key])
            cache.entries.write(key, built[key].save())
            advance(seconds[key])

        if count := _count_workers(list(seconds.values())):
            _share_out(sorted(missing, key=lambda key: -seconds[key]), build, count)
        # What a worker failed at is done here, where its error reaches the caller.
        for key in (key for key in missing if key not in built):
            build(key, KernelBuilder().build)
    return [built[key] for key in keys]


def _count_workers(seconds: Sequence[float]) -> int:
    # The calling process takes the longest. A worker lacks the program's own instructions.
    spare = sum(seconds) - max(seconds, default=0)
    if spare < _SECONDS_FOR_A_WORKER or digest_overrides():
        return 0
    useful = min(int(spare / _SECONDS_FOR_A_WORKER), int(sum(seconds) / max(seconds)))
    return min(useful, len(seconds) - 1, count_host_cores() - 1, _MOST_WORKERS)


def _show_progress(stack: ExitStack, seconds: float) -> Callable[[float], object]:
    if seconds < _SECONDS_FOR_A_WORKER:
        return lambda _: None
    from tqdm import tqdm

    bar = tqdm(
        desc="compiling kernels",
        total=seconds * 1.001,
        bar_format=_BAR,
        delay=_SECONDS_BEFORE_A_BAR,
        miniters=0,
        leave=False,
        # With `None`, it is shown only on a terminal.
        disable=False if "ipykernel" in sys.modules else None,
    )
    return stack.enter_context(bar).update


def _share_out(
    keys: list[bytes],
    build: Callable[[bytes, Callable[[KernelJob], BuiltKernel]], None],
    count: int,
) -> None:
    """This thread and `count` workers take the keys in turn. A worker that fails takes no more."""
    from tirbridge.compiler.workers import WorkerProcess

    waiting, started = deque(keys), list[threading.Thread]()

    def take() -> Iterator[bytes]:
        with suppress(IndexError):
            while True:
                yield waiting.popleft()

    def feed(worker: WorkerProcess) -> None:
        with suppress(Error):
            worker.ask("wake")
            started.append(threading.current_thread())
            for key in take():
                build(key, lambda job: worker.ask("build", job))

    with ExitStack() as stack:
        with suppress(OSError, RuntimeError):
            for _ in range(count):
                stack.callback((worker := WorkerProcess(KernelBuilder)).kill)
                threading.Thread(None, feed, "tirbridge worker", [worker], daemon=True).start()
        for key in take():
            build(key, KernelBuilder().build)
        # One that is still starting has nothing to wait for.
        for thread in started:
            thread.join()
