"""Threads that wait for each other. They run as generators, which yield when they cannot go on."""

from collections.abc import Callable, Generator, Sequence
from typing import Any, NamedTuple, TypeVar

from mlir import ir

from tirbridge.simulate.gpu.threads import Launch, Threads, fail

_Result = TypeVar("_Result")
_MOST_REPORTED = 4


class Stall(NamedTuple):
    op: ir.OpView
    threads: Threads
    describe: Callable[[], str]
    """Says what they wait for."""


Task = Generator[list[Stall], None, _Result]


def wait_until(is_ready: Callable[[], bool], stall: Stall) -> Task[None]:
    while not is_ready():
        yield [stall]
    stall.threads.launch.changes += 1


def interleave(tasks: Sequence[Task[_Result]]) -> Task[list[_Result]]:
    """Runs each in turn for as long as it can go on, until all have ended."""
    running, results = dict(enumerate(tasks)), {}
    while True:
        stalls = []
        for at, task in list(running.items()):
            try:
                stalls += next(task)
            except StopIteration as end:
                results[at] = end.value
                del running[at]
        if not running:
            return [results[at] for at in range(len(tasks))]
        yield stalls


def run_to_end(task: Task[Any], launch: Launch) -> None:
    changes = None
    for stalls in task:
        if changes == launch.changes:
            places = list({id(stall.op): stall for stall in reversed(stalls)}.values())
            shown = places[::-1][:_MOST_REPORTED]
            waits = (f"{stall.threads.spell(0)} waits {stall.describe()}" for stall in shown)
            fail("deadlock: " + "; ".join(waits), *((stall.op, "wait") for stall in shown))
        changes = launch.changes
