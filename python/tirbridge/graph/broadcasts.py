"""Computes a tensor that is the same all along some dimension just once along it."""

from dataclasses import replace

from tirbridge.analysis.terms import Element, Storage, read
from tirbridge.graph.loops import is_one_to_one, variables, with_loops
from tirbridge.graph.nodes import Dataflow, Node, Opaque, Write, loops_in


def _split(node: Node) -> list[Node]:
    """A node over just the loops that its formula uses, and a broadcast of its result."""
    ((target, value, _),) = node.stores
    used = sorted(loops_in(expr for term in node.terms for expr in term.exprs))
    if len(used) == len(node.extents) or not is_one_to_one(target, node.extents):
        return [node]
    shape, loops = tuple(node.extents[at] for at in used), variables(len(node.extents))
    storage = Storage(target.storage.name, target.storage.type, shape)
    element = Element(storage, shape, tuple(loops[at] for at in used))
    return [
        with_loops(replace(node, stores=(Write(element, value),)), used, ()),
        replace(node, labels=("expand",), stores=(Write(target, read(element)),)),
    ]


def separate_broadcasts(flow: Dataflow) -> None:
    """A padding mask, for one, is the same for every query. Inlining then removes the broadcast."""
    nodes = list[Node | Opaque]()
    for node in flow.nodes:
        is_map = isinstance(node, Node) and node.reads and not (node.reduces or node.is_copy)
        nodes += _split(node) if isinstance(node, Node) and is_map else [node]
    flow.nodes = nodes
