"""Measures what this machine can do at best: multiply-adds on registers, and a stream of memory."""

import timeit
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from tirbridge.compiler.lowering import compile_functions
from tirbridge.compiler.options import Options
from tirbridge.kernel import Kernel
from tirbridge.script.entry import from_source
from tirbridge.script.program import to_module
from tirbridge.target.target import Target

_MULTIPLY_ADDS = """
@T.prim_func
def peak(X: T.Buffer((2, {lanes})), Y: T.Buffer(({threads}, {sums}, {lanes}))):
    for t in T.parallel({threads}):
        S = T.alloc_buffer(({sums}, {lanes}), scope="local")
        for i in T.unroll({sums}):
            for j in T.vectorized({lanes}):
                S[i, j] = Y[t, i, j]
        for step in range({steps}):
            for i in T.unroll({sums}):
                for j in T.vectorized({lanes}):
                    S[i, j] = T.fma(X[0, j], X[1, j], S[i, j])
        for i in T.unroll({sums}):
            for j in T.vectorized({lanes}):
                Y[t, i, j] = S[i, j]
"""
_STREAM = """
@T.prim_func
def stream(X: T.Buffer(({threads}, {count}))):
    for t in T.parallel({threads}):
        for i in T.vectorized({count}):
            X[t, i] = X[t, i] + 1.0
"""
_FLOPS_EACH, _STREAMED_BYTES, _REPEATS = 1 << 30, 512 << 20, 5


class Roof(NamedTuple):
    flops: float
    """In float32, each second."""
    bytes: float
    """Read and written each second, of an array that no cache holds."""


def _build(text: str, target: Target, **numbers: int) -> Kernel:
    functions = to_module(from_source(text.format(**numbers)), "compile")
    return Kernel(*compile_functions(functions, target, Options(), []))


def build_multiply_adds(
    flops: int, target: Target | str = "cpu", threads: int = 1
) -> tuple[Callable[[], object], int]:
    """A call in which each thread does about `flops` operations, and their exact total."""
    machine = Target(target)
    # Enough independent sums to hide the latency on every port, and few enough not to spill.
    sums, lanes = machine.vector_registers * 3 // 4, machine.vector_bits // 32
    steps = flops // (2 * sums * lanes)
    kernel = _build(_MULTIPLY_ADDS, machine, threads=threads, sums=sums, lanes=lanes, steps=steps)
    x, y = np.ones((2, lanes), "float32"), np.zeros((threads, sums, lanes), "float32")
    return lambda: kernel(x, y), 2 * threads * sums * lanes * steps


@cache
def measure_roof(threads: int) -> Roof:
    call, flops = build_multiply_adds(_FLOPS_EACH, threads=threads)
    array = np.ones((threads, _STREAMED_BYTES // 4 // threads), "float32")
    stream = _build(_STREAM, Target("cpu"), threads=threads, count=array.shape[1])
    times = [
        min(timeit.repeat(f, number=1, repeat=_REPEATS)) for f in (call, lambda: stream(array))
    ]
    return Roof(flops / times[0], 2 * array.nbytes / times[1])
