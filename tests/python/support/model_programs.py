"""Programs that are written by hand, for tests of `tb.Model` that need no graph compiler."""

from functools import cache

import numpy as np

import tirbridge as tb
from nests import function, stage
from tirbridge.compiler.options import Options
from tirbridge.compiler.stages import compile_stage, load_stages
from tirbridge.runtime.programs import KernelCall, ModelBuffer, ModelProgram, ShapedBuffer

EMBED, MATMUL, SCALE, ADD, TOTAL = range(5)


def list_kernels():
    rows, grid, flat = ("n", 8), {"i": "n", "j": 8}, ("m",)
    return [
        function(
            {"I": (("n",), "int64"), "E": (10, 8), "X": rows, "Y": rows},
            {},
            stage("Y[i, j] = E[I[i], j] + X[i, j]", grid),
        ),
        function(
            {"X": rows, "W": (8, 8), "Y": rows},
            {},
            stage("Y[i, j] += X[i, k] * W[k, j]", grid, {"k": 8}),
        ),
        function({"S": (), "Y": flat}, {}, stage("Y[i] = Y[i] * S[()]", {"i": "m"})),
        function({"A": flat, "B": flat, "Y": flat}, {}, stage("Y[i] = A[i] + B[i]", {"i": "m"})),
        function({"X": rows, "Y": (8,)}, {}, stage("Y[j] += X[i, j]", {"j": 8}, {"i": "n"})),
    ]


def compile_stages(functions, target="cpu"):
    return [compile_stage(each, tb.Target(target), Options()) for each in functions]


def load_functions(functions, target="cpu"):
    return load_stages(compile_stages(functions, target), tb.Target(target))


@cache
def sample_code(target="cpu"):
    kernels = list_kernels()
    is_gpu = not target.startswith("cpu")
    return load_functions([tb.auto_schedule(f, target) if is_gpu else f for f in kernels], target)


def sample_program():
    """It has a gather, work in place, views, and a buffer that outlives others."""
    rows = "n", 8
    shapes = {"ids": ("n",), "x": rows, "scale": (), "table": (10, 8), "w": (8, 8)}
    shapes |= dict.fromkeys(["e", "h1", "h2", "h3", "y"], rows) | {"total": (8,)}
    buffers = [ModelBuffer(n, "int64" if n == "ids" else "float32", s) for n, s in shapes.items()]
    ids, x, scale, table, w, e, h1, h2, h3, y, total = (
        ShapedBuffer(at, each.shape) for at, each in enumerate(buffers)
    )

    def flat(view):
        return ShapedBuffer(view.buffer, (["mul", "n", 8],))

    def call(kernel, label, *views):
        return KernelCall(kernel, views, (views[-1].buffer,), label)

    calls = (
        call(EMBED, "embedding", ids, table, x, e),
        call(MATMUL, "first", e, w, h1),
        call(SCALE, "scale", scale, flat(h1)),
        call(MATMUL, "second", h1, w, h2),
        call(MATMUL, "third", h2, w, h3),
        call(ADD, "residual", flat(h3), flat(e), flat(y)),
        call(TOTAL, "total", y, total),
    )
    return ModelProgram(tuple(buffers), (0, 1, 2), (3, 4), (y, total), calls)


def sample_weights(seed=0):
    random = np.random.default_rng(seed)
    return [random.standard_normal(shape, "float32") / 2 for shape in ((10, 8), (8, 8))]


def sample_model(target="cpu", seed=0):
    return tb.Model(sample_program(), sample_code(target), sample_weights(seed), "seven calls")


def with_weights(model, weights):
    return tb.Model(model.program, model._runner.code, weights)


def sample_inputs(n=5):
    random = np.random.default_rng(n)
    return random.integers(10, size=n), random.standard_normal((n, 8), "float32"), 0.3


def check_sample(results, inputs, seed=0):
    (ids, x, scale), (table, w) = inputs, sample_weights(seed)
    e = table[np.asarray(ids)].astype("float64") + np.asarray(x)
    y = (e @ w * float(scale)) @ w @ w + e
    assert len(results) == 2
    for got, expected in zip(results, (y, y.sum(0))):
        assert got.shape == expected.shape
        np.testing.assert_allclose(np.asarray(got), expected, rtol=1e-4, atol=1e-4 * len(y) ** 0.5)
