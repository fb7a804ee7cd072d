"""Applies the rules for GPUs to each stage of a function."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from tirbridge.auto.gpu.device import ENOUGH_THREADS, Gpu
from tirbridge.auto.gpu.elementwise import schedule_elementwise
from tirbridge.auto.gpu.fallback import bind_what_is_independent
from tirbridge.auto.gpu.launches import attempt_kernel
from tirbridge.auto.gpu.long_sums import split_long_sum
from tirbridge.auto.gpu.matmul import schedule_matmul
from tirbridge.auto.gpu.rows import row_axis, schedule_rows
from tirbridge.auto.gpu.tensor_cores import schedule_on_tensor_cores
from tirbridge.auto.gpu.thread_per_result import schedule_results
from tirbridge.auto.gpu.transposes import schedule_transpose
from tirbridge.auto.gpu.warp_tiles import ENOUGH_BLOCKS
from tirbridge.auto.groups import FusionGroup, find_groups
from tirbridge.auto.inlining import inline_producers
from tirbridge.auto.protocol import attempt
from tirbridge.ir.devices import DEVICE, device_fields
from tirbridge.ir.structure import ancestors
from tirbridge.schedule.computation import Nest
from tirbridge.schedule.handles import Block
from tirbridge.schedule.intrinsic_matching import MismatchError
from tirbridge.schedule.schedule import look_at

# A round trip through global memory costs about this many instructions.
_STORE_AND_LOAD = 48
_HEAVIEST = 400
# With few rows, a longer one is better spread over several blocks, by kernels of its own.
_LONGEST_ROW = 1 << 15
# A side this short leaves a tile mostly padding, and a product is then a few sums of rows.
_LEAST_REUSE = 4
# A thread for each result gets through such a product in about the time of a launch.
_SMALL, _SHALLOW = 1 << 20, 128
_FEW = 3


def _is_matmul(nest: Nest) -> bool:
    summed = [use for use in nest.inputs if use.axes.intersection(nest.reduced)]
    return nest.is_contraction and all(
        nest.count() >= _LEAST_REUSE * nest.count(use.axes) for use in summed
    )


def _pays(producer: Nest, consumers: list[Nest]) -> bool:
    """The producers of a matmul are left to its own rule."""
    name = producer.outputs[0].name
    reads = [each for each in consumers for use in each.inputs if use.name == name]
    if not reads or any(
        not each.is_plain or _is_matmul(each) or each.weight + producer.weight > _HEAVIEST
        for each in reads
    ):
        return False
    repeats = sum(each.count() for each in reads) / producer.count()
    is_small = producer.count() * 32 <= max(each.count() for each in reads)
    # A few instructions for each row, as in a norm, are not worth a stage.
    return (repeats - 1) * producer.weight <= _STORE_AND_LOAD or (is_small and producer.weight <= 2)


def _is_open(nest: Nest) -> bool:
    return nest.is_plain and not nest.is_nested


def _is_elsewhere(device: Gpu, block: Block) -> bool:
    """Whether it is placed on a device that is not known to be a GPU."""
    with look_at(device.sch, block) as (_, op):
        placed = [each for each in (op, *ancestors(op)) if DEVICE in each.attributes]
        fields = device_fields(placed[0].attributes[DEVICE]) if placed else {}
    kind = fields.get("target") or fields.get("device_type") or fields.get("name") or "cuda"
    return not str(kind).startswith(("cuda", "gpu"))


def _split_sums(device: Gpu, nests: list[Nest]) -> Iterator[Nest]:
    sch = device.sch
    for nest in nests:
        is_sum = _is_open(nest) and nest.reduced and nest.is_contraction == _is_matmul(nest)
        if is_sum and (parts := next(iter(attempt(sch, split_long_sum, device, nest)), None)):
            yield from (device.read(parts), device.read(nest.block))
        else:
            yield nest


def _worth_tiling(products: list[Nest]) -> list[Nest]:
    """Tiling takes most of a second for each product, so many small ones go without."""
    small = [
        nest for nest in products if nest.count() <= _SMALL and nest.count(nest.reduced) <= _SHALLOW
    ]
    return [nest for nest in products if len(small) <= _FEW or nest not in small]


def _schedule_contraction(device: Gpu, nest: Nest, nests: list[Nest]) -> list[Block] | None:
    """Returns the stages that have become part of it, or None if no rule took it."""
    for rule in (schedule_on_tensor_cores, schedule_matmul):
        try:
            if outcome := attempt_kernel(device, nest.block, rule, nest, nests):
                return outcome[0]
        except MismatchError:
            continue
    return None


def _candidates(nests: list[Nest]) -> Iterator[FusionGroup]:
    """The last open stage, with fewer and fewer of the stages before it."""
    # A single row is still a row.
    widened = [
        replace(n, axes=tuple(replace(axis, size=max(axis.size, 2)) for axis in n.axes))
        for n in nests
    ]
    actual = {nest.block: nest for nest in nests}
    members = [(actual[nest.block], own) for nest, own in find_groups(widened)[0].members]
    for count in range(len(members), 0, -1):
        yield FusionGroup(members[0][0], list(members[count - 1][1]), members[:count])


def _rules_for(group: FusionGroup) -> list[Callable[[Gpu, FusionGroup], None]]:
    root, count = group.root, group.root.count(group.shared)
    sums = [nest for nest, _ in group.members if nest.count(nest.reduced) > 1]
    length = max(nest.count() for nest, _ in group.members) // count
    if not sums or any(nest.count(nest.spatial) != count for nest in sums):
        return []
    rules: list[Callable[[Gpu, FusionGroup], None]] = []
    is_single = len(group.members) == 1
    is_filling = is_single or count >= ENOUGH_BLOCKS or length <= _LONGEST_ROW
    # With one result there are no neighbours to coalesce with.
    if is_filling and (count == 1 or any(row_axis(nest) is not None for nest in sums)):
        rules.append(schedule_rows)
    is_whole = root.count(root.spatial) == count and len(sums) == 1
    if group.shared and (is_whole or (not rules and (count >= ENOUGH_THREADS or length < 32))):
        rules.append(schedule_results)
    return rules


def _schedule_last(device: Gpu, nests: list[Nest]) -> list[Nest]:
    """Make a kernel of the last open stage. Returns the stages that it holds."""
    for group in _candidates(nests):
        root, rules = group.root, _rules_for(group)
        if group.members[1:] and rules:
            name = f"fuse {len(group.members)} into {root.name}"
            rules = rules if device.choices.pick(name, [True, False]) else []
        if any(attempt_kernel(device, root.block, rule, group) for rule in rules):
            return [nest for nest, _ in group.members]
    is_elementwise = root.count(root.reduced) == 1 and root.count() > 1
    if is_elementwise and not any(attempt_kernel(device, root.block, schedule_transpose, root)):
        attempt_kernel(device, root.block, schedule_elementwise, root)
    return [root]


def schedule_for_gpu(device: Gpu, blocks: list[Block]) -> None:
    away = [block for block in blocks if _is_elsewhere(device, block)]
    kept = inline_producers(device, [b for b in blocks if b not in away], _pays)
    nests = [device.read(block) for block in blocks if block in kept + away]
    nests = [
        replace(nest, complication="it is taken") if nest.block in away else nest for nest in nests
    ]
    nests = list(_split_sums(device, nests))

    def close(done: list[Nest]) -> list[Nest]:
        return [
            replace(nest, complication="it is taken") if nest in done else nest for nest in nests
        ]

    left = [nest.block for nest in nests if not _is_open(nest) and nest.block not in away]
    for nest in _worth_tiling([each for each in nests if _is_open(each) and _is_matmul(each)]):
        if (absorbed := _schedule_contraction(device, nest, nests)) is not None:
            # It now reads and writes what they did.
            gone = [each for each in nests if each.block in absorbed]
            inputs = nest.inputs + tuple(use for each in gone for use in each.inputs)
            whole = replace(nest, inputs=inputs, complication="it is taken")
            nests = [whole if each is nest else each for each in nests if each not in gone]
    while any(map(_is_open, nests)):
        done = _schedule_last(device, nests)
        left.append(done[0].block)
        nests = close(done)
    for block in left:
        bind_what_is_independent(device, block)
