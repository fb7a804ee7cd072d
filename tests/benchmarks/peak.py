"""A kernel of nothing but multiply-adds on registers, whose rate is the core's peak."""

import numpy as np

import tirbridge as tb
from tirbridge import script as T


def build_peak(flops, target="cpu"):
    """A checked call that does about `flops` operations, and the exact count."""
    target = tb.Target(target)
    # Enough independent sums to hide the latency on every port, and few enough not to spill.
    sums, lanes = target.vector_registers * 3 // 4, target.vector_bits // 32
    steps = flops // (2 * sums * lanes)

    @T.prim_func
    def peak(X: T.Buffer((2, lanes)), Y: T.Buffer((sums, lanes))):
        S = T.alloc_buffer((sums, lanes), scope="local")
        for i in T.unroll(sums):
            for j in T.vectorized(lanes):
                S[i, j] = Y[i, j]
        for _step in range(steps):
            for i in T.unroll(sums):
                for j in T.vectorized(lanes):
                    S[i, j] = T.fma(X[0, j], X[1, j], S[i, j])
        for i in T.unroll(sums):
            for j in T.vectorized(lanes):
                Y[i, j] = S[i, j]

    kernel = tb.compile(peak, target)
    x, y = np.ones((2, lanes), "float32"), np.zeros((sums, lanes), "float32")
    kernel(x, y)
    np.testing.assert_array_equal(y, steps)
    return lambda: kernel(x, y), 2 * sums * lanes * steps
