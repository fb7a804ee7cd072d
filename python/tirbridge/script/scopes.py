"""The names of a function, and what it takes more than one reading to learn about them."""

import ast
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any

from tirbridge.script.buffers import Buffer, find_access
from tirbridge.script.conversions import loosen
from tirbridge.script.diagnostics import fail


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
    doubles: set[Hashable] = field(default_factory=set)
    """The locals that hold a weak float, and that something reads as `float64`."""
    overwritten: set[tuple[ast.AST, str]] = field(default_factory=set)
    """Each call of a macro and parameter, where the macro stores to what the argument loads."""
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
    is_weak: bool = False
    """Whether a variable holds only weak floats."""

    def read(self) -> Any:
        if self.resolve:
            return self.resolve()
        if self.is_variable and isinstance(self.value, Buffer):
            value = find_access(self.value, [slice(None)] * len(self.value.shape)).load()
            return loosen(value) if self.is_weak else value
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
    shared: set[str] | None = None
    """In a hygienic macro, the outer names that it has read or has declared `nonlocal`."""

    def find(self, name: str) -> "Scope | None":
        scope: Scope | None = self
        while scope and name not in scope.bindings:
            scope = scope.parent
        return scope

    def read(self, name: str, home: "Scope") -> Any:
        self.note_read(name, home)
        return home.bindings[name].read()

    def note_read(self, name: str, home: "Scope | None") -> None:
        """A name of the Python around the function has no `home`."""
        for scope in self._up_to(home):
            for names in (scope.seen, scope.shared):
                if names is not None:
                    names.add(name)

    def share(self, name: str, home: "Scope") -> None:
        for scope in self._up_to(home):
            if scope.shared is not None:
                scope.shared.add(name)

    def _up_to(self, outer: "Scope | None") -> Iterator["Scope"]:
        scope: Scope | None = self
        while scope and scope is not outer:
            yield scope
            scope = scope.parent

    def would_carry(self, name: str, home: "Scope | None") -> bool:
        """Whether the next iteration of a loop would read what is assigned to `name` here."""
        return any(name in (scope.seen or ()) for scope in self._up_to(home))

    def is_own_in_macro(self, name: str, home: "Scope | None") -> bool:
        """Whether Python would make `name` a local of a macro that is being read."""
        return any(s.shared is not None and name not in s.shared for s in self._up_to(home))

    def repeats_within(self, outer: "Scope") -> bool:
        return any(scope.is_loop for scope in self._up_to(outer))

    def retire_hidden(self) -> None:
        for scope, name, resolve in self.hidden:
            scope.bindings[name] = Binding(None, resolve=resolve)
