"""Tiles a stencil's time loop with its space, so that several steps run on what is in the cache."""

import math
from typing import NamedTuple

from tirbridge.auto.bands import find_band, loop_of, model, spell, tile_of, to_time
from tirbridge.auto.cpu.machine import Machine
from tirbridge.auto.loop_trees import LoopTree, is_independent, read_trees
from tirbridge.auto.protocol import DeclinedError
from tirbridge.layout.algebra import variable
from tirbridge.schedule.computation import Nest
from tirbridge.schedule.handles import Loop

_LEAST_SIDE, _LEAST_STEPS = 8, 4


class TimeTiles(NamedTuple):
    steps: list[LoopTree]
    """The loops over the steps of time within a tile."""
    front: Loop | None
    """The loop over the tiles of a wavefront, which threads can share."""
    plan: str


def _is_stencil(nests: list[Nest]) -> bool:
    """Whether the deepest statements reach only the neighbours of their own point."""
    written = {use.name for nest in nests for use in nest.outputs}
    return all(
        [index.terms for index in use.indices]
        == [{variable(at): 1} for at in range(1, len(nest.axes))]
        for nest in nests
        if len(nest.axes) == len(nests[0].axes)
        for use in nest.outputs + nest.inputs
        if use.name in written
    )


def _choose_sides(machine: Machine, nests: list[Nest]) -> list[int]:
    """For the outer axes of space. Rows stay whole if they can, for long vector loops."""
    heavy, caches = nests[0], machine.target.caches
    extents = [axis.size for axis in heavy.axes[1:]]
    uses = {use.name: use for nest in nests for use in nest.outputs + nest.inputs}
    point = sum(use.width for use in uses.values() if len(use.shape) >= len(extents)) or 1
    if math.prod(extents) * point <= caches.l2 and not heavy.symbols:
        raise DeclinedError("its arrays fit in the cache")
    if not extents[1:]:
        return [caches.l1 // 2 // point]
    for count in range(1, len(extents) + 1):
        room = caches.l2 // 2 // (point * math.prod(extents[count:]))
        if (side := int(room ** (1 / count))) >= _LEAST_SIDE:
            break
    if count == len(extents):
        return [*[_LEAST_SIDE] * (count - 1), max(room // _LEAST_SIDE ** (count - 1), _LEAST_SIDE)]
    return [side - side % _LEAST_SIDE] * count


def tile_in_time(machine: Machine, tree: LoopTree, nests: list[Nest]) -> TimeTiles:
    sch, heavy = machine.sch, nests[0]
    if heavy.axes[0].size < _LEAST_STEPS or not _is_stencil(nests):
        raise DeclinedError("it has too few steps, or is not a stencil")
    sides, cores = _choose_sides(machine, nests), machine.target.num_cores
    is_threaded = cores > 1 and not heavy.is_nested
    steps = max(min(16, heavy.axes[0].size // (2 * cores if is_threaded else 1)), 1)
    steps = machine.choices.pick(f"{heavy.name} steps", [steps, 2 * steps, -(-steps // 2)])
    if steps < _LEAST_STEPS:
        raise DeclinedError("it has too few steps for each thread")
    with model(sch, tree.loop) as scop:
        band = find_band(scop)
        if len(band) <= len(sides) or any(loop_of(aff) != 0 for aff in band[0].values()):
            raise DeclinedError("its dependences reach too far in space")
        times = {}
        for each in scop.statements:
            turn, *place = (tile_of(plane[each], n) for plane, n in zip(band, [steps, *sides]))
            order = [turn.add(place[0]), turn, *place[1:]] if is_threaded else [turn, *place]
            times[each] = to_time(each, order)
        text = spell(times)
    blocks = sch.reschedule(tree.loop, text)
    trees = [x for x in read_trees(sch, blocks, len(tree.outer)) if isinstance(x, LoopTree)]
    fronts = [each.loop for top in trees for each in top.subtrees] if is_threaded else []
    front = fronts[0] if len(fronts) == 1 and is_independent(sch, fronts[0]) else None
    if is_threaded and front is None:
        raise DeclinedError("its tiles do not form one wavefront")
    for _ in sides:
        trees = [inner for each in trees for inner in each.subtrees]
    listing = " by ".join(map(str, sides))
    plan = f"tiles of {steps} steps by {listing}" + ", in parallel wavefronts" * is_threaded
    return TimeTiles(trees, front, plan)
