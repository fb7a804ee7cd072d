"""The symbolic sizes of a `ModelProgram`, as text and in bytes."""

import math
from collections.abc import Sequence

from tirbridge.runtime.calls import Size
from tirbridge.runtime.programs import ModelBuffer

_INFIX = {"add": ("+", 1), "mul": ("*", 2), "div": ("//", 2), "mod": ("%", 2)}


def spell_size(size: Size, binding: int = 0) -> str:
    """As Python, in parentheses if its operator binds less tightly than `binding`."""
    if not isinstance(size, list):
        return str(size)
    name, left, right = size
    if name not in _INFIX:
        return f"{name}({spell_size(left)}, {spell_size(right)})"
    sign, own = _INFIX[name]
    if name == "add" and isinstance(right, int) and right < 0:
        sign, right = "-", -right
    text = f"{spell_size(left, own)} {sign} {spell_size(right, own + 1)}"
    return f"({text})" if own < binding else text


def spell_shape(shape: Sequence[Size]) -> str:
    return f"({', '.join(map(spell_size, shape))}{',' * (len(shape) == 1)})"


def bytes_in(buffer: ModelBuffer) -> Size:
    width = int(buffer.dtype.lstrip("bfloatuin") or 8) // 8
    total: Size = math.prod((each for each in buffer.shape if isinstance(each, int)), start=width)
    for size in (each for each in buffer.shape if not isinstance(each, int)):
        total = ["mul", total, size]
    return total
