"""`bind`, and schedules of bound loops. They run in the simulator, not on a GPU."""

import numpy as np
import pytest

import gpu_workloads
import tirbridge as tb
from support.programs import argmax, matmul, reduction, row_sum, stages, two_stages
from support.running import script
from support.scheduling import extents, refused, scheduled


def simulated(function, **options):
    return scheduled(function, target="gpusim", **options)


def run(sch, *inputs, shape):
    output = np.full(shape, np.nan, "float32")
    tb.compile(sch, target="gpusim")(*inputs, output)
    return output


def normal(*shape):
    return np.random.default_rng(0).standard_normal(shape, dtype="float32")


@pytest.mark.parametrize(
    ("sizes", "is_symbolic", "stages"),
    [
        ((64, 64, 32), False, 1),
        ((45, 70, 19), False, 1),
        ((45, 64, 16), True, 1),
        ((64, 64, 40), False, 2),
        ((45, 70, 19), False, 3),
    ],
)
@pytest.mark.sampled(4)
def test_the_shared_memory_matmul(sizes, is_symbolic, stages):
    m, n, k = sizes
    sch = gpu_workloads.matmul("m" if is_symbolic else m, n, k, (32, 32, 8), stages)
    a, b = normal(m, k), normal(k, n)
    np.testing.assert_allclose(run(sch, a, b, shape=(m, n)), a @ b, atol=1e-4)


@pytest.mark.parametrize("shape", [(64, 32), (45, 77)])
def test_the_transpose(shape):
    x = normal(*shape)
    np.testing.assert_array_equal(run(gpu_workloads.transpose(*shape), x, shape=x.T.shape), x.T)


@pytest.mark.parametrize("columns", [512, 333])
def test_the_softmax(columns):
    x = normal(5, columns)
    expected = np.exp(x) / np.exp(x).sum(axis=1, keepdims=True)
    actual = run(gpu_workloads.softmax(5, columns), x, shape=x.shape)
    np.testing.assert_allclose(actual, expected, rtol=1e-5)


@pytest.mark.parametrize("threads", [7, 77])
def test_the_sum_of_odd_width(threads):
    x = normal(3, 201)
    actual = run(gpu_workloads.row_sum(3, 201, threads), x, shape=3)
    np.testing.assert_allclose(actual, x.sum(axis=1), atol=1e-4)


def stage_mirrored_rows(sch):
    i, j = sch.get_loops("Y")
    group, row = sch.split(i, [2, 3])
    stage = sch.cache_read("Y", 0, "shared")
    sch.compute_at(stage, row)
    sch.bind(group, "blockIdx.x")
    sch.bind(j, "threadIdx.x")
    return sch.get_loops(stage)[-1]


MIRROR = stages("X[6, 48] Y[6, 48]", ("Y", "i:6 j:48", "Y[vi, vj] = X[vi, 47 - vj]"))


def test_a_shared_tile_that_is_refilled():
    with simulated(MIRROR) as sch:
        sch.bind(stage_mirrored_rows(sch), "threadIdx.x")


def test_a_statement_outside_the_threads_runs_once():
    with simulated(MIRROR) as sch:
        stage_mirrored_rows(sch)


def test_extents_must_agree():
    sch = tb.Schedule(MIRROR)
    _, inner = sch.split(stage_mirrored_rows(sch), [None, 16])
    with refused(sch, "threadIdx.x has extent 16 in loop `ax0_1`, but 48 in loop `j`"):
        sch.bind(inner, "threadIdx.x")


def test_a_nest_may_not_lose_iterations():
    sch = tb.Schedule(stages("Y[8, 8]", ("Y", "i:8 j:8", "Y[vi, vj] = vi")))
    i, j = sch.get_loops("Y")
    sch.bind(i, "threadIdx.x")
    with refused(sch, "iterations would be lost"):
        sch.bind(j, "threadIdx.x")


@pytest.mark.parametrize("is_bound_first", [True, False])
def test_a_shared_stage_covers_its_threads(is_bound_first):
    with simulated(two_stages("Y[vi] = P[vi] + P[vi + 2]", 34, 32)) as sch:
        sch.set_scope("P", 0, "shared")
        block, thread = sch.split(*sch.get_loops("Y"), [None, 8])
        sch.bind(block, "blockIdx.x")
        if is_bound_first:
            sch.bind(thread, "threadIdx.x")
        sch.compute_at("P", thread)
        sch.bind(thread, "threadIdx.x")
        assert extents(sch, "P") == [4, 8, 10 if is_bound_first else 3]
        _, fetch = sch.split(sch.get_loops("P")[-1], [None, 8])
        if is_bound_first:
            sch.bind(fetch, "threadIdx.x")
        else:
            with refused(sch, "`P` depends on loop `i_1`"):
                sch.bind(fetch, "threadIdx.x")


def test_thread_blocks_may_not_depend_on_each_other():
    sch = tb.Schedule(row_sum())
    with refused(sch, r"reads Y\[0\]"):
        sch.bind(sch.get_loops("Y")[1], "blockIdx.x")

    sch = tb.Schedule(MIRROR)
    sch.bind(sch.get_loops("Y")[0], "blockIdx.y")
    stage = sch.cache_read("Y", 0, "global")
    sch.compute_at(stage, sch.get_loops("Y")[0])
    with refused(sch, "one thread block would depend on another"):
        sch.bind(sch.get_loops("Y")[1], "blockIdx.x")


def test_a_loop_around_blocks_must_stay_on_the_host():
    function = stages("X[5, 8]", ("X", "i:1..5 j:1..8", "X[vi, vj] += X[vi - 1, vj - 1]"))
    with simulated(function) as sch:
        i, j = sch.get_loops("X")
        sch.bind(j, "blockIdx.x")
        outer = sch.add_unit_loop(i)
        with refused(sch, "one thread block would depend on another"):
            sch.bind(outer, "threadIdx.x")


def test_threads_may_hand_over_between_statements():
    function = stages("X[5, 8]", ("X", "i:1..5 j:1..8", "X[vi, vj] += X[vi - 1, vj - 1]"))
    with simulated(function) as sch:
        i, j = sch.get_loops("X")
        sch.bind(j, "threadIdx.x")
        sch.bind(sch.add_unit_loop(i), "blockIdx.x")


def test_an_extent_must_be_known_at_launch():
    sch = tb.Schedule(stages("Y[6, 6]", ("Y", "i:6 j:i+1", "Y[vi, vj] = 1")))
    i, j = sch.get_loops("Y")
    sch.bind(i, "blockIdx.x")
    with refused(sch, "not known when the kernel is launched"):
        sch.bind(j, "threadIdx.x")
    with refused(sch, "a tag is blockIdx"):
        sch.bind(j, "warpIdx.x")
    with refused(sch, "is bound to blockIdx.x"):
        sch.split(i, [None, 2])


def test_only_reducers_reduce_across_threads():
    with simulated(row_sum(start=3)) as sch:
        i, k = sch.get_loops("Y")
        sch.bind(k, "threadIdx.x")
        sch.bind(i, "threadIdx.y")
    folded = stages("X[4] Y[]", ("Y", "k!4", reduction("Y[()]", 0, "Y[()] * 2 + X[vk]")))
    for function, block in [(folded, "Y"), (argmax, "argmax")]:
        sch = tb.Schedule(function)
        with refused(sch, "which iteration k=0 writes"):
            sch.bind(sch.get_loops(block)[-1], "threadIdx.x")


@pytest.mark.parametrize("size", [256, 100, "n"])
def test_a_sum_in_two_kernels(size):
    function = stages(f"X[{size}] Y[]", ("Y", f"k!{size}", reduction("Y[()]", 1, "Y[()] + X[vk]")))
    with simulated(function, sizes=(3, 300)) as sch:
        _, block, thread = sch.split(*sch.get_loops("Y"), [None, 8, 32])
        sch.rfactor(block, 0)
        sch.reorder(block, sch.get_loops("Y_rf")[0])
        sch.bind(block, "blockIdx.x")
        sch.bind(thread, "threadIdx.x")
        sch.bind(*sch.get_loops("Y"), "threadIdx.x")


def shared_by_hand(fill, read):
    return script(
        'X: T.Buffer((3, 8), "float32"), Y: T.Buffer((3, 8), "float32")',
        f"""
        S = T.alloc_buffer(8, "float32", scope="shared")
        for b in T.thread_binding(3, thread="blockIdx.x"):
            for t in T.thread_binding(8, thread="threadIdx.x"):
                if {fill}:
                    S[t] = X[b, t]
            T.tvm_storage_sync("shared")
            for t in T.thread_binding(8, thread="threadIdx.x"):
                Y[b, t] = S[{read}]
        """,
    )


def test_shared_scratch_belongs_to_a_block_where_that_cannot_be_proved():
    function, x = shared_by_hand("X[b, t] < 99", "7 - t"), normal(3, 8)
    np.testing.assert_array_equal(run(function, x, shape=x.shape), x[:, ::-1])
    tb.compile(function, target="cuda")


def test_shared_scratch_that_a_block_does_not_fill():
    function = shared_by_hand("t < 4 or b == 0", "7 - t")
    with pytest.raises(tb.SimulationError, match="unwritten"):
        run(function, normal(3, 8), shape=(3, 8))
    with pytest.raises(tb.CompileError, match="cannot be bound to blockIdx"):
        tb.compile(function, target="cuda")


def test_two_kernels_with_scratch_between_them():
    with simulated(two_stages("Y[vi] = P[n - 1 - vi]", "n", "n"), sizes=(1, 70)) as sch:
        for name, threads in [("P", 32), ("Y", 8)]:
            outer, inner = sch.split(*sch.get_loops(name), [None, threads])
            sch.bind(outer, "blockIdx.x")
            sch.bind(inner, "threadIdx.x")


def test_a_scope_that_is_too_narrow_is_widened():
    with pytest.warns(match="`C_local` is made global, not local"), simulated(matmul()) as sch:
        sch.bind(sch.get_loops("C")[0], "blockIdx.x")
        sch.cache_write("C", 0, "local")
    with pytest.warns(match="`X_local` is made shared, not local"), simulated(MIRROR) as sch:
        i, j = sch.get_loops("Y")
        stage = sch.cache_read("Y", 0, "local")
        sch.compute_at(stage, i)
        sch.bind(i, "blockIdx.x")
        sch.bind(j, "threadIdx.x")
        sch.bind(sch.get_loops(stage)[-1], "threadIdx.x")


def test_a_race_written_by_hand_does_not_compile_for_cuda():
    body = 'for i in T.thread_binding(8, thread="threadIdx.x"):\n    X[i + 1] = X[i]'
    with pytest.raises(
        tb.CompileError, match=r"cannot be bound to threadIdx.x: iteration i=1 reads"
    ):
        tb.compile(script('X: T.Buffer(9, "float32")', body), target="cuda -arch=sm_90")


@pytest.mark.parametrize("source", ["j", "i"])
def test_a_nested_fill_may_go_through_a_call(source):
    shared = 'memref<8xf32, #tir.scope<"shared">>'
    function = tb.parse(f"""
    func.func private @fill(%X: memref<8xf32>, %S: {shared}, %from: index, %to: index) {{
      %x = memref.load %X[%from] : memref<8xf32>
      memref.store %x, %S[%to] : {shared}
      return
    }}
    func.func @main(%X: memref<8xf32>, %Y: memref<8xf32>) {{
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %c8 = arith.constant 8 : index
      tir.for thread_binding "threadIdx.x" %i from %c0 extent %c8 step %c1 {{
        %S = tir.alloc() : {shared}
        tir.for serial %j from %c0 extent %c8 step %c1 {{
          tir.block "fill" {{
            func.call @fill(%X, %S, %{source}, %j) : (memref<8xf32>, {shared}, index, index) -> ()
          }}
        }}
        %s = memref.load %S[%c1] : {shared}
        memref.store %s, %Y[%i] : memref<8xf32>
      }}
      return
    }}""")
    sch = tb.Schedule(function)
    inner = sch.get_loops("fill")[-1]
    if source == "i":
        with refused(sch, "`S` depends on loop `i`"):
            sch.bind(inner, "threadIdx.x")
    else:
        sch.bind(inner, "threadIdx.x")
        np.testing.assert_array_equal(run(sch, normal(8), shape=8), normal(8)[[1] * 8])


def test_an_init_is_not_left_inside_the_threads_that_share_its_sum():
    sch = tb.Schedule(row_sum(5, 8))
    i, k = sch.get_loops("Y")
    sch.reorder(k, i)
    sch.bind(k, "threadIdx.x")
    with refused(sch, r"reads Y\[0\], which iteration k=0, i=0 of `Y_init` writes"):
        sch.decompose_reduction("Y", i)
    sch.decompose_reduction("Y", k)
    x = np.random.default_rng(0).standard_normal((5, 8), "float32")
    np.testing.assert_allclose(run(sch, x, shape=5), x.sum(1), atol=1e-5)


@pytest.mark.parametrize("bounds", ["k, 7", "k + 1"])
def test_threads_that_reduce_together_cannot_choose_the_range_of_the_result(bounds):
    body = f"""
    for k in range(7):
        for i in range({bounds}):
            with T.block("D"):
                vi, vk = T.axis.spatial(7, i), T.axis.reduce(7, k)
                with T.init():
                    D[vi] = 2.0
                D[vi] += C[vi, vk]"""
    sch = tb.Schedule(script("C: T.Buffer((7, 7)), D: T.Buffer(7)", body))
    with pytest.raises(tb.ScheduleError, match=r"cannot bind loop `k`.*D\["):
        sch.bind(sch.get_loops("D")[0], "threadIdx.x")
