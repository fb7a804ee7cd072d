"""Index arithmetic, guards and loop bounds, up to the ends of their types."""

import numpy as np
import pytest
from mlir.passmanager import PassManager

import tirbridge as tb
from support.cpu_programs import check, numbers
from support.running import run_both, script
from tirbridge.ir.context import copy_module


@pytest.mark.parametrize("loop", ["serial", "parallel", "vectorized", "unroll"])
def test_loops_from_a_negative_minimum(loop):
    function = script(
        'Y: T.Buffer((4, 21), "int64"), s: T.int32',
        f"""
        for i in T.{loop}(-11, 10):
            Y[0, i + 11] = i // 4
            Y[1, i + 11] = i % 3
            Y[2, i + 11] = i // s
            Y[3, i + 11] = i % s
        """,
    )
    kernel, i = tb.compile(function), np.arange(-11, 10)
    for s in [5, -5, 0, -1]:
        got = np.zeros((4, 21), "int64")
        kernel(got, s)
        with np.errstate(all="ignore"):
            np.testing.assert_array_equal(got, [i // 4, i % 3, i // s, i % s])


@pytest.mark.parametrize("loop", ["serial", "parallel", "vectorized"])
def test_comparisons_with_the_extremes_of_int64(loop):
    function = script(
        'Y: T.Buffer((3, 21), "bool"), End: T.Buffer((1,), "int64"), s: T.int64',
        f"""
        for i in T.{loop}(21):
            if i <= s:
                Y[0, i] = True
        for i in T.{loop}(21):
            Y[1, i] = i > End[0]
        for i in T.{loop}(21):
            Y[2, i] = i < s
        """,
    )
    kernel, i = tb.compile(function), np.arange(21)
    for s in [3, 2**31, -(2**31), 2**32 + 1, 3 - 2**32, 2**63 - 1, -(2**63)]:
        got = np.zeros((3, 21), "bool")
        kernel(got, np.array([s]), s)
        np.testing.assert_array_equal(got, [i <= s, i > s, i < s], str(s))


def test_a_long_chain_of_branches_on_fixed_values_compiles():
    function = script(
        'A: T.Buffer((4,), "float64"), Y: T.Buffer(("n",), "float64")',
        """
        for i in range(n):
            Best = T.alloc_buffer((1,), "float64")
            Best[0] = -9.0
            for k in T.unroll(64):
                if A[k % 4] > Best[0]:
                    Best[0] = A[k % 4]
                    Y[i] = T.float64(k)
        """,
    )
    check(function, numbers(4, "float64"), numbers(20, "float64"))


def deep_nest():
    guards = " and ".join(f"(f + {c}) // {c + 2} < n - {c} + s" for c in range(3))
    guards += "".join(f" and f * {c} >= s - n and f * {c} < n * 3 + s" for c in range(1, 6))
    return script(
        'Y: T.Buffer(("n",), "int32"), s: T.int32',
        f"""
        for a, b, c, d, e, g in T.grid(n, 2, 4, 4, 2, 3):
            f = a * 192 + b * 96 + c * 24 + d * 6 + e * 3 + g
            if {guards}:
                Y[f % n] += f
        """,
    )


def test_many_guards_do_not_blow_up_the_bounds_of_a_deep_nest():
    module = copy_module(deep_nest().operation)
    PassManager.parse("builtin.module(tir-to-upstream)", module.context).run(module.operation)
    lines = str(module).count("\n")
    assert lines < 5000


@pytest.mark.long
def test_many_guards_in_a_deep_nest_compile():
    check(deep_nest(), numbers(40, "int32"), 45, targets=["cpu"])


MOST = 2**63 - 1
OUT = 'B: T.Buffer((10,), "int32")'


def zeros(count=10):
    return np.zeros(count, "int32")


@pytest.mark.parametrize("kind", ["range", "T.vectorized"])
@pytest.mark.parametrize(
    "limit",
    [
        'T.max_value("int64")',
        "T.Select(b < 0, b, a)",
        "T.if_then_else(b < 0, L[0], a)",
        "a // b",
        "a * b",
    ],
)
def test_a_guard_at_the_end_of_the_range(kind, limit):
    body = f"for i in {kind}(10):\n if i <= {limit}:\n  B[i] = 1"
    function = script(f'a: T.int64, b: T.int64, L: T.Buffer((1,), "int64"), {OUT}', body)
    for *_, b in run_both(function, MOST, 1, np.zeros(1, "int64"), zeros()):
        assert b.all()


def test_a_remainder_bounds_nothing():
    function = script(f"a: T.int64, {OUT}", "for i in range(a % 8):\n if i <= a:\n  B[i] = 1")
    assert [b.sum() for _, b in run_both(function, MOST, zeros())] == [7, 7]


def test_a_hash_in_a_subscript_wraps():
    keys = np.array([2**60 + 1, 2**50 + 7, 12345678901234, 2**61 + 5])
    body = "for i in range(4): B[(K[i] * 1000000 + i) % 10] += 1"
    expected = np.bincount((keys * 1000000 + np.arange(4)) % 10, minlength=10)
    for _, b in run_both(script(f'K: T.Buffer((4,), "int64"), {OUT}', body), keys, zeros()):
        np.testing.assert_array_equal(b, expected)


def test_a_step_that_is_known_only_at_run_time():
    parameters = f"a: T.int64, b: T.int64, s: T.int64, {OUT}"
    kernel = tb.compile(script(parameters, "for i in range(a, b, s): B[i] = 1"))
    for bounds in [(0, 5, MOST), (1, 10, 3), (5, 5, 2), (7, 2, 1)]:
        kernel(*bounds, b := zeros())
        assert b.nonzero()[0].tolist() == list(range(*bounds))
    for step in (0, -1):
        with pytest.raises(RuntimeError, match="step of loop `i` is not positive"):
            kernel(5, 0, step, zeros())


@pytest.mark.parametrize("chunk", [24, 40, 48, 96, 160])
def test_the_digits_of_a_split_index_join_again(chunk, tmp_path):
    function = script(
        "X: T.Buffer((15, 16, 16)), Y: T.Buffer(3840)",
        f"""
        for a, b, c in T.grid({1920 // chunk}, {chunk}, 2):
            k = (a * {chunk} + b) * 2 + c
            Y[k] = X[k // 256, k // 16 % 16, k % 16]
        """,
    )
    x, y = np.arange(3840, dtype="f4") / 7, np.zeros(3840, "f4")
    tb.compile(function, dump_ir=tmp_path)(x.reshape(15, 16, 16), y)
    np.testing.assert_array_equal(y, x)
    assert "tir.floor" not in next(tmp_path.glob("*_tir-vectorize.mlir")).read_text()
