"""Keeps the overlap of a producer's tiles from one iteration to the next, in folded storage."""

from collections.abc import Iterator

import islpy as isl
from mlir import ir

from tirbridge.analysis.accesses import (
    Access,
    Analysis,
    block_of,
    buffers_of,
    home_of,
    reads,
    require_plain,
    writes,
)
from tirbridge.analysis.boxes import IN, OUT, Decoder
from tirbridge.analysis.coverage import is_covered
from tirbridge.analysis.expr import Condition, Expr, lift
from tirbridge.analysis.polyhedra import LoopSpace
from tirbridge.analysis.regions import union
from tirbridge.dialects import tir
from tirbridge.ir.structure import collect, contains, is_buffer, owner_of, scope_of, value_name
from tirbridge.schedule import emit
from tirbridge.schedule.buffers import BufferRef, find_buffer
from tirbridge.schedule.handles import Block, Loop
from tirbridge.schedule.nests import captured, loops_around, outer_accesses, own_nest
from tirbridge.schedule.rewrite import before, redirect, restrict, use_iterators
from tirbridge.schedule.scratch import CONCURRENT, allocate, is_scratch
from tirbridge.schedule.step import Step


def _find_impurity(
    analysis: Analysis, block: tir.BlockOp, loop: tir.ForOp, seen: set[tir.BlockOp]
) -> str | None:
    """Why an element that `block` writes might not get the same value each time in `loop`."""
    if block in seen:
        return None
    seen.add(block)
    name = f"`{block.block_name.value}`"
    own = outer_accesses(analysis, block)
    spatial = set(analysis.iterators(block, "spatial", "opaque"))
    spatial = {
        each for each in spatial if not all(map(analysis.site_of(loop).is_fixed, each.atoms))
    }
    if any(contains(loop, owner_of(v)) and not is_buffer(v) for v in captured(block)):
        return f"{name} uses more than its iterators"
    if collect(block, "tir.for", "scf.while", "func.call", "tir.call_extern"):
        return f"{name} holds loops or calls"
    for store in writes(own):
        if not spatial <= set(store.indices) or not _is_unconditional(analysis, block, store):
            return f"{name} does not give each of its instances an element of its own"
    outputs = {store.buffer for store in writes(own)}
    started = writes(analysis.accesses_in(block.init)) if block.init else []
    for load in reads(own):
        stores = [a for a in writes(analysis.accesses_to(load.buffer)) if contains(loop, a.op)]
        if load.buffer in outputs:
            is_started = any((a.buffer, a.indices) == (load.buffer, load.indices) for a in started)
            if not (is_started and _is_whole_sum(analysis, block)):
                return f"{name} reads what it wrote earlier"
        elif stores:
            producer = stores[0].site.block
            is_single = producer is not None and all(a.site.block == producer for a in stores)
            is_earlier = is_single and analysis.position(producer) < analysis.position(block)
            if not (producer and is_earlier and contains(loop, owner_of(load.buffer))):
                return f"{name} reads `{value_name(load.buffer)}`, which changes in the loop"
            if cause := _find_impurity(analysis, producer, loop, seen):
                return cause
    return None


def _is_unconditional(analysis: Analysis, block: tir.BlockOp, store: Access) -> bool:
    is_update = block.init is not None and not contains(block.init, store.op)
    return is_update or block_of(store.op) in (
        block.body,
        *([block.init.body] if block.init else []),
    )


def _is_whole_sum(analysis: Analysis, block: tir.BlockOp) -> bool:
    """Whether each element that it starts gets all its terms, in the block's own nest."""
    loops = [op for op in loops_around(block) if contains(own_nest(block), op)]
    terms = analysis.iterators(block, "reduce")
    counters = {atom for each in terms for atom in each.atoms if atom.kind == "loop"}
    own = [loop for loop in loops if analysis.variable(loop).atom in counters]
    is_fixed = all(
        analysis.top.is_fixed(atom)
        for loop in own
        for bound in analysis.reader.bounds(loop)
        for atom in bound.atoms
    )
    spatial = analysis.iterators(block, "spatial", "opaque")
    tests = analysis.inside(block).conditions[len(analysis.site_of(own_nest(block)).bodies) :]
    ranges = [analysis.ranges(loop)[0].condition for loop in own]
    others: list[Expr | Condition] = [*spatial, *(test for test in tests if test not in ranges)]
    is_apart = all(counters.isdisjoint(each.atoms) for each in others)
    return len(own) == len(counters) and is_fixed and is_apart


class _Lifetimes:
    """The elements of `buffer` that the iterations of the loops `path` write and read."""

    def __init__(
        self, step: Step, block: tir.BlockOp, buffer: ir.Value, path: list[tir.ForOp]
    ) -> None:
        analysis = step.analysis
        self.accesses = analysis.accesses_to(buffer)
        space = LoopSpace(analysis, path[0])
        nests = space.prepare([space.nest(a.site, a.indices, path) for a in self.accesses])
        relations = list(zip(self.accesses, nests, map(space.relation, nests)))
        stores = [(nest, each) for access, nest, each in relations if access.is_write]
        if not all(each.is_subset(space.relation(nest, must=True)) for nest, each in stores):
            step.refuse("the analysis cannot tell exactly which elements it writes")
        self.decoder, self.written = Decoder(space.names), union(each for _, each in stores)
        touched = union(each for *_, each in relations)
        # An element lives from the iteration that first writes it to the last that uses it.
        order = isl.Map.lex_ge(times := touched.domain().get_space())
        self._live = order.apply_range(self.written) & order.reverse().apply_range(touched)
        self.repeated = (isl.Map.lex_gt(times).apply_range(self.written) & self.written).coalesce()

    def find_width(self, axis: int) -> int | None:
        """The most by which the elements that live together differ along `axis`, plus one."""
        rank = self._live.dim(OUT)
        line = self._live.project_out(OUT, axis + 1, rank - axis - 1).project_out(OUT, 0, axis)
        gaps = line.reverse().apply_range(line).deltas()
        most = gaps.dim_max_val(0)
        return int(most.to_python()) + 1 if most.is_int() else None


def _choose_path(
    step: Step, block: tir.BlockOp, buffer: ir.Value, loop: Loop | None
) -> Iterator[list[tir.ForOp]]:
    """The loops from one that it may roll along, down to the last that holds all its accesses."""
    accesses = step.analysis.accesses_to(buffer)
    shared = [op for op in loops_around(block) if all(contains(op, a.op) for a in accesses)]
    shared = [op for op in shared if not contains(own_nest(block), op)]
    free = max((at + 1 for at, op in enumerate(shared) if op.kind in CONCURRENT), default=0)
    if loop is not None and step.loop(loop) not in shared[free:]:
        step.refuse("the loop must be serial, and hold the block and all its readers")
    for at, op in enumerate(shared[free:], free):
        if loop is None or op == step.loop(loop):
            yield shared[at:]


def _fold(step: Step, buffer: ir.Value, loop: tir.ForOp, axis: int, width: int) -> None:
    analysis, old = step.analysis, owner_of(buffer)
    shape, accesses = list(analysis.reader.shape(buffer)), analysis.accesses_to(buffer)
    if not all(analysis.site_of(loop).is_fixed(atom) for size in shape for atom in size.atoms):
        step.refuse("its shape changes in the loop", old)
    shape[axis] = lift(width)
    with before(loop):
        new = allocate(buffer, shape, str(value_name(buffer)), scope_of(buffer))
    for access in accesses:
        with before(access.op):
            indices = list(access.op.indices)
            indices[axis] = emit.combine("tir.floormod", indices[axis], emit.index(width))
            redirect(access.op, new, indices)
    step.discard(old)


def rolling_buffer(
    step: Step, block: Block | str, write_buffer_index: BufferRef, loop: Loop | None = None
) -> None:
    """Compute each element of a producer's overlapping tiles once, and keep only a window of them.

        for y in range(n):                          P = T.alloc_buffer((3, m))
            P = T.alloc_buffer((n + 2, m))          for y in range(n):
            for r in range(y, y + 3):       =>          for r in range(y, y + 3):
                P[r, :] = ...                               if y == 0 or r == y + 2:
            ... P[y], P[y + 1], P[y + 2] ...                    P[r % 3, :] = ...

    It follows `compute_at`, or `merge` with a shift. The window slides along `loop`, which by
    default is the outermost serial loop that lets the storage shrink. In a chain of such stages,
    start with the last. Any other output of the block is rolled too.
    """
    op = step.block(block)
    buffer, _ = find_buffer(step, op, write_buffer_index, "write")
    step.action = f"roll `{value_name(buffer)}`"
    use_iterators(step, op)
    analysis = step.analysis
    outputs = list(dict.fromkeys([buffer, *buffers_of(writes(outer_accesses(analysis, op)))]))
    for each in outputs:
        accesses = analysis.accesses_to(each)
        require_plain(accesses)
        is_own = all(contains(op, store.op) for store in writes(accesses))
        if not (is_scratch(each) and is_own and len(accesses) == len(list(each.uses))):
            step.refuse(f"`{value_name(each)}` is not scratch that only the block writes")
    for path in _choose_path(step, op, buffer, loop):
        if all(contains(path[-1], a.op) for a in analysis.accesses_to(*outputs)):
            windows = [_Lifetimes(step, op, each, path) for each in outputs]
            folds = [_choose_fold(analysis, each, w) for each, w in zip(outputs, windows)]
            if all(folds):
                break
    else:
        step.refuse(
            "no loop around it and its readers slides over it by a window of constant width"
        )
    _check_lifetime(step, outputs, path[0])
    window = windows[0]
    if not window.repeated.is_empty():
        if cause := _find_impurity(analysis, op, path[0], set()):
            step.refuse(f"an element may not get the same value each time: {cause}")
        store = writes(window.accesses)[-1]
        if any(each.indices != store.indices for w in windows for each in writes(w.accesses)):
            step.refuse("the block stores with different subscripts")
        test = window.repeated.wrap().flatten().gist(window.written.wrap().flatten()).coalesce()
        point = [*analysis.variables(path), *store.indices]
        restrict(step, op, ~window.decoder.condition(test, point))
        step.tidy()
    for each, fold in zip(outputs, filter(None, folds)):
        _fold(step, each, path[0], *fold)
        step.tidy()


def _choose_fold(
    analysis: Analysis, buffer: ir.Value, window: _Lifetimes
) -> tuple[int, int] | None:
    """The first axis that the loop slides along, and the width of the window."""
    for axis, size in enumerate(analysis.reader.shape(buffer)):
        line = window.written.project_out(IN, 1, window.written.dim(IN) - 1)
        line = line.project_out(OUT, axis + 1, line.dim(OUT) - axis - 1).project_out(OUT, 0, axis)
        moves = not line.is_equal(isl.Map.from_domain_and_range(line.domain(), line.range()))
        width = window.find_width(axis) if moves else None
        if width is not None and (size.number is None or width < size.number):
            return axis, width
    return None


def _check_lifetime(step: Step, outputs: list[ir.Value], loop: tir.ForOp) -> None:
    """Each run of `loop` gets new scratch, so it must write all that it reads."""
    analysis = step.analysis
    for buffer in outputs:
        accesses = analysis.accesses_to(buffer)
        if len(analysis.site(home_of(buffer)).loops) >= len(analysis.site_of(loop).loops):
            continue
        for load in reads(accesses):
            if not is_covered(load, writes(accesses), analysis.site_of(loop)):
                step.refuse("a reader sees what an earlier run of the loop wrote", load.op)
