"""Products with weights of 8 and 4 bits, in the forms that torch's own kernels take."""

from functools import cache
from typing import Any

import torch
from torch._subclasses.fake_tensor import unset_fake_temporarily
from torch.utils._python_dispatch import _disable_current_modes

from tirbridge.bridges.torch.builder import Indices, LinalgBuilder
from tirbridge.bridges.torch.emitter import TensorValue
from tirbridge.bridges.torch.ops.table import lowers, require
from tirbridge.bridges.torch.scalars import ScalarValue, where
from tirbridge.bridges.torch.sizes import is_static

_PROBE_DEPTH = 8


def _times_rows(b: LinalgBuilder, x: TensorValue, weights: TensorValue) -> Any:
    def term(i: Indices, r: Indices) -> Any:
        return x[i[0], *r].widened() * weights[i[1], *r]

    return b.reduce(b.out.shape, x.shape[1:], term)


@lowers("_weight_int8pack_mm")
def _int8_product(b: LinalgBuilder, x: TensorValue, w: TensorValue, scales: TensorValue) -> Any:
    sums = _times_rows(b, x, b.cast(w, torch.float32))
    return b.compute(sums.shape, lambda *i: sums[i] * scales[i[1]].widened())


def _locate(n: Any, k: Any, rows: int, depth: int, block: int, choose: Any) -> tuple[Any, Any]:
    """The byte of a level, and which half of it.

    Rows come in blocks, with the levels of one `k` side by side. A whole block pairs each row of
    its first half with one of its second, and the rest pairs neighbours. With a negative `block`
    they all do.
    """
    size, half = abs(block), abs(block) // 2
    start, whole = n // size * (depth * half), rows // size * size
    paired = (
        (k * half + n % half, n % size // half) if block > 0 else (k * half + n % size // 2, n % 2)
    )
    if whole < rows:
        rest = k * ((rows - whole) // 2) + n % size // 2, n % 2
        paired = choose(n < whole, paired[0], rest[0]), choose(n < whole, paired[1], rest[1])
    return start + paired[0], paired[1]


@cache
def _find_block(rows: int) -> int | None:
    """The layout depends on the instructions that torch uses here, so it packs a sample."""
    with unset_fake_temporarily(), _disable_current_modes():
        n, k = torch.arange(rows, device="cpu")[:, None], torch.arange(_PROBE_DEPTH, device="cpu")
        levels = ((n * n * 7 + n // 16 + k * 5) % 16).int()
        packed = torch._convert_weight_to_int4pack_for_cpu(levels, 1).flatten()
        for block in (64, 32, -16, -32, -64):
            byte, half = _locate(n, k, rows, _PROBE_DEPTH, block, torch.where)
            if torch.equal((packed[byte] >> half * 4 & 15).int(), levels):
                return block
    return None


@lowers("_weight_int4pack_mm_for_cpu")
def _int4_product(
    b: LinalgBuilder, x: TensorValue, w: TensorValue, group: int, affine: TensorValue
) -> Any:
    require(is_static(*w.shape, group), "its weights have a symbolic size")
    rows, depth = w.shape[0], w.shape[1] * 2
    is_valid = group in (32, 64, 128, 256) and depth % group == 0 and rows % 16 == 0
    block = _find_block(rows) if is_valid and rows else None
    require(block is not None, "its weights are in a layout that is not known")
    flat = b.reshape(w, [rows * depth // 2])

    def weight(n: ScalarValue, k: ScalarValue) -> Any:
        byte, half = _locate(n, k, rows, depth, block or 0, where)
        level = (flat[byte].to(torch.int32) >> (half * 4).to(torch.int32) & 15) - 8
        scale, zero = (affine[k // group, n, at].widened() for at in (0, 1))
        return level.to(torch.float32).math("fma", scale, zero)

    return _times_rows(b, x, b.compute([rows, depth], weight))
