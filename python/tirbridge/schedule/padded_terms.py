"""Formulas that are safe to evaluate past the end of an axis."""

from collections.abc import Callable

from tirbridge.analysis.expr import Atom, Expr
from tirbridge.analysis.terms import Element, ScalarTerm, index
from tirbridge.schedule.float_terms import number
from tirbridge.schedule.formula_blocks import apply, axes_in, reads_in

Roomy = Callable[[Element], bool]
"""Whether an element exists past the end too."""


def is_below(left: Expr, right: Expr) -> ScalarTerm:
    return apply("arith.cmpi", "i1", index(left), index(right), predicate="2 : i64")


def guard_reads(
    term: ScalarTerm, along: Atom, is_inside: ScalarTerm, has_room: Roomy
) -> ScalarTerm:
    """Past the end, a read of an element that does not exist gives 0."""
    known: dict[ScalarTerm, ScalarTerm] = {}

    def guard(term: ScalarTerm) -> ScalarTerm:
        if term not in known:
            known[term] = ScalarTerm(
                term.op, term.type, tuple(map(guard, term.operands)), term.detail
            )
            is_safe = (
                has_room(term.detail)
                if term.op == "read"
                else term.op != "index" or not reads_in(term)
            )
            if not is_safe and along in axes_in(term):
                known[term] = apply("if", term.type, is_inside, term, number(0, term.type))
        return known[term]

    return guard(term)


def or_else(
    term: ScalarTerm, fill: float, along: Atom, is_inside: ScalarTerm, has_room: Roomy
) -> ScalarTerm:
    """`term`, or `fill` past the end."""
    op = "arith.select" if guard_reads(term, along, is_inside, has_room) is term else "if"
    return apply(op, term.type, is_inside, term, number(fill, term.type))
