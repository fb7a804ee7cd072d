"""The sizes at which a function's candidates are timed, and what they are filed under."""

import json
import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from tirbridge.auto.hints import Hints
from tirbridge.errors import Error
from tirbridge.script.program import PrimFunc
from tirbridge.tuning.workload import Workload

_STEPS = 3
# The top of a wider range is like this much of it, and would take all the time.
_MOST_ELEMENTS = 1 << 24


def _between(least: int, most: int, step: int) -> int:
    """Sizes go up by a fixed factor. Inner ones are odd, so that they leave every tile a tail."""
    if step in (0, _STEPS):
        return most if step else least
    return min(round(least * math.pow(most / least, step / _STEPS)) | 1, most)


def sample_workloads(function: PrimFunc, hints: Hints, inputs: Mapping[str, Any]) -> list[Workload]:
    """From the largest sizes down. Those that are left open move together."""
    fixed = {name: least for name, least, most in hints.sizes if least == most}
    probe = Workload(function, fixed, inputs)
    spans = {name: (1, probe.sizes[name]) for name in probe.guessed}
    for name, least, most in hints.sizes:
        if name in spans or (name in probe.scalars and name not in (*inputs, *fixed)):
            spans[name] = min(max(least, 1), most), most
        elif not least <= (size := probe.sizes.get(name, least)) <= most:
            raise Error(f"`{name}` is from {least} to {most}, but the inputs make it {size}")

    def at(step: int) -> Workload:
        sizes = {name: _between(*span, step) for name, span in spans.items()}
        return Workload(function, fixed | sizes, inputs)

    while (top := at(_STEPS)).elements > _MOST_ELEMENTS:
        halved = {name: (least, max(least, most // 2)) for name, (least, most) in spans.items()}
        if halved == spans:
            break
        spans = halved
    workloads = [top]
    for step in reversed(range(_STEPS if spans else 0)):
        with suppress(Error):
            if (own := at(step)).sizes != workloads[-1].sizes:
                workloads.append(own)
    return workloads


def arguments_key(workloads: Sequence[Workload], hints: Hints) -> str:
    """By position, since names do not count. It is the first's own if there is nothing to hint."""
    top = workloads[0]
    names = [each.name for each in top.signature.parameters]
    constants = [at for at, name in enumerate(names) if name in hints.constants]
    if not top.sizes and not constants:
        return top.key()
    ranges = [hints.ranges.get(name) for name in top.sizes_in_order]
    return f"{top.key()} {json.dumps({'sizes': ranges, 'constants': constants})}"
