"""A picture of a small layout."""

import math
from collections.abc import Iterable, Sequence
from html import escape
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tirbridge.errors import LayoutError
from tirbridge.layout.algebra import spell_tuple

_MOST_PLACES = 4096
_PADDING = "."
# In pixels, for a monospace font of 12.
_LETTER, _ROW = 7.5, 22


def _labels(shape: Sequence[int]) -> list[str]:
    return [",".join(map(str, index)) for index in product(*map(range, shape))]


def number_elements(shape: Sequence[int], new_shape: Sequence[int]) -> NDArray[Any]:
    for each in (shape, new_shape):
        if math.prod(extent or 1 for extent in each) > _MOST_PLACES:
            raise LayoutError(
                f"a picture has at most {_MOST_PLACES:,} places, "
                f"which is too few for the shape {spell_tuple(each)}"
            )
    return np.arange(math.prod(shape)).reshape(shape)


class Picture:
    """The physical buffer in memory order, with each element's logical index in its place.

    The columns are the last axis, or all the axes after the last separator.
    """

    def __init__(
        self, function: str, shape: Sequence[int], placed: NDArray[Any], separators: Sequence[int]
    ) -> None:
        """`placed` has the number of the element in each place, and -1 on padding."""
        new_shape = placed.shape
        cut = max(separators, default=len(new_shape) - 1)
        self._rows, self._columns = _labels(new_shape[:cut]), _labels(new_shape[cut:])
        self._grid: list[list[int]] = placed.reshape(len(self._rows), len(self._columns)).tolist()
        self._elements = [label or "()" for label in _labels(shape)]
        padding = placed.size - len(self._elements)
        self._title = [
            function.removeprefix("lambda").strip().replace(":", " ->", 1),
            f"{spell_tuple(shape)} -> {spell_tuple(new_shape)}"
            + f", {padding} of {placed.size} places are padding" * bool(padding),
        ]
        self._width = max(map(len, [_PADDING, *self._elements, *self._columns]))
        self._margin = max(map(len, self._rows), default=0)

    def __repr__(self) -> str:
        def line(label: str, cells: Iterable[str]) -> str:
            return f"{label:>{self._margin}} |" + "".join(f" {c:>{self._width}}" for c in cells)

        rule = "-" * (self._margin + 1) + "+" + "-" * ((self._width + 1) * len(self._columns))
        rows = (
            line(label, (self._elements[at] if at >= 0 else _PADDING for at in row))
            for label, row in zip(self._rows, self._grid)
        )
        return "\n".join([*self._title, line("", self._columns), rule, *rows])

    def _repr_svg_(self) -> str:
        """Elements are coloured by their logical order, so that runs of neighbours show."""
        cell, left = (self._width + 2) * _LETTER, (self._margin + 2) * _LETTER
        top = (len(self._title) + 1) * _ROW
        width = max(left + cell * len(self._columns), max(map(len, self._title)) * _LETTER) + 8
        height = top + _ROW * len(self._rows) + 8

        def text(x: float, y: float, content: str, anchor: str = "middle") -> str:
            return f'<text x="{x:g}" y="{y + 15:g}" text-anchor="{anchor}">{escape(content)}</text>'

        parts = [f'<rect width="{width:g}" height="{height}" fill="white"/>']
        parts += [text(4, at * _ROW, line, "start") for at, line in enumerate(self._title)]
        for at, label in enumerate(self._columns):
            parts.append(text(left + (at + 0.5) * cell, top - _ROW, label))
        for down, (label, row) in enumerate(zip(self._rows, self._grid)):
            y = top + down * _ROW
            parts.append(text(left - _LETTER, y, label, "end"))
            for across, element in enumerate(row):
                x, hue = left + across * cell, 300 * element // max(len(self._elements), 1)
                kind = "element" if element >= 0 else "padding"
                fill = f"hsl({hue}, 70%, 85%)" if element >= 0 else "#bbb"
                parts.append(
                    f'<rect class="{kind}" x="{x:g}" y="{y}" width="{cell:g}" height="{_ROW}" '
                    f'fill="{fill}" stroke="white"/>'
                )
                if element >= 0:
                    parts.append(text(x + cell / 2, y, self._elements[element]))
        return (
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:g}" height="{height}" '
            f'font-family="monospace" font-size="12">{"".join(parts)}</svg>'
        )
