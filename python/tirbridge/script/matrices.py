"""Tiles of shared memory, and the instructions of tensor cores that take them."""

from collections.abc import Callable
from typing import Any

from tirbridge.ir.dtypes import PTX_TYPES
from tirbridge.script.diagnostics import fail
from tirbridge.script.expressions import Value, describe, literal_of, read_operand


def _transposition(transposed: object) -> dict[str, Any]:
    if not isinstance(flag := literal_of(transposed), bool):
        fail(f"`transposed` is True or False, but got {describe(flag)}")
    return {"transposed": True} if flag else {}


def _read_part(value: object) -> Value:
    part = read_operand(value)
    if not (isinstance(part, Value) and part.lanes):
        fail(f"expected a vector or a T.tile, but got {describe(part)}")
    return part


def tile(first: object, shape: object, transposed: object = False) -> Value:
    """Only its op has the shape. To the script it is a vector as long as its rows."""
    load = read_operand(first)
    if not (isinstance(load, Value) and load.op == "memref.load"):
        fail("T.tile takes the element of a buffer at which it starts, as in S[i, j]")
    given = shape if isinstance(shape, tuple | list) else [shape]
    sizes: list[Any] = list(map(literal_of, given))
    if len(sizes) not in (1, 2) or not all(type(n) is int and 0 < n <= 1024 for n in sizes):
        fail("the shape of a tile is one or two constants from 1 to 1024")
    attributes = {"shape": sizes, **_transposition(transposed)}
    return Value(load.dtype, "tir.tile", load.operands, attributes, loads=True, lanes=sizes[-1])


def load_matrix(row: object, count: object = 4, transposed: object = False) -> Value:
    given, matrices = _read_part(row), literal_of(count)
    if not isinstance(matrices, int) or matrices not in (1, 2, 4):
        fail(f"T.load_matrix loads 1, 2 or 4 matrices, not {describe(matrices)}")
    attributes = _transposition(transposed)
    # Like a load, it runs only where the script says: a whole warp must run it together.
    return Value(
        given.dtype, "tir.load_matrix", (given,), attributes, loads=True, lanes=2 * matrices
    )


def mma(a: object, b: object, c: object) -> Value:
    *factors, sums = operands = tuple(map(_read_part, (a, b, c)))
    for each in (each for each in factors if each.dtype not in PTX_TYPES):
        fail(f"tensor cores do not multiply {each.dtype}")
    types = {f"{name}_type": PTX_TYPES[each.dtype] for name, each in zip("ab", factors)}
    return Value(sums.dtype, "tir.mma", operands, types, loads=True, lanes=sums.lanes)


MATRIX_FUNCTIONS: dict[str, Callable[..., Any]] = {
    each.__name__: each for each in (tile, load_matrix, mma)
}
