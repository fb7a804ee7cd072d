"""Regroups the iterators of a block, as from a convolution to a batch of plain matmuls."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tirbridge.auto.protocol import Context
from tirbridge.layout.algebra import division, position_of, variable
from tirbridge.layout.index import Index
from tirbridge.layout.index_map import IndexMap
from tirbridge.layout.tracing import fresh_indices
from tirbridge.schedule.computation import Nest, Role
from tirbridge.schedule.handles import Block
from tirbridge.schedule.intrinsic_matching import MismatchError
from tirbridge.schedule.schedule import Schedule
from tirbridge.tensorize.matching import require_group

ROWS: Role = False, frozenset({0, 1})
COLUMNS: Role = False, frozenset({0, 2})
DEPTH: Role = True, frozenset({1, 2})


@dataclass(frozen=True)
class Matmul:
    """A block whose last three iterators and loops are m, n and k. Those before are its batch.

    Its subscripts are `C[..., m, n] += A[..., m, k] * B[..., n, k]`, where A is the left factor.
    """

    block: Block
    buffers: tuple[str, str, str]
    """The scratch for A, B and C."""
    loads: tuple[Block, Block]
    """The blocks that fill A and B, padding included."""
    store: Block
    """The block that takes the results out of C."""
    start: Block | None
    """The block that fills C beforehand, if the matmul goes on from earlier values."""


def normalize(context: Context, block: Block, multiples: Sequence[int] = (1, 1, 1)) -> Matmul:
    """Fuse the iterators into m, n and k, and round those up to `multiples`.

    Raises MismatchError or ScheduleError, perhaps after some steps.
    """
    nest = separate_groups(context, context.read(block))
    if nest.obstacle:
        raise MismatchError(nest.obstacle)
    if len(nest.operands) != 3:
        raise MismatchError(f"it computes {nest.spell()}, which is not a product of two operands")
    nest = fuse_groups(context, nest, [require_group(nest, r) for r in (ROWS, COLUMNS, DEPTH)])
    last = range(len(nest.axes))[-3:]
    c, a, b = (u.name for u in stage(context, nest, range(3), dict(zip(last, multiples))).operands)
    fillers = find_fillers(context.sch, block)
    store = find_drain(context.sch, block)
    return Matmul(block, (a, b, c), (fillers[a], fillers[b]), store, fillers.get(c))


def has_own_loops(nest: Nest) -> bool:
    """Whether each iterator has a loop to itself, so that they can be regrouped and padded."""
    return all(each.axis is not None for each in nest.iterators)


def _is_roundabout(nest: Nest) -> bool:
    """Whether `transform_block_layout` would shorten a subscript, as `reindex` does not."""
    return has_own_loops(nest) and any(use.is_simplified for use in nest.operands + nest.others)


def _whole_axes(nest: Nest) -> list[int]:
    if not has_own_loops(nest):
        raise MismatchError("each of its iterators must be bound to a loop of its own")
    return [each.axis for each in nest.iterators if each.axis is not None]


def _rearrange(context: Context, nest: Nest, results: list[Index]) -> Nest:
    """`results` are the new iterators, in terms of an index for each axis."""
    indices, whole = fresh_indices(len(nest.axes)), _whole_axes(nest)
    inputs = [indices[at] for at in whole]
    if results == inputs and whole == sorted(whole) and not _is_roundabout(nest):
        return nest
    context.sch.transform_block_layout(nest.block, IndexMap(inputs, results))
    return context.read(nest.block)


def separate_groups(context: Context, nest: Nest) -> Nest:
    """Split each iterator that an operand sees only as a quotient, as in a grouped convolution."""
    sizes = {}
    for use in nest.operands[1:] if has_own_loops(nest) else ():
        atoms = [atom for index in use.indices for atom in index.atoms]
        for quotient in (atom for atom in atoms if atom.kind == "div"):
            parts = division(quotient)
            if not parts or not (leaf := parts[0].atom) or leaf.kind != "index":
                continue
            at, hide = position_of(leaf), {quotient: variable(-1).expr}
            is_alone = all(leaf not in index.replace(hide.get).atoms for index in use.indices)
            axis = nest.axes[at]
            if is_alone and not axis.is_reduce and axis.is_constant and axis.size % parts[1] == 0:
                sizes[at] = parts[1]
    if not sizes and not _is_roundabout(nest):
        return nest
    indices = fresh_indices(len(nest.axes))
    results: list[Index] = []
    for at in _whole_axes(nest):
        results += divmod(indices[at], sizes[at]) if at in sizes else [indices[at]]
    return _rearrange(context, nest, results)


def fusible(nest: Nest, group: Sequence[int]) -> list[int]:
    """The members of a group that one iterator can stand for. Only its first may be symbolic."""
    symbolic = [at for at in group if not nest.axes[at].is_constant]
    constant = [at for at in group if nest.axes[at].is_constant and nest.axes[at].size != 1]
    return symbolic[-1:] + constant or list(group[-1:])


def fuse_groups(context: Context, nest: Nest, groups: Sequence[Sequence[int]]) -> Nest:
    """Give the block one iterator for each group, after those that stay as they are."""
    members, fused = [fusible(nest, group) for group in groups], []
    indices = fresh_indices(len(nest.axes))
    for first, *rest in members:
        fused.append(indices[first])
        for at in rest:
            fused[-1] = fused[-1] * nest.axes[at].size + indices[at]
    taken = {at for group in members for at in group}
    units = {at for at, axis in enumerate(nest.axes) if axis.is_constant and axis.size == 1}
    kept = [at for at in _whole_axes(nest) if at not in taken | units]
    kept.sort(key=lambda at: nest.axes[at].is_reduce)
    return _rearrange(context, nest, [*(indices[at] for at in kept), *fused])


def ragged_axes(nest: Nest, multiples: Mapping[int, int]) -> set[int]:
    """Those whose extents may not be multiples."""
    axes = nest.axes
    return {
        at
        for at, n in multiples.items()
        if n > 1 and (not axes[at].is_constant or axes[at].size % n)
    }


def stage(
    context: Context,
    nest: Nest,
    reindexed: Collection[int],
    multiples: Mapping[int, int],
    stored: Collection[str] = (),
) -> Nest:
    """Reindex the operands with these numbers, and round axes up to `multiples`.

    Other operands are reindexed if the padding needs it. Each input is copied at most once.
    The buffers that are `stored` have layouts with the padding already.
    """
    sch, block, padded = context.sch, nest.block, ragged_axes(nest, multiples)
    now, doubled = nest, []
    for at in range(len(nest.operands + nest.others)):
        use = (now.operands + now.others)[at]
        is_padded, is_shared = bool(padded & use.axes), use.subscript is not None
        is_plain = all(map(use.is_plain_in, padded)) and not (is_shared and padded)
        if at in reindexed or not (is_plain or use.name in stored):
            options: dict[str, Any] = {"subscript": use.subscript} if is_shared else {}
            copy = sch.reindex(block, use.name if at else ("write", 0), **options)
            now = context.read(block)
            if at and is_padded:
                doubled.append(copy)
    if not padded:
        return now
    scratch = now.operands[0]
    is_resumed = scratch.name in find_fillers(sch, block)
    sch.pad_einsum(block, [multiples.get(at, 1) for at in _whole_axes(now)])
    if scratch.name != nest.operands[0].name and padded & scratch.axes and not is_resumed:
        doubled.append(find_drain(sch, block))
    for copy in doubled:
        sch.compute_inline(copy)
    return context.read(block)


def find_fillers(sch: Schedule, block: Block) -> dict[str, Block]:
    """The last block before `block` to write each of its buffers, by the buffer's name."""
    return {name: each for each in sch.get_producers(block) for name in sch.get(each).writes}


def find_drain(sch: Schedule, block: Block) -> Block:
    """The first block to read the output of `block`."""
    return sch.get_consumers(block)[0]
