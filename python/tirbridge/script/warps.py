"""Shuffles and votes among the 32 lanes of a warp."""

from collections.abc import Callable
from functools import partial
from typing import Any

from tirbridge.script.arithmetic import binary, invert, truth
from tirbridge.script.conversions import conform, convert
from tirbridge.script.diagnostics import fail
from tirbridge.script.effects import effect
from tirbridge.script.expressions import Value, describe, literal_of, read_operand
from tirbridge.script.foreign import to_scalar
from tirbridge.script.functions import AttributeText
from tirbridge.script.vectors import pick, vector

WARP = 32
SHUFFLES = {"": "idx", "_up": "up", "_down": "down", "_xor": "xor"}
"""The mode for each ending of a function's name."""


def shuffle(mode: str, value: object, offset: object, width: object = WARP) -> Value:
    if not isinstance(lanes := literal_of(width), int) or lanes not in (1, 2, 4, 8, 16, WARP):
        fail(f"the width of a shuffle is a constant power of two up to 32, not {describe(lanes)}")
    own, source = to_scalar(value), conform(read_operand(offset), "int32")
    if own.lanes:
        return vector(*(shuffle(mode, pick(own, at), source, width) for at in range(own.lanes)))
    attributes = {"mode": f"#tir.shuffle_mode<{mode}>", "width": f"{lanes} : i32"}
    texts: dict[str, Any] = {key: AttributeText(text) for key, text in attributes.items()}
    return effect(own.dtype, "tir.warp_shuffle", own, source, **texts)


def ballot(condition: object) -> Value:
    return effect("uint32", "tir.warp_ballot", conform(truth(condition), "bool"))


def _masked_shuffle(
    mode: str,
    mask: object,
    value: object,
    offset: object,
    width: object = WARP,
    size: object = WARP,
) -> Value:
    """The lanes that run it together are found from the branches, so `mask` says nothing new."""
    if literal_of(size) != WARP:
        fail(f"a warp has {WARP} lanes, not {describe(literal_of(size))}")
    return shuffle(mode, value, offset, width)


def _masked_ballot(mask: object, condition: object) -> Any:
    number = literal_of(mask)
    lanes = number % 2**WARP if isinstance(number, int) else read_operand(mask)
    return binary("&", ballot(condition), convert(lanes, "uint32"))


def _active_mask() -> Value:
    """No effect of its own, since it is mostly made for a `mask` that nothing reads."""
    return Value("uint32", "tir.warp_ballot", (conform(True, "bool"),), loads=True)


WARPS: dict[str, Callable[..., Any]] = {
    **{f"warp_shuffle{end}": partial(shuffle, mode) for end, mode in SHUFFLES.items()},
    **{f"tvm_warp_shuffle{end}": partial(_masked_shuffle, m) for end, m in SHUFFLES.items()},
    "tvm_warp_activemask": _active_mask,
    "warp_ballot": ballot,
    "warp_any": lambda condition: binary("!=", ballot(condition), 0),
    "warp_all": lambda condition: binary("==", ballot(invert(truth(condition))), 0),
}
CUDA_WARPS: dict[str, Callable[..., Any]] = {
    **{
        f"{start}shfl{end}_sync": partial(_masked_shuffle, mode)
        for start in ("_", "__")
        for end, mode in SHUFFLES.items()
    },
    **dict.fromkeys(("_activemask", "__activemask"), _active_mask),
    "ballot_sync": _masked_ballot,
    "any_sync": lambda mask, test: convert(binary("!=", _masked_ballot(mask, test), 0), "int32"),
}
