"""The rule for any block that no other takes: its independent loops go to threads."""

from functools import partial

from tirbridge.auto.gpu.device import Gpu
from tirbridge.auto.gpu.launches import check_launch
from tirbridge.auto.protocol import DeclinedError, Outcome, Subject, attempt, first_accepted, rule
from tirbridge.ir.structure import ancestors, collect, name_of
from tirbridge.schedule.handles import Block, Loop
from tirbridge.schedule.schedule import look_at

_THREADS = 128


def _is_scheduled(device: Gpu, block: Block) -> bool:
    """Whether a loop around it or in it is anything but serial."""
    with look_at(device.sch, block) as (_, op):
        near = [*ancestors(op), *collect(op, "tir.for", "tir.launch_thread")]
        return any(
            name_of(each) == "tir.launch_thread"
            or (name_of(each) == "tir.for" and each.kind != "serial")
            for each in near
        )


def _bind(device: Gpu, block: Block, loops: list[Loop], taken: list[Loop]) -> Outcome:
    if passed := [loop for loop in loops[: loops.index(taken[-1])] if loop not in taken]:
        device.sch.reorder(*taken, *passed)
    device.bind_threads(taken, _THREADS)
    check_launch(device, block)
    return Outcome(f"threads take {len(taken)} of its loops")


def _is_independent(device: Gpu, loop: Loop) -> bool:
    sch = device.sch
    with sch._all_or_nothing(keeps=False):
        return device.extent(loop) != 1 and bool(attempt(sch, sch.parallel, loop))


@rule("independent loops")
def bind_independent_loops(device: Gpu, subject: Subject) -> Outcome:
    sch, block = device.sch, subject.nest.block
    if _is_scheduled(device, block):
        raise DeclinedError("it is already scheduled")
    loops = sch.get_loops(block)
    free = [loop for loop in loops if _is_independent(device, loop)]
    # As many as can be brought together, the outermost first. Loops before them run on the host.
    options = (
        partial(_bind, device, block, loops[start:], free[first:end])
        for first in range(len(free))
        for end in range(len(free), first, -1)
        for start in dict.fromkeys([0, loops.index(free[first])])
    )
    return first_accepted(sch, options, "it has no loop whose iterations are independent")[0]
