"""Keeps the schedules that the rules make, in the folder of the kernel cache.

A hit imports neither the rules nor the steps.
"""

from __future__ import annotations

import marshal
import os
import sys
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING

from tirbridge.auto.hints import Hints
from tirbridge.compiler import cache_store
from tirbridge.compiler.cache import digest_places, is_compiler_unchanged, make_key
from tirbridge.errors import warn_caller
from tirbridge.schedule.stored import load_schedule
from tirbridge.script.program import Module
from tirbridge.target.target import Target

if TYPE_CHECKING:
    from tirbridge.schedule.schedule import Schedule

_RULES = os.path.dirname(__file__)


def load_or_schedule(
    functions: Module, target: Target, hints: Hints, build: Callable[[list[str]], Schedule]
) -> Schedule:
    """What `build` gives, which may depend only on the other arguments.

    `build` adds its warnings to the list that it is given, so that a hit can repeat them.
    """
    notes: list[str] = []
    if (folder := cache_store.find_folder()) is None:
        sch = build(notes)
    elif parts := cache_store.read(folder, key := _find_key(functions, target, hints)):
        notes, sch = marshal.loads(parts[0]), load_schedule(parts[1:])
    else:
        sch = build(notes)
        if is_compiler_unchanged():
            cache_store.write(folder, key, [marshal.dumps(notes), *sch._save()])
    for note in notes:
        warn_caller(note)
    return sch


def _find_key(functions: Module, target: Target, hints: Hints) -> bytes:
    """Locations count, since scheduled ops keep them, and so do the lines that reasons quote."""
    modules = [function._module for function in functions.values()]
    facts = "schedule", describe_rules(target), tuple(hints), digest_places(modules)
    return make_key(modules, facts, has_places=True)


def describe_rules(target: Target) -> tuple[object, ...]:
    """All that a schedule depends on, beside its function and its hints."""
    machine = target._in_full(), target.num_cores, tuple(target.caches)
    return rules_key(), machine, digest_overrides()


def digest_overrides() -> list[bytes]:
    """The rules use only the library's instructions, but a program may register over those."""
    instructions = sys.modules.get("tirbridge.schedule.intrinsic")
    return [
        make_key([each.desc._module, each.impl._module], name, has_places=True)
        for name, each in sorted(getattr(instructions, "OVERRIDES", {}).items())
    ]


@cache
def rules_key() -> str:
    """Changes with the source of the rules, and is the same wherever that is installed.

    The tuner files its trials under it too, since the number of an option means something only to
    the rules that listed it.
    """
    paths = [os.path.join(at, name) for at, _, names in os.walk(_RULES) for name in names]
    digests = []
    for path in sorted(each for each in paths if each.endswith(".py")):
        with open(path, "rb") as file:
            digests.append(cache_store.digest(file.read()))
    return cache_store.digest(b"".join(digests))[:16].hex()
