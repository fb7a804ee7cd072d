"""Decides which tensors may share memory, and which results need their own."""

from tirbridge.analysis.expr import ZERO
from tirbridge.analysis.terms import Element, Storage, Tensor, access, read
from tirbridge.graph.builder import counters
from tirbridge.graph.fusion import Group
from tirbridge.graph.loops import is_one_to_one, with_loops
from tirbridge.graph.nodes import Dataflow, Node, Opaque, Write
from tirbridge.graph.opaque import without_copy


def separate_results(flow: Dataflow) -> None:
    """Copy each result that is an argument, a constant or an earlier result."""
    free = set(flow.writers())
    for position, source in enumerate(flow.results):
        if source.storage in free:
            free.remove(source.storage)
            continue
        shape, at = source.shape, counters(source.shape)
        flow.results[position] = own = Tensor(Storage("result", source.storage.type, shape), shape)
        if ZERO not in shape:
            stores = (Write(access(own, at), read(access(source, at))),)
            kept = [n for n, each in enumerate(at) if each != ZERO]
            flow.nodes.append(with_loops(Node(("copy",), shape, len(shape), stores), kept, ()))


def renamed(node: Node, old: Storage, new: Storage) -> Node:
    def rename(element: Element) -> Element:
        return element._replace(storage=new) if element.storage is old else element

    return node.rewritten(on_access=rename)


def update_in_place(flow: Dataflow) -> None:
    """Where a copy of a tensor is partly overwritten and nothing else reads it, skip the copy."""
    readers, writers, outputs = flow.readers(), flow.writers(), set(flow.outputs)
    moved: dict[Storage, Storage] = {}
    copies: set[Node | Opaque] = set()
    for storage, (first, *later) in reversed(writers.items()):
        if not later or not isinstance(first, Node) or not first.is_copy:
            continue
        source, target = first.reads[0], first.stores[0].access
        is_whole = source[1:] == target[1:] and is_one_to_one(target, first.extents)
        is_spent = readers[source.storage] == [first] and source.storage not in outputs
        own = writers.get(source.storage, [])
        if (
            is_whole
            and is_spent
            and own
            and all(isinstance(n, Node) and not n.reduces for n in own)
        ):
            moved[source.storage] = moved.get(storage, storage)
            copies.add(first)
    nodes = [node for node in flow.nodes if node not in copies]
    flow.nodes = [
        renamed(node, node.outputs[0], moved[node.outputs[0]])
        if isinstance(node, Node) and node.outputs[0] in moved
        else node
        for node in nodes
    ]


def find_overwritable(node: Node) -> list[Storage]:
    """The inputs of which it reads just the element that it then stores."""
    target = node.stores[0].access
    if node.reduces or not is_one_to_one(target, node.extents):
        return []
    return [
        storage
        for storage in node.inputs
        if storage.type == target.storage.type
        and all(each[1:] == target[1:] for each in node.reads if each.storage is storage)
    ]


def start_from(group: Group | Opaque, source: Storage, result: Storage) -> Group | Opaque | None:
    """The first writer of `result`, for a `result` that has the memory of `source`, if it can."""
    if isinstance(group, Opaque):
        return without_copy(group, source, result) if source in group.inputs else group
    if all(source not in node.inputs for node in group):
        return group
    if group[1:] or source not in find_overwritable(group[0]):
        return None
    return [] if group[0].is_copy else [renamed(group[0], source, result)]
