"""Where a CPU's scratch lives, how large it is and how long it lasts."""

import numpy as np
import pytest

import tirbridge as tb
from support.cpu_programs import check, numbers
from support.running import run_both, script


@pytest.mark.sampled(2)
@pytest.mark.parametrize("width", [16, 3_000_000, "n"])
@pytest.mark.parametrize("is_inside", [False, True])
def test_scratch_of_a_parallel_loop(width, is_inside):
    """The largest would overflow a thread's stack."""
    shape = f"({width},)" if is_inside else f"(6, {width})"
    allocation, row = f'S = T.alloc_buffer({shape}, "float32")', "" if is_inside else "i, "
    buffer = f'T.Buffer((6, {width!r}), "float32")'
    function = script(
        f"A: {buffer}, Y: {buffer}",
        f"""
        {"" if is_inside else allocation}
        for i in T.parallel(6):
            {allocation if is_inside else ""}
            for j in range({width}):
                S[{row}j] = A[i, j] + 1.0
            for j in range({width}):
                Y[i, j] = S[{row}{width} - 1 - j]
        """,
    )
    a = numbers((6, 100_003 if width == "n" else width))
    got = np.zeros_like(a)
    tb.compile(function)(a, got)
    np.testing.assert_array_equal(got, a[:, ::-1] + 1)


def test_scratch_whose_size_is_negative_where_it_is_not_reached():
    function = script(
        'Y: T.Buffer(("n",), "float32")',
        """
        for r in range(2):
            if n > r + 50:
                S = T.alloc_buffer((n - 50,), "float32")
                for i in range(n - 50):
                    S[i] = Y[i]
                for i in range(n - 50):
                    Y[i] = S[n - 51 - i]
        """,
    )
    check(function, numbers(16))
    check(function, numbers(51))


@pytest.mark.parametrize("size", ["n", 50_000])
def test_heap_scratch_outlives_the_parallel_loop_that_uses_it(size):
    function = script(
        f'X: T.Buffer(({size!r},), "float32"), Y: T.Buffer(({size!r},), "float32")',
        f"""
        P = T.alloc_buffer({size}, "float32")
        Q = T.alloc_buffer({size}, "float32")
        for i in T.parallel(2):
            for j in range(i, {size}, 2):
                P[j] = X[j] + 1
                Q[j] = X[j] * 3
            for j in range(i, {size}, 2):
                Y[j] = P[j] - Q[j]
        """,
    )
    x = np.arange(50_000, dtype="float32")
    y = np.zeros_like(x)
    tb.compile(function)(x, y)
    np.testing.assert_array_equal(y, 1 - 2 * x)


def test_scratch_does_not_grow_to_a_huge_bound():
    at = "P[X[i] % 1000000000039]"
    body = f'P = T.alloc_buffer((n,), "int32")\nfor i in range(n): {at} = i\n'
    function = script(
        'X: T.Buffer(("n",), "int64"), B: T.Buffer((10,), "int32")',
        body + f"for i in range(n): B[i] = {at}",
    )
    for _, b in run_both(function, np.array([2, 0, 1]), np.zeros(10, "int32")):
        assert b[:3].tolist() == [0, 1, 2]
