"""The device code of CUDA kernels: what it computes on the stand-in, and what ptxas makes of it."""

import re

import numpy as np
import pytest

import gpu_workloads
import tirbridge as tb
from support.assembling import assemble
from support.mock_cuda import compile_and_emulate, on_device, with_mock_driver
from support.running import DTYPES, FLOATS, assert_same, numpy_type, script
from tirbridge.compiler import machine_code
from tirbridge.script.functions import _UNARY

EXAMPLES = {
    "matmul": lambda: gpu_workloads.matmul(4096, 4096, 4096),
    "ragged matmul": lambda: gpu_workloads.matmul(1000, 1001, 999),
    "pipelined matmul": lambda: gpu_workloads.matmul(4096, 4096, 4096, stages=3),
    "transpose": lambda: gpu_workloads.transpose(8192, 8191),
    "softmax": lambda: gpu_workloads.softmax(4096, 1024),
    "row sum": lambda: gpu_workloads.row_sum(4096, 1001),
}
PLAINER = "matmul", "ragged matmul"
"""`make test` takes only the pipelined one."""


def each_thread(body, dtype="float32", rows=1):
    """`body` sees `x` and `y`, and writes `C[row, i]`."""
    inputs = f'A: T.Buffer((64,), "{dtype}"), B: T.Buffer((64,), "{dtype}")'
    lines = "".join(f"\n    {line}" for line in ["x = A[i]", "y = B[i]", *body])
    return script(
        f'{inputs}, C: T.Buffer(({rows}, 64), "{dtype}")',
        'for i in T.thread_binding(64, thread="threadIdx.x"):' + lines,
    )


def table(expressions, dtype):
    return each_thread(
        [f"C[{row}, i] = {text}" for row, text in enumerate(expressions)], dtype, len(expressions)
    )


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, dtype="float32")


def emulate(program, *inputs, shape, target="cuda"):
    output = np.full(shape, np.nan, "float32")
    compile_and_emulate(program, target)(*on_device(*inputs, output))
    return output


@pytest.mark.sampled(2)
@pytest.mark.parametrize("arch", [pytest.param("sm_80", marks=pytest.mark.long), "sm_90"])
@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=[pytest.mark.long] * (name in PLAINER)) for name in EXAMPLES],
)
def test_the_examples_have_no_spills_and_no_local_memory(name, arch, tmp_path):
    kernel = tb.compile(EXAMPLES[name](), f"cuda -arch={arch}")
    report, ptx = assemble(kernel, tmp_path), kernel.source("ptx")
    usage = re.findall(r"(\d+) bytes stack frame, (\d+) bytes spill stores, (\d+) bytes", report)
    assert usage == [("0", "0", "0")] * ptx.count(".entry") != []
    assert ("cp.async" in ptx) == (name == "pipelined matmul")


@pytest.mark.parametrize("arch", ["sm_75", "sm_86", "sm_87", "sm_89", "sm_90a", "sm_100", "sm_120"])
@pytest.mark.sampled(6)
def test_every_other_gpu(arch, tmp_path):
    schedule = gpu_workloads.matmul(64, 64, 64, (32, 32, 4), stages=2)
    kernel = tb.compile(schedule, f"cuda -arch={arch}", debug=arch == "sm_75")
    assert f"for '{arch}'" in assemble(kernel, tmp_path)
    assert ("cp.async" in kernel.source("ptx")) == (arch != "sm_75")


@pytest.mark.parametrize("dtype", FLOATS)
def test_every_math_function_assembles(dtype, tmp_path):
    calls = [f"T.{name}(x)" for name in _UNARY]
    calls += ["T.atan2(x, y)", "T.fmod(x, y)", "x ** y", "x // y", "x % y"]
    kernel = tb.compile(table(calls, dtype), "cuda")
    assemble(kernel, tmp_path)
    assert ".extern" not in kernel.source("ptx")


def test_libdevice_is_asked_for_only_by_what_needs_it(monkeypatch):
    monkeypatch.setattr(machine_code, "find_libdevice", lambda: None)
    tb.compile(table(ON_FLOATS, "float32"), "cuda")
    with pytest.raises(tb.CompileError, match=r":6: `sinf` needs libdevice: .*tirbridge\[cuda\]"):
        tb.compile(table(["T.sin(x)"], "float32"), "cuda")


def test_sources():
    kernel = tb.compile(gpu_workloads.row_sum(4, 100), "cuda -arch=sm_90")
    assert kernel.target == tb.Target("cuda -arch sm_90") != tb.Target("gpusim -arch=sm_90")
    assert "nvvm.shfl" in kernel.source("mlir") and "ptx_kernel" in kernel.source("llvm")
    assert ".target sm_90" in kernel.source("ptx", device=None) == kernel.source("asm")
    with pytest.raises(ValueError, match="no device named 'gpu'"):
        kernel.source("ptx", device="gpu")
    simulated = tb.compile(gpu_workloads.row_sum(4, 100), "gpusim")
    assert "gpu.shuffle" in simulated.source()
    with pytest.raises(ValueError, match="is \"mlir\", not 'ptx'"):
        simulated.source("ptx")


@pytest.mark.parametrize("name", ["größe", "2d.pass", "sin", "_", "WARP_SZ"])
def test_any_name(name, tmp_path):
    assemble(tb.compile(tb.Module({name: table(["x"], "float32")}), "cuda"), tmp_path)


ON_FLOATS = [
    *("x + y", "x * y", "x / y", "-x", "T.min(x, y)", "T.max(x, y)", "T.abs(x)", "T.sqrt(x)"),
    *("T.rsqrt(x)", "T.floor(x)", "T.ceil(x)", "T.trunc(x)", "T.round(x)", "T.copysign(x, y)"),
    *("T.exp(x)", "T.log(x)", "T.tanh(x)", "T.erf(x)", "T.fma(x, y, x)", 'T.cast(x, "int8")'),
]
ON_INTEGERS = [
    *("x + y", "x * y", "x // y", "x % y", "T.min(x, y)", "T.max(x, y)", "T.abs(x)", "x << y"),
    *("x >> y", "x ^ y", "T.popcount(x)", "T.clz(x)", "x ** 3"),
]


@pytest.mark.sampled(2)
@pytest.mark.parametrize("dtype", DTYPES)
@with_mock_driver
def test_arithmetic_agrees_with_the_interpreter(dtype, tmp_path):
    expressions = ON_FLOATS if dtype in FLOATS else ON_INTEGERS
    function = table(["x and y", "x != y"] if dtype == "bool" else expressions, dtype)
    a, b = normal(2, 64) * 9
    if dtype in FLOATS:
        a[:4] = np.nan, np.inf, 2.5, -0.0
    else:
        a, b = a.astype("int64"), b.astype("int64")
    a, b = a.astype(numpy_type(dtype)), b.astype(numpy_type(dtype))
    actual, expected = np.zeros((2, 2 if dtype == "bool" else len(expressions), 64), a.dtype)
    kernel = compile_and_emulate(function)
    kernel(*on_device(a, b, actual))
    tb.interpret(function)(a, b, expected)
    assert_same(actual, expected, {"float16": 1e-3, "bfloat16": 8e-3}.get(dtype, 1e-6))
    assemble(kernel, tmp_path)


@pytest.mark.sampled(2)
@pytest.mark.parametrize("dtype", DTYPES)
@with_mock_driver
def test_a_scalar_argument_and_a_reduction_of_each_type(dtype, tmp_path):
    update = "Y[0] or X[v]" if dtype == "bool" else "T.max(Y[0], X[v])"
    function = script(
        f'X: T.Buffer((50,), "{dtype}"), low: T.{dtype}, Y: T.Buffer((1,), "{dtype}")',
        f"""
        for k in T.thread_binding(50, thread="threadIdx.x"):
            with T.block("Y"):
                v = T.axis.reduce(50, k)
                with T.init():
                    Y[0] = low
                Y[0] = {update}
        """,
    )
    kernel, y = compile_and_emulate(function), np.zeros(1, numpy_type(dtype))
    for position, peak, low in ((0, 9, 0), (37, 100, 1), (49, 7, 0), (5, 0, 1)):
        x = np.zeros(50, y.dtype)
        x[position] = peak
        kernel(*on_device(x, low, y))
        assert y[0] == max(x.max(), low)
    assert "shfl" in kernel.source("ptx")
    assemble(kernel, tmp_path)


@pytest.mark.parametrize(
    ("sizes", "rows", "stages"),
    [((64, 64, 32), 64, 1), ((45, 70, 19), 45, 1), ((45, 64, 40), "m", 2), ((45, 68, 28), 45, 3)],
)
@with_mock_driver
@pytest.mark.sampled(3)
def test_the_matmul(sizes, rows, stages):
    m, n, k = sizes
    kernel = compile_and_emulate(gpu_workloads.matmul(rows, n, k, (32, 32, 8), stages))
    # An offset of one element makes the host launch the variant without vectors.
    for offset in (0, 1):
        a, b = normal(m * k + offset)[offset:].reshape(m, k), normal(k, n)
        c = np.full((m, n), np.nan, "float32")
        kernel(*on_device(a, b, c))
        np.testing.assert_allclose(c, a @ b, atol=1e-4)


@with_mock_driver
def test_the_other_examples():
    x = normal(45, 333)
    np.testing.assert_array_equal(
        emulate(gpu_workloads.transpose(45, 333), x, shape=(333, 45)), x.T
    )
    softmax = np.exp(x) / np.exp(x).sum(1, keepdims=True)
    assert_same(emulate(gpu_workloads.softmax(45, 333), x, shape=x.shape), softmax, 1e-5)
    assert_same(emulate(gpu_workloads.row_sum(45, 333), x, shape=45), x.sum(1), 1e-3)


@with_mock_driver
def test_llvm_keeps_global_accesses_on_their_side_of_a_barrier():
    function = script(
        "A: T.Buffer((64,)), B: T.Buffer((64,))",
        """
        for b in T.thread_binding(1, thread="blockIdx.x"):
            for t in T.thread_binding(64, thread="threadIdx.x"):
                B[t] = A[t]
            for t in T.thread_binding(64, thread="threadIdx.x"):
                B[63 - t] = B[63 - t] * 2
            for t in T.thread_binding(64, thread="threadIdx.x"):
                B[t] = B[t] + 1
        """,
    )
    a = normal(64)
    np.testing.assert_array_equal(emulate(function, a, shape=64), a * 2 + 1)


@pytest.mark.parametrize("is_seen", [False, True])
@with_mock_driver
def test_a_guard_on_a_register_stays_if_its_other_side_is_seen(is_seen):
    function = script(
        "A: T.Buffer((8,)), B: T.Buffer((64,))",
        f"""
        for t in T.thread_binding(64, thread="threadIdx.x"):
            R = T.alloc_buffer((2,), scope="local")
            R[0] = 1
            for k in range(8):
                R[1] = A[k]
                if t < 40:
                    R[0] = R[0] * 0.5 + R[1]
            if t < {41 if is_seen else 39}:
                B[t] = R[0]
        """,
    )
    a, expected = normal(8), np.full(64, np.nan, "float32")
    tb.interpret(function)(a, expected)
    assert_same(emulate(function, a, shape=64), expected, 1e-6)


HANDED_ON = {
    "through shared memory": """
        S = T.alloc_buffer((64,), "int32", scope="shared")
        for i in T.thread_binding(64, "threadIdx.x"):
            assert A[i] < 100
            S[i] = A[i]
        for i in T.thread_binding(64, "threadIdx.x"):
            B[i] = S[63 - i]
        """,
    "through shuffles": """
        for i in T.thread_binding(20, "threadIdx.x"):
            assert A[i] < 100
            with T.block("sum"):
                k = T.axis.reduce(20, i)
                with T.init():
                    B[0] = 0
                B[0] += A[k]
        """,
}


@pytest.mark.parametrize("way", HANDED_ON)
@with_mock_driver
def test_threads_stop_with_one_that_fails_a_check(way):
    body = 'for b in T.thread_binding(1, "blockIdx.x"):\n' + HANDED_ON[way]
    function = script('A: T.Buffer((64,), "int32"), B: T.Buffer((64,), "int32")', body)
    kernel, a = compile_and_emulate(function), np.arange(64, dtype="int32")
    tb.interpret(function)(a, expected := np.full(64, -1, "int32"))
    kernel(*on_device(a, b := np.full(64, -1, "int32")))
    assert_same(b, expected)
    a[5] = 100
    with pytest.raises(RuntimeError):
        kernel(*on_device(a, b := np.full(64, -1, "int32")))
    assert (b == -1).all()


def test_tensor_cores_wait_for_a_whole_warp_after_a_check(tmp_path):
    body = """
        for l in T.thread_binding(32, "threadIdx.x"):
            a, c = A.vload([I[l], 0], "float16x8"), C.vload([l, 0], "float32x4")
            C.vstore([l, 0], T.intrinsic("float32x4", "warp.mma", a, T.vectorlow(a), c))
        """
    buffers = 'A: T.Buffer((32, 8), "float16"), I: T.Buffer((32,), "int32"), C: T.Buffer((32, 4))'
    kernel = tb.compile(script(buffers, body), "cuda", debug=True)
    assert re.search(r"vote\.sync\.ballot.*mma\.sync", kernel.source("ptx"), re.DOTALL)
    assemble(kernel, tmp_path)


@pytest.mark.parametrize(("extent", "most"), [("n", 1024), ("T.min(n, 96)", 96)])
def test_a_symbolic_block_leaves_registers_for_its_threads(extent, most):
    body = f'for i in T.thread_binding({extent}, "threadIdx.y"): A[i] = i'
    assert f".maxntid {most}\n" in tb.compile(script('A: T.Buffer(("n",))', body), "cuda").source(
        "ptx"
    )


def test_too_many_parameters_are_refused():
    names = [f"x{at}" for at in range(550)]
    parameters = ", ".join(f"{name}: T.float64" for name in names) + ", A: T.Buffer((1,))"
    lines = "".join(f"\n  y = y * {name}" for name in names)
    body = f'for i in T.thread_binding(1, "threadIdx.x"):\n  y = A[i]{lines}\n  A[i] = y'
    with pytest.raises(tb.CompileError, match="a GPU allows 4096"):
        tb.compile(script(parameters, body), "cuda")
