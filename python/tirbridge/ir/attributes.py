"""Reads what upstream's ops keep in attributes: mixed lists, groups of axes, and affine sets."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from mlir import ir
from mlir.dialects import arith

from tirbridge.dialects import tir

T = TypeVar("T")

_AFFINE = {
    ir.AffineAddExpr: "arith.addi",
    ir.AffineMulExpr: "arith.muli",
    ir.AffineFloorDivExpr: "tir.floordiv",
    ir.AffineCeilDivExpr: "arith.ceildivsi",
    ir.AffineModExpr: "tir.floormod",
}


def fill_in(static: Sequence[int], dynamic: Iterator[T]) -> list[int | T]:
    """MLIR keeps the constants of a list in an attribute, and the rest in operands."""
    marker = ir.ShapedType.get_dynamic_size()
    return [next(dynamic) if number == marker else number for number in static]


def window_of(op: ir.OpView) -> list[list[int]]:
    """The static offsets, sizes and strides of a subview or a `reinterpret_cast`."""
    return [list(op.attributes[f"static_{key}"]) for key in ("offsets", "sizes", "strides")]


def kept_axes(subview: ir.OpView) -> list[int]:
    """A subview may drop axes of size 1."""
    shape = subview.result.type.shape
    kept: list[int] = []
    for axis, size in enumerate(window_of(subview)[1]):
        if len(kept) < len(shape) and size == shape[len(kept)]:
            kept.append(axis)
    return kept


def groups_of(op: ir.OpView) -> list[list[int]]:
    """The axes that a `collapse_shape` joins, or that an `expand_shape` makes of each."""
    return [[axis.value for axis in group] for group in op.attributes["reassociation"]]


def axes_of(permutation: ir.Attribute) -> list[int | None]:
    """The dimension that each result of a map is. None stands for a constant, which broadcasts."""
    results = permutation.value.results
    return [each.position if isinstance(each, ir.AffineDimExpr) else None for each in results]


def read_affine_map(
    affine_map: ir.AffineMap,
    constant: Callable[[int], T],
    operand: Callable[[int], T],
    combine: Callable[[str, T, T], T],
) -> list[T]:
    """Its results. Operands count the dimensions and then the symbols, and operators name ops."""

    def read(expr: ir.AffineExpr) -> T:
        if isinstance(expr, ir.AffineConstantExpr):
            return constant(expr.value)
        if type(expr) in _AFFINE:
            return combine(_AFFINE[type(expr)], read(expr.lhs), read(expr.rhs))
        return operand(expr.position + affine_map.n_dims * isinstance(expr, ir.AffineSymbolExpr))

    return list(map(read, affine_map.results))


def constraints_of(branch: ir.OpView) -> tuple[ir.AffineMap, list[bool]]:
    """The expressions of an `affine.if`, and whether each must be 0 rather than at least 0."""
    parts = tir.parameters_of(branch.attributes["condition"])
    return parts["map"].value, parts["equalities"]


def case_of(attribute: ir.Attribute) -> str:
    """The `x` of `#gpu<dim x>`, or the `add` of `#vector.kind<add>`, which only the text shows."""
    return str(attribute).replace("<", " ").rstrip(">").split()[-1]


def update_of(atomic: ir.OpView) -> str | None:
    """The op of `arith` that a `memref.atomic_rmw` applies, such as `maxsi`. None if it assigns."""
    kind = str(arith.AtomicRMWKind(atomic.attributes["kind"].value))
    return None if kind == "assign" else kind + "i" * kind.endswith(("s", "u"))


def segments_of(op: ir.OpView) -> list[list[ir.Value]]:
    """The operands of `op`, in the groups that it declares."""
    operands = iter(op.operands)
    return [[next(operands) for _ in range(size)] for size in op.attributes["operandSegmentSizes"]]
