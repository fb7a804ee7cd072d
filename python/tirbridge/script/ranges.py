"""The values that an integer expression can have, which tell how few bits can compute it."""

import operator
from collections.abc import Callable

from tirbridge.ir.dtypes import range_of
from tirbridge.script.expressions import Value

DEEPEST = 40
"""An expression is followed no further down, since a long sum would overflow Python's stack."""
EXTENSIONS = ("arith.extsi", "arith.extui", "arith.index_cast", "arith.index_castui")
CHOICES = ("arith.select", "scf.if")

# Each of these has its extremes where its operands have theirs.
_MONOTONIC: dict[str, Callable[[int, int], int]] = {
    "arith.addi": operator.add,
    "arith.subi": operator.sub,
    "arith.muli": operator.mul,
    "arith.minsi": min,
    "arith.maxsi": max,
}


def hull(*parts: range) -> range:
    return range(min(part.start for part in parts), max(part.stop for part in parts))


def holds(dtype: str, values: range) -> bool:
    whole = range_of(dtype)
    return whole.start <= values.start and values.stop <= whole.stop


def find_range(value: Value | int, depth: int = DEEPEST) -> range:
    if isinstance(value, int):
        return range(value, value + 1)
    if value.span is None:
        found = _follow(value, depth - 1) if depth else None
        value.span = found if found and holds(value.dtype, found) else range_of(value.dtype)
    return value.span


def _follow(value: Value, depth: int) -> range | None:
    """The range if nothing wraps."""
    op, operands = value.op, value.operands
    if value.domain:
        low, extent = (find_range(part, depth) for part in value.domain)
        return range(low.start, low.stop + extent.stop - 2)
    if isinstance(number := value.attributes.get("value"), int):
        return find_range(number)
    if op in CHOICES:
        return hull(*(find_range(side, depth) for side in operands[1:]))
    if op in (*EXTENSIONS, "vector.broadcast"):
        source = find_range(operands[0], depth)
        is_unsigned = operands[0].dtype[0] in "ub"
        return source if op.startswith("vector.") or op.endswith("ui") == is_unsigned else None
    known = (*_MONOTONIC, "arith.andi", "arith.shrsi", "tir.floordiv", "tir.floormod")
    if op not in known or value.dtype not in ("index", "int32", "int64") or value.attributes:
        return None
    a, b = (find_range(operand, depth) for operand in operands)
    if op == "arith.andi":
        return range(min(stops)) if (stops := [x.stop for x in (a, b) if x.start >= 0]) else None
    if op in _MONOTONIC:
        ends = (_MONOTONIC[op](x, y) for x in (a[0], a[-1]) for y in (b[0], b[-1]))
        return hull(*map(find_range, ends))
    if op == "tir.floormod":
        return hull(range(1), b)
    return hull(range(-(a.start < 0), 1), a) if op == "arith.shrsi" or b.start >= 0 else None
