"""Dividing an FX graph into stages, which run in torch and natively by turns."""

import operator
from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import Any

import torch
from torch._subclasses import FakeTensor
from torch.fx import Graph, Node
from torch.utils._pytree import tree_leaves

from tirbridge.bridges.torch.aliasing import (
    STRIDED_OPS,
    base_of,
    fills_storage,
    is_mutation,
    is_view,
    offset_in_base,
    value_of,
)
from tirbridge.bridges.torch.formulas import (
    as_size,
    find_sources,
    is_number,
    symbols_in,
    symbols_needed,
)
from tirbridge.bridges.torch.lowering import why_unsupported
from tirbridge.bridges.torch.scalars import TYPES

aten = torch.ops.aten

ASSERTIONS = {
    aten._assert_scalar.default,
    aten._assert_async.default,
    aten._assert_async.msg,
    aten.sym_constrain_range.default,
    aten.sym_constrain_range_for_size.default,
}
_SIZE_QUERIES = {aten.sym_size, aten.sym_numel, aten.sym_stride, aten.sym_storage_offset}


def name_op(node: Node) -> str:
    """Such as `aten.add.Tensor`."""
    if isinstance(node.target, torch._ops.OpOverload):
        return str(node.target)
    return str(getattr(node.target, "__name__", node.target))


def is_size_query(node: Node) -> bool:
    return getattr(node.target, "overloadpacket", node.target) in _SIZE_QUERIES


def is_arithmetic(node: Node) -> bool:
    """Whether a node computes a number, and reads no tensor's elements for it."""
    if not is_number(node) or node.op != "call_function":
        return False
    is_op = isinstance(node.target, torch._ops.OperatorBase)
    return is_size_query(node) or (not is_op and all(map(is_number, node.all_input_nodes)))


def why_not_lowered(node: Node, are_offsets_fixed: bool) -> str | None:
    if node.target not in STRIDED_OPS:
        return why_unsupported(node)
    # A subgraph gives these ops another operand, which they can always be lowered on.
    if (dtype := value_of(node).dtype) not in TYPES:
        return f"it has a tensor of {dtype}"
    is_inside = offset_in_base(node, are_offsets_fixed) is not None
    return None if is_inside else "it may address storage outside its operand"


def _find_flaw(tensor: Any) -> str | None:
    """Why a kernel cannot be given this tensor's memory."""
    if not tensor.is_cpu:
        return f"it has a tensor on {tensor.device}"
    if tensor.layout is not torch.strided or tensor.is_nested:
        return "it has a sparse or nested tensor"
    if type(tensor) not in (FakeTensor, torch.Tensor, torch.nn.Parameter):
        return f"it has a {type(tensor).__name__}"
    if tensor.is_neg() or tensor.is_conj():
        return "it has a lazily negated or conjugated tensor"
    return None


def _is_ordered(node: Node) -> bool:
    """Whether it may draw random numbers or have another effect that the graph does not show."""
    op = node.target
    if not isinstance(op, torch._ops.OpOverload) or op.namespace not in ("aten", "prims"):
        return op is not operator.getitem
    return torch.Tag.nondeterministic_seeded in op.tags


class Partition:
    """Even stages run in torch, and each odd one is a native call. There are as few as can be.

    Views and arithmetic on sizes cost nothing, so they have no stage: each user repeats them.
    Nodes in `weights` are expected to stay the same from call to call.
    """

    def __init__(self, graph: Graph, weights: Collection[Node]) -> None:
        self.sources = find_sources(graph.nodes)
        self.stages: dict[Node, int] = {}
        self.reasons: dict[Node, str] = {}
        """Why each op that computes something in torch does so."""
        self.free: set[Node] = set()
        self._pinned = _find_pinned(graph)
        self._ready: dict[Node, int] = {}
        self._assign(graph)
        self._sink(graph, weights)

    def is_native(self, node: Node) -> bool:
        return self.stages.get(node, 0) % 2 == 1

    def is_ready(self, node: Node, stage: int) -> bool:
        """Whether all that a view needs is known by this stage."""
        return self._ready[node] <= stage

    def list_users(self, node: Node, after: int) -> list[Node]:
        """What needs the memory of `node` in a later stage, or once the graph has run."""
        found = []
        for user in node.users:
            if user in self.free and is_view(user):
                found += self.list_users(user, after)
            elif not is_size_query(user) and self.stages.get(user, after + 1) > after:
                found.append(user)
        return found

    def in_order(self) -> list[tuple[bool, list[Node]]]:
        """Whether each stage is native, and its nodes."""
        members = defaultdict(list)
        for node, stage in self.stages.items():
            members[stage].append(node)
        return [(stage % 2 == 1, members[stage]) for stage in sorted(members)]

    def is_formula(self, node: Node) -> bool:
        """Whether a query of a tensor's size can be answered without the tensor."""
        if not is_size_query(node) or not self.is_native(base_of(node.args[0])):
            return False
        return all(symbol in self.sources for symbol in symbols_needed(node))

    def _why_in_torch(self, node: Node) -> str | None:
        leaves = tree_leaves([value_of(each) for each in [*node.all_input_nodes, node]])
        for tensor in (leaf for leaf in leaves if isinstance(leaf, torch.Tensor)):
            if flaw := _find_flaw(tensor):
                return flaw
        if reason := why_not_lowered(node, are_offsets_fixed=False):
            return reason
        sources = map(self.sources.get, symbols_needed(node))
        if any(source is None or source.node not in self._ready for source in sources):
            return "its size depends on data"
        tensors = (leaf for leaf in leaves if isinstance(leaf, torch.Tensor))
        in_shapes = symbols_in(size for tensor in tensors for size in tensor.shape)
        if any(as_size(self.sources[symbol].value) is None for symbol in in_shapes):
            return "its size depends on an integer that may have either sign"
        return "its result has gaps in memory" if node in self._pinned else None

    def _after(self, nodes: Iterable[Node]) -> int:
        return max(map(self._ready.__getitem__, nodes), default=0)

    def _after_symbols(self, node: Node) -> int:
        return self._after(self.sources[symbol].node for symbol in symbols_needed(node))

    def _assign(self, graph: Graph) -> None:
        """Give each node the first stage that it can have."""
        first = last = last_ordered = 0
        for node in graph.nodes:
            if node.op != "call_function":
                self._ready[node] = 0
                continue
            stage = self._after(node.all_input_nodes)
            if is_arithmetic(node):
                self.free.add(node)
                self._ready[node] = self._after_symbols(node) if self.is_formula(node) else stage
                continue
            if node.target is operator.getitem:
                self._ready[node] = stage
                if node.args[0] in self.free:
                    self.free.add(node)
                else:
                    self.stages[node] = stage
                continue
            if is_mutation(node):
                # What is before it reads the old values, and what is after it reads the new.
                stage = first = last + last % 2
            elif node.target in ASSERTIONS:
                stage += stage % 2
            elif reason := self._why_in_torch(node):
                self.reasons[node] = reason
                stage = max(stage + stage % 2, first, last_ordered * _is_ordered(node))
            elif is_view(node):
                self.free.add(node)
                self._ready[node] = max(stage, self._after_symbols(node))
                continue
            else:
                stage = max(stage, first, self._after_symbols(node)) | 1
            if stage % 2 == 0 and _is_ordered(node):
                last_ordered = stage
            self._ready[node] = self.stages[node] = stage
            last = max(last, stage)

    def _sink(self, graph: Graph, weights: Collection[Node]) -> None:
        """Move work on weights and sizes alone to its first user, where it can fold or fuse."""
        fixed = set(weights)
        for node in graph.nodes:
            is_pure = node in self.free or self.is_native(node)
            if is_pure and all(each in fixed or is_number(each) for each in node.all_input_nodes):
                fixed.add(node)
        latest = max(self.stages.values(), default=0) + 1
        needed: dict[Node, int] = {}
        for node in reversed(graph.nodes):
            if is_mutation(node):
                latest = self.stages[node]
            stage = min([latest, *(needed[user] for user in node.users)])
            # An op with several results stays with the nodes that pick them.
            is_single = isinstance(value_of(node), torch.Tensor) and node.target != operator.getitem
            if node in self.stages and node in fixed and is_single and stage % 2 and stage < latest:
                self.stages[node] = stage
            needed[node] = self.stages.get(node, stage)


def _find_pinned(graph: Graph) -> set[Node]:
    """The nodes whose gaps in memory can be seen. A native result has none."""
    seen, pinned = set(graph.output_node().all_input_nodes), set()
    read_whole: set[Node] = set()
    for node in reversed(graph.nodes):
        value = value_of(node)
        if node.target in STRIDED_OPS:
            read_whole.add(base_of(node.args[0]))
        is_strided = isinstance(value, torch.Tensor) and _find_flaw(value) is None
        is_seen = node in seen or node in read_whole
        if is_seen and is_strided and not is_view(node) and not fills_storage(value):
            pinned.add(node)
            if node in read_whole:
                read_whole.update(map(base_of, node.all_input_nodes[:1]))
    return pinned
