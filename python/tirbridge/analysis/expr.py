"""Index expressions in a normal form: sums of atoms, and conditions on such sums."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar, cast

Replacement = Callable[["Atom"], "Expr | None"]
T = TypeVar("T")


class _Once(Generic[T]):
    """`cached_property` without the lock of Python 3.11, which took a tenth of a step's time."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute = compute

    def __get__(self, instance: object, owner: type) -> T:
        value = instance.__dict__[self._compute.__name__] = self._compute(instance)
        return value


@dataclass(frozen=True, eq=False)
class Atom:
    """A term that is not linear in other terms.

    A `div`, `mod`, `mul`, `min`, `max` or `select` is computed from its operands. The rest are
    told apart by `key`: a `loop` variable, a `size` of a parameter, a `scalar` parameter, a
    `load` from a buffer that nothing writes, other `data`, a `lane` that ranges within one run of
    an op, and an `axis` made by the analysis.
    """

    kind: str
    operands: tuple[Any, ...] = ()
    key: Hashable = None
    source: Any = None
    """Where the number comes from: an IR value, the body whose runs it counts, for an axis an
    `Expr`, or nothing if it may differ whenever it is looked at."""
    name: str = "?"
    least: int = 1
    """For a size, what it never goes below."""

    @_Once
    def _hash(self) -> int:
        return hash((self.kind, self._operands, self.key))

    @_Once
    def _operands(self) -> Hashable:
        return frozenset(self.operands) if self.kind == "mul" else self.operands

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (
            isinstance(other, Atom)
            and self._hash == other._hash
            and (self.kind, self._operands, self.key) == (other.kind, other._operands, other.key)
        )

    # Caching either of the next two would make a cycle, which keeps the IR of `source` alive.
    @property
    def expr(self) -> Expr:
        return Expr({self: 1})

    @property
    def atoms(self) -> tuple[Atom, ...]:
        """Every atom within this one, operands first."""
        return (*self._inner, self)

    @_Once
    def _inner(self) -> tuple[Atom, ...]:
        return tuple(dict.fromkeys(atom for operand in self.operands for atom in operand.atoms))

    def replace(self, replacement: Replacement) -> Expr:
        if (found := replacement(self)) is not None:
            return found
        if not self.operands:
            return self.expr
        operands = tuple(operand.replace(replacement) for operand in self.operands)
        if operands == self.operands:
            return self.expr
        if self.kind in COMPUTED:
            return COMPUTED[self.kind](*operands)
        return Atom(self.kind, operands, self.key, self.source, self.name).expr

    def __str__(self) -> str:
        return _spell_term(self, 1, ())


_SYMBOLS = {"div": "//", "mod": "%", "mul": "*"}


@dataclass(frozen=True)
class Expr:
    """`constant` plus a multiple of each atom of `terms`. `//` and `%` round down."""

    terms: Mapping[Atom, int] = field(default_factory=dict)
    constant: int = 0

    @_Once
    def _hash(self) -> int:
        return hash((frozenset(self.terms.items()), self.constant))

    def __hash__(self) -> int:
        return self._hash

    @property
    def number(self) -> int | None:
        return None if self.terms else self.constant

    @property
    def atom(self) -> Atom | None:
        """The atom that this expression is, if it is just one."""
        if self.constant == 0 and list(self.terms.values()) == [1]:
            return next(iter(self.terms))
        return None

    @_Once
    def atoms(self) -> tuple[Atom, ...]:
        return tuple(dict.fromkeys(atom for term in self.terms for atom in term.atoms))

    def __add__(self, other: Expr | int) -> Expr:
        return self._plus(other, 1)

    def _plus(self, other: Expr | int, times: int) -> Expr:
        if isinstance(other, int):
            return Expr(self.terms, self.constant + other * times) if other else self
        if not other.terms:
            return self._plus(other.constant, times)
        terms = dict(self.terms)
        for atom, factor in other.terms.items():
            if total := terms.get(atom, 0) + factor * times:
                terms[atom] = total
            else:
                del terms[atom]
        return Expr(terms, self.constant + other.constant * times)

    def __neg__(self) -> Expr:
        return self * -1

    def __sub__(self, other: Expr | int) -> Expr:
        return self._plus(other, -1)

    def __mul__(self, other: Expr | int) -> Expr:
        if isinstance(other, int):
            if other == 1:
                return self
            terms = {atom: factor * other for atom, factor in self.terms.items() if other}
            return Expr(terms, self.constant * other)
        if not other.terms:
            return self * other.constant
        if not self.terms:
            return other * self.constant
        left, right = self.content, other.content
        return Atom("mul", (self // left, other // right)).expr * (left * right)

    @property
    def content(self) -> int:
        """The greatest number that divides every term."""
        return math.gcd(self.constant, *self.terms.values())

    def __floordiv__(self, other: Expr | int) -> Expr:
        divisor = lift(other)
        if (number := divisor.number) is not None:
            if number == 0:
                return ZERO
            if number < 0:
                return -self // -number
            if all(factor % number == 0 for factor in self.terms.values()):
                terms = {atom: factor // number for atom, factor in self.terms.items()}
                return Expr(terms, self.constant // number)
        return ZERO if self == ZERO else Atom("div", (self, divisor)).expr

    def __mod__(self, other: Expr | int) -> Expr:
        divisor = lift(other)
        if (number := divisor.number) is not None:
            if number == 0:
                return ZERO
            if number < 0:
                return -(-self % -number)
            if all(factor % number == 0 for factor in self.terms.values()):
                return lift(self.constant % number)
        return ZERO if self == ZERO else Atom("mod", (self, divisor)).expr

    def ceildiv(self, other: Expr | int) -> Expr:
        """Rounds up, for a positive divisor."""
        return (self + other - 1) // other

    def replace(self, replacement: Replacement) -> Expr:
        """Put what `replacement` returns in place of each atom, trying outer atoms first."""
        parts = [atom.replace(replacement) for atom in self.terms]
        if all(map(operator.is_, parts, [atom.expr for atom in self.terms])):
            return self
        result = lift(self.constant)
        for part, factor in zip(parts, self.terms.values()):
            result = result._plus(part, factor)
        return result

    def __str__(self) -> str:
        return spell(self)

    __repr__ = __str__


ZERO = Expr()


def spell(expr: Expr, names: Sequence[str] = ()) -> str:
    """`expr` as Python, with only the parentheses that it needs. `names` are a map's inputs."""
    parts = [(k, _spell_term(atom, abs(k), names)) for atom, k in expr.terms.items()]
    if expr.constant or not parts:
        parts.append((expr.constant, str(abs(expr.constant))))
    sign, text = parts.pop(next((at for at, (k, _) in enumerate(parts) if k > 0), 0))
    if sign < 0:
        text = f"-({text})" if "//" in text or "%" in text else f"-{text}"
    return text + "".join(f" {'-' if k < 0 else '+'} {part}" for k, part in parts)


def _spell_term(atom: Atom, factor: int, names: Sequence[str]) -> str:
    if atom.kind in _SYMBOLS:
        left, right = (spell(operand, names) for operand in atom.operands)
        first, second = atom.operands
        if len(first.terms) + bool(first.constant) > 1 or left.startswith("-"):
            left = f"({left})"
        if second.terms and (not second.atom or second.atom.kind in _SYMBOLS):
            right = f"({right})"
        text = f"{left} {_SYMBOLS[atom.kind]} {right}"
    elif atom.kind in COMPUTED:
        text = f"{atom.kind}({', '.join(map(str, atom.operands))})"
    elif atom.kind == "load":
        text = f"{atom.name}[{', '.join(map(str, atom.operands))}]"
    else:
        text = names[cast(int, atom.key)] if names and atom.kind == "index" else atom.name
    return text if factor == 1 else f"{text} * {factor}"


def lift(value: Expr | int) -> Expr:
    return Expr({}, value) if isinstance(value, int) else value


def unknown() -> Expr:
    """A number that no value of the function gives."""
    return Atom("data", key=object()).expr


def lower_bound(expr: Expr) -> float:
    """A number that `expr` never goes below, whatever the loops do."""
    total: float = expr.constant
    for atom, factor in expr.terms.items():
        total += _atom_lower_bound(atom) * factor if factor > 0 else -math.inf
    return total


def _atom_lower_bound(atom: Atom) -> float:
    if atom.kind == "size":
        return atom.least
    if atom.kind not in ("div", "mod", "mul", "min", "max"):
        return -math.inf
    left, right = map(lower_bound, atom.operands)
    if atom.kind in ("min", "max"):
        return min(left, right) if atom.kind == "min" else max(left, right)
    if right < 0 or (left < 0 and atom.kind != "mod"):
        return -math.inf
    if atom.kind == "div" and atom.operands[1].number is not None:
        return left // right
    return left * right if atom.kind == "mul" else 0


def minimum(left: Expr, right: Expr) -> Expr:
    if lower_bound(right - left) >= 0:
        return left
    return right if lower_bound(left - right) >= 0 else Atom("min", (left, right)).expr


def maximum(left: Expr, right: Expr) -> Expr:
    if lower_bound(left - right) >= 0:
        return left
    return right if lower_bound(right - left) >= 0 else Atom("max", (left, right)).expr


def select(condition: Condition, then: Expr, otherwise: Expr) -> Expr:
    if condition == TRUE or then == otherwise:
        return then
    return otherwise if condition == FALSE else Atom("select", (condition, then, otherwise)).expr


COMPUTED: dict[str, Callable[..., Expr]] = {
    "div": Expr.__floordiv__,
    "mod": Expr.__mod__,
    "mul": Expr.__mul__,
    "min": minimum,
    "max": maximum,
    "select": select,
}


@dataclass(frozen=True)
class Condition:
    """`expr >= 0` (`ge`), `expr == 0` (`eq`), or `all` or `any` of `parts`.

    One of kind `unsure` is known only to hold where its one part does.
    """

    kind: str
    expr: Expr = ZERO
    parts: tuple[Condition, ...] = ()

    @_Once
    def _hash(self) -> int:
        return hash((self.kind, self.expr, self.parts))

    def __hash__(self) -> int:
        return self._hash

    @_Once
    def atoms(self) -> tuple[Atom, ...]:
        return tuple(dict.fromkeys(atom for each in self.comparisons() for atom in each.expr.atoms))

    def comparisons(self) -> Iterator[Condition]:
        if self.kind in ("ge", "eq"):
            yield self
        for part in self.parts:
            yield from part.comparisons()

    @property
    def conjuncts(self) -> tuple[Condition, ...]:
        return self.parts if self.kind == "all" else (self,)

    def __invert__(self) -> Condition:
        if self.kind == "ge":
            return less(self.expr, 0)
        if self.kind == "eq":
            return any_of([less(self.expr, 0), less(0, self.expr)])
        return {"all": any_of, "any": all_of}[self.kind](~part for part in self.parts)

    def map(self, change: Callable[[Condition], Condition]) -> Condition:
        """Put what `change` returns in place of each comparison."""
        if self.kind in ("ge", "eq"):
            return change(self)
        parts = tuple(part.map(change) for part in self.parts)
        if all(map(operator.is_, parts, self.parts)):
            return self
        if self.kind == "unsure":
            return Condition("unsure", parts=parts)
        return all_of(parts) if self.kind == "all" else any_of(parts)

    def replace(self, replacement: Replacement) -> Condition:
        def change(each: Condition) -> Condition:
            expr = each.expr.replace(replacement)
            return each if expr is each.expr else compare(each.kind, expr)

        return self.map(change)

    def __str__(self) -> str:
        if self.kind in ("ge", "eq"):
            return f"{self.expr} {'>=' if self.kind == 'ge' else '=='} 0"
        return f"{self.kind}({', '.join(map(str, self.parts))})"


TRUE = Condition("all")
FALSE = Condition("any")


def compare(kind: str, expr: Expr) -> Condition:
    if expr.terms:
        return Condition(kind, expr)
    return TRUE if expr.constant == 0 or (kind == "ge" and expr.constant > 0) else FALSE


def less(left: Expr | int, right: Expr | int) -> Condition:
    return compare("ge", lift(right) - left - 1)


def at_most(left: Expr | int, right: Expr | int) -> Condition:
    return compare("ge", lift(right) - left)


def perhaps() -> Condition:
    """A test that may go either way."""
    return less(0, unknown())


def equal(left: Expr | int, right: Expr | int) -> Condition:
    return compare("eq", lift(left) - right)


def within(index: Expr, start: Expr | int, extent: Expr | int) -> Condition:
    return all_of([at_most(start, index), less(index, lift(start) + extent)])


def _join(kind: str, conditions: Iterable[Condition], absorbing: Condition) -> Condition:
    parts: dict[Condition, None] = {}
    for condition in conditions:
        if condition.kind == kind:
            parts.update(dict.fromkeys(condition.parts))
        elif condition.kind == absorbing.kind and not condition.parts:
            return absorbing
        else:
            parts[condition] = None
    return next(iter(parts)) if len(parts) == 1 else Condition(kind, parts=tuple(parts))


def all_of(conditions: Iterable[Condition]) -> Condition:
    return _join("all", conditions, FALSE)


def any_of(conditions: Iterable[Condition]) -> Condition:
    return _join("any", conditions, TRUE)


def all_equal(left: Iterable[Expr], right: Iterable[Expr]) -> Condition:
    return all_of(map(equal, left, right))


def precedes(left: list[Expr], right: list[Expr]) -> Condition:
    """Whether `left` comes before `right` in dictionary order."""
    return any_of(
        all_of([all_equal(left[:at], right[:at]), less(left[at], right[at])])
        for at in range(len(left))
    )
