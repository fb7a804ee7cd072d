"""Finds from a formula where it is masked: where it is so low that its exponential is 0."""

import math
from collections.abc import Callable
from typing import NamedTuple

from tirbridge.analysis.expr import Atom, Expr, lift, maximum, minimum
from tirbridge.analysis.terms import ScalarTerm, as_expr, read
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
from tirbridge.schedule.formula_blocks import apply, axes_in, reads_in

# A constant above this is a score, not a mask.
_HIGHEST_FILL = -1000.0
# The sign of left less right where each signed ordering holds, and whether it is strict.
_ORDERINGS = {
    f"predicate = {at} : i64": each for at, each in enumerate([(-1, 1), (-1, 0), (1, 1), (1, 0)], 2)
}
# No axis is this long.
_FAR = 1 << 48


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


def _as_index(term: ScalarTerm, along: Atom) -> Expr | None:
    if term.type == "index":
        return as_expr(term)
    if term.op == "arith.index_cast" and term.type == "i64":
        return _as_index(term.operands[0], along)
    if term.op == "arith.constant":
        return lift(int(term.detail.split()[2]))
    source = term.operands[0] if term.op == "arith.extsi" else term
    if along in axes_in(term) or source.type == "i1":
        return None
    value = as_expr(apply("arith.index_cast", "index", term))
    # Data near the end of its range would make a bound wrap.
    return value if source.type != "i64" else minimum(maximum(value, lift(-_FAR)), lift(_FAR))


def list_inequalities(test: ScalarTerm, along: Atom, holds: bool = True) -> list[Expr | None]:
    """Expressions that are not negative where `test` has the value `holds`.

    A part that cannot be said so gives None.
    """
    first, *rest = test.operands or [test]
    if test.op == "arith.xori" and number_in(rest[0]):
        return list_inequalities(first, along, not holds)
    if test.op == ("arith.andi" if holds else "arith.ori"):
        return [each for part in test.operands for each in list_inequalities(part, along, holds)]
    if test.op in SELECTS and number_in(rest[holds]) == (not holds):
        # The second operand of a lazy `and` or `or` may load only where the first allows it.
        is_safe = test.op != "if" or not reads_in(rest[not holds])
        second = list_inequalities(rest[not holds], along, holds) if is_safe else [None]
        return [*list_inequalities(first, along, holds), *second]
    if test.op != "arith.cmpi" or test.detail not in _ORDERINGS:
        return [None]
    left, right = (_as_index(each, along) for each in test.operands)
    if left is None or right is None:
        return [None]
    sign, is_strict = _ORDERINGS[test.detail]
    excess = (left - right) * sign - is_strict
    return [excess if holds else -excess - 1]
