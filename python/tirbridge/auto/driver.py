"""`auto_schedule`: a fast schedule from the structure of a function, with no measuring."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from tirbridge.auto.cache import load_or_schedule
from tirbridge.auto.hints import Sizes, read_hints
from tirbridge.script.program import Module, PrimFunc, to_module
from tirbridge.target.target import Target

if TYPE_CHECKING:
    from tirbridge.schedule.schedule import Schedule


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
    `sch.explain()` says what they did with each stage. The result is cached on disk.
    """
    functions, machine = to_module(func, "auto_schedule"), Target(target)
    hints = read_hints(functions, sizes, constants)

    def build(notes: list[str]) -> Schedule:
        # Importing the rules takes many times as long as a hit in the cache.
        from tirbridge.auto.choices import Choices
        from tirbridge.auto.rules import apply_rules

        return apply_rules(functions, machine, Choices(), hints, notes)

    return load_or_schedule(functions, machine, hints, build)
