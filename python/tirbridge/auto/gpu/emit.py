"""The one emitter for GPUs: turns a plan into public steps.

Inputs go from global memory to shared memory and on to registers, where the sums stay.
"""

import math
from collections.abc import Callable, Iterable, Sequence

from tirbridge.auto.axes import output_axis
from tirbridge.auto.gpu.device import VECTOR_BYTES, Gpu
from tirbridge.auto.gpu.fragments import lay_out, split_load, split_over_lanes
from tirbridge.auto.gpu.plan import Fetch, GpuPlan
from tirbridge.auto.gpu.planner import GpuPlanner
from tirbridge.auto.normalize import find_fillers, normalize
from tirbridge.intrinsics.cuda import LANES, TILE, name_of_load
from tirbridge.ir.dtypes import bytes_of
from tirbridge.layout.index import Index
from tirbridge.schedule.computation import Nest, Use
from tirbridge.schedule.handles import Block, Loop

_PACKING_THREADS = 128
Absorb = Callable[[list[Block]], Iterable[Nest]]
"""May inline other stages into the store, and into the loads that it is given. Lists those."""


def _swap(*at: Index) -> tuple[Index, ...]:
    return (*at[:-2], at[-1], at[-2])


class _GpuEmitter:
    def __init__(self, device: Gpu, planner: GpuPlanner, plan: GpuPlan) -> None:
        self._device, self._sch, self._plan = device, device.sch, plan
        self._nest, self._groups, self._block = planner.nest, planner.groups, planner.nest.block
        self._intrinsic = plan.instruction.intrinsic
        self._is_wgmma = plan.instruction.wgmma is not None
        tags = ("y", "z") if self._is_wgmma else ("z", "y") if self._intrinsic else ("y", "x")
        self._threads = {f"threadIdx.{tag}": plan.teams[at] for tag, at in zip(tags, plan.order)}
        if self._intrinsic:
            self._threads["threadIdx.x"] = LANES
        self._bindings: list[tuple[Loop, str]] = []

    def _store_packed(self, use: Use, operand: Fetch, own: Sequence[int]) -> None:
        """Make a constant the matrix that its tiles are cut from, with rows of whole loads."""
        groups = [own, self._groups[2]][:: -1 if operand.is_transposed else 1]
        fused = [[use.dimension_of(at) or 0 for at in group] for group in groups]

        def layout(*i: Index) -> list[Index]:
            results = [each for at, each in enumerate(i) if at not in fused[0] + fused[1]]
            for first, *rest in fused:
                results.append(i[first])
                for at in rest:
                    results[-1] = results[-1] * use.shape[at] + i[at]
            if self._nest.count(groups[1]) % operand.unit:
                results[-1:] = divmod(results[-1], operand.unit)
            return results

        self._sch.transform_layout(self._block, use.name, layout, 0)

    def _split_side(self, loop: Loop, side: int) -> list[Loop]:
        """Into loops over blocks, turns, teams, a team's instructions and an instruction's steps.

        Threads take turns, so that neighbours read neighbouring vectors of a tile, or rows of it
        that start in different banks. A warp's sums lie together.
        """
        plan, sch = self._plan, self._sch
        each, teams = plan.team[side], plan.teams[side]
        if self._intrinsic:
            own = plan.instruction.shape[side]
            return sch.split(loop, [None, teams, each // own, own])
        is_single = side == plan.order[-1] and not plan.operands[side].is_transposed
        width = 1 if is_single else min(each, 4)
        return sch.split(loop, [None, each // width, teams, width])

    def _tile(self) -> tuple[list[Loop], Loop, list[Loop]]:
        """Returns the loops over blocks, the last over teams, and those over the depth."""
        sch, plan = self._sch, self._plan
        kinds = [each.kind for each in sch.get(self._block).iterators]
        *outer, m, n, k = sch.get_loops(self._block)[-len(kinds) :]
        batch = [loop for loop, kind in zip(outer, kinds) if kind != "reduce"]
        summed = [loop for loop in outer if loop not in batch]
        blocks, *levels = zip(*(self._split_side((m, n)[side], side) for side in plan.order))
        step = plan.instruction.shape[2]
        k0, k1, *k2 = sch.split(k, [None, plan.block[2] // step, step][: 2 + (step > 1)])
        turns = () if self._intrinsic else levels.pop(0)
        teams, *inner = levels
        inside = [loop for level in inner for loop in level]
        sch.reorder(*batch, *blocks, *turns, *teams, *summed, k0, k1, *inside, *k2)
        for loop in (k1, *(() if self._intrinsic else inside)):
            self._device.unroll(loop)
        self._bindings += [*zip(turns, ("vthread.y", "vthread.x")), *zip(teams, self._threads)]
        return [*batch, *blocks], teams[-1], [*summed, k0, k1]

    def _copy_sums(self, copy: Block) -> None:
        """Each thread takes its own, in straight-line code that keeps them in registers."""
        sch = self._sch
        if self._intrinsic:
            lanes, pair = split_over_lanes(sch, *sch.get_loops(copy)[-2:])
            self._bindings.append((lanes, "threadIdx.x"))
            sch.vectorize(pair)
            return
        nest = self._device.read(copy)
        for at, axis in enumerate(nest.axes):
            if at == output_axis(nest) == len(nest.axes) - 1 and nest.outputs[0].stride(at) == 1:
                sch.vectorize(axis.loop)
            else:
                self._device.unroll(axis.loop)

    def _stage_results(self, store: Block, task: Loop) -> Block | None:
        """Have `store` fill a tile in shared memory. Returns the copy that empties it."""
        sch, nest = self._sch, self._device.read(store)
        (output,), columns = nest.outputs, self._plan.block[1]
        is_updated = output.name in sch.get(store).reads
        if not self._plan.staged or is_updated or output.stride(len(nest.axes) - 1) != 1:
            return None
        copy = sch.reindex(store, ("write", 0))
        sch.set_scope(store, 0, "shared")
        sch.reverse_compute_at(store, task, preserve_unit_loops=True)
        i, j = sch.get_loops(store)[-2:]
        warp, rows = sch.split(i, [self._plan.teams[0], TILE])
        part, _ = sch.split(j, [None, math.gcd(columns, self._plan.staged // output.width)])
        sch.reorder(part, warp, rows)
        sch.reverse_compute_at(copy, part, preserve_unit_loops=True)
        self._bindings.append((warp, "threadIdx.y"))
        return copy

    def _tensorize(self, intrinsic: str, fragments: list[Block]) -> Block:
        sch, loads = self._sch, []
        for name, operand, copy in zip("ab", self._plan.operands, fragments):
            loop = split_load(sch, copy, name, operand.is_transposed)
            loads.append((loop, name_of_load(name, operand.is_transposed, operand.dtype)))
        lay_out(sch, self._block, "c")
        # Each later step checks the tensorized blocks again, so they come last.
        tile = sch.blockize(sch.get_loops(self._block)[-3])
        for loop, name in loads:
            sch.tensorize(loop, name)
        sch.tensorize(tile, intrinsic)
        return tile

    def run(self, absorb: Absorb) -> tuple[Block, tuple[Nest, ...]]:
        device, sch, plan, block = self._device, self._sch, self._plan, self._block
        for use, operand, own in zip(self._nest.operands[1:], plan.operands, self._groups):
            if operand.source == "stored packed":
                self._store_packed(use, operand, own)
        matmul = normalize(device, block, plan.block)
        given, fillers = {use.name for use in self._nest.others}, find_fillers(sch, block)
        # What the init reads, such as a bias, may have been padded too.
        for name in sorted({use.name for use in device.read(block).others} & {*fillers} - given):
            pad = device.read(fillers[name])
            device.bind_threads(pad.loops(pad.spatial), _PACKING_THREADS)
        fetches = []
        for operand, load, name in zip(plan.operands, matmul.loads, matmul.buffers):
            if operand.is_transposed:
                # A tile lies in shared memory as it does in global memory, so it is a plain copy.
                sch.transform_layout(load, ("write", 0), _swap)
                sch.transform_block_layout(load, _swap)
            if operand.source == "packed by a kernel":
                fetches.append(sch.cache_read(block, name, "shared"))
            else:
                sch.set_scope(load, 0, "shared")
                fetches.append(load)
        sch.set_scope(block, 0, "warp" if self._intrinsic else "local")
        staged = fetches if self._intrinsic else []
        absorbed = tuple(absorb([load for load in matmul.loads if load not in staged]))
        loaded = [] if self._is_wgmma else staged
        fragments = [sch.cache_read(block, sch.get(each).writes[0], "warp") for each in loaded]

        grid, team, depth = self._tile()
        if not (drain := self._stage_results(matmul.store, grid[-1])):
            sch.reverse_compute_at(matmul.store, team, preserve_unit_loops=True)
        for copy in fragments:
            sch.compute_at(copy, depth[-1], preserve_unit_loops=True)
        if matmul.start:
            sch.compute_at(matmul.start, team, preserve_unit_loops=True)
        start = matmul.start or sch.decompose_reduction(block, depth[0])
        for copy in (start, matmul.store):
            self._copy_sums(copy)
        # Each step in a kernel checks it for races, so loops are bound as late as they can be.
        for loop, tag in self._bindings:
            sch.bind(loop, tag)
        for copy in fetches:
            sch.compute_at(copy, depth[-2], preserve_unit_loops=True)
        # After the moves, which would turn the test of a ragged split into one of each element.
        if self._is_wgmma:
            device.bind_persistent(grid, plan.cluster)
        else:
            device.bind_tiles(grid)
        if drain:
            unit = VECTOR_BYTES // device.read(drain).outputs[0].width
            device.share(sch.get_loops(drain)[-2:], self._threads, unit)
        for copy in filter(None, (*fetches, drain)) if self._is_wgmma else ():
            sch.annotate(copy, "tensor_copy", True)
        for operand, load, fetch in zip(plan.operands, matmul.loads, fetches):
            if not (self._intrinsic or operand.is_transposed):
                gap = VECTOR_BYTES // bytes_of(operand.dtype)
                sch.storage_align(fetch, 0, -2, 2 * gap, gap)
            device.share(sch.get_loops(fetch)[-2:], self._threads, operand.unit)
            if load != fetch:
                loops = sch.get_loops(load)[-len(sch.get(load).iterators) :]
                device.bind_threads(loops, _PACKING_THREADS, operand.unit)
        if plan.stages > 1:
            sch.annotate(depth[-2], "software_pipeline_stage", [0, 0, plan.stages - 1])
        return self._tensorize(self._intrinsic, fragments) if self._intrinsic else block, absorbed


def emit(
    device: Gpu, planner: GpuPlanner, plan: GpuPlan, absorb: Absorb
) -> tuple[Block, tuple[Nest, ...]]:
    """Returns the block of the instruction, and the stages that were absorbed."""
    return _GpuEmitter(device, planner, plan).run(absorb)
