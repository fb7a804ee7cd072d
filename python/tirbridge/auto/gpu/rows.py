"""The rule for reductions along contiguous rows: a warp or a block takes each row.

The stages around them, as in a softmax or a norm, join the same kernel.
"""

from collections import Counter

from tirbridge.auto.gpu.device import ENOUGH_THREADS, Gpu, power_above, vector_width
from tirbridge.auto.gpu.fusion import extents_of, fuse_most, sums_of
from tirbridge.auto.gpu.launches import kernel_rule
from tirbridge.auto.groups import FusionGroup
from tirbridge.auto.protocol import DeclinedError, Outcome, Subject, attempt
from tirbridge.schedule.computation import Nest, Use
from tirbridge.schedule.handles import Block

_LEAST_LENGTH = 16
_LEAST_THREADS, _MOST_THREADS = 128, 512
_ELEMENTS_EACH = 8
# With few rows, a longer one is better spread over several blocks, by kernels of its own.
_LONGEST_ROW = 1 << 15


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


def _has_known_rows(group: FusionGroup) -> bool:
    return all(
        axis.is_constant or at in [own[each] for each in group.shared]
        for nest, own in group.members
        for at, axis in enumerate(nest.axes)
    )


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


def _load_vectors(device: Gpu, nest: Nest, threads: int, width: int) -> None:
    """Each thread sums vectors that it loads whole."""
    sch = device.sch
    rounds, thread, lanes = sch.split(
        device.join(nest.loops(nest.reduced))[-1], [None, threads, width]
    )
    sch.reorder(thread, rounds)
    for name in dict.fromkeys(use.name for use in nest.inputs if nest.reduced[-1] in use.axes):
        stage = sch.cache_read(nest.block, name, "local")
        sch.compute_at(stage, rounds)
        sch.vectorize(sch.get_loops(stage)[-1])
    sch.unroll(lanes)
    device.unroll(rounds)
    sch.bind(thread, "threadIdx.x")


def _share_stage(device: Gpu, block: Block, threads: int, is_alone: bool) -> None:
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
    width = vector_width(nest, order[-1]) if is_alone and len(order) == 1 else 1
    # A vector's registers are the box around what it reads, which these would make large.
    is_plain = len({use.name for use in nest.inputs}) == len(nest.inputs) and not any(
        term.operands for use in nest.inputs for index in use.indices for term in index.terms
    )
    if not (
        width > 1 and is_plain and attempt(device.sch, _load_vectors, device, nest, threads, width)
    ):
        device.share(nest.loops(order), {"threadIdx.x": threads})


def _schedule_group(device: Gpu, group: FusionGroup) -> str:
    sch, root, warp = device.sch, group.root, device.target.thread_warp_size
    count, length = extents_of(group)
    if group.members[1:] and count < device.multiprocessors and length > _LONGEST_ROW:
        raise DeclinedError("its rows are too few and too long for a block each")
    # With one result there are no neighbours to coalesce with.
    if count > 1 and all(row_axis(nest) is None for nest in sums_of(group)):
        raise DeclinedError("it does not reduce along long, contiguous rows")
    wanted = power_above(max(length // _ELEMENTS_EACH, 1))
    most = _MOST_THREADS if count * _LEAST_THREADS < ENOUGH_THREADS else 2 * _LEAST_THREADS
    threads = device.choices.pick(
        f"{root.name} threads", [min(max(wanted, warp), most), warp, 128, 256, 512]
    )
    height = min(max(_LEAST_THREADS // threads, 1), count)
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
    if height > 1:
        if is_across:
            outer = device.join(outer)
        at = len(outer) - 1 if is_across else group.shared.index(last)
        outer[at], row = sch.split(outer[at], [None, height])
        sch.reorder(*outer, row)
        device.bind_grid(outer)
    else:
        row = device.bind_grid(outer)

    stages = [nest.block for nest, _ in group.members]
    # There is room for four blocks on a multiprocessor.
    is_known, room = (
        _has_known_rows(group),
        device.target.max_shared_memory_per_block // 4 // height,
    )
    fits = is_known and group.footprint(group.shared) <= room
    room -= group.footprint(group.shared) * fits
    copies = []
    for name, (readers, size) in _find_reread(group).items() if is_known else ():
        if size <= room:
            copies.append(sch.cache_read(readers[-1], name, "shared", consumer_blocks=readers))
            room -= size
    for nest, _ in group.members[1:]:
        is_scalar = nest.count(nest.spatial) == count
        for use in nest.outputs if is_scalar or fits else ():
            sch.set_scope(nest.block, use.name, "local" if is_scalar else "shared")
    for block in stages[1:] + copies:
        sch.compute_at(block, row)
    is_alone = not copies and sum(bool(nest.reduced) for nest, _ in group.members) == 1
    for block in stages + copies:
        _share_stage(device, block, threads, is_alone)
    if height > 1:
        sch.bind(row, "threadIdx.y")
    kept = "".join(f", `{sch.get(copy).reads[0]}` in shared memory" for copy in copies)
    return f"{threads} threads for each row, {height} to a block{kept}"


@kernel_rule("row reduction")
def schedule_rows(device: Gpu, subject: Subject) -> Outcome:
    return fuse_most(device, subject, _schedule_group)
