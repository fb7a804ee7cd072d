"""Softmax, norms and transposes of any type and size, each with what NumPy gives.

A size is a number, or a `Size` if it is symbolic. Narrow types are widened to float32 for the
arithmetic, as in torch.
"""

import numpy as np

from nests import function, stage


def softmax(m, n, dtype="float32"):
    x, row, across = "T.float32(X[i, j])", {"i": m}, {"j": n}
    return function(
        dict.fromkeys("XY", ((m, n), dtype)),
        {"M": (m,), "E": (m, n), "Z": (m,)},
        stage(f"M[i] = T.max(M[i], {x})", row, across, 'T.min_value("float32")'),
        stage(f"E[i, j] = T.exp({x} - M[i])", row | across),
        stage("Z[i] += E[i, j]", row, across),
        stage(f"Y[i, j] = T.{dtype}(E[i, j] / Z[i])", row | across),
    )


def layer_norm(m, n, dtype="float32"):
    row, across = {"i": m}, {"j": n}
    centred = f"(T.float32(X[i, j]) - S[i] / T.float32({n}))"
    scaled = f"{centred} * T.rsqrt(V[i] / T.float32({n}) + 1e-5)"
    return function(
        {"X": ((m, n), dtype), "G": ((n,), dtype), "B": ((n,), dtype), "Y": ((m, n), dtype)},
        {"S": (m,), "V": (m,)},
        stage("S[i] += T.float32(X[i, j])", row, across),
        stage(f"V[i] += {centred} * {centred}", row, across),
        stage(f"Y[i, j] = T.{dtype}({scaled} * T.float32(G[j]) + T.float32(B[j]))", row | across),
    )


def rms_norm(m, n, dtype="float32"):
    x, row, across = "T.float32(X[i, j])", {"i": m}, {"j": n}
    scaled = f"{x} * T.rsqrt(S[i] / T.float32({n}) + 1e-5)"
    return function(
        {"X": ((m, n), dtype), "G": ((n,), dtype), "Y": ((m, n), dtype)},
        {"S": (m,)},
        stage(f"S[i] += {x} * {x}", row, across),
        stage(f"Y[i, j] = T.{dtype}({scaled} * T.float32(G[j]))", row | across),
    )


def transpose(m, n, dtype="float32"):
    buffers = {"X": ((m, n), dtype), "Y": ((n, m), dtype)}
    return function(buffers, {}, stage("Y[i, j] = X[j, i]", {"i": n, "j": m}))


def _softmax(x):
    powers = np.exp(x - x.max(1, keepdims=True))
    return powers / powers.sum(1, keepdims=True)


def _rms_norm(x, gain):
    return x / np.sqrt((x * x).mean(1, keepdims=True) + 1e-5) * gain


WITH_NUMPY = {
    softmax: _softmax,
    layer_norm: lambda x, gain, bias: _rms_norm(x - x.mean(1, keepdims=True), gain) + bias,
    rms_norm: _rms_norm,
    transpose: np.transpose,
}
