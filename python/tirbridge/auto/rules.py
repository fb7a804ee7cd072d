"""Applies the rules for a kind of target to each function."""

from tirbridge.auto.choices import Choices
from tirbridge.auto.cpu.machine import Machine
from tirbridge.auto.cpu.stages import schedule_for_cpu
from tirbridge.auto.distribution import distribute_all
from tirbridge.auto.gpu.device import Gpu
from tirbridge.auto.gpu.stages import schedule_for_gpu
from tirbridge.auto.hints import Hints, find_constants
from tirbridge.auto.protocol import Context
from tirbridge.auto.review import review
from tirbridge.auto.views import remove_views
from tirbridge.schedule.block_inference import find_plain_nests
from tirbridge.schedule.schedule import Schedule
from tirbridge.script.program import Module, PrimFunc
from tirbridge.target.target import Target


def apply_rules(
    func: PrimFunc | Module,
    target: Target,
    choices: Choices,
    hints: Hints = Hints(),  # noqa: B008
    notes: list[str] | None = None,
) -> Schedule:
    """Warnings are added to `notes`."""
    sch = Schedule(func)
    # The rules try loops in turn, and atomics would cost them speed and a repeatable sum.
    sch._takes_atomics = False
    names = list(sch._drafts)
    for name in names:
        if names[1:]:
            sch.work_on(name)
        with sch._look(name, "find plain loops") as step:
            has_plain_loops = bool(find_plain_nests(step.function))
        if has_plain_loops:
            sch.infer_blocks()
        blocks = sch.get_child_blocks("root")
        remove_views(Machine(sch, target), blocks)
        if distribute_all(Context(sch, target, sizes=hints.typical), blocks):
            blocks = sch.get_child_blocks("root")
        nests = [Machine(sch, target).read(block) for block in blocks]
        given = sch, target, choices, hints.typical, find_constants(nests, hints), hints.ranges
        if blocks and target.kind == "cpu":
            schedule_for_cpu(Machine(*given), blocks)
        elif blocks:
            schedule_for_gpu(Gpu(*given), blocks)
        warnings = review(sch, name, target, nests)
        if notes is not None:
            notes += warnings
    # A schedule from the cache has no last step either.
    sch._takes_atomics, sch._previous = True, None
    return sch
