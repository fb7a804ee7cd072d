"""Sorting and selection, by one heap for each row: the first `k` of `n` take `n log k` steps."""

from typing import Any

import torch

from tirbridge.bridges.torch.builder import Indices, LinalgBuilder
from tirbridge.bridges.torch.emitter import TensorValue
from tirbridge.bridges.torch.ops.axes import replaced
from tirbridge.bridges.torch.ops.table import lowers
from tirbridge.bridges.torch.scalars import INDEX, ScalarValue, is_float, minimum, scalar, where
from tirbridge.bridges.torch.sizes import Size


class RowHeap:
    """Positions in the row `i` of `x`, of which none comes later in the order than its parent."""

    def __init__(
        self, b: LinalgBuilder, x: TensorValue, dim: int, i: Indices, descending: bool
    ) -> None:
        self._b, self._x, self._dim, self._row, self._descending = b, x, dim, i, descending

    def at(self, position: Any) -> list[ScalarValue]:
        return replaced(self._row, self._dim, position)

    def is_later(self, p: ScalarValue, q: ScalarValue) -> Any:
        """NaN is the greatest, and equal elements keep their order."""
        x, y = self._x[self.at(p)].widened(), self._x[self.at(q)].widened()
        x, y = (y, x) if self._descending else (x, y)
        if is_float(x.dtype):
            return where(x != x, (y == y) | (p > q), (x > y) | ((x == y) & (p > q)))
        return (x > y) | ((x == y) & (p > q))

    def sink(self, heap: TensorValue, hole: Any, new: ScalarValue, size: Any, levels: Any) -> Any:
        """Fill `hole` with `new`, which moves down among the first `size` until it is in order."""
        b, new = self._b, self._b.let(new)

        def descend(
            _: ScalarValue, heap: TensorValue, hole: ScalarValue
        ) -> tuple[TensorValue, ScalarValue]:
            left, right = (minimum(2 * hole + side, size - 1) for side in (1, 2))
            first, second = b.let(heap[self.at(left)]), b.let(heap[self.at(right)])
            is_right = self.is_later(second, first)
            child = where(is_right, second, first)
            rises = (2 * hole + 1 < size) & self.is_later(child, new)
            following = b.let(where(rises, where(is_right, right, left), hole))
            return b.insert(heap, self.at(hole), where(rises, child, new)), following

        # The last level finds no child, and so stores `new`.
        return b.loop(0, levels, (heap, scalar(hole, INDEX)), descend)[0]


def _first_positions(b: LinalgBuilder, x: TensorValue, dim: int, k: Size, descending: bool) -> Any:
    """Where the first `k` of each row are, in order."""
    shape = replaced(x.shape, dim, k)
    positions = b.compute(shape, lambda *i: i[dim], torch.int64)
    if 0 in shape:
        return positions
    if isinstance(k, int):
        levels: Any = k.bit_length()
    else:
        levels = b.let((64 - scalar(k, torch.int64).math("ctlz")).to(INDEX))

    def sort_row(i: Indices, heap: TensorValue) -> Any:
        row = RowHeap(b, x, dim, i, descending)

        def build(step: ScalarValue, heap: TensorValue) -> Any:
            return row.sink(heap, k - 1 - step, heap[row.at(k - 1 - step)], k, levels)

        def offer(at: ScalarValue, heap: TensorValue) -> Any:
            new = at.to(torch.int64)
            return row.sink(heap, 0, new, k, where(row.is_later(heap[row.at(0)], new), levels, 0))

        def remove(step: ScalarValue, heap: TensorValue) -> Any:
            root, last = b.let(heap[row.at(0)]), b.let(heap[row.at(k - step)])
            return row.sink(b.insert(heap, row.at(k - step), root), 0, last, k - step, levels)

        heap = b.loop(k - k // 2, k, heap, build)
        heap = heap if k == x.shape[dim] else b.loop(k, x.shape[dim], heap, offer)
        return b.loop(1, k, heap, remove)

    return b.loops(replaced(shape, dim, 1), positions, sort_row)


@lowers("topk")
def _topk(b: LinalgBuilder, x: TensorValue, k: Size, dim: int, largest: bool, *_: bool) -> Any:
    if not x.rank:
        return x, b.full((), 0, torch.int64)
    positions = _first_positions(b, x, dim, k, largest)
    return b.compute(positions.shape, lambda *i: x[replaced(i, dim, positions[i])]), positions


@lowers("sort")
def _sort(b: LinalgBuilder, x: TensorValue, dim: int, descending: bool) -> Any:
    return _topk(b, x, x.shape[dim] if x.rank else 1, dim, descending)


@lowers("sort.stable")
def _stable_sort(b: LinalgBuilder, x: TensorValue, *, dim: int, descending: bool, **_: Any) -> Any:
    return _sort(b, x, dim, descending)
