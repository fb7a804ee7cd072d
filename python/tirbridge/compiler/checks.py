"""What `compile` refuses: accesses that provably leave a buffer or write a constant."""

from contextlib import suppress
from dataclasses import replace

from mlir import ir

from tirbridge.analysis.accesses import (
    Access,
    Analysis,
    UndecidedError,
    describe_element,
    name_buffer,
)
from tirbridge.analysis.conflicts import describe_inputs
from tirbridge.analysis.expr import Condition, all_of, any_of, within
from tirbridge.analysis.isl_encoding import budget, is_too_deep
from tirbridge.analysis.regions import RegionModel
from tirbridge.analysis.solver import find_example, is_possible
from tirbridge.analysis.uninitialized import find_unwritten_read
from tirbridge.errors import CompileError
from tirbridge.ir.locations import quote
from tirbridge.ir.ops import Role
from tirbridge.ir.structure import collect, find_writes, name_of, role_of


def check_function(function: ir.OpView, kind: str) -> None:
    """Raise `CompileError` for a provable fault, on a target of this `kind`. Changes nothing."""
    with function.context:
        analysis = check_bounds(function)
        # The simulator reports these as they happen, with the use.
        if kind != "gpusim":
            _check_scratch(analysis)


def check_constants(module: ir.Module) -> None:
    """A constant global lies in read-only memory, so a store to it would end the process."""
    symbols = {op.attributes["sym_name"].value: op for op in module.body.operations}
    for op in collect(module.operation, "memref.get_global"):
        name = op.attributes["name"].value
        buffers = [op.result] if name in symbols and "constant" in symbols[name].attributes else []
        for use in (use for buffer in buffers for use in find_writes(buffer)):
            user = use.owner
            if role_of(user) in (Role.ACCESS, Role.FOREIGN):
                raise CompileError(f"`{name}` is constant" + quote([(user.location, "write")]))
            if name_of(user) == "func.call" and user.attributes["callee"].value in symbols:
                bodies = list(symbols[user.attributes["callee"].value].regions[0].blocks)[:1]
                passed = (body.arguments[use.operand_number] for body in bodies)
                buffers += [each for each in passed if each not in buffers]


def check_bounds(function: ir.OpView) -> Analysis:
    analysis, seen = Analysis(function), set()
    with function.context:
        for access in analysis.accesses:
            if (key := (access.buffer, access.site, access.indices)) not in seen:
                seen.add(key)
                with suppress(UndecidedError), budget():
                    _check_access(access)
    return analysis


def _check_scratch(analysis: Analysis) -> None:
    for op in collect(analysis.function, "tir.alloc", "memref.alloc", "memref.alloca"):
        with suppress(UndecidedError), budget():
            if found := find_unwritten_read(analysis, op.result):
                read, element = found
                raise CompileError(
                    f"the function reads {describe_element(op.result, element)} before anything "
                    "writes it; scratch has no initial value" + quote([(read.op.location, "read")])
                )


def _is_outside(access: Access) -> Condition:
    shape = access.analysis.reader.shape(access.buffer)
    return any_of(~within(index, 0, size) for index, size in zip(access.indices, shape))


def _check_access(access: Access) -> None:
    analysis = access.analysis
    if any(map(is_too_deep, access.indices)):
        return
    shape = analysis.reader.shape(access.buffer)
    outside = _is_outside(access)
    if access.site.bounds.rules_out(outside):
        return
    conditions = [*access.site.conditions, outside]
    if not is_possible(conditions, analysis.facts) or not _always_fails(access):
        return
    if (example := find_example(conditions, analysis.facts)) is None:
        return
    element = describe_element(access.buffer, [example[index] for index in access.indices])
    counters = analysis.variables(access.site.loops)
    where = ", ".join(f"{each}={example[each]}" for each in counters)
    verb, sizes = "write" if access.is_write else "read", tuple(example[size] for size in shape)
    raise CompileError(
        f"{f'iteration {where}' if where else 'the function'} {verb}s {element}, but "
        f"`{name_buffer(access.buffer)}` has shape {sizes}{describe_inputs(example)}"
        + quote([(access.op.location, verb)])
    )


def _always_fails(access: Access) -> bool:
    """Whether `access` leaves its buffer in each call that runs it, whatever the sizes and scalars.

    A program that is right for some sizes has a precondition, not a fault. A schedule may give the
    other sizes a copy of the statement, so the copies from one place in the source count as one.
    """
    model, origin = RegionModel(access.analysis, access.analysis.top), access.op.location
    copies = [
        each
        for each in access.analysis.accesses
        if each.is_write == access.is_write and each.op.location == origin
    ]
    if any(is_too_deep(index) for each in copies for index in each.indices):
        return False
    runs = [model.nest(each.site) for each in copies]
    fails = [
        replace(nest, condition=all_of([nest.condition, _is_outside(each)]))
        for nest, each in zip(runs, copies)
    ]
    nests = model.prepare(runs + fails)
    if any(atom.kind in ("load", "data") for atom in model.parameters):
        return False
    wrong = model.elements(nests[len(runs) :], must=True)
    return not wrong.is_empty() and bool(model.elements(nests[: len(runs)]).is_subset(wrong))
