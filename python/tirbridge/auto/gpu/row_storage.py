"""Where the stages of a softmax or a norm keep the row that they all work on."""

import math
from collections import Counter

from tirbridge.auto.gpu.device import VECTOR_BYTES, Gpu
from tirbridge.auto.groups import FusionGroup
from tirbridge.schedule.computation import Nest, Use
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
    """The inputs whose row several stages read, with those stages and the bytes of a row."""
    written = {use.name for nest, _ in group.members for use in nest.outputs}
    reads: list[tuple[Nest, Use, int]] = []
    for nest, own in group.members:
        outer = {own[at] for at in group.shared}
        reads += [(nest, use, nest.count(use.axes - outer)) for use in nest.inputs]
        written |= {
            use.name
            for use in nest.inputs
            if not use.is_regular or any(use.dimension_of(at) is None for at in use.axes | outer)
        }
    counts = Counter(use.name for _, use, _ in reads)
    found = {}
    for name in (name for name, count in counts.items() if count > 1 and name not in written):
        alike = [each for each in reads if each[1].name == name]
        _, use, length = alike[0]
        if length > 1 and all(other.indices == use.indices for _, other, _ in alike):
            found[name] = [nest.block for nest, _, _ in alike], length * use.width
    return found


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
