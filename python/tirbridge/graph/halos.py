"""Gives a tensor that is going to be padded room for its border, so that nothing copies it."""

from collections.abc import Iterator
from dataclasses import replace

from tirbridge.analysis.expr import ZERO, lift
from tirbridge.analysis.terms import ONE, Element, ScalarTerm
from tirbridge.graph.arithmetic import inside_tests
from tirbridge.graph.builder import counters
from tirbridge.graph.loops import is_one_to_one, with_loops
from tirbridge.graph.nodes import Dataflow, Node, Opaque, Write

Margins = list[tuple[int, int]]
"""What is added before and after each dimension."""


def _conjuncts(test: ScalarTerm) -> set[ScalarTerm]:
    is_both = test.op == "arith.andi"
    return {each for side in test.operands for each in _conjuncts(side)} if is_both else {test}


def _find_margins(node: Node) -> Margins | None:
    """None unless all that it does is to put a constant around a whole tensor."""
    ((target, value, _),), (source,) = node.stores, node.reads
    test, _, filler = value.operands
    if filler.children or filler.exprs or len(source.shape) != len(target.shape):
        return None
    low = [outer - inner for outer, inner in zip(target.indices, source.indices)]
    high = [whole - part - before for whole, part, before in zip(target.shape, source.shape, low)]
    if any(each.terms or each.constant < 0 for each in (*low, *high)):
        return None
    is_inside = _conjuncts(test) == set(inside_tests(target.indices, source.shape, low, high))
    margins = [(before.constant, after.constant) for before, after in zip(low, high)]
    return margins if is_inside and is_one_to_one(target, node.extents) else None


def _fill_border(pad: Node, margins: Margins) -> Iterator[Node]:
    """Margins of one width on both sides share a node."""
    ((target, value, _),) = pad.stores
    for axis, (before, after) in enumerate(margins):
        size = target.shape[axis]
        strips = (
            [(ZERO, 2, before)]
            if before == after
            else [(ZERO, 1, before), (size - after, 1, after)]
        )
        for start, sides, width in (each for each in strips if each[2]):
            extents = (*target.shape[:axis], lift(sides), lift(width), *target.shape[axis + 1 :])
            at = counters(extents)
            at[axis : axis + 2] = [start + at[axis] * (size - width) + at[axis + 1]]
            write = Write(target._replace(indices=tuple(at)), value.operands[2])
            kept = [position for position, each in enumerate(extents) if each != ONE]
            yield with_loops(
                replace(pad, extents=extents, rank=len(extents), stores=(write,)), kept, ()
            )


def _moved(node: Node, source: Element, target: Element, margins: Margins) -> Node:
    def move(element: Element) -> Element:
        if element.storage is not source.storage:
            return element
        indices = (at + low for at, (low, _) in zip(element.indices, margins))
        return target._replace(indices=tuple(indices))

    return node.rewritten(on_access=move)


def pad_in_place(flow: Dataflow) -> None:
    """The writer of such a tensor then fills the inside of the padded one, where all read it."""
    for pad in [node for node in flow.nodes if isinstance(node, Node) and node.is_padding]:
        if pad not in flow.nodes or pad.reduces or (margins := _find_margins(pad)) is None:
            continue
        source, target, writers = pad.reads[0], pad.stores[0].access, flow.writers()
        own = writers.get(source.storage, [])
        users = [*own, *flow.readers()[source.storage]]
        nodes = [node for node in users if isinstance(node, Node)]
        if (
            len(own) != 1
            or writers[target.storage][1:]
            or len(nodes) < len(users)
            or nodes[0].stores[1:]
            or source.storage in flow.outputs
            or source.storage.is_gathered
            or any(
                each.storage is source.storage and each.shape != source.shape
                for node in nodes
                for each in node.accesses
            )
        ):
            continue
        new: dict[Node | Opaque, list[Node | Opaque]] = {
            node: [_moved(node, source, target, margins)] for node in nodes
        }
        new[nodes[0]] += _fill_border(pad, margins)
        new[pad] = []
        flow.nodes = [each for node in flow.nodes for each in new.get(node, [node])]
