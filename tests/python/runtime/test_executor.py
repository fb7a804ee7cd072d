"""Running a function that spans devices. CUDA is a stand-in for the driver, with no GPU."""

import ctypes
import multiprocessing
import os
import platform
import re
import runpy
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tirbridge as tb
from support.mock_cuda import (
    DeviceArray,
    compile_and_emulate,
    fail_once,
    take_history,
    with_mock_driver,
)
from support.paths import ROOT
from support.running import DTYPES, numpy_type, script
from support.runtime_programs import TWO_CPUS, check_diamond, diamond
from tirbridge import script as T

EXAMPLE = ROOT / "docs/examples/devices.py"
CORES = sorted(os.sched_getaffinity(0))
IS_X86 = platform.machine() == "x86_64"


def on_cores(*cores):
    return tb.Device("cpu", cores=cores)


@pytest.fixture(scope="module")
def kernel():
    return tb.compile(diamond, devices=TWO_CPUS)


def test_the_example(capsys):
    kernel = runpy.run_path(str(EXAMPLE), run_name="__main__")["kernel"]
    assert "agrees with NumPy" in capsys.readouterr().out
    little, big = (kernel.source("asm", device=name) for name in ("little", "big"))
    assert "stage0" in little and "stage0" not in big and "stage1" not in little
    if IS_X86:
        assert "addps" in little and not re.search(r"^\s+v[a-z]|[yz]mm", little, re.M)
        assert bool(re.search("[yz]mm", big)) == tb.Target("cpu").has("avx")
    assert "gpu.launch_func" in kernel.source(device="gpusim")
    assert "memref.copy" in kernel.source("mlir")
    with pytest.raises(ValueError, match="could be any of"):
        kernel.source(device="cpu")
    with pytest.raises(tb.CompileError, match="stage on gpusim cannot be exported"):
        kernel.export("never.so")


# Each stage notes its core, tells the other that it has started, and waits to hear the same.
MEETING = """
module attributes {tir.devices = [#tir.virtual_device<name = "a", target = "cpu">,
                                  #tir.virtual_device<name = "b", target = "cpu">]} {
  func.func private @sched_getcpu() -> i32
  func.func private @sem_post(i64) -> i32
  func.func private @sem_timedwait(i64, i64) -> i32
  func.func private @meet(%own: i64, %other: i64, %deadline: i64, %out: memref<2xi32>) {
    %0 = arith.constant 0 : index
    %1 = arith.constant 1 : index
    %core = func.call @sched_getcpu() : () -> i32
    %told = func.call @sem_post(%own) : (i64) -> i32
    %heard = func.call @sem_timedwait(%other, %deadline) : (i64, i64) -> i32
    memref.store %core, %out[%0] : memref<2xi32>
    memref.store %heard, %out[%1] : memref<2xi32>
    return
  }
  func.func @main(%a: i64, %b: i64, %deadline: i64, %A: memref<2xi32>, %B: memref<2xi32>) {
    %true = arith.constant true
    scf.if %true {
      func.call @meet(%a, %b, %deadline, %A) : (i64, i64, i64, memref<2xi32>) -> ()
    } {tir.device = #tir.virtual_device<name = "a">}
    scf.if %true {
      func.call @meet(%b, %a, %deadline, %B) : (i64, i64, i64, memref<2xi32>) -> ()
    } {tir.device = #tir.virtual_device<name = "b">}
    return
  }
}"""


def meet(kernel):
    """The cores of the two stages, which must have run at once."""
    semaphores = np.zeros((2, 8), "int64")
    for each in semaphores:
        assert ctypes.CDLL(None).sem_init(ctypes.c_void_p(each.ctypes.data), 0, 0) == 0
    deadline, out = np.array([int(time.time()) + 30, 0]), np.full((2, 2), -1, "int32")
    kernel(*(each.ctypes.data for each in (*semaphores, deadline)), *out)
    assert out[:, 1].tolist() == [0, 0]
    return out[:, 0].tolist()


def test_stages_overlap_on_the_cores_that_they_are_given(tmp_path):
    compiled = tb.compile(tb.parse(str(tb.parse(MEETING))))
    compiled.export(tmp_path / "k.so")
    for kernel in (compiled, tb.load(tmp_path / "k.so")):
        meet(kernel)
        first = kernel.with_devices({"a": on_cores(CORES[0]), "b": on_cores(CORES[-1])})
        second = first.with_devices({"a": on_cores(CORES[-1])})
        assert meet(second) == [CORES[-1]] * 2
        assert meet(first) == [CORES[0], CORES[-1]]
    assert sorted(os.sched_getaffinity(0)) == CORES


def test_a_write_waits_for_earlier_readers():
    function = script(
        'X: T.Buffer(("n",), "int32"), Y: T.Buffer(("n",), "int32")',
        """
        with T.on_device("a"):
            for i in range(n):
                Y[n - 1 - i] = X[n - 1 - i]
        with T.on_device("b"):
            for i in range(n):
                X[i] = 0
        """,
    )
    kernel = tb.compile(function, devices=TWO_CPUS)
    for _ in range(5):
        x, y = np.ones((2, 1 << 21), "int32")
        kernel(x, y)
        assert y.all() and not x.any()


def test_threads_call_at_once_and_reuse_workers(kernel):
    pinned = kernel.with_devices({"b": on_cores(*CORES[:2])})
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda size: check_diamond((kernel, pinned)[size % 2], size), range(200)))
    before = len(os.listdir("/proc/self/task"))
    for _ in range(50):
        check_diamond(pinned)
    assert len(os.listdir("/proc/self/task")) <= before


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_starts_its_own_workers(kernel):
    check_diamond(kernel)
    child = multiprocessing.get_context("fork").Process(target=check_diamond, args=(kernel,))
    child.start()
    child.join(30)
    child.kill()
    assert child.exitcode == 0


def test_arguments_are_checked_as_a_whole(kernel):
    x = np.ones(4, "float32")
    with pytest.raises(ValueError, match=r"diamond: `Y` must have shape \(n,\)"):
        kernel(x, 1.0, np.ones(5, "float32"))
    with pytest.raises(ValueError, match="`Y` must not overlap"):
        kernel(x, 1.0, x)
    with pytest.raises(TypeError, match="takes 3 arguments, but got 2"):
        kernel(x, 1.0)


@pytest.mark.parametrize(
    ("mapping", "message"),
    [
        ({"c": tb.Device("cpu")}, r"no device is 'c'; the kernel has \['a', 'b'\]"),
        ({"cpu": tb.Device("cpu")}, "could be any of"),
        ({"a": tb.Device("cuda", 0)}, "`a` is compiled for cpu"),
        ({"b": on_cores(CORES[0], 5000)}, "`b` cannot run on core 5000"),
    ],
)
def test_refused_mappings(kernel, mapping, message):
    with pytest.raises(tb.DeviceError, match=message):
        kernel.with_devices(mapping)


def test_refused_hardware():
    for arguments in (["tpu"], ["cuda", -1], ["cpu", 1], ["cpu", None, []], ["cuda", 0, [0]]):
        with pytest.raises(tb.DeviceError):
            tb.Device(*arguments)
    plain = tb.compile(script("A: T.Buffer((1,))", "A[0] = 1"))
    assert plain.plan is None
    with pytest.raises(tb.DeviceError, match="no virtual devices"):
        plain.with_devices({})


def test_missing_features_stop_every_stage(tmp_path):
    features = ("xop", "avx512vp2intersect") if IS_X86 else ("sve2p1", "cssc")
    feature = next(each for each in features if not tb.Target("cpu").has(each))
    compiled = tb.compile(diamond, devices={"a": "cpu", "b": f"cpu -mattr=+{feature}"})
    compiled.export(tmp_path / "k.so")
    for kernel in (compiled, tb.load(tmp_path / "k.so")):
        with pytest.raises(tb.DeviceError, match="this machine lacks"):
            kernel.with_devices({"b": tb.Device("cpu")})
        with pytest.raises(tb.DeviceError, match="this machine lacks"):
            check_diamond(kernel)


@pytest.mark.parametrize(("target", "error"), [("cpu", IndexError), ("gpusim", tb.Error)])
def test_a_failing_stage_ends_the_call(target, error):
    function = script(
        'N: T.Buffer((4,), "int32"), Y: T.Buffer((4,), "int32")',
        """
        P = T.alloc_buffer((4,), "int32")
        with T.on_device("b"):
            for i in range(4):
                P[i] = N[N[i]]
        with T.on_device("a"):
            for i in range(4):
                Y[i] = P[i]
        """,
    )
    kernel = tb.compile(function, devices={"a": "cpu", "b": target}, debug=True)
    y = np.zeros(4, "int32")
    with pytest.raises(error, match="N"):
        kernel(np.int32([1, 9, 0, 0]), y)
    assert not y.any()
    kernel(np.int32([1, 2, 3, 0]), y)
    assert y.tolist() == [2, 3, 0, 1]


def test_export(tmp_path):
    other = script("A: T.Buffer((2,))", 'with T.on_device("b"):\n    A[1] = A[0]')
    compiled = tb.compile(tb.Module({"diamond": diamond, "other": other}), devices=TWO_CPUS)
    compiled.export(tmp_path / "k.so")
    for kernel in (compiled, tb.load(tmp_path / "k.so")):
        mapped, a = kernel.with_devices({"b": on_cores(CORES[0])}), np.float32([7, 0])
        check_diamond(mapped["diamond"])
        mapped["other"](a)
        assert a[1] == 7 and mapped["diamond"].plan == compiled["diamond"].plan
    code = f"""
import sys; sys.modules["torch"] = None
import numpy as np, tvm_ffi
y = np.zeros(3, "float32")
tvm_ffi.load_module({str(tmp_path / "k.so")!r})["diamond"](np.float32([1, 2, 3]), 3.0, y)
assert y.tolist() == [-1, 3, 7] and "tirbridge" not in sys.modules"""
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("target", ["cpu", "gpusim"])
def test_every_type_reaches_a_stage(target):
    parameters = [f'x{at}: T.{t}, A{at}: T.Buffer((2,), "{t}")' for at, t in enumerate(DTYPES)]
    lines = "".join(f"\n        A{at}[i + 1] = x{at}" for at in range(len(DTYPES)))
    body = f'with T.on_device("b"):\n    for i in range(1):{lines}'
    kernel = tb.compile(script(", ".join(parameters), body), devices={"a": "cpu", "b": target})
    values = [
        True if t == "bool" else -1.5 if "float" in t else np.iinfo(t).min or np.iinfo(t).max
        for t in DTYPES
    ]
    arrays = [np.zeros(2, numpy_type(t)) for t in DTYPES]
    kernel(*(each for pair in zip(values, arrays) for each in pair))
    assert [array.tolist() for array in arrays] == [[0, value] for value in values]


@pytest.mark.parametrize("target", ["cpu", "gpusim"])
def test_scratch_between_stages_may_be_empty(target):
    function = script(
        'X: T.Buffer(("n",)), Y: T.Buffer(("n",))',
        """
        D = T.alloc_buffer((n - 2,))
        with T.on_device("a"):
            for i in range(n - 2):
                D[i] = X[i + 2] - X[i]
        with T.on_device("b"):
            for i in range(n):
                Y[i] = T.if_then_else(i < n - 2, D[i], T.float32(7))
        """,
    )
    kernel = tb.compile(function, devices={"a": "cpu", "b": target})
    for expected in ([], [7], [7, 7], [2, 7, 7]):
        y = np.zeros(len(expected), "float32")
        kernel(np.arange(y.size, dtype="float32"), y)
        assert y.tolist() == expected


def strided(holder):
    return script(
        f'A: T.Buffer(("m", "n"), strides=("a0", "a1"), device="{holder}"), '
        f'B: T.Buffer(("m", "n"), strides=("b0", "b1"), device="{holder}")',
        """
        with T.on_device("b"):
            for i, j in T.grid(m, n):
                B[i, j] = A[i, j] * 2
        """,
    )


def check_strided(kernel, wrap=lambda array: array):
    views = (lambda x: x[:3, 1:5], lambda x: x[:6:2, ::2], lambda x: x.T[1:4, :4])
    for source, target in zip(views, views[1:] + views[:1]):
        a, (b, expected) = np.arange(64, dtype="float32").reshape(8, 8), np.ones((2, 8, 8), "f")
        kernel(wrap(source(a)), wrap(target(b)))
        target(expected)[...] = source(a) * 2
        np.testing.assert_array_equal(b, expected)


@pytest.mark.parametrize(("target", "holder"), [("cpu", "a"), ("gpusim", "a"), ("gpusim", "b")])
def test_strided_parameters(target, holder):
    check_strided(tb.compile(strided(holder), devices={"a": "cpu", "b": target}))


def test_layouts_and_tensorized_stages():
    function = script(
        'A: T.Buffer((16, 32), "uint8"), B: T.Buffer((32, 32), "int8"), '
        'Z: T.Buffer((16, 32), "int32")',
        """
        Y = T.alloc_buffer((16, 32), "int32")
        for i, j, k in T.grid(16, 32, 32):
            with T.block("Y"):
                vi, vj, vk = T.axis.remap("SSR", [i, j, k])
                with T.init():
                    Y[vi, vj] = 0
                Y[vi, vj] = Y[vi, vj] + T.cast(A[vi, vk], "int32") * T.cast(B[vk, vj], "int32")
        for i, j in T.grid(16, 32):
            with T.block("Z"):
                vi, vj = T.axis.remap("SS", [i, j])
                Z[vi, vj] = Y[vi, vj] + 1
        """,
    )
    sch = tb.Schedule(function)
    sch.transform_layout("Z", ("write", 0), lambda i, j: (j, i))
    sch.place("Z", "b")
    sch.place("Y", "a")
    tb.auto_tensorize(sch, "Y")
    kernel = tb.compile(sch, devices=TWO_CPUS)
    a, b = np.random.default_rng(0).integers(0, 99, (2, 32, 32))
    z = np.zeros((32, 16), "int32")
    kernel(a[:16].astype("uint8"), b.astype("int8"), z)
    np.testing.assert_array_equal(kernel.layouts["Z"].unmap_array(z, (16, 32)), a[:16] @ b + 1)


def serial_diamond():
    return T.from_source(diamond.script().replace("T.parallel", "range"))


@with_mock_driver
def test_a_cuda_stage_between_host_arrays():
    compiled = compile_and_emulate(serial_diamond(), devices={"a": "cpu", "b": "cuda"})
    with tempfile.TemporaryDirectory() as folder:
        compiled.export(f"{folder}/k.so")
        loaded = tb.load(f"{folder}/k.so")
    for kernel in (compiled, loaded):
        for ordinal, mapped in enumerate(
            [kernel, kernel.with_devices({"b": tb.Device("cuda", 1)})]
        ):
            take_history()
            check_diamond(mapped)
            history = take_history("cuMemcpyAsync", "cuLaunchKernel", "cuStreamSynchronize")
            copy = [("cuMemcpyAsync", 400, ordinal, 0), ("cuStreamSynchronize", 0)]
            assert history == [*copy, ("cuLaunchKernel", 1, 1, 1, 1, 1, 1, 0, 0), *copy]
        with pytest.raises(tb.DeviceError, match="there is no cuda:4; this machine has 4 GPUs"):
            kernel.with_devices({"cuda": tb.Device("cuda", 4)})
        with pytest.raises(tb.DeviceError, match="compiled for sm_80, but cuda:2 is sm_75"):
            kernel.with_devices({"cuda": tb.Device("cuda", 2)})
    for call in ("cuMemAllocFromPoolAsync", "cuMemcpyAsync", "cuLaunchKernel"):
        fail_once(call)
        with pytest.raises(tb.DeviceError, match=call):
            check_diamond(compiled)
    old = tb.compile(
        serial_diamond(),
        devices=["cpu", tb.VirtualDevice("b", "cuda", None, 2), tb.VirtualDevice("a", "cpu")],
    )
    with pytest.raises(tb.DeviceError, match="cuda:2 is sm_75"):
        check_diamond(old)


@with_mock_driver
def test_arguments_on_a_gpu_choose_it_and_its_stream():
    import tvm_ffi

    kernel = compile_and_emulate(serial_diamond(), devices={"a": "cuda", "b": "cpu"})
    with tvm_ffi.use_raw_stream(tvm_ffi.device("cuda", 1), 77):
        check_diamond(kernel, wrap=lambda array: DeviceArray(array, 1))
    assert take_history("cuMemcpyAsync") == [("cuMemcpyAsync", 400, 1, 77)] * 2
    with pytest.raises(ValueError, match="`X` must be on a CUDA device"):
        check_diamond(kernel)
    with pytest.raises(ValueError, match="`X` must be on cuda:1, where its virtual device is"):
        check_diamond(kernel.with_devices({"a": tb.Device("cuda", 1)}), wrap=DeviceArray)


@with_mock_driver
def test_two_gpus_and_strided_copies():
    gpus = {"a": "cuda -arch=sm_90", "b": "cuda"}
    check_diamond(compile_and_emulate(serial_diamond(), devices=gpus), wrap=DeviceArray)
    assert [call[2:4] for call in take_history("cuMemcpyPeerAsync")] == [(0, 1), (1, 0)]
    check_strided(compile_and_emulate(strided("a"), devices=gpus), DeviceArray)
    check_strided(compile_and_emulate(strided("a"), devices={"a": "cpu", "b": "cuda"}))


@pytest.mark.parametrize("gap", [1, 2])
def test_a_stage_is_checked_for_the_sizes_at_which_its_scratch_is_empty(gap):
    function = script(
        'X: T.Buffer(("n",)), Y: T.Buffer((2,))',
        f"""
        D = T.alloc_buffer((n - {gap},))
        with T.on_device("a"):
            for i in range(n - {gap}):
                D[i] = X[i]
        with T.on_device("b"):
            for i in T.thread_binding(2, thread="blockIdx.x"):
                if n > {gap}:
                    Y[i] = D[0]
                else:
                    Y[0] = T.float32(i)
        """,
    )
    with pytest.raises(tb.CompileError, match="cannot be bound to blockIdx"):
        tb.compile(function, devices={"a": "cpu", "b": "cuda"})
