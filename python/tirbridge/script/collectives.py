"""Barriers, and reductions across the threads of a block."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from mlir import ir

from tirbridge.dialects import tir
from tirbridge.ir.dtypes import bits_of
from tirbridge.ir.structure import (
    ancestors,
    constant_of,
    is_argument,
    name_of,
    owner_of,
    position_of,
)
from tirbridge.script.arithmetic import binary, logical, select, truth
from tirbridge.script.atomics import REDUCERS, kind_of_reducer
from tirbridge.script.buffers import Buffer, find_access, flatten
from tirbridge.script.conversions import as_index, conform, convert
from tirbridge.script.diagnostics import fail
from tirbridge.script.effects import Action, Command, effect
from tirbridge.script.emitter import Emitter
from tirbridge.script.expressions import INDEX, Value, describe, literal_of, read_operand
from tirbridge.script.foreign import to_scalar
from tirbridge.script.forms import read_tag
from tirbridge.script.functions import reinterpret
from tirbridge.script.layouts import Lambda
from tirbridge.script.pointers import read_element

_REDUCER_OF_OP = {
    "arith." + kind + "i" * kind.endswith(("s", "u")): name
    for name, kinds in REDUCERS.items()
    for kind in kinds
    if kind
}


@dataclass(frozen=True)
class Reducer:
    """`combine` takes the values of one side and then those of the other."""

    combine: Callable[..., Any] | Lambda
    identities: Sequence[Any]

    def apply(self, left: Sequence[Value], right: Sequence[Value]) -> list[Value]:
        combine = self.combine.apply if isinstance(self.combine, Lambda) else self.combine
        results = combine(*left, *right)
        results = results if isinstance(results, tuple | list) else [results]
        if len(results) != len(left):
            fail(f"the reducer gives {len(results)} values, but {len(left)} are reduced")
        return [conform(read_operand(new), old.dtype) for new, old in zip(results, left)]


@dataclass(eq=False)
class ThreadReduction(Action):
    """`T.tvm_thread_allreduce`, which takes its reducer from the `reduce_scope` around it."""

    values: Sequence[Value]
    condition: Value | bool
    targets: Sequence[tuple[Buffer, Sequence[Value]]]
    threads: Sequence[Any]


def all_reduce(reducer: object, value: object, *threads: object) -> Value:
    if reducer not in REDUCERS:
        fail(f"the reducer is one of {', '.join(REDUCERS)}, but got {describe(reducer)}")
    own, tags = to_scalar(value), list(map(read_tag, threads or ["threadIdx.x"]))
    kind = kind_of_reducer(str(reducer), own.dtype)
    return effect(own.dtype, "tir.all_reduce", conform(own, own.dtype), reducer=kind, across=tags)


def _thread_allreduce(size: object, *rest: Any, dtype: object = None) -> ThreadReduction:
    if not isinstance(count := literal_of(size), int) or not 0 < count <= (len(rest) - 1) // 2:
        fail("T.tvm_thread_allreduce takes a count, the values, a condition, results and threads")
    results = rest[count + 1 : 2 * count + 1]
    targets = [read_element(each, "T.tvm_thread_allreduce") for each in results]
    values = [conform(read_operand(v), buffer.dtype) for v, (buffer, _) in zip(rest, targets)]
    return ThreadReduction(values, truth(rest[count]), targets, rest[2 * count + 1 :])


def bound_loops_here() -> list[ir.OpView]:
    """Those around the insertion point, from the inside out."""
    owner = ir.InsertionPoint.current.block.owner.opview
    return [op for op in (owner, *ancestors(owner)) if "thread" in op.attributes]


def _loop_of(variable: ir.Value) -> ir.OpView:
    op = owner_of(variable)
    if isinstance(op, tir.BlockOp):
        return _loop_of(op.bindings[position_of(variable)])
    if name_of(op) == "arith.index_cast":
        return _loop_of(op.operands[0])
    if not is_argument(variable) or "threadIdx" not in str(op.attributes.get("thread")):
        fail("a reduction across threads must name the variables of loops bound to threadIdx")
    return op


def reduce_across_threads(emitter: Emitter, call: ThreadReduction, reducer: Reducer | None) -> None:
    if reducer is None or len(reducer.identities) != len(call.values):
        fail(
            'T.tvm_thread_allreduce needs a T.attr(T.comm_reducer(...), "reduce_scope", 0) '
            "around it, with one identity for each value"
        )
    # TVM has put 0 in place of a thread whose extent is 1.
    named = (as_index(each) for each in call.threads if isinstance(literal_of(each), Value))
    loops = [_loop_of(emitter.emit_as(each)) for each in named]
    tags = [loop.thread.value for loop in loops]
    pairs = zip(call.values, reducer.identities)
    totals = [conform(select(call.condition, v, none, "scf.if"), v.dtype) for v, none in pairs]
    if tags and (name := _find_known_reducer(reducer, totals)):
        totals = [all_reduce(name, totals[0], *tags)]
    elif tags:
        totals = _reduce_in_tree(emitter, reducer, totals, loops)
    for (buffer, indices), total in zip(call.targets, list(map(emitter.pin, totals))):
        emitter.store(find_access(buffer, indices), total)


def _find_known_reducer(reducer: Reducer, values: Sequence[Value]) -> str | None:
    left, right = ([Value(value.dtype) for value in values] for _ in range(2))
    first, *others = reducer.apply(left, right)
    is_plain = not others and set(first.operands) == {left[0], right[0]}
    return _REDUCER_OF_OP.get(first.op) if is_plain else None


def _reduce_in_tree(
    emitter: Emitter, reducer: Reducer, values: Sequence[Value], across: Sequence[ir.OpView]
) -> list[Value]:
    """Neighbours combine in shared memory, in rounds that halve their number."""
    tags = [loop.thread.value for loop in across]
    around = {loop.thread.value: loop for loop in reversed(bound_loops_here())}
    teams = [loop for tag, loop in around.items() if tag not in tags and "threadIdx" in tag]

    def number(loops: Sequence[ir.OpView]) -> tuple[Any, int]:
        sizes = [constant_of(loop.extent) for loop in loops]
        if None in sizes or any(constant_of(op.min) != 0 for op in loops if hasattr(op, "min")):
            fail("a reducer of the script's own needs threads from 0 to a constant")
        extents = [int(size or 0) for size in sizes]
        variables = [emitter.wrap_counter(loop.induction_variable) for loop in loops]
        steps = [math.prod(extents[:at]) for at in range(len(loops))]
        return flatten([convert(each, INDEX) for each in variables], steps), math.prod(extents)

    (team, team_count), (own, count) = number(teams), number(across)
    parts = [Buffer("partial", (team_count, count), value.dtype) for value in values]

    def load(at: Any) -> list[Value]:
        return [find_access(part, [team, at]).load() for part in parts]

    def store(new: Sequence[Value]) -> None:
        for part, value in zip(parts, list(map(emitter.pin, new))):
            emitter.store(find_access(part, [team, own]), value)

    for part in parts:
        emitter.allocate(part, "shared")
    store(values)
    for step in (1 << level for level in range((count - 1).bit_length())):
        is_left, other = binary("==", binary("%", own, 2 * step), 0), binary("+", own, step)
        with emitter.only_if(logical("&", is_left, binary("<", other, count))):
            store(reducer.apply(load(own), load(other)))
    totals = []
    for total in load(own):
        # The first thread has the total, and hands its bits to the others.
        word = "bool" if total.dtype == "bool" else f"uint{bits_of(total.dtype)}"
        bits = select(binary("==", own, 0), reinterpret(word, total), conform(0, word))
        totals.append(reinterpret(total.dtype, all_reduce("or", bits, *tags)))
    return totals


def barrier(scope: object = "shared", *ignored: object) -> Command:
    return Command("tir.barrier")


COLLECTIVES: dict[str, Callable[..., Any]] = {
    "all_reduce": all_reduce,
    "comm_reducer": Reducer,
    "tvm_thread_allreduce": _thread_allreduce,
    "tvm_storage_sync": barrier,
}
