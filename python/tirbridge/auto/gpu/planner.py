"""The one planner for GPUs: lists the plans for a contraction, and picks by the cost model."""

import math
from collections.abc import Iterator, Sequence
from itertools import product

from tirbridge.auto.gpu.cost import GpuCostModel
from tirbridge.auto.gpu.device import VECTOR_BYTES, Gpu
from tirbridge.auto.gpu.plan import Fetch, GpuInstruction, GpuPlan
from tirbridge.auto.normalize import COLUMNS, DEPTH, ROWS, fusible
from tirbridge.auto.protocol import DeclinedError
from tirbridge.intrinsics.cuda import LANES, TILE
from tirbridge.layout.algebra import variable
from tirbridge.schedule.computation import Nest, Use
from tirbridge.tensorize.instruction import IntrinsicInfo
from tirbridge.tensorize.matching import require_group

# For a team of so many lanes: each side of a block's tile with that of a team's, and the depths.
_SIDES = {1: {128: 8, 64: 4, 32: 4, 16: 2, 8: 1}, LANES: {128: 64, 64: 32, 32: 16, 16: 16}}
_DEPTHS = {1: (16, 8), LANES: (64, 32, 16)}
_STAGES, _OFFERED = 3, 24
_LARGE = 2048
"""What a side counts as, if it depends on a size that the caller has said nothing about."""


def warp_instruction(intrinsic: IntrinsicInfo) -> GpuInstruction:
    if [operand.scope for operand in intrinsic.desc.operands] != ["warp"] * 3:
        raise DeclinedError("its instruction must multiply fragments of a warp, on a GPU")
    return GpuInstruction((TILE, TILE, TILE), LANES, intrinsic.name)


def _runs_along(use: Use, axis: int) -> bool:
    return axis in use.axes and axis not in use.axes_in(slice(-1))


class GpuPlanner:
    def __init__(self, device: Gpu, nest: Nest) -> None:
        if nest.obstacle or len(nest.operands) != 3:
            raise DeclinedError(nest.obstacle or "it is not a product of two operands")
        if max(use.width for use in nest.operands) > VECTOR_BYTES:
            raise DeclinedError(f"its elements have more than {VECTOR_BYTES} bytes")
        self._device, self.nest = device, nest
        self.groups = [fusible(nest, require_group(nest, role)) for role in (ROWS, COLUMNS, DEPTH)]
        sizes = [nest.count(group) for group in self.groups]
        batch = nest.count(nest.spatial) // (sizes[0] * sizes[1])
        sizes[2] = nest.count(nest.reduced)
        for at, (first, *_) in enumerate(self.groups):
            if not (device.knows(nest) or nest.axes[first].is_constant):
                sizes[at] = max(sizes[at], _LARGE)
        self.model = GpuCostModel(device.target, batch, tuple(sizes), nest.outputs[0].width)

    def _unit(self, use: Use, group: Sequence[int]) -> int:
        """How many steps of the fused `group` are one aligned load."""
        run, terms = 1, dict(use.address.terms)
        for at in reversed(group):
            if not (
                use.stride(at) == run and use.is_plain_in(at) and self.nest.axes[at].is_constant
            ):
                break
            run *= self.nest.axes[at].size
            del terms[variable(at)]
        known = math.prod(use.shape[max(use.symbolic) + 1 :]) if use.symbolic else 0
        most = min(VECTOR_BYTES // use.width, 8) if use.is_dense else 1
        return math.gcd(most, run, known, use.address.constant, *terms.values())

    def _operand(self, instruction: GpuInstruction, side: int) -> Fetch:
        use, own, depth = self.nest.operands[side + 1], self.groups[side], self.groups[2]
        units = self._unit(use, depth), self._unit(use, own)
        is_transposed = (units[1], _runs_along(use, own[-1])) > (units[0], False)
        unit, whole = units[is_transposed], min(VECTOR_BYTES // use.width, 8)
        if unit < whole and self._can_store(use):
            # Rows of whole loads, if either side gives those. Or else the rows are padded.
            fits = [self.nest.count(group) % whole == 0 for group in (depth, own)]
            if any(fits) or instruction.intrinsic:
                is_transposed = fits[1] and not fits[0]
                return Fetch(use.name, use.dtype, is_transposed, whole, "stored packed")
        if unit < whole and instruction.intrinsic:
            return Fetch(use.name, use.dtype, is_transposed, whole, "packed by a kernel")
        return Fetch(use.name, use.dtype, is_transposed, unit, "read in place")

    def _can_store(self, use: Use) -> bool:
        """Whether it is a constant whose axes are the block's, so that they can be fused alike."""
        return (
            use.name in self._device.constants
            and use.is_dense
            and use.subscript is None
            and not use.symbolic
            and all(
                (dimension := use.dimension_of(at)) is not None
                and (
                    self.nest.axes[at].is_constant
                    and use.shape[dimension] == self.nest.axes[at].size
                )
                for at in use.axes
            )
        )

    def plans(self, instruction: GpuInstruction, is_all: bool = False) -> Iterator[GpuPlan]:
        """Those that fit. `is_all` adds other depths of the pipeline, for a search."""
        operands = self._operand(instruction, 0), self._operand(instruction, 1)
        is_turned = _runs_along(self.nest.operands[0], self.groups[0][-1])
        order = (1, 0) if is_turned and not instruction.intrinsic else (0, 1)
        sides = _SIDES[instruction.lanes]
        # A thread's sums of 8 bytes take two registers each.
        usable = [n for n in sides if instruction.intrinsic or sides[n] * self.model.width <= 32]
        for rows, columns, depth in product(usable, usable, _DEPTHS[instruction.lanes]):
            # Only a pipeline's copies bypass the registers, which fragments fill.
            least = 2 if instruction.intrinsic else 1
            most = max(min(_STAGES + is_all, -(-self.model.sizes[2] // depth)), least)
            for stages in range(most, least - 1, -1):
                team = sides[rows], sides[columns]
                plan = GpuPlan(instruction, (rows, columns, depth), team, stages, operands, order)
                if self.model.occupancy(plan):
                    yield plan
                    if not is_all:
                        break

    def choices(self, instructions: Sequence[GpuInstruction]) -> list[GpuPlan]:
        """The plan to take, then the best for each instruction, in case that a step is refused."""
        choices = self._device.choices
        bests = [min(self.plans(each), key=self.model.cycles) for each in instructions]
        others = (plan for each in instructions for plan in self.plans(each, choices.is_searching))
        offered = sorted(others, key=self.model.cycles)[:_OFFERED] if choices.is_searching else []
        first = choices.pick(f"{self.nest.name} plan", [bests[0], *offered, *bests[1:]])
        return list(dict.fromkeys([first, *bests]))
