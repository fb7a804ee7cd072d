"""A graph as plain data, which the stages between linalg and `tir` rewrite."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, cast

from tirbridge.analysis.expr import Atom, Expr
from tirbridge.analysis.terms import (
    Element,
    ScalarTerm,
    Shape,
    Storage,
    Tensor,
    read,
    rewrite,
    walk,
)
from tirbridge.graph.arithmetic import fold

# What a symbolic size counts as, where work is compared.
_TYPICAL_SIZE = 64


def estimate(sizes: Iterable[Expr]) -> int:
    """About the product of `sizes`."""

    def typical(atom: Atom) -> Expr | None:
        return None if atom.operands else Expr({}, _TYPICAL_SIZE)

    return math.prod(max(size.replace(typical).constant, 1) for size in sizes)


def bytes_in(storage: Storage) -> int:
    """About how many it takes."""
    return estimate(storage.shape) * -(-int(storage.type.lstrip("bfi").replace("ndex", "64")) // 8)


def loops_in(exprs: Iterable[Expr]) -> set[int]:
    """The positions of the loops that they depend on, even through data."""
    atoms = [atom for expr in exprs for atom in expr.atoms]
    data = walk(cast(ScalarTerm, atom.key) for atom in atoms if atom.kind == "data")
    atoms += [atom for term in data for expr in term.exprs for atom in expr.atoms]
    return {cast(int, atom.key) for atom in atoms if atom.kind == "axis"}


class Write(NamedTuple):
    access: Element
    value: ScalarTerm
    init: ScalarTerm | None = None
    """What a reduction starts from."""


@dataclass(frozen=True, eq=False)
class Node:
    """A nest of loops, none of extent 1. The first `rank` are spatial, and the rest reduce.

    A storage has one writer, which stores each element, or several that are run in order.
    """

    labels: tuple[str, ...]
    """The ops that it came from."""
    extents: Shape
    rank: int
    stores: tuple[Write, ...]
    """Only a reduction has more than one."""

    @property
    def reduces(self) -> bool:
        return self.rank < len(self.extents)

    @property
    def depth(self) -> int:
        """About how many steps each result takes."""
        return estimate(self.extents[self.rank :])

    @property
    def roots(self) -> list[ScalarTerm]:
        return [term for each in self.stores for term in (each.value, each.init) if term]

    @cached_property
    def terms(self) -> list[ScalarTerm]:
        return walk(self.roots)

    @cached_property
    def reads(self) -> list[Element]:
        return [term.detail for term in self.terms if term.op == "read"]

    @cached_property
    def inputs(self) -> list[Storage]:
        return list(dict.fromkeys(each.storage for each in self.reads))

    @property
    def outputs(self) -> list[Storage]:
        return [each.access.storage for each in self.stores]

    @property
    def accesses(self) -> list[Element]:
        return [*(each.access for each in self.stores), *self.reads]

    @property
    def is_copy(self) -> bool:
        """Whether it only moves elements, as a transpose, a slice or a broadcast does."""
        return not self.reduces and len(self.terms) == len(self.reads) == 1

    @property
    def is_padding(self) -> bool:
        value = self.stores[0].value
        return value.op == "if" and len(self.reads) == 1 and value.operands[1].op == "read"

    @cached_property
    def is_contraction(self) -> bool:
        """Whether it reduces over two different tensors, and uses the elements of one again."""
        every = range(len(self.extents))
        used = (loops_in(each.indices) for each in self.reads)
        summed = [loops for loops in used if loops.intersection(every[self.rank :])]
        is_sum = self.stores[0].value.op in ("arith.addf", "arith.addi")
        return is_sum and len(summed) > 1 and any(len(loops) < len(every) for loops in summed)

    def rewritten(
        self,
        loops: Mapping[Atom, Expr] | None = None,
        on_access: Callable[[Element], Element] = lambda each: each,
        on_read: Callable[[Element], ScalarTerm] = read,
    ) -> Node:
        """Put `loops` in place of loop variables, and then change each access and each read."""

        def on_expr(expr: Expr) -> Expr:
            return expr.replace(loops.get) if loops else expr

        new = rewrite(self.roots, on_expr, lambda each: on_read(on_access(each)), fold)
        stores = (
            Write(
                on_access(target._replace(indices=tuple(map(on_expr, target.indices)))),
                new[value],
                init and new[init],
            )
            for target, value, init in self.stores
        )
        return replace(self, stores=tuple(stores))


@dataclass(frozen=True, eq=False)
class Opaque:
    """An op that is no loop nest. It is a kernel of its own, on tensors in their plain layouts."""

    labels: tuple[str, ...]
    text: str
    """A `tir` function, whose parameters are `arguments` and then `results`."""
    arguments: tuple[Tensor | Expr, ...]
    results: tuple[Tensor, ...]

    @property
    def inputs(self) -> list[Storage]:
        return [each.storage for each in self.arguments if isinstance(each, Tensor)]

    @property
    def outputs(self) -> list[Storage]:
        return [each.storage for each in self.results]


@dataclass
class Dataflow:
    nodes: list[Node | Opaque] = field(default_factory=list)
    """Each comes after the writers of all that it reads."""
    inputs: list[Storage | Atom] = field(default_factory=list)
    """An atom is a size that the caller passes."""
    weights: list[Storage] = field(default_factory=list)
    """What is the same in every call."""
    literals: dict[Storage, bytes] = field(default_factory=dict)
    results: list[Tensor] = field(default_factory=list)
    unsigned: set[int] = field(default_factory=set)
    """The positions of the results that are."""
    effects: list[Storage] = field(default_factory=list)
    """What nothing reads, but whose writer may fail."""
    checks: dict[Expr, str] = field(default_factory=dict)
    """Sizes that must not be negative, each with the error."""

    @property
    def outputs(self) -> list[Storage]:
        return [*(each.storage for each in self.results), *self.effects]

    def readers(self) -> dict[Storage, list[Node | Opaque]]:
        found: dict[Storage, list[Node | Opaque]] = {}
        for node in self.nodes:
            for storage in dict.fromkeys(node.inputs):
                found.setdefault(storage, []).append(node)
        return found

    def writers(self) -> dict[Storage, list[Node | Opaque]]:
        found: dict[Storage, list[Node | Opaque]] = {}
        for node in self.nodes:
            for storage in node.outputs:
                found.setdefault(storage, []).append(node)
        return found
