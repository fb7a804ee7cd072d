"""`auto_schedule`: a fast schedule from the structure of a function, with no measuring."""

from collections.abc import Iterable

from tirbridge.auto.choices import Choices
from tirbridge.auto.cpu.machine import Machine
from tirbridge.auto.cpu.stages import schedule_for_cpu
from tirbridge.auto.gpu.device import Gpu
from tirbridge.auto.gpu.stages import schedule_for_gpu
from tirbridge.auto.hints import Hints, Sizes, find_constants, read_hints
from tirbridge.auto.review import review
from tirbridge.errors import warn_caller
from tirbridge.schedule.schedule import Schedule
from tirbridge.script.program import Module, PrimFunc
from tirbridge.target.target import Target


def auto_schedule(
    func: PrimFunc | Module,
    target: Target | str = "cpu",
    *,
    sizes: Sizes | None = None,
    constants: Iterable[str] = (),
) -> Schedule:
    """Schedule each function by rules, for the registers, the caches and the cores of `target`.

    `sizes` gives a symbolic size its typical value, or its range as `(least, most)`. That affects
    only speed. The rules may choose the layouts of the inputs that `constants` names, which
    `kernel.with_constants` then packs once. The signature otherwise stays as it was.

    The rules take only public steps, so `sch.trace` can be read, edited and replayed.
    `sch.explain()` says what they did with each stage.
    """
    notes: list[str] = []
    sch = apply_rules(func, Target(target), Choices(), read_hints(func, sizes, constants), notes)
    for note in notes:
        warn_caller(note)
    return sch


def apply_rules(
    func: PrimFunc | Module,
    target: Target,
    choices: Choices,
    hints: Hints = Hints(),  # noqa: B008
    notes: list[str] | None = None,
) -> Schedule:
    """Warnings are added to `notes`."""
    sch = Schedule(func)
    names = list(sch._drafts)
    for name in names:
        if names[1:]:
            sch.work_on(name)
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
    return sch
