# mypy: disable-error-code="valid-type"
"""The matrix instructions of Intel's AMX, on whole tiles of 16 rows of 64 bytes."""

from collections.abc import Callable
from functools import partial

import tirbridge.script as T
from tirbridge.ir.dtypes import bits_of
from tirbridge.script.program import PrimFunc

_ROWS, _ROW_BYTES = 16, 64


def _tile_product(
    instruction: str, feature: str, dtypes: tuple[str, str, str]
) -> tuple[PrimFunc, PrimFunc]:
    """`C[i, j] += A[i, k] * B[k // group, j, k % group]`, where a group fills 32 bits.

    Each operand is one contiguous vector. LLVM turns its loads and stores into those of a tile,
    and allocates and configures the tile registers.
    """
    a_type, b_type, c_type = dtypes
    group = 32 // bits_of(a_type)
    depth = _ROWS * group

    @T.prim_func
    def desc(
        A: T.Buffer((_ROWS, depth), a_type),
        B: T.Buffer((_ROWS, _ROWS, group), b_type),
        C: T.Buffer((_ROWS, _ROWS), c_type),
    ) -> None:
        for i, j, k in T.grid(_ROWS, _ROWS, depth):
            with T.block("update"):
                vi, vj, vk = T.axis.remap("SSR", [i, j, k])
                C[vi, vj] = C[vi, vj] + T.Cast(c_type, A[vi, vk]) * T.Cast(
                    c_type, B[vk // group, vj, vk % group]
                )

    a_tile, b_tile = (f"{dtype}x{_ROWS * depth}" for dtype in (a_type, b_type))
    c_tile = f"{c_type}x{_ROWS * _ROWS}"
    multiply = partial(T.call_llvm_pure_intrin, c_tile, f"llvm.x86.{instruction}.internal")
    attributes = {"features": ["amx-tile", feature]}

    @T.prim_func
    def impl(
        A: T.Buffer((_ROWS, depth), a_type),
        B: T.Buffer((_ROWS, _ROWS, group), b_type),
        C: T.Buffer((_ROWS, _ROWS), c_type),
    ) -> None:
        T.func_attr(attributes)
        a, b, c = A.vload([0, 0], a_tile), B.vload([0, 0, 0], b_tile), C.vload([0, 0], c_tile)
        C.vstore(
            [0, 0], multiply(T.int16(_ROWS), T.int16(_ROW_BYTES), T.int16(_ROW_BYTES), c, a, b)
        )

    return desc, impl


ENTRIES: dict[str, Callable[[], tuple[PrimFunc, PrimFunc]]] = {
    "x86.amx.u8s8": partial(_tile_product, "tdpbusd", "amx-int8", ("uint8", "int8", "int32")),
    "x86.amx.s8s8": partial(_tile_product, "tdpbssd", "amx-int8", ("int8", "int8", "int32")),
    "x86.amx.bf16": partial(
        _tile_product, "tdpbf16ps", "amx-bf16", ("bfloat16", "bfloat16", "float32")
    ),
}
