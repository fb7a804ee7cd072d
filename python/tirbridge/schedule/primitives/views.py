"""Steps that turn views and reshapes into plain subscripts."""

import math

from mlir import ir

from tirbridge.analysis.accesses import Access, Analysis, name_buffer
from tirbridge.analysis.expr import (
    ZERO,
    Atom,
    Condition,
    Expr,
    all_equal,
    all_of,
    any_of,
    at_most,
    less,
    lift,
    within,
)
from tirbridge.analysis.footprints import linearize
from tirbridge.analysis.polynomials import DigitSimplifier, are_equal
from tirbridge.analysis.solver import is_possible
from tirbridge.dialects import tir
from tirbridge.ir.attributes import groups_of
from tirbridge.ir.structure import (
    collect,
    is_buffer,
    is_scratch,
    is_view,
    name_of,
    origin_of,
    owner_of,
    value_name,
)
from tirbridge.schedule import emit
from tirbridge.schedule.handles import Block
from tirbridge.schedule.rewrite import before, loop_nest, move_here, rebuild, redirect, sweep
from tirbridge.schedule.scratch import allocate
from tirbridge.schedule.step import Step, label
from tirbridge.schedule.unflattening import SplitBlock, Unflattening, counting_loops

# The name of the location of an assertion that raises `BoundsError`.
_BOUNDS_CHECK = "bounds check"

Move = tuple[ir.OpView, ir.Value, list[ir.Value]]
"""A load or a store, and the buffer and the indices that it is to have."""


def find_viewed(scope: ir.OpView) -> list[ir.OpView]:
    """The loads and stores in `scope` that go through a view."""
    return [op for op in collect(scope, "memref.load", "memref.store") if is_view(op.memref)]


def fold_views(step: Step, block: Block | str) -> None:
    """Make the loads and stores of a block, or of `root`, name the buffers under their views.

        %V = memref.subview %X[2] [4] [3]
        Y[vi] = V[vi]                           =>      Y[vi] = X[vi * 3 + 2]

    Each access must provably stay inside its view. That a view fits its buffer is still checked,
    by an assertion. Views that nothing else uses are removed.
    """
    scope = step.scope(block)
    step.action = f"fold the views of {label(scope)}"
    accesses, analysis = find_viewed(scope), step.analysis
    views = list(dict.fromkeys(view for op in accesses for view in _chain(op.memref)))
    for op in accesses:
        _check_foldable(step, op)
    moves = [_resolve(step, analysis.accesses_in(op)[0]) for op in accesses]
    for view in views:
        _assert_fit(analysis, view)
    _redirect_all(moves)
    step.tidy()
    _remove_unused(step, views)


def _chain(buffer: ir.Value) -> list[ir.OpView]:
    """The views from `buffer` down to its origin."""
    return [owner_of(buffer), *_chain(owner_of(buffer).operands[0])] if is_view(buffer) else []


def _simplifier(
    analysis: Analysis, op: ir.OpView, inside: tir.BlockOp | None = None
) -> DigitSimplifier:
    site, read = analysis.site_of(op), analysis.reader
    loops = [loop for loop in site.loops if isinstance(loop, tir.ForOp)]
    counters = {analysis.variable(loop).atoms[0]: loop for loop in loops}
    counters |= counting_loops(read, inside) if inside else {}
    bounds = {atom: read.bounds(loop) for atom, loop in counters.items()}
    return DigitSimplifier({atom: each[1] for atom, each in bounds.items() if each[0] == ZERO})


def _check_foldable(step: Step, op: ir.OpView) -> None:
    analysis, view = step.analysis, op.memref
    access, *others = analysis.accesses_in(op)
    found, kind = access.footprint, access.buffer.type
    is_exact = found and found.indices is not None and not (found.lanes or found.is_ambiguous)
    is_alike = (kind.element_type, kind.memory_space) == (
        view.type.element_type,
        view.type.memory_space,
    )
    if others or not is_exact or not is_alike:
        step.refuse(f"it cannot tell which element of `{name_buffer(access.buffer)}` this is", op)
    simplify, read = _simplifier(analysis, op), analysis.reader
    checked = list(zip(access.indices, read.shape(access.buffer)))
    for index, size in zip(map(read.expr, op.indices), read.shape(view)):
        if (index, size) in checked or simplify.is_below(index, size):
            continue
        if is_possible([*access.site.conditions, ~within(index, 0, size)], analysis.facts):
            step.refuse(f"this may leave its view of `{name_buffer(access.buffer)}`", op)


def _resolve(step: Step, access: Access) -> Move:
    """The element, in terms of the iterators of its block."""
    local = Analysis(step.function, inside=access.site.block)
    (own,) = local.accesses_in(access.op)
    simplify = _simplifier(local, access.op, access.site.block)
    with before(access.op):
        indices = [emit.index(simplify(index)) for index in own.indices]
    return access.op, origin_of(access.op.memref), indices


def _redirect_all(moves: list[Move]) -> None:
    """The last first, since the subscript of one may be the result of an earlier load."""
    for move in reversed(moves):
        redirect(*move)


def _count(sizes: list[Expr]) -> Expr:
    return math.prod(sizes, start=lift(1))


def _fits(analysis: Analysis, view: ir.OpView) -> Condition:
    """What the lowering would check of `view`."""
    name, read = name_of(view), analysis.reader
    if not is_buffer(view.results[0]) or not is_buffer(view.operands[0]):
        return all_of([])
    shape, source = read.shape(view.results[0]), read.shape(view.operands[0])
    rooms: list[tuple[Expr, Expr]] = []
    tests: list[Condition] = []
    if name == "memref.cast":
        return all_equal(shape, source)
    if name == "memref.reshape":
        rooms = [(_count(shape), _count(source))]
    elif name == "memref.expand_shape":
        rooms = [(_count([shape[at] for at in g]), n) for g, n in zip(groups_of(view), source)]
    elif name == "memref.subview":
        for first, size, stride, room in zip(*read.window(view), source):
            tests += [within(first, 0, room), within(first + (size - 1) * stride, 0, room)]
    elif name == "memref.reinterpret_cast":
        (first,), sizes, strides = read.window(view)
        last = sum(((size - 1) * stride for size, stride in zip(sizes, strides)), first)
        tests = [at_most(0, first)]
        rooms = [(last + 1, _count(read.shape(origin_of(view.operands[0]))))]
    tests += [at_most(*pair) for pair in rooms if not are_equal(*pair)]
    return any_of([all_of(tests), *(less(size, 1) for size in shape)])


def _assert_fit(analysis: Analysis, view: ir.OpView) -> None:
    fits = _fits(analysis, view)
    if is_possible([*analysis.site_of(view).conditions, ~fits], analysis.facts):
        text = f"a view of `{name_buffer(origin_of(view.operands[0]))}` is out of bounds"
        with before(view):
            ir.Operation.create(
                "cf.assert",
                operands=[emit.condition(fits)],
                attributes={"msg": ir.StringAttr.get(text)},
                loc=ir.Location.name(_BOUNDS_CHECK, view.location),
            )


def _remove_unused(step: Step, views: list[ir.OpView]) -> None:
    """Sizes that were read from a view are computed without it."""
    sizes = [use.owner for view in views for use in view.results[0].uses]
    sizes = [op for op in sizes if name_of(op) == "memref.dim"]
    for op, size in [(op, step.analysis.reader.expr(op.result)) for op in sizes]:
        if all(atom.kind != "data" for atom in size.atoms):
            with before(op):
                op.result.replace_all_uses_with(emit.index(size))
            step.discard(op)
    step.tidy()

    def is_unused(view: ir.OpView) -> bool:
        return not any(list(result.uses) for result in view.results)

    while view := next(filter(is_unused, views), None):
        views = [other for other in views if other != view]
        shape = view.operands[1] if name_of(view) == "memref.reshape" else None
        view.operation.erase()
        if shape is not None and is_scratch(shape) and not is_view(shape):
            users = [use.owner for use in shape.uses]
            if all(name_of(op) == "memref.store" for op in users):
                for op in (*users, owner_of(shape)):
                    op.operation.erase()


def unflatten(step: Step, block: Block | str) -> None:
    """Split the loops of a block, or of `root`, whose variable a reshape takes apart again.

        for i in range(m * n):                      for i_0, i_1 in T.grid(m, n):
            P[vi] = X[vi // n, vi % n]      =>          P[vi_0, vi_1] = X[vi_0, vi_1]

    An axis of scratch that is read as `P[vi * n + vj]` is split too, and with it the loops of the
    other blocks that use it. Every instance runs in its old order, so the step is never refused.
    """
    scope = step.scope(block)
    step.action = f"unflatten {label(scope)}"
    plan = Unflattening(step.analysis, scope)
    renewed = {}
    for buffer, shape in plan.shapes.items():
        with before(owner_of(buffer)):
            renewed[buffer] = allocate(buffer, shape, str(value_name(buffer)), "global")
        step.discard(owner_of(buffer))
    blocks = [_split_stage(step, stage, renewed) for stage in plan.stages if stage.changed]
    step.tidy()
    for each in blocks:
        sweep(each)


def _split_stage(step: Step, stage: SplitBlock, renewed: dict[ir.Value, ir.Value]) -> tir.BlockOp:
    block, old = stage.block, stage.block.iterators
    # An op's hash changes with its operands.
    changed = [(op, each) for op, each in stage.subscripts.items() if op in stage.changed]
    parts: list[list[tir.Iterator]] = [[each] for each in old]
    digits = {loop: each for loop, each in stage.digits.items() if each[1:]}
    owners = [next((x for x in digits if x.induction_variable == it.binding), None) for it in old]
    for at, loop in enumerate(owners):
        if loop is None:
            continue
        extents = [stage.extents[digit] for digit in digits[loop]]
        names = [f"{loop.var_name.value}_{number}" for number in range(len(extents))]
        with before(loop), loop_nest(extents, names) as nest:
            move_here(list(loop.body.operations))
        parts[at] = [
            old[at]._replace(
                name=f"{old[at].name}_{number}", extent=each.extent, binding=each.induction_variable
            )
            for number, each in enumerate(nest)
        ]
        step.discard(loop)
    with before(block):
        new = rebuild(step, block, [it for each in parts for it in each], block.predicate)

    arguments, values = iter(new.body.arguments), dict[Atom, Expr]()
    with ir.InsertionPoint.at_block_begin(new.body), new.location:
        for iterator, loop in zip(block.body.arguments, owners):
            own = [emit.variable(iterator).atoms[0]] if loop is None else digits[loop]
            values |= {digit: emit.variable(next(arguments)) for digit in own}
            sizes = [stage.extents.get(digit, ZERO) for digit in own]
            iterator.replace_all_uses_with(emit.index(linearize([values[d] for d in own], sizes)))
    moves = []
    for op, indices in changed:
        with before(op):
            given = [emit.index(index.replace(values.get)) for index in indices]
        moves.append((op, renewed.get(op.memref, op.memref), given))
    _redirect_all(moves)
    return new
