"""Sums, argmax, normalizations and attention."""

import numpy as np
import torch
from torch.nn import functional

from families.definition import from_stages, show_shape
from nests import stage

LOWEST = 'T.min_value("float32")'


def _split_axes(shape, axes):
    """The text of an element, and the iterators that are kept and reduced."""
    points = dict(zip("ijkl", shape))
    reduced = {name: n for at, (name, n) in enumerate(points.items()) if at in axes}
    kept = {name: n for name, n in points.items() if name not in reduced}
    return f"X[{', '.join(points)}]", kept, reduced


def _title(kind, shape, axes):
    return f"{kind} {show_shape(*shape)} along {' and '.join(map(str, axes))}"


def total(shape, *axes):
    element, kept, reduced = _split_axes(shape, axes)
    return from_stages(
        _title("sum", shape, axes),
        {"X": shape, "Y": tuple(kept.values())},
        {},
        [stage(f"Y[{', '.join(kept)}] += {element}", kept, reduced)],
        lambda x: x.sum(axes),
        lambda x: x.sum(axes),
    )


def argmax(shape, axis):
    element, kept, reduced = _split_axes(shape, [axis])
    best, index = (f"{name}[{', '.join(kept)}]" for name in "MY")
    body = [
        f"is_better = {element} > {best}",
        f"{best} = T.Select(is_better, {element}, {best})",
        f"{index} = T.Select(is_better, {', '.join(reduced)}, {index})",
    ]
    return from_stages(
        _title("argmax", shape, [axis]),
        {"X": shape, "Y": (tuple(kept.values()), "int64")},
        {"M": tuple(kept.values())},
        [stage(body, kept, reduced, [f"{best} = {LOWEST}", f"{index} = 0"])],
        lambda x: x.argmax(axis),
        lambda x: x.argmax(axis),
    )


def softmax_stages(source, result, rows, n):
    """They need the scratch `M` and `Z` for each row, and `E` for each element."""
    row = ", ".join(rows)
    return [
        stage(f"M[{row}] = T.max(M[{row}], {source}[{row}, j])", rows, {"j": n}, LOWEST),
        stage(f"E[{row}, j] = T.exp({source}[{row}, j] - M[{row}])", rows | {"j": n}),
        stage(f"Z[{row}] += E[{row}, j]", rows, {"j": n}),
        stage(f"{result}[{row}, j] = E[{row}, j] / Z[{row}]", rows | {"j": n}),
    ]


def _numpy_softmax(x):
    exp = np.exp(x - x.max(-1, keepdims=True))
    return exp / exp.sum(-1, keepdims=True)


def softmax(m, n):
    return from_stages(
        f"softmax {show_shape(m, n)}",
        {"X": (m, n), "Y": (m, n)},
        {"M": (m,), "E": (m, n), "Z": (m,)},
        softmax_stages("X", "Y", {"i": m}, n),
        lambda x: x.softmax(-1),
        _numpy_softmax,
    )


def layer_norm(m, n):
    centred, points = f"(X[i, j] - S[i] / {n})", {"i": m, "j": n}

    def with_numpy(x, gain, bias):
        centred = x - x.mean(-1, keepdims=True)
        return centred / np.sqrt((centred * centred).mean(-1, keepdims=True) + 1e-5) * gain + bias

    return from_stages(
        f"layer norm {show_shape(m, n)}",
        {"X": (m, n), "G": (n,), "B": (n,), "Y": (m, n)},
        {"S": (m,), "V": (m,)},
        [
            stage("S[i] += X[i, j]", {"i": m}, {"j": n}),
            stage(f"V[i] += {centred} * {centred}", {"i": m}, {"j": n}),
            stage(f"Y[i, j] = {centred} * T.rsqrt(V[i] / {n} + 1e-5) * G[j] + B[j]", points),
        ],
        lambda x, gain, bias: torch.layer_norm(x, gain.shape, gain, bias),
        with_numpy,
    )


def rms_norm(m, n):
    return from_stages(
        f"RMS norm {show_shape(m, n)}",
        {"X": (m, n), "G": (n,), "Y": (m, n)},
        {"V": (m,)},
        [
            stage("V[i] += X[i, j] * X[i, j]", {"i": m}, {"j": n}),
            stage(f"Y[i, j] = X[i, j] * T.rsqrt(V[i] / {n} + 1e-5) * G[j]", {"i": m, "j": n}),
        ],
        lambda x, gain: torch.rms_norm(x, gain.shape, gain, 1e-5),
        lambda x, gain: x * (np.vecdot(x, x)[:, None] / x.shape[1] + 1e-5) ** -0.5 * gain,
    )


def group_norm(batch, channels, size, groups):
    depth, shape = channels // groups, (batch, channels, size, size)
    count, element = depth * size * size, f"X[n, g * {depth} + c, h, w]"
    kept, summed = {"n": batch, "g": groups}, {"c": depth, "h": size, "w": size}
    centred, group = f"({element} - S[n, g] / {count})", f"[n, c // {depth}]"
    normal = f"(X[n, c, h, w] - S{group} / {count}) * T.rsqrt(V{group} / {count} + 1e-5)"
    return from_stages(
        f"group norm {show_shape(*shape)}, {groups} groups",
        {"X": shape, "G": (channels,), "B": (channels,), "Y": shape},
        dict.fromkeys("SV", (batch, groups)),
        [
            stage(f"S[n, g] += {element}", kept, summed),
            stage(f"V[n, g] += {centred} * {centred}", kept, summed),
            stage(f"Y[n, c, h, w] = {normal} * G[c] + B[c]", dict(zip("nchw", shape))),
        ],
        lambda x, gain, bias: torch.group_norm(x, groups, gain, bias),
    )


def attention(batch, heads, n, d, keys=None, is_causal=False):
    """`n` queries attend to `keys` keys, which by default are as many."""
    rows, scale, length = {"b": batch, "h": heads, "i": n}, d**-0.5, keys or n
    queries, values, scores = ((batch, heads, *each) for each in [(n, d), (length, d), (n, length)])
    score, pairs = f"S[b, h, i, j] * {scale}", rows | {"j": length}
    score = f"T.if_then_else(j <= i, {score}, {LOWEST})" if is_causal else score

    def with_numpy(q, k, v):
        return _numpy_softmax(q @ k.mT * scale) @ v

    title = f"attention {show_shape(batch, heads, n, d)}"
    return from_stages(
        "causal " * is_causal + title + (f", {int(keys)} keys" if keys else ""),
        {"Q": queries, "K": values, "V": values, "O": queries},
        dict.fromkeys("SREP", scores) | dict.fromkeys("MZ", scores[:3]),
        [
            stage("S[b, h, i, j] += Q[b, h, i, k] * K[b, h, j, k]", pairs, {"k": d}),
            stage(f"R[b, h, i, j] = {score}", pairs),
            *softmax_stages("R", "P", rows, length),
            stage("O[b, h, i, k] += P[b, h, i, j] * V[b, h, j, k]", rows | {"k": d}, {"j": length}),
        ],
        lambda q, k, v: functional.scaled_dot_product_attention(q, k, v, is_causal=is_causal),
        None if is_causal else with_numpy,
        flops=int(4 * batch * heads * n * length * d),
    )
