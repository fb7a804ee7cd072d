"""The ways into the parser: decorators, and text."""

import ast
import sys
from collections.abc import Callable, Mapping
from types import FunctionType
from typing import Any, TypeVar, overload

from tirbridge.errors import ScriptError
from tirbridge.script.diagnostics import at, fail
from tirbridge.script.emitter import reporting
from tirbridge.script.evaluator import UNIMPORTED, Evaluator
from tirbridge.script.expressions import SIZE, Value
from tirbridge.script.hoisting import names_in
from tirbridge.script.macros import decorators_of, is_macro
from tirbridge.script.parser import parse_function
from tirbridge.script.program import Module, PrimFunc
from tirbridge.script.scopes import name_of_target, unpack
from tirbridge.script.source import Source, find_members, find_variables, read_function, read_text
from tirbridge.script.tensorized import find_parts

# The modules that scripts written for TVM import, as the last part of their names.
_SCRIPT_MODULES = ("script", "tir", "tirx", "s_tir", "ir")


@overload
def prim_func(func: Callable[..., Any], /) -> PrimFunc: ...
@overload
def prim_func(
    *, private: bool = False, check_well_formed: bool = True, s_tir: bool = False
) -> Callable[[Callable[..., Any]], PrimFunc]: ...
def prim_func(
    func: Callable[..., Any] | None = None,
    /,
    *,
    private: bool = False,
    check_well_formed: bool = True,
    s_tir: bool = False,
) -> Any:
    """Read a Python function as a tensor program, without calling it.

    The options are TVM's, and change nothing here. In text, `private` keeps a function that
    `T.tensorized` names out of the result.
    """
    if func is None:
        return prim_func
    if not isinstance(func, FunctionType):
        raise TypeError(f"T.prim_func needs a Python function, but got {type(func).__name__}")
    return parse_function(
        *read_function(func), find_variables(func), func.__annotations__, find_members(func)
    )


def ir_module(
    mod: type | None = None, /, *, check_well_formed: bool = True, s_tir: bool = False
) -> Any:
    """Turn a class of `T.prim_func`s into a `Module`."""
    if mod is None:
        return ir_module
    if not isinstance(mod, type):
        raise TypeError(f"T.ir_module needs a class, but got {type(mod).__name__}")
    members = vars(mod).items()
    return Module({name: each for name, each in members if isinstance(each, PrimFunc)})


def from_source(
    text: str, extra_vars: Mapping[str, Any] | None = None, *, filename: str | None = None
) -> Any:
    """Read script text, without executing any of it.

    One function gives a `PrimFunc`. A class of functions, or several functions, give a `Module`.
    `extra_vars` are constants for the text to use, and `filename` is for error messages.
    """
    if not isinstance(text, str):
        raise TypeError(f"from_source needs a str, but got {type(text).__name__}")
    return read_program(read_text(text, filename), extra_vars, filename)


def read_program(
    source: Source, extra_vars: Mapping[str, Any] | None, filename: str | None
) -> PrimFunc | Module:
    script = sys.modules[str(__package__)]
    variables = {"T": script, "I": script, "TypeVar": TypeVar, **(extra_vars or {})}
    definitions = (node for top in source.body for node in ast.walk(top))
    is_marked = any(isinstance(node, ast.FunctionDef) and _is_marked(node) for node in definitions)
    functions = _read_definitions(source, source.body, variables, is_marked)
    is_class = any(isinstance(node, ast.ClassDef) for node in source.body)
    if not functions and not is_class:
        raise ScriptError(f"{filename or 'the script'} has no function")
    return Module(functions) if is_class or len(functions) > 1 else functions.popitem()[1]


def _is_marked(node: ast.FunctionDef) -> bool:
    return "prim_func" in decorators_of(node)


def _is_private(node: ast.FunctionDef) -> bool:
    options = decorators_of(node).get("prim_func", ())
    return any(each.arg == "private" and getattr(each.value, "value", 0) for each in options)


def _read_definitions(
    source: Source,
    body: list[ast.stmt],
    variables: dict[str, Any],
    is_marked: bool,
    outer: Mapping[str, Any] | None = None,
) -> dict[str, PrimFunc]:
    """If the text marks any function with `T.prim_func`, the others are macros.

    In a class, only annotations see a member in place of one of the `outer` names, as in Python.
    """
    functions: dict[str, PrimFunc] = {}
    parts, constants = find_parts(body), set[str]()
    for node in body:
        found = {}
        with at(source.place_of(node)), reporting():
            if isinstance(node, ast.FunctionDef) and (
                is_macro(node) or (is_marked and not _is_marked(node))
            ):
                variables[node.name] = Evaluator(source, variables, is_text=True).read_macro(node)
            elif isinstance(node, ast.FunctionDef):
                seen = {**variables, **outer} if outer else variables
                function = parse_function(source, node, seen, None, variables if outer else None)
                if node.name in parts:
                    variables[node.name] = function
                if not (node.name in parts and _is_private(node)):
                    found = {function.name: function}
            elif isinstance(node, ast.ClassDef):
                found = _read_definitions(source, node.body, dict(variables), is_marked, variables)
            elif isinstance(node, ast.Import | ast.ImportFrom):
                for alias in node.names:
                    if alias.name.rpartition(".")[2] in _SCRIPT_MODULES:
                        variables[alias.asname or alias.name] = sys.modules[str(__package__)]
                    elif (alias.asname or alias.name) in constants:
                        variables[alias.asname or alias.name] = UNIMPORTED
                    else:
                        variables.setdefault(alias.asname or alias.name, UNIMPORTED)
            elif isinstance(node, ast.Assign | ast.AnnAssign):
                _read_constants(source, node, variables)
                constants |= names_in(node, ast.Store)
            elif not _is_inert(node):
                fail(
                    "script text holds only imports, constants, functions and a class of functions"
                )
            for name in found.keys() & functions.keys():
                fail(f"two functions are named `{name}`")
        functions |= found
    return functions


def _is_inert(node: ast.stmt) -> bool:
    if isinstance(node, ast.If):
        return "__name__" in names_in(node.test, ast.Load)
    is_docstring = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    return is_docstring or isinstance(node, ast.Pass)


def _read_constants(
    source: Source, node: ast.Assign | ast.AnnAssign, variables: dict[str, Any]
) -> None:
    if node.value is None:
        return
    value = Evaluator(source, variables, is_text=True).evaluate(node.value)
    for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
        for name, part in unpack(target, value):
            variables[name_of_target(name)] = part
            if isinstance(part, Value) and part.op == SIZE:
                part.attributes.setdefault("name", name_of_target(name))
