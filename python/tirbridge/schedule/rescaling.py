"""Derives how a sum must be rescaled when the maximum that its terms depend on grows.

If `u` is affine in `x` with the slope `s`, then for any `m` that is the same in all terms,

    exp(u(x)) = exp(s * (x - m)) * exp(u(m)).

With a running maximum of `x` as `m`, the first factor is known as the terms go by, and is at most
1. The second, and any other factor that needs a finished reduction, is applied to the whole sum.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

from tirbridge.analysis.expr import Atom, Expr
from tirbridge.analysis.terms import Element, ScalarTerm, Storage, index, read, rewrite, walk
from tirbridge.schedule.float_terms import (
    CASTS,
    HIGHEST,
    SELECTS,
    clamp_finite,
    combine,
    compare,
    convert,
    factors_of,
    number,
    number_in,
    unwidened,
    widest,
)
from tirbridge.schedule.formula_blocks import (
    FormulaBlock,
    apply,
    axes_in,
    element_of,
    reads_in,
    substitute,
)


class InseparableError(Exception):
    def __init__(self, reason: str, term: ScalarTerm) -> None:
        super().__init__(reason)
        self.term = term


class Deferred(NamedTuple):
    """What is done to a finished sum: `mulf` or `divf` by the operand, or a choice of 0.

    `then` keeps it where the operand holds, `else` where it does not, and `nonzero` gives 0 if
    no term has counted, whatever the earlier factors are.
    """

    action: str
    operand: ScalarTerm


@dataclass(frozen=True)
class Separated:
    """A value that is `term` times a rescaling, with `deferred` applied to it."""

    term: ScalarTerm
    row: tuple[Expr, ...] | None = None
    """The element of the maximum that `term` is relative to."""
    rate: ScalarTerm | None = None
    """The factor of `term` when that changes, as a function of `difference`: old less new."""
    deferred: tuple[Deferred, ...] = ()

    def at(self, values: dict[Atom, Expr]) -> Separated:
        row = self.row and tuple(_substitute_index(each, values) for each in self.row)
        deferred = tuple(Deferred(how, substitute(what, values)) for how, what in self.deferred)
        rate = self.rate and substitute(self.rate, values)
        return Separated(substitute(self.term, values), row, rate, deferred)

    def rescaling(self, by: ScalarTerm) -> ScalarTerm:
        """`by` is the old maximum less the new."""
        assert self.rate is not None
        hole = difference(by.type)
        return rewrite([self.rate], on_op=lambda each: by if each is hole else each)[self.rate]

    def finish(self, total: ScalarTerm) -> ScalarTerm:
        value, zero = total, number(0, total.type)
        for action, operand in self.deferred:
            if action in ("mulf", "divf"):
                value = combine(action, value, convert(operand, total.type))
                continue
            test = compare(total, "!=", 0) if action == "nonzero" else operand
            sides = (zero, value) if action == "else" else (value, zero)
            value = apply("arith.select", total.type, test, *sides)
        return value


def _substitute_index(expr: Expr, values: dict[Atom, Expr]) -> Expr:
    changed: Expr = substitute(index(expr), values).detail
    return changed


def difference(kind: str) -> ScalarTerm:
    return ScalarTerm("difference", kind)


def slope_of(term: ScalarTerm) -> float:
    """Of an exponent in its `difference`, or 0 if that is not a constant."""
    if term.op == "difference":
        return 1.0
    first, *rest = term.operands
    if term.op in ("arith.mulf", "arith.divf"):
        factor = number_in(rest[0]) or 0.0
        return slope_of(first) * (factor if term.op == "arith.mulf" or not factor else 1 / factor)
    return -slope_of(first) if term.op == "arith.negf" else slope_of(first)


def list_slopes(rate: ScalarTerm) -> list[float]:
    if rate.op == "arith.mulf":
        return [slope for each in rate.operands for slope in list_slopes(each)]
    return list_slopes(rate.operands[0]) if rate.op == "arith.minnumf" else [slope_of(rate)]


class Producers(Protocol):
    """What the derivation asks of the statements around the reductions."""

    def depends(self, storage: Storage) -> bool: ...
    def producer(self, storage: Storage) -> FormulaBlock | None: ...
    def expand(self, term: ScalarTerm, only: Callable[[Element], bool] = ...) -> ScalarTerm: ...


class Separator:
    """Rewrites terms to use `reference`, a finite stand-in for the running value of `extremum`."""

    def __init__(
        self,
        producers: Producers,
        extremum: FormulaBlock,
        bounded: ScalarTerm,
        reference: Storage,
        stage: Callable[[FormulaBlock, Atom, ScalarTerm], Storage],
    ) -> None:
        """`bounded` is the extremum's term. `stage` stores a producer's new term in scratch."""
        self._producers, self._extremum, self._bounded = producers, extremum, bounded
        self._reference, self._stage = reference, stage
        self._name = extremum.target.storage.name
        self._sign = 1 if "max" in extremum.value.op else -1
        self.wide = widest(reference.type)
        self._known: dict[tuple[ScalarTerm, Atom], Separated] = {}
        self._staged: dict[tuple[FormulaBlock, Atom], Separated] = {}

    def _depends(self, term: ScalarTerm) -> bool:
        return any(self._producers.depends(each.storage) for each in reads_in(term))

    def separate(self, term: ScalarTerm, along: Atom) -> Separated:
        if (term, along) not in self._known:
            self._known[term, along] = self._separate(term, along)
        return self._known[term, along]

    def _separate(self, term: ScalarTerm, along: Atom) -> Separated:
        if not self._depends(term):
            return Separated(term)
        if along not in axes_in(term):
            return Separated(number(1, term.type), deferred=(Deferred("mulf", term),))
        if term.op == "read":
            return self._follow(term, along)
        if factors := factors_of(term):
            return self._multiply(term, *(self.separate(each, along) for each in factors))
        if term.op in ("math.exp", "math.exp2"):
            return self._shift(term, along)
        if term.op in SELECTS:
            return self._choose(term, along)
        if term.op in (*CASTS, "arith.negf", "arith.divf", "arith.addf", "arith.subf"):
            first, *rest = term.operands
            own = self.separate(first, along)
            if not any(map(self._depends, rest)) and term.op not in ("arith.addf", "arith.subf"):
                return replace(own, term=_with_operands(term, own.term, *rest))
            if term.op == "arith.divf" and along not in axes_in(*rest):
                return replace(own, deferred=(*own.deferred, Deferred("divf", rest[0])))
            other = self.separate(rest[0], along)
            if term.op != "arith.divf" and replace(other, term=own.term) == own:
                return replace(own, term=_with_operands(term, own.term, other.term))
        raise InseparableError(f"no factor makes up for a change of `{self._name}` in it", term)

    def _multiply(self, term: ScalarTerm, left: Separated, right: Separated) -> Separated:
        if None not in (left.row, right.row) and left.row != right.row:
            raise InseparableError(f"it depends on two elements of `{self._name}`", term)
        rate = left.rate or right.rate
        rate = combine("mulf", left.rate, right.rate) if left.rate and right.rate else rate
        kept = [each.term for each in (left, right) if number_in(each.term) != 1]
        product = combine("mulf", *kept) if kept[1:] else kept[0] if kept else left.term
        row = right.row if left.row is None else left.row
        return Separated(product, row, rate, left.deferred + right.deferred)

    def _choose(self, term: ScalarTerm, along: Atom) -> Separated:
        test, then, otherwise = term.operands
        is_then = number_in(otherwise) == 0
        if not is_then and number_in(then) != 0:
            raise InseparableError(f"only one of its sides may depend on `{self._name}`", term)
        own = self.separate(then if is_then else otherwise, along)
        if not self._depends(test):
            sides = (own.term, otherwise) if is_then else (then, own.term)
            deferred = (*own.deferred, Deferred("nonzero", number(True, "i1")))
            return replace(own, term=_with_operands(term, test, *sides), deferred=deferred)
        if along in axes_in(test):
            raise InseparableError(f"its condition depends on `{self._name}`", test)
        return replace(own, deferred=(*own.deferred, Deferred("then" if is_then else "else", test)))

    def _follow(self, term: ScalarTerm, along: Atom) -> Separated:
        element: Element = term.detail
        block, name = self._producers.producer(element.storage), element.storage.name
        moved = [at for at, each in enumerate(element.indices) if along in axes_in(index(each))]
        if block is None or block.reduced:
            raise InseparableError(f"`{name}` is not written by one element-wise block", term)
        if moved[1:] or element.indices[moved[0]].atom != along:
            raise InseparableError(f"it reads `{name}` at another position than its own", term)
        if (own := block.target.indices[moved[0]].atom) is None:
            raise InseparableError(f"`{name}` has a fixed subscript there", term)
        if (block, own) not in self._staged:
            found = self.separate(block.value, own)
            if found.term.op != "read":
                storage = self._stage(block, own, found.term)
                found = replace(found, term=read(element_of(storage, block.target.indices)))
            self._staged[block, own] = found
        return self._staged[block, own].at(block.instance(element.indices))

    def _shift(self, term: ScalarTerm, along: Atom) -> Separated:
        def varies(element: Element) -> bool:
            return self._producers.depends(element.storage) and along in axes_in(read(element))

        exponent, target = self._producers.expand(term.operands[0], varies), self._extremum.target
        results = reads_in(self._producers.expand(exponent))
        rows = {each.indices for each in results if each.storage is target.storage}
        if len(rows) != 1 or along in axes_in(*map(index, row := rows.pop())):
            raise InseparableError(f"its exponent must use one element of `{self._name}`", term)
        values = self._extremum.instance(row) | {self._extremum.reduced[0].atom: along.expr}
        wanted = unwidened(self._producers.expand(substitute(self._bounded, values)))
        formulas = ((t, self._producers.expand(t)) for t in walk([exponent]))
        matches = (
            t for t, own in formulas if (unwidened(own) if t.op == "read" else own) is wanted
        )
        if (x := next(matches, None)) is None:
            raise InseparableError(f"its exponent is not bounded by `{self._name}`", term)
        rate = apply(term.op, self.wide, self._slope(exponent, x, along, term))
        if slope_of(rate) * self._sign <= 0:
            # A sum of no terms must stay 0, though it is relative to the end of the range.
            rate = combine("minnumf", rate, number(HIGHEST[self.wide], self.wide))
        shifted = Separated(x, row, rate)
        reference = convert(read(element_of(self._reference, row)), self.wide)
        power = shifted.rescaling(combine("subf", convert(x, self.wide), reference))
        power = power.operands[0] if power.op == "arith.minnumf" else power
        correction = self._correct(term, exponent, x, read(element_of(target.storage, row)))
        return Separated(convert(power, term.type), row, rate, (Deferred("mulf", correction),))

    def _correct(
        self, power: ScalarTerm, exponent: ScalarTerm, x: ScalarTerm, result: ScalarTerm
    ) -> ScalarTerm:
        """`power` where `x` is the finished extremum."""

        def at(value: ScalarTerm) -> ScalarTerm:
            def change(term: ScalarTerm) -> ScalarTerm:
                if unwidened(term) is x:
                    is_same = term.type == value.type
                    return value if is_same else convert(convert(value, self.wide), term.type)
                return _with_operands(term, *map(change, term.operands))

            return change(exponent)

        def cancels(term: ScalarTerm) -> bool:
            if term.op == "arith.subf":
                return unwidened(term.operands[0]) is unwidened(term.operands[1])
            factors = factors_of(term) or term.operands[: term.op in (*CASTS, "arith.divf")]
            return any(map(cancels, factors))

        if cancels(plain := at(result)):
            # It is 1, or NaN as in the program if the extremum is not finite.
            return combine("addf", number(1, plain.type), plain)
        return _with_operands(power, at(clamp_finite(result)))

    def _slope(self, term: ScalarTerm, x: ScalarTerm, along: Atom, power: ScalarTerm) -> ScalarTerm:
        """How `term` changes when `x` changes by `difference`."""
        if term is x:
            return difference(self.wide)
        varying = [at for at, each in enumerate(term.operands) if along in axes_in(each)]
        if len(varying) == 1:
            at, rest = varying[0], term.operands[1 - varying[0] :][:1]
            inner = self._slope(term.operands[at], x, along, power)
            if term.op in (*CASTS, "arith.addf") or (term.op, at) in _ADDENDS:
                return inner
            if term.op in ("arith.negf", "arith.subf"):
                return apply("arith.negf", self.wide, inner)
            is_product = term.op in ("arith.mulf", "math.fma") or (term.op, at) == ("arith.divf", 0)
            if is_product and not self._depends(rest[0]):
                how = "divf" if term.op == "arith.divf" else "mulf"
                return combine(how, inner, convert(rest[0], self.wide))
        raise InseparableError(f"its exponent is not affine in what `{self._name}` bounds", power)


_ADDENDS = ("arith.subf", 0), ("math.fma", 2)


def _with_operands(term: ScalarTerm, *operands: ScalarTerm) -> ScalarTerm:
    return ScalarTerm(term.op, term.type, operands, term.detail)
