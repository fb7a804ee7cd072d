"""`kernel.with_constants`. No GPU runs these: CUDA kernels meet the stand-in for the driver."""

import gc
import pickle
import subprocess
from textwrap import dedent

import ml_dtypes
import numpy as np
import pytest

import tirbridge as tb
from support.children import run_python
from support.mock_cuda import (
    capturing,
    compile_and_emulate,
    on_device,
    take_history,
    with_mock_driver,
)
from support.running import script

RANDOM = np.random.default_rng(0)
W, X = (RANDOM.integers(-4, 5, (6, 10)).astype("float32") for _ in range(2))


def scaled(columns="10", dtype="float32", is_packed=True):
    shape = f'T.Buffer((6, {columns}), "{dtype}")'
    body = """
        for i, j in T.grid(6, Y.shape[1]):
            with T.block("Y"):
                vi, vj = T.axis.remap("SS", [i, j])
                Y[vi, vj] = X[vi, vj] * W[vi, vj] + s
    """
    sch = tb.Schedule(script(f"X: {shape}, W: {shape}, s: T.{dtype}, Y: {shape}", body))
    if is_packed:
        sch.transform_layout("Y", "W", lambda i, j: (j // 4, i, j % 4), pad_value=0)
    return sch


def on_gpu(sch):
    sch.bind(sch.get_loops("Y")[0], "threadIdx.x")
    return sch


def check(kernel, w=W):
    y = np.zeros_like(X)
    kernel(X, 2.0, y)
    np.testing.assert_array_equal(y, X * w + 2)


@pytest.fixture(scope="module")
def kernel():
    return tb.compile(scaled())


@pytest.mark.parametrize("target", ["cpu", "gpusim"])
def test_a_bound_kernel(target):
    kernel, w = tb.compile(scaled() if target == "cpu" else on_gpu(scaled()), target), W.copy()
    bound = kernel.with_constants(W=w)
    w[...] = 0
    check(bound)
    check(pickle.loads(pickle.dumps(bound)))
    assert not bound.layouts and "W" in kernel.layouts

    y = np.zeros_like(X)
    bound(X, Y=y, s=3)
    np.testing.assert_array_equal(y, X * W + 3)
    bound.with_constants(s=5).with_constants(X=np.asfortranarray(X))(y)
    np.testing.assert_array_equal(y, X * W + 5)
    check(bound)

    with pytest.raises(TypeError, match=r"f\(X, s, Y\) takes 3 arguments, but got 4"):
        bound(X, W, 2.0, y)
    with pytest.raises(TypeError, match="takes 3 arguments, but got 2"):
        bound(X, 2.0)
    with pytest.raises(TypeError, match="has no parameter 'W'"):
        bound(X, 2.0, y, W=W)
    with pytest.raises(TypeError, match="needs a value for `s`"):
        bound(X, Y=y)
    with pytest.raises(TypeError, match="two values for 'X'"):
        bound(X, X=X)
    with pytest.raises(ValueError, match=r"layouts\[\"W\"\].*with_constants\(W="):
        kernel(X, W, 2.0, y)


@pytest.mark.parametrize(
    ("values", "error", "match"),
    [
        ({"V": W}, TypeError, r"f\(X, W, s, Y\) has no parameter 'V'"),
        ({"Y": W}, ValueError, "`Y` is an output"),
        ({"W": W.tolist()}, TypeError, "`W` must be an array of float32, but got a list"),
        ({"W": W.astype("float64")}, TypeError, "must have dtype float32, but got float64"),
        ({"W": W.T}, ValueError, r"must have shape \(6, 10\), unpacked, but got \(10, 6\)"),
        ({"X": W[0]}, ValueError, r"must have shape \(6, 10\), but got \(10,\)"),
        ({"s": W}, TypeError, "`s` must be a scalar"),
    ],
)
def test_refusals(kernel, values, error, match):
    with pytest.raises(error, match=match):
        kernel.with_constants(**values)


def test_a_constant_is_bound_once(kernel):
    with pytest.raises(TypeError, match="`W` is a constant already"):
        kernel.with_constants(W=W).with_constants(W=W)


def test_a_constant_fixes_a_size_that_its_padding_hides():
    kernel = tb.compile(scaled('"n"'))
    bound = kernel.with_constants(W=W)
    check(bound)
    wider = np.zeros((6, 11), "float32")
    with pytest.raises(ValueError, match="size 10 on axis 1, like the constant `W`, but got 11"):
        bound(wider, 2.0, wider.copy())
    with pytest.raises(ValueError, match=r"`X` must have shape \(6, 10\)"):
        bound.with_constants(X=wider)


@pytest.mark.long
def test_strides_and_wide_integers():
    parameters = 'n: T.int32, A: T.Buffer(("n",), "uint64", strides=(3,)), s: T.uint64'
    parameters += ', B: T.Buffer(("n",), "uint64")'
    kernel = tb.compile(script(parameters, "for i in range(n):\n    B[i] = A[i] + s"))
    bound = kernel.with_constants(A=np.arange(3, dtype="uint64"), s=2**63)
    for each in bound, pickle.loads(pickle.dumps(bound)):
        b = np.zeros(3, "uint64")
        each(3, b)
        assert b.tolist() == [2**63, 2**63 + 1, 2**63 + 2]
    with pytest.raises(ValueError, match="`n` must be 3"):
        bound.with_constants(n=4)


@pytest.mark.long
@pytest.mark.parametrize("is_packed", [False, True])
def test_torch_tensors(is_packed):
    import torch

    kernel = tb.compile(scaled(dtype="bfloat16", is_packed=is_packed))
    w = torch.nn.Parameter(torch.tensor(W.T.copy()).bfloat16()).T
    bound, y = kernel.with_constants(W=w, s=torch.tensor(2.0)), torch.zeros(6, 10).bfloat16()
    with torch.no_grad():
        w.zero_()
    bound(torch.tensor(X).bfloat16(), y)
    np.testing.assert_array_equal(y.float(), X * W + 2)
    assert y._version == 1
    y = np.zeros((6, 10), ml_dtypes.bfloat16)
    bound(X.astype(y.dtype), y)
    np.testing.assert_array_equal(y.astype("float32"), X * W + 2)
    with pytest.raises(ValueError, match="cannot read `W`"):
        kernel.with_constants(W=w.to("meta"))


def test_the_functions_of_a_module():
    both = tb.compile(tb.Module({"a": scaled().func, "main": scaled(is_packed=False).func}))
    check(both["a"].with_constants(W=W))
    bound = both.with_constants(W=-W)
    check(bound, -W)
    check(bound["main"], -W)
    check(bound["a"].with_constants(W=W))


def test_a_library_keeps_its_constants(kernel, tmp_path):
    plain, bound, path = (tmp_path / f"{name}.so" for name in ("plain", "bound", "other"))
    kernel.export(plain)
    assert b'library": 1' in plain.read_bytes()
    tb.load(plain).with_constants(W=W).export(bound)
    check(tb.load(bound))
    check(pickle.loads(pickle.dumps(tb.load(bound))))
    tb.load(bound).with_constants(s=2.0, X=X).export(path)
    code = """
        import sys, numpy as np, tirbridge as tb
        y = np.zeros((6, 10), "float32")
        tb.load(sys.argv[1])(y)
        assert not {"mlir", "tvm_ffi"} & sys.modules.keys()
        np.save(sys.argv[2], y)
    """
    run_python(dedent(code), path, tmp_path / "y.npy")
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), X * W + 2)

    with pytest.raises(tb.CompileError, match="object file cannot keep constant arguments"):
        kernel.with_constants(W=W).export(tmp_path / "k.o")
    subprocess.run(["strip", "-o", path, bound], check=True)
    with pytest.raises(tb.Error, match="has lost its constants"):
        tb.load(path)
    data = bytearray(bound.read_bytes())
    data[plain.stat().st_size + 5] ^= 1
    path.write_bytes(data)
    with pytest.raises(tb.Error, match="constants do not match their checksum"):
        tb.load(path)


@with_mock_driver
def test_the_copy_lives_on_each_gpu_that_is_used():
    bound = compile_and_emulate(on_gpu(scaled())).with_constants(W=W)
    with capturing(7):
        bound(*on_device(X, 2.0, np.zeros_like(X)))
    for device in 0, 1, 0, 1:
        y = np.zeros_like(X)
        bound(*on_device(X, 2.0, y, device=device))
        np.testing.assert_array_equal(y, X * W + 2)
    assert [call[1:] for call in take_history("cuMemcpyHtoDAsync_v2")] == [(288, 0), (288, 1)]
    del bound
    gc.collect()
    assert len(take_history("cuMemFree_v2")) == 2


@pytest.mark.long
@pytest.mark.parametrize("order", [("cpu", "cuda"), ("cuda", "cpu")])
@with_mock_driver
def test_virtual_devices(order):
    sch = on_gpu(scaled())
    sch.place("Y", "cuda")
    bound = compile_and_emulate(sch, "cpu", devices=order).with_constants(W=W)
    for each, device in (bound, 0), (bound.with_devices({"cuda": tb.Device("cuda", 1)}), 1):
        y = np.zeros_like(X)
        each(*(on_device(X, 2.0, y, device=device) if order[0] == "cuda" else (X, 2.0, y)))
        np.testing.assert_array_equal(y, X * W + 2)
