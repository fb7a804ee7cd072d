"""Branches and loops, where threads may part ways."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from mlir import ir

from tirbridge.errors import SimulatedBoundsError, SimulationError
from tirbridge.ir.locations import quote
from tirbridge.ir.structure import ancestors, is_buffer, name_of
from tirbridge.simulate.bounds_checks import compared_by, describe_bounds, is_bounds_check
from tirbridge.simulate.closures import Registers, refuse
from tirbridge.simulate.gpu.clusters import Cluster
from tirbridge.simulate.gpu.code import Body, DeviceFunction, Rules, Step
from tirbridge.simulate.gpu.tasks import Task, interleave
from tirbridge.simulate.gpu.threads import Threads, fail
from tirbridge.simulate.gpu.values import (
    Array,
    InFlight,
    blank_like,
    first_true,
    number_at,
    put,
    spread,
)

RULES = Rules()


def _merge(
    op: ir.OpView, old: Sequence[Any] | None, chosen: Array, new: Sequence[Any], threads: Threads
) -> list[Any]:
    if any(map(is_buffer, op.results)):
        refuse(op, "the simulator cannot give each thread a different buffer")
    for value in (*(old or ()), *new):
        if isinstance(value, InFlight):
            value.reject(op, threads)
    old = list(map(blank_like, new)) if old is None else old
    return [put(whole, threads.count, chosen, part) for whole, part in zip(old, new)]


def _branch(
    op: ir.OpView, arms: Sequence[tuple[Array, Body]], registers: Registers, threads: Threads
) -> Task[list[Any] | None]:
    taken = []
    for test, body in arms:
        chosen = test.nonzero()[0]
        if len(chosen) == len(test):
            return (yield from body.run(registers, threads))
        if len(chosen) and (body.steps or body.yielded):
            taken.append((chosen, body))
    if len(taken) > 1 and isinstance(threads.batch, Cluster):
        # The arms may wait for each other.
        tasks = [body.run_some(chosen, registers.copy(), threads) for chosen, body in taken]
        parts = yield from interleave(tasks)
    else:
        parts = []
        for chosen, body in taken:
            parts.append((yield from body.run_some(chosen, registers, threads)))
    results = None
    for (chosen, _), part in zip(taken, parts):
        results = _merge(op, results, chosen, part, threads) if part else None
    return results


@RULES.add("scf.if")
def _if(code: DeviceFunction, op: ir.OpView) -> Step:
    yes, no = code.body(op, 0), code.body(op, 1)

    def run(registers: Registers, threads: Threads, condition: Any) -> Task[list[Any] | None]:
        test = threads.use(condition, op)
        return _branch(op, ((test, yes), (~test, no)), registers, threads)

    return code.task(op, run)


@RULES.add("scf.index_switch")
def _switch(code: DeviceFunction, op: ir.OpView) -> Step:
    default = code.body(op, 0)
    cases = {case: code.body(op, at + 1) for at, case in enumerate(op.attributes["cases"])}

    def run(registers: Registers, threads: Threads, value: Any) -> Task[list[Any] | None]:
        key = threads.use(value, op)
        arms = [(key == case, body) for case, body in cases.items()]
        return _branch(op, [*arms, (~np.isin(key, list(cases)), default)], registers, threads)

    return code.task(op, run)


@RULES.add("scf.for")
def _for(code: DeviceFunction, op: ir.OpView) -> Step:
    body, is_unsigned = code.body(op), "unsignedCmp" in op.attributes

    def run(registers: Registers, threads: Threads, *operands: Any) -> Task[Sequence[Any]]:
        start, stop, step = (threads.use(bound, op) for bound in operands[:3])
        carried, order = operands[3:], f"{'u' if is_unsigned else 'i'}{start.itemsize}"
        if (stuck := step.view(order) <= 0).any():
            thread = threads.spell(first_true(stuck))
            fail(f"the step of a loop must be positive, but is not in {thread}", (op, "loop"))
        span = (stop - start).view(f"u{start.itemsize}")
        trips = (span - 1) // step.view(span.dtype) + 1
        trips = trips * (start.view(order) < stop.view(order))
        index, fewest = start, int(trips.min())
        for trip in range(int(trips.max())):
            if trip < fewest:
                carried = tuple((yield from body.run(registers, threads, index, *carried)))
            else:
                chosen = (trips > trip).nonzero()[0]
                part = yield from body.run_some(chosen, registers, threads, index, *carried)
                carried = tuple(_merge(op, carried, chosen, part, threads))
            index = index + step
        return carried

    return code.task(op, run)


@RULES.add("scf.while")
def _while(code: DeviceFunction, op: ir.OpView) -> Step:
    before, after, is_plain = code.body(op, 0), code.body(op, 1), not op.operands

    def check_progress(changes: int, test: Array, threads: Threads) -> None:
        if is_plain and changes == threads.launch.changes and test.all():
            fail(
                f"{threads.spell(0)} would wait here forever, since the simulator runs threads in "
                "step; take a lock, use it and release it within one iteration of the loop",
                (op, "loop"),
            )

    def run(registers: Registers, threads: Threads, *initial: Any) -> Task[Sequence[Any]]:
        test, *values = yield from before.run(registers, threads, *initial)
        while (test := threads.use(test, op)).all():
            changes = threads.launch.changes
            carried = yield from after.run(registers, threads, *values)
            test, *values = yield from before.run(registers, threads, *carried)
            check_progress(changes, threads.use(test, op), threads)
        chosen = test.nonzero()[0]
        while len(chosen):
            changes = threads.launch.changes
            carried = yield from after.run_some(chosen, registers, threads, *values)
            widened = _merge(op, None, chosen, carried, threads)
            test, *part = yield from before.run_some(chosen, registers, threads, *widened)
            values = _merge(op, values, chosen, part, threads)
            check_progress(changes, threads.use(test, op), threads.only(chosen))
            chosen = chosen[spread(threads.use(test, op), len(chosen))]
        return values

    return code.task(op, run)


@RULES.add("scf.execute_region", "memref.alloca_scope")
def _scope(code: DeviceFunction, op: ir.OpView) -> Step:
    return code.task(op, code.body(op).run)


@RULES.add("func.call")
def _call(code: DeviceFunction, op: ir.OpView) -> Step:
    module = next(each for each in ancestors(op) if name_of(each) == "gpu.module")
    callee = ir.SymbolTable(module.operation)[op.attributes["callee"].value]
    if not len(callee.regions[0].blocks):
        refuse(op, f"the simulator cannot call {op.attributes['callee']}, which has no body")
    inner = code.callee(callee)
    return code.task(op, lambda _, threads, *operands: inner.run(threads, *operands))


@RULES.add("cf.assert")
def _assert(code: DeviceFunction, op: ir.OpView) -> Step:
    message, slots = op.attributes["msg"].value, code.slots([op.operands[0], *compared_by(op)])
    kind = SimulatedBoundsError if is_bounds_check(op) else SimulationError

    def step(registers: Registers, threads: Threads) -> None:
        test, *compared = (threads.use(registers[slot], op) for slot in slots)
        if not test.all():
            at = first_true(~test)
            detail = describe_bounds([number_at(each, at) for each in compared])
            raise kind(
                f"{message}, in {threads.spell(at)}{detail}" + quote([(op.location, "here")])
            )

    return step
