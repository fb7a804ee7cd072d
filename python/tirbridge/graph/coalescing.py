"""Gives each buffer of a kernel one shape, and the kernel as few loops as will do.

A kernel for [batch, length, width] is then the same as one for [rows, width].
"""

from collections.abc import Hashable, Iterable
from dataclasses import replace
from functools import partial

from tirbridge.analysis.expr import Expr
from tirbridge.analysis.terms import Element, Shape, Storage
from tirbridge.graph.fusion import Group
from tirbridge.graph.loops import (
    in_store_order,
    refine,
    reindex,
    split_for,
    whole_loops,
    with_loops,
)
from tirbridge.graph.nodes import Node
from tirbridge.graph.sizes import product

_MOST_ROUNDS = 8


def _shapes(group: Group) -> dict[Storage, list[Shape]]:
    """Those with which each storage that the group writes is seen. The writer's comes first."""
    found: dict[Storage, list[Shape]] = {each: [] for node in group for each in node.outputs}
    for element in (each for node in group for each in node.accesses):
        if element.storage in found and element.shape not in found[element.storage]:
            found[element.storage].append(element.shape)
    return found


def _reshaped(storage: Storage, shape: Shape, node: Node) -> list[Element]:
    return [reindex(each, shape, node.extents) for each in node.accesses if each.storage is storage]


def _seen_as(node: Node, shapes: dict[Storage, Shape]) -> Node:
    if all(shapes.get(each.storage, each.shape) == each.shape for each in node.accesses):
        return node
    return node.rewritten(
        on_access=lambda each: reindex(each, shapes.get(each.storage, each.shape), node.extents)
    )


def _unify(group: Group) -> Group:
    for _ in range(_MOST_ROUNDS):
        before = group
        for storage, shapes in _shapes(group).items():
            if shapes[1:] and (shape := refine(shapes)):
                group = [split_for(node, partial(_reshaped, storage, shape)) for node in group]
        if group == before:
            break
    chosen = {storage: shapes[0] for storage, shapes in _shapes(group).items()}
    return [_seen_as(node, chosen) for node in group]


def _own_loops(exprs: Iterable[Expr]) -> set[Hashable]:
    """Not those of the reads within them, which are accesses of their own."""
    return {atom.key for expr in exprs for atom in expr.atoms if atom.kind == "axis"}


def _find_pair(element: Element, extents: Shape, pair: tuple[int, int]) -> int | None:
    """The first of two neighbouring dimensions that these loops run over, and nothing else does."""
    loops = whole_loops(element, extents)
    at = loops.index(pair[0]) if pair[0] in loops else len(loops)
    others = _own_loops(element.indices[:at] + element.indices[at + 2 :])
    return at if tuple(loops[at : at + 2]) == pair and others.isdisjoint(pair) else None


def _spread(group: Group, first: Node, pair: tuple[int, int]) -> dict[Node, tuple[int, int]] | None:
    """The loops of each node that must become one, if those of `first` do."""
    written = {each for node in group for each in node.outputs}
    pairs, waiting = {first: pair}, [first]
    for node in waiting:
        outer, inner = own = pairs[node]
        if max(own) >= node.rank and (outer < node.rank or inner != outer + 1):
            return None
        if not _own_loops(t.detail for t in node.terms if t.op == "index").isdisjoint(own):
            return None
        for element in node.accesses:
            if _own_loops(element.indices).isdisjoint(own):
                continue
            if (at := _find_pair(element, node.extents, own)) is None:
                return None
            for other in group if element.storage in written else ():
                for theirs in (each for each in other.accesses if each.storage is element.storage):
                    left, right = whole_loops(theirs, other.extents)[at : at + 2]
                    if left is None or right is None:
                        return None
                    waiting += [other] * (other not in pairs)
                    if pairs.setdefault(other, (left, right)) != (left, right):
                        return None
    return pairs


def _merge(node: Node, pair: tuple[int, int]) -> Node:
    outer, inner = pair
    size = product([node.extents[outer], node.extents[inner]])

    def merge(element: Element) -> Element:
        if (at := _find_pair(element, node.extents, pair)) is None:
            return element
        storage, shape, indices = element
        return Element(
            storage, (*shape[:at], size, *shape[at + 2 :]), indices[: at + 1] + indices[at + 2 :]
        )

    extents = tuple(size if at == outer else each for at, each in enumerate(node.extents))
    merged = replace(node.rewritten(on_access=merge), extents=extents)
    kept = [at for at in range(len(extents)) if at != inner]
    return with_loops(
        merged, [at for at in kept if at < node.rank], [at for at in kept if at >= node.rank]
    )


def _merge_once(group: Group) -> Group | None:
    for node in group:
        for at in range(len(node.extents) - 1):
            if pairs := _spread(group, node, (at, at + 1)):
                return [_merge(each, pairs[each]) if each in pairs else each for each in group]
    return None


def coalesce(group: Group) -> Group:
    group = list(map(in_store_order, _unify(group)))
    while merged := _merge_once(group):
        group = merged
    return group
