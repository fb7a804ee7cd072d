"""The symbols in an FX graph's sizes, and nodes that compute sizes from them."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import sympy
import torch
from torch.fx import Graph, Node
from torch.utils._pytree import tree_leaves
from torch.utils._sympy.printers import PythonPrinter

from tirbridge.bridges.torch.aliasing import STRIDED_OPS, base_of, value_of
from tirbridge.bridges.torch.sizes import SYMBOLIC, Size, plain
from tirbridge.bridges.torch.symbols import is_rounded

# The distance from a farther one might overflow.
_FARTHEST_LIMIT = 2**32


class SymbolSource(NamedTuple):
    """A node that is the symbol, or one whose tensor has it as a size."""

    node: Node
    dim: int | None
    value: Any

    def read(self, graph: Graph, node: Node) -> Node:
        """The symbol, from a node of `graph` that stands for this one's."""
        if self.dim is None:
            return node
        size = graph.call_function(torch.ops.aten.sym_size.int, (node, self.dim))
        size.meta["val"] = self.value
        return size


def find_sources(nodes: Iterable[Node]) -> dict[Any, SymbolSource]:
    """The first source of each symbol."""
    sources: dict[Any, SymbolSource] = {}
    for node in nodes:
        value = value_of(node)
        has_sizes = isinstance(value, torch.Tensor) and not value.is_nested
        for dim, size in enumerate(value.shape) if has_sizes else [(None, value)]:
            if isinstance(size, torch.SymInt) and size.node.expr.is_Symbol:
                sources.setdefault(size.node.expr, SymbolSource(node, dim, size))
    return sources


def _sizes_in(value: Any) -> Iterator[Any]:
    for leaf in tree_leaves(value) if isinstance(value, tuple | list) else [value]:
        if isinstance(leaf, torch.Tensor) and not leaf.is_nested:
            yield from leaf.shape
        elif isinstance(leaf, torch.SymInt):
            yield leaf


def symbols_in(sizes: Iterable[Any]) -> list[Any]:
    """In an order that is the same in every process."""
    expressions = (plain(size) for size in sizes if type(size) is not int)
    found = (sorted(getattr(each, "free_symbols", ()), key=str) for each in expressions)
    return list(dict.fromkeys(symbol for symbols in found for symbol in symbols))


def symbols_needed(node: Node) -> list[Any]:
    """Those in the shapes and the integers that a node takes and gives."""
    values = [value_of(each) for each in [*node.all_input_nodes, node]]
    if node.target in STRIDED_OPS:
        operand, base = value_of(node.args[0]), value_of(base_of(node.args[0]))
        values += [base, operand.storage_offset() - base.storage_offset()]
    return symbols_in(size for value in values for size in _sizes_in(value))


def rounded_sizes(nodes: Iterable[Node]) -> list[Any]:
    """The SymInts that their shapes make from floats, such as `int(n * 1.7)`."""
    values = (value_of(each) for node in nodes for each in [*node.all_input_nodes, node])
    sizes = {plain(size): size for value in values for size in _sizes_in(value)}
    found = {
        part: size.node.shape_env
        for whole, size in sizes.items()
        if type(whole) is not int
        for part in sympy.preorder_traversal(whole)
        if is_rounded(part) and size.node.shape_env.bound_sympy(part).lower >= 0
    }
    return [shapes.create_symintnode(part, hint=None) for part, shapes in found.items()]


def as_size(integer: Any) -> Any:
    """An integer that is never negative, and from which this one follows. None if it has no limit.

    A shape can depend only on those. `x[:n]` with a negative `n` is computed from `-1 - n`.
    """
    limits = integer.node.shape_env.bound_sympy(integer.node.expr)
    if limits.lower >= -_FARTHEST_LIMIT:
        return integer if limits.lower >= 0 else integer - int(limits.lower)
    return int(limits.upper) - integer if abs(limits.upper) <= _FARTHEST_LIMIT else None


def is_number(node: Node) -> bool:
    return isinstance(value_of(node), (int, float, *SYMBOLIC))


def add_formula(graph: Graph, size: Size, read_symbol: Callable[[Any], Node]) -> Any:
    """`size` as an argument for a node of `graph`."""
    if not isinstance(expression := plain(size), sympy.Basic):
        return expression
    if expression.is_Symbol:
        return read_symbol(expression)
    symbols, scope = symbols_in([expression]), {"math": math, "torch": torch}
    formula = sympy.lambdify(symbols, expression, [scope], PythonPrinter(), dummify=False)
    formula.__name__, formula.__module__ = "formula", __name__
    node = graph.call_function(formula, tuple(map(read_symbol, symbols)))
    node.meta["val"] = size
    return node
