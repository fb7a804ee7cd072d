"""The rule for an argmax or an argmin along rows: the threads of a block share each row."""

from tirbridge.auto.gpu.device import Gpu, power_above
from tirbridge.auto.gpu.launches import kernel_rule
from tirbridge.auto.gpu.rows import row_axis
from tirbridge.auto.pairs import PairedParts, factor, join_row, split_into_chunks
from tirbridge.auto.protocol import DeclinedError, Outcome, Subject
from tirbridge.schedule.computation import Nest

_TAG = "threadIdx.x"
_MOST_THREADS, _TERMS_EACH = 256, 8
# The terms of one block, where there are too few rows to fill the GPU.
_CHUNK = 1 << 14


def _combine(device: Gpu, nest: Nest, parts: PairedParts, threads: int) -> None:
    """The threads find the best part and its position together, and one stores the result."""
    sch = device.sch
    for block in parts.best, parts.position:
        sch.set_scope(block, 0, "local")
        device.share(sch.get_loops(block)[-1:], {_TAG: threads})
    # Or the others would take part in its loops, whose bounds depend on what it stores.
    device.share([sch.add_unit_loop(nest.block)], {_TAG: threads})


def _share_rows(device: Gpu, nest: Nest, axis: int) -> int:
    """Returns the threads of a block."""
    sch, warp = device.sch, device.target.thread_warp_size
    wanted = min(max(power_above(nest.count(nest.reduced) // _TERMS_EACH), warp), _MOST_THREADS)
    threads = device.choices.pick(f"{nest.name} threads", [wanted, warp, 128, _MOST_THREADS])
    lanes = sch.split(join_row(device, nest, axis)[0], [None, threads])[1]
    parts = factor(device, lanes, -1)
    own = device.read(parts.partial)
    rounds = [loop for loop in own.loops(own.reduced) if loop != lanes]
    outer = [loop for loop in own.loops(own.spatial) if loop != lanes]
    sch.reorder(*outer, lanes, *rounds)
    outer = outer or [sch.add_unit_loop(lanes)]
    for block in parts.best, parts.position, nest.block:
        sch.reverse_compute_at(block, outer[-1])
    device.bind_grid(outer)
    for number in 0, 1:
        sch.set_scope(parts.partial, number, "shared")
    sch.bind(lanes, _TAG)
    _combine(device, nest, parts, threads)
    return threads


@kernel_rule("best of each thread")
def select_along_rows(device: Gpu, subject: Subject) -> Outcome:
    sch, nest = device.sch, subject.nest
    if (axis := row_axis(nest)) is None:
        raise DeclinedError("its terms do not lie along rows that are worth a warp")
    is_known = device.knows(nest) or all(axis.is_constant for axis in nest.axes)
    is_few = nest.count(nest.spatial) < device.multiprocessors
    if not is_few or (is_known and nest.count(nest.reduced) < 4 * _CHUNK):
        return Outcome(f"{_share_rows(device, nest, axis)} threads for each row")

    parts = split_into_chunks(device, nest, _CHUNK)
    chunks = device.read(parts.partial)
    threads = _share_rows(device, chunks, row_axis(chunks) or chunks.reduced[-1])
    own = device.read(parts.best)
    device.arrange(own, own.spatial + own.reduced)
    outer = own.loops(own.spatial) or [sch.add_unit_loop(own.axes[0].loop)]
    for block in parts.position, nest.block:
        sch.reverse_compute_at(block, outer[-1])
    device.bind_grid(outer)
    _combine(device, nest, parts, threads)
    return Outcome(f"{threads} threads for each part, and a second kernel to combine them")
