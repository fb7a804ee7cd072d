"""Applies the rules for a kind of target to each function."""

from typing import TypeVar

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
from tirbridge.ir.devices import is_on_gpu
from tirbridge.schedule.block_inference import find_plain_nests
from tirbridge.schedule.handles import Block
from tirbridge.schedule.schedule import Schedule, look_at
from tirbridge.script.program import Module, PrimFunc
from tirbridge.target.target import Target

C = TypeVar("C", bound=Context)


def _leave_others(context: C, blocks: list[Block]) -> C:
    """A stage that is placed on another kind of device waits for the rules of that kind."""
    is_gpu = context.target.kind != "cpu"
    for block in blocks:
        with look_at(context.sch, block) as (_, op):
            is_other = is_on_gpu(op) is (not is_gpu)
        if is_other:
            context.done.add(block)
            reason = "it is not placed on a GPU" if is_gpu else "it needs the rules for a GPU"
            context.report(context.read(block), "every rule", reason, False)
    return context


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
            schedule_for_cpu(_leave_others(Machine(*given), blocks), blocks)
        elif blocks:
            schedule_for_gpu(_leave_others(Gpu(*given), blocks), blocks)
        warnings = review(sch, name, target, nests)
        if notes is not None:
            notes += warnings
    # A schedule from the cache has no last step either.
    sch._takes_atomics, sch._previous = True, None
    return sch
