"""`auto_schedule`: a fast schedule from the structure of a function, with no measuring."""

from tirbridge.auto.choices import Choices
from tirbridge.auto.cpu.machine import Machine
from tirbridge.auto.cpu.stages import schedule_for_cpu
from tirbridge.auto.gpu.device import Gpu
from tirbridge.auto.gpu.stages import schedule_for_gpu
from tirbridge.auto.inlining import inline_producers
from tirbridge.schedule.schedule import Schedule
from tirbridge.script.program import Module, PrimFunc
from tirbridge.target.target import Target


def auto_schedule(func: PrimFunc | Module, target: Target | str = "cpu") -> Schedule:
    """Schedule each function by rules, for the registers, the caches and the cores of `target`.

    The rules take only public steps, so `sch.trace` can be read, edited and replayed, and the
    signature stays as it was. What is already scheduled, or cannot be improved, is left alone.
    """
    return apply_rules(func, Target(target), Choices())


def apply_rules(func: PrimFunc | Module, target: Target, choices: Choices) -> Schedule:
    sch = Schedule(func)
    names = list(sch._drafts)
    for name in names:
        if names[1:]:
            sch.work_on(name)
        blocks = sch.get_child_blocks("root")
        if not blocks:
            continue
        if target.kind == "cpu":
            schedule_for_cpu(Machine(sch, target, choices), inline_producers(sch, blocks, choices))
        else:
            schedule_for_gpu(Gpu(sch, target, choices), blocks)
    return sch
