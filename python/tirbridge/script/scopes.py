"""The names of a function, and what it takes more than one reading to learn about them."""

import ast
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any

from tirbridge.script.accesses import find_access
from tirbridge.script.buffers import Buffer
from tirbridge.script.expressions import fail


def unpack(target: ast.expr, value: Any) -> Iterator[tuple[ast.expr, Any]]:
    """Each name or subscript of `target`, with its part of `value`."""
    if not isinstance(target, ast.Tuple | ast.List):
        yield target, value
        return
    items = list(value) if isinstance(value, tuple | list) else [value]
    parts = [part.value if isinstance(part, ast.Starred) else part for part in target.elts]
    star = next((at for at, part in enumerate(target.elts) if isinstance(part, ast.Starred)), None)
    if star is not None and len(items) >= len(parts) - 1:
        end = star + len(items) - len(parts) + 1
        items[star:end] = [tuple(items[star:end])]
    if len(items) != len(parts):
        fail(f"the left side has {len(parts)} names, but the right side gives {len(items)}")
    for part, item in zip(parts, items):
        yield from unpack(part, item)


def name_of_target(target: ast.expr) -> str:
    if not isinstance(target, ast.Name):
        fail("expected a name on the left side")
    return target.id


@dataclass
class Findings:
    """What a later statement reveals about an earlier one. A change means reading again."""

    variables: dict[Hashable, str] = field(default_factory=dict)
    """The type of each local that a nested statement assigns, by its `Binding.node`."""
    results: dict[ast.AST, dict[str, str]] = field(default_factory=dict)
    """For each `if`, the names that both branches set and later statements read."""
    expansions: dict[ast.AST, list[ast.stmt]] = field(default_factory=dict)
    """For each call of a macro, a copy of its body, so that each has findings of its own."""
    changed: bool = False


@dataclass(eq=False)
class Binding:
    value: Any
    """For a variable, the 0-d buffer that holds it."""
    node: Hashable = None
    """What made a local, which is mostly its first assignment."""
    is_variable: bool = False
    is_annotated: bool = False
    resolve: Callable[[], Any] | None = None
    """Gives the value, for a name whose every use is a finding or an error."""
    origin: Hashable = None
    """The `node` of a parameter or of an `if`'s result, which is a local only once it must be."""

    def read(self) -> Any:
        if self.resolve:
            return self.resolve()
        if self.is_variable and isinstance(self.value, Buffer):
            return find_access(self.value, [slice(None)] * len(self.value.shape)).load()
        return self.value


@dataclass(eq=False)
class Scope:
    parent: "Scope | None" = None
    is_loop: bool = False
    bindings: dict[str, Binding] = field(default_factory=dict)
    hidden: list[tuple["Scope", str, Callable[[], Any]]] = field(default_factory=list)
    """The outer names that it assigned though they are not locals, and how they read after it."""
    seen: set[str] | None = None
    """In a loop statement, the outer names that an iteration has read so far."""

    def find(self, name: str) -> "Scope | None":
        scope: Scope | None = self
        while scope and name not in scope.bindings:
            scope = scope.parent
        return scope

    def read(self, name: str, home: "Scope") -> Any:
        for scope in self._up_to(home):
            if scope.seen is not None:
                scope.seen.add(name)
        return home.bindings[name].read()

    def _up_to(self, outer: "Scope") -> Iterator["Scope"]:
        scope = self
        while scope is not outer and scope.parent:
            yield scope
            scope = scope.parent

    def would_carry(self, name: str, home: "Scope") -> bool:
        """Whether the next iteration of a loop would read what is assigned to `name` here."""
        return any(name in (scope.seen or ()) for scope in self._up_to(home))

    def repeats_within(self, outer: "Scope") -> bool:
        return any(scope.is_loop for scope in self._up_to(outer))

    def retire_hidden(self) -> None:
        for scope, name, resolve in self.hidden:
            scope.bindings[name] = Binding(None, resolve=resolve)
