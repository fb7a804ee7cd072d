"""Addresses of shared memory, as numbers.

A pointer into the cluster's shared memory also holds the rank of its block, plus one. Without that
it points into the block of the thread that uses it.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from mlir import ir

from tirbridge.ir.structure import name_of
from tirbridge.simulate.closures import refuse
from tirbridge.simulate.gpu.clusters import Cluster, Engine, cluster_of
from tirbridge.simulate.gpu.code import DeviceFunction, Rules, Step
from tirbridge.simulate.gpu.storage import DeviceBuffer
from tirbridge.simulate.gpu.threads import Threads, fail
from tirbridge.simulate.gpu.values import (
    SHARED_POINTERS,
    Array,
    DType,
    Scalar,
    Undefined,
    compute,
    first_true,
    numbers_of,
    numpy_type,
    spoil,
    spread,
    uniform,
)
from tirbridge.simulate.memory import View

RULES = Rules()

CHUNK = 16
"""The bytes that a swizzle moves together."""
_RANK_SHIFT = 24


@RULES.add("memref.extract_aligned_pointer_as_index")
def _address(code: DeviceFunction, op: ir.OpView) -> Step:
    def run(threads: Threads, view: View) -> Array:
        buffer: DeviceBuffer = view.data
        if isinstance(threads.batch, Cluster) and buffer.memory.scope == "shared":
            span = buffer.address, buffer.address + len(buffer) * buffer.dtype.itemsize
            threads.batch.exposed.pop(span, None)
            threads.batch.exposed[span] = buffer
        return uniform(buffer.address)

    return code.simple(op, run)


@RULES.add("llvm.inttoptr", "llvm.ptrtoint", "llvm.addrspacecast", "nvvm.mapa")
def _cast(code: DeviceFunction, op: ir.OpView) -> Step:
    if any(str(value.type) == "!llvm.ptr" for value in (op.operands[0], op.result)):
        refuse(op, f"the simulator has only pointers of the types {' and '.join(SHARED_POINTERS)}")
    dtype = numpy_type(op.result.type)

    def map_to_rank(threads: Threads, pointer: Scalar, operand: Scalar) -> Array:
        rank, count = threads.use(operand, op).astype(dtype), cluster_of(threads).block_count
        if (is_outside := (rank < 0) | (rank >= count)).any():
            at = first_true(is_outside)
            fault = f"{threads.spell(at)} names the rank {rank[at]} in a cluster of {count}"
            fail(f"no such block: {fault}", (op, "here"))
        return np.asarray(threads.use(pointer, op) | rank + 1 << _RANK_SHIFT)

    if name_of(op) == "nvvm.mapa":
        return code.simple(op, map_to_rank)
    return code.simple(op, lambda _, value: compute(lambda x: x.astype(dtype), value))


def split_pointer(pointer: int, threads: Threads) -> tuple[int, int]:
    """The rank of the block, and the address in it."""
    rank, address = divmod(pointer, 1 << _RANK_SHIFT)
    return rank - 1 if rank > 0 else int(threads.blocks[0]), address


def group_by(op: ir.OpView, threads: Threads, *operands: Scalar) -> Iterator[tuple[Any, ...]]:
    """Each set of threads that agree on `operands`, followed by those as ints."""
    columns = [threads.use(each, op) for each in operands]
    if all(len(each) == 1 or (each == each[0]).all() for each in columns):
        yield threads, *(int(each[0]) for each in columns)
        return
    table = np.stack([spread(each, threads.count) for each in columns], axis=1)
    for row in np.unique(table, axis=0):
        yield threads.only(np.flatnonzero((table == row).all(1))), *row.tolist()


def find_buffer(op: ir.OpView, verb: str, first: int, end: int, threads: Threads) -> DeviceBuffer:
    """The shared buffer that holds the bytes from `first` to `end`."""
    fault = "no buffer is there"
    for (start, stop), buffer in reversed(cluster_of(threads).exposed.items()):
        if start <= first and end <= stop:
            return buffer  # type: ignore[no-any-return]
        if start <= first < stop:
            fault = f"`{buffer.label.name}` ends at {stop}"
    access = f"{threads.spell(0)} {verb}s the bytes {first} to {end} of shared memory"
    fail(f"out-of-bounds {verb}: {access}, but {fault}", (op, verb))


def check_aligned(op: ir.OpView, what: str, address: int, size: int, threads: Threads) -> None:
    if address % size:
        fault = f"gives the address {address}, which is not a multiple of {size}"
        fail(f"misaligned {what}: {threads.spell(0)} {fault}", (op, "here"))


def swizzle(addresses: Array, span: int) -> Array:
    """Bits 7 and up of an address flip bits 4 and up: three of them if `span` is 128 bytes."""
    return np.asarray(addresses ^ (addresses >> 7) % max(span // CHUNK, 1) << 4)


def retyped(value: Scalar, dtype: DType) -> Scalar:
    """The same bytes. An element is garbage if any of its bytes is."""
    numbers = numbers_of(value)
    if not isinstance(value, Undefined):
        return numbers.view(dtype)
    causes = value.causes.repeat(numbers.itemsize).reshape(-1, dtype.itemsize).max(1)
    return spoil(np.ascontiguousarray(numbers).view(dtype), causes)


def _locate(op: ir.OpView, verb: str, chunks: Array, engine: Engine) -> tuple[DeviceBuffer, Array]:
    buffer = find_buffer(op, verb, int(chunks.min()), int(chunks.max()) + CHUNK, engine)
    size = buffer.dtype.itemsize
    return buffer, ((chunks[:, None] - buffer.address) // size + np.arange(CHUNK // size)).ravel()


def load_chunks(op: ir.OpView, chunks: Array, dtype: DType, engine: Engine) -> Scalar:
    """The elements in the 16 bytes at each address."""
    buffer, elements = _locate(op, "read", chunks, engine)
    return retyped(buffer.load(op, elements, engine.only(elements)), dtype)


def store_chunks(op: ir.OpView, chunks: Array, value: Scalar, engine: Engine) -> None:
    buffer, elements = _locate(op, "write", chunks, engine)
    buffer.store(op, elements, retyped(value, buffer.dtype), engine.only(elements))
