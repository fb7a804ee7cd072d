"""Compares what the lowering makes for CPUs with the interpreter."""

import platform

import numpy as np

import tirbridge as tb
from support.running import numpy_type

# The second has narrow vectors, and no masks, gathers or fused multiply-add.
TARGETS = ["cpu", "cpu -mcpu=x86-64"] if platform.machine() == "x86_64" else ["cpu"]


def paired_results(function, arguments, target="cpu", **options):
    """The arrays after the compiled function, each beside that after the interpreter."""
    compiled, interpreted = (
        [a.copy() if isinstance(a, np.ndarray) else a for a in arguments] for _ in range(2)
    )
    tb.interpret(function)(*interpreted)
    tb.compile(function, target=target, **options)(*compiled)
    return [pair for pair in zip(compiled, interpreted) if isinstance(pair[0], np.ndarray)]


def check(function, *arguments, targets=TARGETS):
    for target in targets:
        for got, expected in paired_results(function, arguments, target):
            np.testing.assert_array_equal(got, expected, target)


def numbers(shape, dtype="float32", seed=0):
    """Small whole numbers, so that sums are exact in any order."""
    least = 0 if dtype.startswith(("u", "b")) else -9
    return np.random.default_rng(seed).integers(least, 10, shape).astype(numpy_type(dtype))
