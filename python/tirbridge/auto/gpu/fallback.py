"""The rule for any block that no other takes: its independent loops go to threads."""

from tirbridge.auto.gpu.device import Gpu
from tirbridge.auto.gpu.launches import attempt_kernel
from tirbridge.auto.protocol import attempt
from tirbridge.ir.structure import ancestors, collect, name_of
from tirbridge.schedule.handles import Block, Loop
from tirbridge.schedule.schedule import look_at

_THREADS = 128


def is_scheduled(device: Gpu, block: Block) -> bool:
    """Whether a loop around it or in it is anything but serial."""
    with look_at(device.sch, block) as (_, op):
        near = [*ancestors(op), *collect(op, "tir.for", "tir.launch_thread")]
        return any(
            name_of(each) == "tir.launch_thread"
            or (name_of(each) == "tir.for" and each.kind != "serial")
            for each in near
        )


def _bind(device: Gpu, taken: list[Loop], passed: list[Loop]) -> None:
    if passed:
        device.sch.reorder(*taken, *passed)
    device.bind_threads(taken, _THREADS)


def _is_independent(device: Gpu, loop: Loop) -> bool:
    sch = device.sch
    with sch._all_or_nothing(keeps=False):
        return device.extent(loop) != 1 and bool(attempt(sch, sch.parallel, loop))


def bind_what_is_independent(device: Gpu, block: Block) -> None:
    if is_scheduled(device, block):
        return
    sch = device.sch
    loops = sch.get_loops(block)
    free = [loop for loop in loops if _is_independent(device, loop)]
    # As many as can be brought together, the outermost first. Loops before them run on the host.
    for first in range(len(free)):
        for end in range(len(free), first, -1):
            taken = free[first:end]
            for start in dict.fromkeys([0, loops.index(taken[0])]):
                passed = [at for at in loops[start : loops.index(taken[-1])] if at not in taken]
                if attempt_kernel(device, block, _bind, taken, passed):
                    return
    for child in sch.get_child_blocks(block):
        bind_what_is_independent(device, child)
