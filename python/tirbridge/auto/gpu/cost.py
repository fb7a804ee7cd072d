"""The one cost model for GPUs: the cycles that the busiest multiprocessor spends on a plan.

It ranks plans by the hardware's rates. It has not been fitted to timings.
"""

import math
from dataclasses import dataclass

from tirbridge.auto.gpu.device import VECTOR_BYTES
from tirbridge.auto.gpu.plan import GpuPlan
from tirbridge.intrinsics.hopper import WARPS
from tirbridge.ir.dtypes import bytes_of
from tirbridge.target.target import Target

# The same on every architecture: for a multiprocessor, and for a thread.
_REGISTERS, _SCHEDULERS, _MOST_BLOCKS, _MOST_REGISTERS = 1 << 16, 4, 16, 255
_ADDRESS_REGISTERS = 32
# What a producer warpgroup leaves for each thread of two others.
_MOST_GIVEN_REGISTERS = 232
# Bytes in each cycle: from shared memory, and a multiprocessor's part of the L2 cache's.
_SHARED_RATE, _GLOBAL_RATE = 128, 40
# A shorter row of a tile takes as long to fetch as one of this many bytes.
_SHORTEST_ROW = 64
# Cycles: for a load from global memory to arrive, and for a barrier.
_LATENCY, _BARRIER = 600, 40
# The part of the other units' time that the busiest one does not hide.
_EXPOSED = 0.5
# The weight of all blocks' work, which tells apart plans that leave multiprocessors idle.
_THRIFT = 0.25
# For `wgmma`: the bytes of an input that a multiprocessor multiplies in a cycle, and the cycles
# from the end of one group to the start of the next, which a second warpgroup fills.
_WGMMA_RATE, _TURNAROUND = 4096, 80
# The bytes of the mbarriers.
_RING_BYTES = 512


@dataclass(frozen=True)
class GpuCostModel:
    target: Target
    batch: int
    sizes: tuple[int, ...]
    """The rows, the columns and the depth."""
    width: int
    """The bytes of a sum."""

    def _bytes(self, plan: GpuPlan, sides: tuple[int, ...]) -> int:
        """Of both inputs, for one step of the depth."""
        return sum(side * bytes_of(each.dtype) for side, each in zip(sides, plan.operands))

    def shared_bytes(self, plan: GpuPlan) -> int:
        # Fragments are swizzled, but threads need a gap after each row to avoid bank conflicts.
        gaps = 0 if plan.instruction.intrinsic else VECTOR_BYTES * sum(plan.block[:2])
        staged = min(plan.staged, plan.block[1] * self.width) * plan.block[0]
        extra = staged + _RING_BYTES if plan.instruction.wgmma else 0
        return (self._bytes(plan, plan.block) * plan.block[2] + gaps) * plan.stages + extra

    def registers(self, plan: GpuPlan) -> int:
        """Of a thread: its sums, and the inputs of this instruction and of the next."""
        sums = math.prod(plan.team) * self.width
        inputs = 2 * self._bytes(plan, plan.team) * plan.instruction.shape[2]
        if entry := plan.instruction.wgmma:
            inputs = (sums + sums // 4) * entry.is_promoted
        return (sums + inputs) // (4 * plan.instruction.lanes) + _ADDRESS_REGISTERS

    def occupancy(self, plan: GpuPlan) -> int:
        """The blocks that a multiprocessor holds at once. It is 0 if the plan would not fit."""
        registers = self.registers(plan)
        most = _MOST_GIVEN_REGISTERS if plan.instruction.wgmma else _MOST_REGISTERS
        return (registers <= most) * min(
            _MOST_BLOCKS,
            self.target._chip.threads // plan.threads,
            _REGISTERS // (registers * plan.threads),
            self.target.max_shared_memory_per_block // self.shared_bytes(plan),
        )

    def _fetching(self, plan: GpuPlan) -> float:
        """For a pair of tiles to come from global memory."""
        total = 0
        for side, operand in zip(plan.block, plan.operands):
            count, row = (plan.block[2], side) if operand.is_transposed else (side, plan.block[2])
            total += count * max(row * bytes_of(operand.dtype), _SHORTEST_ROW)
        return total / _GLOBAL_RATE

    def _step(self, plan: GpuPlan) -> float:
        """For one block to get through one pair of tiles, padding included."""
        chip, depth = self.target._chip, plan.block[2]
        fetched = self._bytes(plan, plan.block) * depth
        read = self._bytes(plan, plan.team) * depth * math.prod(plan.teams)
        # The threads of a warp that read one address are served together.
        rate, read = (chip.tensor, read) if plan.instruction.intrinsic else (chip.fma, read // 2)
        units = math.prod(plan.block) / rate, (fetched + read) / _SHARED_RATE, self._fetching(plan)
        return max(units) + _EXPOSED * (sum(units) - max(units)) + _BARRIER

    def _warpgroup_step(self, plan: GpuPlan) -> float:
        """The copies run beside the products, so only the slowest unit counts."""
        (rows, columns, depth), width = plan.block, bytes_of(plan.operands[0].dtype)
        groups, row = plan.teams[0] // WARPS, depth * width
        busy = max(
            rows * columns * row / _WGMMA_RATE,
            ((groups + 1) * columns + 2 * rows) * row / _SHARED_RATE / 2,
            (rows + columns / plan.cluster) * max(row, _SHORTEST_ROW) / _GLOBAL_RATE,
            _LATENCY / (plan.stages - 1),
        )
        return busy + _TURNAROUND / groups**2

    def cycles(self, plan: GpuPlan) -> float:
        rows, columns, steps = (-(-size // tile) for size, tile in zip(self.sizes, plan.block))
        share = self.batch * rows * columns / self.target._chip.multiprocessors
        if plan.instruction.wgmma:
            # A persistent grid loads its next tile while it stores the last.
            stores = math.prod(plan.block[:2]) * self.width / _SHARED_RATE + _LATENCY
            tile = steps * self._warpgroup_step(plan) + stores
            return _LATENCY * plan.cluster + (math.ceil(share) + _THRIFT * share) * tile
        # The chips of an architecture differ in size, so the last wave counts as half empty.
        blocks = share + 0.5 if share > 1 else 1
        resident = min(blocks, self.occupancy(plan))
        warps = resident * plan.threads / self.target.thread_warp_size
        busy = resident * self._step(plan) * max(_SCHEDULERS / warps, 1)
        step = busy + _LATENCY if plan.stages == 1 else max(busy, _LATENCY / (plan.stages - 1))
        # Nothing is computed until the first tiles have come.
        start = _LATENCY + self._fetching(plan)
        stores = math.prod(plan.block[:2]) * self.width / _GLOBAL_RATE
        work = _THRIFT * share * steps * self._step(plan)
        return blocks / resident * (start + steps * step) + blocks * stores + work
