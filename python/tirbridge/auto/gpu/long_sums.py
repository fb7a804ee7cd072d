"""The rule for a long reduction with too few results to fill a GPU: one kernel sums its parts."""

from typing import NamedTuple

from tirbridge.auto.gpu.device import ENOUGH_THREADS, Gpu, power_above
from tirbridge.auto.gpu.rows import row_axis
from tirbridge.auto.protocol import DeclinedError, Outcome, Subject, rule
from tirbridge.schedule.computation import Nest

_MOST_PARTS = 512
# The least of a sum that is worth a block of threads, one thread, and a tile of a matmul.
_ROW, _THREAD, _TILE = 4096, 32, 256
_TILE_RESULTS = 64 * 64
_LEAST_PARTS = 4


class PartialSums(NamedTuple):
    parts: Nest
    number: int

    def __str__(self) -> str:
        return f"it combines the results of `{self.parts.name}`, in up to {self.number} parts"


@rule("partial sums")
def split_long_sum(device: Gpu, subject: Subject) -> Outcome:
    """Both stages are then left to the other rules."""
    sch, nest = device.sch, subject.nest
    results, length = nest.count(nest.spatial), nest.count(nest.reduced)
    if not (device.knows(nest) or all(nest.axes[at].is_constant for at in nest.spatial)):
        raise DeclinedError("its number of results is symbolic, and `sizes` does not give it")
    is_constant = all(nest.axes[at].is_constant for at in nest.reduced)
    is_known = is_constant or device.knows(nest)
    is_row = not nest.is_contraction and row_axis(nest) is not None
    if nest.is_contraction:
        least, wanted = _TILE, device.multiprocessors * _TILE_RESULTS // results
    elif is_row:
        least, wanted = _ROW, 4 * device.multiprocessors // results
        # A block gets through a shorter row sooner than a second kernel starts.
        wanted *= length >= 8 * _ROW or not is_known
    else:
        least, wanted = _THREAD, ENOUGH_THREADS // results
    parts = min(power_above(max(wanted, 1)), _MOST_PARTS)
    parts = min(parts, length // least) if is_known else parts
    first = nest.axes[nest.reduced[0]]
    if nest.is_contraction:
        # Only equal parts of one axis are a batch of matmuls.
        parts = max(
            (n for n in range(1, parts + 1) if is_constant and first.size % n == 0), default=1
        )
    if parts < _LEAST_PARTS or not device.choices.pick(f"{nest.name} in parts", [True, False]):
        raise DeclinedError("it has enough results to fill the GPU, or too short a sum to divide")
    if nest.is_contraction:
        block = sch.rfactor(sch.split(first.loop, [parts, None])[0], 0)
        return Outcome(PartialSums(device.read(block), parts))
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
    return Outcome(PartialSums(device.read(sch.rfactor(part, -1 if is_row else 0)), parts))
