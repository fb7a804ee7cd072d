"""Constants, casts and comparisons of the floats in a block's formula."""

import math

from mlir import ir

from tirbridge.analysis.terms import ScalarTerm
from tirbridge.schedule.formula_blocks import apply

HIGHEST = {
    "f16": 65504.0,
    "bf16": (2 - 2**-7) * 2.0**127,
    "f32": (2 - 2**-23) * 2.0**127,
    "f64": (2 - 2**-52) * 2.0**1023,
}
SELECTS = "arith.select", "if"
CASTS = "arith.extf", "arith.truncf"
_RELATIONS = {"==": 1, ">": 2, "not <=": 9, "!=": 13}


def number(value: float, kind: str) -> ScalarTerm:
    if kind == "i1":
        return apply("arith.constant", kind, value=str(bool(value)).lower())
    if kind[0] == "i":
        return apply("arith.constant", kind, value=f"{int(value)} : {kind}")
    return apply("arith.constant", kind, value=ir.FloatAttr.get(ir.Type.parse(kind), float(value)))


def number_in(term: ScalarTerm) -> float | None:
    if term.op == "arith.extf":
        return number_in(term.operands[0])
    if term.op != "arith.constant":
        return None
    return float(ir.Attribute.parse(f"{{{term.detail}}}")["value"].value)


def combine(op: str, left: ScalarTerm, right: ScalarTerm) -> ScalarTerm:
    return apply(f"arith.{op}", left.type, left, right)


def compare(left: ScalarTerm, relation: str, right: float) -> ScalarTerm:
    which = f"{_RELATIONS[relation]} : i64"
    return apply("arith.cmpf", "i1", left, number(right, left.type), predicate=which)


def widest(*kinds: str) -> str:
    """The type to compute in."""
    return "f64" if "f64" in kinds else "f32"


def convert(term: ScalarTerm, kind: str) -> ScalarTerm:
    """One of the two types is `f32` or `f64`."""
    if term.type == kind:
        return term
    is_wider = kind == widest(term.type, kind)
    return apply("arith.extf" if is_wider else "arith.truncf", kind, term)


def unwidened(term: ScalarTerm) -> ScalarTerm:
    return unwidened(term.operands[0]) if term.op == "arith.extf" else term


def clamp_finite(term: ScalarTerm) -> ScalarTerm:
    """A NaN stays."""
    low, high = (number(sign * HIGHEST[term.type], term.type) for sign in (-1, 1))
    return combine("maximumf", combine("minimumf", term, high), low)


def factors_of(term: ScalarTerm) -> tuple[ScalarTerm, ...] | None:
    """Of a product, which inlining may have written so that it fuses with no sum."""
    if term.op == "math.fma":
        addend = number_in(term.operands[2])
        return term.operands[:2] if addend == 0 and math.copysign(1, addend) < 0 else None
    return term.operands if term.op == "arith.mulf" else None
