"""The one planner for GPUs: lists the plans for a contraction, and picks by the cost model."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice, product

from tirbridge.auto.gpu.cost import GpuCostModel
from tirbridge.auto.gpu.device import VECTOR_BYTES, Gpu
from tirbridge.auto.gpu.plan import MULTIPLY_ADD, Fetch, GpuInstruction, GpuPlan
from tirbridge.auto.normalize import COLUMNS, DEPTH, ROWS, fusible
from tirbridge.auto.protocol import DeclinedError
from tirbridge.intrinsics.cuda import LANES, TILE
from tirbridge.intrinsics.hopper import STEP_BYTES, WARPS, Wgmma
from tirbridge.ir.dtypes import PTX_TYPES, bytes_of
from tirbridge.layout.algebra import variable
from tirbridge.schedule.computation import Nest, Use
from tirbridge.tensorize.instruction import IntrinsicInfo, read_instruction
from tirbridge.tensorize.matching import pair_operands, require_group

# For a team of so many lanes: each side of a block's tile with that of a team's, and the depths.
_SIDES = {1: {128: 8, 64: 4, 32: 4, 16: 2, 8: 1}, LANES: {128: 64, 64: 32, 32: 16, 16: 16}}
_DEPTHS = {1: (16, 8), LANES: (64, 32, 16)}
_STAGES, _OFFERED = 3, 24
# For `wgmma`: the columns, the bytes of the depth, the most stages, and the bytes of results.
_WIDTHS, _DEPTH_BYTES, _RING, _STAGED = (256, 192, 128, 64, 32, 16), (128, 64, 32), 6, 256
_LARGE = 2048
"""What a side counts as, if it depends on a size that the caller has said nothing about."""


def warp_instruction(intrinsic: IntrinsicInfo) -> GpuInstruction:
    if entry := Wgmma.parse(intrinsic.name):
        if entry.a == "warp" or entry.has_init:
            raise DeclinedError("its instruction has `.a_warp` or `.init`, which need `tensorize`")
        return GpuInstruction((TILE, entry.columns, entry.depth), LANES, intrinsic.name)
    if [operand.scope for operand in intrinsic.desc.operands] != ["warp"] * 3:
        raise DeclinedError("its instruction must multiply fragments of a warp, on a GPU")
    return GpuInstruction((TILE, TILE, TILE), LANES, intrinsic.name)


def find_wgmma(device: Gpu, nest: Nest) -> Wgmma | None:
    """The smallest entry that has the block's formula, if the target has any."""
    if not device.target._offers("sm_90a") or nest.obstacle or len(nest.operands) != 3:
        return None
    _, a, b = nest.operands
    if {a.dtype, b.dtype} - PTX_TYPES.keys() or (a.width == 4 and not device.allows_tf32(nest)):
        return None
    entry = Wgmma.parse(Wgmma((a.dtype, b.dtype), TILE, STEP_BYTES // a.width).name)
    return entry if entry and pair_operands(read_instruction(entry.name).desc, nest) else None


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

    def _unit(self, use: Use, group: Sequence[int], most: int = 8) -> int:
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
        most = min(VECTOR_BYTES // use.width, most) if use.is_dense else 1
        return math.gcd(most, run, known, use.address.constant, *terms.values())

    def _operand(self, instruction: GpuInstruction, side: int) -> Fetch:
        use, own, depth = self.nest.operands[side + 1], self.groups[side], self.groups[2]
        units = self._unit(use, depth), self._unit(use, own)
        is_transposed = (units[1], _runs_along(use, own[-1])) > (units[0], False)
        unit, whole = units[is_transposed], min(VECTOR_BYTES // use.width, 8)
        if entry := instruction.wgmma:
            return self._box_operand(use, side, bool((entry.a, entry.is_b_transposed)[side]))
        if unit < whole and self._can_store(use):
            # Rows of whole loads, if either side gives those. Or else the rows are padded.
            fits = [self.nest.count(group) % whole == 0 for group in (depth, own)]
            if any(fits) or instruction.intrinsic:
                is_transposed = fits[1] and not fits[0]
                return Fetch(use.name, use.dtype, is_transposed, whole, "stored packed")
        if unit < whole and instruction.intrinsic:
            return Fetch(use.name, use.dtype, is_transposed, whole, "packed by a kernel")
        return Fetch(use.name, use.dtype, is_transposed, unit, "read in place")

    def _box_operand(self, use: Use, side: int, is_transposed: bool) -> Fetch:
        """The copy engine, or else `cp.async`, needs rows of whole loads in this direction."""
        along, whole = self.groups[side if is_transposed else 2], VECTOR_BYTES // use.width
        fetch = partial(Fetch, use.name, use.dtype, is_transposed, whole)
        # Whether the rows of such a matrix are aligned shows at the call.
        is_open = (
            (bool(use.symbolic) or not use.is_dense)
            and all(len(self.groups[at]) == 1 for at in (side, 2))
            and use.dimension_of(along[0]) == len(use.shape) - 1
            and (len(use.shape) - 1 in use.symbolic or use.shape[-1] % whole == 0)
        )
        if self._unit(use, along, whole) == whole or is_open:
            return fetch("read in place")
        return fetch("stored packed" if self._can_store(use) else "packed by a kernel")

    def wgmmas(self, family: Wgmma) -> list[GpuInstruction]:
        """Those on the types of `family` that read the operands as they lie."""
        width, (_, columns, depth) = bytes_of(family.dtypes[0]), self.model.sizes
        a, b = (width == 2 and self._operand(MULTIPLY_ADD, at).is_transposed for at in (0, 1))
        entries = (
            Wgmma(family.dtypes, n, size // width, "trans" * a, b)
            for n in _WIDTHS
            for size in _DEPTH_BYTES
            if (n < 2 * columns or n == TILE) and (size < 2 * depth * width or size == STEP_BYTES)
        )
        return [GpuInstruction((TILE, e.columns, e.depth), LANES, e.name) for e in entries]

    def _warpgroup_plans(self, instruction: GpuInstruction, is_all: bool) -> Iterator[GpuPlan]:
        operands = self._operand(instruction, 0), self._operand(instruction, 1)
        (_, columns, depth), sizes = instruction.shape, self.model.sizes
        is_fixed = all(self.nest.axes[at].is_constant for at in self.groups[0])
        for groups, cluster in product((2, 1), (2, 1)):
            rows = groups * WARPS * TILE
            if groups > 1 and sizes[0] <= rows // 2:
                continue
            if cluster > 1 and not (is_fixed and -(-sizes[0] // rows) % cluster == 0):
                continue
            block, team = (rows, columns, depth), (TILE, columns)
            fitting = (
                GpuPlan(instruction, block, team, stages, operands, (0, 1), _STAGED, cluster)
                for stages in range(min(_RING, -(-sizes[2] // depth) + 1), 1, -1)
            )
            yield from islice(filter(self.model.occupancy, fitting), 1 + is_all)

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
        if instruction.wgmma:
            yield from self._warpgroup_plans(instruction, is_all)
            return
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

    def choices(self, families: Sequence[Sequence[GpuInstruction]]) -> list[GpuPlan]:
        """The plan to take, then the best for each family, in case that a step is refused."""
        choices = self._device.choices
        listed = ([plan for each in family for plan in self.plans(each)] for family in families)
        if not (bests := [min(plans, key=self.model.cycles) for plans in listed if plans]):
            raise DeclinedError("its tiles do not fit in a multiprocessor")
        instructions = (each for family in families for each in family)
        others = (plan for each in instructions for plan in self.plans(each, choices.is_searching))
        offered = sorted(others, key=self.model.cycles)[:_OFFERED] if choices.is_searching else []
        first = choices.pick(f"{self.nest.name} plan", [bests[0], *offered, *bests[1:]])
        return list(dict.fromkeys([first, *bests]))
