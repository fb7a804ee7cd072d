"""The dot products of x86-64.

A register tile uses each `a` for a row of accumulators and each `b` for a column, and LLVM
computes what depends on only one of them once. So the sequences here keep short the part that
depends on both.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import tirbridge.script as T
from tirbridge.intrinsics.dot import dot_product
from tirbridge.script.program import PrimFunc

_PMADDWD = {8: "llvm.x86.avx2.pmadd.wd", 16: "llvm.x86.avx512.pmaddw.d.512"}
_PMADDUBSW = {8: "llvm.x86.avx2.pmadd.ub.sw", 16: "llvm.x86.avx512.pmaddubs.w.512"}
_BFLOAT16 = ("bfloat16", "bfloat16", "float32")


def _vnni(feature: str, lanes: int, a_type: str) -> tuple[PrimFunc, PrimFunc]:
    unsigned = f"uint8x{4 * lanes}"
    name = f"llvm.x86.avx512.vpdpbusd.{32 * lanes}"
    vpdpbusd = partial(T.call_llvm_pure_intrin, f"int32x{lanes}", name)

    def with_offset(c: Any, a: Any, b: Any) -> Any:
        # a * b = (a + 128) * b - 128 * b, and the sums wrap alike on both sides.
        offset = T.broadcast(T.uint8(128), 4 * lanes)
        excess = vpdpbusd(T.broadcast(T.int32(0), lanes), offset, b)
        return vpdpbusd(c, T.reinterpret(unsigned, a) ^ offset, b) - excess

    accumulate = vpdpbusd if a_type == "uint8" else with_offset
    return dot_product([feature], lanes, (a_type, "int8", "int32"), accumulate)


def _shifted_vnni(feature: str, lanes: int) -> tuple[PrimFunc, PrimFunc]:
    """`A * (B + 128)`, which is what is left of a signed product after `shift_operand`."""
    name = f"llvm.x86.avx512.vpdpbusd.{32 * lanes}"

    def accumulate(c: Any, a: Any, b: Any) -> Any:
        return T.call_llvm_pure_intrin(f"int32x{lanes}", name, c, b, a)

    def shift(b: Any) -> Any:
        return T.Cast("uint8", b ^ -128)

    return dot_product([feature], lanes, ("int8", "int8", "int32"), accumulate, shift)


def _widened_bytes(feature: str, lanes: int, a_type: str) -> tuple[PrimFunc, PrimFunc]:
    """Multiplies in 16 bits, since `vpmaddubsw` on the bytes themselves would saturate."""
    words = f"int16x{2 * lanes}"
    vpmaddwd = partial(T.call_llvm_pure_intrin, f"int32x{lanes}", _PMADDWD[lanes])

    def split(vector: Any, dtype: str) -> tuple[Any, Any]:
        """The even bytes and the odd ones."""
        if dtype == "uint8":
            pairs = T.reinterpret(f"u{words}", vector)
            return T.reinterpret(words, pairs & 255), T.reinterpret(words, pairs >> 8)
        # 1 * even + 0 * odd extends the sign in one instruction, where shifts take two.
        weights = T.reinterpret(f"uint8x{4 * lanes}", T.broadcast(T.int16(1), 2 * lanes))
        even = T.call_llvm_pure_intrin(words, _PMADDUBSW[lanes], weights, vector)
        return even, T.reinterpret(words, vector) >> 8

    def accumulate(c: Any, a: Any, b: Any) -> Any:
        (a_even, a_odd), (b_even, b_odd) = split(a, a_type), split(b, "int8")
        return c + vpmaddwd(a_even, b_even) + vpmaddwd(a_odd, b_odd)

    return dot_product([feature], lanes, (a_type, "int8", "int32"), accumulate)


def _vdpbf16ps() -> tuple[PrimFunc, PrimFunc]:
    name = "llvm.x86.avx512bf16.dpbf16ps.512"
    accumulate = partial(T.call_llvm_pure_intrin, "float32x16", name)
    return dot_product(["avx512bf16"], 16, _BFLOAT16, accumulate)


def _widened_bfloat16(features: list[str], lanes: int) -> tuple[PrimFunc, PrimFunc]:
    floats = f"float32x{lanes}"

    def split(vector: Any) -> tuple[Any, Any]:
        """The even elements and the odd ones. A bfloat16 is the upper half of a float32."""
        pairs = T.reinterpret(f"uint32x{lanes}", vector)
        return T.reinterpret(floats, pairs << 16), T.reinterpret(floats, pairs & 0xFFFF0000)

    def accumulate(c: Any, a: Any, b: Any) -> Any:
        (a_even, a_odd), (b_even, b_odd) = split(a), split(b)
        return T.fma(a_odd, b_odd, T.fma(a_even, b_even, c))

    return dot_product(features, lanes, _BFLOAT16, accumulate)


ENTRIES: dict[str, Callable[[], tuple[PrimFunc, PrimFunc]]] = {
    "x86.avx512vnni.u8s8": partial(_vnni, "avx512vnni", 16, "uint8"),
    "x86.avx512vnni.s8s8": partial(_vnni, "avx512vnni", 16, "int8"),
    "x86.avx512vnni.s8s8.shifted": partial(_shifted_vnni, "avx512vnni", 16),
    "x86.avxvnni.u8s8": partial(_vnni, "avxvnni", 8, "uint8"),
    "x86.avxvnni.s8s8": partial(_vnni, "avxvnni", 8, "int8"),
    "x86.avxvnni.s8s8.shifted": partial(_shifted_vnni, "avxvnni", 8),
    "x86.avx512bw.u8s8": partial(_widened_bytes, "avx512bw", 16, "uint8"),
    "x86.avx512bw.s8s8": partial(_widened_bytes, "avx512bw", 16, "int8"),
    "x86.avx2.u8s8": partial(_widened_bytes, "avx2", 8, "uint8"),
    "x86.avx2.s8s8": partial(_widened_bytes, "avx2", 8, "int8"),
    "x86.avx512bf16": _vdpbf16ps,
    "x86.avx512f.bf16": partial(_widened_bfloat16, ["avx512f"], 16),
    "x86.avx2.bf16": partial(_widened_bfloat16, ["avx2", "fma"], 8),
}

ALIASES = {
    "dot_16x4_vnni": "x86.avx512vnni.u8s8",
    "dot_16x4_avx512": "x86.avx512bw.u8s8",
}
