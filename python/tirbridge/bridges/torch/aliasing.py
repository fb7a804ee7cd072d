"""Which nodes of an FX graph share memory, and how their elements lie in it."""

import operator
from collections.abc import Collection, Sequence
from typing import Any

import sympy
import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import optimization_hint, statically_known_true
from torch.utils._sympy.functions import Max

from tirbridge.bridges.torch.sizes import Size, plain

aten = torch.ops.aten

# These address their operand's storage. The number is the position of the argument `size`.
STRIDED_OPS = {
    aten.as_strided.default: 1,
    aten.as_strided_copy.default: 1,
    aten.as_strided_scatter.default: 2,
}


def value_of(node: Node) -> Any:
    return node.meta.get("val")


def is_view(node: Node) -> bool:
    """Whether a node, or each tensor in its list, shares the memory of its first argument."""
    if node.target is operator.getitem:
        return is_view(node.args[0])
    is_op = isinstance(node.target, torch._ops.OpOverload)
    return is_op and (node.target.is_view or node.target is aten._unsafe_view.default)


def is_mutation(node: Node) -> bool:
    return isinstance(node.target, torch._ops.OpOverload) and node.target._schema.is_mutable


def base_of(node: Node) -> Node:
    """The node that owns the memory."""
    while is_view(node):
        node = node.args[0]
    return node


def dim_order(tensor: Any) -> list[int]:
    """The dimensions from the outermost in memory to the innermost. Those of size 1 stay put."""
    order = list(range(tensor.dim()))
    steps = {
        dim: optimization_hint(stride)
        for dim, (size, stride) in enumerate(zip(tensor.shape, tensor.stride()))
        if plain(size) != 1 and plain(stride) != 0
    }
    for place, dim in zip(steps, sorted(steps, key=lambda dim: -steps[dim])):
        order[place] = dim
    return order


def invert(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


def dense_strides(tensor: Any, order: Sequence[int]) -> list[Size]:
    strides, step = [1] * tensor.dim(), 1
    for dim in reversed(order):
        strides[dim], step = step, step * plain(tensor.shape[dim])
    return strides


def is_same_size(a: Size, b: Size) -> bool:
    """For a tensor with elements. torch writes `Max(1, size)` in strides, in case it has none."""
    if isinstance(difference := plain(a) - plain(b), int):
        return not difference
    return bool(difference.replace(Max, lambda *parts: _without_one(parts)).expand() == 0)


def _without_one(parts: Sequence[Any]) -> Any:
    return Max(*(part for part in parts if part != sympy.S.One))


def is_dense(tensor: Any) -> bool:
    """Whether the elements fill a range of memory, each once."""
    shape = list(map(plain, tensor.shape))
    triples = zip(shape, tensor.stride(), dense_strides(tensor, dim_order(tensor)))
    return 0 in shape or all(size == 1 or is_same_size(a, b) for size, a, b in triples)


def fills_storage(tensor: Any) -> bool:
    return is_dense(tensor) and plain(tensor.storage_offset()) == 0


def is_same_view(a: Node, b: Node) -> bool:
    def place(tensor: Any) -> list[Any]:
        numbers = [*tensor.shape, *tensor.stride(), tensor.storage_offset()]
        return [tensor.dtype, tensor.is_neg(), tensor.is_conj(), *map(plain, numbers)]

    return base_of(a) is base_of(b) and place(value_of(a)) == place(value_of(b))


def window_of(node: Node) -> tuple[Sequence[Any], Sequence[Any], Any]:
    """The sizes, the strides and the offset, or else None, that one of `STRIDED_OPS` states."""
    first, names = STRIDED_OPS[node.target], ("size", "stride", "storage_offset")
    given = dict(zip(names, node.args[first:])) | node.kwargs
    sizes, strides, offset = torch.fx.map_arg([given.get(name) for name in names], value_of)
    return sizes, strides, offset


def offset_in_base(node: Node, are_offsets_fixed: bool) -> Any:
    """Where one of `STRIDED_OPS` starts in its base, if it provably stays among those elements.

    torch.compile runs one graph on inputs at any offset in their storage, so an offset that an op
    states says nothing about an input's elements, unless `are_offsets_fixed`.
    """
    operand, base = node.args[0], base_of(node.args[0])
    whole, (sizes, strides, offset) = value_of(base), window_of(node)
    if not is_dense(whole) or whole.dtype != value_of(operand).dtype:
        return None
    if node.target is aten.as_strided_scatter.default and not is_same_view(operand, base):
        return None
    if base.op == "placeholder" and not are_offsets_fixed:
        link = node
        while link is not base:
            if link.target in STRIDED_OPS and window_of(link)[2] is not None:
                return None
            link = link.args[0]
    start = value_of(operand).storage_offset() if offset is None else offset
    start -= whole.storage_offset()
    last = start + sum((size - 1) * stride for size, stride in zip(sizes, strides))
    is_inside = statically_known_true(start >= 0) and statically_known_true(last < whole.numel())
    return start if is_inside else None


def _address_range(tensor: torch.Tensor) -> tuple[int, int]:
    memory = tensor if tensor.is_contiguous() else tensor.untyped_storage()
    size = memory.nbytes if isinstance(memory, torch.Tensor) else memory.nbytes()
    return memory.data_ptr(), memory.data_ptr() + size


def find_overlapping(values: Sequence[Any], among: Collection[int]) -> set[int]:
    """Those of the positions `among` whose tensor may share memory with another of `values`."""
    if not among:
        return set()
    tensors = ((at, each) for at, each in enumerate(values) if isinstance(each, torch.Tensor))
    found, reach, furthest = set(), 0, 0
    for start, end, at in sorted((*_address_range(each), at) for at, each in tensors):
        if start < min(reach, end):
            found |= {at, furthest}
        if end > reach:
            reach, furthest = end, at
    return found.intersection(among)
