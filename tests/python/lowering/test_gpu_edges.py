"""Kernels bound by hand, in shapes that no schedule makes. Each is right or refused."""

import numpy as np
import pytest

import tirbridge as tb
from support.gpu_programs import agrees, bound, buffers, check, numbers, refused
from support.running import script


@pytest.mark.parametrize("lanes", ["VX(4)", "T.vectorized(4)"])
@pytest.mark.parametrize(
    "inner",
    [
        """k = 0
        while k < 3:
            Y[t * 4 + j] += X[k, t * 4 + j]
            k += 1""",
        """if X[0, t * 4 + j] > 2:
            for k in range(20):
                Y[t * 4 + j] += X[k, t * 4 + j]""",
    ],
)
def test_each_lane_runs_its_inner_loop(lanes, inner):
    check("X[20, 32] Y[32]", bound(f"for t in TX(8):\n    for j in {lanes}:\n        {inner}"))


def test_a_sweep_reads_the_totals_of_the_one_before():
    body = """
    for b in BX(1):
        for sweep, i in T.grid(2, 2):
            for t in TX(8):
                previous = Y[i]
                with T.block("sum"):
                    vi, vk = T.axis.remap("SR", [i, t])
                    Y[vi + 1] += X[vi, vk] * previous
    """
    check("X[2, 8] Y[3]", bound(body))


def test_an_update_whose_load_is_outside_its_condition():
    body = """
    for t in TX(8):
        with T.block("sum"):
            vk = T.axis.reduce(8, t)
            with T.init():
                Y[0] = 0.0
            old = Y[0]
            if X[vk] > 0:
                Y[0] = old + X[vk]
    """
    check("X[8] Y[1]", bound(body))


def test_a_sum_into_an_element_that_a_table_chooses():
    body = """
    for i in range(4):
        for t in TX(8):
            with T.block("sum"):
                vi, vk = T.axis.spatial(4, (i * 8 + t) // 8), T.axis.reduce(8, (i * 8 + t) % 8)
                Y[N[vi]] += X[vi, vk]
    """
    function = script(buffers("X[4, 8] N[4] Y[9]", "int32"), bound(body))
    agrees(function, numbers(4, 8, dtype="int32"), np.int32([5, 0, 5, 8]), np.zeros(9, "int32"))


@pytest.mark.parametrize("size", [1, 3])
def test_a_sum_beside_a_loop_that_may_be_empty(size):
    body = """
    for b in BX(1):
        for t in TX(8):
            with T.block("sum"):
                vk = T.axis.reduce(8, t)
                Y[0] += X[vk]
        for y in TY(n - 1):
            Z[y] = 0.0
    """
    function = script(buffers("X[8] Y[1] Z['n']"), bound(body))
    agrees(function, numbers(8), numbers(1), numbers(size) + 20)


def test_a_sum_into_the_scratch_of_a_warp():
    body = """
    for y in TY(2):
        W = T.alloc_buffer(1, scope="warp")
        for t in TX(32):
            with T.block("sum"):
                vk = T.axis.reduce(32, t)
                with T.init():
                    W[0] = 0.0
                W[0] += X[y, vk]
        for t in TX(32):
            Y[y, t] = W[0]
    """
    kernel = tb.compile(script(buffers("X[2, 32] Y[2, 32]"), bound(body)), "gpusim")
    kernel(x := numbers(2, 32), y := np.zeros((2, 32), "float32"))
    assert (y == x.sum(axis=1, keepdims=True)).all()


def test_two_reductions_of_one_element_are_refused():
    body = """
    for t in TX(8):
        with T.block("sum"):
            vk = T.axis.reduce(8, t)
            Y[0] += X[vk]
        with T.block("product"):
            vk = T.axis.reduce(8, t)
            Y[0] *= X[vk]
    """
    refused("X[8] Y[1]", bound(body), "cannot be bound")


@pytest.mark.parametrize(("second", "factor"), [("L[t] * L[t]", "R[7 - t]"), ("2.0", "L[t]")])
def test_a_pipelined_fill_whose_scratch_has_other_readers(second, factor):
    body = f"""
    for b in BX(1):
        for k in T.serial(6, annotations={{"software_pipeline_stage": [0, 0, 0, 1]}}):
            S = T.alloc_buffer(8, scope="shared")
            R = T.alloc_buffer(8, scope="shared")
            L = T.alloc_buffer(8, scope="local")
            for t in TX(8):
                L[t] = X[k, t]
            for t in TX(8):
                S[t] = L[t]
            for t in TX(8):
                R[t] = {second}
            for t in TX(8):
                Y[t] += S[7 - t] * {factor}
    """
    check("X[6, 8] Y[8]", bound(body))


def test_a_pipelined_fill_through_scratch_of_symbolic_size():
    body = """
    for b in BX(1):
        for k in T.serial(6, annotations={"software_pipeline_stage": [0, 0, 2]}):
            S = T.alloc_buffer(8, scope="shared")
            L = T.alloc_buffer((8, n), scope="local")
            for t in TX(8):
                for i in range(n):
                    L[t, i] = X[k, t, i]
            for t in TX(8):
                S[t] = L[t, k % n]
            for t in TX(8):
                Y[t] += S[7 - t]
    """
    agrees(script(buffers("X[6, 8, 'n'] Y[8]"), bound(body)), numbers(6, 8, 3), numbers(8))


def test_a_pipelined_fill_that_nothing_reads():
    body = """
    for t in TX(5):
        for k in T.serial(3, annotations={"software_pipeline_stage": [0, 1]}):
            S = T.alloc_buffer(4, scope="shared")
            for j in range(4):
                S[j] = X[t, j]
            for j in range(0):
                Y[t] += S[j]
    """
    check("X[5, 4] Y[8]", bound(body))


def with_shared(*lines, after="Y[0] = S[0]"):
    """`lines` are the body of a loop over 8 threads."""
    inside = "".join(f"\n        {line}" for line in lines)
    start = 'for b in BX(1):\n    S = T.alloc_buffer(12, scope="shared")\n    for t in TX(8):'
    return bound(f"{start}{inside}\n    {after}")


@pytest.mark.parametrize(
    "lines",
    [
        ["S[t] = X[t]", "S[t + 1] = 0.0"],
        ["if t < 4: S[t] = X[t]", "else: Y[t] = S[t - 4]"],
        ["S[0] = X[t] * 2"],
        ["if t == 0: S[0] = 0.0", "S[t + 1] = S[t] + X[t]"],
        ["for k in range(3):", "    S[t] = X[t + k]", "    if t > 0: Y[t] += S[t - 1]"],
    ],
)
def test_an_order_in_shared_memory_that_barriers_would_reverse_is_refused(lines):
    refused("X[12] Y[8]", with_shared(*lines), "cannot be bound", target="cuda")


def test_the_simulator_is_left_a_race_that_it_can_see():
    kernel = tb.compile(script(buffers("X[12] Y[8]"), with_shared("S[0] = X[t]")), "gpusim")
    with pytest.raises(tb.SimulationError, match="data race in shared memory"):
        kernel(np.arange(12, dtype="float32"), numbers(8))


def test_an_order_in_shared_memory_that_barriers_keep():
    check("X[12] Y[8]", with_shared("S[t] = X[t]", "if t > 0: Y[t] = S[t - 1]"))


def test_halos_may_overlap():
    fill = "for k in range(3): S[t + k] = T.if_then_else(t + k > 0, X[t + k - 1] * 2, 0.0)"
    function = script(buffers("X[12] Y[8]"), with_shared(fill))
    assert "st.shared" in tb.compile(function, "cuda").source("ptx")


def test_threads_that_read_ahead_run_together():
    lines = ["for k in range(3):", "    S[t] = X[t + k]", "    Y[t] += S[7 - t]"]
    kernel = tb.compile(script(buffers("X[12] Y[8]"), with_shared(*lines, after="")), "gpusim")
    kernel(x := numbers(12), y := np.zeros(8, "float32"))
    np.testing.assert_array_equal(y, (x[:8] + x[1:9] + x[2:10])[::-1])


WHILE = "for b in BX(1):\n    while Z[0] < 20:\n        Z[0] += 1\n"


def test_a_while_in_one_kernel_leaves_the_others_checked():
    racing = "for t in TX(8):\n    X[t + 1] = X[t]"
    refused("X[9] Z[1]", bound(WHILE + racing), "cannot be bound", target="cuda")
    refused("Y[4, 4] Z[1]", bound(WHILE + "for i in TX(4):\n for j in TX(4): Y[i, j] = 0"), "lost")


def test_scratch_beside_a_while_is_widened():
    body = """for b in BX(1):
    L = T.alloc_buffer(8, scope="local")
    for t in TX(8):
        L[t] = X[t]
    for t in TX(8):
        Y[t] = L[7 - t]
    """
    function = script(buffers("X[8] Y[8] Z[1]"), bound(WHILE + body))
    with pytest.warns(UserWarning, match="`L` is made shared"):
        kernel = tb.compile(function, "gpusim")
    kernel(x := numbers(8), y := np.zeros(8, "float32"), numbers(1))
    np.testing.assert_array_equal(y, x[::-1])


def test_vector_stores_that_overlap_are_refused():
    body = 'for t in TX(8):\n    Y.vstore([t], X.vload([t * 2], "float32x2"))'
    refused("X[16] Y[9]", bound(body), "loop `t` cannot be", target="cuda")


def test_scratch_that_vectors_fill_is_widened():
    body = """for b in BX(1):
    L = T.alloc_buffer(16, scope="local")
    for t in TX(8):
        L.vstore([t * 2], X.vload([t * 2], "float32x2"))
    for t in TX(8):
        Y[t] = L[15 - t]
    """
    with pytest.warns(UserWarning, match="`L` is made shared"):
        kernel = tb.compile(script(buffers("X[16] Y[8]"), bound(body)), "gpusim")
    kernel(x := numbers(16), y := np.zeros(8, "float32"))
    np.testing.assert_array_equal(y, x[:7:-1])


def test_lanes_get_different_results_from_equal_rows():
    body = """for b in BX(1):
    S = T.alloc_buffer(8, "float16", scope="shared")
    for i in range(8):
        S[i] = X[i]
    for t in TX(32):
        pair = T.intrinsic("float16x2", "warp.ldmatrix", S.vload([0], "float16x8"))
        if T.Shuffle([pair], [0]) > 0:
            Y[t] = T.Shuffle([T.intrinsic("float16x2", "warp.ldmatrix", S[0:8])], [0])
    """
    function = script(buffers("X[8] Y[32]", "float16"), bound(body))
    with pytest.raises(tb.CompileError, match="some of them may skip it"):
        tb.compile(function, "gpusim")


def test_a_long_body_in_a_vectorized_loop_stays_a_loop():
    body = """for t in TX(2):
    for j in T.vectorized(16):
        for k in T.unroll(1400):
            Y[t * 16 + j] += X[k]
    """
    kernel = tb.compile(script(buffers("X[1400] Y[32]"), bound(body)), "gpusim")
    kernel(x := numbers(1400), y := np.zeros(32, "float32"))
    assert (y == x.sum()).all() and kernel.source("mlir").count("arith.addf") == 1400
