"""Chooses the iterators that an instruction takes over, and prepares a block for it on a CPU."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, product

from tirbridge.schedule.handles import Block
from tirbridge.schedule.intrinsic_matching import MismatchError
from tirbridge.schedule.schedule import Schedule
from tirbridge.target.target import Target
from tirbridge.tensorize.contraction import Contraction, pair_operands, read_block
from tirbridge.tensorize.instruction import IntrinsicInfo
from tirbridge.tensorize.normalize import (
    find_fillers,
    fuse_groups,
    fusible,
    require_group,
    separate_groups,
    stage,
)
from tirbridge.tensorize.packing import OperandTile, finish_copy, pack
from tirbridge.tensorize.tiling import tile_for_cpu

_MOST_CHOICES = 256


@dataclass(frozen=True)
class _Candidate:
    instruction: IntrinsicInfo
    operands: tuple[int, ...]
    """The block's operand for each of the description's."""
    groups: tuple[tuple[int, ...], ...]
    """The block's iterators for each loop of the description."""

    @property
    def tiles(self) -> dict[int, int]:
        return {g[-1]: axis.size for g, axis in zip(self.groups, self.instruction.desc.axes)}

    @property
    def windows(self) -> dict[int, OperandTile]:
        """By operand of the block, the largest first."""
        parts = zip(self.operands, self.instruction.desc.operands, self.instruction.strides)
        ordered = sorted(parts, key=lambda part: -part[1].size)
        return {at: OperandTile(wanted, strides, self.tiles) for at, wanted, strides in ordered}

    def cost(self, found: Contraction) -> float:
        """Roughly the cycles, at one for an instruction and one for each element copied."""
        work = float(math.prod(axis.size for axis in found.axes))
        changed: set[int] = set()
        for group, loop in zip(self.groups, self.instruction.desc.axes):
            size = math.prod(found.axes[at].size for at in group)
            size -= any(found.axes[at].extent is None for at in group)
            work *= -(-size // loop.size) / size
            if group[1:] or size % loop.size:
                changed.update(group)
        for at, window in self.windows.items():
            operand = found.operands[at]
            if changed & operand.axes or not window.fits(found, operand):
                is_kept = not any(group[1:] for group in self.groups) and window.find_axes(operand)
                unfolded = math.prod(found.axes[n].size for n in operand.axes)
                work += min(operand.size, unfolded) if is_kept else unfolded
        return work


def _plans(
    instruction: IntrinsicInfo, found: Contraction, operands: Sequence[int]
) -> Iterator[_Candidate]:
    """A matrix instruction takes whole groups, fused. A dot product may take one iterator of a
    group instead, which saves unfolding the input of a convolution.
    """
    desc = instruction.desc
    roles = [desc.role(at) for at in range(len(desc.axes))]
    groups = [
        require_group(found, (kind, frozenset(operands[at] for at in users)))
        for kind, users in roles
    ]
    is_matrix = sum(kind == "spatial" for kind, _ in {*roles}) > 1
    can_fuse = len({*roles}) == len(roles) and all(axis.is_free for axis in found.axes)
    options = []
    for group in groups:
        whole = [tuple(fusible(found, group))] if can_fuse else []
        options.append(whole if whole and is_matrix else [*((at,) for at in group[::-1]), *whole])
    for choice in islice(product(*options), _MOST_CHOICES):
        if len({*choice}) == len(choice):
            yield _Candidate(instruction, tuple(operands), choice)


def _choose(instruction: IntrinsicInfo, found: Contraction) -> _Candidate:
    plans: list[_Candidate] = []
    reasons = []
    for operands in pair_operands(instruction.desc, found):
        try:
            plans += _plans(instruction, found, operands)
        except MismatchError as reason:
            reasons.append(reason)
    if not plans:
        raise reasons[0] if reasons else MismatchError("it has too few iterators")
    return min(plans, key=lambda plan: plan.cost(found))


def tensorize_on_cpu(
    sch: Schedule, block: Block, instruction: IntrinsicInfo, target: Target
) -> Block:
    """Raises MismatchError or ScheduleError, perhaps after some steps."""
    found = separate_groups(sch, block)
    plan = _choose(instruction, found)
    if any(group[1:] for group in plan.groups):
        found = fuse_groups(sch, block, plan.groups)
        last = range(len(found.axes))[-len(plan.groups) :]
        plan = _Candidate(instruction, plan.operands, tuple((at,) for at in last))
    _stage_operands(sch, block, found, plan)
    loops = tile_for_cpu(sch, block, plan.tiles, instruction.registers(target))
    return sch.tensorize(loops[0] if loops else block, instruction.name)


def _stage_operands(sch: Schedule, block: Block, found: Contraction, plan: _Candidate) -> None:
    """Give the output scratch, and likewise each input that cannot be used where it lies."""
    windows, original = plan.windows, {each.name for each in found.operands}
    sources = found.operands
    reindexed = {0} | {
        at
        for at, window in windows.items()
        if not window.fits(found, found.operands[at])
        and (
            window.find_axes(found.operands[at]) is None or found.operands[at].subscript is not None
        )
    }
    stage(sch, block, reindexed, [plan.tiles.get(at, 1) for at in range(len(found.axes))])
    for at, window in windows.items():
        found = read_block(sch, block)
        operand, scope = found.operands[at], window.wanted.scope
        if at == 0 and any(axis.kind == "reduce" for axis in plan.instruction.desc.axes):
            scope = "local"
        if operand.name in original:
            if window.fits(found, operand) and operand.scope == scope:
                continue
            sch.cache_read(block, operand.name, scope)
            found = read_block(sch, block)
            operand = found.operands[at]
        copy = find_fillers(sch, block)[operand.name] if at else None
        if not window.fits(found, operand):
            pack(sch, block, at, window, copy, sources[at])
        elif copy:
            finish_copy(sch, copy, operand, len(operand.shape))
        if operand.scope != scope:
            sch.set_scope(block, operand.name, scope)
