"""Programs that the tests of the runtime share with each other, and with their children."""

import numpy as np

from tirbridge import script as T

TWO_CPUS = {"a": "cpu", "b": "cpu -mcpu=generic"}


@T.prim_func
def diamond(X: T.Buffer(("n",)), scale: T.float32, Y: T.Buffer(("n",))):
    P = T.alloc_buffer((n,))
    Q = T.alloc_buffer((n,))
    with T.on_device("a"):
        for i in T.parallel(n):
            P[i] = X[i] * scale
    with T.on_device("b"):
        for i in T.parallel(n):
            Q[i] = X[n - 1 - i] + 1
    with T.on_device("a"):
        for i in range(n):
            Y[i] = P[i] - Q[i]


def check_diamond(kernel, size=100, wrap=lambda array: array):
    x, y = np.arange(size, dtype="float32"), np.zeros(size, "float32")
    kernel(wrap(x), 3.0, wrap(y))
    np.testing.assert_array_equal(y, x * 3 - (x[::-1] + 1))


@T.prim_func
def reverse_rows(A: T.Buffer(("n", 500), "int32"), B: T.Buffer(("n", 500), "int32")):
    for i in T.parallel(n):
        row = T.alloc_buffer((500,), "int32")
        for j in range(500):
            row[j] = A[i, j]
        for j in T.parallel(500):
            B[i, j] += row[499 - j]


def is_right(kernel, rows):
    a = np.arange(rows * 500, dtype="int32").reshape(rows, 500)
    b = np.zeros_like(a)
    kernel(a, b)
    return np.array_equal(b, a[:, ::-1])


@T.prim_func
def two_steps(A: T.Buffer(("n", 32)), scale: T.float32, B: T.Buffer(("n", 32))):
    S = T.alloc_buffer((n, 32))
    for i in T.thread_binding(n, thread="blockIdx.y"):
        for j in T.thread_binding(32, thread="threadIdx.x"):
            S[i, j] = A[i, j] * scale
    for i in T.thread_binding(n, thread="blockIdx.x"):
        for j in T.thread_binding(32, thread="threadIdx.x"):
            B[i, j] = S[n - 1 - i, 31 - j]


@T.prim_func
def gather(A: T.Buffer((8,)), N: T.Buffer((64,), "int32"), B: T.Buffer((64,))):
    for i in T.thread_binding(64, thread="threadIdx.x"):
        B[i] = A[N[i]]


def arguments(rows=3):
    a = np.arange(rows * 32, dtype="float32").reshape(rows, 32)
    return a, 2.0, np.zeros_like(a)
