"""A second set of operators, for `suite.py --held-out`.

It shows how the rules do on programs that they were not tuned on. So do not read this list or
time it while you work on the rules, and replace any operator that has guided a change to them.
"""

from functools import partial

import numpy as np
import torch
from torch.nn import functional

from families.definition import from_stages, show_shape
from families.elementwise import chain, math_function, transpose
from families.products import batched_matmul, dense, matmul, quantized_dense, quantized_weights
from families.reductions import LOWEST, argmax, attention, group_norm, total
from families.windows import convolution, pooling
from nests import Size, stage

rows, length, batch = (partial(Size, name) for name in ("rows", "length", "batch"))


def gated_feed_forward(m, n, k):
    points = {"i": m, "j": n}
    return from_stages(
        f"gated feed-forward {show_shape(m, n, k)}",
        {"X": (m, k), "W": (n, k), "V": (n, k), "Y": (m, n)},
        dict.fromkeys("GU", (m, n)),
        [
            stage("G[i, j] += X[i, k] * W[j, k]", points, {"k": k}),
            stage("U[i, j] += X[i, k] * V[j, k]", points, {"k": k}),
            stage("Y[i, j] = G[i, j] * T.sigmoid(G[i, j]) * U[i, j]", points),
        ],
        lambda x, w, v: functional.silu(x @ w.T, inplace=True).mul_(x @ v.T),
        lambda x, w, v: (gate := x @ w.T) / (1 + np.exp(-gate)) * (x @ v.T),
        flops=int(4 * m * n * k),
        deviations=dict.fromkeys("WV", k**-0.5),
    )


def interleaved_scores(n, heads, d):
    statement = "S[h, i, j] += Q[i, h, k] * K[j, h, k]"
    return from_stages(
        f"scores of interleaved heads {show_shape(n, heads, d)}",
        {"Q": (n, heads, d), "K": (n, heads, d), "S": (heads, n, n)},
        {},
        [stage(statement, {"h": heads, "i": n, "j": n}, {"k": d})],
        lambda q, k: q.permute(1, 0, 2) @ k.permute(1, 2, 0),
        lambda q, k: np.ascontiguousarray(q.transpose(1, 0, 2) @ k.transpose(1, 2, 0)),
        flops=int(2 * heads * n * n * d),
    )


def log_softmax(m, n):
    return from_stages(
        f"log softmax {show_shape(m, n)}",
        {"X": (m, n), "Y": (m, n)},
        dict.fromkeys("MZ", (m,)),
        [
            stage("M[i] = T.max(M[i], X[i, j])", {"i": m}, {"j": n}, LOWEST),
            stage("Z[i] += T.exp(X[i, j] - M[i])", {"i": m}, {"j": n}),
            stage("Y[i, j] = X[i, j] - M[i] - T.log(Z[i])", {"i": m, "j": n}),
        ],
        lambda x: x.log_softmax(-1),
    )


def add_and_norm(m, n):
    points = {"i": m, "j": n}
    return from_stages(
        f"residual and layer norm {show_shape(m, n)}",
        {"X": (m, n), "R": (m, n), "G": (n,), "B": (n,), "Y": (m, n)},
        dict.fromkeys("AD", (m, n)) | dict.fromkeys("SV", (m,)),
        [
            stage("A[i, j] = X[i, j] + R[i, j]", points),
            stage("S[i] += A[i, j]", {"i": m}, {"j": n}),
            stage(f"D[i, j] = A[i, j] - S[i] / {n}", points),
            stage("V[i] += D[i, j] * D[i, j]", {"i": m}, {"j": n}),
            stage(f"Y[i, j] = D[i, j] / T.sqrt(V[i] / {n} + 1e-5) * G[j] + B[j]", points),
        ],
        lambda x, r, gain, bias: torch.layer_norm(x + r, gain.shape, gain, bias),
    )


def rotary(heads, n, d):
    half = d // 2
    turned = f"T.if_then_else(k < {half}, -X[h, i, k + {half}], X[h, i, k - {half}])"
    statement = f"Y[h, i, k] = X[h, i, k] * C[i, k] + {turned} * S[i, k]"
    return from_stages(
        f"rotary embedding {show_shape(heads, n, d)}",
        {"X": (heads, n, d), "C": (n, d), "S": (n, d), "Y": (heads, n, d)},
        {},
        [stage(statement, {"h": heads, "i": n, "k": d})],
        lambda x, c, s: (x * c).addcmul_(torch.cat([-x[..., half:], x[..., :half]], -1), s),
        lambda x, c, s: x * c + np.concatenate([-x[..., half:], x[..., :half]], -1) * s,
    )


SUITE = [
    matmul(1536, 1280, 1120, "TT"),
    matmul(384, 1152, 2000, "TN"),
    batched_matmul(192, 49, 49, 32, transposed=True),  # Swin
    interleaved_scores(length(77), 8, 64),  # CLIP
    dense(rows(3), 4864, 896),  # Qwen2
    dense(rows(77), 2048, 512, "bias, SiLU, residual"),
    dense(3136, 96, 384, "bias, residual", layout="NN"),  # ConvNeXt
    dense(rows(17), 1000, 1280, "bias"),  # EfficientNet
    gated_feed_forward(rows(50), 1024, 512),  # T5
    dense(rows(64), 1024, 1024, "bias, relu", "float16", "NN"),
    dense(200, 640, 2560, "bias, residual", "bfloat16"),
    quantized_dense(rows(5), 1000, 2048, "int8"),
    quantized_weights(rows(2), 3072, 3072, bits=4, group=128),  # Phi-3
    quantized_weights(1, 5632, 2048, bits=8, group=64),  # TinyLlama
    convolution(1, 192, 28, 192, 7, 1, "bias", groups=192, layout="NHWC"),  # ConvNeXt
    convolution(batch(3), 240, 14, 240, 5, 1, "bias, SiLU", groups=240),  # EfficientNet
    convolution(1, 32, 160, 64, 3, 2, "bias, SiLU"),  # YOLO
    convolution(1, 256, 33, 256, 3, 1, "relu", dilation=6),  # DeepLab
    convolution(1, 48, 35, 64, 5, 1, "bias, relu"),  # Inception
    convolution(batch(1), 256, 14, 1024, 1, 1, "bias, residual, relu", layout="NHWC"),
    convolution(1, 512, length(399), 512, 3, 2, "GELU", pad=0, layout="NCW"),  # wav2vec 2.0
    convolution(1, 3, 224, 96, 4, 4, "bias", pad=0, layout="NHWC"),  # Swin
    pooling("max", batch(2), 128, 112, 2, 2, layout="NHWC"),  # VGG
    pooling("average", 1, 288, 35, 3, 1, pad=1),  # Inception
    log_softmax(rows(20), 32128),  # T5
    add_and_norm(rows(300), 256),  # DETR
    group_norm(batch(2), 320, 32, 32),  # Stable Diffusion
    attention(2, 8, length(256), 40, keys=77),
    argmax((1, 21, 128, 128), 1),  # DeepLab
    total((batch(16), 96, 28, 28), 0, 2, 3),
    rotary(14, length(200), 64),  # Qwen2
    transpose((batch(2), 96, 56, 56), (0, 2, 3, 1)),
    chain(
        "Mish",
        (1, 64, 76, 76),
        "X",
        ["T.log1p(T.exp({X}))", "{X} * T.tanh({x})"],
        functional.mish,
        lambda x: x * np.tanh(np.log1p(np.exp(x))),
    ),
    math_function("asinh", rows(700), 333),
]
