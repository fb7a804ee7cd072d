"""The updates that a step may reassociate. `Reductions.h` in C++ says what an update is."""

from dataclasses import dataclass

from mlir import ir

from tirbridge import _native
from tirbridge.analysis.accesses import Access, Analysis, writes
from tirbridge.dialects import tir
from tirbridge.ir.attributes import update_of
from tirbridge.ir.structure import from_capsule, name_of, value_name


@dataclass(frozen=True)
class Update:
    """`store` writes back what `load` read, combined by `reducer` with other terms."""

    reducer: str
    load: ir.OpView
    store: ir.OpView


def find_update(store: Access) -> Update | None:
    load, reducer = _native.match_update(store.op.operation) if store.is_plain else (None, "")
    return Update(reducer, from_capsule(load), store.op) if load else None


@dataclass(frozen=True)
class PairedUpdate:
    """An argmax or an argmin. `PairedUpdate` in C++ describes the fields."""

    best: ir.OpView
    index: ir.OpView
    term: ir.Value
    new_index: ir.Value
    reducer: str
    tie: str
    keeps_last: bool
    compares_indices: bool
    takes_nan: bool


Obstacle = tuple[str, ir.OpView]
"""What is wrong, and where."""


def split_accesses(analysis: Analysis, block: tir.BlockOp) -> tuple[list[Access], list[Access]]:
    """Those of the init, and the others."""
    starts = analysis.accesses_in(block.init) if block.init else []
    return starts, [access for access in analysis.accesses_in(block) if access not in starts]


def _check_elements(analysis: Analysis, block: tir.BlockOp) -> Obstacle | None:
    """Each result must be one element, that the iterators choose and the init comes first to."""
    starts, rest = split_accesses(analysis, block)
    elements = {store.buffer: store.indices for store in writes(rest)}
    for access in (each for each in rest if each.buffer in elements):
        name = value_name(access.buffer)
        if block.init and access.position < analysis.position(block.init):
            return f"`{name}` is read before the init", access.op
        atoms = (atom for index in elements[access.buffer] for atom in index.atoms)
        if access.is_write and not all(map(analysis.site_of(block).is_fixed, atoms)):
            return f"the element of `{name}` depends on more than the iterators", access.op
    for access in starts:
        is_output = access.is_write or access.buffer in elements
        if is_output and elements.get(access.buffer) != access.indices:
            return "the init touches an element that the block does not reduce", access.op
    return None


def find_pair(analysis: Analysis, block: tir.BlockOp) -> PairedUpdate | Obstacle | None:
    """What a block that keeps a best term and its index does. None for any other block."""
    if (found := _native.match_paired_update(block.operation)) is None:
        return None
    best, index, term, new_index, *rest = found
    values = map(ir.Value._CAPICreate, (term, new_index))
    pair = PairedUpdate(from_capsule(best), from_capsule(index), *values, *rest)
    for access in analysis.accesses_in(block):
        is_result = access.is_write or access.buffer in (pair.best.memref, pair.index.memref)
        if is_result and not access.is_plain:
            return "it holds more than plain loads and stores", access.op
    return _check_elements(analysis, block) or pair


def find_updates(
    analysis: Analysis, block: tir.BlockOp, reads_others: bool = False
) -> list[Update] | Obstacle:
    """The updates of a block that does nothing but reduce.

    With `reads_others`, its terms may read its outputs, and the caller checks which elements.
    """
    starts, rest = split_accesses(analysis, block)
    if other := next((each for each in starts + writes(rest) if not each.is_plain), None):
        return "it holds more than plain loads and stores", other.op
    updates = []
    for store in writes(rest):
        name = value_name(store.buffer)
        if (update := find_update(store)) is None:
            return f"`{name}` is not reduced by +, *, min, max, `and` or `or`", store.op
        own = (update.load, update.store)
        others = (a for a in rest if a.buffer == store.buffer and a.op not in own)
        if stray := [a.op for a in others if a.is_write or not reads_others]:
            return f"the block also uses the running value of `{name}`", stray[0]
        updates.append(update)
    return _check_elements(analysis, block) or updates or ("its block reduces nothing", block)


def commute(first: Access, second: Access) -> bool:
    """Whether both are atomic updates by one reducer, of which nobody sees the order."""
    ops = (first.op, second.op)
    if any(name_of(op) != "memref.atomic_rmw" or list(op.result.uses) for op in ops):
        return False
    is_alike = first.op.result.type == second.op.result.type
    return is_alike and update_of(first.op) == update_of(second.op) is not None


def find_reducers(accesses: list[Access]) -> dict[ir.OpView, str]:
    """The reducer of each load and store that belongs to an update."""
    updates = (find_update(access) for access in accesses if access.is_write)
    return {op: u.reducer for u in updates if u for op in (u.load, u.store)}
