"""Turns a convolution, or any product of two operands, into a batch of plain matmuls."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from tirbridge.layout.algebra import division, position_of, variable
from tirbridge.layout.index import Index
from tirbridge.layout.index_map import IndexMap
from tirbridge.layout.tracing import fresh_indices
from tirbridge.schedule.handles import Block
from tirbridge.schedule.intrinsic_matching import MismatchError
from tirbridge.schedule.schedule import Schedule
from tirbridge.tensorize.contraction import Contraction, Role, read_block

ROWS: Role = "spatial", frozenset({0, 1})
COLUMNS: Role = "spatial", frozenset({0, 2})
DEPTH: Role = "reduce", frozenset({1, 2})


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


def normalize(sch: Schedule, block: Block, multiples: Sequence[int] = (1, 1, 1)) -> Matmul:
    """Fuse the iterators into m, n and k, and round those up to `multiples`.

    Raises MismatchError or ScheduleError, perhaps after some steps.
    """
    found = separate_groups(sch, block)
    if len(found.operands) != 3:
        raise MismatchError(f"it computes {found.spell()}, which is not a product of two operands")
    groups = [require_group(found, role) for role in (ROWS, COLUMNS, DEPTH)]
    count = len(fuse_groups(sch, block, groups).axes)
    stage(sch, block, range(3), [1] * (count - 3) + list(multiples))
    c, a, b = (operand.name for operand in read_block(sch, block).operands)
    fillers = find_fillers(sch, block)
    return Matmul(
        block, (a, b, c), (fillers[a], fillers[b]), find_drain(sch, block), fillers.get(c)
    )


def require_group(found: Contraction, role: Role) -> list[int]:
    if group := found.group(role):
        return group
    for at, axis in enumerate(found.axes):
        if found.role(at) == role:
            raise MismatchError(f"iterator `{axis.name}` is not bound to a loop of its own")
    names = [f"`{found.operands[at].name}`" for at in sorted(role[1])]
    raise MismatchError(f"no {role[0]} iterator indexes just {' and '.join(names)}")


def _is_roundabout(found: Contraction) -> bool:
    """Whether `transform_block_layout` would shorten a subscript, as `reindex` does not."""
    is_free = all(axis.is_free for axis in found.axes)
    return is_free and any(each.is_simplified for each in found.operands + found.others)


def _rearrange(
    sch: Schedule, block: Block, found: Contraction, results: list[Index]
) -> Contraction:
    indices = fresh_indices(len(found.axes))
    is_in_order = [axis.loop for axis in found.axes] == list(range(len(indices)))
    if results == indices and is_in_order and not _is_roundabout(found):
        return found
    sch.transform_block_layout(block, IndexMap(indices, results))
    return read_block(sch, block)


def separate_groups(sch: Schedule, block: Block) -> Contraction:
    """Split each iterator that an operand sees only as a quotient, as in a grouped convolution."""
    found, sizes = read_block(sch, block), {}
    for operand in found.operands[1:]:
        atoms = [atom for index in operand.indices for atom in index.atoms]
        for quotient in (atom for atom in atoms if atom.kind == "div"):
            if (
                not (parts := division(quotient))
                or not (leaf := parts[0].atom)
                or leaf.kind != "index"
            ):
                continue
            at, hide = position_of(leaf), {quotient: variable(-1).expr}
            is_alone = all(leaf not in index.replace(hide.get).atoms for index in operand.indices)
            axis = found.axes[at]
            if is_alone and axis.is_free and axis.extent and axis.extent % parts[1] == 0:
                sizes[at] = parts[1]
    if not sizes and not _is_roundabout(found):
        return found
    results: list[Index] = []
    for at, each in enumerate(fresh_indices(len(found.axes))):
        results += divmod(each, sizes[at]) if at in sizes else [each]
    return _rearrange(sch, block, found, results)


def fusible(found: Contraction, group: Sequence[int]) -> list[int]:
    """The members of a group that one iterator can stand for. Only its first may be symbolic."""
    symbolic = [at for at in group if found.axes[at].extent is None]
    constant = [at for at in group if found.axes[at].extent not in (None, 1)]
    return symbolic[-1:] + constant or list(group[-1:])


def fuse_groups(sch: Schedule, block: Block, groups: Sequence[Sequence[int]]) -> Contraction:
    """Give the block one iterator for each group, after those that stay as they are."""
    found, fused = read_block(sch, block), []
    members = [fusible(found, group) for group in groups]
    indices = fresh_indices(len(found.axes))
    for first, *rest in members:
        fused.append(indices[first])
        for at in rest:
            fused[-1] = fused[-1] * found.axes[at].extent + indices[at]
    taken = {at for group in members for at in group}
    kept = [at for at, axis in enumerate(found.axes) if at not in taken and axis.extent != 1]
    kept.sort(key=lambda at: found.axes[at].kind == "reduce")
    return _rearrange(sch, block, found, [*(indices[at] for at in kept), *fused])


def stage(
    sch: Schedule, block: Block, reindexed: Collection[int], multiples: Sequence[int]
) -> Contraction:
    """Reindex the operands with these numbers, and round the iterators up to `multiples`.

    Other operands are reindexed if the padding needs it. Each input is copied at most once.
    """
    found = read_block(sch, block)
    padded = {
        at
        for at, (axis, by) in enumerate(zip(found.axes, multiples))
        if by > 1 and (axis.extent is None or axis.extent % by)
    }
    doubled = []
    for at in range(len(found.operands + found.others)):
        now = read_block(sch, block)
        operand = (now.operands + now.others)[at]
        is_padded, is_shared = bool(padded & operand.axes), operand.subscript is not None
        is_plain = all(map(operand.is_plain_in, padded)) and not (is_shared and padded)
        if at in reindexed or not is_plain:
            options: dict[str, Any] = {"subscript": operand.subscript} if is_shared else {}
            copy = sch.reindex(block, operand.name if at else ("write", 0), **options)
            if at and is_padded:
                doubled.append(copy)
    if padded:
        scratch = read_block(sch, block).operands[0]
        is_resumed = scratch.name in find_fillers(sch, block)
        sch.pad_einsum(block, list(multiples))
        if scratch.name != found.operands[0].name and padded & scratch.axes and not is_resumed:
            doubled.append(find_drain(sch, block))
        for copy in doubled:
            sch.compute_inline(copy)
    return read_block(sch, block)


def find_fillers(sch: Schedule, block: Block) -> dict[str, Block]:
    """The last block before `block` to write each of its buffers, by the buffer's name."""
    return {name: each for each in sch.get_producers(block) for name in sch.get(each).writes}


def find_drain(sch: Schedule, block: Block) -> Block:
    """The first block to read the output of `block`."""
    return sch.get_consumers(block)[0]
