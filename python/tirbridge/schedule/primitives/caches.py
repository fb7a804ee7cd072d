"""Steps that stage a buffer through new scratch."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import islpy as isl
from mlir import ir

from tirbridge.analysis.accesses import (
    Access,
    Analysis,
    Site,
    block_of,
    buffers_of,
    reads,
    require_plain,
    writes,
)
from tirbridge.analysis.boxes import Box, Decoder, enclose, restrict
from tirbridge.analysis.conflicts import Instance, find_conflicts
from tirbridge.analysis.coverage import is_covered
from tirbridge.analysis.expr import Atom, Condition, Expr, all_equal, all_of, within
from tirbridge.analysis.regions import RegionModel
from tirbridge.analysis.solver import is_possible
from tirbridge.dialects import tir
from tirbridge.ir.structure import (
    contains,
    is_unsigned,
    is_written,
    name_of,
    owner_of,
    scope_of,
    value_name,
)
from tirbridge.schedule import emit
from tirbridge.schedule.buffers import BufferRef, find_buffer
from tirbridge.schedule.handles import Block
from tirbridge.schedule.inits import find_skipping_loop
from tirbridge.schedule.nests import child_in, is_visible, loops_around, path_in_version
from tirbridge.schedule.rewrite import (
    add_iterators,
    after,
    before,
    box_block,
    redirect,
    sweep,
    use_iterators,
)
from tirbridge.schedule.scratch import allocate, allocate_as, check_scope, keep_independent
from tirbridge.schedule.step import Step, label
from tirbridge.schedule.subexpressions import Subexpression, find_largest, read_subexpression


@dataclass
class Cache:
    """Scratch that stands in for `buffer` around the statement `anchor`."""

    step: Step
    buffer: ir.Value
    anchor: ir.OpView
    name: str
    scope: str
    shape: list[Expr]
    point_of: Callable[[Access], Sequence[Expr]]
    """Where an access goes in the scratch."""
    element_at: Callable[[Sequence[Expr]], Sequence[Expr]]
    """What a point of the scratch stands for."""
    is_plain: bool = True
    holds: tuple[ir.Type, bool] | None = None
    """The type of a value that it holds instead of elements of `buffer`, and if it is unsigned."""
    compute_at: Callable[[Sequence[Expr]], ir.Value] | None = None
    """Emits that value for a point of the scratch."""

    def __post_init__(self) -> None:
        self.copies: list[tir.BlockOp] = []
        self.frame = self.step.analysis.site_of(self.anchor)
        self._model = RegionModel(self.step.analysis, self.frame, self.anchor)

    def _regions(self, inputs: list[Access], outputs: list[Access]) -> list[Box | None]:
        """What must be copied in before the accesses, and out after them."""
        model = self._model
        nests = [model.nest(access.site, self.point_of(access)) for access in inputs + outputs]
        nests = model.prepare([replace(nest, shape=tuple(self.shape)) for nest in nests])
        if not (self.is_plain or all(map(model.is_exact, nests))):
            self.step.refuse("the analysis cannot tell exactly which instances of the block run")
        read, written = nests[: len(inputs)], nests[len(inputs) :]
        needed = [model.elements(read)] if read else []
        results = model.elements(written) if written else None
        if results is not None:
            needed.append(results - model.elements(written, must=True))
        whole = needed[0] | needed[-1] if needed else None
        return [self._enclose(whole, may_fill=not outputs), self._enclose(results, may_fill=False)]

    def _enclose(self, points: isl.Set | None, may_fill: bool) -> Box | None:
        if points is None or points.is_empty():
            return None
        model, decoder = self._model, Decoder(self._model.names)
        box = enclose(points.coalesce(), model.context, decoder)
        if may_fill and self.is_plain and not is_written(self.buffer):
            # To read more of an input costs less than to test each element.
            return restrict(box, model.bounds(self.shape), model.context, decoder)
        return box

    def _check_empty_inits(self, accesses: list[Access]) -> None:
        """A reduction over nothing runs its init, but no copy that is inside its loops."""
        for access in accesses:
            block = access.site.block
            is_in_init = block and block.init and contains(block.init, access.op)
            if block and is_in_init and (loop := find_skipping_loop(self.step, block, self.anchor)):
                cause = "reduces and may be empty, which would skip the copy for the init"
                self.step.refuse(f"{label(loop)} {cause}; decompose that first", loop)

    def install(
        self, inputs: list[Access], outputs: list[Access], use: Callable[[ir.Value], None]
    ) -> Block:
        """Add the scratch and the copies that these accesses need, and pass it to `use`.

        Returns the last copy.
        """
        require_plain(inputs + outputs)
        self._check_empty_inits(inputs + outputs)
        copies = self._regions(inputs, outputs)
        step, made = self.step, self.copies
        if not any(copies):
            step.refuse("the block never touches it")
        with before(self.anchor):
            name = step.buffer_name(self.name.replace(".", "_"))
            if self.holds is None:
                cache = allocate(self.buffer, self.shape, name, self.scope)
            else:
                cache = allocate_as(self.holds[0], self.shape, name, self.scope, self.holds[1])
            if copies[0]:
                suffix = "_in" if copies[1] else ""
                made.append(self._copy(cache, copies[0], self.name + suffix, is_inward=True))
        if copies[1]:
            with after(self.anchor):
                made.append(self._copy(cache, copies[1], self.name, is_inward=False))
        use(cache)
        step.tidy()
        keep_independent(step, made)
        return step.block_handle(made[-1])

    def _copy(self, cache: ir.Value, box: Box, name: str, is_inward: bool) -> tir.BlockOp:
        block = box_block(self.step, name, self.shape, box)
        with ir.InsertionPoint(block.body):
            own = list(block.body.arguments)
            point = list(map(emit.variable, own))
            if self.compute_at:
                emit.store(self.compute_at(point), cache, own)
                return block
            element = list(map(emit.index, self.element_at(point)))
            if is_inward:
                emit.store(emit.load(self.buffer, element), cache, own)
            else:
                emit.store(emit.load(cache, own), self.buffer, element)
        return block


def _is_unsigned(value: ir.Value) -> bool:
    """Integers are signless, so this only chooses the type with which the scratch prints."""
    if name_of(op := owner_of(value)) == "memref.load":
        return is_unsigned(op.memref)
    return all(name_of(use.owner) in ("arith.extui", "arith.uitofp") for use in value.uses)


def _candidates(step: Step, blocks: Sequence[tir.BlockOp], buffer: ir.Value) -> list[ir.OpView]:
    """The statements that a stage for `blocks` could stand at, outermost first."""
    analysis = step.analysis
    first = min(blocks, key=analysis.position)
    common = analysis.common_site(*map(analysis.site_of, blocks))
    path = path_in_version(child_in(common.body, first))
    found = [op for op in path if is_visible(buffer, analysis.site_of(op).body, op)]
    if not found:
        step.refuse("it is allocated inside the block")
    return found


def _place_for_reads(step: Step, blocks: Sequence[tir.BlockOp], loads: list[Access]) -> ir.OpView:
    """The outermost statement from whose start on nothing changes what `loads` will see."""
    analysis, conflict = step.analysis, None
    stores = writes(analysis.accesses_to(loads[0].buffer))
    for anchor in _candidates(step, blocks, loads[0].buffer):
        frame, start = analysis.site_of(anchor), analysis.position(anchor)
        later = [store for store in stores if store.site.lies_in(frame) and store.position > start]
        if not (conflict := next(find_conflicts(later, loads, frame), None)):
            return anchor
    step.refuse(f"a copy would be out of date: {conflict}")


def place_for_writes(step: Step, block: tir.BlockOp, buffer: ir.Value) -> ir.OpView:
    """The outermost statement in which only `block` touches `buffer`."""
    others = [a.op for a in step.analysis.accesses_to(buffer) if not contains(block, a.op)]
    candidates = _candidates(step, [block], buffer)
    return next(op for op in candidates if not any(contains(op, other) for other in others))


def find_exposed(accesses: list[Access], frame: Site) -> list[Access]:
    return [load for load in reads(accesses) if not is_covered(load, writes(accesses), frame)]


def plain_stage(step: Step, buffer: ir.Value, anchor: ir.OpView, scope: object) -> Cache:
    scope = check_scope(step, scope)
    name, shape = f"{value_name(buffer)}_{scope}", step.analysis.reader.shape(buffer)
    return Cache(step, buffer, anchor, name, scope, shape, lambda a: a.indices, lambda p: p)


def _loads_of(
    step: Step, handles: object, buffer: ir.Value
) -> tuple[list[tir.BlockOp], list[Access]]:
    if not isinstance(handles, list):
        step.refuse(f"consumer_blocks must be a list, but got {handles!r:.80}")
    blocks, loads = list(dict.fromkeys(map(step.block, handles))), []
    for block in blocks:
        if not (own := reads(step.analysis.accesses_in(block, buffer))):
            step.refuse(f"{label(block)} does not read it")
        loads += own
    return blocks, list(dict.fromkeys(loads))


def use_cache(accesses: list[Access], cache: ir.Value) -> None:
    require_plain(accesses)
    for access in accesses:
        access.op.operands[int(access.is_write)] = cache


def cache_read(
    step: Step,
    block: Block | str,
    read_buffer_index: BufferRef,
    storage_scope: str,
    consumer_blocks: Sequence[Block | str] | None = None,
) -> Block:
    """Copy what a block reads of a buffer into new scratch, and have the block read that.

    The copy stands as far out as the writes to the buffer allow, and is returned. With
    `consumer_blocks`, those blocks read the copy instead.
    """
    reader = step.block(block)
    buffer, _ = find_buffer(step, reader, read_buffer_index, "read")
    step.action = f"cache `{value_name(buffer)}` for {label(reader)}"
    blocks, loads = _loads_of(step, consumer_blocks or [block], buffer)
    stage = plain_stage(step, buffer, _place_for_reads(step, blocks, loads), storage_scope)
    return stage.install(loads, [], partial(use_cache, loads))


def cache_write(
    step: Step,
    block: Block | str,
    write_buffer_index: BufferRef,
    storage_scope: str,
    consumer_blocks: Sequence[Block | str] | None = None,
) -> Block:
    """Have a block write new scratch, and copy just what it wrote to the buffer afterwards.

    Returns that copy. What the block reads before it writes, or only perhaps writes, is copied in
    first. `consumer_blocks` also read the scratch.
    """
    writer = step.block(block)
    buffer, _ = find_buffer(step, writer, write_buffer_index, "write")
    step.action = f"cache `{value_name(buffer)}` for {label(writer)}"
    analysis, own = step.analysis, step.analysis.accesses_in(writer, buffer)
    if not writes(own):
        step.refuse("the block does not write it")
    stage = plain_stage(step, buffer, place_for_writes(step, writer, buffer), storage_scope)

    _, loads = _loads_of(step, consumer_blocks or [], buffer)
    loads, start = [load for load in loads if load not in own], analysis.position(stage.anchor)
    rivals = [
        a for a in writes(analysis.accesses_to(buffer)) if a not in own and a.position > start
    ]
    for load in loads:
        if not load.site.lies_in(stage.frame) or not is_covered(load, writes(own), stage.frame):
            step.refuse("a consumer reads elements that the block has not just written", load.op)
    rivals = [rival for rival in rivals if rival.site.lies_in(stage.frame)]
    step.refuse_any(find_conflicts(rivals, loads, stage.frame))

    return stage.install(
        find_exposed(own, stage.frame), writes(own), partial(use_cache, own + loads)
    )


def _are_visible(step: Step, atoms: Iterable[Atom], anchor: ir.OpView) -> bool:
    body = step.analysis.site_of(anchor).body
    return all(is_visible(a.source, body, anchor) for a in atoms if a.kind in ("loop", "data"))


def iterator_axes(
    step: Step, block: tir.BlockOp, used: list[int], anchor: ir.OpView
) -> tuple[list[Expr], list[Expr], list[Expr]]:
    """For scratch with an axis for each iterator `used`: its origin, shape, and current point."""
    analysis = step.analysis
    mins = [analysis.reader.expr(block.mins[at]) for at in used]
    shape = [analysis.reader.expr(block.extents[at]) for at in used]
    if not _are_visible(step, (atom for each in mins + shape for atom in each.atoms), anchor):
        step.refuse("the domain of an iterator depends on more than sizes and scalars", block)
    point = [analysis.iterators(block)[at] - start for at, start in zip(used, mins)]
    inside = all_of(within(each, 0, size) for each, size in zip(point, shape))
    if is_possible([*analysis.inside(block).conditions, ~inside], analysis.facts):
        step.refuse("an iterator leaves its declared domain", block)
    return mins, shape, point


def reindex(
    step: Step,
    block: Block | str,
    buffer: BufferRef,
    skip_simplify: bool = False,
    *,
    subscript: int | None = None,
) -> Block:
    """Stage a buffer through scratch whose axes are the iterators that index it.

        Y[vi, vj] = X[vi + vj, 3]       =>      X_reindex[v0, v1] = X[v0 + v1, 3]
                                                Y[vi, vj] = X_reindex[vi, vj]

    If the block reads the buffer with different subscripts, `subscript` picks one by its number in
    the order of the text. Returns the copy. `skip_simplify` is TVM's.
    """
    user = step.block(block)
    use_iterators(step, user)
    target, side = find_buffer(step, user, buffer, "read")
    name = f"{value_name(target)}_reindex"
    return reindex_as(step, block, target, side, subscript, name, scope_of(target))


def reindex_as(
    step: Step,
    block: Block | str,
    target: ir.Value,
    side: str,
    subscript: int | None,
    name: str,
    scope: str,
) -> Block:
    user = step.block(block)
    step.action = f"reindex `{value_name(target)}` in {label(user)}"
    analysis, local = step.analysis, Analysis(step.function, inside=user)
    own = analysis.accesses_in(user, target)
    own = reads(own) if side == "read" else own
    require_plain(own)
    spelled = {access.op: access.indices for access in local.accesses_in(user, target)}
    subscripts = list(dict.fromkeys(spelled[access.op] for access in own))
    if len(subscripts) != 1 and (subscript is None or side != "read"):
        step.refuse("the block uses it with different subscripts")
    if subscript is not None and not (type(subscript) is int and 0 <= subscript < len(subscripts)):
        step.refuse(f"subscript must be from 0 to {len(subscripts) - 1}, but got {subscript!r:.80}")
    indices = subscripts[subscript or 0]
    own = [access for access in own if spelled[access.op] == indices]
    iterators = [each.atom for each in local.iterators(user)]
    atoms = [atom for index in indices for atom in index.atoms]
    used = [at for at, iterator in enumerate(iterators) if iterator in atoms]
    if side == "read":
        anchor = _place_for_reads(step, [user], own)
    else:
        anchor = place_for_writes(step, user, target)
    frame = analysis.site_of(anchor)

    hidden = [a for a in atoms if a not in iterators and not _are_visible(step, [a], anchor)]
    loops = [op for op in loops_around(user) if analysis.variable(op).atom in hidden]
    if set(hidden) - {analysis.variable(op).atom for op in loops}:
        step.refuse("its subscript depends on more than the block's iterators", own[0].op)
    if loops:
        add_iterators(step, user, loops, "spatial")
        return reindex_as(step, block, target, side, subscript, name, scope)
    mins, shape, point = iterator_axes(step, user, used, anchor)

    def differ(source: Instance, sink: Instance) -> Condition:
        return ~all_equal(source.at(point), sink.at(point))

    if conflict := next(find_conflicts(own, own, frame, differ), None):
        step.refuse(f"two points of the scratch would stand for one element: {conflict}")

    def element_at(place: Sequence[Expr]) -> list[Expr]:
        values = {iterators[at]: each + start for at, each, start in zip(used, place, mins)}
        return [index.replace(values.get) for index in indices]

    def use(cache: ir.Value) -> None:
        offsets = [emit.variable(user.body.arguments[at]) - a for at, a in zip(used, mins)]
        for access in own:
            with before(access.op):
                redirect(access.op, cache, list(map(emit.index, offsets)))

    stage = Cache(step, target, anchor, name, scope, shape, lambda _: point, element_at, False)
    return stage.install(find_exposed(own, frame), writes(own), use)


def cache_expression(
    step: Step, block: Block | str, buffers: Sequence[BufferRef], scope: str = "global"
) -> Block:
    """Compute part of a block's expression into new scratch. This undoes `compute_inline`.

        Y[vi] += X[vk] * (W[vi, vk] * S[vi])    =>      W_S_global[v0, v1] = W[v0, v1] * S[v0]
                                                        Y[vi] += X[vk] * W_S_global[vi, vk]

    The part is the largest that loads from all of `buffers` and from no other, short of a product
    that is added to an accumulator. The scratch has an axis for each iterator that the part uses.
    If the part is a function of one element alone, the scratch has the shape of that buffer
    instead. Returns the new block, which stands as far out as the writes to the buffers allow.
    """
    user = step.block(block)
    step.action = f"cache an expression of {label(user)}"
    if not isinstance(buffers, list) or not buffers:
        step.refuse(f"buffers must list one buffer or more, but got {buffers!r:.80}")
    scope = check_scope(step, scope)
    use_iterators(step, user)
    sources = list(dict.fromkeys(find_buffer(step, user, each, "read")[0] for each in buffers))
    names = [str(value_name(source)) for source in sources]
    for source, name in zip(sources, names):
        require_plain(own := step.analysis.accesses_in(user, source))
        if stores := writes(own):
            step.refuse(f"the block writes `{name}`", stores[0].op)
    if (expression := find_largest(user, sources)) is None:
        listing = " and ".join(f"`{name}`" for name in names)
        step.refuse(f"no expression loads from {listing} alone, other than a term of its sum")
    return stage_expression(step, user, expression, "_".join([*names, scope]), scope)


def stage_expression(
    step: Step, user: tir.BlockOp, expression: Subexpression, name: str, scope: str
) -> Block:
    """Make `user` read `expression` from new scratch, and return the block that fills it."""
    analysis, value, iterators = step.analysis, expression.value, list(user.body.arguments)
    loads = [access for op in expression.loads for access in analysis.accesses_in(op)]
    require_plain(loads)
    first, path = loads[0], path_in_version(user)
    loaded = [load.op.result for load in loads]
    rest = read_subexpression(user, value, given=loaded)
    is_elementwise = (
        len({(load.buffer, load.indices) for load in loads}) == 1
        and not rest.loads
        and not any(contains(user, owner_of(leaf)) for leaf in rest.leaves if leaf not in loaded)
    )
    leaves = (rest if is_elementwise else expression).leaves
    scalars = [leaf for leaf in leaves if leaf not in loaded and leaf not in iterators]
    places = [op for op in path if all(is_visible(v, block_of(op), op) for v in scalars)]
    if not places:
        step.refuse("the expression depends on more than the block's iterators", owner_of(value))
    groups = ([load for load in loads if load.buffer == each] for each in buffers_of(loads))
    anchor = max(places[0], *(_place_for_reads(step, [user], g) for g in groups), key=path.index)

    if is_elementwise:
        shape, point, readers = analysis.reader.shape(first.buffer), [*first.indices], loads
    else:
        used = [at for at, iterator in enumerate(iterators) if iterator in leaves]
        mins, shape, point = iterator_axes(step, user, used, anchor)
        readers = [Access(owner_of(value), first.buffer, False, analysis)]

    def compute_at(place: Sequence[Expr]) -> ir.Value:
        if is_elementwise:
            element = emit.load(first.buffer, map(emit.index, place))
            return rest.emit(dict.fromkeys(loaded, element))
        values = (emit.index(each + start) for each, start in zip(place, mins))
        return expression.emit({iterators[at]: each for at, each in zip(used, values)})

    def use(cache: ir.Value) -> None:
        with after(owner_of(value)):
            if is_elementwise:
                indices = first.index_values
            else:
                offsets = (emit.variable(iterators[at]) - a for at, a in zip(used, mins))
                indices = list(map(emit.index, offsets))
            value.replace_all_uses_with(emit.load(cache, indices))
        step.tidy()
        sweep(user)

    stage = Cache(step, first.buffer, anchor, name, scope, shape, lambda _: point, tuple)
    stage.is_plain, stage.compute_at = is_elementwise, compute_at
    stage.holds = value.type, _is_unsigned(value)
    return stage.install(readers, [], use)
