"""The host side of CUDA kernels, against a stand-in for the driver. No GPU runs these."""

import ctypes
from concurrent.futures import ThreadPoolExecutor
from ctypes.util import find_library

import numpy as np
import pytest

import tirbridge as tb
from support import mock_cuda
from support.children import run_python
from support.mock_cuda import (
    DeviceArray,
    compile_and_emulate,
    fail_once,
    on_device,
    take_history,
    with_mock_driver,
)
from support.running import script
from support.runtime_programs import arguments, gather, two_steps


def reversal(size):
    """Through shared memory. Each size is another module for the driver."""
    return script(
        f"A: T.Buffer(({size}, 32))",
        f"""
        S = T.alloc_buffer(({size}, 32), scope="shared")
        for b in T.thread_binding(1, thread="blockIdx.x"):
            for t in T.thread_binding(32, thread="threadIdx.x"):
                for i in range({size}):
                    S[i, t] = A[i, t]
            for t in T.thread_binding(32, thread="threadIdx.x"):
                for i in range({size}):
                    A[i, t] = S[i, 31 - t]
        """,
    )


@pytest.mark.skipif(find_library("cuda") is not None, reason="this machine has a driver")
def test_with_no_driver_a_call_says_what_is_missing():
    kernel = tb.compile(two_steps, "cuda")
    for given in (arguments(), on_device(*arguments())):
        with pytest.raises(tb.DeviceError, match=r"two_steps: .*NVIDIA GPU.*libcuda\.so\.1"):
            kernel(*given)


@with_mock_driver
def test_kernels_and_their_scratch_go_on_the_current_stream_of_the_arguments_device():
    import tvm_ffi

    kernel, (a, scale, b) = compile_and_emulate(two_steps), arguments()
    kernel(*on_device(*arguments(), device=1))
    take_history()
    with (
        tvm_ffi.use_raw_stream(tvm_ffi.device("cuda", 1), 77),
        tvm_ffi.use_raw_stream(tvm_ffi.device("cuda", 0), 66),
    ):
        kernel(*on_device(a, scale, b, device=1))
    np.testing.assert_array_equal(b, 2 * a[::-1, ::-1])
    assert take_history() == [
        ("cuCtxPushCurrent_v2", 1),
        ("cuMemAllocFromPoolAsync", a.nbytes, 77),
        ("cuLaunchKernel", 1, 3, 1, 32, 1, 1, 0, 77),
        ("cuLaunchKernel", 3, 1, 1, 32, 1, 1, 0, 77),
        ("cuMemFreeAsync", 77),
        ("cuCtxPopCurrent_v2",),
    ]


@with_mock_driver
def test_an_array_that_names_its_stream_as_cupy_does():
    kernel, (a, scale, b) = tb.compile(two_steps, "cuda"), arguments()
    kernel(Streamed(a, 1), scale, Streamed(b, 1))
    kernel(*on_device(a, scale, b, device=1))
    assert [launch[-1] for launch in take_history("cuLaunchKernel")] == [55, 55, 0, 0]


class Streamed(DeviceArray):
    @property
    def __cuda_array_interface__(self):
        return {"version": 3, "stream": 55}


@with_mock_driver
def test_a_call_that_python_has_to_adapt_keeps_its_stream():
    body = "for i in T.thread_binding(4, thread='threadIdx.x'):\n    A[i] = x"
    kernel = compile_and_emulate(script('x: T.uint64, A: T.Buffer((4,), "uint64")', body))
    a = np.zeros(4, "uint64")
    kernel(2**64 - 1, Streamed(a, 1))
    assert a.tolist() == [2**64 - 1] * 4
    assert [launch[-1] for launch in take_history("cuLaunchKernel")] == [55]


@with_mock_driver
def test_managed_memory_goes_with_any_device():
    class Managed(Streamed):
        def __dlpack_device__(self):
            return 13, 0

    kernel, (a, scale, b) = compile_and_emulate(two_steps), arguments()
    kernel(Managed(a), scale, Streamed(b, 1))
    np.testing.assert_array_equal(b, 2 * a[::-1, ::-1])
    kernel(Managed(a), scale, Managed(b))
    calls = take_history("cuCtxPushCurrent_v2", "cuLaunchKernel")
    assert [call[-1] for call in calls] == [1, 55, 55, 0, 55, 55]


@with_mock_driver
def test_read_only_device_memory_is_an_input_only():
    class Frozen(DeviceArray):
        def __dlpack__(self, **options):
            super().__dlpack__()
            view = np.broadcast_to(self.array, self.array.shape)
            capsule = view.__dlpack__(**options)
            signature = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
            pointer = signature(("PyCapsule_GetPointer", ctypes.pythonapi))
            ctypes.c_int32.from_address(pointer(capsule, b"dltensor_versioned") + 40).value = 2
            return capsule

    kernel, (a, scale, b) = compile_and_emulate(two_steps), arguments()
    with pytest.raises(ValueError, match="`B` must"):
        kernel(DeviceArray(a), scale, Frozen(b))
    assert not b.any()
    kernel(Frozen(a), scale, DeviceArray(b))
    np.testing.assert_array_equal(b, 2 * a[::-1, ::-1])


@with_mock_driver
def test_an_array_with_no_memory_is_refused():
    class Traced(DeviceArray):
        def __dlpack__(self, **_):
            capsule = super().__dlpack__()
            signature = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
            tensor = signature(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
            ctypes.c_void_p.from_address(tensor).value = None
            return capsule

    a, scale, b = arguments()
    with pytest.raises(ValueError, match="`A` must have memory, but got a null pointer"):
        tb.compile(two_steps, "cuda")(Traced(a), scale, DeviceArray(b))


@with_mock_driver
def test_a_module_is_loaded_once_for_each_device_from_any_thread():
    kernels = [tb.compile(reversal(5), "cuda") for _ in range(2)]
    a = np.zeros((5, 32), "float32")
    with ThreadPoolExecutor(1) as thread:
        for kernel in kernels:
            for device in (0, 1):
                kernel(DeviceArray(a, device))
                thread.submit(kernel, DeviceArray(a, device)).result()
    calls = [call[0] for call in take_history()]
    assert (calls.count("cuModuleLoadDataEx"), calls.count("cuLaunchKernel")) == (2, 8)


@with_mock_driver
def test_bad_arguments_launch_nothing():
    kernel, (a, scale, b) = tb.compile(two_steps, "cuda"), arguments()
    A, B = on_device(a, b)
    odd = np.zeros(a.nbytes + 1, "uint8")[1:].view("float32").reshape(a.shape)
    frozen, both = np.broadcast_to(a, a.shape), np.concatenate([a, b])
    for given, kind, message in [
        ((A, scale), TypeError, r"two_steps\(A, scale, B\) takes 3 arguments, but got 2"),
        ((a, scale, B), ValueError, "`A` must be on a CUDA device, but got an array in CPU"),
        ((frozen, scale, B), ValueError, "`A` must be on a CUDA device"),
        ((A, scale, DeviceArray(b, 1)), ValueError, "`B` must be on cuda:0, .* on cuda:1"),
        ((A, scale, DeviceArray(b.astype("int32"))), TypeError, "dtype float32, but got int32"),
        ((A, scale, DeviceArray(b[:2])), ValueError, r"`B` must have shape .*\(3, 32\)"),
        ((A, scale, DeviceArray(np.asfortranarray(b))), ValueError, "`B` must be contiguous"),
        ((A, scale, DeviceArray(odd)), ValueError, "`B` must be aligned"),
        (
            (DeviceArray(both[:3]), scale, DeviceArray(both[1:4])),
            ValueError,
            "`B` must not overlap",
        ),
        ((A, "two", B), TypeError, "`scale` must be a scalar of type float32"),
        ((A, scale, None), TypeError, "`B` must be an array of float32, but got None"),
    ]:
        with pytest.raises(kind, match=message):
            kernel(*given)
    kernel(*on_device(*arguments(0)))
    assert take_history("cuLaunchKernel") == []
    with pytest.raises(ValueError, match="`A` must be in CPU memory, but got an array on cuda:0"):
        tb.compile(script("A: T.Buffer((3, 32))", "A[0, 0] = 1"))(A)


@with_mock_driver
def test_a_grid_beyond_the_limit():
    kernel = tb.compile(two_steps, "cuda")
    kernel(*on_device(*arguments(65535)))
    assert len(take_history("cuLaunchKernel")) == 2
    with pytest.raises(tb.DeviceError, match=r"blockIdx\.y has the extent 65536 .* at most 65535"):
        kernel(*on_device(*arguments(65536)))
    assert take_history("cuLaunchKernel") == []


@with_mock_driver
def test_a_gpu_older_than_the_target():
    with pytest.raises(tb.DeviceError, match="compiled for sm_80, but cuda:2 is sm_75"):
        tb.compile(two_steps, "cuda")(*on_device(*arguments(), device=2))
    tb.compile(two_steps, "cuda -arch=sm_75")(*on_device(*arguments(), device=2))
    with pytest.raises(tb.DeviceError, match="cuDeviceGet failed"):
        tb.compile(two_steps, "cuda")(*on_device(*arguments(), device=4))


@with_mock_driver
def test_code_for_sm_90a_runs_on_no_later_gpu():
    tb.compile(two_steps, "cuda -arch=sm_90")(*on_device(*arguments(), device=3))
    kernel = tb.compile(two_steps, "cuda -arch=sm_90a")
    kernel(*on_device(*arguments(), device=0))
    with pytest.raises(tb.DeviceError, match="compiled for sm_90a, but cuda:3 is sm_100"):
        kernel(*on_device(*arguments(), device=3))


@with_mock_driver
def test_large_shared_memory_is_asked_for_once():
    kernel = compile_and_emulate(reversal(800))
    a = np.arange(800 * 32, dtype="float32").reshape(800, 32)
    b = a.copy()
    for _ in range(3):
        kernel(DeviceArray(b))
    np.testing.assert_array_equal(b, a[:, ::-1])
    assert take_history("cuFuncSetAttribute") == [("cuFuncSetAttribute", a.nbytes)]


@pytest.mark.parametrize(
    "call",
    [
        *("cuCtxPushCurrent_v2", "cuMemAllocFromPoolAsync", "cuLaunchKernel", "cuMemFreeAsync"),
        *("cuMemsetD8Async", "cuMemcpyDtoHAsync_v2", "cuStreamSynchronize", "cuCtxPopCurrent_v2"),
    ],
)
@with_mock_driver
def test_a_failed_call_is_reported_and_leaves_nothing_behind(call):
    kernel = tb.compile(gather, "cuda", debug=True)
    given = on_device(np.ones(8, "float32"), np.zeros(64, "int32"), np.zeros(64, "float32"))
    fail_once(call)
    with pytest.raises(tb.DeviceError, match=f"gather: .*{call} failed with CUDA_ERROR_OTHER"):
        kernel(*given)
    kernel(*given)


@with_mock_driver
def test_scratch_that_does_not_fit():
    fail_once("cuMemAllocFromPoolAsync", 2)
    with pytest.raises(MemoryError, match="cannot allocate 384 bytes of device scratch"):
        tb.compile(two_steps, "cuda")(*on_device(*arguments()))


@with_mock_driver
def test_debug_reports_an_access_out_of_bounds_and_the_device_stays_usable():
    kernel = compile_and_emulate(gather, debug=True)
    a, n, b = np.arange(8, dtype="float32"), np.arange(64, dtype="int32") % 8, np.ones(64, "f")
    with pytest.raises(tb.BoundsError, match=r"read of `A` at .*index is -5 and the extent is 8"):
        kernel(*on_device(a, np.where(np.arange(64) == 40, -5, n).astype("int32"), b))
    assert b[40] == 1
    kernel(*on_device(a, n, b))
    np.testing.assert_array_equal(b, n)


FIRST_CALLS = """
import sys
import numpy as np
from support import mock_cuda
import tirbridge as tb

mock_cuda.load_driver(sys.argv[1])
kernel, a = tb.load(sys.argv[2]), np.zeros((3, 32), "float32")
for call in sys.argv[3:]:
    mock_cuda.fail_once(call, 100)
    try:
        kernel(*mock_cuda.on_device(a, 1.0, a.copy()))
    except tb.DeviceError as error:
        print(repr(str(error)))
mock_cuda.take_history()
kernel(*mock_cuda.on_device(a, 1.0, a.copy()))
print(len(mock_cuda.take_history("cuLaunchKernel")), mock_cuda.DRIVER.mock_count_held())
print("mlir" in sys.modules)
"""


def test_an_exported_kernel_survives_a_failure_at_each_step_of_setting_up(tmp_path):
    calls = ["cuInit", "cuDeviceGet", "cuDeviceGetAttribute", "cuDevicePrimaryCtxRetain"]
    calls += ["cuMemPoolCreate", "cuMemPoolSetAttribute", "cuModuleLoadDataEx"]
    calls += ["cuModuleGetFunction"]
    tb.compile(two_steps, "cuda").export(tmp_path / "k.so")
    printed = run_python(FIRST_CALLS, mock_cuda.build_driver().name, tmp_path / "k.so", *calls)
    *errors, counts, has_mlir = printed.splitlines()
    for call, error in zip(calls, errors, strict=True):
        assert f"{call} failed with CUDA_ERROR_NO_DEVICE" in error
    assert "what the assembler said" in errors[calls.index("cuModuleLoadDataEx")]
    assert (counts, has_mlir) == ("2 0", "False")
