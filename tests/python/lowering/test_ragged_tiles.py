"""Sizes that a tile does not divide: clamped loops, specialized tails and small parallel loops."""

import itertools
import os

import numpy as np
import pytest

import tirbridge as tb
from support.cpu_programs import TARGETS
from support.running import script

MARGIN = 80


def dense(m='"m"', n='"n"', k='"k"', finish="T.max(P[vi, vj], 0.0)"):
    rows, columns, depth = (str(each).strip('"') for each in (m, n, k))
    return script(
        f"A: T.Buffer(({m}, {k})), W: T.Buffer(({k}, {n})), Y: T.Buffer(({m}, {n}))",
        f"""
        P = T.alloc_buffer(({rows}, {columns}))
        for i, j, r in T.grid({rows}, {columns}, {depth}):
            with T.block("P"):
                vi, vj, vr = T.axis.remap("SSR", [i, j, r])
                with T.init():
                    P[vi, vj] = 0.0
                P[vi, vj] += A[vi, vr] * W[vr, vj]
        for i, j in T.grid({rows}, {columns}):
            with T.block("Y"):
                vi, vj = T.axis.remap("SS", [i, j])
                Y[vi, vj] = {finish}
        """,
    )


def tiled(function, rows, columns, unrolled=2):
    sch = tb.Schedule(function)
    i, j, r = sch.get_loops("P")
    (i0, i1), (j0, j1), (r0, r1) = map(
        sch.split, (i, j, r), ([None, n] for n in (rows, columns, unrolled))
    )
    sch.reorder(j0, i0, r0, r1, i1, j1)
    sch.reverse_compute_at("Y", i0)
    for block in ("P", "Y"):
        *_, row, lane = sch.get_loops(block)
        sch.unroll(row)
        sch.vectorize(lane)
    sch.unroll(r1)
    sch.decompose_reduction("P", r0)
    sch.parallel(j0)
    return sch


def run_between_margins(kernel, *inputs, shape, dtype="float32"):
    """A store under a wrong mask would change the memory around the output."""
    memory = np.full(np.prod(shape) + 2 * MARGIN, 77, dtype)
    output = memory[MARGIN:-MARGIN].reshape(shape)
    kernel(*inputs, output)
    assert (memory[:MARGIN] == 77).all() and (memory[-MARGIN:] == 77).all()
    return output


def check_dense(kernel, shapes, finish=lambda p: np.maximum(p, 0)):
    rng = np.random.default_rng(0)
    for m, n, k in shapes:
        a, w = (rng.integers(-3, 4, shape).astype("float32") for shape in [(m, k), (k, n)])
        y = run_between_margins(kernel, a, w, shape=(m, n))
        np.testing.assert_allclose(y, finish(a @ w), 1e-5, err_msg=f"{m}, {n}, {k}")


EDGES = [0, 1, 3, 4, 5, 8, 9, 15, 16, 17, 31, 32, 33, 47, 48, 49, 50, 97]


@pytest.mark.parametrize(
    "target", ["cpu", *(pytest.param(each, marks=pytest.mark.long) for each in TARGETS[1:])]
)
def test_a_tile_with_three_symbolic_edges(target):
    kernel = tb.compile(tiled(dense(), 3, 48, 4), target)
    check_dense(kernel, itertools.product(range(8), EDGES, [0, 1, 2, 3, 4, 5, 11]))


@pytest.mark.sampled(1)
@pytest.mark.parametrize(("n", "k"), [(70, 6), (32, 7), (5, 1)])
def test_symbolic_rows_beside_constant_edges_and_a_long_epilogue(n, k):
    kernel = tb.compile(tiled(dense(n=n, k=k, finish="T.exp(P[vi, vj] / 16.0)"), 6, 32))
    check_dense(kernel, [(m, n, k) for m in range(14)], lambda p: np.exp(p / 16))


@pytest.mark.sampled(1)
@pytest.mark.parametrize(("m", "k"), [(7, 5), (2, 4)])
def test_symbolic_columns_beside_constant_edges(m, k):
    check_dense(tb.compile(tiled(dense(m=m, k=k), 3, 64)), [(m, n, k) for n in range(131)])


def test_a_row_sum_with_a_symbolic_length():
    sch = tb.Schedule(
        script(
            'X: T.Buffer(("m", "n")), Y: T.Buffer(("m",))',
            """
            for i, j in T.grid(m, n):
                with T.block("Y"):
                    vi, vj = T.axis.remap("SR", [i, j])
                    with T.init():
                        Y[vi] = 0.0
                    Y[vi] += X[vi, vj]
            """,
        )
    )
    i, j = sch.get_loops("Y")
    steps, lanes = sch.split(j, [None, 64])
    partial = sch.rfactor(lanes, 1)
    sch.reverse_compute_at("Y", i)
    sch.vectorize(lanes)
    sch.decompose_reduction(partial, steps)
    kernel, rng = tb.compile(sch), np.random.default_rng(0)
    for n in range(195):
        x = rng.integers(-9, 10, (3, n)).astype("float32")
        np.testing.assert_array_equal(run_between_margins(kernel, x, shape=(3,)), x.sum(1))


def test_fused_stages_do_not_run_the_rest_of_a_split():
    """Were the inner loop not clamped, each call would take 2^40 iterations."""
    sch = tb.Schedule(
        script(
            'X: T.Buffer(("n",), "int32"), Y: T.Buffer(("n",), "int32")',
            """
            P = T.alloc_buffer((n,), "int32")
            for i in range(n):
                with T.block("P"):
                    vi = T.axis.spatial(n, i)
                    P[vi] = X[vi] * 3
            for i in range(n):
                with T.block("Y"):
                    vi = T.axis.spatial(n, i)
                    Y[vi] = P[vi] + 1
            """,
        )
    )
    *_, middle, lanes = sch.split(sch.get_loops("Y")[0], [None, 1 << 20, 1 << 20, 4096])
    sch.compute_at("P", middle)
    sch.vectorize(lanes)
    kernel = tb.compile(sch)
    for n in [*range(35), 4095, 4096, 4097, 9000]:
        x = np.arange(n, dtype="int32")
        y = run_between_margins(kernel, x, shape=(n,), dtype="int32")
        np.testing.assert_array_equal(y, x * 3 + 1)


def test_a_tile_of_bytes_with_symbolic_rows():
    """The rules use the CPU's dot-product instruction, if it has one."""
    function = script(
        'A: T.Buffer(("m", 32), "uint8"), W: T.Buffer((64, 32), "int8"), '
        'Y: T.Buffer(("m", 64), "int32")',
        """
        for i, j, r in T.grid(m, 64, 32):
            with T.block("Y"):
                vi, vj, vr = T.axis.remap("SSR", [i, j, r])
                with T.init():
                    Y[vi, vj] = 0
                Y[vi, vj] += T.int32(A[vi, vr]) * T.int32(W[vj, vr])
        """,
    )
    sch = tb.auto_schedule(function, sizes={"m": (64, 128)})
    kernel, rng = tb.compile(sch), np.random.default_rng(0)
    w = rng.integers(-128, 128, (64, 32), "int8")
    for m in [*range(30), *range(64, 94)]:
        a = rng.integers(0, 256, (m, 32), "uint8")
        y = run_between_margins(kernel, a, w, shape=(m, 64), dtype="int32")
        np.testing.assert_array_equal(y, a.astype("int32") @ w.T)


def test_a_parallel_loop_wakes_threads_only_for_enough_work():
    function = script(
        'Y: T.Buffer(("m", "n"))',
        """
        for i in T.parallel(m):
            for j in range(T.min(i, n)):
                Y[i, j] = Y[i, j] + 1.0
        """,
    )
    kernel, before = tb.compile(function), tb.get_num_threads()

    def count_new_threads(size):
        y, threads = np.zeros((size, size), "float32"), set(os.listdir("/proc/self/task"))
        kernel(y)
        np.testing.assert_array_equal(y, np.tri(size, k=-1))
        return len(set(os.listdir("/proc/self/task")) - threads)

    # More than there are, so that waking the pool starts one.
    tb.set_num_threads(len(os.listdir("/proc/self/task")) + 2)
    try:
        assert [count_new_threads(size) for size in (0, 1, 40)] == [0, 0, 0]
        assert count_new_threads(1100) > 0
    finally:
        tb.set_num_threads(before)


def test_the_rules_join_short_symbolic_rows_only_where_they_are_contiguous():
    def scaled(width):
        return script(
            f'X: T.Buffer(("m", "{width}")), Y: T.Buffer(("m", "n"))',
            """
            for i, j in T.grid(m, n):
                with T.block("Y"):
                    vi, vj = T.axis.remap("SS", [i, j])
                    Y[vi, vj] = X[vi, vj] * 2.0
            """,
        )

    for width, extra in (("n", 0), ("k", 3)):
        sch = tb.auto_schedule(scaled(width))
        assert ("fused" in sch.func.script()) == (extra == 0)
        kernel = tb.compile(sch)
        for m, n in itertools.product([0, 1, 5, 300], [0, 1, 3, 17, 1000]):
            x = np.arange(m * (n + extra), dtype="float32").reshape(m, n + extra)
            y = run_between_margins(kernel, x, shape=(m, n))
            np.testing.assert_array_equal(y, x[:, :n] * 2)
