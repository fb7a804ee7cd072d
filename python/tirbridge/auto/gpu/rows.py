"""The rule for reductions along contiguous rows: a team of threads takes each row.

The stages around them, as in a softmax or a norm, join the same kernel.
"""

import math
from dataclasses import replace
from itertools import pairwise

from tirbridge.auto.gpu import row_storage
from tirbridge.auto.gpu.device import ENOUGH_THREADS, VECTOR_BYTES, Gpu, power_above, vector_width
from tirbridge.auto.gpu.fusion import extents_of, fuse_most, sums_of
from tirbridge.auto.gpu.launches import kernel_rule
from tirbridge.auto.gpu.row_storage import MOST_KEPT
from tirbridge.auto.groups import FusionGroup
from tirbridge.auto.protocol import DeclinedError, Outcome, Subject, attempt
from tirbridge.schedule.computation import Nest
from tirbridge.schedule.handles import Block, Loop

_LEAST_LENGTH = 16
_LEAST_THREADS, _MOST_THREADS = 128, 512
_ELEMENTS_EACH = 8
# With few rows, a longer one is better spread over several blocks, by kernels of its own.
_LONGEST_ROW = 1 << 15
# What a thread keeps of a row in its registers. All of those loads are in flight at once.
_VECTORS_KEPT, _LEAST_KEPT = 4, 16
# Fewer threads would not load whole lines of the cache.
_LEAST_TEAM = 8
# The longest rows of the versions for a symbolic length.
_BOUNDS = 512, 2048, 8192
# The instructions of a division, which are not worth repeating.
_COSTLY = 8


def row_axis(nest: Nest) -> int | None:
    """The reduce axis along which the largest input is contiguous, if rows are worth a warp."""
    if not nest.inputs or nest.count(nest.reduced) < _LEAST_LENGTH:
        return None
    largest = max(nest.inputs, key=lambda use: nest.count(use.axes))
    moving = [at for at in nest.reduced if nest.axes[at].size > 1]
    # The windows of a filter overlap, and neighbouring results coalesce better than a window does.
    if any(largest.stride(at) == 1 for at in nest.spatial if nest.axes[at].size > 1):
        return None
    lane = next((at for at in reversed(moving) if largest.stride(at) in (1, -1, None)), None)
    if lane is None or nest.reuse(largest) <= 1.5 or None not in map(largest.dimension_of, moving):
        return lane
    # The parts of a long row only seem to overlap, since they are rounded up past its end.
    mixed = [at for at in nest.spatial if at in largest.axes and largest.dimension_of(at) is None]
    is_apart = all(abs(largest.stride(at) or 0) >= nest.axes[lane].size for at in mixed)
    return lane if is_apart and largest.stride(lane) else None


def is_worth_keeping(producer: Nest, consumers: list[Nest]) -> bool:
    """Whether to compute a stage once and keep its row, since a sum and others all read it."""
    name = producer.outputs[0].name
    readers = [each for each in consumers if any(use.name == name for use in each.inputs)]
    rows = {use.name for use in producer.inputs if producer.count(use.axes) == producer.count()}
    return (
        len(readers) > 1
        and not producer.reduced
        and (producer.weight >= _COSTLY or len(rows) > 1)
        and any(row_axis(each) is not None for each in readers)
    )


def _load_part(device: Gpu, block: Block, name: str, rounds: Loop) -> None:
    stage = device.sch.cache_read(block, name, "local")
    device.sch.compute_at(stage, rounds, preserve_unit_loops=True)
    device.sch.vectorize(device.sch.get_loops(stage)[-1])


def _load_vectors(device: Gpu, nest: Nest, names: list[str], threads: int, width: int) -> None:
    """Each thread sums vectors, and loads those of the named inputs whole."""
    sch = device.sch
    rounds, thread, lanes = sch.split(
        device.join(nest.loops(nest.reduced))[-1], [None, threads, width]
    )
    sch.reorder(thread, rounds)
    for name in names:
        _load_part(device, nest.block, name, rounds)
    sch.unroll(lanes)
    device.unroll(rounds)
    sch.bind(thread, "threadIdx.x")


def _find_loadable(nest: Nest) -> list[str]:
    """The inputs in global memory of which a sum along its last axis can load vectors."""
    names = [use.name for use in nest.inputs]
    return [
        use.name
        for use in nest.inputs
        if use.scope == "global" and use.stride(nest.reduced[-1]) == 1 and not nest.is_conditional
        # A vector's registers are the box around what it reads, which these would make large.
        if names.count(use.name) == 1
        if not any(term.operands for index in use.indices for term in index.terms)
    ]


def _share_stage(device: Gpu, block: Block, threads: int) -> None:
    nest = device.read(block)
    if nest.count() == 1:
        return
    if nest.count(nest.reduced) == 1:
        last = max(at for at in nest.spatial if nest.axes[at].size > 1)
        device.share(
            nest.loops(nest.spatial[: last + 1]), {"threadIdx.x": threads}, vector_width(nest, last)
        )
        return
    lane = row_axis(nest)
    order = sorted(nest.reduced, key=lambda at: at == lane)
    device.arrange(nest, nest.spatial + order)
    width = vector_width(nest, order[-1]) if len(order) == 1 else 1
    names = _find_loadable(nest)
    is_whole = width > 1 and len(names) == sum(order[-1] in use.axes for use in nest.inputs)
    if not (is_whole and attempt(device.sch, _load_vectors, device, nest, names, threads, width)):
        device.share(nest.loops(order), {"threadIdx.x": threads})


def _deal_row(device: Gpu, block: Block, factors: list[int]) -> None:
    """All stages have the same rounds, threads and lanes, so each thread keeps to its part."""
    sch, nest = device.sch, device.read(block)
    moving = [axis for axis in nest.axes if axis.size > 1 or not axis.is_constant]
    if not moving:
        return
    rounds, thread, lanes = sch.split(moving[0].loop, factors)
    sch.reorder(thread, rounds)
    if not moving[0].is_reduce:
        sch.vectorize(lanes)
    else:
        for name in _find_loadable(nest):
            attempt(sch, _load_part, device, block, name, rounds)
        sch.unroll(lanes)
    sch.unroll(rounds)
    sch.bind(thread, "threadIdx.x")


def _bind_rows(device: Gpu, group: FusionGroup, threads: int) -> tuple[Loop, int]:
    """Returns the loop over the rows of a block, and how many those are."""
    sch, root = device.sch, group.root
    height = min(max(_LEAST_THREADS // threads, 1), extents_of(group)[0])
    # Scratch shrinks to a box, which would take in a whole axis if a block's rows wrapped around
    # it. A single stage has no such scratch.
    last = next((at for at in group.shared[::-1] if root.axes[at].size > 1), 0)
    is_across = not group.members[1:]
    if height > 1 and not is_across:
        height = min(height, root.axes[last].size)

    device.arrange(
        root, [*group.shared, *(a for a in range(len(root.axes)) if a not in group.shared)]
    )
    outer = root.loops(group.shared) or [
        sch.add_unit_loop(root.axes[0].loop if root.axes else root.block)
    ]
    if height == 1:
        return device.bind_grid(outer), height
    if is_across:
        outer = device.join(outer)
    at = len(outer) - 1 if is_across else group.shared.index(last)
    outer[at], row = sch.split(outer[at], [None, height])
    sch.reorder(*outer, row)
    device.bind_grid(outer)
    return row, height


def _gather(device: Gpu, group: FusionGroup, copies: list[Block], row: Loop) -> list[Block]:
    """Move all stages into the loop over rows, and list them."""
    rows = row_storage.handed_on(group)
    for nest, _ in group.members[1:]:
        for use in (use for use in nest.outputs if use.name not in rows):
            device.sch.set_scope(nest.block, use.name, "local")
    stages = [nest.block for nest, _ in group.members] + copies
    for block in stages[1:]:
        device.sch.compute_at(block, row)
    return stages


def _hold_rows(device: Gpu, group: FusionGroup, length: int, may_vary: bool = False) -> str:
    """Each row, of at most this length, is read once and stays in its threads' registers."""
    width = row_storage.lane_width(device, group)
    vectors, kept = -(-length // width), length * row_storage.count_kept(group)
    if may_vary:
        # Even the shortest rows of the version then give each thread some vectors.
        wanted = -(-length // (2 * _LEAST_KEPT))
    else:
        wanted = -(-vectors // max(_VECTORS_KEPT, _LEAST_KEPT // width))
        # Few rows take more threads each, to fill the GPU.
        wanted = max(wanted, min(vectors, ENOUGH_THREADS // extents_of(group)[0]))
    needed = -(-kept * _MOST_THREADS // MOST_KEPT)
    usual = min(power_above(max(wanted, min(_LEAST_TEAM, vectors), needed)), _MOST_THREADS)
    others = (each for each in (32, 64, 128, 256, 512) if needed <= each < 2 * vectors)
    threads = device.choices.pick(f"{group.root.name} threads", [usual, *others])
    row, height = _bind_rows(device, group, threads)
    factors = [-(-vectors // threads), threads, width]
    for block in _gather(device, group, row_storage.keep_in_registers(device, group), row):
        _deal_row(device, block, factors)
    if height > 1:
        device.sch.bind(row, "threadIdx.y")
    each = f"{factors[0]} x {width} of it in the registers of each"
    return f"{threads} threads for each row, {height} to a block, with {each}"


def _stream_rows(device: Gpu, group: FusionGroup) -> str:
    """Each stage passes over the row in memory."""
    sch, warp = device.sch, device.target.thread_warp_size
    count, length = extents_of(group)
    wanted = power_above(max(length // _ELEMENTS_EACH, 1))
    most = _MOST_THREADS if count * _LEAST_THREADS < ENOUGH_THREADS else 2 * _LEAST_THREADS
    threads = device.choices.pick(
        f"{group.root.name} threads", [min(max(wanted, warp), most), warp, 128, 256, 512]
    )
    row, height = _bind_rows(device, group, threads)
    copies = row_storage.keep_in_shared_memory(device, group, height)
    for block in _gather(device, group, copies, row):
        _share_stage(device, block, threads)
    if height > 1:
        sch.bind(row, "threadIdx.y")
    kept = "".join(f", `{sch.get(copy).reads[0]}` in shared memory" for copy in copies)
    return f"{threads} threads for each row, {height} to a block{kept}"


def _read_again(device: Gpu, group: FusionGroup, blocks: list[Block]) -> FusionGroup:
    """The group with these blocks for its members."""
    members = [(device.read(block), own) for block, (_, own) in zip(blocks, group.members)]
    return FusionGroup(members[0][0], group.shared, members)


def _recompute(device: Gpu, group: FusionGroup) -> FusionGroup:
    """Inline the stages that were kept apart for the sake of registers."""
    members = list(group.members)
    for nest, own in group.members[:0:-1]:
        is_spared = is_worth_keeping(nest, [each for each, _ in group.members])
        if is_spared and attempt(device.sch, device.sch.compute_inline, nest.block):
            members.remove((nest, own))
    return _read_again(device, replace(group, members=members), [n.block for n, _ in members])


def _find_bounds(device: Gpu, symbol: str, longest: int) -> list[int]:
    """The lengths up to which a version keeps its rows in registers."""
    least, most = device.ranges.get(symbol, (0, math.inf))
    bounds = {each for each in _BOUNDS if least <= each < most}
    if symbol in device.ranges:
        bounds.add(int(most if least == most else most + -most % VECTOR_BYTES))
    return sorted(each for each in bounds if _LEAST_LENGTH <= each <= longest)


def _make_versions(device: Gpu, group: FusionGroup, symbol: str, bounds: list[int]) -> str:
    """Rows of a symbolic length stay in registers up to the last bound."""

    def at_length(least: int, most: float, length: int) -> Gpu:
        choices = device.choices.within(symbol, least, most)
        return replace(device, sizes={**device.sizes, symbol: length}, choices=choices)

    blocks = [nest.block for nest, _ in group.members]
    copies, plans = device.sch.version(blocks, symbol, bounds), []
    may_vary = len({*device.ranges.get(symbol, (0, 1))}) > 1
    for at, (below, bound) in enumerate(pairwise([0, *bounds])):
        here = at_length(below + 1, bound, bound)
        own = _read_again(here, group, copies[at * len(blocks) :])
        plans.append(f"for {symbol} up to {bound}, {_hold_rows(here, own, bound, may_vary)}")
    here = at_length(bounds[-1] + 1, math.inf, max(device.sizes.get(symbol, 0), 2 * bounds[-1]))
    rest = _stream_rows(here, _recompute(here, _read_again(here, group, blocks)))
    return "; ".join([*plans, f"otherwise {rest}"])


def _schedule_group(device: Gpu, group: FusionGroup) -> str:
    sch, (count, length) = device.sch, extents_of(group)
    if group.members[1:] and count < device.multiprocessors and length > _LONGEST_ROW:
        raise DeclinedError("its rows are too few and too long for a block each")
    # With one result there are no neighbours to coalesce with.
    if count > 1 and all(row_axis(nest) is None for nest in sums_of(group)):
        raise DeclinedError("it does not reduce along long, contiguous rows")
    lanes = row_storage.find_lanes(device, group)
    if not (lanes and (kept := row_storage.count_kept(group))):
        return _stream_rows(device, group)
    nest, at = next(iter(lanes.items()))
    extent, longest = sch.get(nest.axes[at].loop).extent, MOST_KEPT // kept
    if isinstance(extent, int) and extent <= longest:
        return _hold_rows(device, group, extent)
    if extent in nest.symbols and (bounds := _find_bounds(device, str(extent), longest)):
        for plan in attempt(sch, _make_versions, device, group, extent, bounds):
            return plan
    return _stream_rows(device, _recompute(device, group))


@kernel_rule("row reduction")
def schedule_rows(device: Gpu, subject: Subject) -> Outcome:
    return fuse_most(device, subject, _schedule_group)
