# mypy: disable-error-code="valid-type"
"""The form that the dot products of all CPUs share."""

from collections.abc import Callable, Sequence
from typing import Any

import tirbridge.script as T
from tirbridge.ir.dtypes import bits_of
from tirbridge.script.program import PrimFunc

Accumulate = Callable[[Any, Any, Any], Any]
"""From the vectors `c`, `a` and `b` of a script to the new `c`."""


def dot_product(
    features: Sequence[str],
    lanes: int,
    dtypes: tuple[str, str, str],
    accumulate: Accumulate,
    read_b: Callable[[Any], Any] = lambda b: b,
) -> tuple[PrimFunc, PrimFunc]:
    """`C[i] += A[k] * B[i, k]`, where `A` and each row of `B` fill one lane of 32 bits.

    `accumulate` gets all of `C`, all of `B`, and `A` repeated to the length of `B`. `read_b`
    is applied to each element of `B` first.
    """
    a_type, b_type, c_type = dtypes
    depth = 32 // bits_of(a_type)

    @T.prim_func
    def desc(
        A: T.Buffer((depth,), a_type),
        B: T.Buffer((lanes, depth), b_type),
        C: T.Buffer((lanes,), c_type),
    ) -> None:
        for i, k in T.grid(lanes, depth):
            with T.block("update"):
                vi, vk = T.axis.remap("SR", [i, k])
                C[vi] = C[vi] + T.Cast(c_type, A[vk]) * T.Cast(c_type, read_b(B[vi, vk]))

    a_word, a_vector = f"{a_type}x{depth}", f"{a_type}x{lanes * depth}"
    b_vector, c_vector = f"{b_type}x{lanes * depth}", f"{c_type}x{lanes}"
    attributes = {"features": list(features)}

    @T.prim_func
    def impl(
        A: T.Buffer((depth,), a_type),
        B: T.Buffer((lanes, depth), b_type),
        C: T.Buffer((lanes,), c_type),
    ) -> None:
        T.func_attr(attributes)
        word = T.reinterpret("int32", A.vload([0], a_word))
        a = T.reinterpret(a_vector, T.broadcast(word, lanes))
        b = read_b(B.vload([0, 0], b_vector))
        C.vstore([0], accumulate(C.vload([0], c_vector), a, b))

    return desc, impl
