"""A functional FX graph of ATen ops, as a function of linalg on tensors."""

import operator
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache
from typing import Any

import sympy
import torch
from mlir import ir
from torch._decomp import core_aten_decompositions
from torch.fx.node import map_aggregate, map_arg
from torch.utils._python_dispatch import _disable_current_modes

from tirbridge.bridges.torch.builder import LinalgBuilder
from tirbridge.bridges.torch.emitter import TensorValue, type_of
from tirbridge.bridges.torch.ops.table import DECOMPOSITIONS, LOWERINGS, require
from tirbridge.bridges.torch.scalars import (
    INDEX,
    TYPES,
    UNSIGNED,
    ScalarValue,
    UnsupportedError,
    scalar,
)
from tirbridge.bridges.torch.sizes import SYMBOLIC, floor_div, plain
from tirbridge.bridges.torch.symbols import is_rounded
from tirbridge.errors import CompileError
from tirbridge.ir.context import create_context, reported_as

_NUMBERS = (int, float, *SYMBOLIC)


def decompositions() -> dict[Any, Callable[..., Any]]:
    """What to trace a model with, so that few of its ops are missing from the table."""
    core = {op: each for op, each in core_aten_decompositions().items() if op not in LOWERINGS}
    return core | DECOMPOSITIONS


def is_size(value: Any) -> bool:
    """Whether a placeholder with this value is an `index`. Other numbers are buffers of rank 0."""
    if isinstance(value, torch.SymInt):
        return bool(value.node.shape_env.bound_sympy(value.node.expr).lower >= 0)
    return type(value) is int and value >= 0


def why_unsupported(node: Any) -> str | None:
    """Why `lower` would refuse this node. It finds out by lowering it alone."""
    if isinstance(node.target, torch._ops.HigherOrderOperator):
        return "it has control flow or an effect"
    b = LinalgBuilder()
    try:
        operands = {each: _describe(_value_of(each), "%x") for each in node.all_input_nodes}
        for leaf in _leaves(list(operands.values())):
            for size in leaf.shape if isinstance(leaf, TensorValue) else [leaf]:
                for symbol in getattr(size, "free_symbols", ()):
                    b.bind(symbol, "%size")
        for leaf in _leaves(_lower_node(b, node, operands)):
            if isinstance(leaf, sympy.Basic):
                b.use(scalar(leaf))
    except UnsupportedError as error:
        return str(error)
    return None


def lower(graph_module: Any) -> ir.Module:
    """The function `main`, with an argument for each placeholder and a result for each output.

    Tensors are dense and row-major, whatever their strides in the graph.
    """
    b, values, nodes = LinalgBuilder(), dict[Any, Any](), list(graph_module.graph.nodes)
    node = nodes[0]
    try:
        arguments = _declare(b, [each for each in nodes if each.op == "placeholder"], values)
        for node in nodes[:-1]:
            if node.op != "placeholder":
                values[node] = _lower_node(b, node, values)
        node, b.label = nodes[-1], "output"
        results = [_as_result(b, each) for each in _leaves(map_arg(node.args, values.get))]
    except UnsupportedError as error:
        raise CompileError(f"cannot lower `{node.name}` ({node.target}): {error}") from None
    types = [type_of(each) for each in results]
    marked = [f"{kind} {{{_sign(each.dtype)}}}" for kind, each in zip(types, results)]
    text = (
        f"func.func @main({', '.join(arguments)}) -> ({', '.join(marked)}) {{\n{b.top}\n"
        f"return {b.uses(results)} {':' * bool(results)} {', '.join(types)}\n}}"
    )
    with reported_as(CompileError):
        return ir.Module.parse(text, create_context())


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, tuple | list):
        for each in value:
            yield from _leaves(each)
    elif value is not None:
        yield value


def _sign(dtype: Any) -> str:
    return "tir.unsigned" if dtype in UNSIGNED and dtype is not torch.bool else ""


def _value_of(node: Any) -> Any:
    if node.op == "get_attr":
        return operator.attrgetter(node.target)(node.graph.owning_module)
    return node.meta.get("val")


def _describe(value: Any, name: str = "") -> Any:
    """A value of the graph's metadata, in the builder's terms."""
    if isinstance(value, tuple | list):
        return [_describe(each, name) for each in value]
    if not isinstance(value, torch.Tensor):
        require(value is None or isinstance(value, _NUMBERS), f"it has a {type(value).__name__}")
        return plain(value)
    if value.dtype not in TYPES:
        raise UnsupportedError(f"it has a tensor of {value.dtype}")
    require(value.layout is torch.strided and not value.is_nested, "it has a sparse tensor")
    if not (value.is_cpu or value.is_cuda):
        raise UnsupportedError(f"it has a tensor on {value.device}")
    shape = tuple(map(plain, value.shape))
    symbolic = [dim for dim, size in enumerate(shape) if not isinstance(size, int)]
    units = tuple(dim for dim in symbolic if value.shape[dim].node.hint == 1)
    return TensorValue(shape, value.dtype, name, units)


def _declare(b: LinalgBuilder, placeholders: list[Any], values: dict[Any, Any]) -> list[str]:
    """The function's arguments, which give each symbol its value and are checked against it."""
    arguments, given = [], list[tuple[Any, ScalarValue, str]]()
    for at, node in enumerate(placeholders):
        name = f"%arg{at}"
        value = values[node] = _describe(_value_of(node), name)
        label = re.sub(r"[^\w.]", "_", node.name, flags=re.ASCII)
        if isinstance(value, TensorValue):
            argument: TensorValue | ScalarValue = value
            for dim, size in enumerate(value.shape):
                if not isinstance(size, int):
                    found = b.define(f"tensor.dim {name}, {b.index(dim)} : {value.type}")
                    given.append(
                        (size, ScalarValue(INDEX, "name", found), f"size {dim} of {label}")
                    )
        else:
            dtype = scalar(value).dtype
            may_be_negative = dtype is INDEX and not is_size(_value_of(node))
            argument = ScalarValue(torch.int64 if may_be_negative else dtype, "name", name)
            if dtype is not INDEX:
                values[node] = argument
            if isinstance(value, sympy.Basic):
                given.append((value, argument.to(dtype), label))
        attributes = filter(None, [f'tir.name = "{label}"', _sign(argument.dtype)])
        arguments.append(f"{name}: {type_of(argument)} {{{', '.join(attributes)}}}")

    def count_parts(size: Any) -> int:
        return 0 if is_rounded(size) else len(size.free_symbols) + bool(size.args)

    for relation in sorted(given, key=lambda each: count_parts(each[0])):
        _relate(b, *relation)
    return arguments


def _relate(b: LinalgBuilder, size: Any, found: ScalarValue, what: str) -> None:
    """State that an argument has the size `size`, and learn a symbol from that if possible."""
    missing = [symbol for symbol in size.free_symbols if symbol not in b.top.names]
    if len(missing) == 1 and not size.is_Symbol and size.is_integer:
        rest, term = size.as_independent(missing[0], as_Add=True)
        factor, symbol = term.as_independent(missing[0], as_Add=False)
        if symbol == missing[0]:
            whole = sympy.Dummy(integer=True)
            b.bind(whole, b.use(found))
            b.bind(missing.pop(), b.index(floor_div(whole - rest, factor)))
    if (missing or is_rounded(size)) and size not in b.top.names:
        b.bind(size, b.use(found))
    elif found.dtype is INDEX:
        step, _ = size.as_coeff_Mul()
        wanted = f"be a multiple of {step} that agrees" if step > 1 else "agree"
        b.check(found == size, f"{what} must {wanted} with the other sizes, as it did when traced")


def _constant(b: LinalgBuilder, tensor: Any) -> TensorValue:
    require(isinstance(tensor, torch.Tensor), f"it is a {type(tensor).__name__}")
    kind = _describe(tensor)
    if 0 in kind.shape:
        return b.empty(kind.shape, kind.dtype)
    with _disable_current_modes():
        dense = tensor.detach().cpu().resolve_neg().contiguous()
        if kind.dtype is torch.bool:
            contents = str(dense.tolist()).lower()
        else:
            flat = dense.as_strided([dense.numel()], [1])
            contents = f'"0x{flat.view(torch.uint8).numpy().tobytes().hex()}"'
    name = b.define(f"arith.constant dense<{contents}> : {kind.type}")
    return TensorValue(kind.shape, kind.dtype, name)


@cache
def _parameters(op: Any) -> list[tuple[str, bool, Any]]:
    return [(each.name, each.kwarg_only, each.default_value) for each in op._schema.arguments]


def _lower_node(b: LinalgBuilder, node: Any, values: dict[Any, Any]) -> Any:
    if node.op == "get_attr":
        return _constant(b, _value_of(node))
    if node.target is operator.getitem and isinstance(values.get(node.args[0]), list):
        return values[node.args[0]][node.args[1]]
    if isinstance(example := node.meta.get("val"), _NUMBERS) and _is_arithmetic(node):
        return plain(example)
    require(node.op == "call_function" and node.target in LOWERINGS, "it has no lowering")
    b.node, b.out, b.label = node, _describe(example), node.target._opname.strip("_")
    leaves = _leaves([example, *map(_value_of, node.all_input_nodes)])
    devices = {each.device for each in leaves if isinstance(each, torch.Tensor)}
    require(len(devices) <= 1, "its tensors are on different devices")

    def convert(value: Any) -> Any:
        return values[value] if isinstance(value, torch.fx.Node) else plain(value)

    positional, named = [], {}
    for at, (name, is_named, default) in enumerate(_parameters(node.target)):
        value = node.args[at] if at < len(node.args) else node.kwargs.get(name, default)
        value = map_aggregate(value, convert)
        value = list(value) if isinstance(value, list | tuple) else value
        if is_named:
            named[name] = value
        else:
            positional.append(value)
    return _conform(b, LOWERINGS[node.target](b, *positional, **named), b.out)


def _is_arithmetic(node: Any) -> bool:
    """Whether a node that gives a number does nothing else, and takes it from no tensor's data."""
    if isinstance(node.target, torch._ops.OpOverload):
        return bool(node.target._opname.startswith("sym_"))
    inputs = [_value_of(each) for each in node.all_input_nodes]
    return node.op == "call_function" and all(isinstance(each, _NUMBERS) for each in inputs)


def _conform(b: LinalgBuilder, result: Any, expected: Any) -> Any:
    """Give a lowering's results the types that torch inferred."""
    if isinstance(expected, list):
        return [_conform(b, *pair) for pair in zip(result, expected, strict=True)]
    if expected is None or result is None:
        return None
    return replace(expected, name=b.with_shape(b.cast(result, expected.dtype), expected.shape).name)


def _as_result(b: LinalgBuilder, value: Any) -> TensorValue:
    if isinstance(value, TensorValue):
        return value
    number = scalar(value)
    return b.full((), number, torch.int64 if number.dtype is INDEX else number.dtype)
