"""Macros: statements that are read again at each call."""

import ast
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from inspect import Parameter, Signature
from types import FunctionType
from typing import Any

from tirbridge.script.diagnostics import fail
from tirbridge.script.forms import Form
from tirbridge.script.scopes import Scope
from tirbridge.script.source import Source, find_variables, read_function


@dataclass(frozen=True, eq=False)
class Macro:
    source: Source
    node: ast.FunctionDef
    signature: Signature
    variables: Mapping[str, Any]
    is_text: bool
    scope: Scope | None = None
    """For a macro that is defined inside a function, the names around it."""
    is_hygienic: bool = True
    """If not, the macro sees the names of its caller."""

    def __call__(self, *arguments: object, **keywords: object) -> "Expansion":
        bound = self.signature.bind(*arguments, **keywords)
        bound.apply_defaults()
        return Expansion(self, bound.arguments)

    @property
    def result(self) -> ast.expr | None:
        """The expression, for a macro that only returns one."""
        first, *rest = self.node.body[bool(ast.get_docstring(self.node)) :] or self.node.body
        return first.value if isinstance(first, ast.Return) and not rest else None


@dataclass(eq=False)
class Expansion(Form):
    macro: Macro
    arguments: Mapping[str, Any]


def macro(func: object = None, /, *, hygienic: bool = True) -> Any:
    """Make a function's statements stand in for each call of it in a script."""
    if func is None:
        return lambda func: macro(func, hygienic=hygienic)
    if not isinstance(func, FunctionType):
        raise TypeError(f"T.macro needs a Python function, but got {type(func).__name__}")
    source, node = read_function(func)
    signature = Signature.from_callable(func)
    return Macro(source, node, signature, find_variables(func), False, is_hygienic=hygienic)


def decorators_of(node: ast.FunctionDef) -> dict[str, list[ast.keyword]]:
    """The last name of each decorator, with its options."""
    found = {}
    for decorator in node.decorator_list:
        options = decorator.keywords if isinstance(decorator, ast.Call) else []
        callee = decorator.func if isinstance(decorator, ast.Call) else decorator
        found[getattr(callee, "attr", None) or getattr(callee, "id", "")] = options
    return found


def is_macro(node: ast.FunctionDef) -> bool:
    return bool(decorators_of(node).keys() & {"macro", "inline"})


def read_signature(arguments: ast.arguments, evaluate: Callable[[ast.expr], Any]) -> Signature:
    if arguments.kwonlyargs or arguments.kwarg:
        fail("a macro in script text cannot have keyword-only parameters")
    names = [each.arg for each in arguments.posonlyargs + arguments.args]
    defaults = [Parameter.empty] * (len(names) - len(arguments.defaults))
    pairs = zip(names, defaults + [evaluate(each) for each in arguments.defaults])
    parameters = [Parameter(n, Parameter.POSITIONAL_OR_KEYWORD, default=d) for n, d in pairs]
    if arguments.vararg:
        parameters.append(Parameter(arguments.vararg.arg, Parameter.VAR_POSITIONAL))
    try:
        return Signature(parameters)
    except ValueError as error:
        fail(str(error))
