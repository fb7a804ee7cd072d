"""The rule for a block with no reduction: neighbouring threads write neighbouring vectors."""

from tirbridge.auto.axes import contiguous_run, output_axis
from tirbridge.auto.gpu.device import VECTOR_BYTES, Gpu, vector_width
from tirbridge.auto.gpu.launches import kernel_rule
from tirbridge.auto.protocol import DeclinedError, Outcome, Subject
from tirbridge.schedule.computation import Nest


def in_output_order(nest: Nest, axes: list[int]) -> list[int]:
    """With the axis along which the output is contiguous last."""
    lane = output_axis(nest)
    return sorted(axes, key=lambda at: at == lane)


@kernel_rule("element-wise")
def schedule_elementwise(device: Gpu, subject: Subject) -> Outcome:
    nest = subject.nest
    if not nest.spatial or (nest.count() == 1 and all(axis.is_constant for axis in nest.axes)):
        raise DeclinedError("it has a single element")
    order = in_output_order(nest, nest.spatial)
    device.arrange(nest, order + nest.reduced)
    run = contiguous_run(nest, order[-1], order)
    # One long row may end in a part of a vector, since no other row starts there.
    is_one_row = all(nest.axes[at].size == 1 for at in order if at not in run)
    width = vector_width(nest, order[-1], VECTOR_BYTES if is_one_row else nest.count(run))
    threads = device.choices.pick(f"{nest.name} threads", [256, 128, 512])
    thread = device.bind_threads(nest.loops(order), threads, width)
    return Outcome(f"blocks of {device.extent(thread)} threads, which each write {width} at a time")
