"""Picks an instruction for a block, and takes all the steps that lead to it."""

from collections.abc import Iterator

from tirbridge.errors import ScheduleError
from tirbridge.intrinsics import NAMES
from tirbridge.schedule.handles import Block
from tirbridge.schedule.intrinsic import TensorIntrin
from tirbridge.schedule.intrinsic_matching import MismatchError
from tirbridge.schedule.schedule import Schedule
from tirbridge.target.target import Target
from tirbridge.tensorize.contraction import Contraction, pair_operands, read_axes, read_block
from tirbridge.tensorize.cpu import tensorize_on_cpu
from tirbridge.tensorize.gpu import tensorize_on_gpu
from tirbridge.tensorize.instruction import IntrinsicInfo, read_instruction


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
    read_axes(sch, block)
    if intrin is not None:
        TensorIntrin.get(intrin)
    chosen, name = intrin, block if isinstance(block, str) else sch.get(block).name
    try:
        with sch._all_or_nothing():
            handle = sch.get_block(block) if isinstance(block, str) else block
            instruction = choose_instruction(read_block(sch, handle), intrin, machine)
            chosen = instruction.name
            if machine.kind != "cpu" or chosen.startswith("cuda."):
                return tensorize_on_gpu(sch, handle, chosen)
            return tensorize_on_cpu(sch, handle, instruction, machine)
    except (MismatchError, ScheduleError) as reason:
        means = f" with `{chosen}`" if chosen else ""
        raise ScheduleError(f"cannot tensorize block `{name}`{means}: {reason}") from None


def _library(target: Target) -> Iterator[IntrinsicInfo]:
    """The entries for the target's architecture, which are read only as they are asked for."""
    family = "cuda.mma." if target.kind != "cpu" else "arm." if target.has("neon") else "x86."
    return (read_instruction(name) for name in NAMES if name.startswith(family))


def choose_instruction(found: Contraction, name: str | None, target: Target) -> IntrinsicInfo:
    if name is not None:
        instruction = read_instruction(name)
        if not pair_operands(instruction.desc, found):
            raise MismatchError(f"it computes {found.spell()}, not {instruction.desc.spell()}")
        return instruction
    lacking, formulas = [], []
    for instruction in _library(target):
        formulas.append(instruction.desc.spell())
        if pair_operands(instruction.desc, found):
            if not instruction.missing_from(target):
                return instruction
            lacking.append(instruction)
    if lacking:
        missing = " and ".join(lacking[-1].missing_from(target))
        raise MismatchError(f"`{lacking[-1].name}` matches, but `{target}` lacks {missing}")
    known = "; ".join(dict.fromkeys(formulas))
    raise MismatchError(f"it computes {found.spell()}, and the library has only {known}")
