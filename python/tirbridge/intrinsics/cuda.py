# mypy: disable-error-code="valid-type"
"""NVIDIA's tensor cores, on tiles of 16 by 16 that are spread over the 32 lanes of a warp."""

from collections.abc import Callable
from functools import partial
from typing import Any

import tirbridge.script as T
from tirbridge.script.program import PrimFunc

TILE, LANES = 16, 32
_SHORT_NAMES = {"float16": "f16", "bfloat16": "bf16"}


def fragment_digits(operand: str, transposed: bool, i: Any, j: Any) -> tuple[Any, ...]:
    """Two digits of the lane of a point, and three of its element: a pair from each quarter."""
    if transposed:
        i, j = j, i
    major, minor = (i, j) if operand == "b" else (j, i)
    return i % 8, j % 8 // 2, major % 16 // 8, minor % 16 // 8, j % 2


def join_digits(group: Any, member: Any, major: Any, minor: Any, pair: Any) -> tuple[Any, Any]:
    return group * 4 + member, major * 4 + minor * 2 + pair


def locate_in_fragment(operand: str, transposed: bool, i: Any, j: Any) -> tuple[Any, Any]:
    """The lane and the element of a point of a tile."""
    return join_digits(*fragment_digits(operand, transposed, i, j))


def _mma(dtype: str, sums: str = "float32") -> tuple[PrimFunc, PrimFunc]:
    at_a, at_b, at_c = (partial(locate_in_fragment, operand, False) for operand in "abc")
    eight = f"{dtype}x8"

    @T.prim_func
    def desc(
        A: T.Buffer((32, 8), dtype, scope="warp"),
        B: T.Buffer((32, 8), dtype, scope="warp"),
        C: T.Buffer((32, 8), sums, scope="warp"),
    ) -> None:
        for i, j, k in T.grid(16, 16, 16):
            with T.block("update"):
                vi, vj, vk = T.axis.remap("SSR", [i, j, k])
                a_lane, a_at = at_a(vi, vk)
                b_lane, b_at = at_b(vj, vk)
                lane, at = at_c(vi, vj)
                a = T.Cast(sums, A[a_lane, a_at])
                C[lane, at] = C[lane, at] + a * T.Cast(sums, B[b_lane, b_at])

    @T.prim_func
    def impl(
        A: T.Buffer((32, 8), dtype, scope="warp"),
        B: T.Buffer((32, 8), dtype, scope="warp"),
        C: T.Buffer((32, 8), sums, scope="warp"),
    ) -> None:
        T.func_attr({"features": ["sm_80"]})
        for lane in T.thread_binding(32, thread="threadIdx.x"):
            a, b = A.vload([lane, 0], eight), B.vload([lane, 0], eight)
            c = C.vload([lane, 0], f"{sums}x8")
            left = T.mma(a, T.vectorlow(b), T.vectorlow(c))
            right = T.mma(a, T.vectorhigh(b), T.vectorhigh(c))
            C.vstore([lane, 0], T.vectorcombine(left, right))

    return desc, impl


def _ldmatrix(operand: str, transposed: bool, dtype: str) -> tuple[PrimFunc, PrimFunc]:
    place = partial(locate_in_fragment, operand, transposed)

    def find_row(lane: Any) -> list[Any]:
        """Each 8 lanes give the rows of a quarter, in the order of the fragment's elements."""
        if (operand == "b") == transposed:
            return [lane % 16, lane // 16 * 8]
        return [lane // 16 * 8 + lane % 8, lane // 8 % 2 * 8]

    @T.prim_func
    def desc(
        S: T.Buffer((16, 16), dtype, scope="shared"), F: T.Buffer((32, 8), dtype, scope="warp")
    ) -> None:
        for i, j in T.grid(16, 16):
            with T.block("load"):
                vi, vj = T.axis.remap("SS", [i, j])
                lane, at = place(vi, vj)
                F[lane, at] = S[vi, vj]

    @T.prim_func
    def impl(
        S: T.Buffer((16, 16), dtype, scope="shared"), F: T.Buffer((32, 8), dtype, scope="warp")
    ) -> None:
        T.func_attr({"features": ["sm_75"]})
        for lane in T.thread_binding(32, thread="threadIdx.x"):
            i, j = find_row(lane)
            F.vstore([lane, 0], T.load_matrix(T.tile(S[i, j], 8), 4, transposed))

    return desc, impl


def name_of_load(operand: str, transposed: bool, dtype: str) -> str:
    return f"cuda.ldmatrix.{operand}{'.trans' * transposed}.{_SHORT_NAMES[dtype]}"


ENTRIES: dict[str, Callable[[], tuple[PrimFunc, PrimFunc]]] = {
    **{f"cuda.mma.{short}": partial(_mma, dtype) for dtype, short in _SHORT_NAMES.items()},
    "cuda.mma.f16.f16": partial(_mma, "float16", "float16"),
    **{
        name_of_load(operand, transposed, dtype): partial(_ldmatrix, operand, transposed, dtype)
        for dtype in _SHORT_NAMES
        for operand in "ab"
        for transposed in (False, True)
    },
}
