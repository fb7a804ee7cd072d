"""What Python helpers of a script may do, and TVMScript's less common forms."""

import numpy as np
import pytest

import tirbridge as tb
from support.running import assert_same, check, noise, script
from tirbridge import script as T


def test_a_helper_matches_a_handle_stores_and_branches_on_a_constant():
    width = T.int64(32)

    def declare(handle, rows, weights: T.Buffer | None = None):
        return T.match_buffer(handle, (rows, int(width // 8)) if width > 16 else (rows,))

    def fill(target, source, row):
        for column in range(width // 8):
            T.buffer_store(target, source[row, column] * column, [row, column])

    @T.prim_func
    def f(x: T.handle, y: T.handle):
        n = T.int64()
        X = declare(x, n)
        Y = declare(y, n)
        for i in range(n):
            fill(Y, X, i)

    x = noise(5, 4)
    check(f, x, gives=x * np.arange(4, dtype="float32"))


def test_let_binds_a_variable():
    def square_plus(value):
        name = T.Var("name", "float32")
        return T.Let(name, value + 1, name * name + T.Let(name * 2, where={name: value}))

    @T.prim_func
    def f(X: T.Buffer(6), Y: T.Buffer(6)):
        for i in range(6):
            at: T.let[T.int32()] = 5 - i
            Y[i] = square_plus(X[at])

    x = noise(6)
    check(f, x, gives=((x + 1) ** 2 + x * 2)[::-1], rtol=1e-5)
    with pytest.raises(tb.ScriptError, match=r"no T\.Let gives the variable `free` a value"):
        script("Y: T.Buffer(1)", 'Y[0] = T.Var("free", "float32")')


def test_windows_that_change_rank_and_aliases():
    body = """
        flat = T.decl_buffer((4, 5), data=X.data, elem_offset=20)
        for i in range(3):
            with T.attr(0, "pragma_auto_unroll_max_step", 16):
                row = T.match_buffer(X[i : i + 1, 2, 1:5], (4,))
                column = T.match_buffer(X[i, 0:4, 3:4], (4,))
                one = T.match_buffer(X[i, 1, 1], ())
                for j in range(4):
                    Y[i, j] = row[j] + column[j] * one[()] - flat[j, i]
        """
    x = noise(3, 4, 5)
    expected = x[:, 2, 1:] + x[:, :, 3] * x[:, 1, 1:2] - x[1, :, :3].T
    check(script("X: T.Buffer((3, 4, 5)), Y: T.Buffer((3, 4))", body), x, gives=expected, rtol=1e-5)
    with pytest.raises(tb.ScriptError, match="`w` has 1 axes, but its part of `X` spans 2"):
        script("X: T.Buffer((3, 4))", "w = T.match_buffer(X[0:2, 0:2], (4,))")


def test_with_attr_and_params():
    function = script('X: T.Buffer(3, "int8"), s: T.float32, Y: T.Buffer(3)', "Y[0] = X[0] * s")
    marked = function.with_attr("tirx.noalias", True).with_attr({"global_symbol": "g", "level": 2})
    assert (marked.name, marked.attrs) == ("g", {"tirx.noalias": True, "level": 2})
    assert (function.name, function.attrs) == ("f", {})
    assert [(p.name, p.dtype) for p in marked.params] == [
        ("X", "int8"),
        ("s", "float32"),
        ("Y", "float32"),
    ]
    tb.compile(marked)["g"](np.int8([3, 0, 0]), 0.5, y := noise(3))
    assert_same(y[0], 1.5)
