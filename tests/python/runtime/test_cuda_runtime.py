"""Constants, streams, graphs and late reports, against the stand-in for the driver.

No GPU runs these. The GPU kit has their counterparts for one.
"""

import numpy as np
import pytest
from mlir.passmanager import PassManager

import tirbridge as tb
from support import mock_cuda
from support.children import run_python
from support.mock_cuda import (
    DeviceArray,
    capturing,
    compile_and_emulate,
    on_device,
    take_history,
    with_mock_driver,
)
from support.running import script
from support.runtime_programs import arguments, gather, two_steps
from tirbridge.simulate.gpu.host import simulate

WAITS = ("cuStreamSynchronize", "cuCtxSynchronize")
X = np.random.default_rng(0).standard_normal((5, 6), "float32")


def biased(bias):
    """Under the rules, which leave the constant's definition inside the kernel."""
    module = tb.from_linalg(f"""
        func.func @biased(%x: tensor<5x6xf32>) -> tensor<5x6xf32> {{
          %w = arith.constant dense<"0x{bias.tobytes().hex()}"> : tensor<5x6xf32>
          %y = arith.addf %x, %w : tensor<5x6xf32>
          return %y : tensor<5x6xf32>
        }}""")
    return tb.auto_schedule(module, "cuda")


@with_mock_driver
def test_a_constant_is_uploaded_once_to_each_device():
    for bias, uploads in (X / 3, [0, 1]), (X / 7, [0, 1]), (X / 3, []):
        kernel = compile_and_emulate(biased(bias))
        for device in 0, 1, 0, 1:
            y = np.zeros_like(X)
            kernel(*on_device(X, y, device=device))
            np.testing.assert_array_equal(y, X + bias)
        assert [call[-1] for call in take_history("cuMemcpyHtoDAsync_v2")] == uploads


def test_a_constant_in_the_simulator():
    y = np.zeros_like(X)
    tb.compile(biased(X / 3), "gpusim")(X, y)
    np.testing.assert_array_equal(y, X + X / 3)


def test_the_simulator_refuses_host_memory_in_a_launch():
    module = tb.Module({"biased": biased(X).func})._link()
    PassManager.parse("builtin.module(tir-to-gpu{simulated})", module.context).run(module.operation)
    function = next(op for op in module.body.operations if op.operation.name == "func.func")
    copy = next(op for op in function.regions[0].blocks[0] if op.operation.name == "gpu.memcpy")
    on_gpu, on_host = copy.operands
    for use in [
        use for use in on_gpu.uses if use.owner.operation.name == "memref.reinterpret_cast"
    ]:
        use.owner.operands[use.operand_number] = on_host
    with pytest.raises(tb.SimulationError, match="which is in host memory"):
        simulate(module, "biased")(X, np.zeros_like(X))


@with_mock_driver
def test_the_stand_in_refuses_host_memory_in_a_launch():
    class Mislabelled(DeviceArray):
        def __dlpack__(self, **_):
            capsule = super().__dlpack__()
            mock_cuda.DRIVER.mock_forget_arrays()
            return capsule

    a, scale, b = arguments()
    with pytest.raises(tb.DeviceError, match="cuLaunchKernel failed"):
        tb.compile(two_steps, "cuda")(Mislabelled(a), scale, Mislabelled(b))


@pytest.mark.parametrize(
    ("start", "cause"), [("dense<1.0>", "written"), ("uninitialized", "value")]
)
def test_a_global_that_is_no_constant_is_refused(start, cause):
    module = tb.parse(f"""
        memref.global "private" @total : memref<f32> = {start}
        func.func @f(%A: memref<f32>) {{
          %total = memref.get_global @total : memref<f32>
          %x = memref.load %A[] : memref<f32>
          memref.store %x, %total[] : memref<f32>
          return
        }}""")
    with pytest.raises(tb.CompileError, match=f"the global `total.* {cause}, but a GPU gets only"):
        tb.compile(module, "cuda")


def gather_arguments(bad=None):
    a, n = np.arange(1, 9, dtype="float32") / 3, np.arange(64, dtype="int32") % 8
    if bad is not None:
        n[40] = bad
    return a, n, np.ones(64, "float32")


@with_mock_driver
def test_a_bad_index_is_skipped_with_no_wait_and_the_next_call_reports_it():
    kernel, (a, n, b) = compile_and_emulate(gather), gather_arguments(-5)
    kernel(*on_device(a, n, b))
    assert take_history(*WAITS) == []
    np.testing.assert_array_equal(b, np.where(n < 0, 0, a[n]))

    a, n, b = gather_arguments()
    with pytest.raises(tb.BoundsError, match=r"did not run.*read of `A` at .*index is -5 .* is 8"):
        kernel(*on_device(a, n, b))
    assert (b == 1).all()
    kernel(*on_device(a, n, b))
    np.testing.assert_array_equal(b, a[n])


@with_mock_driver
def test_synchronize_reports_a_bad_store_once():
    body = 'for i in T.thread_binding(8, thread="threadIdx.x"):\n    B[N[i]] = i + 1'
    kernel = compile_and_emulate(script('N: T.Buffer((8,), "int32"), B: T.Buffer((8,))', body))
    memory = np.zeros(12, "float32")
    kernel(*on_device(np.arange(1, 9, dtype="int32"), memory[:8]))
    assert memory.tolist() == [*range(8), 0, 0, 0, 0]
    with pytest.raises(tb.BoundsError, match=r"write to `B` .*index is 8 and the extent is 8"):
        tb.synchronize()
    tb.synchronize()


@with_mock_driver
def test_a_while_that_a_skipped_load_feeds_ends():
    body = """
        for i in T.thread_binding(4, thread="threadIdx.x"):
            at = N[i]
            while at != 3:
                at = N[at]
                Y[i] += 1
        """
    kernel = compile_and_emulate(script('N: T.Buffer((4,), "int32"), Y: T.Buffer((4,))', body))
    kernel(*on_device(np.array([1, 99, 3, 3], "int32"), np.zeros(4, "float32")))
    with pytest.raises(tb.BoundsError, match="the index is 99"):
        tb.synchronize()
    y = np.zeros(4, "float32")
    kernel(*on_device(np.array([1, 2, 3, 3], "int32"), y))
    assert y.tolist() == [2, 1, 0, 0]


FIRST_CALLS = """
import sys
import numpy as np
from support import mock_cuda
import tirbridge as tb
from runtime.test_cuda_runtime import X, arguments, gather_arguments

mock_cuda.load_driver(sys.argv[1])
calls = [arguments(), gather_arguments(), gather_arguments(), (X, X.copy())]
for device in 0, 3:
    with mock_cuda.capturing(77, device):
        for path, given in zip(sys.argv[2:], calls):
            tb.load(path)(*mock_cuda.on_device(*given, device=device))
print(len(mock_cuda.take_history("cuLaunchKernel")), mock_cuda.DRIVER.mock_count_held())
"""


def test_a_graph_captures_the_first_call_of_a_process(tmp_path):
    kernels = [(two_steps, False), (gather, False), (gather, True), (biased(X), False)]
    paths = [tmp_path / f"{at}.so" for at in range(len(kernels))]
    for (program, debug), path in zip(kernels, paths):
        tb.compile(program, "cuda", debug=debug).export(path)
    assert run_python(FIRST_CALLS, mock_cuda.build_driver().name, *paths) == "10 0\n"


@with_mock_driver
def test_a_gpu_with_no_pools_waits_before_it_frees():
    kernel, (a, scale, b) = compile_and_emulate(two_steps), arguments()
    kernel(*on_device(a, scale, b, device=3))
    np.testing.assert_array_equal(b, 2 * a[::-1, ::-1])
    calls = ["cuMemAlloc_v2", *["cuLaunchKernel"] * 2, "cuStreamSynchronize", "cuMemFree_v2"]
    assert [call[0] for call in take_history(*calls, "cuMemPoolCreate")] == calls


class OnStream(DeviceArray):
    def __init__(self, array, stream, device=0):
        super().__init__(array, device)
        self.__cuda_array_interface__ = {"version": 3, "stream": stream}


@with_mock_driver
def test_arrays_on_two_streams_are_ordered_both_ways():
    kernel, (a, scale, b) = compile_and_emulate(two_steps), arguments()
    kernel(OnStream(a, 55), scale, OnStream(b, 66))
    np.testing.assert_array_equal(b, 2 * a[::-1, ::-1])
    calls = take_history("cuStreamWaitEvent", "cuLaunchKernel", *WAITS)
    assert [call[-2:] for call in calls] == [(55, 66), (0, 55), (0, 55), (66, 55)]
    with capturing(55):
        kernel(OnStream(a, 55), scale, OnStream(b, 66))
    assert take_history("cuStreamWaitEvent") == []


@with_mock_driver
def test_a_library_that_names_no_stream_is_told_the_kernels():
    told = []

    class Listening(DeviceArray):
        def __dlpack__(self, stream=None):
            told.append(stream)
            return super().__dlpack__()

    a, scale, b = arguments()
    tb.compile(two_steps, "cuda")(Listening(a), scale, OnStream(b, 66))
    assert told == [66]


@with_mock_driver
def test_each_gpu_of_a_plan_gets_its_own_arrays_stream():
    function = script(
        'A: T.Buffer((8,), device="a"), B: T.Buffer((8,), device="b")',
        """
        with T.on_device("a"):
            for i in T.thread_binding(8, thread="threadIdx.x"):
                A[i] = i
        with T.on_device("b"):
            for i in T.thread_binding(8, thread="threadIdx.x"):
                B[i] = -i
        """,
    )
    kernel = compile_and_emulate(function, devices={"a": "cuda", "b": "cuda"})
    a, b = np.ones((2, 8), "float32")
    kernel(OnStream(a, 55, 0), OnStream(b, 66, 1))
    assert a.tolist() == (-b).tolist() == list(range(8))
    assert sorted(call[-1] for call in take_history("cuLaunchKernel")) == [55, 66]
