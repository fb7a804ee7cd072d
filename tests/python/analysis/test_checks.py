"""What `tb.compile` refuses in programs written by hand."""

import numpy as np
import pytest

import tirbridge as tb
from support.running import check, script

VECTORS = 'X: T.Buffer(8, "float32"), Y: T.Buffer(8, "float32")'
SYMBOLIC = 'X: T.Buffer(("n",), "float32"), Y: T.Buffer(("m",), "float32")'


@pytest.mark.parametrize(
    ("parameters", "body", "message"),
    [
        (
            VECTORS,
            "for i in range(8):\n    Y[i] = X[i + 1]",
            r"i=7 reads X\[8\], but `X` has shape",
        ),
        (VECTORS, "for i in range(8):\n    Y[i - 1] = X[i]", r"i=0 writes Y\[-1\]"),
        (VECTORS, "for i, j in T.grid(3, 3):\n    Y[i * 3 + j] = 0", r"i=2, j=2 writes Y\[8\]"),
        (VECTORS, "Y[8] = 0", r"the function writes Y\[8\]"),
        (SYMBOLIC, "for i in range(n + 1):\n    Y[0] = X[i]", r"i=0 reads X\[0\].*with n=0"),
    ],
)
def test_a_provable_overrun(parameters, body, message):
    with pytest.raises(tb.CompileError, match=message):
        tb.compile(script(parameters, body))


@pytest.mark.parametrize(
    "body",
    [
        "for i in range(9):\n    if i < 8:\n        Y[i] = X[i]",
        "for i in range(8):\n    Y[i] = T.if_then_else(i > 7, X[i + 1], X[i])",
        "for i in range(8):\n    Y[i] = X[T.int32(X[i])]",
        "for i in range(9):\n    if X[i % 8] >= i:\n        Y[i] = X[i]",
    ],
)
def test_what_may_be_in_bounds_compiles(body):
    values = np.arange(8, dtype="float32")
    check(script(VECTORS, body), values, gives=values)


def test_a_program_that_suits_only_some_sizes_compiles():
    function, values = (
        script(SYMBOLIC, "for i in range(m):\n    Y[i] = X[i]"),
        np.ones(5, "float32"),
    )
    check(function, values, gives=values[:3])
    with pytest.raises(tb.BoundsError):
        tb.compile(function, debug=True)(values, np.zeros(6, "float32"))


@pytest.mark.parametrize("kind", ["parallel", "vectorized"])
def test_scratch_outside_a_concurrent_loop_becomes_private(kind):
    body = f"""
        S = T.alloc_buffer(2, "float32")
        for i in T.{kind}(8):
            S[0] = X[i]
            S[1] = S[0] * 2
            Y[i] = S[0] + S[1]
    """
    values = np.arange(8, dtype="float32")
    check(script(VECTORS, body), values, gives=values * 3)
