"""The order that locks and counters give to plain accesses.

An atomic whose result is used, or that assigns, acquires and releases. So an access comes before
another if a release follows it, and an acquire of the same cell follows that and precedes the
other. At either end, a barrier may hand the order on to another thread of the block.
"""

from collections.abc import Iterable

import numpy as np

from tirbridge.simulate.gpu.threads import NAME_BITS, NAME_MASK, THREAD_BITS, Handover, Launch
from tirbridge.simulate.gpu.values import Array


def _find_atomics(log: Iterable[Handover], name: int) -> list[tuple[int, Handover, Array]]:
    """Those that are in order with the thread `name`, walking `log` away from its access."""
    found, has_met = [], False
    for event in log:
        in_block = event.names >> THREAD_BITS == name >> THREAD_BITS
        if event.cells is None:
            has_met = has_met or bool(in_block.any())
        elif len(own := np.flatnonzero(in_block if has_met else event.names == name)):
            found.append((event.time, event, own))
    return found


def is_handed_over(launch: Launch, earlier: int, name: int) -> bool:
    """Whether the access with the stamp `earlier` comes before what the thread `name` does now."""
    log = [event for event in launch.handovers if event.time >= earlier >> NAME_BITS]
    acquires = _find_atomics(reversed(log), name)
    for time, release, givers in _find_atomics(log, earlier & NAME_MASK) if acquires else ():
        for later, acquire, takers in acquires:
            assert release.cells is not None and acquire.cells is not None
            is_same = release.cells[givers, None] == acquire.cells[takers]
            # Within one op, the threads take their turns in order.
            is_after = givers[:, None] < takers if time == later else time < later
            if release.memory is acquire.memory and (is_same & is_after).any():
                return True
    return False
