"""Loads, stores and asynchronous copies."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
from mlir import ir

from tirbridge.ir.attributes import axes_of, segments_of, update_of
from tirbridge.ir.structure import name_of
from tirbridge.simulate.closures import refuse
from tirbridge.simulate.gpu.arithmetic import BINARY, select
from tirbridge.simulate.gpu.code import DeviceFunction, Rules, Step
from tirbridge.simulate.gpu.storage import DeviceBuffer
from tirbridge.simulate.gpu.threads import Threads, fail
from tirbridge.simulate.gpu.values import (
    Array,
    Scalar,
    first_true,
    number_at,
    numpy_type,
    put,
    spread,
    take,
    uniform,
)
from tirbridge.simulate.gpu.views import common_sizes
from tirbridge.simulate.memory import View

RULES = Rules()

_COPY_SIZES = (4, 8, 16)
_ALL, _ZERO = np.ones(1, bool), uniform(0)


def _element(view: View, indices: Sequence[Array]) -> Array:
    """Counts from the start of the buffer."""
    if view.strides == [1] and type(view.offset) is int and not view.offset:
        return indices[0]
    terms = (index * stride for index, stride in zip(indices, view.strides))
    return np.asarray(sum(terms, uniform(0)) + view.offset)


def _fail_bounds(
    op: ir.OpView, verb: str, view: View, indices: Sequence[Array], at: int, threads: Threads
) -> NoReturn:
    label, element = view.data.label, number_at(_element(view, indices), at)
    if len(indices) > 1 or 0 <= element < len(view.data):
        place, shape = view.spell([number_at(index, at) for index in indices]), tuple(view.shape)
    else:
        place, shape = label.spell(element), label.shape
    access = f"{threads.spell(at)} {verb}s {place}"
    fail(f"out-of-bounds {verb}: {access}, but `{label.name}` has shape {shape}", (op, verb))


def _locate(
    op: ir.OpView, verb: str, view: View, operands: Sequence[Scalar], threads: Threads
) -> Array:
    indices = [threads.use(index, op) for index in operands]
    elements = _element(view, indices)
    limits = list(zip(indices, view.shape))
    if before := view.data.before:
        # Only the whole has bounds that a flat index keeps to.
        limits = [(elements + before, len(view.data) + before)]
    elif not indices or elements is not indices[0] or view.shape[0] > len(view.data):
        limits.append((elements, len(view.data)))
    for index, size in limits:
        if not 0 <= (index.item() if len(index) == 1 else index.view(np.uint64).max()) < size:
            _fail_bounds(
                op, verb, view, indices, first_true((index < 0) | (index >= size)), threads
            )
    return elements


def _load(op: ir.OpView, view: View, indices: Sequence[Scalar], threads: Threads) -> Scalar:
    buffer: DeviceBuffer = view.data
    return buffer.load(op, _locate(op, "read", view, indices, threads), threads)


def _store(
    op: ir.OpView, view: View, indices: Sequence[Scalar], value: Scalar, threads: Threads
) -> None:
    view.data.store(op, _locate(op, "write", view, indices, threads), value, threads)


def _load_if(
    op: ir.OpView, test: Array, view: View, indices: Any, otherwise: Scalar, threads: Threads
) -> Any:
    chosen = test.nonzero()[0]
    if len(chosen) == len(test):
        return _load(op, view, indices, threads)
    if not len(chosen):
        return otherwise
    part = _load(op, take(view, chosen), take(indices, chosen), threads.only(chosen))
    return put(otherwise, threads.count, chosen, part)


def _store_if(
    op: ir.OpView, test: Array, view: View, indices: Any, value: Scalar, threads: Threads
) -> None:
    chosen = test.nonzero()[0]
    if len(chosen) == len(test):
        _store(op, view, indices, value, threads)
    elif len(chosen):
        view, indices, value = take((view, indices, value), chosen)
        _store(op, view, indices, value, threads.only(chosen))


def _check_alignment(
    op: ir.OpView, verb: str, test: Array, view: View, indices: Any, size: int, threads: Threads
) -> None:
    if len(chosen := spread(test, threads.count).nonzero()[0]):
        elements = take(_element(view, indices), chosen)
        view.data.check_alignment(op, verb, elements, size, threads.only(chosen))


def _alignment(op: ir.OpView) -> int:
    return int(op.attributes["alignment"].value) if "alignment" in op.attributes else 1


def _shifted(indices: Sequence[Array], shift: Array | int) -> tuple[Array, ...]:
    return (*indices[:-1], indices[-1] + shift) if indices else ()


def _aligned(op: ir.OpView, verb: str, first: int, run: Callable[..., Any]) -> Callable[..., Any]:
    """Adds a check of the alignment that `op` claims. Its buffer is the operand `first`."""
    size = _alignment(op)

    def checked(threads: Threads, *operands: Any) -> Any:
        indices = [threads.use(index, op) for index in operands[first + 1 :]]
        _check_alignment(op, verb, _ALL, operands[first], indices, size, threads)
        return run(threads, *operands)

    return checked if size > 1 else run


@RULES.add("memref.load")
def _scalar_load(code: DeviceFunction, op: ir.OpView) -> Step:
    def run(threads: Threads, view: View, *indices: Scalar) -> Scalar:
        return _load(op, view, indices, threads)

    return code.simple(op, _aligned(op, "read", 0, run))


@RULES.add("memref.store")
def _scalar_store(code: DeviceFunction, op: ir.OpView) -> Step:
    def run(threads: Threads, value: Scalar, view: View, *indices: Scalar) -> None:
        _store(op, view, indices, value, threads)

    return code.simple(op, _aligned(op, "write", 1, run))


def _compare_and_swap(old: Array, expected: Array, new: Array) -> Array:
    bits = f"u{old.itemsize}"
    return np.where(old.view(bits) == expected.view(bits), new, old)


def orders_memory(atomic: ir.OpView) -> bool:
    """Whether it acquires and releases, as `--tir-lower-atomics` has it."""
    is_update = name_of(atomic) == "memref.atomic_rmw" and update_of(atomic) is not None
    return not is_update or bool(list(atomic.result.uses))


@RULES.add("memref.atomic_rmw", "tir.atomic_cas")
def _atomic(code: DeviceFunction, op: ir.OpView) -> Step:
    count, orders = 1 + (name_of(op) == "tir.atomic_cas"), orders_memory(op)
    combine: Callable[..., Array] = _compare_and_swap
    if count == 1:
        combine = BINARY[name] if (name := update_of(op)) else lambda _, new: new

    def run(threads: Threads, *operands: Any) -> Array:
        view, *indices = operands[count:]
        buffer: DeviceBuffer = view.data
        elements = _locate(op, "write", view, indices, threads)
        values = [threads.use(each, op) for each in operands[:count]]
        return buffer.update(op, elements, values, combine, threads, orders)

    return code.simple(op, run)


@RULES.add("vector.load")
def _vector_load(code: DeviceFunction, op: ir.OpView) -> Step:
    width = op.result.type.shape[0]

    def run(threads: Threads, view: View, *operands: Scalar) -> tuple[Scalar, ...]:
        indices = [threads.use(index, op) for index in operands]
        return tuple(_load(op, view, _shifted(indices, at), threads) for at in range(width))

    return code.simple(op, _aligned(op, "read", 0, run))


def load_row(op: ir.OpView, view: View, indices: Any, width: int, threads: Threads) -> list[Scalar]:
    """`width` consecutive elements, which must be aligned to their size together."""
    start = [threads.use(index, op) for index in indices]
    _check_alignment(op, "read", _ALL, view, start, width * view.data.dtype.itemsize, threads)
    return [_load(op, view, _shifted(start, at), threads) for at in range(width)]


@RULES.add("vector.store")
def _vector_store(code: DeviceFunction, op: ir.OpView) -> Step:
    def run(threads: Threads, vector: Sequence[Scalar], view: View, *operands: Scalar) -> None:
        indices = [threads.use(index, op) for index in operands]
        for at, value in enumerate(vector):
            _store(op, view, _shifted(indices, at), value, threads)

    return code.simple(op, _aligned(op, "write", 1, run))


@RULES.add("vector.maskedload", "vector.maskedstore", "vector.gather", "vector.scatter")
def _masked(code: DeviceFunction, op: ir.OpView) -> Step:
    is_dense, is_load = "masked" in name_of(op), bool(op.results)
    verb, size, rank = "read" if is_load else "write", _alignment(op), op.operands[0].type.rank

    def run(threads: Threads, view: View, *operands: Any) -> tuple[Any, ...]:
        start = [threads.use(index, op) for index in operands[:rank]]
        if not is_dense and rank > 1:
            # Offsets count elements in memory, so they may run on into other rows.
            view, start = View(view.name, view.data, [len(view.data)], [1]), [_element(view, start)]
        tests, results = [threads.use(test, op) for test in operands[-2]], []
        for at, (test, value) in enumerate(zip(tests, operands[-1])):
            offset = at if is_dense else threads.use(select(test, operands[rank][at], _ZERO), op)
            indices = _shifted(start, offset)
            if size > 1:
                _check_alignment(
                    op, verb, test, view, start if is_dense else indices, size, threads
                )
            results.append(
                (_load_if if is_load else _store_if)(op, test, view, indices, value, threads)
            )
        return tuple(results)

    return code.simple(op, run)


@RULES.add("vector.transfer_read", "vector.transfer_write")
def _transfer(code: DeviceFunction, op: ir.OpView) -> Step:
    is_load, has_mask = bool(op.results), bool(segments_of(op)[-1])
    (axis,), (in_bounds,) = axes_of(op.attributes["permutation_map"]), op.attributes["in_bounds"]
    width, may_pass = (op.results if is_load else op.operands)[0].type.shape[0], not in_bounds.value

    def run(threads: Threads, *operands: Any) -> tuple[Any, ...]:
        view, *rest = operands[not is_load :]
        start, results = [threads.use(index, op) for index in rest[: len(view.shape)]], []
        for lane in range(width):
            indices = tuple(index + lane * (at == axis) for at, index in enumerate(start))
            test = threads.use(rest[-1][lane], op) if has_mask and axis is not None else _ALL
            if may_pass and axis is not None:
                test = test & (indices[axis] < view.shape[axis])
            value = rest[len(start)] if is_load else operands[0][lane]
            results.append(
                (_load_if if is_load else _store_if)(op, test, view, indices, value, threads)
            )
        return tuple(results)

    return code.simple(op, run)


@RULES.add("memref.reshape")
def _reshape(code: DeviceFunction, op: ir.OpView) -> Step:
    def run(threads: Threads, source: View, sizes: View) -> View:
        loaded = (_load(op, sizes, [uniform(at)], threads) for at in range(sizes.shape[0]))
        shape = common_sizes(op, list(loaded), threads)
        if (view := source.reshape(shape)) is None:
            refuse(op, f"cannot reshape {tuple(source.shape)} to {tuple(shape)}")
        return view

    return code.simple(op, run)


@RULES.add("memref.copy")
def _copy(code: DeviceFunction, op: ir.OpView) -> Step:
    def run(threads: Threads, source: View, target: View) -> None:
        if list(source.shape) != list(target.shape):
            refuse(op, f"cannot copy shape {tuple(source.shape)} to {tuple(target.shape)}")
        for point in itertools.product(*map(range, source.shape)):
            indices = list(map(uniform, point))
            _store(op, target, indices, _load(op, source, indices, threads), threads)

    return code.simple(op, run)


@dataclass(frozen=True)
class _AsyncCopy:
    """An asynchronous copy in flight."""

    op: ir.OpView
    threads: Threads
    groups: Array
    stamps: Array
    """When it started."""
    target: DeviceBuffer
    elements: tuple[Array, ...]
    source: tuple[View, tuple[Array, ...], Array]
    """A view, the indices of the first element, and how many elements to read."""

    def only(self, chosen: Array) -> "_AsyncCopy":
        threads, groups, stamps = (
            self.threads.only(chosen),
            self.groups[chosen],
            self.stamps[chosen],
        )
        return _AsyncCopy(
            self.op,
            threads,
            groups,
            stamps,
            self.target,
            *take((self.elements, self.source), chosen),
        )

    def read(self) -> list[Scalar]:
        """It may read at any time in its flight, so this runs at both ends."""
        (view, start, count), zero = self.source, np.zeros(1, self.target.dtype)
        return [
            _load_if(self.op, count > at, view, _shifted(start, at), zero, self.threads)
            for at in range(len(self.elements))
        ]

    def check_source(self) -> None:
        """No barrier orders a write against a copy in flight, nor does being its own thread."""
        view, start, count = self.source
        for at in range(len(self.elements)):
            chosen = spread(count > at, self.threads.count).nonzero()[0]
            elements = take(_element(view, _shifted(start, at)), chosen)
            view.data.check_unchanged(elements, self.stamps[chosen], self.threads.only(chosen))

    def land(self) -> None:
        self.check_source()
        for elements, value in zip(self.elements, self.read()):
            self.target.land(self.op, elements, value, self.threads)


@RULES.add("nvgpu.device_async_copy")
def _start_copy(code: DeviceFunction, op: ir.OpView) -> Step:
    width, rank = op.attributes["dstElements"].value, op.operands[0].type.rank
    size = width * numpy_type(op.operands[0].type).itemsize
    if size not in _COPY_SIZES:
        refuse(op, f"an asynchronous copy moves 4, 8 or 16 bytes, not {size}")

    def run(threads: Threads, target: View, *operands: Any) -> None:
        source, rest = operands[rank], [threads.use(each, op) for each in operands[rank + 1 :]]
        to = [threads.use(index, op) for index in operands[:rank]]
        start, (count, *_) = rest[: len(source.shape)], [*rest[len(source.shape) :], uniform(width)]
        if (is_wrong := (count < 0) | (count > width)).any():
            at = first_true(is_wrong)
            access = f"{threads.spell(at)} reads {count[at]} elements into room for {width}"
            fail(f"out-of-bounds copy: {access}", (op, "copy"))
        if (source.data.memory.scope, target.data.memory.scope) != ("global", "shared"):
            refuse(op, "an asynchronous copy must go from global to shared memory")
        _check_alignment(op, "read", count > 0, source, start, size, threads)
        _check_alignment(op, "write", _ALL, target, to, size, threads)
        elements = tuple(
            _locate(op, "write", target, _shifted(to, at), threads) for at in range(width)
        )
        groups, stamps = threads.batch.groups[threads.lanes], threads.stamp(op)
        copy = _AsyncCopy(
            op, threads, groups, stamps, target.data, elements, (source, tuple(start), count)
        )
        copy.read()
        for each in elements:
            copy.target.reserve(op, each, threads)
        threads.batch.copies.append(copy)

    return code.simple(op, run)


@RULES.add("nvgpu.device_async_create_group")
def _close_group(code: DeviceFunction, op: ir.OpView) -> Step:
    """As in PTX, a group takes all the thread's loose copies, whatever the tokens say."""

    def run(threads: Threads, *_: None) -> None:
        threads.batch.groups[threads.lanes] += 1

    return code.simple(op, run)


@RULES.add("nvgpu.device_async_wait")
def _wait(code: DeviceFunction, op: ir.OpView) -> Step:
    allowed = op.attributes["numGroups"].value if "numGroups" in op.attributes else 0

    def run(threads: Threads, _: None) -> None:
        batch, flying = threads.batch, []
        finished = np.zeros(batch.lane_count, np.int64)
        finished[threads.lanes] = batch.groups[threads.lanes] - allowed
        for copy in batch.copies:
            is_done = copy.groups < finished[copy.threads.lanes]
            if is_done.any():
                copy.only(is_done.nonzero()[0]).land()
            if not is_done.all():
                flying.append(copy.only((~is_done).nonzero()[0]))
        batch.copies = flying

    return code.simple(op, run)
