"""Puts conditions to isl. Each atom is a variable, tied to its operands where that is affine."""

import threading
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache, reduce
from typing import NamedTuple

import islpy as isl

from tirbridge.analysis.expr import (
    TRUE,
    Atom,
    Condition,
    Expr,
    all_of,
    any_of,
    at_most,
    equal,
    within,
)

BUDGET = 3_000_000
"""How many of isl's elementary operations one step, or one check of `compile`, may take."""

# Past this, as in a hash, one of isl's operations can take so long that no budget helps.
_DEEPEST_DIVISION = 6

_local = threading.local()


def isl_context() -> isl.Context:
    """isl's contexts are not thread-safe, so each thread has one."""
    if not hasattr(_local, "context"):
        _local.context = isl.Context()
    return _local.context


def remembered(function: Callable[..., isl.Map]) -> Callable[..., isl.Map]:
    """Keep recent results, for each thread, since the steps of a schedule ask much the same.

    A query may rewrite a map's constraints in place, which changes how later results are spelled.
    So that a trace always replays to the same code, each caller gets a copy that shares nothing.
    """
    own = threading.local()

    def call(*keys: Hashable) -> isl.Map:
        if not hasattr(own, "function"):
            own.function = lru_cache(maxsize=256)(function)
        kept: isl.Map = own.function(*keys)
        # isl copies on write.
        return kept.set_tuple_name(isl.dim_type.out, "copy").reset_tuple_id(isl.dim_type.out)

    return call


def _is_spent() -> bool:
    """A spent budget surfaces as any error, but then even the empty set cannot be made."""
    with suppress(isl.Error):
        isl.Set("{ : false }", isl_context())
        return False
    return True


def is_from_isl(error: Exception) -> bool:
    """Once the budget is spent, islpy fails to read a number with a `TypeError`."""
    return isinstance(error, isl.Error) or _is_spent()


@contextmanager
def budget(most: int | None = None) -> Iterator[None]:
    """Raise `UndecidedError` once isl has used up `most` operations in the body."""
    context = isl_context()
    most, outer = most or BUDGET, context.get_max_operations()
    context.set_max_operations(most)
    context.reset_operations()
    try:
        yield
    except (isl.Error, TypeError) as error:
        if not is_from_isl(error):
            raise
        # Imported late, since index maps use isl where there is no MLIR.
        from tirbridge.analysis.accesses import UndecidedError

        if _is_spent():
            raise UndecidedError(
                f"isl did not settle the question within {most:,} operations"
            ) from None
        raise UndecidedError(f"isl could not settle the question ({error})") from None
    finally:
        context.set_max_operations(outer)


def is_too_deep(index: Expr) -> bool:
    """Whether its divisions are nested too deeply to put to isl."""
    levels: dict[Atom, int] = {}
    for atom in index.atoms:
        inner = max(map(levels.__getitem__, atom.atoms[:-1]), default=0)
        levels[atom] = inner + (atom.kind in ("div", "mod"))
    return max(levels.values(), default=0) > _DEEPEST_DIVISION


def define(atom: Atom) -> Condition:
    """What is known about `atom`, in terms of other atoms."""
    value = atom.expr
    if atom.kind in ("div", "mod"):
        dividend, divisor = atom.operands
        multiple = dividend // divisor * divisor
        if atom.kind == "div":
            known = within(dividend, multiple, divisor)
        else:
            known = equal(value, dividend - multiple)
        return any_of([at_most(divisor, 0), known])
    if atom.kind not in ("min", "max", "select"):
        return TRUE
    *_, then, otherwise = atom.operands
    if atom.kind == "select":
        test = atom.operands[0]
    else:
        test = at_most(then, otherwise) if atom.kind == "min" else at_most(otherwise, then)
    return any_of([all_of([test, equal(value, then)]), all_of([~test, equal(value, otherwise)])])


def close(atoms: Iterable[Atom]) -> dict[Atom, Condition]:
    """The definition of each of `atoms`, and of each atom that those mention."""
    definitions: dict[Atom, Condition] = {}
    pending = list(atoms)
    for atom in pending:
        if atom not in definitions:
            definitions[atom] = define(atom)
            pending += atom.atoms + definitions[atom].atoms
    return definitions


def relevant(facts: Iterable[Condition], atoms: Iterable[Atom]) -> list[Condition]:
    known = set(atoms)
    return [fact for fact in facts if not known.isdisjoint(fact.atoms)]


class Names(dict[Atom, str]):
    """The name of the isl parameter for each atom, made on first use."""

    def __missing__(self, atom: Atom) -> str:
        self[atom] = f"v{len(self)}"
        return self[atom]


class ConstraintSystem(NamedTuple):
    """A condition, as isl reads it fastest. Its own notation takes several times as long."""

    matrix: str
    """The comparisons that must all hold, in PolyLib's format."""
    choices: tuple[tuple["ConstraintSystem", ...], ...]
    """One of each group must hold too."""

    def to_set(self) -> isl.Set:
        result = isl.Set.from_basic_set(isl.BasicSet(self.matrix, isl_context()))
        for options in self.choices:
            nothing = isl.Set.empty(result.get_space())
            result = result.intersect(
                reduce(isl.Set.union, map(ConstraintSystem.to_set, options), nothing)
            )
        return result


def to_map(points: isl.Set, inputs: int) -> isl.Map:
    """From the first coordinates of each point to the rest."""
    return isl.Map.from_range(points).move_dims(isl.dim_type.in_, 0, isl.dim_type.out, 0, inputs)


def write_matrix(rows: Sequence[Sequence[int]], variables: int, parameters: int = 0) -> str:
    """A row is 0 for `== 0` or 1 for `>= 0`, a factor for each unknown, and then a constant."""
    head = f"{len(rows)} {variables + parameters + 2} {variables} 0 0 {parameters}"
    return "\n".join([head, *[" ".join(map(str, row)) for row in rows], ""])


class Space:
    """The unknowns of a set. isl knows them by position, so parameters have no names yet."""

    def __init__(self, coordinates: Sequence[Atom], parameters: Sequence[Atom] = ()) -> None:
        self._counts = len(coordinates), len(parameters)
        variables = list(enumerate([*coordinates, *parameters], 1))
        self._columns = {atom: at for at, atom in variables}
        self._width = len(variables) + 2
        # An atom that is listed twice has one value.
        self._ties = [
            self._row(0, [(at, 1), (self._columns[atom], -1)], 0)
            for at, atom in variables
            if self._columns[atom] != at
        ]

    def _row(self, kind: int, factors: Iterable[tuple[int, int]], constant: int) -> list[int]:
        row = [0] * self._width
        row[0], row[-1] = kind, constant
        for column, factor in factors:
            row[column] = factor
        return row

    def encode(self, condition: Condition) -> ConstraintSystem:
        rows, choices = list(self._ties), []
        for part in condition.conjuncts:
            if part.kind in ("ge", "eq"):
                terms = part.expr.terms
                factors = zip(map(self._columns.__getitem__, terms), terms.values())
                rows.append(self._row(int(part.kind == "ge"), factors, part.expr.constant))
            else:
                groups = [[each] for each in part.parts] if part.kind == "all" else [part.parts]
                choices += [tuple(map(self.encode, group)) for group in groups]
        return ConstraintSystem(write_matrix(rows, *self._counts), tuple(choices))
