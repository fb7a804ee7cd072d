"""Atomic updates of one element. Each gives what the element held."""

from collections.abc import Callable
from functools import partial
from typing import Any

from mlir.dialects import arith

from tirbridge.script.conversions import conform
from tirbridge.script.diagnostics import fail
from tirbridge.script.effects import effect
from tirbridge.script.expressions import Value, is_float, is_unsigned, read_operand
from tirbridge.script.pointers import read_element

# The kind of `memref.atomic_rmw` for signed integers, unsigned integers and floats.
REDUCERS = {
    "add": ("addi", "addi", "addf"),
    "mul": ("muli", "muli", "mulf"),
    "min": ("mins", "minu", "minimumf"),
    "max": ("maxs", "maxu", "maximumf"),
    "and": ("andi", "andi", None),
    "or": ("ori", "ori", None),
    "xor": ("xori", "xori", None),
}


def kind_of_reducer(name: str, dtype: str) -> str:
    kind = REDUCERS[name][2 if is_float(dtype) else is_unsigned(dtype)]
    return kind or fail(f"`{name}` needs integers, but got {dtype}")


def _operands(target: object, *values: object) -> tuple[str, list[Value]]:
    buffer, indices = read_element(target, "an atomic")
    if (dtype := buffer.dtype) == "bool":
        fail(f"an atomic cannot update `{buffer.name}`, which holds {dtype}")
    numbers = [conform(read_operand(value), dtype) for value in values]
    return dtype, [*numbers, buffer.memory, *indices]


def atomic_update(name: str, target: object, value: object) -> Value:
    dtype, operands = _operands(target, value)
    kind = "assign" if name == "exchange" else kind_of_reducer(name, dtype)
    return effect(dtype, "memref.atomic_rmw", *operands, kind=int(arith.AtomicRMWKind[kind]))


def atomic_cas(target: object, expected: object, value: object) -> Value:
    dtype, operands = _operands(target, expected, value)
    return effect(dtype, "tir.atomic_cas", *operands)


ATOMICS: dict[str, Callable[..., Any]] = {
    **{f"atomic_{name}": partial(atomic_update, name) for name in (*REDUCERS, "exchange")},
    "atomic_exch": partial(atomic_update, "exchange"),
    "atomic_cas": atomic_cas,
}
