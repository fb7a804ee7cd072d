"""The simulator on what the lowering gives: missing barriers, and scripts with faults."""

import numpy as np
import pytest
from mlir.passmanager import PassManager

import gpu_workloads
import tirbridge as tb
from support.running import script
from tirbridge.ir.context import copy_module
from tirbridge.ir.structure import collect
from tirbridge.simulate.gpu import simulate


@pytest.mark.parametrize(
    ("sizes", "stages", "arch"),
    [
        ((64, 64, 48), 1, "sm_80"),
        ((45, 32, 43), 1, "sm_80"),
        ((64, 64, 48), 2, "sm_75"),
        ((64, 64, 48), 3, "sm_80"),
    ],
)
@pytest.mark.sampled(4)
def test_the_matmul_needs_each_of_its_barriers(sizes, stages, arch):
    sch = gpu_workloads.matmul(*sizes, (32, 32, 8), stages)
    lowered = copy_module(sch.func.operation)
    pipeline = f"builtin.module(tir-to-gpu{{arch={arch} simulated=true}})"
    passes = PassManager.parse(pipeline, lowered.context)
    passes.run(lowered.operation)
    copies = collect(lowered.operation, "nvgpu.device_async_copy")
    assert bool(copies) == (stages > 1 and arch == "sm_80")
    (m, n, k), rng = sizes, np.random.default_rng(0)
    a, b = rng.standard_normal((m, k), "float32"), rng.standard_normal((k, n), "float32")

    def run(without=None):
        """The host picks a kernel by alignment, so each kernel loses the same barrier."""
        module, c = copy_module(lowered.operation), np.zeros((m, n), "float32")
        kernels = [collect(each, "gpu.barrier") for each in collect(module.operation, "gpu.func")]
        for barriers in kernels if without is not None else ():
            barriers[without].erase()
        simulate(module, sch.func.name)(a, b, c)
        np.testing.assert_allclose(c, a @ b, atol=1e-4)
        return len(kernels[0])

    count = run()
    assert count >= (2 if stages == 1 else 1)
    for at in range(count):
        with pytest.raises(tb.SimulationError, match="data race in shared memory"):
            run(without=at)


BUFFERS = 'A: T.Buffer(64, "float32"), N: T.Buffer(64, "int32"), B: T.Buffer((8, 8), "float32")'
THREADS = 'for t in T.thread_binding(64, thread="threadIdx.x"):\n    '
LAUNCH = 'b = T.launch_thread("blockIdx.x", 8)\nt = T.launch_thread("threadIdx.x", 8)\n'


def fault(body, indices, **options):
    kernel = tb.compile(script(BUFFERS, body), target="gpusim", **options)
    with pytest.raises(tb.SimulationError) as caught:
        kernel(np.ones(64, "float32"), np.array(indices, "int32"), np.zeros((8, 8), "float32"))
    return str(caught.value)


@pytest.mark.parametrize(
    ("start", "statement", "expected"),
    [
        (THREADS, "B[2, 3] = A[t]", "global memory: thread 0 of block 0 writes B[2, 3], which"),
        (THREADS, "A[t] = A[63 - t]", "thread 0 of block 0 writes A[0], which thread 63"),
        (THREADS, "A[N[t]] = t", "writes A[5], which thread 63 of block 0 writes"),
        (LAUNCH, "B[0, t] = A[b]", "B[0, 0], which thread 0 of block 7 writes, and nothing orders"),
        (LAUNCH, "B[b, t] = B[t, b]", "data race in global memory"),
        (LAUNCH, "B[b, t // 2] = A[t]", "thread 0 of block 0 writes B[0, 0], which thread 1"),
        (THREADS, "B[t // 8, t % 8] = A[N[t] + 2]", "thread 62 of block 0: the index is 64"),
    ],
)
def test_a_faulty_script_is_quoted(start, statement, expected):
    message = fault(start + statement, [*range(63), 5])
    assert expected in message
    assert f">:{start.count(chr(10)) + 3}    {statement}\n" in message


def test_a_scatter_races_only_on_indices_that_repeat():
    a, order = np.zeros(64, "float32"), np.random.default_rng(0).permutation(64).astype("int32")
    kernel = tb.compile(script(BUFFERS, THREADS + "A[N[t]] = t"), target="gpusim")
    kernel(a, order, np.zeros((8, 8), "float32"))
    np.testing.assert_array_equal(a[order], np.arange(64))


TILE = f"""{LAUNCH}S = T.alloc_buffer((2, 4), "float32", scope="shared")
S[N[t] // 4, N[t] % 4] = A[t]
B[b, t] = S[t // 4, t % 4]"""


def test_faults_in_shared_memory_name_the_element():
    message = fault(TILE, [0, 1, 2, 3, 4, 6, 6, 7] * 8)
    assert "race in shared memory: thread 5 of block 0 writes S[1, 2], which thread 6" in message
    message = fault(TILE.replace("S[N[t]", "if t < 7:\n    S[N[t]"), range(64))
    assert "unwritten shared memory: thread 7 of block 0 reads S[1, 3]" in message
    assert "B[b, t] = S[t // 4, t % 4]" in message


def test_debug_checks_each_axis():
    message = fault(THREADS + "A[t] = B[0, N[t]]", range(64), debug=True)
    assert "`B`" in message and "axis 1, in thread 8 of block 0" in message
    assert "the index is 8 and the extent is 8" in message
