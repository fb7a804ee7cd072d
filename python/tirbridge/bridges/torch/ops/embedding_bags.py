"""Sums, means and maxima of rows of a table, in bags of any size."""

from typing import Any

import torch

from tirbridge.bridges.torch.builder import LinalgBuilder
from tirbridge.bridges.torch.emitter import TensorValue
from tirbridge.bridges.torch.ops.axes import is_used
from tirbridge.bridges.torch.ops.table import lowers, require
from tirbridge.bridges.torch.scalars import ScalarValue, guarded, maximum, opmath, where

_MEAN, _MAX = 1, 2


@lowers("_embedding_bag _embedding_bag_forward_only")
def _embedding_bag(
    b: LinalgBuilder, table: TensorValue, indices: TensorValue, offsets: TensorValue, *rest: Any
) -> Any:
    _, mode, _, weights, _, padding = rest
    require(not any(is_used(b, at) for at in (1, 2, 3)), "its bookkeeping for a gradient is used")
    (bags, width), total = b.out[0].shape, indices.shape[0]

    def fill(bag: ScalarValue, y: TensorValue, sizes: TensorValue) -> Any:
        def take(at: ScalarValue, y: TensorValue, size: ScalarValue) -> Any:
            is_kept = indices[at] != padding

            def update(j: ScalarValue, y: TensorValue) -> TensorValue:
                old, new = y[bag, j], table[indices[at], j].widened()
                if mode == _MAX:
                    new = where((size == 0) | (new > old), new, old)
                else:
                    new = old + (new * weights[at].widened() if weights else new)
                return b.insert(y, [bag, j], new)

            # -1 stands for no padding, and is itself out of range.
            is_kept |= padding < 0
            return b.loop(0, where(is_kept, width, 0), y, update), size + is_kept

        end = guarded(bag + 1 < offsets.shape[0], offsets[bag + 1], total)
        y, size = b.loop(offsets[bag], end, (y, 0), take)
        return y, b.insert(sizes, [bag], size)

    start = b.full([bags, width], 0, opmath(table.dtype)), b.full([bags], 0, torch.int64)
    y, sizes = b.loop(0, bags, start, fill) if 0 not in (bags, width, total) else start
    if mode == _MEAN:
        y = b.compute(y.shape, lambda i, j, sums=y: sums[i, j] / maximum(sizes[i], 1))
    return y, None, None, None
