"""Reads the scalar ops of a graph as terms."""

from functools import reduce

from mlir import ir

from tirbridge.analysis.expr import ZERO, Expr, lift
from tirbridge.analysis.terms import (
    NoFormulaError,
    ScalarTerm,
    Tensor,
    access,
    as_expr,
    index,
    read,
    spell_attributes,
    zero,
)
from tirbridge.graph import sizes
from tirbridge.graph.arithmetic import SIZE_TYPES, evaluate_map, fold
from tirbridge.ir.structure import is_argument, name_of, owner_of


def read_element(tensor: Tensor, indices: list[Expr]) -> ScalarTerm:
    """A tensor of no elements can be named only where nothing runs."""
    return zero(tensor.storage.type) if ZERO in tensor.shape else read(access(tensor, indices))


class ScalarReader:
    def __init__(self) -> None:
        self.terms: dict[ir.Value, ScalarTerm] = {}
        self.tensors: dict[ir.Value, Tensor] = {}

    def read_block(
        self, block: ir.Block, arguments: list[ScalarTerm], loops: list[Expr]
    ) -> list[ScalarTerm]:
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
            values = [
                ScalarTerm("checked", each.type, (condition, each), message) for each in values
            ]
        return values

    def read_op(self, op: ir.OpView, loops: list[Expr] | None = None) -> list[ScalarTerm]:
        """`loops` is None outside a structured op."""
        name, operands = name_of(op), list(op.operands)
        if name == "linalg.index" and loops is not None:
            return [index(loops[op.attributes["dim"].value])]
        if name in ("tensor.extract", "tensor.dim") and operands[0] in self.tensors:
            tensor, at = self.tensors[operands[0]], [self.expr(each) for each in operands[1:]]
            if name == "tensor.extract":
                tensor.storage.is_gathered |= any(a.kind == "data" for i in at for a in i.atoms)
                return [read_element(tensor, at)]
            if at[0].number in range(len(tensor.shape)):
                return [index(tensor.shape[at[0].constant])]
        if name == "scf.if" and len(op.results):
            then, otherwise = (self.read_block(r.blocks[0], [], loops or []) for r in op.regions)
            test = self.terms[operands[0]]
            return [ScalarTerm("if", a.type, (test, a, b)) for a, b in zip(then, otherwise)]
        if name in ("affine.apply", "affine.min", "affine.max"):
            values = evaluate_map(op.attributes["map"].value, list(map(self.expr, operands)))
            return [index(reduce(sizes.larger if name == "affine.max" else sizes.smaller, values))]
        if not name.startswith(("arith.", "math.")) or len(op.results) != 1:
            raise NoFormulaError
        kind = str(op.results[0].type)
        if "<" in kind or not all(each in self.terms for each in operands):
            raise NoFormulaError
        if name == "arith.constant" and kind in (*SIZE_TYPES, "i1"):
            return [index(lift(int(op.attributes["value"].value)), kind)]
        terms = tuple(self.terms[each] for each in operands)
        return [fold(ScalarTerm(name, kind, terms, spell_attributes(op)), is_outside=loops is None)]

    def expr(self, value: ir.Value) -> Expr:
        return as_expr(self.terms[value])

    def comparison(self, value: ir.Value) -> tuple[int, list[Expr]] | None:
        """The predicate and the operands, if `value` compares two sizes."""
        if is_argument(value) or name_of(op := owner_of(value)) != "arith.cmpi":
            return None
        terms = [self.terms[each] for each in op.operands]
        if not all(term.op == "index" and sizes.is_size(term.detail) for term in terms):
            return None
        return op.attributes["predicate"].value, [term.detail for term in terms]
