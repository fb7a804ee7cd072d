"""The formula of one element of a tensor or a buffer, as a graph of scalar operations."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple, cast
from weakref import WeakValueDictionary

from mlir import ir

from tirbridge.analysis.expr import ZERO, Atom, Expr, lift

Shape = tuple[Expr, ...]
ONE = lift(1)


class NoFormulaError(Exception):
    """An op is more than a formula for each element. A message starts with "it" or "its"."""


@dataclass(eq=False)
class Storage:
    """Dense, row-major memory. A reshaped tensor has the storage of its source."""

    name: str
    type: str
    """That of an element, as MLIR spells it."""
    shape: Shape
    is_unsigned: bool = False
    is_gathered: bool = False
    """Whether it is read at indices that come from data, which are checked against its shape."""


class Tensor(NamedTuple):
    storage: Storage
    shape: Shape


class Element(NamedTuple):
    """An element of `storage`, when that is seen with `shape`."""

    storage: Storage
    shape: Shape
    indices: tuple[Expr, ...]

    @property
    def gathers(self) -> bool:
        return any(atom.kind == "data" for index in self.indices for atom in index.atoms)


def access(tensor: Tensor, indices: Iterable[Expr]) -> Element:
    """It has no dimensions of size 1, but for those whose index may need a check."""
    kept = [each for each in zip(tensor.shape, indices, strict=True) if each != (ONE, ZERO)]
    return Element(tensor.storage, tuple(size for size, _ in kept), tuple(at for _, at in kept))


@cache
def loop(position: int) -> Atom:
    """The variable of a node's loop."""
    return Atom("axis", key=position, name=f"i{position}")


class ScalarTerm:
    """Equal terms are one object. `op` is the name of an MLIR op, or one of these:

    - `read`, whose `detail` is an `Element`;
    - `index`, whose `detail` is an `Expr` of loops, sizes and `data` atoms, whose keys are terms;
    - `if`, which evaluates its first operand and then only one of the other two;
    - `checked`, which fails with the message `detail` unless its first operand holds, and then
      evaluates its second;
    - `accumulator`, the value so far of the node's result with the number `detail`;
    - `value`, which a block takes from outside its nest.

    The `detail` of an MLIR op is the text of its attributes.
    """

    __slots__ = ("__weakref__", "detail", "op", "operands", "type")
    op: str
    type: str
    operands: tuple[ScalarTerm, ...]
    detail: Any

    def __new__(
        cls, op: str, type: str, operands: tuple[ScalarTerm, ...] = (), detail: Hashable = ""
    ) -> ScalarTerm:
        made = super().__new__(cls)
        made.op, made.type, made.operands, made.detail = op, type, operands, detail
        return _TERMS.setdefault((op, type, operands, detail), made)

    @property
    def exprs(self) -> tuple[Expr, ...]:
        if self.op == "read":
            return cast(Element, self.detail).indices
        return (self.detail,) if self.op == "index" else ()

    @property
    def children(self) -> tuple[ScalarTerm, ...]:
        """Its operands, or the terms within its indices."""
        data = (atom.key for expr in self.exprs for atom in expr.atoms if atom.kind == "data")
        return self.operands or tuple(cast(Iterator[ScalarTerm], data))

    def __repr__(self) -> str:
        if self.op == "read":
            return f"{self.detail.storage.name}{list(self.detail.indices)}"
        return f"{self.op}({', '.join(map(str, self.operands or [self.detail]))})"


_TERMS: WeakValueDictionary[Hashable, ScalarTerm] = WeakValueDictionary()


_NO_FLAGS = "#arith.fastmath<none>", "#arith.overflow<none>"


def spell_attributes(op: ir.OpView) -> str:
    """The `detail` of the term for an op."""
    texts = ((key, str(op.attributes[key])) for key in op.attributes if "." not in key)
    return ", ".join(f"{key} = {text}" for key, text in texts if text not in _NO_FLAGS)


def read(element: Element) -> ScalarTerm:
    return ScalarTerm("read", element.storage.type, detail=element)


def index(expr: Expr, type: str = "index") -> ScalarTerm:
    return ScalarTerm("index", type, detail=expr)


def zero(type: str) -> ScalarTerm:
    if type == "index":
        return index(ZERO)
    value = "false" if type == "i1" else f"{'0' if type[0] == 'i' else '0.000000e+00'} : {type}"
    return ScalarTerm("arith.constant", type, detail=f"value = {value}")


def as_expr(term: ScalarTerm) -> Expr:
    """A term of type `index`, as a subscript."""
    return cast(Expr, term.detail) if term.op == "index" else Atom("data", key=term).expr


def walk(roots: Iterable[ScalarTerm]) -> list[ScalarTerm]:
    """Each term once, after all that it needs."""
    seen: dict[ScalarTerm, None] = {}
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        term, is_ready = stack.pop()
        if is_ready:
            seen[term] = None
        elif term not in seen:
            stack.append((term, True))
            stack += [(child, False) for child in reversed(term.children) if child not in seen]
    return list(seen)


def rewrite(
    roots: Iterable[ScalarTerm],
    on_expr: Callable[[Expr], Expr] = lambda expr: expr,
    on_read: Callable[[Element], ScalarTerm] = read,
    on_op: Callable[[ScalarTerm], ScalarTerm] = lambda term: term,
) -> dict[ScalarTerm, ScalarTerm]:
    """What each term becomes. `on_read` sees indices that `on_expr` has changed."""
    new: dict[ScalarTerm, ScalarTerm] = {}

    def change(expr: Expr) -> Expr:
        expr = on_expr(expr)
        known = (atom for atom in expr.atoms if atom.kind == "data" and atom.key in new)
        data = {atom: as_expr(new[cast(ScalarTerm, atom.key)]) for atom in known}
        return expr.replace(data.get) if data else expr

    for term in walk(roots):
        if term.op == "read":
            new[term] = on_read(term.detail._replace(indices=tuple(map(change, term.exprs))))
        elif term.op == "index":
            new[term] = index(change(term.detail), term.type)
        else:
            operands = tuple(new[each] for each in term.operands)
            is_same = operands == term.operands
            new[term] = on_op(
                term if is_same else ScalarTerm(term.op, term.type, operands, term.detail)
            )
    return new
