"""Steps that merge a block into its consumers or its producer."""

from collections.abc import Sequence

from mlir import ir

from tirbridge.analysis.accesses import (
    Access,
    Site,
    block_of,
    buffers_of,
    reads,
    require_plain,
    writes,
)
from tirbridge.analysis.conflicts import find_conflicts, find_interference
from tirbridge.analysis.coverage import is_covered
from tirbridge.analysis.expr import Expr
from tirbridge.analysis.inverse import SubscriptInverse
from tirbridge.dialects import tir
from tirbridge.ir.structure import ancestors, collect, contains, value_name
from tirbridge.schedule import emit
from tirbridge.schedule.handles import Block
from tirbridge.schedule.nests import captured, child_in, is_visible, outer_accesses, own_nest
from tirbridge.schedule.rewrite import (
    after,
    before,
    clone,
    remove_nest,
    restrict,
    sweep,
    twin,
    unwrap,
    use_iterators,
    wrap_in_if,
)
from tirbridge.schedule.rounding import keep_rounding
from tirbridge.schedule.scratch import hoist, is_scratch, keep_independent
from tirbridge.schedule.step import Step, label


def _element(access: Access) -> list[Expr]:
    """The indices of `access`, for use beside it."""
    return list(map(emit.variable, access.index_values))


def _paste(block: tir.BlockOp, instance: Sequence[Expr]) -> tir.BlockOp:
    """A copy of `block` for one instance, at the current insertion point, ready to unwrap."""
    values = list(map(emit.index, instance))
    copy: tir.BlockOp = clone(block)
    for iterator, value in zip(copy.body.arguments, values):
        iterator.replace_all_uses_with(value)
    return copy


def _span(step: Step, ops: list[ir.OpView]) -> tuple[Site, ir.OpView]:
    """The innermost body that holds all of `ops`, and its first statement that holds one."""
    analysis = step.analysis
    frame = analysis.common_site(*map(analysis.site_of, ops))
    return frame, min((child_in(frame.body, op) for op in ops), key=analysis.position)


def _expose(step: Step, block: tir.BlockOp, places: list[Access]) -> None:
    """Make all that `block` uses visible at `places`."""
    ops = [access.op for access in places]
    hidden = [v for v in captured(block) if not all(is_visible(v, block_of(op), op) for op in ops)]
    for value in hidden:
        if not is_scratch(value):
            step.refuse(f"it uses `{value_name(value) or '?'}`, which is not one of its iterators")
    hoist(step, hidden, _span(step, [block, *ops])[1])


def _finish(step: Step, block: tir.BlockOp, hosts: list[ir.OpView], unchecked: bool) -> None:
    step.tidy()
    for host in hosts:
        sweep(host)
    step.tidy()
    root = own_nest(block)
    hosts = [host for host in hosts if not contains(root, host)]
    remove_nest(step, block)
    if not unchecked:
        keep_independent(step, hosts)


def _host(access: Access) -> ir.OpView:
    """What holds `access`, and gives no value, so that no sweep erases it."""
    return access.site.block or next(op for op in ancestors(access.op) if not op.results)


def compute_inline(step: Step, block: Block | str, *, unchecked: bool = False) -> None:
    """Remove a block that is one store to scratch, and compute its value at each read.

        P[vi] = X[vi] * 3
        Y[vj] = P[vj + 1] + 1       =>      Y[vj] = X[vj + 1] * 3 + 1

    What the block reads must not change between the store and a read. The value is rounded as
    before: a product that goes into a sum becomes `T.fma(a, b, -0.0)`, so that it does not fuse.
    """
    producer = step.block(block)
    step.action = f"inline {label(producer)}"
    if producer.init:
        step.refuse("it is a reduction")
    use_iterators(step, producer)
    stores = writes(step.analysis.accesses_in(producer))
    if len(stores) != 1 or block_of(stores[0].op) != producer.body:
        step.refuse("its body is not a single, unconditional store", producer)
    buffer, name = stores[0].buffer, value_name(stores[0].buffer)
    if not is_scratch(buffer):
        step.refuse(f"it writes the parameter `{name}`, which the caller can see", stores[0].op)
    users = [access for access in step.analysis.accesses_to(buffer) if access not in stores]
    require_plain(stores + users)
    for access in users:
        if access.is_write or contains(producer, access.op):
            reason = "is written elsewhere too" if access.is_write else "is also its input"
            step.refuse(f"`{name}` {reason}", access.op)
    _expose(step, producer, users)

    own, users = step.analysis.accesses_in(producer), reads(step.analysis.accesses_to(buffer))
    (store,) = writes(own)
    frame, first = _span(step, [producer, *(read.op for read in users)])
    for read in () if unchecked else users:
        if not is_covered(read, [store], frame):
            step.refuse(f"it may not have written each element of `{name}` that is read", read.op)
        if conflict := find_interference(store, read, reads(own), True, frame):
            step.refuse(f"a read would move past a write: {conflict}")
    inverse = SubscriptInverse(producer, store, frame, first)
    step.refuse_any([inverse.find_obstacle(needs_domain=False)])

    hosts = list(dict.fromkeys(map(_host, users)))
    for read in users:
        with before(read.op):
            copy = _paste(producer, inverse.instance_at(_element(read)))
        result = twin(store.op, producer, copy)
        read.op.result.replace_all_uses_with(result.operands[0])
        unwrap(step, copy)
        keep_rounding(step, result.operands[0])
        step.discard(result)
    _finish(step, producer, hosts, unchecked)


def _find_input(step: Step, consumer: tir.BlockOp) -> ir.Value:
    """The buffer that `consumer` reads and that was written last."""
    analysis = step.analysis
    inputs = buffers_of(reads(analysis.accesses_in(consumer)))
    earlier = (
        a for a in writes(analysis.accesses_to(*inputs)) if a.position < analysis.position(consumer)
    )
    if not (found := [store.buffer for store in earlier]):
        step.refuse("no earlier statement writes what it reads")
    return found[-1]


def reverse_compute_inline(step: Step, block: Block | str, *, unchecked: bool = False) -> None:
    """Remove a block whose instances each read their own element of a buffer, and run each
    where that element is stored.

        P[vi] = X[vi] * 3
        Y[vj] = P[vj] + 1           =>      Y[vi] = X[vi] * 3 + 1

    The producer keeps its store if anything else can see it. If the producer is a reduction, the
    block must be a plain copy, and the reduction then accumulates where that copies to.
    """
    consumer = step.block(block)
    step.action = f"inline {label(consumer)} into its producer"
    if consumer.init or collect(consumer, "tir.block")[1:]:
        step.refuse("it is a reduction" if consumer.init else "it holds other blocks")
    use_iterators(step, consumer)
    buffer = _find_input(step, consumer)
    name = value_name(buffer)
    _expose(step, consumer, writes(step.analysis.accesses_to(buffer)))

    analysis = step.analysis
    own = outer_accesses(analysis, consumer)
    loads, stores = [a for a in own if a.buffer == buffer], writes(analysis.accesses_to(buffer))
    require_plain(loads + stores)
    frame, first = _span(step, [consumer, *(store.op for store in stores)])
    if stores[-1].position >= analysis.position(child_in(frame.body, consumer)):
        step.refuse(f"`{name}` is written again once the block has started", stores[-1].op)
    read = next((load for load in loads if block_of(load.op) == consumer.body), None)
    if read is None or any(load.indices != read.indices for load in loads):
        step.refuse(f"each of its instances must read just one element of `{name}`", loads[-1].op)
    inverse = SubscriptInverse(consumer, read, frame, first, stores)
    step.refuse_any([inverse.find_obstacle(needs_domain=True)])
    if not unchecked:
        if not is_covered(read, stores, frame):
            step.refuse(f"it reads elements of `{name}` that may not have been written", read.op)
        for store in stores:
            passengers = [access for access in own if access.buffer != buffer]
            if conflict := find_interference(store, read, passengers, False, frame):
                step.refuse(f"it would move past another access: {conflict}")

    others = [access for access in reads(analysis.accesses_to(buffer)) if access not in loads]
    is_seen = bool(others) or not is_scratch(buffer)
    hosts = list(dict.fromkeys(map(_host, stores)))
    repeated = next(find_conflicts(stores, stores, frame), None)
    is_folded = bool(repeated) and any(_host(access) in hosts for access in others)
    if is_folded:
        _check_fold(step, own, stores, others, frame)
    elif repeated and {*buffers_of(reads(own))} & {*buffers_of(writes(own))}:
        step.refuse(f"it would run more than once for an element: {repeated}")

    # Instances of the producer that the block has no use for need not run at all.
    tests = {store: inverse.test_for(store) for store in stores}
    crops = {_host(store): (store, test) for store, test in tests.items() if test}
    is_cropped = (is_folded or not is_seen) and all(_is_croppable(step, h, buffer) for h in hosts)
    if is_folded and crops and not is_cropped:
        step.refuse(f"it copies only a part of `{name}`, which the producer cannot keep to")
    predicates = {host: test(store.indices) for host, (store, test) in crops.items() if is_cropped}

    for access in stores + others if is_folded else ():
        _fold(step, consumer, own, access, inverse)
    for store, test in () if is_folded else tests.items():
        with after(store.op):
            copy = _paste(consumer, inverse.instance_at(_element(store)))
        for load in loads:
            twin(load.op, consumer, copy).result.replace_all_uses_with(store.op.operands[0])
        if test and not is_cropped:
            wrap_in_if([copy], test(_element(store)))
        unwrap(step, copy)
        keep_rounding(step, store.op.operands[0])
        if not is_seen:
            step.discard(store.op)
    hosts = [
        restrict(step, host, predicates[host]) if host in predicates else host for host in hosts
    ]
    _finish(step, consumer, hosts, unchecked)


def _is_croppable(step: Step, host: ir.OpView, buffer: ir.Value) -> bool:
    """Whether each instance of `host` works on one element of `buffer`, and writes no other."""
    accesses = [a for a in step.analysis.accesses_in(host) if a.is_write or a.buffer == buffer]
    if not isinstance(host, tir.BlockOp) or len({(a.buffer, a.indices) for a in accesses}) != 1:
        return False
    site = step.analysis.site_of(host)
    atoms = (atom for index in accesses[0].indices for atom in index.atoms)
    return all(site.is_fixed(atom) and atom.kind != "load" for atom in atoms)


def _check_fold(
    step: Step, own: list[Access], stores: list[Access], others: list[Access], frame: Site
) -> None:
    require_plain(own + others)
    name = value_name(stores[0].buffer)
    if len(own) != 2 or own[0].op.results[0] != own[1].op.operands[0] or own[0].site != own[1].site:
        step.refuse("the producer is a reduction, and the block is more than a plain copy")
    if not is_scratch(stores[0].buffer):
        step.refuse(f"the producer accumulates in the parameter `{name}`")
    for access in others:
        if _host(access) not in map(_host, stores):
            step.refuse(f"the producer is a reduction, and `{name}` has another reader", access.op)
        if not is_covered(access, stores, frame):
            step.refuse(f"the producer goes on from earlier values of `{name}`", access.op)


def _fold(
    step: Step, consumer: tir.BlockOp, own: list[Access], access: Access, inverse: SubscriptInverse
) -> None:
    """Send `access` to the element that `consumer` would copy its element to."""
    with before(access.op):
        copy = _paste(consumer, inverse.instance_at(_element(access)))
        target = twin(own[1].op, consumer, copy)
        unwrap(step, copy)
        step.discard(target)
        if access.is_write:
            emit.store(access.op.operands[0], target.memref, target.indices)
            step.discard(access.op)
        else:
            access.op.result.replace_all_uses_with(emit.load(target.memref, target.indices))
