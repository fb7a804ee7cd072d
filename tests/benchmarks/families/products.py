"""Matmuls and dense layers, in float32 and in narrow types."""

import math
from functools import partial

import numpy as np
import torch
from torch.nn import functional

from families.definition import from_stages, show_shape
from families.epilogues import NO_POST_OP, Epilogue
from nests import stage

PLAIN = Epilogue.parse("")
# Marks a peer that computes a narrow operator in float32.
WIDENED = " in float32"
LARGE = 960


def linear_peers(x, w, bias=None, residual=None, epilogue=PLAIN, is_constant=False):
    """Each library's `x @ w.T` and epilogue, as a function of `x`. A constant `w` is packed."""
    rows, finish = len(x), epilogue.finish
    peers = {"torch": lambda x: finish(functional.linear(x, w, bias), residual)}
    has_fast_type = {
        torch.bfloat16: torch.ops.mkldnn._is_mkldnn_bf16_supported,
        torch.float16: torch.ops.mkldnn._is_mkldnn_fp16_supported,
    }.get(x.dtype, torch.backends.mkldnn.is_available)
    if has_fast_type():
        packed = torch.ops.mkldnn._reorder_linear_weight(w.contiguous(), rows) if is_constant else w
        linear = torch.ops.mkldnn._linear_pointwise
        unary, binary = linear.default, linear.binary
        post_op, done = epilogue.post_op or NO_POST_OP, int(bool(epilogue.post_op))
        if epilogue.steps[:1] == ("residual",):
            peers["oneDNN"] = lambda x: finish(binary(x, residual, packed, bias, "add"), None, 1)
        else:
            peers["oneDNN"] = lambda x: finish(unary(x, packed, bias, *post_op), residual, done)
    if x.dtype == torch.float32 and is_constant and torch.backends.mkl.is_available():
        plain, mkl = w.contiguous(), torch.ops.mkl._mkl_linear.default
        panels = torch.ops.mkl._mkl_reorder_linear_weight(plain, rows)
        peers["MKL"] = lambda x: finish(mkl(x, panels, plain, bias, rows), residual)
    if x.dtype == torch.float32 and epilogue.is_in_numpy:
        right, offsets, skip = (None if t is None else t.numpy() for t in (w.T, bias, residual))

        def with_numpy(x):
            y = x @ right
            return finish(y if offsets is None else np.add(y, offsets, out=y), skip)

        peers["NumPy"] = with_numpy
    return peers


def called_on(x, peers):
    return {name: partial(f, x.numpy() if name == "NumPy" else x) for name, f in peers.items()}


def widened_peers(x, w, dtype, *operands, is_constant, **options):
    """The float32 peers of a narrow product. Only constant weights are converted beforehand."""
    if not is_constant:
        # Nothing is packed, so each call can start from the narrow operands.
        def call(name):
            left, right = x.float(), w.float()
            y = called_on(left, linear_peers(left, right, *operands, **options))[name]()
            return torch.as_tensor(y).to(dtype)

        names = linear_peers(x.float(), w.float(), *operands, **options)
        return {name + WIDENED: partial(call, name) for name in names}

    def convert(name, peer):
        y = peer(x.float().numpy() if name == "NumPy" else x.float())
        return torch.as_tensor(y).to(dtype)

    peers = linear_peers(x.float(), w.float(), *operands, is_constant=True, **options)
    if x.dtype == dtype == torch.float32:
        calls = called_on(x, peers)
    else:
        calls = {name: partial(convert, name, peer) for name, peer in peers.items()}
    return {name + WIDENED: call for name, call in calls.items()}


def dense(m, n, k, epilogue="", dtype="float32", layout="NT", is_constant=True, kind="dense"):
    """`layout` says which operands are transposed. Sums are in float32, whatever the storage."""
    after, points = Epilogue.parse(epilogue), {"i": m, "j": n}
    a, left = ("X[k, i]", (k, m)) if layout[0] == "T" else ("X[i, k]", (m, k))
    b, right = ("W[j, k]", (n, k)) if layout[1] == "T" else ("W[k, j]", (k, n))
    term = f"{a} * {b}" if dtype == "float32" else f"T.float32({a}) * T.float32({b})"
    total, scratch, stages = after.write(points, "j", dtype)
    parameters = {"X": (left, dtype), "W": (right, dtype)} | after.parameters(points, "j", dtype)

    def as_linear(x, w, *rest):
        return x.T if layout[0] == "T" else x, w if layout[1] == "T" else w.T, *after.operands(rest)

    def reference(*inputs):
        x, w, bias, residual = as_linear(*inputs)
        return after.finish(functional.linear(x, w, bias), residual)

    def peers(*inputs):
        x, w, *operands = as_linear(*inputs)
        options = {"epilogue": after, "is_constant": is_constant}
        calls = called_on(x, linear_peers(x, w, *operands, **options))
        if dtype != "float32":
            wide = (None if each is None else each.float() for each in operands)
            calls |= widened_peers(x, w, x.dtype, *wide, **options)
        return calls

    usual = "NT" if kind == "dense" else "NN"
    title = f"{dtype} " * (dtype != "float32") + f"{kind} {show_shape(m, n, k)}"
    return from_stages(
        ", ".join(filter(None, [title, layout * (layout != usual), epilogue])),
        parameters | {"Y": ((m, n), dtype)},
        scratch,
        [stage(f"{total}[i, j] += {term}", points, {"k": k}), *stages],
        reference,
        peers=peers,
        flops=int(2 * m * n * k),
        constants=("W",) * is_constant,
        deviations={"W": k**-0.5},
        is_large_matmul=dtype == "float32" and min(m, n, k) >= LARGE,
    )


def matmul(m, n, k, layout="NN", dtype="float32"):
    return dense(m, n, k, "", dtype, layout, is_constant=False, kind="matmul")


def gemv(m, k, transposed=False):
    element, shape = ("A[k, i]", (k, m)) if transposed else ("A[i, k]", (m, k))

    def run(a, x):
        return (a.T if transposed else a) @ x

    title = f"GEMV {show_shape(m, k)}" + ", transposed" * transposed
    stages = [stage(f"Y[i] += {element} * X[k]", {"i": m}, {"k": k})]
    parameters = {"A": shape, "X": (k,), "Y": (m,)}
    return from_stages(title, parameters, {}, stages, run, run, flops=int(2 * m * k))


def batched_matmul(b, m, n, k, transposed=False):
    element, shape = ("B[b, j, k]", (b, n, k)) if transposed else ("B[b, k, j]", (b, k, n))

    def run(x, y):
        return x @ (y.mT if transposed else y)

    title = f"batched matmul {show_shape(b, m, n, k)}" + ", NT" * transposed
    stages = [stage(f"C[b, i, j] += A[b, i, k] * {element}", {"b": b, "i": m, "j": n}, {"k": k})]
    parameters = {"A": (b, m, k), "B": shape, "C": (b, m, n)}
    return from_stages(title, parameters, {}, stages, run, run, flops=int(2 * b * m * n * k))


def int8_matmul(m, n, k):
    def peers(a, b):
        widened = widened_peers(a, b.T, torch.int32, is_constant=False)
        return {"torch": partial(torch._int_mm, a, b)} | widened

    return from_stages(
        f"int8 matmul {show_shape(m, n, k)}",
        {"A": ((m, k), "int8"), "B": ((k, n), "int8"), "C": ((m, n), "int32")},
        {},
        [stage("C[i, j] += T.int32(A[i, k]) * T.int32(B[k, j])", {"i": m, "j": n}, {"k": k})],
        torch.matmul,
        peers=peers,
        flops=int(2 * m * n * k),
    )


def quantized_dense(m, n, k, dtype):
    """Activations of `dtype` and int8 weights give exact sums, which are then scaled and biased."""

    def peers(x, w, scales, bias):
        packed, zeros = torch.ops.onednn.qlinear_prepack(w, x.shape), torch.zeros(len(w)).long()
        operands = packed, scales, zeros, bias, 1.0, 0, torch.float32, *NO_POST_OP
        linear = torch.ops.onednn.qlinear_pointwise.default

        def with_onednn():
            if dtype == "uint8":
                return linear(x, 1.0, 0, *operands)
            # The weights are packed for unsigned bytes, and signed ones would take a plain loop.
            return linear(x.view(torch.uint8) ^ 128, 1.0, 128, *operands)

        return {
            "torch": lambda: torch.addcmul(bias, torch._int_mm(x, w.T), scales),
            "oneDNN": with_onednn,
        } | widened_peers(x, w * scales[:, None], torch.float32, bias, is_constant=True)

    points = {"i": m, "j": n}
    return from_stages(
        f"{dtype} dense {show_shape(m, n, k)}, scale, bias",
        {"X": ((m, k), dtype), "W": ((n, k), "int8"), "S": (n,), "B": (n,), "Y": (m, n)},
        {"C": ((m, n), "int32")},
        [
            stage("C[i, j] += T.int32(X[i, k]) * T.int32(W[j, k])", points, {"k": k}),
            stage("Y[i, j] = T.float32(C[i, j]) * S[j] + B[j]", points),
        ],
        lambda x, w, scales, bias: x @ w.T * scales + bias,
        peers=peers,
        flops=int(2 * m * n * k),
        constants=("W",),
        deviations={"S": 1e-5},
    )


def quantized_weights(m, n, k, bits, group=None):
    """Float activations, and weights with a scale for each `group` of a row, or for the whole row.

    Two 4-bit weights share a byte, the low one first, and each is stored with 8 added.
    """
    scale, scales = (f"S[j, k // {group}]", (n, k // group)) if group else ("S[j]", (n,))
    weight, stored = "T.float32(W[j, k])", ((n, k), "int8")
    if bits == 4:
        weight = "T.float32(((T.int32(W[j, k // 2]) >> (T.int32(k % 2) * 4)) & 15) - 8)"
        stored = (n, k // 2), "uint8"

    def levels(w):
        return torch.stack([w % 16, w // 16], -1).flatten(1) if bits == 4 else w

    def dequantize(w, s):
        values = levels(w).to(s.dtype) - (8 if bits == 4 else 0)
        return (values.view(n, math.prod(scales[1:]), -1) * s.view(n, -1, 1)).flatten(1)

    def peers(x, w, s):
        calls = widened_peers(x, dequantize(w, s), torch.float32, is_constant=True)
        if bits == 4 and group:
            packed = torch._convert_weight_to_int4pack_for_cpu(levels(w).int(), 1)
            affine = torch.stack([s.T, torch.zeros_like(s.T)], -1)
            calls["torch"] = partial(torch._weight_int4pack_mm_for_cpu, x, packed, group, affine)
        elif bits == 8 and not group:
            calls["torch"] = partial(torch._weight_int8pack_mm, x, w, s)
        return calls

    return from_stages(
        f"{'GEMV' if m == 1 else 'dense'} on {bits}-bit weights {show_shape(m, n, k)}",
        {"X": (m, k), "W": stored, "S": scales, "Y": (m, n)},
        {},
        [stage(f"Y[i, j] += X[i, k] * ({weight} * {scale})", {"i": m, "j": n}, {"k": k})],
        lambda x, w, s: x @ dequantize(w, s).T,
        peers=peers,
        flops=int(2 * m * n * k),
        constants=("W", "S"),
    )
