"""The rule for any other reduction: a thread for each result, which it sums in a register."""

from tirbridge.auto.gpu.device import ENOUGH_THREADS, Gpu
from tirbridge.auto.gpu.elementwise import in_output_order
from tirbridge.auto.gpu.fusion import extents_of, fuse_most, sums_of
from tirbridge.auto.gpu.launches import kernel_rule
from tirbridge.auto.groups import FusionGroup
from tirbridge.auto.normalize import find_fillers
from tirbridge.auto.protocol import DeclinedError, Outcome, Subject, attempt
from tirbridge.schedule.handles import Block, Loop

_LONGEST_UNROLLED = 64
_LOADS_IN_FLIGHT = 8


def _keep_in_register(device: Gpu, block: Block, name: str, thread: Loop) -> None:
    sch = device.sch
    drain = sch.cache_write(block, name, "local")
    sch.reverse_compute_at(drain, thread)
    # There is a copy in too, if the init reads the result or may leave it as it was.
    if start := find_fillers(sch, block).get(sch.get(drain).reads[0]):
        sch.compute_at(start, thread)


def _unroll_sum(device: Gpu, block: Block) -> None:
    sch, nest = device.sch, device.read(block)
    if not nest.reduced:
        return
    if nest.has_init:
        attempt(sch, sch.decompose_reduction, block, nest.axes[nest.reduced[0]].loop)
    count = 1
    for axis in (nest.axes[at] for at in reversed(nest.reduced)):
        if axis.is_constant and count * axis.size <= _LONGEST_UNROLLED:
            device.unroll(axis.loop, _LONGEST_UNROLLED)
            count *= axis.size
            continue
        if count == 1:
            sch.unroll(sch.split(axis.loop, [None, _LOADS_IN_FLIGHT])[1])
        break


def _schedule_group(device: Gpu, group: FusionGroup) -> str:
    sch, root, (count, length) = device.sch, group.root, extents_of(group)
    if not group.shared:
        raise DeclinedError("it has a single result")
    is_whole = root.count(root.spatial) == count and len(sums_of(group)) == 1
    if not is_whole and count < ENOUGH_THREADS and length >= 32:
        raise DeclinedError("its rows are too few and too long for a thread each")
    order = in_output_order(root, group.shared)
    device.arrange(root, [*order, *(at for at in range(len(root.axes)) if at not in order)])
    usual = 256 if root.count(order) >= ENOUGH_THREADS else 64
    threads = device.choices.pick(f"{root.name} threads", [usual, 64, 128, 256])
    thread = device.bind_threads(root.loops(order), threads)
    for nest, _ in group.members[1:]:
        for use in nest.outputs if nest.count(nest.spatial) == root.count(order) else ():
            sch.set_scope(nest.block, use.name, "local")
        sch.compute_at(nest.block, thread)
    for use in root.outputs if root.has_init and len(order) == len(root.spatial) else ():
        attempt(sch, _keep_in_register, device, root.block, use.name, thread)
    for nest, _ in group.members:
        _unroll_sum(device, nest.block)
    return f"blocks of {device.extent(thread)} threads"


@kernel_rule("thread per result")
def schedule_results(device: Gpu, subject: Subject) -> Outcome:
    return fuse_most(device, subject, _schedule_group)
