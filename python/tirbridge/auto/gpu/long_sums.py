"""The rule for a long reduction with too few results to fill a GPU: one kernel sums its parts."""

from tirbridge.auto.gpu.device import ENOUGH_THREADS, Gpu, power_above
from tirbridge.auto.gpu.rows import row_axis
from tirbridge.auto.gpu.warp_tiles import ENOUGH_BLOCKS
from tirbridge.schedule.computation import Nest
from tirbridge.schedule.handles import Block

_MOST_PARTS = 512
# The least of a sum that is worth a block of threads, one thread, and a tile of a matmul.
_ROW, _THREAD, _TILE = 4096, 32, 256
_TILE_RESULTS = 64 * 64
_LEAST_PARTS = 4


def split_long_sum(device: Gpu, nest: Nest) -> Block | None:
    """Returns the block of the parts. `nest` then adds those up."""
    sch, results, length = device.sch, nest.count(nest.spatial), nest.count(nest.reduced)
    if not all(nest.axes[at].is_constant for at in nest.spatial):
        return None
    is_known = all(nest.axes[at].is_constant for at in nest.reduced)
    is_row = not nest.is_contraction and row_axis(nest) is not None
    if nest.is_contraction:
        least, wanted = _TILE, ENOUGH_BLOCKS * _TILE_RESULTS // results
    elif is_row:
        least, wanted = _ROW, 4 * ENOUGH_BLOCKS // results
        # A block gets through a shorter row sooner than a second kernel starts.
        wanted *= length >= 8 * _ROW or not is_known
    else:
        least, wanted = _THREAD, ENOUGH_THREADS // results
    parts = min(power_above(max(wanted, 1)), _MOST_PARTS)
    parts = min(parts, length // least) if is_known else parts
    first = nest.axes[nest.reduced[0]]
    if nest.is_contraction:
        # Only equal parts of one axis are a batch of matmuls.
        parts = max((n for n in range(1, parts + 1) if first.size % n == 0), default=1) * is_known
    if parts < _LEAST_PARTS or not device.choices.pick(f"{nest.name} in parts", [True, False]):
        return None
    if nest.is_contraction:
        return sch.rfactor(sch.split(first.loop, [parts, None])[0], 0)
    device.arrange(nest, nest.spatial + nest.reduced)
    loop = device.join(nest.loops(nest.reduced))[0]
    extent = device.extent(loop)
    if extent is None:
        # The parts take turns, so that there are as many at any size.
        is_last = all(nest.axes[at].is_constant for at in nest.reduced[1:])
        part = sch.split(loop, [None, parts, least][: 2 + (is_row and is_last)])[1]
    else:
        step = -(-extent // parts)
        part = sch.split(loop, [None, -(-step // least) * least if step > least else step])[0]
    return sch.rfactor(part, -1 if is_row else 0)
