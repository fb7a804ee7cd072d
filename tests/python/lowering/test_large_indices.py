"""Indices past 32 bits."""

import mmap
import re

import numpy as np
import pytest

import tirbridge as tb
from support.running import script

ROWS, WIDTH = 40, 2**27 + 3
"""Row 16 starts past 2**31, and row 32 past 2**32."""
_NO_RESERVE = 0x4000


def untouched(*shape):
    """Zeros that take memory only where they are written."""
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _NO_RESERVE
    memory = mmap.mmap(-1, int(np.prod(shape)), flags)
    memory.madvise(mmap.MADV_NOHUGEPAGE)
    return np.frombuffer(memory, "int8").reshape(shape)


@pytest.mark.parametrize(
    "declared",
    [f"({ROWS}, {WIDTH}), 'int8'", "('m', 'n'), 'int8'", "('m', 'n'), 'int8', strides=('s', 1)"],
)
@pytest.mark.parametrize("kinds", [("range", "range"), ("T.parallel", "T.vectorized")])
def test_rows_and_columns_past_32_bits(declared, kinds):
    outer, inner = kinds
    function = script(
        f"A: T.Buffer({declared}), B: T.Buffer({declared})",
        f"""
        for i in {outer}({ROWS}):
            for j in {inner}(37):
                B[i, j] = A[{ROWS - 1} - i, 36 - j]
        for j in {outer}(37):
            for i in {inner}({ROWS}):
                B[i, A.shape[1] - 37 + j] = A[i, j]
        """,
    )
    a, b = untouched(ROWS, WIDTH), untouched(ROWS, WIDTH)
    a[:, :37] = corner = np.random.default_rng(0).integers(1, 127, (ROWS, 37))
    tb.compile(function)(a, b)
    np.testing.assert_array_equal(b[:, :37], corner[::-1, ::-1])
    np.testing.assert_array_equal(b[:, -37:], corner)


@pytest.mark.parametrize("debug", [False, True])
def test_a_gather_and_a_tail_past_32_bits(debug):
    function = script(
        "A: T.Buffer(('n',), 'int8'), N: T.Buffer((16,), 'int64'), R: T.Buffer((16,), 'int32'), "
        "B: T.Buffer((2, 16), 'int8')",
        """
        for i in T.vectorized(16):
            B[0, i] = A[N[i]]
            B[1, i] = A[T.int64(R[i]) * 65536]
        for i in T.parallel(n // 64 - 1, n // 64 + 1):
            for j in T.vectorized(64):
                if i * 64 + j < n:
                    A[i * 64 + j] = T.int8(i * 64 + j - n)
        """,
    )
    a, b = untouched(2**32 + 2**20 + 5), np.zeros((2, 16), "int8")
    rows = np.linspace(0, 65540, 16).astype("int32")
    places = rows.astype("int64") * 65536
    a[places], a[places + 1] = np.arange(1, 17), np.arange(21, 37)
    tb.compile(function, debug=debug)(a, places + 1, rows, b)
    assert b.tolist() == [list(range(21, 37)), list(range(1, 17))]
    assert a[-70:].tolist() == [0, *range(-69, 0)]


def test_a_parallel_loop_of_more_than_32_bits():
    function = script(
        "n: T.int64, B: T.Buffer((1,), 'int64')",
        "for i in T.parallel(n):\n    if i == n - 2:\n        B[0] = i",
    )
    b = np.zeros(1, "int64")
    tb.compile(function)(2**31 + 9, b)
    assert b[0] == 2**31 + 7


@pytest.mark.parametrize("size", [2**33, "'n'"])
def test_ptx_widens_an_index_before_it_can_overflow(size):
    function = script(
        f"A: T.Buffer(({size},), 'int8')",
        """
        for b in T.thread_binding(A.shape[0] // 1000, thread="blockIdx.x"):
            for t in T.thread_binding(1000, thread="threadIdx.x"):
                A[b * 1000 + t] = T.int8(1)
        """,
    )
    ptx = tb.compile(function, "cuda").source("ptx")
    (product,) = re.findall(r"^\s*((?:mul|mad)\S*)\s.*\b1000\b", ptx, re.M)
    assert ".wide." in product or product.endswith("64")
