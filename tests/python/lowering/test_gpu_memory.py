"""Scratch and vector accesses in GPU kernels. They run in the simulator, not on a GPU."""

import re

import numpy as np
import pytest

import tirbridge as tb
from support.gpu_programs import agrees, buffers, check, numbers, refused, scratch
from support.running import script

TILED = """
A_shared = T.alloc_buffer((40, 24), "float32", scope="shared")
B_shared = T.alloc_buffer((24, 36), "float32", scope="shared")
C_local = T.alloc_buffer((40, 36), "float32", scope="local")
for by in T.thread_binding(3, "blockIdx.y"):
    for bx in T.thread_binding(3, "blockIdx.x"):
        for ty in T.thread_binding(4, "threadIdx.y"):
            for tx in T.thread_binding(4, "threadIdx.x"):
                for i, j in T.grid(4, 3):
                    if by * 16 + ty + i * 4 < 40:
                        C_local[by * 16 + ty + i * 4, bx * 12 + tx * 3 + j] = 0
                for k0 in range(4):
                    for r in range(6):
                        for y in T.thread_binding(4, "threadIdx.y"):
                            for x in T.thread_binding(4, "threadIdx.x"):
                                f = r * 16 + y * 4 + x
                                row, k = by * 16 + f // 6, k0 * 6 + f % 6
                                if row < 40:
                                    A_shared[row, k] = A[row, k]
                    for r in range(5):
                        for y in T.thread_binding(4, "threadIdx.y"):
                            for x in T.thread_binding(4, "threadIdx.x"):
                                f = r * 16 + y * 4 + x
                                k, column = k0 * 6 + f // 12, bx * 12 + f % 12
                                if f < 72:
                                    B_shared[k, column] = B[k, column]
                    for k1, i, j in T.grid(6, 4, 3):
                        row, column, k = by * 16 + ty + i * 4, bx * 12 + tx * 3 + j, k0 * 6 + k1
                        if row < 40:
                            C_local[row, column] += A_shared[row, k] * B_shared[k, column]
                for i, j in T.grid(4, 3):
                    row, column = by * 16 + ty + i * 4, bx * 12 + tx * 3 + j
                    if row < 40:
                        C[row, column] = C_local[row, column]
"""


def test_scratch_at_the_top_of_the_function_shrinks_to_its_tile():
    a, b, c = numbers(40, 24), numbers(24, 36), numbers(40, 36)
    kernel = tb.compile(script(buffers("A[40, 24] B[24, 36] C[40, 36]"), TILED), target="gpusim")
    kernel(a, b, c)
    np.testing.assert_array_equal(c, a @ b)
    text = kernel.source("mlir")
    sizes = [scratch(text, name) for name in ("A_shared", "B_shared")]
    assert sizes == [[16 * 6], [6 * 12]]
    assert set(scratch(text, "C_local")) == {4 * 3}


@pytest.mark.parametrize(
    ("scope", "expected"),
    [("shared", "gpu.dynamic_shared_memory"), ("global", "gpu.alloc")],
)
def test_a_row_of_symbolic_length_in_scratch(scope, expected):
    body = f"""
    n = X.shape[1]
    for b in T.thread_binding(X.shape[0], "blockIdx.x"):
        P = T.alloc_buffer((n,), "float32", scope="{scope}")
        Q = T.alloc_buffer((n,), "float32", scope="{scope}")
        for r in range((n + 7) // 8):
            for t in T.thread_binding(8, "threadIdx.x"):
                if r * 8 + t < n:
                    P[r * 8 + t] = X[b, r * 8 + t] + 1
                    Q[r * 8 + t] = X[b, r * 8 + t] * 2
        for r in range((n + 7) // 8):
            for t in T.thread_binding(8, "threadIdx.x"):
                if r * 8 + t < n:
                    Y[b, r * 8 + t] = P[n - 1 - r * 8 - t] * Q[0]
    """
    function = script(buffers('X["m", "n"] Y["m", "n"]'), body)
    assert expected in agrees(function, numbers(3, 21), numbers(3, 21))


def test_local_scratch_of_symbolic_size():
    body = """
    n = X.shape[1]
    for b in T.thread_binding(2, "blockIdx.x"):
        for t in T.thread_binding(3, "threadIdx.x"):
            L = T.alloc_buffer((n,), "float32", scope="local")
            for k in range(n):
                L[k] = X[b * 3 + t, k]
            for k in range(n):
                Y[b * 3 + t, k] = L[n - 1 - k]
    """
    agrees(script(buffers('X[6, "n"] Y[6, "n"]'), body), numbers(6, 11), numbers(6, 11))


LARGE = """
for b in T.thread_binding(1, "blockIdx.x"):
    S = T.alloc_buffer((128, 128), "float32", scope="shared")
    for t in T.thread_binding(128, "threadIdx.x"):
        S[t, t] = X[t]
    for t in T.thread_binding(128, "threadIdx.x"):
        Y[t] = S[127 - t, 127 - t]
"""


def test_shared_memory_beyond_48_kib_is_dynamic():
    assert "gpu.dynamic_shared_memory" in check("X[128] Y[128]", LARGE)


def test_shared_memory_is_checked_against_the_target():
    body = LARGE.replace("128", "160").replace("127", "159")
    message = "102400 bytes of shared memory, 102400 of them for `S`, but a thread block on sm_86"
    refused("X[160] Y[160]", body, message, "gpusim -arch=sm_86")
    check("X[160] Y[160]", body)


COPY = """
n = X.shape[1]
for b in T.thread_binding(X.shape[0], "blockIdx.x"):
    for t in T.thread_binding(8, "threadIdx.x"):
        for lane in T.vectorized({lanes}):
            if t * {lanes} + lane < n:
                Y[b, t * {lanes} + lane] = X[b, t * {lanes} + lane] + X[b, 0]
"""


@pytest.mark.parametrize(
    ("dtype", "lanes", "columns", "vector"),
    [
        ("float32", 4, 28, "4xf32"),
        ("float32", 8, 28, "4xf32"),
        ("float32", 4, 30, "2xf32"),
        ("float32", 6, 44, "2xf32"),
        ("float32", 4, 29, None),
        ("float32", 40, 300, "4xf32"),
        ("float16", 8, 56, "8xf16"),
        ("float64", 4, 30, "2xf64"),
        ("int8", 16, 112, "16xi8"),
    ],
)
def test_vector_accesses_are_as_wide_as_is_aligned(dtype, lanes, columns, vector):
    function = script(buffers(f"X[3, {columns}] Y[3, {columns}]", dtype), COPY.format(lanes=lanes))
    x = numbers(3, columns, dtype=dtype)
    assert set(re.findall(r"vector<(\w+)>", agrees(function, x, x + 1))) == {vector} - {None}


@pytest.mark.parametrize("offset", [0, 1])
@pytest.mark.parametrize("columns", [28, 29, 30])
def test_vector_accesses_on_any_address_and_any_size(offset, columns):
    function = script(buffers('X["m", "n"] Y["m", "n"]'), COPY.format(lanes=4))
    kernel = tb.compile(function, target="gpusim")
    assert "vector<4xf32>" in kernel.source("mlir")
    x = numbers(3 * columns + offset)[offset:].reshape(3, columns)
    y = np.zeros_like(x)
    kernel(x, y)
    np.testing.assert_array_equal(y, x + x[:, :1])


def test_a_vectorized_loop_of_symbolic_length_with_padding_and_scratch():
    body = """
    for t in T.thread_binding(4, "threadIdx.x"):
        for j in T.vectorized(X.shape[1]):
            L = T.alloc_buffer((1,), "float32")
            L[0] = T.if_then_else(t > 0 and j >= 2, X[t - 1, j], 0)
            Y[t, j] = L[0] * L[0]
    """
    function = script(buffers('X[4, "n"] Y[4, "n"]'), body)
    for columns in (12, 13):
        assert "vector.load" in agrees(function, numbers(4, columns), numbers(4, columns))


def test_booleans_in_every_memory():
    body = """
    for b in T.thread_binding(1, "blockIdx.x"):
        S = T.alloc_buffer((8,), "bool", scope="shared.dyn")
        for t in T.thread_binding(2, "threadIdx.x"):
            for j in T.vectorized(4):
                S[t * 4 + j] = not X[t * 4 + j]
        for t in T.thread_binding(2, "threadIdx.x"):
            for j in T.vectorized(4):
                Y[t * 4 + j] = S[7 - t * 4 - j]
    """
    agrees(script(buffers("X[8] Y[8]", "bool"), body), numbers(8) > 0, numbers(8) > 3)
