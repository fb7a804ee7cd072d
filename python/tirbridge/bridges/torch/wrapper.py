"""The Python function that runs a partitioned graph: its native calls, and torch's ops between."""

import operator
from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node
from torch.fx.graph import _BoxedCodeGen

from tirbridge.bridges.torch.aliasing import (
    STRIDED_OPS,
    base_of,
    dense_strides,
    fills_storage,
    is_dense,
    is_same_size,
    is_view,
    value_of,
)
from tirbridge.bridges.torch.explanation import Fallback
from tirbridge.bridges.torch.formulas import add_formula, symbols_in
from tirbridge.bridges.torch.mutation import is_whole_write
from tirbridge.bridges.torch.native_call import NativeCall
from tirbridge.bridges.torch.partition import Partition, name_op
from tirbridge.bridges.torch.subgraph import Port, Subgraph, operands_of, port_in_memory_order
from tirbridge.compiler.options import Options
from tirbridge.errors import CompileError, ScriptError


class Wrapper:
    """Every tensor that torch sees has the strides and the aliases that the graph gives it."""

    def __init__(
        self,
        module: GraphModule,
        partition: Partition,
        frozen: Collection[Node],
        options: Options,
    ) -> None:
        self._module, self._partition = module, partition
        self._frozen, self._options = frozen, options
        self._positions = {node: at for at, node in enumerate(module.graph.nodes)}
        self._graph = Graph()
        self._values: dict[Node, Any] = {}
        self._symbols: dict[Any, Node] = {}
        self.calls: list[NativeCall] = []
        self.fallbacks = [Fallback(name_op(node), why) for node, why in partition.reasons.items()]

    def build(self, is_differentiable: bool) -> Callable[[list[Any]], Any]:
        """A function of a list of the arguments, which it empties so that they can be freed."""
        for node in self._module.graph.find_nodes(op="placeholder"):
            self._value(node)
        for is_native, nodes in self._partition.in_order():
            if not (is_native and self._add_native_stage(nodes)):
                for node in nodes:
                    self._value(node)

        def result(node: Node) -> Any:
            value = self._value(node)
            # Autograd forbids writing to a view that a custom function returns.
            if is_differentiable and is_view(node) and base_of(node).op != "placeholder":
                return self._graph.call_method("detach", (value,))
            return value

        self._graph.output(torch.fx.map_arg(self._module.graph.output_node().args[0], result))
        self._graph.set_codegen(_BoxedCodeGen())
        function: Callable[[list[Any]], Any] = GraphModule(self._module, self._graph).forward
        return function

    def _value(self, node: Node) -> Any:
        """A node that has no stage is added where it is first needed."""
        if node not in self._values:
            if self._partition.is_formula(node):
                self._values[node] = self._size(value_of(node))
            else:
                self._values[node] = self._graph.node_copy(node, self._value)
                # The fake tensors are not needed once the code is written.
                self._values[node].meta = {}
        return self._values[node]

    def _size(self, size: Any) -> Any:
        return add_formula(self._graph, size, self._read_symbol)

    def _read_symbol(self, symbol: Any) -> Node:
        if symbol not in self._symbols:
            source = self._partition.sources[symbol]
            self._symbols[symbol] = source.read(self._graph, self._value(source.node))
        return self._symbols[symbol]

    def _add_native_stage(self, members: Sequence[Node]) -> bool:
        """False if it cannot be compiled."""
        exported = [each for node in members for each in self._exported(node)]
        nodes, operands = self._gather(exported, set(members))
        inputs = [port_in_memory_order(node) for node in operands if node not in self._frozen]
        weights = [Port(node) for node in operands if node in self._frozen]
        outputs = [port_in_memory_order(node)._replace(expanded=()) for node in exported]
        if not outputs:
            return True
        symbols = {symbol: source.value for symbol, source in self._partition.sources.items()}
        subgraph = Subgraph(inputs, weights, nodes, outputs, symbols)
        writes = self._find_writes(inputs, outputs)
        donors = {at: inputs.index(Port(write.args[0])) for at, write in writes.items()}
        try:
            call = NativeCall(subgraph.module, len(weights), self._options, donors)
        except (CompileError, ScriptError) as error:
            cause = str(error).partition("\n")[0]
            reason = f"its part of the graph did not compile ({cause})"
            ops = (node for node in members if node.target is not operator.getitem)
            self.fallbacks += [Fallback(name_op(node), reason) for node in ops]
            return False
        self.calls.append(call)
        arguments = [*map(self._pass, inputs), *map(self._size, subgraph.integers)]
        packed = tuple(self._value(port.node) for port in weights)
        results = self._graph.call_function(call.run, (tuple(arguments), packed), name="results")
        for at, port in enumerate(outputs):
            result = self._graph.call_function(operator.getitem, (results, at))
            if at in call.compiled.donated:
                self._values[writes[at]] = self._value(writes[at].args[0])
            else:
                self._values[port.node] = self._restride(result, port)
        return True

    def _find_writes(self, inputs: Sequence[Port], outputs: Sequence[Port]) -> dict[int, Node]:
        """For each result that is only copied to an input, the copy, if that can happen early."""
        found, stages = {}, self._partition.stages
        for at, (node, order, _) in enumerate(outputs):
            stage = stages[base_of(node)]
            write, *others = self._partition.list_users(base_of(node), after=stage)
            if others or order or not is_whole_write(write) or write.args[1] is not node:
                continue
            target = write.args[0]
            is_last = self._partition.list_users(target, after=stage) == [write]
            # After a bad index, torch repeats the stage, so it must find the indices unchanged.
            may_index = value_of(target).dtype in (torch.int32, torch.int64)
            if is_last and not may_index and stages[write] == stage + 1 and Port(target) in inputs:
                found[at] = write
        return found

    def _gather(
        self, outputs: Sequence[Node], members: Collection[Node]
    ) -> tuple[list[Node], list[Node]]:
        """What a stage computes, with the views that it repeats, and then its operands."""
        nodes, operands, waiting = set[Node](), set[Node](), list(outputs)
        while waiting:
            node = waiting.pop()
            if node not in members and not (node in self._partition.free and is_view(node)):
                operands.add(node)
            elif node not in nodes:
                nodes.add(node)
                waiting += operands_of(node)
        position = self._positions.__getitem__
        return sorted(nodes, key=position), sorted(operands, key=position)

    def _exported(self, node: Node) -> list[Node]:
        """The tensor that a native stage returns so that others can use `node`, if they do."""
        partition, stage = self._partition, self._partition.stages[node]
        aliases, seen = [node], dict[Node, None]()
        for alias in aliases:
            for user in alias.users:
                if user in partition.free and is_view(user):
                    aliases.append(user)
                elif user in partition.free:
                    if not partition.is_formula(user):
                        seen[node] = None
                elif partition.stages.get(user) != stage:
                    needs_base = partition.is_native(user) or _addresses_storage(user)
                    seen[node if needs_base else alias] = None
        if len(seen) == 1 and self._can_stand_alone(view := next(iter(seen)), stage):
            return [view]
        return [node] if seen else []

    def _can_stand_alone(self, view: Node, stage: int) -> bool:
        """Whether nobody can tell a view from a copy, given that its base is never seen."""
        tensor = value_of(view)
        is_early = self._partition.is_ready(view, stage)
        return isinstance(tensor, torch.Tensor) and is_early and fills_storage(tensor)

    def _pass(self, port: Port) -> Node:
        value = self._value(port.node)
        for dim in port.expanded:
            value = self._graph.call_method("narrow", (value, dim, 0, 1))
        return self._graph.call_method("permute", (value, *port.order)) if port.order else value

    def _restride(self, result: Node, port: Port) -> Node:
        tensor = value_of(port.node)
        strides, natural = tensor.stride(), range(tensor.dim())
        if not is_dense(tensor) or not self._partition.sources.keys() >= set(symbols_in(strides)):
            strides = dense_strides(tensor, port.order or natural)
        if all(map(is_same_size, strides, dense_strides(tensor, natural))) and not port.order:
            return result
        shape, strides = ([self._size(size) for size in each] for each in (tensor.shape, strides))
        # In place, since the result must not become a view.
        return self._graph.call_method("as_strided_", (result, shape, strides))


def _addresses_storage(node: Node) -> bool:
    """Whether a node that runs in torch may read more of its operand's storage than the operand."""
    return node.target in STRIDED_OPS or (
        is_view(node) and any(map(_addresses_storage, node.users))
    )
