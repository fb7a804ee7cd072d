"""Rewrites the serial loops of upstream's `scf` and `affine` dialects as `tir` loops."""

from collections.abc import Sequence
from functools import partial, reduce

from mlir import ir

from tirbridge.analysis.expr import all_of, any_of, compare
from tirbridge.dialects import tir
from tirbridge.ir.attributes import constraints_of, read_affine_map
from tirbridge.ir.constants import unused_name
from tirbridge.ir.structure import body_of, collect, is_argument, name_of, owner_of
from tirbridge.schedule import emit
from tirbridge.schedule.nests import UPSTREAM_LOOPS, has_tir_form, loops_around
from tirbridge.schedule.rewrite import before, move_here, redirect, substitute
from tirbridge.schedule.scratch import allocate_as
from tirbridge.schedule.step import ID, Step

_EXTREMA = {"affine.min": "arith.minsi", "affine.max": "arith.maxsi"}


def _apply(formula: ir.AffineMap, operands: Sequence[ir.Value]) -> list[ir.Value]:
    return read_affine_map(formula, emit.index, operands.__getitem__, emit.combine)


def _replace(step: Step, op: ir.OpView, results: Sequence[ir.Value]) -> None:
    for old, new in zip(op.results, results):
        old.replace_all_uses_with(new)
    step.discard(op)


def _lower_map(step: Step, op: ir.OpView) -> None:
    name, operands = name_of(op), list(op.operands)
    skipped = {"affine.load": 1, "affine.store": 2}.get(name, 0)
    values = _apply(op.attributes["map"].value, operands[skipped:])
    if name == "affine.store":
        emit.store(operands[0], operands[1], values)
    elif name == "affine.load":
        values = [emit.load(operands[0], values)]
    elif name in _EXTREMA:
        values = [reduce(partial(emit.combine, _EXTREMA[name]), values)]
    _replace(step, op, values)


def _lower_branch(step: Step, op: ir.OpView) -> None:
    formula, are_equations = constraints_of(op)
    values = map(emit.variable, _apply(formula, list(op.operands)))
    test = all_of(compare("eq" if flag else "ge", x) for flag, x in zip(are_equations, values))
    types = [result.type for result in op.results]
    branch = ir.Operation.create("scf.if", types, [emit.condition(any_of([test]))], regions=2)
    for old, new in zip(op.regions, branch.regions):
        for body in old:
            *ops, end = body.operations
            with ir.InsertionPoint(ir.Block.create_at_start(new)):
                move_here(ops)
                ir.Operation.create("scf.yield", [], list(end.operands))
    _replace(step, op, branch.results)


def _read_range(loop: ir.OpView) -> tuple[list[ir.Value], list[ir.Value]]:
    """Its start, stop and step as indices, and the first of the values that it carries."""
    operands = list(loop.operands)
    if name_of(loop) == "scf.for":
        return [emit.cast(each, ir.IndexType.get()) for each in operands[:3]], operands[3:]
    ends = []
    for key, name in ("lowerBoundMap", "arith.maxsi"), ("upperBoundMap", "arith.minsi"):
        formula = loop.attributes[key].value
        ends.append(reduce(partial(emit.combine, name), _apply(formula, operands)))
        operands = operands[formula.n_inputs :]
    return [*ends, emit.index(loop.attributes["step"].value)], operands


def _find_cell(first: ir.Value, result: ir.Value, cells: list[ir.Value]) -> ir.Value | None:
    """The scratch of an outer loop, if this loop only goes on with the value there."""
    if is_argument(first) or name_of(load := owner_of(first)) != "memref.load":
        return None
    users = [use.owner for use in result.uses]
    if [(name_of(op), list(op.operands)[1:]) for op in users] != [("memref.store", [load.memref])]:
        return None
    is_alone = len(list(first.uses)) == 1 and load.operation.block == users[0].operation.block
    return load.memref if load.memref in cells and is_alone else None


def _lower_loop(step: Step, loop: ir.OpView, cells: list[ir.Value]) -> None:
    """What it carries from one iteration to the next goes through scratch."""
    (start, stop, stride), firsts = _read_range(loop)
    own, body = [], body_of(loop)
    for first, result in zip(firsts, list(loop.results)):
        if (cell := _find_cell(first, result, cells)) is None:
            cells.append(cell := allocate_as(first.type, [], step.buffer_name("carried"), "global"))
            emit.store(first, cell, [])
        else:
            step.discard(next(iter(result.uses)).owner)
        own.append(cell)
    taken = {each.var_name.value for each in loops_around(loop)}
    name = next((each for each in "ijklpq" if each not in taken), unused_name("i", taken))
    new = tir.ForOp(start, emit.combine("arith.subi", stop, start), stride, name=name)
    if ID in loop.attributes:
        new.attributes[ID] = loop.attributes[ID]
    *ops, end = body.operations
    counter, *carried = body.arguments
    with ir.InsertionPoint(new.body):
        substitute(counter, new.induction_variable)
        for value, cell in zip(carried, own):
            value.replace_all_uses_with(emit.load(cell, []))
        move_here(ops)
        for value, cell in zip(end.operands, own):
            emit.store(value, cell, [])
    _replace(step, loop, [emit.load(cell, []) for cell in own])


def lower_variables(step: Step) -> None:
    """A `memref.alloca` of one element becomes scratch, which the steps can expand."""
    for op in collect(step.function, "memref.alloca"):
        kind, users = op.result.type, [use.owner for use in op.result.uses]
        is_plain = all(name_of(each) in ("memref.load", "memref.store") for each in users)
        is_scalar = isinstance(kind.element_type, ir.IntegerType | ir.FloatType) and set(
            kind.shape
        ) <= {1}
        if is_plain and is_scalar and any(map(loops_around, users)):
            with before(op):
                cell = allocate_as(kind.element_type, [], step.buffer_name("variable"), "global")
            for user in users:
                with before(user):
                    redirect(user, cell, [])
            step.discard(op)


def lower_upstream_loops(step: Step, root: ir.OpView) -> None:
    """Those in `root`. A loop stays if it carries an index, a vector or a buffer."""
    cells: list[ir.Value] = []
    for op in collect(root, "affine.if", "affine.apply", "affine.load", "affine.store", *_EXTREMA):
        with before(op):
            (_lower_branch if op.regions else _lower_map)(step, op)
    # Not all at once, since a branch has moved what it held.
    for op in collect(root, *UPSTREAM_LOOPS):
        if has_tir_form(op):
            with before(op):
                _lower_loop(step, op, cells)
