"""Hand-written GPU programs through `--tir-to-gpu`. They run in the simulator, not on a GPU."""

import re

import numpy as np
import pytest

import gpu_workloads
import tirbridge as tb
from support.gpu_programs import (
    agrees,
    bound,
    buffers,
    check,
    lowered,
    numbers,
    refused,
    scratch,
    unified,
)
from support.running import script


def test_sibling_loops_that_keep_to_their_elements_need_no_barrier():
    body = """
    for b in T.thread_binding(3, "blockIdx.x"):
        for t in T.thread_binding(4, "threadIdx.x"):
            for k in range(8):
                Y[b, t * 8 + k] = X[b, t * 8 + k] * 2
        for t in T.thread_binding(4, "threadIdx.x"):
            for k in range(8):
                Z[b, t * 8 + k] = Y[b, t * 8 + 7 - k] + 1
    """
    check("X[3, 32] Y[3, 32] Z[3, 32]", body, barriers=0)


def test_global_memory_handed_between_sibling_loops():
    body = """
    for b in T.thread_binding(3, "blockIdx.x"):
        for step in range(3):
            for t in T.thread_binding(40, "threadIdx.x"):
                Y[b, t] = X[b, (t + 1) % 40] * 2
            for t in T.thread_binding(40, "threadIdx.x"):
                X[b, t] = Y[b, 39 - t] + 1
    """
    check("X[3, 40] Y[3, 40]", body, barriers=2)


def test_a_statement_outside_the_thread_loops_runs_once():
    body = """
    for b in T.thread_binding(2, "blockIdx.x"):
        for k in range(5):
            S[b] = S[b] + X[b, k]
        for y in T.thread_binding(3, "threadIdx.y"):
            R[b, y] = R[b, y] + S[b]
            for x in T.thread_binding(5, "threadIdx.x"):
                Y[b, y, x] = Y[b, y, x] + R[b, y]
    """
    check("X[2, 5] S[2] R[2, 3] Y[2, 3, 5]", body, barriers=2)


def test_a_statement_outside_the_block_loops_runs_once():
    body = """
    for t in T.thread_binding(4, "threadIdx.x"):
        S = T.alloc_buffer((1,), "float32", scope="shared")
        S[0] = X[t] + 1
        Z[t] = Z[t] + 1
        for b in T.thread_binding(3, "blockIdx.x"):
            Y[b, t] = S[0]
    """
    check("X[4] Y[3, 4] Z[4]", body)


@pytest.mark.parametrize("size", [1, 6])
def test_a_statement_runs_beside_an_empty_thread_loop(size):
    body = """
    for b in T.thread_binding(1, "blockIdx.x"):
        Y[0] = X[0]
        for t in T.thread_binding(X.shape[0] - 1, "threadIdx.x"):
            Y[t + 1] = X[t + 1] - X[t]
    """
    agrees(script(buffers('X["n"] Y["n"]'), body), numbers(size), numbers(size) + 1)


def test_bound_loops_with_a_minimum():
    body = """
    for b in T.thread_binding(2, 5, "blockIdx.y"):
        for t in T.thread_binding(3, 8, "threadIdx.z"):
            Y[b, t] = X[b, t] + t
    """
    check("X[5, 8] Y[5, 8]", body)


def test_launched_threads_share_a_buffer_and_its_padding():
    body = """
    b = T.launch_thread("blockIdx.x", 2)
    y = T.launch_thread("threadIdx.y", 8)
    x = T.launch_thread("threadIdx.x", 8)
    S = T.alloc_buffer((8, 9), "float32", scope="shared")
    S[y, x] = X[b, y, x]
    Y[b, y, x] = S[x, y]
    """
    x, y = numbers(2, 8, 8), numbers(2, 8, 8)
    kernel = tb.compile(script(buffers("X[2, 8, 8] Y[2, 8, 8]"), body), target="gpusim")
    kernel(x, y)
    np.testing.assert_array_equal(y, x.transpose(0, 2, 1))
    assert scratch(kernel.source("mlir"), "S") == [72]


def test_a_tree_reduction_by_hand():
    body = """
    b = T.launch_thread("blockIdx.x", 3)
    t = T.launch_thread("threadIdx.x", 64)
    S = T.alloc_buffer((64,), "float32", scope="shared")
    S[t] = X[b, t]
    for level in range(6):
        width = 32 >> level
        if t < width:
            S[t] = S[t] + S[t + width]
    if t == 0:
        Y[b] = S[0]
    """
    x, y = numbers(3, 64), numbers(3)
    tb.compile(script(buffers("X[3, 64] Y[3]"), body), target="gpusim")(x, y)
    np.testing.assert_array_equal(y, x.sum(axis=1))


def test_a_race_on_global_memory_is_left_for_the_simulator():
    body = """
    t = T.launch_thread("threadIdx.x", 8)
    Y[t] = X[t]
    Z[t] = Y[7 - t]
    """
    kernel = tb.compile(script(buffers("X[8] Y[8] Z[8]"), body), target="gpusim")
    with pytest.raises(tb.SimulationError, match="race"):
        kernel(numbers(8), numbers(8), numbers(8))


def test_a_fill_that_every_thread_repeats_has_one_writer():
    body = """
    for t in T.thread_binding(8, "threadIdx.x"):
        for step in range(2):
            S = T.alloc_buffer((8,), "float32", scope="shared")
            for k in range(8):
                S[k] = X[step, k]
                S[k] += 1
            Y[step, t] = S[7 - t]
    """
    assert scratch(check("X[2, 8] Y[2, 8]", body, barriers=2), "S") == [8]


@pytest.mark.parametrize("scope", ["shared", "global", "shared.dyn"])
def test_each_row_of_threads_gets_its_own_part(scope):
    body = f"""
    for b in T.thread_binding(2, "blockIdx.x"):
        for y in T.thread_binding(4, "threadIdx.y"):
            if b * 4 + y < 7:
                for step in range(2):
                    S = T.alloc_buffer((6,), "float32", scope="{scope}")
                    for x in T.thread_binding(6, "threadIdx.x"):
                        S[x] = X[b * 4 + y, x] + step
                    for x in T.thread_binding(6, "threadIdx.x"):
                        Y[b * 4 + y, x] += S[5 - x]
    """
    text = check("X[7, 6] Y[7, 6]", body)
    assert ("gpu.dynamic_shared_memory" in text) == (scope == "shared.dyn")


def test_barriers_leave_both_arms_of_a_branch():
    body = """
    for y in T.thread_binding(4, "threadIdx.y"):
        S = T.alloc_buffer((6,), "float32", scope="shared")
        if X[y, 0] > 0:
            first = X[y, 1]
            for x in T.thread_binding(6, "threadIdx.x"):
                S[x] = X[y, x]
            for x in T.thread_binding(6, "threadIdx.x"):
                Y[y, x] = S[5 - x] + first
        else:
            for x in T.thread_binding(6, "threadIdx.x"):
                S[x] = -X[y, x]
            for x in T.thread_binding(6, "threadIdx.x"):
                Y[y, x] = S[(x + 1) % 6]
    """
    x = numbers(4, 6)
    x[:, 0] = [1, -1, -1, 1]
    agrees(script(buffers("X[4, 6] Y[4, 6]"), body), x, numbers(4, 6))


UNEVEN = """
for y in T.thread_binding(4, "threadIdx.y"):
    for step in range({count}):
        S = T.alloc_buffer((6,), "float32", scope="shared")
        for x in T.thread_binding(6, "threadIdx.x"):
            S[x] = Y[y, x]
        for x in T.thread_binding(6, "threadIdx.x"):
            Y[y, x] = S[(x + 1) % 6] + step
"""


def test_barriers_in_a_loop_that_threads_run_unevenly():
    check("X[4] Y[4, 6]", UNEVEN.format(count="y + 1"))
    refused("X[4] Y[4, 6]", UNEVEN.format(count='T.Cast("int32", X[y])'), "a common bound")


def test_barriers_in_a_while_loop():
    body = """
    for b in T.thread_binding(2, "blockIdx.x"):
        S = T.alloc_buffer((6,), "float32", scope="shared")
        while N[b] < 12:
            for x in T.thread_binding(6, "threadIdx.x"):
                S[x] = Y[b, x]
            for x in T.thread_binding(6, "threadIdx.x"):
                Y[b, x] = S[(x + 1) % 6] + N[b]
            N[b] += 2
        N[b] = 0
    """
    check("N[2] Y[2, 6]", body)


@pytest.mark.parametrize("order", ["bvt", "vbt", "btv"])
@pytest.mark.parametrize("scope", ["local", "global"])
@pytest.mark.sampled(5)
def test_virtual_threads_share_a_fill_and_keep_their_own_sums(order, scope):
    tags = {"b": "blockIdx.x", "v": "vthread.x", "t": "threadIdx.x"}
    extents = {"b": 2, "v": 3, "t": 4}
    first, second, third = (f'{n} in T.thread_binding({extents[n]}, "{tags[n]}")' for n in order)
    body = f"""
    for {first}:
        for {second}:
            for {third}:
                total = T.alloc_buffer((1,), "float32", scope="{scope}")
                total[0] = 0
                for k0 in range(3):
                    S = T.alloc_buffer((4,), "float32", scope="shared")
                    for x in T.thread_binding(4, "threadIdx.x"):
                        S[x] = W[k0 * 4 + x]
                    for k1 in range(4):
                        total[0] += S[k1] * X[b * 12 + v * 4 + t, k0 * 4 + k1]
                Y[b * 12 + v * 4 + t] = total[0]
    """
    text = check("X[24, 12] W[12] Y[24]", body, barriers=2)
    assert scratch(text, "S") == [4]
    assert len(re.findall(r"memref.store .*workgroup", text)) == 1


def test_virtual_threads_with_a_shared_tile_each():
    body = """
    for v in T.thread_binding(3, "vthread.y"):
        S = T.alloc_buffer((4,), "float32", scope="shared")
        for t in T.thread_binding(4, "threadIdx.x"):
            S[t] = X[v, t]
        for t in T.thread_binding(4, "threadIdx.x"):
            Y[v, t] = S[3 - t]
    """
    check("X[3, 4] Y[3, 4]", body, barriers=1)


def test_a_symbolic_number_of_virtual_threads():
    body = """
    for t in T.thread_binding(4, "threadIdx.x"):
        for v in T.thread_binding(X.shape[0], "vthread.x"):
            Y[v, t] = X[v, t] + 1
    """
    agrees(script(buffers('X["n", 4] Y["n", 4]'), body), numbers(5, 4), numbers(5, 4))


@pytest.mark.parametrize(
    ("outer", "inner", "message"),
    [
        ((33, "threadIdx.y"), (32, "threadIdx.x"), "1056 threads, but the limit is 1024"),
        (
            (65, "threadIdx.z"),
            (1, "threadIdx.x"),
            "threadIdx.z with extent 65, but the limit is 64",
        ),
        ((65536, "blockIdx.y"), (1, "threadIdx.x"), "extent 65536, but the limit is 65535"),
    ],
)
def test_the_limits_of_a_launch(outer, inner, message):
    body = f"""
    for i in T.thread_binding{outer}:
        for j in T.thread_binding{inner}:
            Y[i, j] = 0
    """
    refused(f"Y[{outer[0]}, {inner[0]}]", body, message)


def test_no_pass_hides_an_extent_mismatch():
    body = """
    for b in T.thread_binding(2, "blockIdx.x"):
        for t in T.thread_binding(8, "threadIdx.x"):
            Y[b, t] = 0
        if b > 5:
            for u in T.thread_binding(1, "threadIdx.x"):
                Y[b, u] = 1
    """
    refused("Y[2, 8]", body, "threadIdx.x with extent 1, .* extent 8")


def test_several_kernels_in_a_host_loop_with_scratch_between_them():
    body = """
    n = X.shape[0]
    P = T.alloc_buffer((n,), "float32")
    scale = X[0] + 1
    for step in range(steps):
        for b in T.thread_binding((n + 7) // 8, "blockIdx.x"):
            for t in T.thread_binding(8, "threadIdx.x"):
                if b * 8 + t < n:
                    P[b * 8 + t] = X[b * 8 + t] + scale
        if step != 1:
            for b in T.thread_binding(n - 1, "blockIdx.x"):
                X[b] = P[b + 1] - step
        X[n - 1] = P[0]
    """
    function = script(buffers('X["n"]') + ", steps: T.int32", body)
    for size in (1, 19):
        assert agrees(function, numbers(size), 3).count("gpu.launch_func") == 4


def test_a_function_with_no_binding_runs_on_one_thread():
    body = """
    L = T.alloc_buffer((4,), "float32", scope="local")
    for i in T.parallel(4):
        L[i] = X[i] * 2
    for i in T.vectorized(4):
        Y[i] = L[3 - i]
    """
    assert "known_block_size = array<i32: 1, 1, 1>" in check("X[4] Y[4]", body, barriers=0)


def test_the_host_cannot_read_a_buffer():
    body = """
    if X[0] > 0:
        for t in T.thread_binding(4, "threadIdx.x"):
            Y[t] = 0
    """
    refused("X[4] Y[4]", body, "runs on the host, so it cannot depend on the contents of a buffer")


def test_debug_checks_an_index_that_is_data():
    body = """
    for t in T.thread_binding(4, "threadIdx.x"):
        Y[t] = X[T.Cast("int32", X[t])]
    """
    kernel = tb.compile(script(buffers("X[4] Y[4]"), body), target="gpusim", debug=True)
    x, y = np.array([3, 0, 1, 1], "float32"), numbers(4)
    kernel(x, y)
    np.testing.assert_array_equal(y, [1, 3, 0, 0])
    with pytest.raises(tb.Error, match=r"read of `X` .* out of bounds"):
        kernel(x + 1, y)


def test_text_with_calls_views_and_affine_ops():
    module = tb.parse("""
    func.func private @square(%x: f32) -> f32 {
      %y = arith.mulf %x, %x : f32
      return %y : f32
    }
    func.func @f(%X: memref<4x8xf32>, %Y: memref<4x8xf32>) {
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %c4 = arith.constant 4 : index
      %P = memref.alloc() : memref<8xf32>
      affine.for %j = 0 to 8 {
        %x = affine.load %X[1, 7 - %j] : memref<4x8xf32>
        %y = func.call @square(%x) : (f32) -> f32
        affine.store %y, %P[%j] : memref<8xf32>
      }
      tir.for thread_binding "threadIdx.x" %t from %c0 extent %c4 step %c1 {
        %row = memref.subview %Y[%t, 0] [1, 8] [1, 1]
            : memref<4x8xf32> to memref<8xf32, strided<[1], offset: ?>>
        scf.for %j = %c0 to %c4 step %c1 {
          %p = memref.load %P[%j] : memref<8xf32>
          %y = func.call @square(%p) : (f32) -> f32
          memref.store %y, %row[%j] : memref<8xf32, strided<[1], offset: ?>>
        }
      }
      memref.dealloc %P : memref<8xf32>
      return
    }
    """)
    x, y = numbers(4, 8), np.zeros((4, 8), "float32")
    tb.compile(module, target="gpusim")(x, y)
    np.testing.assert_array_equal(y, np.tile([*x[1, :3:-1] ** 4, 0, 0, 0, 0], (4, 1)))


def test_a_schedule_compiles_the_same_after_unification():
    a, b, c = numbers(45, 19), numbers(19, 70), numbers(45, 70)
    schedule = gpu_workloads.matmul(45, 70, 19, (32, 32, 8))
    tb.compile(unified(schedule.func), target="gpusim")(a, b, c)
    np.testing.assert_array_equal(c, a @ b)


def test_a_ragged_matmul_tests_no_sum():
    text = lowered(gpu_workloads.matmul(45, 71, 16, (32, 32, 8)))
    depths = {len(indent) for indent in re.findall(r"\n( +)%\w+ = math.fma", text)}
    assert depths == {len(re.search(r"\n( +)gpu.barrier", text)[1])}


def test_the_tiled_matmul_has_two_barriers_and_no_branch():
    aligned, _ = lowered(gpu_workloads.matmul(256, 256, 64)).split("gpu.func")[1:]
    assert aligned.count("gpu.barrier") == 2
    assert "scf.if" not in aligned
    assert not re.search(r"memref.(load|store) .*(workgroup|%arg)", aligned)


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


def test_a_long_body_in_a_vectorized_loop_stays_a_loop():
    body = """for t in TX(2):
    for j in T.vectorized(16):
        for k in T.unroll(1400):
            Y[t * 16 + j] += X[k]
    """
    kernel = tb.compile(script(buffers("X[1400] Y[32]"), bound(body)), "gpusim")
    kernel(x := numbers(1400), y := np.zeros(32, "float32"))
    assert (y == x.sum()).all() and kernel.source("mlir").count("arith.addf") == 1400
