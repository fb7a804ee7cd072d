"""A local means what it does in Python, or the script is refused."""

import textwrap

import numpy as np
import pytest

import tirbridge as tb
from support.running import assert_round_trips, run_both, script
from tirbridge import script as T

PARAMETERS = "A: T.Buffer((4,)), p: T.float32, B: T.Buffer((4,))"
LOOP = "for i in range(4):\n "
EITHER = "if p > 0:\n x = A[0]\nelse:\n x = A[1]\n"
BODIES = [
    LOOP + "B[i] = A[i] - p\n p = A[i]",
    LOOP + "y = 0.5 * p + A[i]\n B[i] = y\n p = y",
    "if p > 1:\n p = 1.0\nB[0] = p",
    "while p > 1:\n B[0] += 1\n p = A[0]",
    EITHER + LOOP + "B[i] = A[i] - x\n x = A[i]",
    EITHER + LOOP + "x += A[i]\nB[0] = x",
    EITHER + "if x < 5:\n x = 5.0\nB[0] = x",
    "x = 0.0\n" + EITHER + "B[0] = x",
    "if p > 0:\n p = A[2]\nelse:\n p = A[3]\n" + LOOP + "B[i] = p\n p = A[i]",
    "x = 0.0\n" + LOOP + "if A[i] > 2:\n  x = x + A[i]\n else:\n  x = x - 1\n B[i] = x",
    "s = 0.0\n" + LOOP + "if i > 0:\n  B[i] = 1.0 / s\n s += A[i]",
    "k = 0\n" + LOOP + "if i > 0:\n  assert k > 0\n k += 1\n B[i] = k",
]


@pytest.mark.parametrize("body", BODIES)
def test_python_agrees(body):
    exec("def f(A, p, B):\n" + textwrap.indent(body, " "), names := {})
    function, a = script(PARAMETERS, body), np.array([1, 2, 4, 8], "float32")
    assert_round_trips(function)
    for p in (10.0, -3.0):
        names["f"](a, p, expected := np.zeros_like(a))
        for *_, b in run_both(function, a, p, np.zeros_like(a)):
            np.testing.assert_allclose(b, expected, rtol=1e-6)


BLOCK = LOOP + "with T.block('b'):\n  k = T.axis.reduce(4, i)\n  "
INIT = "\n  with T.init():\n   B[0] = x"


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("w = (0.0, 0.0)\n" + LOOP + "B[i] = w[0]\n w = (A[i], p)", "`w` cannot be changed"),
        ("S = A\n" + LOOP + "B[0] = S[0] + 1\n S = B", "`S` cannot be changed"),
        (BLOCK + "x = A[k]\n  B[k] = x\n  x = 0.0" + INIT, "uses `x` before a line"),
        (BLOCK + "A[k] = 1\n  x = A[k]" + INIT, "uses `A` before a line"),
        ("B[0] = sum(sum([1] * 9999) for _ in range(9999))", "more than 500,000 values"),
    ],
)
def test_what_would_differ_is_refused(body, cause):
    with pytest.raises(tb.ScriptError, match=cause):
        script(PARAMETERS, body)


def test_an_import_replaces_a_constant():
    with pytest.raises(tb.ScriptError, match="`N` cannot be used"):
        T.from_source("N = 8\nfrom settings import N\ndef f(A: T.Buffer((N,))): A[0] = 1")


CLASS = """
from tirbridge import script as T
N = 16
@T.ir_module
class M:
    N = 8
    @T.prim_func
    def f(A: T.Buffer((N,))):
        A[0] = N
"""


@pytest.mark.parametrize("head", ["", "from __future__ import annotations"])
def test_only_annotations_see_the_class(head, tmp_path):
    (path := tmp_path / "kernel.py").write_text(head + CLASS)
    exec(compile(path.read_text(), path, "exec"), names := {})
    tb.interpret(names["M"])(a := np.zeros(8, "float32"))
    assert a[0] == 16
