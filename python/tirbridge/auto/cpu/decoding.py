"""The rule for attention with few queries, whose time goes to reading the keys and the values."""

import math
from collections.abc import Callable

from tirbridge.auto.chains import Chain
from tirbridge.auto.cpu.machine import Machine, has_work_to_share
from tirbridge.auto.protocol import DeclinedError
from tirbridge.schedule.handles import Block

_KEYS = 128


def _list_heads(chain: Chain) -> list[int]:
    """The axes of the last stage along which the keys differ."""
    first, axes = chain.group.members[-1]
    summed = [use for use in first.inputs if not use.axes.isdisjoint(first.reduced)]
    return [at for at in chain.group.shared if all(axes[at] in use.axes for use in summed)]


def _separate_sharers(machine: Machine, chain: Chain, steps: dict[int, int]) -> None:
    for nest, axes in chain.group.members:
        if nest in (chain.nests[0], chain.second):
            own = machine.read(nest.block)
            for at, step in steps.items():
                machine.sch.split(own.axes[axes[at]].loop, [None, step])


def fuse_decoding(
    machine: Machine, chain: Chain, finish: Callable[[Machine, list[Block]], None]
) -> str:
    """`finish` schedules each stage that is then in a loop. Returns the plan."""
    sch, root, heads = machine.sch, chain.group.root, _list_heads(chain)
    keys = chain.second.axes[chain.second.reduced[0]]
    if not chain.has_maximum:
        raise DeclinedError("its rows have no maximum")
    if keys.is_constant and keys.size < 2 * _KEYS:
        raise DeclinedError(f"it has fewer than {2 * _KEYS} keys")
    steps = {at: n for at in heads if (n := chain.count_sharers(at)) > 1}
    is_even = machine.shares_evenly(root.count(heads) // math.prod(steps.values()))
    name, before = chain.nests[0].name, sch.get_child_blocks("root")
    tile = machine.choices.pick(f"{name} keys", [_KEYS, _KEYS // 2, _KEYS * 2, _KEYS * 4])
    if machine.choices.pick(f"{name} tasks by head", [is_even, not is_even] if heads else [False]):
        outer = chain.share_loops(sch, heads, steps)
        sch.fuse_reductions(chain.reductions, tile)
        finish(machine, sch.get_child_blocks(outer[-1]))
        plan = f"an online softmax over {tile} of {keys.name}, for one head of the keys at a time"
    else:
        outer = [sch.rfactor_reductions(chain.reductions, tile)]
        _separate_sharers(machine, chain, steps)
        own = {nest.block for nest in chain.nests}
        finish(machine, [b for b in sch.get_child_blocks("root") if b in own or b not in before])
        plan = f"a partial softmax for each {tile} of {keys.name}, which are then combined"
    if has_work_to_share(chain.nests):
        extents = (sch.get(loop).extent for loop in outer)
        machine.share(outer, [2 if isinstance(each, str) else each for each in extents])
    return plan
