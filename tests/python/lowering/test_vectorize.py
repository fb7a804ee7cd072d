"""Vectorized loops on CPUs: accesses, masks, tails and accumulators."""

import numpy as np
import pytest
from mlir import ir
from mlir.passmanager import PassManager

import tirbridge as tb
from support.cpu_programs import TARGETS, check, numbers
from support.running import DTYPES, script


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("size", [5, 75, "n"])
@pytest.mark.sampled(7)
def test_vector_accesses_of_every_shape(dtype, size):
    function = script(
        f'At: T.Buffer(({size!r},), "int32"), A: T.Buffer((1000,), "{dtype}"),'
        f' Y: T.Buffer((11, 1000), "{dtype}")',
        f"""
        for i in T.vectorized(2, {size}, annotations={{"independent": True}}):
            Y[0, i] = A[i + 1]
            Y[1, i] = T.if_then_else(At[i] > 300, A[5 * i % 1000], A[3 * i])
            Y[9, i] = A[2 * i]
            Y[10, i] = A[3 * i + 1]
            Y[2, 2 * i] = A[999 - i]
            Y[3, 500 - i] = A[At[i]]
            Y[4, At[i]] = A[i // 3]
            Y[5, i] = T.if_then_else(i >= 4, A[i - 4], A[7])
            if At[i] % 3 == 0:
                Y[6, 500 - i] = A[400 - i]
            else:
                Y[7, i] = A[5]
            if At[i] < 0:
                Y[8, i] = A[At[0] * 100000000]
        """,
    )
    kernels = [tb.compile(function, target=target) for target in TARGETS]
    assert "vector<" in kernels[0].source("mlir")
    for length in [1, 3, 34, 300] if size == "n" else [size]:
        places = np.random.default_rng(length).permutation(1000)[:length].astype("int32")
        a, before = numbers(1000, dtype), numbers((11, 1000), dtype, seed=1)
        expected = before.copy()
        tb.interpret(function)(places, a, expected)
        for kernel in kernels:
            got = before.copy()
            kernel(places, a, got)
            np.testing.assert_array_equal(got, expected)


def test_a_mask_counts_beyond_32_bits():
    function = script(
        'Y: T.Buffer((16,), "bool"), s: T.int32',
        """
        for i in T.vectorized(16):
            Y[i] = i + 4294967296 < s
        """,
    )
    check(function, np.ones(16, "bool"), 5)


def test_a_vector_loop_known_to_have_no_tail():
    function = script(
        'Y: T.Buffer(("n",), "float32")',
        """
        if n % 64 == 0:
            for i in T.vectorized(n):
                Y[i] += 1.0
        """,
    )
    check(function, numbers(128))
    check(function, numbers(65))


def test_a_lane_has_its_own_scratch_in_a_loop_of_any_length():
    function = script(
        'A: T.Buffer(("n", 3), "int32"), Y: T.Buffer(("n",), "int32")',
        """
        for i in T.vectorized(n):
            S = T.alloc_buffer((3,), "int32")
            for k in range(3):
                S[k] = A[i, k] * 2
            if A[i, 1] > 0:
                S[i % 3] = 100
            Y[i] = S[A[i, 0] % 3] - S[1]
        """,
    )
    assert "vector<" in tb.compile(function).source("mlir")
    for n in [1, 33, 200]:
        check(function, numbers((n, 3), "int32"), numbers(n, "int32"))


@pytest.mark.parametrize("width", [3, 10, 23])
def test_rows_that_end_inside_a_vector_accumulate_in_registers(width):
    function = script(
        f'A: T.Buffer((3, 50), "float32"), B: T.Buffer((50, {width}), "float32"),'
        f' Y: T.Buffer((3, {width}), "float32")',
        f"""
        for k in range(50):
            for i in T.unroll(3):
                for j in T.vectorized({width}):
                    Y[i, j] += A[i, k] * B[k, j]
        """,
    )
    check(function, numbers((3, 50)), numbers((50, width)), numbers((3, width)))
    module = ir.Module.parse(str(function), function.operation.context)
    PassManager.parse("builtin.module(tir-to-upstream)", module.context).run(module.operation)
    assert "iter_args" in str(module)


@pytest.mark.parametrize("sizes", [(2, 3, 5, 7), ("a", "b", "c", "d"), (2, "b", 5, "d")])
@pytest.mark.parametrize(
    "indices",
    [
        "f // {3} // {2} // {1}, f // {3} // {2} % {1}, f // {3} % {2}, f % {3}",
        "f // ({1} * {2} * {3}), f % ({1} * {2} * {3}) // ({2} * {3}),"
        " f % ({2} * {3}) // {3}, f % {3}",
    ],
)
def test_a_fused_loop_over_a_whole_buffer_is_contiguous(sizes, indices):
    function = script(
        f'Y: T.Buffer({sizes}, "int32")',
        f"""
        for f in T.vectorized({" * ".join(map(str, sizes))}):
            Y[{indices.format(*sizes)}] = f
        """,
    )
    kernel, got = tb.compile(function), np.zeros((2, 3, 5, 7), "int32")
    kernel(got)
    np.testing.assert_array_equal(got.ravel(), np.arange(got.size))
    assert "scatter" not in kernel.source("mlir")
