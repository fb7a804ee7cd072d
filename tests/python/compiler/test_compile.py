"""`tb.compile`: its inputs, targets, sources and run-time checks."""

import platform

import numpy as np
import pytest

import tirbridge as tb
from support.running import script
from tirbridge import script as T

HASWELL = "cpu -mtriple=x86_64-linux-gnu -mcpu=haswell"
NEOVERSE = "cpu -mtriple=aarch64-linux-gnu -mcpu=neoverse-v1"
A = np.arange(64, dtype="float32")


@T.prim_func
def square(A: T.Buffer((64,)), B: T.Buffer((64,))):
    for i in T.vectorized(64):
        with T.block("B"):
            v = T.axis.spatial(64, i)
            B[v] = A[v] * A[v] + 1


@T.prim_func
def gather(A: T.Buffer((64,)), N: T.Buffer(("n",), "int32"), B: T.Buffer(("n",))):
    for i in T.parallel(n):
        B[i] = A[N[i]]


@pytest.mark.parametrize("wrap", [lambda f: f, lambda f: tb.Module({"exp": f}), "Schedule"])
def test_a_function_a_module_or_a_schedule(wrap):
    before = str(square)
    kernel = tb.compile(tb.Schedule(square) if wrap == "Schedule" else wrap(square))
    for function in (kernel, kernel["main"]):
        b = A * 0
        function(A, b)
        np.testing.assert_array_equal(b, A * A + 1)
    assert str(square) == before


def test_several_functions_are_chosen_by_name():
    kernel, b = tb.compile(tb.Module({"square": square, "gather": gather})), A[:2] * 0
    kernel["gather"](A, np.array([5, 63], "int32"), b)
    assert b.tolist() == [5, 63]
    with pytest.raises(TypeError, match="choose one"):
        kernel(A, A * 0)
    with pytest.raises(KeyError, match=r"'cube'.*\['square', 'gather'\]"):
        kernel["cube"]


def test_what_is_no_program():
    with pytest.raises(TypeError, match="a PrimFunc, a Module or a Schedule, but got str"):
        tb.compile(str(square))
    with pytest.raises(tb.CompileError, match="no function"):
        tb.compile(tb.Module({}))


def test_an_op_that_has_no_lowering():
    text = """func.func @f(%A: memref<8xf32>, %x: f32) {
      linalg.fill ins(%x : f32) outs(%A : memref<8xf32>)
      return
    }"""
    with pytest.raises(tb.CompileError, match=r":2: this `linalg\.fill` cannot be compiled"):
        tb.compile(tb.parse(text))


@pytest.mark.parametrize(
    ("target", "bits", "sign"),
    [
        (HASWELL, 256, "vmulps"),
        (HASWELL + " -mattr=+avx512f", 512, "zmm"),
        ("llvm -mtriple x86_64-linux-gnu -num-cores 4", 128, "mulps"),
        (NEOVERSE, 128, "fmul"),
    ],
)
def test_sources_for_any_cpu(target, bits, sign):
    kernel = tb.compile(square, target)
    assert kernel.target == tb.Target(target) and kernel.target.vector_bits == bits
    assert f"vector<{bits // 32}xf32>" in kernel.source("mlir")
    assert f"<{bits // 32} x float>" in kernel.source("llvm")
    assert sign in kernel.source("asm")
    with pytest.raises(ValueError, match="not 'ptx'"):
        kernel.source("ptx")


def test_code_for_another_machine_is_not_run():
    kernel = tb.compile(square, NEOVERSE if platform.machine() == "x86_64" else HASWELL)
    with pytest.raises(tb.DeviceError, match="cannot run `square`"):
        kernel(A, A * 0)


def test_a_plain_cpu_of_this_architecture_runs():
    b = A * 0
    tb.compile(square, "cpu -mcpu=generic")(A, b)
    np.testing.assert_array_equal(b, A * A + 1)


@pytest.mark.parametrize(
    ("target", "cause"),
    [
        ("", "unknown target ''"),
        ("tpu", "unknown target 'tpu'"),
        ("cuda -arch=sm_35", "unknown GPU 'sm_35'; expected one of sm_75"),
        ("gpusim -mcpu=haswell", "unknown target option '-mcpu=haswell'; expected -arch="),
        ("cpu -arch=sm_90", "unknown target option '-arch=sm_90'"),
        ("cpu -O3", "unknown target option '-O3'"),
        ("cpu -mtriple=riscv64-linux-gnu", "unknown triple"),
        (HASWELL + "l", "did you mean 'haswell'"),
        (HASWELL + " -mattr=+avx3", "unknown feature 'avx3'"),
        (HASWELL + " -mattr=-sse2", "lacks the feature sse2"),
    ],
)
def test_bad_targets(target, cause):
    with pytest.raises(tb.CompileError, match=cause):
        tb.compile(square, target)


@pytest.mark.parametrize("bad", [-1, 64, 2**31 - 1])
def test_debug_stops_an_access_out_of_bounds(bad):
    kernel, n = tb.compile(gather, debug=True), np.arange(64, dtype="int32")[::-1].copy()
    b = A * 0
    for _ in range(2):
        kernel(A, n, b)
        np.testing.assert_array_equal(b, A[::-1])
        with pytest.raises(
            tb.BoundsError, match=r"gather: read of `A` at .*compile\.py:\d+ is out"
        ):
            kernel(A, np.where(n == 7, bad, n), b)


def test_debug_stops_before_a_stray_write():
    scatter = script('N: T.Buffer((1,), "int32"), B: T.Buffer((2, 4))', "B[0, N[0]] = 1")
    b, n = np.zeros((2, 4), "float32"), np.array([4], "int32")
    n.flags.writeable = False
    with pytest.raises(IndexError, match=r"write to `B` .* on axis 1"):
        tb.compile(scatter, debug=True)(n, b)
    assert not b.any()


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("for i in range(8):\n    A[i] = A[i + 1]", r"i=7 reads A\[8\]"),
        ("S = T.alloc_buffer((8,))\nA[0] = S[0]", "`?S"),
    ],
)
def test_every_function_of_a_module_is_checked(body, cause):
    module = tb.Module({"good": square, "bad": script("A: T.Buffer((8,))", body)})
    with pytest.raises(tb.CompileError, match=cause):
        tb.compile(module)


def test_scratch_is_made_private_in_the_kernel_and_not_in_the_program():
    body = "S = T.alloc_buffer((1,))\nfor i in T.parallel(64):\n    S[0] = A[i]\n    B[i] = S[0]"
    function, b = script("A: T.Buffer((64,)), B: T.Buffer((64,))", body), A * 0
    before = str(function)
    tb.compile(function)(A, b)
    np.testing.assert_array_equal(b, A)
    assert str(function) == before
