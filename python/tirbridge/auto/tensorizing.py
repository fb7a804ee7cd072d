"""`auto_tensorize`: the planners, held to one instruction."""

from tirbridge.auto.cpu.instructions import intrinsic_instructions
from tirbridge.auto.cpu.machine import Machine
from tirbridge.auto.cpu.planner import Planner
from tirbridge.auto.cpu.reductions import emit_first, regroup_for
from tirbridge.auto.gpu.contractions import tile_with
from tirbridge.auto.gpu.device import Gpu
from tirbridge.auto.gpu.planner import warp_instruction
from tirbridge.auto.normalize import separate_groups
from tirbridge.auto.protocol import Subject
from tirbridge.errors import CompileError, ScheduleError
from tirbridge.schedule.block_reader import read_nest
from tirbridge.schedule.computation import Nest
from tirbridge.schedule.handles import Block
from tirbridge.schedule.intrinsic import TensorIntrin
from tirbridge.schedule.intrinsic_matching import MismatchError
from tirbridge.schedule.schedule import Schedule, look_at
from tirbridge.target.target import Target
from tirbridge.tensorize.instruction import IntrinsicInfo
from tirbridge.tensorize.matching import choose_instruction


def auto_tensorize(
    sch: Schedule,
    block: Block | str,
    intrin: str | None = None,
    *,
    target: Target | str = "cpu",
) -> Block:
    """Pad, pack and tile a block for an instruction, and return the tensorized block.

    Without `intrin`, it is the first of the library that `target` has and whose formula is the
    block's. Every step is a primitive, so the trace replays, and the function keeps its signature.
    A refusal is a ScheduleError, and leaves the schedule as it was.
    """
    machine = Target(target)
    with look_at(sch, block) as (_, op):
        chosen, name = intrin, op.block_name.value
    if intrin is not None:
        TensorIntrin.get(intrin)
    try:
        with sch._all_or_nothing():
            nest = read_nest(sch, block)
            intrinsic = choose_instruction(nest, intrin, machine)
            chosen = intrinsic.name
            if machine.kind != "cpu" or chosen.startswith("cuda."):
                gpu = machine if machine.kind != "cpu" else Target("gpusim")
                return _tensorize_on_gpu(Gpu(sch, gpu), nest, intrinsic)
            return _tensorize_on_cpu(Machine(sch, _able(machine, intrinsic)), nest, intrinsic)
    except (MismatchError, ScheduleError) as reason:
        means = f" with `{chosen}`" if chosen else ""
        raise ScheduleError(f"cannot tensorize block `{name}`{means}: {reason}") from None


def _able(target: Target, intrinsic: IntrinsicInfo) -> Target:
    """`target`, or if it lacks the instruction, the least CPU that has it."""
    for triple in ("x86_64", "aarch64") if intrinsic.missing_from(target) else ():
        try:
            return Target(f"cpu -mtriple={triple}-linux-gnu -mattr={','.join(intrinsic.features)}")
        except CompileError:
            continue
    return target


def _tensorize_on_gpu(device: Gpu, nest: Nest, intrinsic: IntrinsicInfo) -> Block:
    outcome, block = tile_with(device, Subject(nest), [warp_instruction(intrinsic)])
    device.report(nest, "tiling", outcome.plan)
    return block


def _tensorize_on_cpu(machine: Machine, nest: Nest, intrinsic: IntrinsicInfo) -> Block:
    nest = regroup_for(machine, separate_groups(machine, nest), intrinsic)
    planner = Planner(machine, nest, intrinsic_instructions(intrinsic, nest))
    plan, emitted = emit_first(planner, machine)
    machine.report(nest, "register tiling", plan)
    return emitted.block
