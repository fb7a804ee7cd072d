"""Unscheduled operators of any size for the tests, and what torch gives for each."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch.nn import functional

from nests import function, stage
from tirbridge.ir.structure import body_of, dtype_of


class Operator(NamedTuple):
    """The function's last parameter is its output."""

    name: str
    function: object
    with_torch: Callable
    flops: int = 0

    def inputs(self):
        """Tensors for every parameter but the last."""
        rng = torch.Generator().manual_seed(0)
        tensors = []
        for shape, dtype in self.parameters()[:-1]:
            if "int" in dtype:
                low = 0 if dtype[0] == "u" else -128
                tensors.append(torch.randint(low, low + 256, shape, generator=rng))
            else:
                tensors.append(torch.randn(shape, generator=rng))
            tensors[-1] = tensors[-1].to(getattr(torch, dtype))
        return tensors

    def parameters(self):
        values = body_of(self.function.operation).arguments
        return [(tuple(value.type.shape), dtype_of(value)) for value in values]

    def check(self, inputs, output):
        """Against torch in double precision."""
        run = torch.matmul if self.with_torch is torch._int_mm else self.with_torch
        expected = run(*(each.double() for each in inputs))
        error = {torch.bfloat16: 1e-2, torch.float32: 1e-5}.get(output.dtype, 0)
        assert (output.double() - expected).abs().max() <= error * expected.abs().max(), self.name

    def output(self):
        shape, dtype = self.parameters()[-1]
        return torch.zeros(shape, dtype=getattr(torch, dtype))


def matmul(m, n, k, layout="NN"):
    """`layout` says which operands are transposed."""
    a, b = ("A[k, i]", (k, m)) if layout[0] == "T" else ("A[i, k]", (m, k))
    c, d = ("B[j, k]", (n, k)) if layout[1] == "T" else ("B[k, j]", (k, n))
    product = stage(f"C[i, j] += {a} * {c}", {"i": m, "j": n}, {"k": k})

    def run(x, y):
        return (x.T if layout[0] == "T" else x) @ (y.T if layout[1] == "T" else y)

    name = f"matmul {m}x{n}x{k}" + f", {layout}" * (layout != "NN")
    return Operator(name, function({"A": b, "B": d, "C": (m, n)}, {}, product), run, 2 * m * n * k)


def gemv(m, k, transposed=False):
    element, shape = ("A[k, i]", (k, m)) if transposed else ("A[i, k]", (m, k))
    product = stage(f"Y[i] += {element} * X[k]", {"i": m}, {"k": k})

    def run(a, x):
        return (a.T if transposed else a) @ x

    name = f"GEMV {m}x{k}" + ", transposed" * transposed
    return Operator(name, function({"A": shape, "X": (k,), "Y": (m,)}, {}, product), run, 2 * m * k)


def batched_matmul(b, m, n, k):
    product = stage("C[b, i, j] += A[b, i, k] * B[b, k, j]", {"b": b, "i": m, "j": n}, {"k": k})
    program = function({"A": (b, m, k), "B": (b, k, n), "C": (b, m, n)}, {}, product)
    return Operator(f"batched matmul {b}x{m}x{n}x{k}", program, torch.bmm, 2 * b * m * n * k)


def dense_relu(m, n, k):
    points = {"i": m, "j": n}
    program = function(
        {"X": (m, k), "W": (n, k), "B": (n,), "Y": (m, n)},
        {"C": (m, n), "D": (m, n)},
        stage("C[i, j] += X[i, k] * W[j, k]", points, {"k": k}),
        stage("D[i, j] = C[i, j] + B[j]", points),
        stage("Y[i, j] = T.max(D[i, j], 0.0)", points),
    )
    return Operator(
        f"dense, bias and relu {m}x{n}x{k}",
        program,
        lambda x, w, b: functional.linear(x, w, b).relu_(),
        2 * m * n * k,
    )


def int8_matmul(m, n, k):
    statement = "C[i, j] += T.int32(A[i, k]) * T.int32(B[k, j])"
    parameters = {"A": ((m, k), "int8"), "B": ((k, n), "int8"), "C": ((m, n), "int32")}
    program = function(parameters, {}, stage(statement, {"i": m, "j": n}, {"k": k}))
    return Operator(f"int8 matmul {m}x{n}x{k}", program, torch._int_mm, 2 * m * n * k)


def bfloat16_matmul(m, n, k):
    points = {"i": m, "j": n}
    program = function(
        {"A": ((m, k), "bfloat16"), "B": ((k, n), "bfloat16"), "Y": ((m, n), "bfloat16")},
        {"C": (m, n)},
        stage("C[i, j] += T.float32(A[i, k]) * T.float32(B[k, j])", points, {"k": k}),
        stage("Y[i, j] = T.bfloat16(C[i, j])", points),
    )
    return Operator(f"bfloat16 matmul {m}x{n}x{k}", program, torch.matmul, 2 * m * n * k)


def convolution(batch, channels, size, filters, window, stride=1):
    """In NCHW, padded to keep its size. With no `filters` it is depthwise."""
    pad, out = window // 2, (size - 1) // stride + 1
    padded, source = size + 2 * pad, "P" if window > 1 else "X"
    stages, scratch = [], {}
    if pad:
        inside = f"{pad} <= h < {size + pad} and {pad} <= w < {size + pad}"
        value = f"T.if_then_else({inside}, X[n, c, h - {pad}, w - {pad}], 0.0)"
        points = {"n": batch, "c": channels, "h": padded, "w": padded}
        stages.append(stage(f"P[n, c, h, w] = {value}", points))
        scratch["P"] = tuple(points.values())
    points = {"n": batch, "f": filters or channels, "h": out, "w": out}
    summed = ({"c": channels} if filters else {}) | {"r": window, "s": window}
    pixel = f"{source}[n, {'c' if filters else 'f'}, h * {stride} + r, w * {stride} + s]"
    weight = f"W[f, {'c' if filters else 0}, r, s]"
    stages.append(stage(f"Y[n, f, h, w] += {pixel} * {weight}", points, summed))
    parameters = {
        "X": (batch, channels, size, size),
        "W": (filters or channels, channels if filters else 1, window, window),
        "Y": tuple(points.values()),
    }
    kind = f"{window}x{window} {'convolution' if filters else 'depthwise'}"
    name = f"{kind} {batch}x{channels}x{size}x{size}" + f" to {filters}" * bool(filters)
    return Operator(
        name + f", stride {stride}" * (stride > 1),
        function(parameters, scratch, *stages),
        lambda x, w: functional.conv2d(x, w, None, stride, pad, 1, 1 if filters else channels),
        2 * math.prod(points.values()) * math.prod(summed.values()),
    )


def _softmax_stages(source, result, rows, n):
    row = ", ".join(rows)
    return [
        stage(
            f"M[{row}] = T.max(M[{row}], {source}[{row}, j])",
            rows,
            {"j": n},
            'T.min_value("float32")',
        ),
        stage(f"E[{row}, j] = T.exp({source}[{row}, j] - M[{row}])", rows | {"j": n}),
        stage(f"Z[{row}] += E[{row}, j]", rows, {"j": n}),
        stage(f"{result}[{row}, j] = E[{row}, j] / Z[{row}]", rows | {"j": n}),
    ]


def softmax(m, n):
    stages = _softmax_stages("X", "Y", {"i": m}, n)
    program = function({"X": (m, n), "Y": (m, n)}, {"M": (m,), "E": (m, n), "Z": (m,)}, *stages)
    return Operator(f"softmax {m}x{n}", program, lambda x: x.softmax(-1))


def layer_norm(m, n):
    centred = f"(X[i, j] - S[i] / {n})"
    program = function(
        {"X": (m, n), "G": (n,), "B": (n,), "Y": (m, n)},
        {"S": (m,), "V": (m,)},
        stage("S[i] += X[i, j]", {"i": m}, {"j": n}),
        stage(f"V[i] += {centred} * {centred}", {"i": m}, {"j": n}),
        stage(f"Y[i, j] = {centred} * T.rsqrt(V[i] / {n} + 1e-5) * G[j] + B[j]", {"i": m, "j": n}),
    )

    def with_torch(x, gain, bias):
        return functional.layer_norm(x, (n,), gain, bias)

    return Operator(f"layer norm {m}x{n}", program, with_torch)


def attention(batch, heads, n, d):
    rows, scale = {"b": batch, "h": heads, "i": n}, d**-0.5
    vectors, scores = (batch, heads, n, d), (batch, heads, n, n)
    program = function(
        dict.fromkeys("QKVO", vectors),
        dict.fromkeys("SREP", scores) | dict.fromkeys("MZ", scores[:3]),
        stage("S[b, h, i, j] += Q[b, h, i, k] * K[b, h, j, k]", rows | {"j": n}, {"k": d}),
        stage(f"R[b, h, i, j] = S[b, h, i, j] * {scale}", rows | {"j": n}),
        *_softmax_stages("R", "P", rows, n),
        stage("O[b, h, i, k] += P[b, h, i, j] * V[b, h, j, k]", rows | {"k": d}, {"j": n}),
    )
    return Operator(
        f"attention {batch}x{heads}x{n}x{d}",
        program,
        functional.scaled_dot_product_attention,
        4 * batch * heads * n * n * d,
    )


def matmul_less_row_sums():
    """A bare function of three stages, all of whose sizes are symbolic."""
    points = {"i": "A.shape[0]", "j": "B.shape[1]"}
    return function(
        {"A": ("m", "k"), "B": ("k", "n"), "Y": ("m", "n")},
        {"C": "A.shape[0], B.shape[1]", "S": "A.shape[0],"},
        stage("C[i, j] += A[i, r] * B[r, j]", points, {"r": "A.shape[1]"}),
        stage("S[i] += C[i, j]", {"i": "A.shape[0]"}, {"j": "B.shape[1]"}),
        stage("Y[i, j] = C[i, j] - S[i]", points),
    )
