"""The built-in tensor intrinsics, which `tb.TensorIntrin.get` finds by name."""

from functools import cache

from tirbridge.intrinsics import amx, arm, cuda, hopper, x86
from tirbridge.script.program import PrimFunc

_ENTRIES = x86.ENTRIES | arm.ENTRIES | cuda.ENTRIES

NAMES = tuple(_ENTRIES)
"""The entries to choose from. Of two that do the same work, the faster comes first.

AMX's have never run on hardware or on its emulator, and so are only used by name.
"""

ALIASES = x86.ALIASES | arm.ALIASES
"""The entry that each of TVM's names stands for."""


@cache
def find(name: str) -> tuple[PrimFunc, PrimFunc] | None:
    """The description and the implementation of an entry, which are read on first use."""
    if entry := hopper.Wgmma.parse(name):
        return hopper.build(entry)
    build = (_ENTRIES | amx.ENTRIES).get(ALIASES.get(name, name))
    return None if build is None else build()
