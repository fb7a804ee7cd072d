"""Some nodes of an FX graph, as a graph of their own in which strides mean nothing."""

import operator
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch.fx import Graph, GraphModule, Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

from tirbridge.bridges.torch.aliasing import (
    STRIDED_OPS,
    base_of,
    dim_order,
    invert,
    offset_in_base,
    value_of,
    window_of,
)
from tirbridge.bridges.torch.formulas import (
    add_formula,
    as_size,
    find_sources,
    rounded_sizes,
    symbols_in,
    symbols_needed,
)
from tirbridge.bridges.torch.sizes import plain

aten = torch.ops.aten


class Port(NamedTuple):
    """A node of the original graph, as it enters or leaves a subgraph."""

    node: Node
    order: Sequence[int] | None = None
    """The permutation of its dimensions that crosses instead, if any."""
    expanded: Sequence[int] = ()
    """The dimensions of which only the first element crosses."""


def operands_of(node: Node) -> list[Node]:
    """What a subgraph needs in order to compute a node. It takes integers from their symbols."""
    operands = list(node.all_input_nodes)
    if node.target in STRIDED_OPS:
        operands = [base_of(node.args[0]), *node.args[1 : STRIDED_OPS[node.target]]]
    return [each for each in operands if not isinstance(value_of(each), torch.SymInt | int)]


def port_in_memory_order(node: Node) -> Port:
    """A port that is row-major if the tensor is dense in any order, or is a broadcast of such."""
    tensor = value_of(node)
    if not isinstance(tensor, torch.Tensor):
        return Port(node)
    order = dim_order(tensor)
    expanded = [
        dim
        for dim, (size, stride) in enumerate(zip(tensor.shape, tensor.stride()))
        if plain(stride) == 0 and statically_known_true(size > 1)
    ]
    return Port(node, None if order == sorted(order) else order, tuple(expanded))


class Subgraph:
    """Its arguments are `inputs`, then `integers`, and then `weights`.

    `nodes` come in order, and need no operands but each other, the inputs and the weights.
    """

    def __init__(
        self,
        inputs: Sequence[Port],
        weights: Sequence[Port],
        nodes: Collection[Node],
        outputs: Sequence[Port],
        symbols: Mapping[Any, Any],
    ) -> None:
        """`symbols` has the SymInt of each symbol that may be passed."""
        self._graph = Graph()
        self._values: dict[Node, Any] = {}
        self._integers: dict[Any, Any] = {}
        ports = [*inputs, *weights]
        arguments = [self._add_argument(port) for port in inputs]
        needed = symbols_in(symbol for node in nodes for symbol in symbols_needed(node))
        self._sources = find_sources(arguments)
        missing = [
            symbols[each] for each in needed if each not in self._sources and each in symbols
        ]
        self.integers = [each if (size := as_size(each)) is None else size for each in missing]
        self.integers += rounded_sizes(nodes) if symbols else []
        passed = [self._add_placeholder("size", each) for each in self.integers]
        arguments += [self._add_argument(port) for port in weights]
        for integer, argument in zip(missing, passed):
            self._integers[plain(integer)] = self._recover(integer, argument)
        for port, argument in zip(ports, arguments):
            self._values[port.node] = self._enter(port, argument)
        for node in nodes:
            self._values[node] = self._copy(node)
        self._graph.output(
            [self._permute(self._operand(each.node), each.order) for each in outputs]
        )
        self.module = GraphModule({}, self._graph)

    def require(self, condition: Any, message: str) -> None:
        """Refuse a call for which a sympy condition on the sizes is false."""
        first = next(node for node in self._graph.nodes if node.op != "placeholder")
        with self._graph.inserting_before(first):
            self._graph.call_function(aten._assert_scalar.default, (condition, message))

    def _add_argument(self, port: Port) -> Node:
        value = value_of(port.node)
        if port.order or port.expanded:
            shape = [1 if dim in port.expanded else size for dim, size in enumerate(value.shape)]
            value = _like(value, [shape[dim] for dim in port.order or range(len(shape))])
        return self._add_placeholder(port.node.name, value)

    def _add_placeholder(self, name: str, value: Any) -> Node:
        argument = self._graph.placeholder(name)
        # fx makes the name unique, but writes the target in its code.
        argument.target, argument.meta["val"] = argument.name, value
        return argument

    def _recover(self, integer: Any, argument: Node) -> Node:
        """Undo `as_size`."""
        if (passed := plain(value_of(argument))) == plain(integer):
            return argument
        shift, term = passed.as_coeff_Add()
        operands = (argument, int(shift)) if term == plain(integer) else (int(shift), argument)
        node = self._graph.call_function(operator.sub, operands)
        node.meta["val"] = integer
        return node

    def _enter(self, port: Port, argument: Node) -> Node:
        node = self._permute(argument, port.order and invert(port.order))
        if not port.expanded:
            return node
        shape = value_of(port.node).shape
        return self._add(aten.expand.default, shape, node, self._sizes(shape))

    def _add(self, op: Any, shape: Sequence[Any], operand: Node, *rest: Any, **named: Any) -> Node:
        node = self._graph.call_function(op, (operand, *rest), named)
        node.meta["val"] = _like(value_of(operand), shape)
        return node

    def _permute(self, node: Node, order: Sequence[int] | None) -> Node:
        if not order or list(order) == sorted(order):
            return node
        shape = [value_of(node).shape[dim] for dim in order]
        return self._add(aten.permute.default, shape, node, list(order))

    def _sizes(self, sizes: Sequence[Any]) -> list[Any]:
        return [add_formula(self._graph, size, self._read_symbol) for size in sizes]

    def _read_symbol(self, symbol: Any) -> Node:
        if symbol not in self._integers:
            source = self._sources[symbol]
            self._integers[symbol] = source.read(self._graph, source.node)
        return self._integers[symbol]

    def _operand(self, node: Node) -> Any:
        if node not in self._values:
            (self._values[node],) = self._sizes([value_of(node)])
        return self._values[node]

    def _copy(self, node: Node) -> Node:
        if node.target not in STRIDED_OPS:
            return self._graph.node_copy(node, self._operand)
        base = base_of(node.args[0])
        order, count = dim_order(value_of(base)), [value_of(base).numel()]
        stored = self._permute(self._values[base], order)
        shape = value_of(stored).shape
        stored = self._add(aten.clone.default, shape, stored, memory_format=torch.contiguous_format)
        flat = self._add(aten.view.default, count, stored, self._sizes(count))
        sizes, strides, _ = window_of(node)
        offset = offset_in_base(node, are_offsets_fixed=True)
        window = self._sizes(sizes), self._sizes(strides), *self._sizes([offset])
        if node.target is not aten.as_strided_scatter.default:
            return self._add(node.target, sizes, flat, *window)
        flat = self._add(node.target, count, flat, self._values[node.args[1]], *window)
        stored = self._add(aten.view.default, shape, flat, self._sizes(shape))
        return self._permute(stored, invert(order))


def _like(tensor: Any, shape: Sequence[Any]) -> Any:
    """A fake tensor. Its strides are not looked at, and zeros make torch guard on nothing."""
    with tensor.fake_mode:
        return tensor.new_empty_strided(shape, [0] * len(shape))
