"""Launching a kernel."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from mlir import ir

from tirbridge.ir.ops import Role, look_up, may_write_operand
from tirbridge.ir.structure import body_of, collect, is_buffer, name_of
from tirbridge.simulate.closures import refuse
from tirbridge.simulate.gpu import (
    accesses,
    addresses,
    arithmetic,
    barriers,
    collectives,
    control,
    foreign,
    mbarriers,
    tensor_cores,
    tma,
    vectors,
    views,
    warps,
    wgmma,
)
from tirbridge.simulate.gpu.clusters import WARPGROUP, Cluster, cluster_of
from tirbridge.simulate.gpu.code import DeviceFunction
from tirbridge.simulate.gpu.races import ClockedShadow, Shadow
from tirbridge.simulate.gpu.tasks import Task, interleave, run_to_end
from tirbridge.simulate.gpu.threads import MOST_BLOCKS, MOST_LANES, Batch, Launch, Threads
from tirbridge.simulate.gpu.values import Array, numpy_type, uniform
from tirbridge.target.hardware import gpu_limits

_ASYNCHRONOUS = (barriers, mbarriers, tma, wgmma)
_FAMILIES = (
    *_ASYNCHRONOUS,
    addresses,
    accesses,
    arithmetic,
    collectives,
    control,
    foreign,
    tensor_cores,
    vectors,
    views,
    warps,
)
_RULES = {name: rule for family in _FAMILIES for name, rule in family.RULES.items()}
# With any of these ops, the warpgroups of a kernel run apart, one cluster at a time.
_RUN_APART = {"nvvm.mapa", *(name for family in _ASYNCHRONOUS for name in family.RULES)}

_MOST_STATIC_BYTES, _MOST_CLUSTER_BLOCKS = 48 * 1024, 8
# A batch holds about this many registers and cells, over all its threads.
_BATCH_CAPACITY = 2**23

_READERS = ("gpu.dealloc", "memref.extract_aligned_pointer_as_index", tma.LOAD)


def kernel_of(launch: ir.OpView) -> ir.OpView:
    found = launch.operation
    while found.name != "builtin.module":
        found = found.parent
    for name in launch.attributes["kernel"].value:
        found = ir.SymbolTable(found.operation)[name]
    if name_of(found) != "gpu.func":
        refuse(launch, f"the simulator cannot launch a `{name_of(found)}`")
    return found


def may_write(buffer: ir.Value) -> bool:
    """Follows `buffer` through views and tensor maps, and into the kernels that are given it."""

    def writes(op: ir.OpView, operand: int) -> bool:
        name = name_of(op)
        if name == "gpu.launch_func":
            kernel = kernel_of(op)
            first = len(op.operands) - len(kernel.attributes["function_type"].value.inputs)
            return may_write(body_of(kernel).arguments[operand - first])
        if name == "nvgpu.device_async_copy":
            return operand == 0
        if look_up(name).role is Role.VIEW or name == "tir.tensor_map":
            return operand == 0 and may_write(op.results[0])
        return name not in _READERS and may_write_operand(name, operand)

    return any(writes(use.owner.opview, use.operand_number) for use in buffer.uses)


def _is_memory(parameter: ir.Value) -> bool:
    """A buffer, or a tensor map."""
    return is_buffer(parameter) or str(parameter.type) == "!llvm.ptr"


class DeviceKernel:
    """A `gpu.func`, ready to run."""

    def __init__(self, function: ir.OpView) -> None:
        self._function, self._code = (
            function,
            DeviceFunction(function, _RULES, arithmetic.elementwise),
        )
        attributes, values = function.attributes, list(body_of(function).arguments)
        count = len(attributes["function_type"].value.inputs)
        shared = attributes.get("workgroup_attributions")
        end = count + (0 if shared is None else shared.value)
        self._parameters = values[:count]
        self.writes = [_is_memory(value) and may_write(value) for value in self._parameters]
        """For each parameter, whether the kernel may write it."""
        self._has_copies = bool(collect(function, "nvgpu.device_async_copy"))
        """With those, even one thread can race."""
        self._cluster = tuple(attributes.get("nvvm.cluster_dim") or (1, 1, 1))
        self._runs_apart = bool(self._code.op_names & _RUN_APART)
        atomics = collect(function, "memref.atomic_rmw", "tir.atomic_cas")
        self._has_locks = any(map(accesses.orders_memory, atomics))
        self._allows_equal_stores = "tir.equal_stores" in attributes
        self._attributions = [
            (value, known[at] if at < len(known) else {}, scope)
            for scope, key, group in (
                ("shared", "workgroup_attrib_attrs", values[count:end]),
                ("local", "private_attrib_attrs", values[end:]),
            )
            for known in [attributes.get(key) or ()]
            for at, value in enumerate(group)
        ]
        self._static_bytes = sum(map(_size_in_bytes, values[count:end]))
        self._private_bytes = sum(map(_size_in_bytes, values[end:]))

    def _check_limits(self, op: ir.OpView, launch: Launch) -> None:
        grid, block = launch.geometry.grid, launch.geometry.block
        shared = self._static_bytes + launch.dynamic_bytes
        gpu = gpu_limits(launch.call.arch)
        limits = [
            *(
                (f"{tag}.{axis} has extent", size, most)
                for tag, sizes, largest in (
                    ("blockIdx", grid, gpu.grid),
                    ("threadIdx", block, gpu.block),
                )
                for axis, size, most in zip("xyz", sizes, largest)
            ),
            ("the threads of a block number", math.prod(block), gpu.threads),
            ("the bytes of static shared memory number", self._static_bytes, _MOST_STATIC_BYTES),
            ("the bytes of shared memory number", shared, gpu.shared_bytes),
            ("the blocks of a cluster number", math.prod(self._cluster), _MOST_CLUSTER_BLOCKS),
        ]
        for subject, size, most in limits:
            if not 0 <= size <= most:
                refuse(op, f"cannot launch this kernel: {subject} {size}, but the limit is {most}")
        for key, sizes in (("known_block_size", block), ("known_grid_size", grid)):
            known = self._function.attributes.get(key)
            if known is not None and tuple(known) != sizes:
                refuse(op, f"this kernel has the `{key}` {tuple(known)}, but is given {sizes}")
        if math.prod(self._cluster[1:]) != 1:
            refuse(op, "the simulator runs only clusters that lie along x")
        if self._cluster[0] < 1 or grid[0] % self._cluster[0]:
            refuse(op, f"cannot launch {grid[0]} blocks in clusters of {self._cluster[0]}")
        if math.prod(grid) > MOST_BLOCKS:
            refuse(op, f"a grid of {math.prod(grid)} blocks is too large to simulate")

    def launch(self, op: ir.OpView, launch: Launch, operands: Sequence[Any]) -> None:
        geometry = launch.geometry
        if min(geometry.grid + geometry.block) <= 0:
            return
        self._check_limits(op, launch)
        launch.has_locks, launch.allows_equal_stores = self._has_locks, self._allows_equal_stores
        arguments = [
            operand if _is_memory(value) else uniform(operand, numpy_type(value.type))
            for operand, value in zip(operands, self._parameters)
        ]
        block_count, size = math.prod(geometry.grid), geometry.block_size
        # Threads cannot race on what none of them writes.
        outputs = {view.data.memory for view, writes in zip(operands, self.writes) if writes}
        shadow = ClockedShadow if self._runs_apart else Shadow
        may_race = block_count * size > 1 or self._has_copies or self._runs_apart
        for memory in outputs if may_race else ():
            memory.shadow = shadow(memory.cell_count, is_global=True)
        private = len(self._code.initial) + self._code.local_elements + self._private_bytes
        load = size * private + self._static_bytes + launch.dynamic_bytes
        most = max(min(MOST_LANES // size, _BATCH_CAPACITY // max(load, 1)), 1)
        kind, most = (Cluster, self._cluster[0]) if self._runs_apart else (Batch, most)
        for first in range(0, block_count, most):
            self._run(kind(launch, first, min(most, block_count - first)), arguments)
        for memory in outputs:
            memory.shadow = None

    def _run(self, batch: Batch, arguments: Sequence[Any]) -> None:
        copies = {"shared": batch.block_count, "local": batch.lane_count}
        scratch = [
            views.allocate(self._function, value, known, scope, value.type.shape, copies[scope])
            for value, known, scope in self._attributions
        ]
        for view in scratch:
            views.place_in(batch, view.data.memory)
        threads = Threads(batch, np.arange(batch.lane_count))
        run = self._run_apart if self._runs_apart else self._code.run
        run_to_end(run(threads, *arguments, *scratch), batch.launch)
        for copy in batch.copies:
            copy.check_source()

    def _run_apart(self, threads: Threads, *arguments: Any) -> Task[list[Any]]:
        cluster = cluster_of(threads)

        def run(lanes: Array) -> Task[None]:
            yield from self._code.run(threads.only(lanes), *arguments)
            cluster.has_ended[lanes] = True
            cluster.launch.changes += 1

        warpgroups = np.split(threads.lanes, np.flatnonzero(threads.numbers % WARPGROUP == 0)[1:])
        yield from interleave(list(map(run, warpgroups)))
        for unit in cluster.units.values():
            unit.check_end()
        return []


def _size_in_bytes(buffer: ir.Value) -> int:
    return int(math.prod(buffer.type.shape) * numpy_type(buffer.type).itemsize)
