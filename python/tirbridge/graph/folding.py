"""Splits off what is the same in every call, so that it is computed once."""

from collections.abc import Collection

from tirbridge.analysis.terms import Storage, Tensor
from tirbridge.graph.nodes import Dataflow, Node, Opaque, estimate

# A constant may always have this many elements. A larger one must not outgrow its sources.
_SMALL = 1 << 16


def _is_static(node: Node | Opaque) -> bool:
    if isinstance(node, Opaque):
        sizes = [
            s
            for each in node.arguments
            for s in (each.shape if isinstance(each, Tensor) else [each])
        ]
    else:
        sizes = [*node.extents, *(size for each in node.accesses for size in each.shape)]
        sizes += [expr for term in node.terms for expr in term.exprs]
        sizes += node.stores[0].access.indices
    sizes += [size for storage in node.outputs for size in storage.shape]
    return not any(atom.kind == "size" for size in sizes for atom in size.atoms)


def find_constants(flow: Dataflow) -> set[Storage]:
    constants, writers = {*flow.weights, *flow.literals}, flow.writers()
    for node in flow.nodes:
        for storage in node.outputs:
            own = writers[storage]
            if node is own[-1] and all(
                constants.issuperset(w.inputs) and _is_static(w) for w in own
            ):
                constants.add(storage)
    return constants


def fold(flow: Dataflow, wanted: Collection[Storage] = ()) -> Dataflow:
    """Take constant nodes out of `flow`, whose weights become those that the rest reads.

    The results of the dataflow that is returned are the weights that it did not have before.
    What is `wanted` is folded with all that it needs, however large.
    """
    constants, writers = find_constants(flow), flow.writers()
    known, outputs = {*flow.weights, *flow.literals}, set(flow.outputs)
    moved: set[Node | Opaque] = set()
    needed = set(wanted)
    for node in reversed(flow.nodes):
        needed.update(() if needed.isdisjoint(node.outputs) else node.inputs)
    for node in flow.nodes:
        own = writers[node.outputs[0]]
        if node is not own[-1] or not constants.issuperset(node.outputs):
            continue
        sources = {storage for each in own for storage in each.inputs}
        room = max(sum(estimate(each.shape) for each in sources), _SMALL)
        is_small = all(each in needed or estimate(each.shape) <= room for each in node.outputs)
        if is_small and sources <= known and outputs.isdisjoint(node.outputs):
            known.update(node.outputs)
            moved.update(own)
    setup = Dataflow([node for node in flow.nodes if node in moved])
    setup.weights = [*flow.weights, *flow.literals]
    flow.nodes = [node for node in flow.nodes if node not in moved]
    flow.weights = [storage for storage in flow.readers() if storage in known]
    setup.results = [Tensor(each, each.shape) for each in flow.weights if each in writers]
    return setup
