"""Macros, comprehensions and the other ways to build a function from parts."""

import sys
from typing import TypeVar

import numpy as np
import pytest

import tirbridge as tb
from support.running import check, script
from tirbridge.script import ir as I
from tirbridge.script import tirx as T

VECTORS = "A: T.Buffer((8,)), B: T.Buffer((8,))"
A = np.array([3, -1, 4, -1, 5, -9, 2, 6], "float32")
scale = 2


@T.macro
def add_sum(source, target, at, start=0):
    total = start
    for k in range(source.shape[0]):
        total += source[k] * scale
    target[at] += total


def test_a_macro_has_its_own_names_and_types_at_each_call():
    @T.prim_func
    def sums(A: T.Buffer((8,)), N: T.Buffer((2,), "int64"), B: T.Buffer((2,), "int64")):
        scale = 100
        add_sum(A, B, 0)
        add_sum(N, B, at=1, start=scale)

    check(sums, A, np.array([2**60, 1]), gives=np.array([18, 2**61 + 102]))


def test_a_macro_that_is_not_hygienic_sees_its_callers_names():
    @T.macro(hygienic=False)
    def copy():
        B[i] = A[i] * scale

    @T.prim_func
    def tripled(A: T.Buffer((8,)), B: T.Buffer((8,))):
        scale = 3
        for i in range(8):
            copy()

    check(tripled, A, gives=A * 3)


def test_a_macro_inside_a_function():
    @T.prim_func
    def shifted(A: T.Buffer((8,)), B: T.Buffer((8,))):
        @T.inline
        def padded(at):
            return A[at] if at < 8 else 0

        @T.inline
        def stage(name, by):
            for i in range(8):
                with T.block(name):
                    v = T.axis.spatial(8, i)
                    B[v] += padded(v + by)

        stage("near", 1)
        stage("far", by=2)

    check(
        shifted, A, gives=np.append(A[1:], [0]).astype("f") + np.append(A[2:], [0, 0]).astype("f")
    )


def test_the_helpers_of_script_text_are_macros():
    function = T.from_source(
        f"""
import numpy as np

def relu(x):
    "Never negative."
    return T.max(x, 0)

def fill(buffer, count, *values):
    if count:
        fill(buffer, count - 1, *values)
        buffer[count - 1] = relu(sum(value[count - 1] for value in values))

@T.prim_func
def f({VECTORS}):
    fill(B, 8, A, A)

def main():
    print(np.zeros(8))
"""
    )
    check(function, A, gives=(2 * A).clip(0))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("def m(x): x[0] = y\n@T.prim_func\ndef f(A: T.Buffer(1)): y = 1; m(A)", ":1: `y` is not"),
        ("def m(x): pass\n@T.prim_func\ndef f(): m()", ":3: bad call of `m`: missing"),
        ("def m(): pass\n@T.prim_func\ndef f(): x = m()", ":3: this is not a value"),
        ("def m(): m()\n@T.prim_func\ndef f(): m()", "nested too deeply"),
        (
            "def m(n): return n and m(n - 1) + m(n - 1)\n@T.prim_func\ndef f(): x = m(30)",
            "repeated",
        ),
        ("def f():\n def g(): pass", ":2: .* must be a `@T.inline`"),
        ("import math\ndef f(): x = math.pi", ":2: `math` cannot be used"),
        ("def f(n: T.int32): x = [i for i in range(n)]", "not constant"),
        ("def f(): x = tuple(range(10**12))", "too long to unroll"),
        ("def f(): T.allocate(4)", "no `T.allocate`: buffers are made by"),
    ],
)
def test_bad_parts(text, cause):
    with pytest.raises(tb.ScriptError, match=cause):
        T.from_source(text)


def test_comprehensions_are_unrolled():
    function = script(
        VECTORS,
        """
        for i in range(6):
            window = [A[i + k] for k in range(3)]
            if any(x < 0 for x in window):
                B[i] = sum(w * x for w, x in zip((1, 2, 3), window) if w != 2)
        """,
    )
    expected = np.append(A[:6] + 3 * A[2:], [0, 0]).astype("float32")
    check(function, A, gives=expected)


@pytest.mark.parametrize("declaration", ["best: T.f32", "best = T.local_scalar('float32')"])
def test_a_variable_may_be_declared_before_it_has_a_value(declaration):
    body = "for i in range(8):\n    best = A[i] if i == 0 else T.max(best, A[i])\n    B[i] = best"
    check(script(VECTORS, f"{declaration}\n{body}"), A, gives=np.maximum.accumulate(A))


def test_a_type_variable_is_a_size():
    n = TypeVar("n")

    @I.ir_module
    class Module:
        @T.prim_func(s_tir=True)
        def main(A: T.Buffer((n,)), B: T.Buffer(("n * T.int64(2)",))):
            T.func_attr({"target": T.target("llvm")})
            T.assume(n > 0)
            for i in range(2 * n):
                B[i] = A[i % n]

    check(Module, A, gives=np.tile(A, 2))


@pytest.mark.parametrize(
    "heading",
    [
        "from typing import TypeVar\nn = TypeVar('n')\ndef f",
        "n = T.int64()\ndef f",
        pytest.param(
            "def f[n]", marks=pytest.mark.skipif(sys.version_info < (3, 12), reason="new syntax")
        ),
    ],
)
def test_sizes_that_text_declares_outside_a_function(heading):
    text = heading + "(A: T.Buffer((n,)), B: T.Buffer(('n - 1',))):\n    B[n - 2] = A[n - 1]"
    check(T.from_source(text), A, gives=np.array([0] * 6 + [6], "float32"))
