"""Turns expressions and conditions back into ops, at the current insertion point."""

from collections.abc import Iterable, Sequence
from functools import reduce

from mlir import ir

from tirbridge.analysis.accesses import Analysis, UndecidedError, home_of
from tirbridge.analysis.expr import (
    TRUE,
    Atom,
    Condition,
    Expr,
    any_of,
    lift,
    lower_bound,
    maximum,
    minimum,
    within,
)
from tirbridge.analysis.reader import is_flag
from tirbridge.analysis.solver import is_possible
from tirbridge.dialects import tir
from tirbridge.ir.structure import ancestors, body_of, contains, is_buffer, owner_of

_BINARY = {
    "div": "tir.floordiv",
    "mod": "tir.floormod",
    "mul": "arith.muli",
    "min": "arith.minsi",
    "max": "arith.maxsi",
}
_PREDICATES = {"eq": 0, "slt": 2, "sle": 3}


def create(name: str, result: ir.Type, *operands: ir.Value, **attributes: ir.Attribute) -> ir.Value:
    return ir.Operation.create(name, [result], list(operands), attributes).result


def combine(name: str, left: ir.Value, right: ir.Value) -> ir.Value:
    return create(name, left.type, left, right)


def constant(number: int | float, element: ir.Type) -> ir.Value:
    if isinstance(element, ir.FloatType):
        return create("arith.constant", element, value=ir.FloatAttr.get(element, float(number)))
    return create("arith.constant", element, value=ir.IntegerAttr.get(element, int(number)))


def cast(value: ir.Value, integer: ir.Type) -> ir.Value:
    """Between `index` and an integer type."""
    if value.type == integer:
        return value
    return create("arith.index_castui" if is_flag(value) else "arith.index_cast", integer, value)


def load(buffer: ir.Value, indices: Iterable[ir.Value]) -> ir.Value:
    return create("memref.load", buffer.type.element_type, buffer, *indices)


def store(value: ir.Value, buffer: ir.Value, indices: Iterable[ir.Value]) -> ir.OpView:
    return ir.Operation.create("memref.store", [], [value, buffer, *indices]).opview


def variable(value: ir.Value) -> Expr:
    """An expression that stands for a new loop variable or iterator."""
    return Atom("loop", key=value, source=value).expr


def index(expr: Expr | int) -> ir.Value:
    expr, total = lift(expr), None
    terms = sorted(expr.terms.items(), key=lambda term: term[1] < 0)
    rest = expr.constant
    if not terms or terms[0][1] < 0:
        total, rest = constant(rest, ir.IndexType.get()), 0
    for atom, factor in terms:
        term = _atom(atom)
        if abs(factor) != 1:
            term = combine("arith.muli", term, index(abs(factor)))
        total = term if total is None else _add(total, term, factor)
    return _add(total, index(abs(rest)), rest) if rest else total


def span(start: Expr, extent: Expr) -> tuple[ir.Value, ir.Value]:
    """The bounds of a loop, which then print as its start and its stop."""
    first = index(start)
    if start.number != 0 and extent.terms:
        return first, combine("arith.subi", index(start + extent), first)
    return first, index(extent)


def _add(left: ir.Value, right: ir.Value, sign: int) -> ir.Value:
    return combine("arith.addi" if sign > 0 else "arith.subi", left, right)


def _atom(atom: Atom) -> ir.Value:
    integer = ir.IndexType.get()
    if atom.kind in _BINARY:
        return combine(_BINARY[atom.kind], *map(index, atom.operands))
    if atom.kind == "select":
        test, then, otherwise = atom.operands
        return create("arith.select", integer, condition(test), index(then), index(otherwise))
    if atom.kind == "axis":
        return index(atom.source)
    if atom.kind == "load":
        return cast(load(atom.key, map(index, _safe_indices(atom))), integer)
    if atom.kind == "size":
        return _size(*atom.key)  # type: ignore[misc]
    if not isinstance(atom.source, ir.Value):
        raise UndecidedError("the region depends on what the analysis cannot name")
    if is_buffer(atom.source):
        return create("memref.dim", integer, atom.source, index(atom.key[1]))  # type: ignore[index]
    return cast(atom.source, integer)


def _safe_indices(atom: Atom) -> Sequence[Expr]:
    """Those of a load, kept inside its buffer if it leaves behind a test that may have done that.

    Where the test fails, what is loaded decides nothing.
    """
    original = owner_of(atom.source)
    here = ir.InsertionPoint.current.block.owner.opview
    analysis = Analysis(list(ancestors(original))[-1])
    site, kept = analysis.site_of(original), []
    for body, test in zip(site.bodies, site.conditions):
        op = body.owner.opview
        extents = [each.extent for each in analysis.ranges(op)] if op in site.loops else [None]
        always_runs = all(extent is not None and lower_bound(extent) >= 1 for extent in extents)
        if test == TRUE or always_runs or contains(op, here):
            kept.append(test)
    shape = analysis.reader.shape(atom.key)
    indices = map(analysis.reader.expr, original.indices)
    outside = any_of(~within(each, 0, size) for each, size in zip(indices, shape))
    if len(kept) == len(site.conditions) or not is_possible([*kept, outside], analysis.facts):
        return atom.operands
    return [minimum(maximum(each, lift(0)), size - 1) for each, size in zip(atom.operands, shape)]


def _size(buffer: ir.Value, axis: int) -> ir.Value:
    """The named size at the top of the function if there is one, so that it prints by name."""
    for op in body_of(owner_of(buffer)).operations:
        if op.regions:
            break
        if op.operation.name == "memref.dim" and op.operands[0] == buffer:
            position = owner_of(op.operands[1]).attributes
            is_above = home_of(op.result) != ir.InsertionPoint.current.block or _precedes(op)
            if "value" in position and position["value"].value == axis and is_above:
                return op.result
    return create("memref.dim", ir.IndexType.get(), buffer, index(axis))


def _precedes(op: ir.OpView) -> bool:
    following = ir.InsertionPoint.current.ref_operation
    return following is None or bool(op.operation.is_before_in_block(following))


def condition(test: Condition) -> ir.Value:
    flag = ir.IntegerType.get_signless(1)
    if test.kind in ("all", "any"):
        if not test.parts:
            return constant(test == TRUE, flag)
        name = "arith.andi" if test.kind == "all" else "arith.ori"
        return reduce(lambda a, b: combine(name, a, b), map(condition, test.parts))

    # Positive terms on both sides, as people write it.
    left = Expr({atom: -k for atom, k in test.expr.terms.items() if k < 0})
    right, name = test.expr + left, "eq"
    if test.kind == "ge":
        right, name = (right + 1, "slt") if left.terms else (right, "sle")
    if not left.terms:
        left, right = lift(-right.constant), right - right.constant
        if name == "eq":
            left, right = right, left
    which = tir.to_attribute(_PREDICATES[name])
    return create("arith.cmpi", flag, index(left), index(right), predicate=which)


def predicate(test: Condition) -> ir.Value | None:
    return None if test == TRUE else condition(test)
