"""Finds from a formula where it is masked: where it is so low that its exponential is 0."""

import math
from collections.abc import Callable
from typing import NamedTuple

from tirbridge.analysis.expr import Atom, Expr
from tirbridge.analysis.terms import ScalarTerm, index, read
from tirbridge.schedule.float_terms import (
    CASTS,
    HIGHEST,
    SELECTS,
    combine,
    compare,
    factors_of,
    number,
    number_in,
)
from tirbridge.schedule.formula_blocks import apply, axes_in, reads_in, substitute

# A constant above this is a score, not a mask.
_HIGHEST_FILL = -1000.0
_ORDERINGS = {f"predicate = {number} : i64" for number in (2, 3, 4, 5)}


class Mask(NamedTuple):
    is_live: ScalarTerm
    fill: float
    """No value that is not live is greater."""


def _either(test: ScalarTerm, then: ScalarTerm, otherwise: ScalarTerm, op: str) -> ScalarTerm:
    sides = number_in(then), number_in(otherwise)
    if sides == (1, 0):
        return test
    if sides == (0, 1):
        return combine("xori", test, otherwise)
    return then if then is otherwise else apply(op, "i1", test, then, otherwise)


def _as_multiple(term: ScalarTerm) -> tuple[ScalarTerm, float]:
    """Another term and a constant whose product it is. The constant is 0 if there are none."""
    if factors := factors_of(term):
        inner, by = sorted(factors, key=lambda each: number_in(each) is not None)
        return inner, number_in(by) or 0
    if term.op == "arith.divf":
        return term.operands[0], 1 / (number_in(term.operands[1]) or math.inf)
    return (term.operands[0], 1) if term.op in CASTS else (term, 0)


def find_mask(term: ScalarTerm, along: Atom, is_known: Callable[[ScalarTerm], bool]) -> Mask | None:
    """`is_known` says whether a term can be computed before the rest of the formula."""

    def find(term: ScalarTerm) -> Mask | None:
        if (value := number_in(term)) is not None:
            return Mask(number(False, "i1"), value) if value <= _HIGHEST_FILL else None
        if term.op in SELECTS:
            test, *sides = term.operands
            masks = list(map(find, sides))
            if not any(masks) or not is_known(test):
                return None
            then, otherwise = (each.is_live if each else number(True, "i1") for each in masks)
            fill = max(each.fill for each in masks if each)
            return Mask(_either(test, then, otherwise, term.op), fill)
        if term.op in ("arith.addf", "arith.subf"):
            addends = term.operands[: 1 + (term.op == "arith.addf")]
            masks = [mask for each in addends if (mask := find_addend(each))]
            if len(masks) == 2:
                both = combine("andi", *(each.is_live for each in masks if each))
                return Mask(both, max(each.fill for each in masks if each))
            return masks[0] if masks else None
        inner, factor = _as_multiple(term)
        if 0 < factor < math.inf and (mask := find(inner)):
            # The rounding of a narrow type cannot raise it by as much.
            return mask._replace(fill=max(mask.fill * factor * 0.99, _floor(mask.fill, term.type)))
        return None

    def find_addend(term: ScalarTerm) -> Mask | None:
        """What is added to it is taken to be less than half of the greatest float."""
        lowest = -HIGHEST["f64" if term.type == "f64" else "bf16"] * 0.9
        mask = find(term)
        is_tensor = any(along in axes_in(read(each)) for each in reads_in(term))
        if mask is None and is_tensor and is_known(term):
            least = -math.inf if term.type == "f16" else lowest
            mask = Mask(compare(term, "not <=", least), least)
        return mask._replace(fill=mask.fill / 3) if mask and mask.fill <= lowest else None

    return find(term)


def _floor(fill: float, kind: str) -> float:
    """A finite fill stays finite."""
    return fill if fill == -math.inf else -HIGHEST.get(kind, 0.0)


def _is_affine(term: ScalarTerm, along: Atom) -> bool:
    if along not in axes_in(term):
        return True
    if term.op == "arith.index_cast" and term.type == "i64":
        return _is_affine(term.operands[0], along)
    inner = (atom for atom in term.detail.terms if atom != along) if term.op == "index" else None
    return inner is not None and all(along not in axes_in(index(atom.expr)) for atom in inner)


def may_hold(test: ScalarTerm, along: Atom, first: Expr, last: Expr) -> ScalarTerm | None:
    """A test that holds if `test` does anywhere in a range, and that looks only at its ends."""
    true = number(True, "i1")

    def bound(test: ScalarTerm, is_upper: bool) -> ScalarTerm | None:
        if along not in axes_in(test):
            return test
        if test.op == "arith.cmpi" and test.detail in _ORDERINGS:
            if not all(_is_affine(each, along) for each in test.operands):
                return None
            ends = (substitute(test, {along: end}) for end in (first, last))
            return combine("ori" if is_upper else "andi", *ends)
        if test.op == "arith.xori" and test.operands[1] is true:
            inner = bound(test.operands[0], not is_upper)
            return inner and combine("xori", inner, true)
        # The second operand of a lazy `and` or `or` may load only where the first allows it.
        if test.op == "arith.select" or (test.op == "if" and not reads_in(*test.operands[1:])):
            choice, then, otherwise = test.operands
            cases = (
                combine("andi", choice, then),
                combine("andi", combine("xori", choice, true), otherwise),
            )
            return bound(combine("ori", *cases), is_upper)
        if test.op not in ("arith.andi", "arith.ori"):
            return None
        left, right = (bound(each, is_upper) for each in test.operands)
        return left and right and apply(test.op, "i1", left, right)

    return bound(test, True)
