"""Decompositions of the opaque ops that torch's transformer layers call in inference."""

from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional

from tirbridge.bridges.torch.lowering import decompositions

aten = torch.ops.aten

_KEY_PADDING_MASK = 1


def all_decompositions() -> dict[Any, Callable[..., Any]]:
    return decompositions() | {
        aten._native_multi_head_attention.default: _multi_head_attention,
        aten._transformer_encoder_layer_fwd.default: _encoder_layer,
    }


def _multi_head_attention(
    query: Any,
    key: Any,
    value: Any,
    width: int,
    heads: int,
    qkv_weight: Any,
    qkv_bias: Any,
    out_weight: Any,
    out_bias: Any,
    mask: Any = None,
    need_weights: bool = True,
    average_attn_weights: bool = True,
    mask_type: int | None = None,
) -> tuple[Any, Any]:
    q, k, v = (
        functional.linear(*operands).unflatten(-1, (heads, width // heads)).transpose(1, 2)
        for operands in zip((query, key, value), qkv_weight.chunk(3), qkv_bias.chunk(3))
    )
    scores = (q * (width // heads) ** -0.5) @ k.transpose(-1, -2)
    if mask is not None:
        if mask_type == _KEY_PADDING_MASK and mask.dim() == 2:
            mask = mask[:, None, None, :]
        # The op never adds a mask of floats: it hides whatever is not zero.
        scores = scores.masked_fill(mask != 0, -torch.inf)
    weights = scores.softmax(-1)
    result = functional.linear((weights @ v).transpose(1, 2).flatten(2), out_weight, out_bias)
    if not need_weights:
        return result, query.new_empty(0)
    return result, weights.mean(1) if average_attn_weights else weights


def _encoder_layer(
    x: Any,
    width: int,
    heads: int,
    qkv_weight: Any,
    qkv_bias: Any,
    out_weight: Any,
    out_bias: Any,
    use_gelu: bool,
    norm_first: bool,
    eps: float,
    first_scale: Any,
    first_shift: Any,
    second_scale: Any,
    second_shift: Any,
    up_weight: Any,
    up_bias: Any,
    down_weight: Any,
    down_bias: Any,
    mask: Any = None,
    mask_type: int | None = None,
) -> Any:
    def attend(x: Any) -> Any:
        weights = qkv_weight, qkv_bias, out_weight, out_bias
        return _multi_head_attention(
            x, x, x, width, heads, *weights, mask, need_weights=False, mask_type=mask_type
        )[0]

    def feed_forward(x: Any) -> Any:
        hidden = functional.linear(x, up_weight, up_bias)
        hidden = functional.gelu(hidden) if use_gelu else hidden.relu()
        return functional.linear(hidden, down_weight, down_bias)

    for block, *norm in (
        (attend, first_scale, first_shift),
        (feed_forward, second_scale, second_shift),
    ):
        if norm_first:
            x = x + block(functional.layer_norm(x, [width], *norm, eps))
        else:
            x = functional.layer_norm(x + block(x), [width], *norm, eps)
    return x
