"""Rewrites a product of signed bytes for a CPU that multiplies only unsigned by signed ones."""

from tirbridge.auto.cpu.copies import finish_copy
from tirbridge.auto.cpu.machine import Machine
from tirbridge.auto.cpu.plan import Instruction
from tirbridge.intrinsics import NAMES
from tirbridge.schedule.computation import Nest, Use
from tirbridge.schedule.handles import Block

# The other factor is summed without a dot product, so each of its terms must be used this often.
_LEAST_REUSE = 32
# From here on, the sum of the weights costs less than shifting them in each register tile.
_AMPLE_REUSE = 256


def _reuse(nest: Nest, use: Use) -> float:
    return nest.count() / nest.count(use.axes)


def shift_factor(machine: Machine, nest: Nest, instruction: Instruction) -> list[Block]:
    """Make one factor unsigned, if that pays. Returns the new blocks that need a schedule.

    The factor that `instruction` repeats in all lanes is shifted into scratch. The other, which
    may be a constant, is shifted in registers by an instruction of its own.
    """
    if f"{instruction.name}.shifted" not in NAMES or nest.is_nested:
        return []
    sch, (repeated, laned) = machine.sch, (nest.operands[at] for at in instruction.operands[1:])
    # With a symbolic size, a call may have too few rows to pay for summing the weights.
    if _reuse(nest, laned) >= _AMPLE_REUSE and not nest.symbols:
        copy, *rest = sch.shift_operand(nest.block, repeated.name)
        finish_copy(machine, copy)
    elif _reuse(nest, repeated) >= _LEAST_REUSE:
        copy, *rest = sch.shift_operand(nest.block, laned.name)
        sch.compute_inline(copy)
    else:
        return []
    return rest
