"""The layouts that tensor cores need of their operands."""

from collections.abc import Callable
from typing import Any

from tirbridge.errors import LayoutError
from tirbridge.intrinsics.cuda import TILE, locate_in_fragment


def fragment_layout(operand: str, transposed: bool = False) -> Callable[..., tuple[Any, ...]]:
    """For `transform_layout`: the map that gives `warp` scratch the layout of `mma.sync`.

    `operand` is `"a"`, `"b"` or `"c"`, whose last two axes are (m, k), (n, k) and (m, n), or
    with `transposed` the reverse. They become two axes of tiles, the lane and the element.
    """
    if operand not in ("a", "b", "c"):
        raise LayoutError(f'an operand is "a", "b" or "c", but got {operand!r:.80}')

    def layout(*indices: Any) -> tuple[Any, ...]:
        if len(indices) < 2:
            raise LayoutError(f"a fragment has at least 2 axes, but got {len(indices)}")
        *batch, i, j = indices
        return (*batch, i // TILE, j // TILE, *locate_in_fragment(operand, transposed, i, j))

    return layout
