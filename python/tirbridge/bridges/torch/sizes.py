"""Sizes, which are ints or the sympy expressions of torch's symbolic shapes.

`a == b` says whether two sizes are the same expression, so it never specializes a symbol.
"""

from collections.abc import Sequence
from typing import Any

import sympy
import torch
from torch.utils._sympy.functions import FloorDiv, Max, Min

Size = Any
Shape = Sequence[Size]
SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)


def plain(value: Any) -> Any:
    """A Python number where the value is known, and otherwise a sympy expression."""
    if type(value) is int:
        return value
    if isinstance(value, SYMBOLIC):
        value = value.node.expr
    if isinstance(value, sympy.logic.boolalg.BooleanAtom):
        return bool(value)
    if isinstance(value, sympy.Number):
        return int(value) if value.is_Integer else float(value)
    return value


def is_static(*sizes: Size) -> bool:
    return all(isinstance(plain(size), int) for size in sizes)


def floor_div(a: Size, b: Size) -> Size:
    return a // b if is_static(a, b) else plain(FloorDiv(a, b))


def ceil_div(a: Size, b: Size) -> Size:
    return floor_div(a + b - 1, b)


def smaller(a: Size, b: Size) -> Size:
    return min(a, b) if is_static(a, b) else plain(Min(a, b))


def larger(a: Size, b: Size) -> Size:
    return max(a, b) if is_static(a, b) else plain(Max(a, b))


def is_known(condition: Any) -> bool:
    """Whether a comparison of sizes holds for all values of their symbols."""
    return plain(condition) is True


def broadcast(*shapes: Shape) -> tuple[Size, ...]:
    rank = max(map(len, shapes), default=0)
    padded = [(1,) * (rank - len(shape)) + tuple(shape) for shape in shapes]
    return tuple(next((size for size in sizes if size != 1), 1) for sizes in zip(*padded))
