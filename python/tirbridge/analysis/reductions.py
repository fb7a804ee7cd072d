"""The updates that a step may reassociate. `matchUpdate` in C++ says what an update is."""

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


def find_updates(analysis: Analysis, block: tir.BlockOp) -> list[Update] | tuple[str, ir.OpView]:
    """The updates of a block that does nothing but reduce, or else what is wrong and where."""
    starts = analysis.accesses_in(block.init) if block.init else []
    rest = [access for access in analysis.accesses_in(block) if access not in starts]
    if other := next((each for each in starts + writes(rest) if not each.is_plain), None):
        return "it holds more than plain loads and stores", other.op
    updates = []
    for store in writes(rest):
        name = value_name(store.buffer)
        if (update := find_update(store)) is None:
            return f"`{name}` is not reduced by +, *, min, max, `and` or `or`", store.op
        if block.init and analysis.position(update.load) < analysis.position(block.init):
            return f"`{name}` is read before the init", update.load
        own = (update.load, update.store)
        if stray := [a.op for a in rest if a.buffer == store.buffer and a.op not in own]:
            return f"the block also uses the running value of `{name}`", stray[0]
        atoms = (atom for index in store.indices for atom in index.atoms)
        if not all(map(analysis.site_of(block).is_fixed, atoms)):
            return f"the element of `{name}` depends on more than the iterators", store.op
        updates.append(update)
    elements = {store.buffer: store.indices for store in writes(rest)}
    for access in starts:
        is_output = access.is_write or access.buffer in elements
        if is_output and elements.get(access.buffer) != access.indices:
            return "the init touches an element that the block does not reduce", access.op
    return updates or ("its block reduces nothing", block)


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
