"""Allocations and views inside a kernel."""

import math
from collections.abc import Sequence
from typing import Any

from mlir import ir

from tirbridge.ir.attributes import fill_in
from tirbridge.ir.structure import collect, name_of
from tirbridge.simulate.closures import constant_array, refuse
from tirbridge.simulate.gpu.clusters import Cluster
from tirbridge.simulate.gpu.code import DeviceFunction, Rules, Step
from tirbridge.simulate.gpu.races import ClockedShadow
from tirbridge.simulate.gpu.storage import DeviceBuffer, Label, Memory, label_of
from tirbridge.simulate.gpu.threads import MOST_ELEMENTS, Batch, Threads
from tirbridge.simulate.gpu.values import DTYPES, Array, Scalar, numpy_type, uniform
from tirbridge.simulate.memory import View, view_formula

RULES = Rules()

# What the CUDA back end guarantees, in bytes.
_ALIGNMENTS = {"global": 256, "shared": 16, "local": 1}
# A kernel with swizzled tiles asks for this alignment of its dynamic shared memory.
_TILE_ALIGNMENT = 1024
_VIEWS = (
    *("memref.cast", "memref.memory_space_cast", "memref.assume_alignment", "memref.transpose"),
    *("memref.subview", "memref.reinterpret_cast", "memref.collapse_shape", "memref.expand_shape"),
)


def view_of(buffer: DeviceBuffer, shape: Sequence[int]) -> View:
    return View.dense(buffer.label.name, shape, buffer)


def cell_size(buffers: Sequence[ir.Value]) -> int:
    """The narrowest access, in bytes, to memory that `buffers` name."""
    users = [(buffer, use.owner.opview) for buffer in buffers for use in buffer.uses]
    seen = (user.result if name_of(user) == "memref.view" else buffer for buffer, user in users)
    return min((numpy_type(each.type).itemsize for each in seen), default=1)


def allocate(
    owner: ir.OpView, value: ir.Value, attributes: Any, scope: str, shape: list[int], copies: int
) -> View:
    dtype, count, label = (
        numpy_type(value.type),
        math.prod(shape),
        label_of(attributes, scope, shape),
    )
    if count * copies > MOST_ELEMENTS:
        refuse(owner, f"`{label.name}` of shape {label.shape} is too large to simulate")
    promises = [attributes[key].value for key in ("alignment", "llvm.align") if key in attributes]
    alignment = max(_ALIGNMENTS[scope], dtype.itemsize, *promises)
    cell = cell_size([value]) if dtype.itemsize == 1 else dtype.itemsize
    memory = Memory(scope, count * dtype.itemsize, cell, alignment, copies)
    return view_of(DeviceBuffer(label, memory, dtype, count), shape)


def place_in(batch: Batch, memory: Memory) -> None:
    """Gives shared memory an address of its own, if the kernel may use addresses."""
    if isinstance(batch, Cluster) and memory.scope == "shared":
        memory.address = batch.reserve(memory.size, memory.alignment)
        memory.shadow = ClockedShadow(memory.cell_count, is_global=False)


def _common(op: ir.OpView, value: Scalar, threads: Threads) -> int | Array:
    """An int, if all the threads agree."""
    numbers = threads.use(value, op)
    return int(numbers[0]) if (numbers == numbers[0]).all() else numbers


def _sizes(op: ir.OpView, sizes: Sequence[Any]) -> list[int]:
    if not all(isinstance(size, int) for size in sizes):
        refuse(op, "the simulator needs a buffer to have one shape and stride in all threads")
    return list(sizes)


def common_sizes(op: ir.OpView, sizes: Sequence[Scalar], threads: Threads) -> list[int]:
    return _sizes(op, [_common(op, size, threads) for size in sizes])


def _shape(op: ir.OpView, sizes: Sequence[int]) -> list[int]:
    return [max(size, 0) for size in fill_in(op.result.type.shape, iter(sizes))]


@RULES.add("memref.alloca")
def _alloca(code: DeviceFunction, op: ir.OpView) -> Step:
    code.local_elements += math.prod(max(size, 1) for size in op.result.type.shape)

    def run(threads: Threads, *sizes: Scalar) -> View:
        shape = _shape(op, common_sizes(op, sizes, threads))
        return allocate(op, op.result, op.attributes, "local", shape, threads.batch.lane_count)

    return code.simple(op, run)


@RULES.add("gpu.dynamic_shared_memory")
def _dynamic_shared_memory(code: DeviceFunction, op: ir.OpView) -> Step:
    cell = cell_size([each.result for each in collect(code.function, name_of(op))])

    def run(threads: Threads) -> View:
        batch, size = threads.batch, threads.launch.dynamic_bytes
        if batch.dynamic_memory is None:
            alignment = _TILE_ALIGNMENT if isinstance(batch, Cluster) else _ALIGNMENTS["shared"]
            memory = Memory("shared", size, cell, alignment, batch.block_count)
            place_in(batch, memory)
            label = Label("dynamic shared memory", "shared", (size,))
            batch.dynamic_memory = DeviceBuffer(label, memory, DTYPES["i8"], size)
        return view_of(batch.dynamic_memory, [size])

    return code.simple(op, run)


def retype(op: ir.OpView, source: View, shift: int, *sizes: int) -> View:
    """What a `memref.view` gives."""
    dtype, shape, offset = numpy_type(op.result.type), _shape(op, sizes), source.offset + shift
    label, count = label_of(op.attributes, source.data.memory.scope, shape), math.prod(shape)
    buffer = source.data.reinterpret(label, dtype, offset, count)
    if buffer is None:
        place = f"bytes {offset} to {offset + count * dtype.itemsize} of {len(source.data)}"
        refuse(op, f"`{label.name}` is out of bounds or misaligned: it takes {place}")
    return view_of(buffer, shape)


@RULES.add("memref.view")
def _retype(code: DeviceFunction, op: ir.OpView) -> Step:
    def run(threads: Threads, source: View, *operands: Scalar) -> View:
        return retype(op, source, *common_sizes(op, operands, threads))

    return code.simple(op, run)


@RULES.add("memref.extract_strided_metadata")
def _metadata(code: DeviceFunction, op: ir.OpView) -> Step:
    def run(_: object, __: Threads, view: View) -> Sequence[Any]:
        numbers = (uniform(0) + each for each in (view.offset, *view.shape, *view.strides))
        return (View(view.name, view.data, (), ()), *numbers)

    return code.step(op, run)


@RULES.add("memref.rank")
def _rank(code: DeviceFunction, op: ir.OpView) -> Step:
    return code.simple(op, lambda _, view: uniform(len(view.shape)))


@RULES.add(*_VIEWS)
def _view(code: DeviceFunction, op: ir.OpView) -> Step:
    formula = view_formula(op)
    assert formula is not None

    def run(threads: Threads, source: View, *operands: Scalar) -> View:
        view = formula(source, *(_common(op, operand, threads) for operand in operands))
        _sizes(op, [*view.shape, *view.strides])
        return view

    return code.simple(op, run)


@RULES.add("memref.dim")
def _dim(code: DeviceFunction, op: ir.OpView) -> Step:
    def run(threads: Threads, view: View, axis: Scalar) -> Array:
        (at,) = _sizes(op, [_common(op, axis, threads)])
        if not 0 <= at < len(view.shape):
            refuse(op, f"`{view.name}` has no axis {at}")
        return uniform(view.shape[at])

    return code.simple(op, run)


def view_of_global(op: ir.OpView) -> View:
    name, kind = op.attributes["name"].value, op.result.type
    data = constant_array(op).astype(numpy_type(kind), copy=False)
    data.flags.writeable = False
    label, memory = Label(name, "global", tuple(kind.shape)), Memory.of_argument(data, False)
    return view_of(DeviceBuffer(label, memory, data.dtype, data.size), kind.shape)


@RULES.add("memref.get_global")
def _global(code: DeviceFunction, op: ir.OpView) -> Step:
    view = view_of_global(op)
    return code.simple(op, lambda _: view)


@RULES.add("memref.prefetch")
def _nothing(code: DeviceFunction, op: ir.OpView) -> None:
    return None
