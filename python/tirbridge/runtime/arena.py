"""Which buffers of a `ModelProgram` live in the arena, and where the runtime puts them."""

import ctypes
from collections.abc import Mapping
from itertools import chain
from typing import NamedTuple

from tirbridge.runtime.arrays import evaluate
from tirbridge.runtime.plan import format_table
from tirbridge.runtime.programs import ModelProgram, ShapedBuffer
from tirbridge.runtime.sizes import bytes_in, spell_shape


class ArenaLayout(NamedTuple):
    total: int
    spans: Mapping[int, range]
    """The bytes of the arena that each buffer has."""


def list_lifetimes(program: ModelProgram) -> dict[int, tuple[int, int]]:
    """The first and the last call that use each buffer of the arena."""
    outside = {*program.inputs, *program.weights, *(view.buffer for view in program.results)}
    lifetimes: dict[int, tuple[int, int]] = {}
    for at, call in enumerate(program.calls):
        for view in call.arguments:
            if isinstance(view, ShapedBuffer) and view.buffer not in outside:
                lifetimes[view.buffer] = lifetimes.get(view.buffer, (at,))[0], at
    return lifetimes


def place_buffers(
    program: ModelProgram, sizes: Mapping[str, int], runtime: ctypes.CDLL
) -> ArenaLayout:
    """As a call with these sizes does."""
    lifetimes = list_lifetimes(program)
    lengths = [max(evaluate(bytes_in(program.buffers[at]), sizes), 0) for at in lifetimes]
    words, count = ctypes.c_int64 * len(lengths), ctypes.c_int64(len(lengths))
    pairs, offsets = (ctypes.c_int64 * (2 * len(lengths)))(*chain(*lifetimes.values())), words()
    plan = ctypes.CFUNCTYPE(ctypes.c_int64)(("tirbridge_plan_arena", runtime))
    total = plan(count, pairs, words(*(min(each, 2**62) for each in lengths)), offsets)
    if total < 0:
        raise MemoryError("the arena is too large")
    spans = (range(offset, offset + length) for offset, length in zip(offsets, lengths))
    return ArenaLayout(total, dict(zip(lifetimes, spans)))


def describe_arena(program: ModelProgram, sizes: Mapping[str, int], runtime: ctypes.CDLL) -> str:
    total, spans = place_buffers(program, sizes, runtime)
    if not spans:
        return "arena: 0 bytes"
    rows = [("buffer", "type", "calls", "offset", "bytes")]
    for at, (first, last) in list_lifetimes(program).items():
        (name, dtype, shape), span = program.buffers[at], spans[at]
        numbers = f"{span.start:,}", f"{len(span):,}"
        rows.append((name, dtype + spell_shape(shape), f"{first} to {last}", *numbers))
    apart = sum(map(len, spans.values()))
    held = f"{len(spans)} buffer{'s' * (len(spans) != 1)} of {apart:,} bytes in all"
    given = ", ".join(f"{name} = {size}" for name, size in sizes.items())
    return f"arena: {total:,} bytes for {held}{given and f', with {given}'}\n{format_table(rows)}"
