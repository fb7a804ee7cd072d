"""With this import Python evaluates no annotation, and captures no variable for one."""

from __future__ import annotations

import numpy as np

from support.running import check
from tirbridge import script as T

rows = 1000


def make_copy(rows, dtype):
    def inner(columns):
        @T.prim_func
        def copy(A: T.Buffer((rows, columns), dtype), B: T.Buffer((rows, columns), dtype)):
            for i, j in T.grid(*A.shape):
                B[i, j] = A[i, j]

        return copy

    return inner(3)


def test_variables_that_only_annotations_use():
    a = np.arange(6, dtype="uint16").reshape(2, 3)
    check(make_copy(2, "uint16"), a, gives=a)


def test_a_shape_names_a_later_scalar():
    @T.prim_func
    def head(A: T.Buffer((n + 2,), "int64"), n: T.int64, B: T.Buffer((n,), "int64")):
        for i in range(n):
            B[i] = A[i]

    check(head, np.arange(5), 3, gives=np.arange(3))
