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


def test_a_version_for_the_sizes_that_do_not_suit_compiles():
    sch = tb.Schedule(script(SYMBOLIC, 'for i in range(m):\n with T.block("Y"): Y[i] = X[n - 1]'))
    sch.version(["Y"], "n", [0])
    kernel, y = tb.compile(sch), np.zeros(3, "float32")
    kernel(np.array([1.5, 2.5], "float32"), y)
    assert (y == 2.5).all()
    with pytest.raises(tb.BoundsError):
        kernel(np.zeros(0, "float32"), y)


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


SCRATCH = 'X: T.Buffer(("n", 4)), Y: T.Buffer("n")'
COPY = "for i in range(n):\n    Y[i] = S[i]"


@pytest.mark.parametrize(
    ("body", "element"),
    [
        ("for i, k in T.grid(n, 4):\n    S[i] += X[i, k]\n" + COPY, "0"),
        ("for i in range(n):\n    if X[i, 0] > 0:\n        S[i] += 1\n" + COPY, "0"),
        ("for i in range(n):\n    S[i + 1] = S[i] + X[i, 0]", "0"),
        ("for i in range(n):\n    S[i] = 1\nfor i in range(n):\n    Y[i] = S[i + 1]", r"\d+"),
        ("for i in range(n):\n    Y[i] = S[n - 1 - i]\n    S[i] = 1", r"\d+"),
        ("for i in range(n):\n    S[0:4] = S[0:4] + X[i, 0:4]", "0"),
    ],
    ids=["sum", "conditional", "scan", "halo", "ahead", "vector"],
)
def test_a_provable_read_of_unwritten_scratch_is_refused(body, element):
    with pytest.raises(tb.CompileError, match=rf"reads S\[{element}\] before anything writes it"):
        tb.compile(script(SCRATCH, "S = T.alloc_buffer(n + 4)\n" + body))


@pytest.mark.parametrize(
    "body",
    [
        "for i, k in T.grid(n, 4):\n    S[i] = (S[i] if k > 0 else 0) + X[i, k]\n",
        "for i, k in T.grid(n, 4):\n    if k > 0:\n        S[i] += X[i, k]\n"
        "    else:\n        S[i] = X[i, k]\n",
        "for i in range(n):\n    if X[i, 0] > 0:\n        S[i] = X[i, 0] * 4\n",
        "for i in range(5):\n    S[i] = 4\n",
        "R = T.alloc_buffer(n + 4)\nfor i in range(n):\n    R[i] = 4\n"
        "for i in range(n + 4):\n    S[i] = R[i]\n",
    ],
    ids=["lazy", "branches", "data", "precondition", "copied"],
)
def test_scratch_that_may_be_written_is_accepted(body):
    y = np.zeros(3, "float32")
    tb.compile(script(SCRATCH, f"S = T.alloc_buffer(n + 4)\n{body}{COPY}"))(np.ones((3, 4), "f"), y)
    assert y.tolist() == [4, 4, 4]
