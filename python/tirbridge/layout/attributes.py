"""Index maps as `#tir.index_map`."""

from mlir import ir

from tirbridge.analysis.expr import Expr, lift
from tirbridge.dialects import tir
from tirbridge.errors import LayoutError
from tirbridge.ir.attributes import read_affine_map
from tirbridge.ir.context import reported_as
from tirbridge.layout.algebra import division, position_of
from tirbridge.layout.index import OP_SYMBOLS, Index, check_size, combine
from tirbridge.layout.index_map import IndexMap, default_names
from tirbridge.layout.tracing import fresh_index


def to_attribute(index_map: IndexMap, context: ir.Context) -> ir.Attribute:
    check_size(index_map._outputs)
    with context, reported_as(LayoutError):
        affine = _to_affine(index_map)
        separators = index_map.axis_separators
        tail = f", separators = {separators}" if separators else ""
        return ir.Attribute.parse(f"#tir.index_map<{affine}{tail}>")


def _to_affine(index_map: IndexMap) -> ir.AffineMap:
    """MLIR takes multiples out of a quotient, but does not add them to the like terms outside.

    Symbolic extents are bounded term by term, so the map is rewritten until it reads back the same.
    """
    written = set()
    while index_map not in written:
        written.add(index_map)
        affine = ir.AffineMap.get(index_map.ndim, 0, [_write(each) for each in index_map._outputs])
        index_map = from_attribute(ir.AffineMapAttr.get(affine))
    return affine


def _write(expr: Expr) -> ir.AffineExpr:
    total = ir.AffineConstantExpr.get(0)
    for atom, factor in expr.terms.items():
        if found := division(atom):
            divide = ir.AffineExpr.get_floor_div if atom.kind == "div" else ir.AffineExpr.get_mod
            term = divide(_write(found[0]), found[1])
        else:
            term = ir.AffineDimExpr.get(position_of(atom))
        total = total + term * factor
    return total + expr.constant


def from_attribute(attribute: ir.Attribute) -> IndexMap:
    """The map of a `#tir.index_map` or an `affine_map`."""
    separators = []
    if not isinstance(attribute, ir.AffineMapAttr):
        if "separators" not in (parts := tir.parameters_of(attribute)):
            raise LayoutError(f"expected a #tir.index_map, but got {attribute!s:.60}")
        attribute, separators = parts["map"], parts["separators"]
    affine = attribute.value
    if affine.n_symbols:
        raise LayoutError("an index map has no symbols")
    inputs = [fresh_index(name) for name in default_names(affine.n_dims)]

    def read(name: str, left: Expr, right: Expr) -> Expr:
        if name == "arith.ceildivsi":
            return combine("//", left + right - 1, right)
        return combine(OP_SYMBOLS[name], left, right)

    outputs = read_affine_map(affine, lift, lambda at: inputs[at].expr, read)
    results: list[Index | str] = list(map(Index, outputs))
    for at in reversed(separators):
        results.insert(at, IndexMap.AXIS_SEPARATOR)
    return IndexMap(inputs, results)
