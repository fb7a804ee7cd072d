"""What an exported program assumes about the sizes of its inputs, as sympy conditions."""

import ast
import math
import operator
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import sympy
import torch
from torch.utils._sympy.functions import FloorDiv, Max, Min, PythonMod

from tirbridge.bridges.torch.sizes import plain
from tirbridge.errors import CompileError

_OPERATORS: dict[object, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.FloorDiv: FloorDiv,
    ast.Mod: PythonMod,
    ast.Eq: sympy.Eq,
    ast.NotEq: sympy.Ne,
    ast.Lt: sympy.Lt,
    ast.LtE: sympy.Le,
    ast.Gt: sympy.Gt,
    ast.GtE: sympy.Ge,
    ast.And: sympy.And,
    ast.Or: sympy.Or,
    ast.Not: sympy.Not,
    "abs": sympy.Abs,
    "max": Max,
    "min": Min,
    "torch.sym_max": Max,
    "torch.sym_min": Min,
    "math.floor": sympy.floor,
    "math.ceil": sympy.ceiling,
    ast.Div: operator.truediv,
}


def _sizes_of(value: Any) -> Iterator[tuple[int | None, Any]]:
    if isinstance(value, torch.Tensor):
        yield from enumerate(map(plain, value.shape))
    elif isinstance(value, torch.SymInt | int):
        yield None, plain(value)


def range_checks(program: Any, inputs: Mapping[str, Any]) -> Iterator[tuple[Any, str]]:
    """Conditions and their messages. `inputs` has the fake value of each, by its path."""
    ranges = dict(program.range_constraints)
    for path, value in inputs.items():
        for dim, size in _sizes_of(value):
            if (limits := ranges.pop(size, None)) is None:
                continue
            what = f"`{path}`" if dim is None else f"size {dim} of `{path}`"
            # Tracing takes any size to be 2 or more, which torch does not hold a caller to.
            if limits.lower > 2:
                yield size >= limits.lower, f"{what} must be at least {limits.lower}"
            if float(limits.upper) < math.inf:
                yield size <= limits.upper, f"{what} must be at most {limits.upper}"


def guard_checks(guards: list[str], inputs: Mapping[str, Any]) -> Iterator[tuple[Any, str]]:
    """The same, for the branches that tracing took. torch keeps those only as Python text."""
    sizes = {}
    for at, (path, value) in enumerate(inputs.items()):
        name, bracket, rest = path.partition("[")
        sources = [f"L[{name!r}]{bracket}{rest}", f"L['flat_args'][{at}]"]
        # torch names the items of `*xs` `xs_0` and so on, except in its guards.
        if (item := re.fullmatch(r"(\w+)_(\d+)", name)) and not any(
            other.partition("[")[0] == item[1] for other in inputs
        ):
            sources.append(f"L[{item[1]!r}][{item[2]}]{bracket}{rest}")
        for source in sources:
            for dim, size in _sizes_of(value):
                suffix, shown = ("", "") if dim is None else (f".size()[{dim}]", f".shape[{dim}]")
                sizes[source + suffix] = sympy.sympify(size), path + shown
    for guard in dict.fromkeys(guards):
        # A model takes any strides.
        if ".stride()" in guard or ".storage_offset()" in guard:
            continue
        try:
            condition = _read(ast.parse(guard, mode="eval").body, sizes)
        except (KeyError, SyntaxError):
            cause = f"the program assumes that {guard:.200}, which a graph cannot check"
            raise CompileError(cause) from None
        for source, (_, shown) in sizes.items():
            guard = guard.replace(source, shown)
        yield condition, f"the program was exported for {guard:.200}"


def _read(node: ast.expr, sizes: Mapping[str, tuple[Any, str]]) -> Any:
    def apply(key: object, *operands: ast.expr) -> Any:
        return _OPERATORS[key](*(_read(operand, sizes) for operand in operands))

    match node:
        case ast.Constant(int() | float() as number):
            return sympy.sympify(number)
        case ast.BinOp(left, op, right):
            return apply(type(op), left, right)
        case ast.Compare(left, [comparison], [right]):
            return apply(type(comparison), left, right)
        case ast.UnaryOp(sign, operand):
            return apply(type(sign), operand)
        case ast.BoolOp(connective, operands):
            return apply(type(connective), *operands)
        case ast.Call(function, operands):
            return apply(ast.unparse(function), *operands)
    text = ast.unparse(node)
    # An item of `**kwargs` is an input of its own name.
    return sizes[text if text in sizes else re.sub(r"^L\['\w+'\]", "L", text)][0]
