"""The `vector` ops that touch no memory. A vector is a tuple, so most only rearrange one."""

import math
from functools import partial, reduce
from typing import Any

import numpy as np
from mlir import ir

from tirbridge.ir.attributes import case_of
from tirbridge.simulate.closures import refuse
from tirbridge.simulate.gpu.arithmetic import BINARY, select
from tirbridge.simulate.gpu.code import DeviceFunction, Rules, Step
from tirbridge.simulate.gpu.threads import Threads, fail
from tirbridge.simulate.gpu.values import (
    Array,
    Scalar,
    causes_of,
    compute,
    first_true,
    numbers_of,
    numpy_type,
    spoil,
    uniform,
)

RULES = Rules()

Vector = tuple[Scalar, ...]

# A sum of bits wraps, and true is -1.
_ON_BITS = {"add": np.logical_xor, "minsi": np.logical_or, "maxsi": np.logical_and}


def _width(op: ir.OpView) -> int:
    return int(math.prod(op.result.type.shape))


@RULES.add("vector.broadcast", "vector.shape_cast")
def _broadcast(code: DeviceFunction, op: ir.OpView) -> Step:
    width, source = _width(op), getattr(op.operands[0].type, "shape", [1])
    if len(source) == 2 and source[0] > 1 and math.prod(source) < width:
        refuse(op, "the simulator cannot broadcast a column")
    return code.simple(op, lambda _, x: x * (width // len(x)) if type(x) is tuple else (x,) * width)


@RULES.add("vector.from_elements")
def _from_elements(code: DeviceFunction, op: ir.OpView) -> Step:
    return code.simple(op, lambda _, *components: components)


@RULES.add("vector.to_elements")
def _to_elements(code: DeviceFunction, op: ir.OpView) -> Step:
    return code.step(op, lambda _, __, vector: vector)


@RULES.add("vector.step")
def _step(code: DeviceFunction, op: ir.OpView) -> Step:
    steps = tuple(map(uniform, range(_width(op))))
    return code.simple(op, lambda _: steps)


@RULES.add("vector.create_mask", "vector.constant_mask")
def _mask(code: DeviceFunction, op: ir.OpView) -> Step:
    steps = list(map(uniform, range(_width(op))))
    static = None if op.operands else uniform(op.attributes["mask_dim_sizes"][0])
    return code.simple(op, lambda _, end=static: tuple(compute(np.less, at, end) for at in steps))


def _is_chosen(op: ir.OpView, position: Scalar, vector: Vector, threads: Threads) -> list[Array]:
    index = threads.use(position, op)
    if (is_outside := (index < 0) | (index >= len(vector))).any():
        at = first_true(is_outside)
        access = f"{threads.spell(at)} uses component {index[at]} of a vector of {len(vector)}"
        fail(f"out-of-bounds component: {access}", (op, "here"))
    return [index == at for at in range(len(vector))]


@RULES.add("vector.extract")
def _extract(code: DeviceFunction, op: ir.OpView) -> Step:
    static = list(op.attributes["static_position"])
    if (kind := op.operands[0].type).rank == 2 and static:
        if len(op.operands) > 1:
            refuse(op, "the simulator needs a constant position in a vector of two axes")
        start, width = static[0] * kind.shape[1], kind.shape[1]
        part = start + static[1] if len(static) == 2 else slice(start, start + width)
        return code.simple(op, lambda _, vector: vector[part])

    def run(threads: Threads, vector: Vector, position: Scalar | None = None) -> Any:
        if position is None:
            return vector[static[0]] if static else vector
        pairs = zip(_is_chosen(op, position, vector, threads), vector)
        return reduce(lambda rest, pair: select(pair[0], pair[1], rest), pairs, vector[0])

    return code.simple(op, run)


@RULES.add("vector.insert")
def _insert(code: DeviceFunction, op: ir.OpView) -> Step:
    static = list(op.attributes["static_position"])

    def run(threads: Threads, new: Any, vector: Vector, position: Scalar | None = None) -> Any:
        if position is None:
            return (*vector[: static[0]], new, *vector[static[0] + 1 :]) if static else new
        tests = _is_chosen(op, position, vector, threads)
        return tuple(select(test, new, old) for test, old in zip(tests, vector))

    return code.simple(op, run)


@RULES.add("vector.shuffle")
def _shuffle(code: DeviceFunction, op: ir.OpView) -> Step:
    order = list(op.attributes["mask"])
    return code.simple(op, lambda _, a, b: tuple((a + b)[at] for at in order))


@RULES.add("vector.extract_strided_slice")
def _slice(code: DeviceFunction, op: ir.OpView) -> Step:
    start, width = op.attributes["offsets"][0].value, _width(op)
    return code.simple(op, lambda _, vector: vector[start : start + width])


@RULES.add("vector.insert_strided_slice")
def _splice(code: DeviceFunction, op: ir.OpView) -> Step:
    start = op.attributes["offsets"][0].value
    return code.simple(op, lambda _, new, old: old[:start] + new + old[start + len(new) :])


@RULES.add("vector.bitcast")
def _bitcast(code: DeviceFunction, op: ir.OpView) -> Step:
    dtype = numpy_type(op.result.type)

    def run(_: Threads, vector: Vector) -> Vector:
        rows = np.stack(np.broadcast_arrays(*map(numbers_of, vector)), axis=1).view(dtype)
        causes = reduce(np.maximum, map(causes_of, vector))
        return tuple(spoil(column.copy(), causes) for column in rows.T)

    return code.simple(op, run)


@RULES.add("vector.reduction")
def _reduction(code: DeviceFunction, op: ir.OpView) -> Step:
    kind, dtype = case_of(op.attributes["kind"]), numpy_type(op.result.type)
    formula = BINARY.get(kind) or BINARY[kind + "fi"[dtype.kind in "ib"]]
    if dtype.kind == "b":
        formula = _ON_BITS.get(kind, formula)
    combine = partial(compute, formula)
    return code.simple(op, lambda _, vector, *first: reduce(combine, (*first, *vector)))
