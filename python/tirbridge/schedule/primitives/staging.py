"""TVM's variants of the caches: at a chosen loop, in another layout, in place, and of indices."""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from mlir import ir

from tirbridge.analysis.accesses import Access, Analysis, reads, require_plain, writes
from tirbridge.analysis.conflicts import find_conflicts
from tirbridge.analysis.expr import Atom, Expr
from tirbridge.analysis.thread_bindings import team_of
from tirbridge.dialects import tir
from tirbridge.ir.structure import value_name
from tirbridge.layout.index_map import IndexMap, as_index_map
from tirbridge.schedule import emit
from tirbridge.schedule.buffers import BufferRef, find_buffer
from tirbridge.schedule.handles import Block, Loop
from tirbridge.schedule.nests import child_in, is_visible, loops_around, path_in_version
from tirbridge.schedule.primitives import caches, layouts, motion
from tirbridge.schedule.primitives.caches import Cache, plain_stage, use_cache
from tirbridge.schedule.rewrite import before, use_iterators
from tirbridge.schedule.scratch import check_scope
from tirbridge.schedule.step import Step, label

Mapper = IndexMap | Callable[..., Any]


def _find_stage(
    step: Step, loop: Loop, block: Block | str, wanted: BufferRef, side: str
) -> tuple[ir.Value, ir.OpView, list[Access]]:
    """The buffer, the statement of the loop that holds the block, and the block's accesses."""
    user, home = step.block(block), step.loop(loop)
    buffer, _ = find_buffer(step, user, wanted, side)
    step.action = f"cache `{value_name(buffer)}` for {label(user)} in {label(home)}"
    if home not in loops_around(user):
        step.refuse("the loop is not one of the block's")
    anchor, own = child_in(home.body, user), step.analysis.accesses_in(user, buffer)
    if not is_visible(buffer, home.body, anchor):
        step.refuse("it is allocated further in")
    if not (writes(own) if side == "write" else reads(own)):
        step.refuse(f"the block does not {side} it")
    return buffer, anchor, own


def read_at(
    step: Step, loop: Loop, block: Block | str, read_buffer_index: BufferRef, storage_scope: str
) -> Block:
    """As `cache_read`, with the copy inside one of the block's loops, which is returned."""
    buffer, anchor, own = _find_stage(step, loop, block, read_buffer_index, "read")
    analysis, loads = step.analysis, reads(own)
    if str(storage_scope).startswith("shared") and team_of(analysis.site_of(anchor)):
        copy = caches.cache_read(step, block, read_buffer_index, storage_scope)
        motion.compute_at(step, copy, loop)
        return copy
    stores = writes(analysis.accesses_in(anchor, buffer))
    if conflict := next(find_conflicts(stores, loads, analysis.site_of(anchor)), None):
        step.refuse(f"a copy would be out of date: {conflict}")
    stage = plain_stage(step, buffer, anchor, storage_scope)
    return stage.install(loads, [], partial(use_cache, loads))


def write_at(
    step: Step, loop: Loop, block: Block | str, write_buffer_index: BufferRef, storage_scope: str
) -> Block:
    """As `cache_write`, with the copy inside one of the block's loops, which is returned."""
    buffer, anchor, own = _find_stage(step, loop, block, write_buffer_index, "write")
    for other in (each for each in step.analysis.accesses_in(anchor, buffer) if each not in own):
        step.refuse("another statement would touch it before the copy", other.op)
    stage = plain_stage(step, buffer, anchor, storage_scope)
    return stage.install(
        caches.find_exposed(own, stage.frame), writes(own), partial(use_cache, own)
    )


def cache_inplace(
    step: Step, block: Block | str, read_buffer_index: BufferRef, storage_scope: str
) -> list[Block]:
    """Have a block that reads and writes a buffer work on a copy. Returns the copies in and out."""
    user = step.block(block)
    buffer, _ = find_buffer(step, user, read_buffer_index, "read")
    step.action = f"cache `{value_name(buffer)}` in place for {label(user)}"
    own = step.analysis.accesses_in(user, buffer)
    stage = plain_stage(step, buffer, caches.place_for_writes(step, user, buffer), storage_scope)
    if not writes(own) or not (loads := caches.find_exposed(own, stage.frame)):
        step.refuse("the block does not both read its old elements and write it")
    stage.install(loads, writes(own), partial(use_cache, own))
    return list(map(step.block_handle, stage.copies))


def _reindex_cache(
    step: Step, block: Block | str, wanted: BufferRef, scope: str, mapper: Mapper, side: str
) -> Block:
    user = step.block(block)
    use_iterators(step, user)
    whole = as_index_map(mapper, len(user.iterators))
    buffer, side = find_buffer(step, user, wanted, side)
    local = Analysis(step.function, inside=user)
    atoms = {
        a for access in local.accesses_in(user, buffer) for i in access.indices for a in i.atoms
    }
    used = [at for at, each in enumerate(local.iterators(user)) if each.atom in atoms]

    def on_used(*indices: Any) -> list[Any]:
        given = dict(zip(used, indices))
        return whole.map_indices([given.get(at, 0) for at in range(len(user.iterators))])

    layout = IndexMap.from_func(on_used, ndim=len(used))
    name = step.buffer_name(f"{value_name(buffer)}_{check_scope(step, scope)}".replace(".", "_"))
    copy = caches.reindex_as(step, block, buffer, side, None, name, scope)
    step.tidy()
    layouts.transform_layout(step, copy, name, layout)
    step.settled["index_map"] = whole
    return copy


def reindex_cache_read(
    step: Step,
    block: Block | str,
    read_buffer_index: BufferRef,
    storage_scope: str,
    index_map: Mapper,
) -> Block:
    """As `cache_read`, into scratch that `index_map` of the block's iterators indexes.

        Y[vi, vj] = X[vi + vj]      lambda i, j: (j, i)  =>     X_global[v1, v0] = X[v0 + v1]
                                                                Y[vi, vj] = X_global[vj, vi]

    The map must give each instance of the buffer's subscript a place of its own, with no gaps.
    """
    return _reindex_cache(step, block, read_buffer_index, storage_scope, index_map, "read")


def reindex_cache_write(
    step: Step,
    block: Block | str,
    write_buffer_index: BufferRef,
    storage_scope: str,
    index_map: Mapper,
) -> Block:
    """As `cache_write`, with the map of `reindex_cache_read`."""
    return _reindex_cache(step, block, write_buffer_index, storage_scope, index_map, "write")


def _find_divisions(step: Step, user: tir.BlockOp) -> Iterator[tuple[ir.OpView, int, Expr, Atom]]:
    """Each load and axis, its index in the iterators, and each term of that which divides."""
    local = Analysis(step.function, inside=user)
    require_plain(loads := reads(local.accesses_in(user)))
    for load in loads:
        for axis, index in enumerate(load.indices):
            is_known = all(atom.kind not in ("load", "data") for atom in index.atoms)
            for atom in index.terms if is_known else ():
                inner = [a for a in atom.atoms if a.kind == "loop"]
                is_own = inner and all(a.source in user.body.arguments for a in inner)
                if atom.kind in ("div", "mod") and is_own:
                    yield load.op, axis, index, atom


def cache_index(
    step: Step, block: Block | str, storage_scope: str, cse_thresh: int = 0
) -> list[Block]:
    """Compute into tables the divisions and remainders in the subscripts that a block reads.

        Y[vi] = X[vi // 3, vi % 3]      =>      index_0[v0] = v0 // 3
                                                index_1[v0] = v0 % 3
                                                Y[vi] = X[index_0[vi], index_1[vi]]

    A term gets a table if it appears at least `cse_thresh` times. Returns the tables' blocks.
    """
    user, scope = step.block(block), check_scope(step, storage_scope)
    step.action = f"cache the indices of {label(user)}"
    if type(cse_thresh) is not int:
        step.refuse(f"cse_thresh must be an integer, but got {cse_thresh!r:.80}")
    use_iterators(step, user)
    made: list[Block] = []
    while found := list(_find_divisions(step, user)):
        counts = Counter(atom for *_, atom in found)
        if (term := next((each for each, n in counts.items() if n >= cse_thresh), None)) is None:
            break
        users = [each for each in found if each[3] == term]
        made.append(_tabulate(step, user, term, users, f"index_{len(made)}", scope))
    return made


def _tabulate(
    step: Step,
    user: tir.BlockOp,
    term: Atom,
    users: list[tuple[ir.OpView, int, Expr, Atom]],
    name: str,
    scope: str,
) -> Block:
    analysis, word = step.analysis, ir.IntegerType.get_signless(64)
    own = {atom.source: atom for atom in term.atoms if atom.kind == "loop"}
    used = [at for at, iterator in enumerate(user.body.arguments) if iterator in own]
    anchor = path_in_version(user)[0]
    mins, shape, point = caches.iterator_axes(step, user, used, anchor)
    reader = analysis.accesses_in(users[0][0])[0]

    def compute_at(place: Any) -> ir.Value:
        values = {
            own[user.body.arguments[at]]: each + low for at, each, low in zip(used, place, mins)
        }
        return emit.cast(emit.index(term.expr.replace(values.get)), word)

    def use(table: ir.Value) -> None:
        for load, axis, index, _ in users:
            with before(load):
                offsets = (
                    emit.variable(user.body.arguments[at]) - low for at, low in zip(used, mins)
                )
                entry = emit.cast(emit.load(table, map(emit.index, offsets)), ir.IndexType.get())
                factor = index.terms[term]
                load.operands[1 + axis] = emit.index(
                    index + (emit.variable(entry) - term.expr) * factor
                )

    stage = Cache(step, reader.buffer, anchor, name, scope, shape, lambda _: point, tuple, False)
    stage.holds, stage.compute_at = (word, False), compute_at
    return stage.install(
        [Access(user.body.operations[-1], reader.buffer, False, analysis)], [], use
    )
