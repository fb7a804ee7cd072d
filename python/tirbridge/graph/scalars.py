"""Reads the scalar ops of a graph as terms."""

from collections.abc import Callable
from functools import reduce
from typing import cast

from mlir import ir

from tirbridge.analysis.expr import ZERO, Expr, lift
from tirbridge.analysis.polynomials import multiplied_out
from tirbridge.graph import sizes
from tirbridge.graph.terms import ONE, Tensor, Term, access, as_expr, index, read, zero
from tirbridge.ir.attributes import read_affine_map
from tirbridge.ir.structure import is_argument, name_of, owner_of


class NoFormulaError(Exception):
    """An op is more than a formula for each element."""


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
_SIZE_TYPES = "index", "i64"
_NO_FLAGS = "#arith.fastmath<none>", "#arith.overflow<none>"
_MOST_ATOMS = 40


def evaluate_map(affine_map: ir.AffineMap, operands: list[Expr]) -> list[Expr]:
    return read_affine_map(
        affine_map, lift, operands.__getitem__, lambda name, a, b: _ARITHMETIC[name](a, b)
    )


def read_element(tensor: Tensor, indices: list[Expr]) -> Term:
    """A tensor of no elements can be named only where nothing runs."""
    return zero(tensor.storage.type) if ZERO in tensor.shape else read(access(tensor, indices))


def _fold_indices(name: str, left: Expr, right: Expr) -> Expr | None:
    if name in _IF_NATURAL and sizes.is_natural(left) and sizes.is_natural(right):
        name = _IF_NATURAL[name]
    return _ARITHMETIC[name](left, right) if name in _ARITHMETIC else None


class ScalarReader:
    def __init__(self) -> None:
        self.terms: dict[ir.Value, Term] = {}
        self.tensors: dict[ir.Value, Tensor] = {}

    def read_block(self, block: ir.Block, arguments: list[Term], loops: list[Expr]) -> list[Term]:
        """What it yields. `loops` are the values of `linalg.index`."""
        self.terms.update(zip(block.arguments, arguments))
        *ops, last = block.operations
        checks = []
        for op in ops:
            if name_of(op) == "cf.assert":
                checks.append((self.terms[op.operands[0]], str(op.attributes["msg"])))
            else:
                self.terms.update(zip(op.results, self.read_op(op, loops)))
        values = [self.terms[each] for each in last.operands]
        if checks and not values:
            raise NoFormulaError
        for condition, message in reversed(checks):
            values = [Term("checked", each.type, (condition, each), message) for each in values]
        return values

    def read_op(self, op: ir.OpView, loops: list[Expr] | None = None) -> list[Term]:
        """`loops` is None outside a structured op."""
        name, operands = name_of(op), list(op.operands)
        if name == "linalg.index" and loops is not None:
            return [index(loops[op.attributes["dim"].value])]
        if name in ("tensor.extract", "tensor.dim") and operands[0] in self.tensors:
            tensor, at = self.tensors[operands[0]], [self.expr(each) for each in operands[1:]]
            if name == "tensor.extract":
                return [read_element(tensor, at)]
            if at[0].number in range(len(tensor.shape)):
                return [index(tensor.shape[at[0].constant])]
        if name == "scf.if" and len(op.results):
            then, otherwise = (self.read_block(r.blocks[0], [], loops or []) for r in op.regions)
            test = self.terms[operands[0]]
            return [Term("if", a.type, (test, a, b)) for a, b in zip(then, otherwise)]
        if name in ("affine.apply", "affine.min", "affine.max"):
            values = evaluate_map(op.attributes["map"].value, list(map(self.expr, operands)))
            return [index(reduce(sizes.larger if name == "affine.max" else sizes.smaller, values))]
        if not name.startswith(("arith.", "math.")) or len(op.results) != 1:
            raise NoFormulaError
        kind = str(op.results[0].type)
        if "<" in kind or not all(each in self.terms for each in operands):
            raise NoFormulaError
        terms = tuple(self.terms[each] for each in operands)
        folded = self._fold(op, name, kind, terms, is_outside=loops is None)
        if folded is not None and len(folded.atoms) <= _MOST_ATOMS:
            return [index(folded, kind)]
        texts = ((key, str(op.attributes[key])) for key in op.attributes if "." not in key)
        attributes = ", ".join(f"{key} = {text}" for key, text in texts if text not in _NO_FLAGS)
        return [Term(name, kind, terms, attributes)]

    def expr(self, value: ir.Value) -> Expr:
        return as_expr(self.terms[value])

    def _fold(
        self, op: ir.OpView, name: str, kind: str, terms: tuple[Term, ...], is_outside: bool
    ) -> Expr | None:
        """Arithmetic on indices, and outside structured ops any that is on sizes alone."""
        if name == "arith.constant":
            is_known = kind in _SIZE_TYPES or kind == "i1"
            return lift(int(op.attributes["value"].value)) if is_known else None
        if any(term.op != "index" for term in terms):
            return None
        exprs = [cast(Expr, term.detail) for term in terms]
        source = terms[0].type
        if name == "arith.index_cast" and source in _SIZE_TYPES and kind in _SIZE_TYPES:
            return exprs[0]
        is_size = is_outside and all(map(sizes.is_size, exprs))
        if len(exprs) == 2 and (kind == "index" or (is_size and kind == "i64")):
            return _fold_indices(name, *exprs)
        if not is_size:
            return None
        if name == "arith.extui" and source == "i1" and kind == "i64":
            return exprs[0]
        if name in _LOGIC and kind == "i1":
            return _LOGIC[name](*exprs)
        if name == "arith.cmpi" and source in _SIZE_TYPES:
            predicate = op.attributes["predicate"].value
            if predicate >= len(_COMPARISONS) and all(map(sizes.is_natural, exprs)):
                predicate -= 4
            is_signed = predicate < len(_COMPARISONS)
            return _COMPARISONS[predicate](exprs[0] - exprs[1]) if is_signed else None
        return self._choose(op, *exprs) if name == "arith.select" else None

    def _choose(self, select: ir.OpView, test: Expr, then: Expr, otherwise: Expr) -> Expr:
        if test in (ZERO, ONE):
            return then if test == ONE else otherwise
        predicate, sides = self.comparison(select.operands[0]) or (0, [])
        if predicate in range(2, 6) and set(sides) == {then, otherwise}:
            is_least = (predicate < 4) == (sides[0] == then)
            return (sizes.smaller if is_least else sizes.larger)(then, otherwise)
        return multiplied_out(otherwise + (then - otherwise) * test)

    def comparison(self, value: ir.Value) -> tuple[int, list[Expr]] | None:
        """The predicate and the operands, if `value` compares two sizes."""
        if is_argument(value) or name_of(op := owner_of(value)) != "arith.cmpi":
            return None
        terms = [self.terms[each] for each in op.operands]
        if not all(term.op == "index" and sizes.is_size(term.detail) for term in terms):
            return None
        return op.attributes["predicate"].value, [term.detail for term in terms]
