"""Writes to part of an input, which functionalization has turned into copies of all of it."""

from collections.abc import Collection

import torch
from torch.fx import Graph, Node

from tirbridge.bridges.torch.aliasing import (
    base_of,
    dim_order,
    is_dense,
    is_mutation,
    is_same_view,
    value_of,
)
from tirbridge.bridges.torch.sizes import plain

aten = torch.ops.aten

_VIEWS = {
    aten.slice_scatter.default: aten.slice.Tensor,
    aten.select_scatter.default: aten.select.int,
}
_IN_PLACE = {
    aten.index_put.default: aten.index_put_.default,
    aten.index_copy.default: aten.index_copy_.default,
    aten.scatter.src: aten.scatter_.src,
}


def is_whole_write(node: Node) -> bool:
    """Whether it copies a tensor over a contiguous input of the same kind."""
    if node.target is not aten.copy_.default or node.args[0].op != "placeholder":
        return False
    target, value = map(value_of, node.args[:2])
    kinds = [(each.dtype, *map(plain, each.shape)) for each in (target, value)]
    return (
        kinds[0] == kinds[1]
        and is_dense(target)
        and dim_order(target) == sorted(range(target.dim()))
    )


def narrow_writes(graph: Graph) -> None:
    """Make each `copy_(x, slice_scatter(x, part, ...))` and the like write only the part."""
    copies = graph.find_nodes(op="call_function", target=aten.copy_.default)
    written = {base_of(node.args[0]) for node in graph.nodes if is_mutation(node) and node.args}
    for copy in copies:
        target, value = copy.args[:2]
        # If the graph goes on to read the new value, its own kernels update the input in place.
        is_direct = value.target in _VIEWS | _IN_PLACE and value.args[0] is target
        if is_direct and len(value.users) > 1 and is_whole_write(copy):
            continue
        with graph.inserting_before(copy):
            is_narrowed = _write_parts(graph, target, value, written)
        if is_narrowed:
            copy.replace_all_uses_with(target)
            graph.erase_node(copy)
            _erase_unused(graph, value)


def _write_parts(graph: Graph, target: Node, value: Node, written: Collection[Node]) -> bool:
    """Make `target` equal to `value`, if that is `target` with some parts replaced."""
    if value.target not in _VIEWS and value.target not in _IN_PLACE:
        return is_same_view(target, value)
    before, *rest = value.args
    operands: list[Node] = []
    torch.fx.map_arg((rest, value.kwargs), operands.append)
    # By now, those may hold new values.
    if any(base_of(operand) in written for operand in operands):
        return False
    if not _write_parts(graph, target, before, written):
        return False
    if value.target in _IN_PLACE:
        graph.call_function(_IN_PLACE[value.target], (target, *rest), value.kwargs)
        return True
    source, *place = rest
    part = graph.call_function(_VIEWS[value.target], (target, *place), value.kwargs)
    arguments, named = torch.fx.map_arg((part.args, part.kwargs), value_of)
    with value_of(target).fake_mode:
        part.meta["val"] = part.target(*arguments, **named)
    # After an earlier write, the target no longer holds what the source was made from.
    if not (is_same_view(target, before) and _write_parts(graph, part, source, written)):
        graph.call_function(aten.copy_.default, (part, source))
    return True


def _erase_unused(graph: Graph, node: Node) -> None:
    if not node.users and (node.target in _VIEWS or node.target in _IN_PLACE) and not node._erased:
        operands = node.all_input_nodes
        graph.erase_node(node)
        for operand in operands:
            _erase_unused(graph, operand)
