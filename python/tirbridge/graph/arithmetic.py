"""Folds integer arithmetic on loop variables and sizes into index expressions."""

from collections.abc import Callable, Iterable, Iterator
from typing import cast

from mlir import ir

from tirbridge.analysis.expr import ZERO, Expr, lift
from tirbridge.analysis.polynomials import multiplied_out
from tirbridge.analysis.terms import ONE, ScalarTerm, index
from tirbridge.graph import sizes
from tirbridge.ir.attributes import read_affine_map

_ARITHMETIC: dict[str, Callable[[Expr, Expr], Expr]] = {
    "arith.addi": Expr.__add__,
    "arith.subi": Expr.__sub__,
    "arith.muli": lambda left, right: multiplied_out(left * right),
    "arith.minsi": sizes.smaller,
    "arith.maxsi": sizes.larger,
    "arith.floordivsi": sizes.quotient,
    "arith.ceildivsi": lambda left, right: -sizes.quotient(-left, right),
    "tir.floordiv": sizes.quotient,
    "tir.floormod": sizes.remainder,
}
# What each op is where neither operand is negative.
_IF_NATURAL = {
    **dict.fromkeys(["arith.divsi", "arith.divui"], "tir.floordiv"),
    **dict.fromkeys(["arith.remsi", "arith.remui"], "tir.floormod"),
    "arith.ceildivui": "arith.ceildivsi",
    "arith.minui": "arith.minsi",
    "arith.maxui": "arith.maxsi",
}
# Booleans that depend only on sizes are the sizes 0 and 1.
_LOGIC: dict[str, Callable[[Expr, Expr], Expr]] = {
    "arith.andi": sizes.smaller,
    "arith.ori": sizes.larger,
    "arith.xori": lambda left, right: left + right - left * right * 2,
}
# Of the difference between the operands, in the order of arith's predicates.
_COMPARISONS: list[Callable[[Expr], Expr]] = [
    lambda by: sizes.smaller(sizes.flag(by), sizes.flag(-by)),
    lambda by: sizes.larger(sizes.flag(by - 1), sizes.flag(-by - 1)),
    lambda by: sizes.flag(-by - 1),
    lambda by: sizes.flag(-by),
    lambda by: sizes.flag(by - 1),
    sizes.flag,
]
EQUAL, _LESS, _AT_LEAST = 0, 2, 5
SIZE_TYPES = "index", "i64"
_MOST_ATOMS = 40
# With factors below this, a sum of loop variables does not wrap.
_GREATEST_FACTOR = 1 << 24


def evaluate_map(affine_map: ir.AffineMap, operands: list[Expr]) -> list[Expr]:
    return read_affine_map(
        affine_map, lift, operands.__getitem__, lambda name, a, b: _ARITHMETIC[name](a, b)
    )


def comparison(predicate: int, left: Expr, right: Expr) -> ScalarTerm:
    return ScalarTerm(
        "arith.cmpi", "i1", (index(left), index(right)), f"predicate = {predicate} : i64"
    )


def inside_tests(*dimensions: Iterable[Expr]) -> Iterator[ScalarTerm]:
    """For the indices, the sizes and the two margins of a padding: that an element is not in it."""
    for at, size, before, after in zip(*dimensions):
        if not sizes.is_natural(-before):
            yield comparison(_AT_LEAST, at, before)
        if not sizes.is_natural(-after):
            yield comparison(_LESS, at, before + size)


def wrapped(number: int) -> int:
    return (number + 2**63) % 2**64 - 2**63


def _compare(predicate: int, left: Expr, right: Expr) -> Expr | None:
    if predicate >= len(_COMPARISONS) and sizes.is_natural(left) and sizes.is_natural(right):
        predicate -= 4
    return _COMPARISONS[predicate](left - right) if predicate < len(_COMPARISONS) else None


def _choose(test: Expr, then: Expr, otherwise: Expr) -> Expr:
    for pick, by in ((sizes.larger, then - otherwise), (sizes.smaller, otherwise - then)):
        if test in (sizes.flag(by), sizes.flag(by - 1)):
            return pick(then, otherwise)
    return multiplied_out(otherwise + (then - otherwise) * test)


def _is_small(expr: Expr) -> bool:
    is_plain = all(atom.kind in ("axis", "size") for atom in expr.terms)
    return is_plain and max(map(abs, [expr.constant, *expr.terms.values()])) < _GREATEST_FACTOR


def _evaluate(term: ScalarTerm, exprs: list[Expr], is_size: bool) -> Expr | None:
    name, source = term.op, term.operands[0].type
    if name == "arith.index_cast" and source in SIZE_TYPES and term.type in SIZE_TYPES:
        return exprs[0]
    if name == "arith.cmpi" and source in SIZE_TYPES:
        found = _compare(int(term.detail.split()[2]), *exprs)
        return found if is_size or (found in (ZERO, ONE) and all(map(_is_small, exprs))) else None
    if name in _IF_NATURAL and all(map(sizes.is_natural, exprs)):
        name = _IF_NATURAL[name]
    if name in _ARITHMETIC and term.type in SIZE_TYPES:
        value = _ARITHMETIC[name](*exprs)
        return value if is_size or term.type == "index" or _is_small(value) else None
    if not is_size:
        return None
    if name in _LOGIC and term.type == "i1":
        return _LOGIC[name](*exprs)
    if name == "arith.extui" and (source, term.type) == ("i1", "i64"):
        return exprs[0]
    return _choose(*exprs) if name == "arith.select" else None


def fold(term: ScalarTerm, is_outside: bool = False) -> ScalarTerm:
    """Outside a structured op, tests on sizes and choices between them become sizes too."""
    known = [cast(Expr, each.detail) if each.op == "index" else None for each in term.operands]
    if term.op in ("arith.select", "if") and known[0] in (ZERO, ONE):
        return term.operands[1 if known[0] == ONE else 2]
    if term.op == "checked" and known[0] == ONE:
        return term.operands[1]
    if term.op == "arith.andi" and term.type == "i1" and ONE in known:
        return term.operands[known[0] == ONE]
    if not known or None in known:
        return term
    exprs = cast(list[Expr], known)
    value = _evaluate(term, exprs, is_outside and all(map(sizes.is_size, exprs)))
    if value is None or len(value.atoms) > _MOST_ATOMS:
        return term
    return index(Expr(value.terms, wrapped(value.constant)), term.type)
