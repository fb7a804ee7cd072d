"""The rule for any block that no other takes: its independent loops go to threads."""

from tirbridge.auto.gpu.device import Gpu
from tirbridge.auto.gpu.launches import check_launch
from tirbridge.auto.protocol import DeclinedError, Outcome, Subject, attempt, rule
from tirbridge.errors import ScheduleError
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


def _bind(device: Gpu, block: Block, taken: list[Loop], passed: list[Loop]) -> None:
    if passed:
        device.sch.reorder(*taken, *passed)
    device.bind_threads(taken, _THREADS)
    check_launch(device, block)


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
    reason: ScheduleError = DeclinedError("it has no loop whose iterations are independent")
    # As many as can be brought together, the outermost first. Loops before them run on the host.
    for first in range(len(free)):
        for end in range(len(free), first, -1):
            taken = free[first:end]
            for start in dict.fromkeys([0, loops.index(taken[0])]):
                passed = [at for at in loops[start : loops.index(taken[-1])] if at not in taken]
                try:
                    with sch._all_or_nothing():
                        _bind(device, block, taken, passed)
                except ScheduleError as refusal:
                    reason = refusal
                    continue
                return Outcome(f"threads take {len(taken)} of its {len(loops)} loops")
    raise reason
