"""Where the stages of a softmax or a norm keep the row that they all work on."""

import math
from collections import defaultdict
from collections.abc import Hashable

from tirbridge.auto.gpu.device import VECTOR_BYTES, Gpu
from tirbridge.auto.groups import FusionGroup
from tirbridge.schedule.computation import Nest
from tirbridge.schedule.handles import Block

MOST_KEPT = 512 * 64
"""The values of a row that fit in registers, and leave half of a multiprocessor's for the rest."""


def _inner_axes(group: FusionGroup) -> list[tuple[Nest, list[int]]]:
    """Each stage, with the axes that move within a row."""
    found = []
    for nest, own in group.members:
        outer = {own[at] for at in group.shared}
        moving = (at for at, axis in enumerate(nest.axes) if axis.size > 1 or not axis.is_constant)
        found.append((nest, [at for at in moving if at not in outer]))
    return found


def _has_known_rows(group: FusionGroup) -> bool:
    return all(nest.axes[at].is_constant for nest, axes in _inner_axes(group) for at in axes)


def _find_reread(group: FusionGroup) -> dict[str, tuple[list[Block], int]]:
    """The inputs whose row several stages read alike, with those stages and the bytes of a row."""
    written = {use.name for nest, _ in group.members for use in nest.outputs}
    readers: dict[str, list[Block]] = defaultdict(list)
    ways: dict[str, set[Hashable]] = defaultdict(set)
    sizes = {}
    for (nest, own), (_, inner) in zip(group.members, _inner_axes(group)):
        outer = [own[at] for at in group.shared]
        for use in (use for use in nest.inputs if use.name not in written):
            # Stages number their axes differently, as when a sum keeps a dimension of 1.
            moving = [at for at in inner if at in use.axes]
            dimensions = tuple(map(use.dimension_of, outer + moving))
            is_row = moving and use.is_regular and None not in dimensions
            starts = tuple(index.constant for index in use.indices)
            ways[use.name].add((dimensions, starts) if is_row else None)
            readers[use.name].append(nest.block)
            sizes[use.name] = nest.count(moving) * use.width
    return {
        name: (blocks, sizes[name])
        for name, blocks in readers.items()
        if blocks[1:] and len(ways[name]) == 1 and None not in ways[name]
    }


def find_lanes(device: Gpu, group: FusionGroup) -> dict[Nest, int]:
    """The one axis of each stage that runs along the row, if all hand on element for element.

    A thread that takes the same elements in each stage then needs no other thread's.
    """
    inner = _inner_axes(group)
    lanes = {nest: axes[0] for nest, axes in inner if axes}
    extents = {device.sch.get(nest.axes[at].loop).extent for nest, at in lanes.items()}
    if len(extents) != 1 or any(axes[1:] for _, axes in inner):
        return {}
    for name in handed_on(group):
        places = {
            use.dimension_of(lanes[nest])
            if nest in lanes and use.is_plain_in(lanes[nest])
            else None
            for nest, _ in group.members
            for use in nest.inputs + nest.outputs + nest.others
            if use.name == name
        }
        if len(places) > 1 or None in places:
            return {}
    return lanes


def handed_on(group: FusionGroup) -> dict[str, Nest]:
    """The scratch of which one stage leaves a whole row to others, with that stage."""
    return {
        use.name: nest
        for nest, axes in _inner_axes(group)[1:]
        for use in nest.outputs
        if use.axes.intersection(axes)
    }


def lane_width(device: Gpu, group: FusionGroup) -> int:
    """The neighbours that each thread takes, to load and store its rows 16 bytes at a time."""
    lanes, inside, widths = find_lanes(device, group), handed_on(group), []
    for nest, at in lanes.items():
        for use in nest.inputs + nest.outputs:
            # A gain or a bias stays in the cache, so it has no say.
            is_streamed = nest.count(use.axes) == nest.count()
            if use.name not in inside and is_streamed:
                widths.append(use.width if use.stride(at) == 1 else VECTOR_BYTES)
    nest, at = next(iter(lanes.items()))
    return math.gcd(VECTOR_BYTES // max(widths, default=VECTOR_BYTES), nest.axes[at].size)


def count_kept(group: FusionGroup) -> int:
    """The most registers that are live at once for each element of a row."""
    stages = [nest for nest, _ in reversed(group.members)]
    live = [0] * len(stages)
    for name in *handed_on(group), *_find_reread(group):
        uses = [(at, u) for at, n in enumerate(stages) for u in n.inputs + n.outputs]
        places, widths = zip(*((at, use.width) for at, use in uses if use.name == name))
        for at in range(min(places), max(places)):
            live[at] += -(-widths[0] // 4)
    return max(live, default=0)


def keep_in_registers(device: Gpu, group: FusionGroup) -> list[Block]:
    """Returns the new stages, which load the inputs."""
    sch = device.sch
    for name, nest in handed_on(group).items():
        sch.set_scope(nest.block, name, "local")
    return [
        sch.cache_read(readers[-1], name, "local", consumer_blocks=readers)
        for name, (readers, _) in _find_reread(group).items()
    ]


def keep_in_shared_memory(device: Gpu, group: FusionGroup, height: int) -> list[Block]:
    """As much as fits, for this many rows. Returns the new stages, which load the inputs."""
    sch = device.sch
    if not _has_known_rows(group):
        return []
    # There is room for four blocks on a multiprocessor.
    room = device.target.max_shared_memory_per_block // 4 // height
    if group.footprint(group.shared) <= room:
        room -= group.footprint(group.shared)
        for name, nest in handed_on(group).items():
            sch.set_scope(nest.block, name, "shared")
    copies = []
    for name, (readers, size) in _find_reread(group).items():
        if size <= room:
            copies.append(sch.cache_read(readers[-1], name, "shared", consumer_blocks=readers))
            room -= size
    return copies
