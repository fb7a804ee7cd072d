"""A program that `torch.export` made, as linalg, weights, and the nesting of its arguments."""

import operator
import re
import warnings
from collections.abc import Iterator, Mapping
from typing import Any, NoReturn

import sympy
import torch
from mlir import ir
from torch.export import ExportedProgram
from torch.export.graph_signature import ConstantArgument, InputKind, OutputKind
from torch.fx import Node

from tirbridge.bridges.torch.aliasing import value_of
from tirbridge.bridges.torch.fast_paths import all_decompositions
from tirbridge.bridges.torch.formulas import is_number
from tirbridge.bridges.torch.guards import guard_checks, range_checks
from tirbridge.bridges.torch.lowering import lower
from tirbridge.bridges.torch.partition import is_arithmetic, name_op, why_not_lowered
from tirbridge.bridges.torch.subgraph import Port, Subgraph
from tirbridge.bridges.weights import own
from tirbridge.errors import CompileError
from tirbridge.runtime.arrays import Array, view_as_numpy
from tirbridge.runtime.nesting import Interface, Slot

_WEIGHTS = InputKind.PARAMETER, InputKind.BUFFER, InputKind.CONSTANT_TENSOR


def import_program(original: Any) -> tuple[ir.Module, list[Array], Interface]:
    if not isinstance(original, ExportedProgram):
        kind = type(original).__name__
        raise TypeError(f"from_torch needs what `torch.export.export` returns, not {kind}")
    with warnings.catch_warnings():
        # torch warns of its own use of what it has deprecated.
        warnings.filterwarnings("ignore", ".*LeafSpec", FutureWarning)
        program = original.run_decompositions(all_decompositions())
    _refuse_mutations(program)
    nodes, graph = _list_ops(program), program.graph
    specs = dict(zip(graph.find_nodes(op="placeholder"), program.graph_signature.input_specs))
    weights = _find_weights(program, specs)
    given = {node: spec.arg for node, spec in specs.items() if spec.kind is InputKind.USER_INPUT}
    inputs = [node for node, kind in given.items() if not isinstance(kind, ConstantArgument)]
    leaves = [Slot(inputs.index(node)) if node in inputs else given[node].value for node in given]
    parameters = _name_parameters(program, iter(leaves))
    returned = graph.output_node().args[0]
    outputs = list(dict.fromkeys(each for each in returned if isinstance(each, Node)))
    slots = (Slot(outputs.index(each)) if isinstance(each, Node) else each for each in returned)
    interface = Interface(parameters, _nest(program.call_spec.out_spec, slots))

    ports = [[Port(node) for node in each] for each in (inputs, weights, outputs)]
    subgraph = Subgraph(ports[0], ports[1], nodes, ports[2], {})
    values = dict(zip(_list_paths(parameters), map(value_of, given)))
    guards = [*original._guards_code, *program._guards_code]
    for condition, message in [*range_checks(original, values), *guard_checks(guards, values)]:
        if condition is not sympy.true:
            subgraph.require(condition, message)
    arrays = [own(view_as_numpy(each.cpu().resolve_neg())) for each in weights.values()]
    return lower(subgraph.module), arrays, interface


def _refuse_mutations(program: Any) -> None:
    for spec in program.graph_signature.output_specs:
        if spec.kind.name.endswith("MUTATION"):
            kind = spec.kind.name.removesuffix("_MUTATION").removeprefix("USER_").lower()
            raise CompileError(
                f"the program writes to the {kind} `{spec.target}`, but a graph only returns "
                "results; return the new value instead, or use torch.compile"
            )
        if spec.kind is not OutputKind.USER_OUTPUT:
            raise CompileError("the program has an effect, but a graph only returns results")


def _list_ops(program: Any) -> list[Node]:
    """Those that a subgraph has to hold. It computes numbers from their symbols."""
    nodes = []
    for node in program.graph.nodes:
        if node.op != "call_function" or is_arithmetic(node):
            continue
        if node.target is not operator.getitem and (reason := why_not_lowered(node, True)):
            _refuse(node, "its result depends on data" if is_number(node) else reason)
        nodes.append(node)
    return nodes


def _refuse(node: Node, reason: str) -> NoReturn:
    frames = re.findall(r'File "(.*)", line (\d+)', node.stack_trace or "")
    own_frames = [
        frame for frame in frames if not frame[0].startswith((torch.__path__[0], "<eval_with_key>"))
    ]
    place = "{}:{}: ".format(*own_frames[-1]) if own_frames else ""
    advice = "torch.compile can run it in torch"
    raise CompileError(f"{place}a graph cannot hold {name_op(node)}: {reason}; {advice}")


def _find_weights(program: Any, specs: Mapping[Node, Any]) -> dict[Node, Any]:
    """Those that are used. The users of tied weights are given the first of them."""
    tensors, firsts, weights = program.constants | program.state_dict, dict[Any, Node](), {}
    for node, spec in specs.items():
        if spec.kind not in _WEIGHTS or not node.users:
            continue
        tensor = tensors[spec.target].detach()
        if tensor.is_meta or isinstance(tensor, torch._subclasses.FakeTensor):
            raise CompileError(f"the weight `{spec.target}` has no data")
        key = tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride(), tensor.is_neg()
        if (first := firsts.setdefault(key, node)) is node:
            weights[node] = tensor
        else:
            node.replace_all_uses_with(first)
    return weights


def _nest(spec: Any, leaves: Iterator[Any]) -> Any:
    """Tuples, lists and dicts like a pytree. A class whose fields have names becomes a dict."""
    if spec.is_leaf():
        return next(leaves)
    branches = [_nest(child, leaves) for child in spec.children()]
    keys = spec.context
    # Dataclasses and default dicts have their keys in a list within the context.
    if isinstance(keys, list) and not issubclass(spec.type, tuple):
        keys = next((each for each in keys if isinstance(each, list)), keys)
        if len(keys) == len(branches):
            return dict(zip(keys, branches))
    return branches if spec.type is list else tuple(branches)


def _name_parameters(program: Any, leaves: Iterator[Any]) -> dict[str, Any]:
    positional, named = _nest(program.call_spec.in_spec, leaves)
    names = program.module_call_graph[0].signature.forward_arg_names
    names = names or [f"arg{at}" for at in range(len(positional))]
    parameters: dict[str, Any] = dict(zip(names, positional)) | named
    return parameters


def _list_paths(tree: Any, path: str = "") -> Iterator[str]:
    """Such as `past[0]['keys']`, for each leaf."""
    if not isinstance(tree, dict | tuple | list):
        yield path
        return
    for key, branch in tree.items() if isinstance(tree, dict) else enumerate(tree):
        yield from _list_paths(branch, f"{path}[{key!r}]" if path else str(key))
