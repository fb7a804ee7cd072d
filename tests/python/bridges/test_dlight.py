"""Schedules by TVM's dlight rules run in the simulator, and assemble. None runs on a GPU."""

import subprocess
from typing import NamedTuple

import numpy as np
import pytest

import tirbridge as tb
from tirbridge.target.toolkit import find_ptxas

tvm = pytest.importorskip("tvm")

from tvm import te, topi  # noqa: E402
from tvm.s_tir import dlight  # noqa: E402

N = 13
"""The value of a symbolic size."""


class Workload(NamedTuple):
    inputs: list
    output: object
    reference: object


def tensor(shape, dtype, name):
    n = te.var("n", "int64")
    sizes = [n if size == "n" else tvm.tirx.const(size, "int64") for size in shape]
    return te.placeholder(sizes, dtype, name)


def axis(size):
    return te.reduce_axis((tvm.tirx.const(0, "int64"), size), "k")


def matmul(rows, n, k, dtype="float32", transposed=False, epilogue=False):
    a, b = tensor((*rows, k), dtype, "A"), tensor((n, k) if transposed else (k, n), dtype, "B")
    r, shape = axis(a.shape[-1]), (*a.shape[:-1], b.shape[not transposed])

    def product(*at):
        return te.sum(a[(*at[:-1], r)] * (b[at[-1], r] if transposed else b[r, at[-1]]), axis=r)

    def reference(x, y):
        z = x @ (y.T if transposed else y)
        return np.maximum(z + 1, 0) if epilogue else z

    c = te.compute(shape, product, "C")
    return Workload([a, b], topi.nn.relu(c + 1) if epilogue else c, reference)


def dequantized(rows, n, k, dtype="float16"):
    """Weights of 4 bits, with a scale for each 32."""
    a, w = tensor((*rows, k), dtype, "A"), tensor((n, k // 8), "uint32", "W")
    s = tensor((n, k // 32), dtype, "S")

    def decode(i, j):
        nibble = (w[i, j // 8] >> (j % 8 * 4).astype("uint32")) & tvm.tirx.const(15, "uint32")
        return (nibble.astype(dtype) - tvm.tirx.const(7, dtype)) * s[i, j // 32]

    def reference(x, words, scales):
        nibbles = words.astype("int64")[:, :, None] >> np.arange(0, 32, 4) & 15
        return x @ ((nibbles.reshape(n, k) - 7) * scales.repeat(32, 1)).T

    b, r = te.compute((s.shape[0], a.shape[-1]), decode, "B"), axis(a.shape[-1])
    shape = (*a.shape[:-1], s.shape[0])
    c = te.compute(shape, lambda *at: te.sum(a[(*at[:-1], r)] * b[at[-1], r], axis=r), "C")
    return Workload([a, w, s], c, reference)


def reduction(name, shape, over, dtype="float32"):
    a = tensor(shape, dtype, "A")
    return Workload([a], getattr(topi, name)(a, over), lambda x: getattr(np, name)(x, over))


def softmax(shape, dtype="float32", over=-1):
    a = tensor(shape, dtype, "A")
    return Workload(
        [a], topi.nn.softmax(a, over), lambda x: np.exp(x) / np.exp(x).sum(over, keepdims=True)
    )


def layer_norm(shape, dtype="float32"):
    a, g, b = tensor(shape, dtype, "A"), *(tensor(shape[-1:], dtype, name) for name in "GB")

    def reference(x, gain, bias):
        centred = x - x.mean(-1, keepdims=True)
        return centred / np.sqrt(x.var(-1, keepdims=True) + 1e-5) * gain + bias

    return Workload([a, g, b], topi.nn.layer_norm(a, g, b, [len(shape) - 1]), reference)


def rms_norm(shape, dtype="float16"):
    """In the stages that the rule looks for."""
    a, g = tensor(shape, dtype, "A"), tensor(shape[-1:], dtype, "G")
    x, r = topi.cast(a, "float32"), axis(a.shape[-1])
    squares = te.compute(a.shape, lambda *at: x[at] * x[at], "squares")
    total = te.compute(a.shape[:-1], lambda *at: te.sum(squares[(*at, r)], axis=r), "total")
    scale = te.compute(total.shape, lambda *at: te.rsqrt(total[at] * (1 / shape[-1]) + 1e-5), "s")
    gain = topi.cast(g, "float32")
    y = te.compute(a.shape, lambda *at: scale[at[:-1]] * x[at] * gain[at[-1]], "y")
    return Workload(
        [a, g],
        topi.cast(y, dtype),
        lambda x, gain: x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5) * gain,
    )


def transpose(shape, dtype="float32"):
    a = tensor(shape, dtype, "A")
    return Workload([a], topi.transpose(a), np.transpose)


def elementwise(shape, dtype="float32"):
    a, b = tensor(shape, dtype, "A"), tensor(shape[-1:], dtype, "B")
    return Workload([a, b], topi.tanh(a) * b, lambda x, y: np.tanh(x) * y)


def schedule(rule, workload):
    function = te.create_prim_func([*workload.inputs, workload.output])
    # Before sm_70 the rules use no tensor cores.
    limits = {"max_threads_per_block": 1024, "max_shared_memory_per_block": 49152}
    target = tvm.target.Target({"kind": "cuda", "arch": "sm_61", **limits})
    with target:
        sch = getattr(dlight.gpu, rule)().apply(function, target, False)
    assert sch is not None, "the rule does not apply"
    return sch.mod["main"]


def random_array(rng, like):
    shape = [getattr(size, "value", N) for size in like.shape]
    if str(like.dtype) == "uint32":
        return rng.integers(0, 2**32, shape).astype("uint32")
    # Sums of products of these are exact, even in float16.
    return (rng.integers(-2, 3, shape) / 2).astype(str(like.dtype))


def check(rule, workload, folder):
    function, rng = tb.from_tvm(schedule(rule, workload)), np.random.default_rng(0)
    assert "threadIdx" in function.script()
    inputs = [random_array(rng, each) for each in workload.inputs]
    output = np.full_like(random_array(rng, workload.output), np.nan)
    tb.compile(function, "gpusim")(*inputs, output)
    expected = workload.reference(*(each.astype("float64") for each in inputs))
    tolerance = 5e-3 if output.dtype == "float16" else 1e-5
    np.testing.assert_allclose(output, expected, rtol=tolerance, atol=tolerance / 10)
    (folder / "k.ptx").write_text(tb.compile(function, "cuda -arch=sm_80").source("ptx"))
    subprocess.run([find_ptxas(), "-arch=sm_80", "k.ptx", "-o", "k.cubin"], cwd=folder, check=True)


CASES = [
    ("Matmul", matmul, (32,), 64, 16),
    ("Matmul", matmul, (1, "n"), 70, 19, "float16", True, True),
    ("GEMV", matmul, (1, 1), 32, 256, "float32", True),
    ("GEMV", dequantized, (1, 1), 40, 256),
    ("LowBatchGEMV", matmul, ("n", 1), 37, 128, "float16", True, True),
    ("Reduction", matmul, (1, 1), 50, 70),
    ("Reduction", reduction, "sum", (70, 33), 0, "float16"),
    ("GeneralReduction", softmax, ("n", 300)),
    ("GeneralReduction", softmax, (3, "n"), "float16"),
    ("GeneralReduction", layer_norm, (1, "n", 300), "float16"),
    ("Transpose", transpose, (45, 77)),
    ("RMSNorm", rms_norm, (1, "n", 512)),
    ("Fallback", elementwise, ("n", 100), "float16"),
    ("Fallback", reduction, "sum", (5, 7, 9), 1),
]


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case[0]}-{case[1].__name__}")
@pytest.mark.sampled(2)
def test_rule(case, tmp_path):
    rule, make, *arguments = case
    check(rule, make(*arguments), tmp_path)
