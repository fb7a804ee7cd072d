"""Index expressions in a normal form: sums of atoms, and conditions on such sums."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any, Final, cast

Replacement = Callable[["Atom"], "Expr | None"]


# A step makes these three by the thousand, and a frozen dataclass takes four times as long to make.
class Atom:
    """A term that is not linear in other terms.

    A `div`, `mod`, `mul`, `min`, `max` or `select` is computed from its operands. The rest are
    told apart by `key`: a `loop` variable, a `size` of a parameter, a `scalar` parameter, a
    `load` from a buffer that nothing writes, other `data`, a `lane` that ranges within one run of
    an op, and an `axis` made by the analysis.
    """

    __slots__ = (
        "_hash",
        "_identity",
        "_inner",
        "key",
        "kind",
        "least",
        "name",
        "operands",
        "source",
    )

    def __init__(
        self,
        kind: str,
        operands: tuple[Any, ...] = (),
        key: Hashable = None,
        source: Any = None,
        name: str = "?",
        least: int = 1,
    ) -> None:
        self.kind: Final = kind
        self.operands: Final = operands
        self.key: Final = key
        self.source: Final = source
        """Where the number comes from: an IR value, the body whose runs it counts, for an axis an
        `Expr`, or nothing if it may differ whenever it is looked at."""
        self.name: Final = name
        self.least: Final = least
        """For a size, what it never goes below."""
        self._identity = (kind, frozenset(operands) if kind == "mul" else operands, key)
        self._hash = hash(self._identity)
        self._inner: tuple[Atom, ...] | None = None if operands else ()

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (
            isinstance(other, Atom)
            and self._hash == other._hash
            and self._identity == other._identity
        )

    # Caching either of the next two would make a cycle, which keeps the IR of `source` alive.
    @property
    def expr(self) -> Expr:
        return Expr({self: 1})

    @property
    def atoms(self) -> tuple[Atom, ...]:
        """Every atom within this one, operands first."""
        if self._inner is None:
            self._inner = _distinct(operand.atoms for operand in self.operands)
        return (*self._inner, self)

    def replace(self, replacement: Replacement) -> Expr:
        return self._replaced(replacement) or self.expr

    def _replaced(self, replacement: Replacement) -> Expr | None:
        """None if it stays as it is."""
        if (found := replacement(self)) is not None or not self.operands:
            return found
        operands = tuple(operand.replace(replacement) for operand in self.operands)
        if operands == self.operands:
            return None
        if self.kind in COMPUTED:
            return COMPUTED[self.kind](*operands)
        return Atom(self.kind, operands, self.key, self.source, self.name).expr

    def __str__(self) -> str:
        return _spell_term(self, 1, ())

    __repr__ = __str__


def _distinct(groups: Iterable[Iterable[Atom]]) -> tuple[Atom, ...]:
    return tuple(dict.fromkeys(chain.from_iterable(groups)))


_SYMBOLS = {"div": "//", "mod": "%", "mul": "*"}


class Expr:
    """`constant` plus a multiple of each atom of `terms`. `//` and `%` round down."""

    __slots__ = ("_atoms", "_hash", "constant", "terms")

    def __init__(self, terms: Mapping[Atom, int] | None = None, constant: int = 0) -> None:
        self.terms: Final[Mapping[Atom, int]] = terms or {}
        self.constant: Final = constant
        self._hash: int | None = None
        self._atoms: tuple[Atom, ...] | None = None

    def __hash__(self) -> int:
        if self._hash is None:
            self._hash = hash((frozenset(self.terms.items()), self.constant))
        return self._hash

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Expr):
            return NotImplemented
        return self.constant == other.constant and self.terms == other.terms

    @property
    def number(self) -> int | None:
        return None if self.terms else self.constant

    @property
    def atom(self) -> Atom | None:
        """The atom that this expression is, if it is just one."""
        if self.constant == 0 and list(self.terms.values()) == [1]:
            return next(iter(self.terms))
        return None

    @property
    def atoms(self) -> tuple[Atom, ...]:
        if self._atoms is None:
            for term in self.terms:
                if term.operands:
                    self._atoms = _distinct([each.atoms for each in self.terms])
                    break
            else:
                self._atoms = tuple(self.terms)
        return self._atoms

    def __add__(self, other: Expr | int) -> Expr:
        return self._plus(other, 1)

    def _plus(self, other: Expr | int, times: int) -> Expr:
        if isinstance(other, int):
            return Expr(self.terms, self.constant + other * times) if other else self
        if not other.terms:
            return self._plus(other.constant, times)
        terms = dict(self.terms)
        _add_terms(terms, other.terms, times)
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
        parts = [atom._replaced(replacement) for atom in self.terms]
        if not any(parts):
            return self
        terms: dict[Atom, int] = {}
        constant = self.constant
        for part, (atom, factor) in zip(parts, self.terms.items()):
            _add_terms(terms, part.terms if part else {atom: 1}, factor)
            constant += part.constant * factor if part else 0
        return Expr(terms, constant)

    def __str__(self) -> str:
        return spell(self)

    __repr__ = __str__


ZERO = Expr()


def _add_terms(terms: dict[Atom, int], others: Mapping[Atom, int], times: int) -> None:
    for atom, factor in others.items():
        if total := terms.get(atom, 0) + factor * times:
            terms[atom] = total
        else:
            del terms[atom]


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


class Condition:
    """`expr >= 0` (`ge`), `expr == 0` (`eq`), or `all` or `any` of `parts`.

    One of kind `unsure` is known only to hold where its one part does.
    """

    __slots__ = ("_atoms", "_hash", "expr", "kind", "parts")

    def __init__(self, kind: str, expr: Expr = ZERO, parts: tuple[Condition, ...] = ()) -> None:
        self.kind: Final = kind
        self.expr: Final = expr
        self.parts: Final = parts
        self._hash: int | None = None
        self._atoms: tuple[Atom, ...] | None = None

    def __hash__(self) -> int:
        if self._hash is None:
            self._hash = hash((self.kind, self.parts or self.expr))
        return self._hash

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Condition):
            return NotImplemented
        return self.kind == other.kind and self.parts == other.parts and self.expr == other.expr

    @property
    def atoms(self) -> tuple[Atom, ...]:
        if not self.parts:
            return self.expr.atoms
        if self._atoms is None:
            self._atoms = _distinct([part.atoms for part in self.parts])
        return self._atoms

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

    __repr__ = __str__


TRUE = Condition("all")
FALSE = Condition("any")


def compare(kind: str, expr: Expr) -> Condition:
    if expr.terms:
        return Condition(kind, expr)
    return TRUE if expr.constant == 0 or (kind == "ge" and expr.constant > 0) else FALSE


def less(left: Expr | int, right: Expr | int) -> Condition:
    return compare("ge", lift(right)._plus(left, -1)._plus(1, -1))


def at_most(left: Expr | int, right: Expr | int) -> Condition:
    return compare("ge", lift(right)._plus(left, -1))


def perhaps() -> Condition:
    """A test that may go either way."""
    return less(0, unknown())


def equal(left: Expr | int, right: Expr | int) -> Condition:
    return compare("eq", lift(left)._plus(right, -1))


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
    cases: list[Condition] = []
    ties: list[Condition] = []
    for mine, theirs in zip(left, right):
        if mine != theirs:
            cases.append(all_of([*ties, less(mine, theirs)]))
            ties.append(equal(mine, theirs))
    return any_of(cases)
