"""Applies the rules for GPUs to each stage of a function."""

from collections.abc import Callable, Iterator, Sequence

from tirbridge.auto.chains import Chain, find_chain
from tirbridge.auto.gpu.attention import schedule_attention
from tirbridge.auto.gpu.contractions import is_matmul, tile_contraction
from tirbridge.auto.gpu.device import Gpu
from tirbridge.auto.gpu.elementwise import schedule_elementwise
from tirbridge.auto.gpu.fallback import bind_independent_loops
from tirbridge.auto.gpu.fusion import find_row_groups
from tirbridge.auto.gpu.long_sums import PartialSums, split_long_sum
from tirbridge.auto.gpu.nests import open_nests
from tirbridge.auto.gpu.pairs import select_along_rows
from tirbridge.auto.gpu.row_storage import find_lanes
from tirbridge.auto.gpu.rows import is_worth_keeping, schedule_rows
from tirbridge.auto.gpu.thread_per_result import schedule_results
from tirbridge.auto.gpu.transposes import schedule_transpose
from tirbridge.auto.inlining import inline_producers
from tirbridge.auto.pairs import is_paired
from tirbridge.auto.protocol import Rule, Subject, apply_first
from tirbridge.schedule.computation import Nest
from tirbridge.schedule.handles import Block

# A round trip through global memory costs about this many instructions.
_STORE_AND_LOAD = 48
_HEAVIEST = 400


def _pays(producer: Nest, consumers: list[Nest]) -> bool:
    """The producers of a matmul are left to its own rule."""
    name = producer.outputs[0].name
    reads = [each for each in consumers for use in each.inputs if use.name == name]
    if not reads or any(
        not each.is_plain or is_matmul(each) or each.weight + producer.weight > _HEAVIEST
        for each in reads
    ):
        return False
    repeats = sum(each.count() for each in reads) / producer.count()
    is_small = producer.count() * 32 <= max(each.count() for each in reads)
    # A few instructions for each row, as in a norm, are not worth a stage.
    return (repeats - 1) * producer.weight <= _STORE_AND_LOAD or (is_small and producer.weight <= 2)


def _split_sums(device: Gpu, nests: list[Nest]) -> Iterator[Nest]:
    for nest in nests:
        is_free = device.is_open(nest)
        if is_free and is_paired(device, nest):
            _apply(device, [select_along_rows], nest, ())
            yield nest
            continue
        is_sum = is_free and nest.reduced and nest.is_contraction == is_matmul(nest)
        outcome = apply_first(device, [split_long_sum], Subject(nest)) if is_sum else None
        if outcome and isinstance(outcome.plan, PartialSums):
            yield from (outcome.plan.parts, device.read(nest.block))
        else:
            yield nest


def _apply(device: Gpu, rules: Sequence[Rule[Gpu]], nest: Nest, nests: Sequence[Nest]) -> bool:
    if outcome := apply_first(device, rules, Subject(nest, tuple(nests))):
        device.done.update(each.block for each in (nest, *outcome.absorbed))
    return bool(outcome)


def _schedule_stage(device: Gpu, nest: Nest, nests: Sequence[Nest]) -> bool:
    rules = [schedule_rows, schedule_results]
    if nest.count(nest.reduced) == 1:
        rules += [schedule_transpose, schedule_elementwise]
    return _apply(device, rules, nest, nests or [nest])


def _fall_back(device: Gpu, nest: Nest) -> None:
    if not _apply(device, [bind_independent_loops], nest, ()):
        for child in device.sch.get_child_blocks(nest.block):
            _fall_back(device, device.read(child))


def _inline(
    device: Gpu, blocks: list[Block], pays: Callable[[Nest, list[Nest]], bool]
) -> list[Block]:
    kept = inline_producers(device, [each for each in blocks if each not in device.done], pays)
    return [each for each in blocks if each in {*kept, *device.done}]


def _inline_around_rows(device: Gpu, blocks: list[Block]) -> list[Block]:
    """A stage such as a softmax's `exp` stays, if a row reduction can keep it in registers."""
    spared: set[Block] = set()

    def pays(producer: Nest, consumers: list[Nest]) -> bool:
        if _pays(producer, consumers) and is_worth_keeping(producer, consumers):
            spared.add(producer.block)
        return _pays(producer, consumers) and producer.block not in spared

    blocks = _inline(device, blocks, pays)
    if spared:
        nests = list(map(device.read, blocks))
        for group in find_row_groups(nests, device.done | {n.block for n in nests if is_matmul(n)}):
            if find_lanes(device, group):
                spared -= {nest.block for nest, _ in group.members[1:]}
    return _inline(device, blocks, lambda n, _: n.block in spared) if spared else blocks


def _find_chains(device: Gpu, blocks: list[Block]) -> list[Chain]:
    nests = [device.read(each) for each in blocks if each not in device.done]
    return list(filter(None, (find_chain(nests[at:]) for at in range(len(nests)))))


def _schedule_chains(device: Gpu, blocks: list[Block]) -> list[Block]:
    """A mask moves into the stage that applies it, but the stages of a chain stay apart."""
    members = {nest.block for chain in _find_chains(device, blocks) for nest in chain.nests}
    if not members:
        return blocks
    blocks = _inline(device, blocks, lambda n, to: n.block not in members and _pays(n, to))
    for first, *rest in (chain.nests for chain in _find_chains(device, blocks)):
        if device.is_open(first):
            _apply(device, [schedule_attention], first, rest)
    return blocks


def schedule_for_gpu(device: Gpu, blocks: list[Block]) -> None:
    if (inner := open_nests(device, list(map(device.read, blocks)))) is not None:
        for own, block in inner:
            if own.is_open(nest := own.read(block)):
                _schedule_stage(own, nest, ())
        blocks = device.sch.get_child_blocks("root")
    blocks = _inline_around_rows(device, _schedule_chains(device, blocks))
    nests = list(_split_sums(device, list(map(device.read, blocks))))
    left = [nest for nest in nests if not device.is_open(nest) and nest.block not in device.done]
    for nest in nests:
        if device.is_open(nest) and nest.is_contraction:
            _apply(device, [tile_contraction], nest, nests)
    if any(nest.is_contraction for nest in nests):
        # Sums that go on from earlier values, and are padded, leave a copy on each side.
        known = {nest.block for nest in nests} | device.done
        added = (each for each in device.sch.get_child_blocks("root") if each not in known)
        nests += filter(device.is_open, map(device.read, added))
    for nest in filter(device.is_open, reversed(nests)):
        if not _schedule_stage(device, nest, nests):
            device.done.add(nest.block)
            left.append(nest)
    for nest in left:
        _fall_back(device, nest)
