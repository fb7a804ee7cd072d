"""The dot products of AArch64."""

from collections.abc import Callable
from functools import partial
from typing import Any

import tirbridge.script as T
from tirbridge.intrinsics.dot import dot_product
from tirbridge.script.program import PrimFunc


def _dot(
    instruction: str, dtype: str, c_type: str, feature: str = "dotprod"
) -> tuple[PrimFunc, PrimFunc]:
    def accumulate(c: Any, a: Any, b: Any) -> Any:
        # The last operand can be one lane of a register, which saves repeating `A`.
        return T.call_llvm_pure_intrin(f"{c_type}x4", f"llvm.aarch64.neon.{instruction}", c, b, a)

    return dot_product([feature], 4, (dtype, dtype, c_type), accumulate)


def _usdot() -> tuple[PrimFunc, PrimFunc]:
    accumulate = partial(T.call_llvm_pure_intrin, "int32x4", "llvm.aarch64.neon.usdot")
    return dot_product(["i8mm"], 4, ("uint8", "int8", "int32"), accumulate)


def _widened_bytes() -> tuple[PrimFunc, PrimFunc]:
    """One `mla` for each column of `B`. A register tile widens each operand only once."""

    def columns(vector: Any) -> list[Any]:
        """Each byte of every lane, with its sign extended."""
        words = T.reinterpret("int32x4", vector)
        return [(words << (24 - 8 * k)) >> 24 for k in range(4)]

    def accumulate(c: Any, a: Any, b: Any) -> Any:
        return sum((x * y for x, y in zip(columns(a), columns(b))), c)

    return dot_product(["neon"], 4, ("int8", "int8", "int32"), accumulate)


ENTRIES: dict[str, Callable[[], tuple[PrimFunc, PrimFunc]]] = {
    "arm.sdot": partial(_dot, "sdot", "int8", "int32"),
    "arm.udot": partial(_dot, "udot", "uint8", "uint32"),
    "arm.udot.s32": partial(_dot, "udot", "uint8", "int32"),
    "arm.usdot": _usdot,
    "arm.neon.s8s8": _widened_bytes,
    "arm.bfdot": partial(_dot, "bfdot", "bfloat16", "float32", "bf16"),
}

ALIASES = {
    "dot_4x4_i8i8s32_neon": "arm.neon.s8s8",
    "dot_4x4_i8i8s32_sdot": "arm.sdot",
    "dot_4x4_u8u8u32_udot": "arm.udot",
    "dot_4x4_u8u8i32_hdot": "arm.udot.s32",
}
