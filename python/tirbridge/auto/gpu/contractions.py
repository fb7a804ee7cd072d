"""The rule for a matmul or a convolution on a GPU, with the stages that its copies can take in."""

from collections.abc import Iterator, Sequence
from functools import partial

from tirbridge.auto.gpu.device import Gpu
from tirbridge.auto.gpu.emit import emit
from tirbridge.auto.gpu.launches import kernel_rule
from tirbridge.auto.gpu.plan import MULTIPLY_ADD, GpuInstruction, GpuPlan
from tirbridge.auto.gpu.planner import GpuPlanner, find_wgmma, warp_instruction
from tirbridge.auto.normalize import separate_groups
from tirbridge.auto.protocol import DeclinedError, Outcome, Subject, attempt, first_accepted
from tirbridge.intrinsics.hopper import Wgmma
from tirbridge.schedule.computation import Nest
from tirbridge.schedule.handles import Block
from tirbridge.schedule.intrinsic_matching import MismatchError
from tirbridge.tensorize.matching import choose_instruction

# A side this short leaves a tile mostly padding, and a product is then a few sums of rows.
_LEAST_REUSE = 4
# A thread for each result gets through such a product in about the time of a launch.
_SMALL, _SHALLOW, _FEW = 1 << 20, 128, 3
# A tile is fetched once for each tile of the other operand, so what it computes is repeated.
_HEAVIEST_PRODUCER = 15


def is_matmul(nest: Nest) -> bool:
    summed = [use for use in nest.inputs if use.axes.intersection(nest.reduced)]
    return nest.is_contraction and all(
        nest.count() >= _LEAST_REUSE * nest.count(use.axes) for use in summed
    )


def _is_small(nest: Nest) -> bool:
    return is_matmul(nest) and nest.count() <= _SMALL and nest.count(nest.reduced) <= _SHALLOW


def _absorb(device: Gpu, subject: Subject, loads: list[Block]) -> Iterator[Nest]:
    """Inline the epilogue into the store, and light producers into `loads`."""
    sch, nest, output = device.sch, subject.nest, subject.nest.outputs[0]
    names = {use.name for load in loads for use in device.read(load).inputs}

    def readers(name: str) -> list[Nest]:
        return [each for each in subject.others if any(use.name == name for use in each.inputs)]

    for each in filter(device.is_open, subject.others):
        if each.reduced or each.outputs[1:]:
            continue
        if readers(output.name) == [each] and not output.is_parameter:
            is_once = each.count() == nest.count(nest.spatial)
            if is_once and attempt(sch, sch.reverse_compute_inline, each.block):
                yield each
        elif each.outputs[0].name in names and readers(each.outputs[0].name) == [nest]:
            wanted = each.weight <= _HEAVIEST_PRODUCER
            is_taken = device.choices.pick(f"fetch {each.name}", [wanted, not wanted])
            if is_taken and attempt(sch, sch.compute_inline, each.block):
                yield each


def tile_with(
    device: Gpu,
    subject: Subject,
    instructions: Sequence[GpuInstruction],
    wgmma: Wgmma | None = None,
) -> tuple[Outcome, Block]:
    """Take the steps of the first plan that is not refused. The block is the instruction's.

    All the shapes of `wgmma` come before `instructions`.
    """
    planner = GpuPlanner(device, separate_groups(device, device.read(subject.nest.block)))
    families = [planner.wgmmas(wgmma) if wgmma else [], *([each] for each in instructions)]

    def take(plan: GpuPlan) -> tuple[Outcome, Block]:
        block, absorbed = emit(device, planner, plan, partial(_absorb, device, subject))
        device.constants.difference_update(
            each.name for each in plan.operands if each.source == "stored packed"
        )
        return Outcome(plan, absorbed), block

    plans = (partial(take, plan) for plan in planner.choices(families))
    result, refusals = first_accepted(device.sch, plans)
    for reason in refusals:
        device.report(subject.nest, "a plan", reason, is_taken=False)
    return result


@kernel_rule("tiling")
def tile_contraction(device: Gpu, subject: Subject) -> Outcome:
    nest, instructions = subject.nest, [MULTIPLY_ADD]
    if not is_matmul(nest):
        raise DeclinedError(f"it uses the elements of an input fewer than {_LEAST_REUSE} times")
    if _is_small(nest) and sum(map(_is_small, subject.others)) > _FEW:
        raise DeclinedError("it is one of many small products, which are not worth the steps")
    wgmma = find_wgmma(device, device.read(nest.block))
    if any(use.width < 4 for use in nest.inputs):
        try:
            intrinsic = choose_instruction(device.read(nest.block), None, device.target)
            instructions.insert(0, warp_instruction(intrinsic))
        except MismatchError as reason:
            if not wgmma:
                device.report(nest, "tensor cores", reason, is_taken=False)
    return tile_with(device, subject, instructions, wgmma)[0]
