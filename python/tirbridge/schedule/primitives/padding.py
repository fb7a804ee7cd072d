"""Rounds the loops of a block up, by giving it padded copies of its buffers."""

from collections.abc import Sequence

from mlir import ir

from tirbridge import _native
from tirbridge.analysis.accesses import Access, buffers_of, reads, require_plain, writes
from tirbridge.analysis.expr import (
    TRUE,
    ZERO,
    Atom,
    Expr,
    all_of,
    less,
    lower_bound,
    maximum,
    minimum,
)
from tirbridge.analysis.reductions import find_update
from tirbridge.dialects import tir
from tirbridge.ir.ops import Role
from tirbridge.ir.structure import (
    collect,
    contains,
    is_argument,
    name_of,
    ops_in,
    owner_of,
    role_of,
    scope_of,
    value_name,
)
from tirbridge.schedule import emit
from tirbridge.schedule.domains import loop_of_each_iterator
from tirbridge.schedule.handles import Block
from tirbridge.schedule.nests import contents, is_visible, loops_around, outer_accesses
from tirbridge.schedule.rewrite import after, before, loop_nest, use_iterators, wrap_in_if
from tirbridge.schedule.scratch import allocate, keep_independent
from tirbridge.schedule.step import Step, label
from tirbridge.schedule.stored_padding import RoundedLoops

_LARGEST = 1 << 20
# Each of these takes zero to zero.
_CASTS = {f"arith.{name}" for name in ("extf", "truncf", "extsi", "extui", "sitofp", "uitofp")}


def pad_einsum(step: Step, block: Block | str, padding: Sequence[int]) -> None:
    """Round the extent of each iterator up to a multiple of its entry in `padding`.

    Each iterator must be bound to a loop of its own, and a padded one must index buffers by
    itself. The block gets padded copies of those buffers, which blocks named `X_pad` fill and
    crop. Padded terms of a reduction are its identity, or else are skipped by a test.

    An input that it does not index by itself is read in place, if its layout has left the room.
    """
    op = step.block(block)
    step.action = f"pad {label(op)}"
    is_valid = isinstance(padding, list) and len(padding) == len(op.iterators)
    if not is_valid or any(type(each) is not int or not 0 < each <= _LARGEST for each in padding):
        step.refuse(f"padding must list {len(op.iterators)} integers from 1 to 2**20")
    use_iterators(step, op)
    analysis = step.analysis
    loops = loop_of_each_iterator(step, op)
    root = next((loop for loop in loops_around(op) if loop in loops), op)
    extents = {analysis.variable(loop): analysis.reader.bounds(loop)[1] for loop in loops}
    rounded = {v: extent.ceildiv(by) * by for (v, extent), by in zip(extents.items(), padding)}
    padded = {variable: size for variable, size in rounded.items() if size != extents[variable]}
    if not padded:
        return
    accesses = outer_accesses(analysis, op)
    for other in ops_in(op):
        if role_of(other) in (Role.CALL, Role.UNKNOWN) or name_of(other) == "scf.while":
            step.refuse(f"its `{name_of(other)}` would also run on the padding", other)
    require_plain(analysis.accesses_in(op))
    room = RoundedLoops(extents, rounded, analysis.site_of(root).conditions)
    in_place = _find_roomy(accesses, padded, room)
    _check_subscripts(step, op, root, accesses, padded, in_place)

    copies = []
    summed = [v for v in padded if any(v not in store.indices for store in writes(accesses))]
    fills = _neutral_fills(step, op, accesses, summed, room, in_place) if summed else {}
    copied = [a for a in accesses if a.buffer not in in_place and padded.keys() & {*a.indices}]
    for buffer in buffers_of(copied):
        own = [access for access in accesses if access.buffer == buffer]
        axes = list(zip(own[0].indices, analysis.reader.shape(buffer)))
        shape = [maximum(rounded.get(index, size), ZERO) for index, size in axes]
        real = [minimum(extents.get(index, size), size) for index, size in axes]
        name = f"{value_name(buffer)}_pad"
        with before(root):
            cache = allocate(buffer, shape, step.buffer_name(name), scope_of(buffer))
            if not _is_overwritten(step, op, own, extents):
                fill = (fills or {}).get(buffer, 0)
                copies.append(
                    _copy(step, name + "_in" * bool(writes(own)), buffer, cache, shape, real, fill)
                )
        if writes(own):
            with after(root):
                copies.append(_copy(step, name, cache, buffer, real, real, 0))
        for access in own:
            access.op.operands[int(access.is_write)] = cache

    values = dict(zip(extents, map(emit.variable, op.body.arguments)))
    for check in collect(op, "cf.assert"):
        wrap_in_if([check], all_of(less(values[each], extents[each]) for each in padded))
    if fills is None:
        ops = contents(op.body)
        test = all_of(less(values[variable], extents[variable]) for variable in summed)
        wrap_in_if(ops[ops.index(op.init) + 1 :] if op.init else ops, test)
    for at, (loop, size) in enumerate(zip(loops, rounded.values())):
        with before(loop):
            loop.operands[1] = emit.cast(emit.index(size), loop.extent.type)
            op.operands[len(loops) + at] = emit.index(size)
    step.tidy()
    keep_independent(step, [op, *copies])


def _find_roomy(
    accesses: list[Access], padded: dict[Expr, Expr], room: RoundedLoops
) -> list[ir.Value]:
    """The inputs that cannot be given a padded copy, and need none."""
    atoms = {variable.atom for variable in padded}
    tiled = [a for a in accesses if any(i not in padded and atoms & {*i.atoms} for i in a.indices)]
    return [
        buffer
        for buffer in buffers_of(tiled)
        if all(room.has_room(access) for access in accesses if access.buffer == buffer)
    ]


def _is_overwritten(
    step: Step, block: tir.BlockOp, accesses: list[Access], extents: dict[Expr, Expr]
) -> bool:
    """Whether the first of `accesses`, which share a subscript, writes all of the padded copy."""
    analysis, first = step.analysis, accesses[0]
    indices = {*first.indices}
    if block.init and first.site is analysis.inside(block.init):
        always = {*analysis.iterators(block, "spatial", "opaque")}
    else:
        always = {*extents} if first.site is analysis.inside(block) else set()
    is_plain = bool(always) and indices <= always and len(indices) == len(first.indices)
    others = (extents[variable] for variable in always - indices)
    return first.is_write and is_plain and all(lower_bound(extent) >= 1 for extent in others)


def _check_subscripts(
    step: Step,
    block: tir.BlockOp,
    root: ir.OpView,
    accesses: list[Access],
    padded: dict[Expr, Expr],
    in_place: list[ir.Value],
) -> None:
    """The extra iterations may touch nothing but padding, and what the others touch."""
    analysis, atoms = step.analysis, {variable.atom for variable in padded}
    if strays := [a for a in analysis.accesses_in(root) if not contains(block, a.op)]:
        step.refuse("its loops also load from memory", strays[0].op)

    def is_risky(atom: Atom) -> bool:
        return atom in atoms or atom.kind == "data"

    def is_plain(access: Access) -> bool:
        return all(index in analysis.iterators(block) for index in access.indices) and any(
            index in padded for index in access.indices
        )

    for access in accesses:
        name = value_name(access.buffer)
        indices = () if access.buffer in in_place else access.indices
        if any(index not in padded and any(map(is_risky, index.atoms)) for index in indices):
            step.refuse(f"a padded iterator must index `{name}` by itself", access.op)
        subscripts = {each.indices for each in accesses if each.buffer == access.buffer}
        if len(subscripts) > 1 and not padded.keys().isdisjoint(indices):
            step.refuse(f"it uses `{name}` with different subscripts", access.op)
        # In a padded iteration, a test may let through an access that it used to stop.
        inner = zip(access.site.bodies, access.site.conditions)
        tests = [test for body, test in inner if name_of(body.owner) != "tir.init"]
        tests = tests[len(analysis.inside(block).bodies) :]
        if any(is_risky(atom) for test in tests for atom in test.atoms) and not is_plain(access):
            step.refuse(f"its access to `{name}` depends on a test of a padded iterator", access.op)
        if not is_visible(access.buffer, analysis.site_of(root).body, root):
            step.refuse(f"`{name}` is allocated inside its loops", access.op)
    for variable, iterator in zip(analysis.iterators(block), block.iterators):
        is_missing = any(variable not in store.indices for store in writes(accesses))
        if variable in padded and is_missing and iterator.kind != "reduce":
            step.refuse(f"`{iterator.name}` is {iterator.kind}, but does not index every output")


def _neutral_fills(
    step: Step,
    block: tir.BlockOp,
    accesses: list[Access],
    summed: list[Expr],
    room: RoundedLoops,
    in_place: list[ir.Value],
) -> dict[ir.Value, int | float] | None:
    """What to pad inputs with so that the extra terms change nothing, if anything does that."""
    body = step.analysis.inside(block)
    stores = [a for a in writes(accesses) if not (block.init and contains(block.init, a.op))]
    if len(stores) != 1 or stores[0].site is not body or not (update := find_update(stores[0])):
        return None
    operands = list(owner_of(stores[0].op.operands[0]).operands)
    terms = [value for value in operands if value != update.load.result]
    if len(operands) != 2 or len(terms) != 1:
        return None
    loads = {access.op.result: access for access in reads(accesses)}
    is_sum = update.reducer in ("arith.addf", "arith.addi")
    factors = [loads.get(value) for value in (_factors(terms[0]) if is_sum else terms)]
    if update.reducer == "arith.addi" and any(factors):
        factors = [load for load in factors if load]
    # Every float factor must be padding, since zero times infinity is not zero.
    fills = {}
    for load in factors:
        if not load or load.buffer == stores[0].buffer:
            return None
        if load.buffer not in in_place and not {*summed} <= {*load.indices}:
            return None
        fill = fills[load.buffer] = _native.identity(update.reducer, terms[0].type)
        if load.buffer in in_place and not room.reads_only(load, summed, fill):
            return None
    return fills


def _factors(value: ir.Value) -> list[ir.Value]:
    name = None if is_argument(value) else name_of(owner_of(value))
    if name in ("arith.mulf", "arith.muli") or name in _CASTS:
        return [factor for operand in owner_of(value).operands for factor in _factors(operand)]
    return [value]


def _copy(
    step: Step,
    name: str,
    source: ir.Value,
    target: ir.Value,
    shape: list[Expr],
    real: list[Expr],
    fill: int | float,
) -> tir.BlockOp:
    """Copy the first `real` elements of each axis, and write `fill` to the rest of `shape`."""
    with loop_nest(shape, [f"i{at}" for at in range(len(shape))]) as loops:
        iterators = [
            tir.Iterator("spatial", f"v{at}", 0, loop.extent, loop.induction_variable)
            for at, loop in enumerate(loops)
        ]
        block = tir.BlockOp(step.block_name(name), iterators)
    point, element = list(block.body.arguments), source.type.element_type
    sides = zip(point, real, shape)
    test = all_of(less(emit.variable(at), limit) for at, limit, size in sides if limit != size)
    with ir.InsertionPoint(block.body):
        if test == TRUE:
            value = emit.load(source, point)
        else:
            value = ir.Operation.create(
                "scf.if", [element], [emit.condition(test)], regions=2
            ).result
            for region, is_real in zip(owner_of(value).regions, (True, False)):
                with ir.InsertionPoint(ir.Block.create_at_start(region)):
                    result = emit.load(source, point) if is_real else emit.constant(fill, element)
                    ir.Operation.create("scf.yield", operands=[result])
        emit.store(value, target, point)
    return block
