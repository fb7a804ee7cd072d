"""A bad script gets a short error with its file, its line and the cause."""

import inspect
import re
import runpy

import pytest

import tirbridge as tb
from support.running import script
from tirbridge import script as T

PARAMETERS = 'A: T.Buffer((8,), "float32"), N: T.Buffer((8, 8), "int8"), s: T.int32'
LOOP = "for i in range(8):\n    "
BLOCK = LOOP + "with T.block('b'):\n        "

# The fault is on the last line of each.
BAD_BODIES = [
    ("A[0] = x", "`x` is not defined"),
    ("A[0] = T.expp(A[0])", "no `T.expp`; did you mean `exp`?"),
    ("A[0, 1] = 0", "`A` has rank 1, but the subscript has 2"),
    ("A[0] = N[0][1]", "`N` has rank 2"),
    ("A[0.5] = 0", "expected an integer, but got 0.5"),
    ("A[A[0]] = 0", "expected an integer, but got a value of type float32"),
    ("A[0:0] = 0", "a vector has from 1 to 1024 lanes"),
    ("A[0] = A", "expected a number, but got a Buffer"),
    ("A[0] = 'x'", "expected a number"),
    ("N[0, 0] = 128", "128 does not fit in int8"),
    ("N[0, 0] = N[0, 1] + 1000", "1000 does not fit in int8"),
    ("A[0] = T.uint8(-1)", "-1 does not fit in uint8"),
    ("A[0] = 1e39", "does not fit in float32"),
    ("A[2**63] = 0", "does not fit in index"),
    ("N[0, 0] = T.int8(1e999)", "inf does not fit"),
    ("A[0] = s / 2", "`/` on integers is ambiguous"),
    ("A[0] = A[1] & 1", "`&` needs integers"),
    ("A[0] = s ** s", "constant exponent"),
    ("A[0] = 1.0 / 0", "cannot compute this constant"),
    ("A[0] = T.Cast('float33', s)", "'float33' is not a type"),
    ("A[0] = T.reinterpret('int8', A[1])", "widths differ"),
    ("A[0] = T.exp(1, 2)", "takes 1 argument, not 2"),
    ("A[0] = T.infinity('int32')", "no infinity"),
    ("A[0] = (1, 2)[s]", "its subscript must be one"),
    ("A[0] = [x for x in A]", "loop over a range"),
    ("A[0] = lambda: 0", "this kind of expression"),
    ("A[0] = T.mlir_op('arith.nothing', 'float32')", "MLIR has no op"),
    ("A[0] = T.mlir_op('arith.addf', 'float32', s)", "arith.addf"),
    ("A[0] = T.mlir_op('arith.constant', 'float32', value='[')", "expected"),
    ("A[0] + 1", "no effect"),
    ("A[0] = = 1", "invalid syntax"),
    ("a, b = 1, 2, 3", "2 names, but the right side gives 3"),
    ("A.x = 1", "only a name or an element"),
    ("s[0] = 1", "only a buffer can be stored to"),
    ("while True: pass", "never ends"),
    ("while s: A = [A[0]]", "cannot be changed inside a loop"),
    ("return A[0]", "cannot return"),
    ("import os", "cannot hold this statement"),
    ("assert s > 0, 3", "message of an `assert` must be a string"),
    ("assert 1 > 2", "assertion fails"),
    ("for i in A: pass", "a loop runs over"),
    ("for i in range(0, 8, 0): pass", "must not be 0"),
    ("for i in range(8, 0, -s): pass", "negative step must be a constant"),
    ("for i in T.serial(8, step=T.index(0)): pass", "must not be 0"),
    ("for i in range(2.5): pass", "expected an integer"),
    ("for i, j in T.grid(1, 2, 3): pass", "2 names"),
    ("for i in T.serial(8, hint=1): pass", "unexpected keyword argument 'hint'"),
    ("for i in T.serial(8, annotations={'a': A}): pass", "an annotation is"),
    ("for i in T.serial(8, annotations={'': 1}): pass", "an annotation is"),
    ("for i in T.thread_binding(8, 'threadIdx.w'): pass", "unknown thread tag"),
    ("for i in T.thread_binding(8): pass", "a thread tag must be a string"),
    ("with T.block('\\ud800'): pass", "not valid Unicode"),
    ("with A: pass", "`with` takes"),
    ("with T.init(): pass", "T.init belongs directly inside"),
    ("T.where(s > 0)", "T.where belongs"),
    ("B = T.alloc_buffer((-1,))", "negative size"),
    ("B = T.alloc_buffer((2**40, 2**40))", "more elements than any memory"),
    ("B = T.alloc_buffer((4,), scope='texture')", "unknown scope"),
    ("B = T.alloc_buffer((4,), byte_offset=4)", "`byte_offset` is not supported"),
    ("B = T.alloc_buffer((4, 4), align=[(1, 8, 0)])", "an axis other than the last"),
    ("B = T.alloc_buffer(('m',))", "no parameter has `m` alone as a size"),
    ("B = T.match_buffer(A, (8,))", "needs a T.handle or a slice"),
    ("break", "must lie in a loop"),
    (LOOP + "v = T.axis.spatial(8, i)", "directly inside a `with T.block"),
    (LOOP + "x = A[i]\nA[0] = x", "`x` is not defined here"),
    (LOOP + "A = (A, i)", "cannot be changed inside a loop"),
    (LOOP + "if i > 3:\n        i = 3\n    A[i] = 0", "was assigned in a nested statement"),
    (BLOCK + "v = T.axis.remap('S', [i + 1])", "plain loop variables"),
    (BLOCK + "v = T.axis.remap('X', [i])", "S and R"),
    (BLOCK + "v, w = T.axis.remap('SS', [i])", "a list of 2"),
    (BLOCK + "with T.init(): pass\n        with T.init(): pass", "only once"),
    ("A[0] = __import__('os').getpid()", "`__import__` is not defined"),
    ("A[0] = T.exp.__globals__", "has no attribute `__globals__`"),
    ("A[0] = T.from_source('')", "no `T.from_source`"),
    ("A[0] = '{0.real}'.format(1)", "has no attribute `format`"),
    ("A[0] = 9**9**9", "too large"),
    ("A[0] = 1 << 10**10", "too large"),
    ("x = [0] * 10**10", "too large"),
    ("x = (0, 0)\n" + "x = (x, x); " * 40, "too large"),
    ("for i in T.grid(*[1] * 500): pass", "nested more than"),
]


@pytest.mark.parametrize(("body", "cause"), BAD_BODIES, ids=[cause for _, cause in BAD_BODIES])
def test_bad_statements(body, cause):
    with pytest.raises(tb.ScriptError, match=re.escape(cause)) as caught:
        script(PARAMETERS, body)
    heading, quoted, _ = str(caught.value).splitlines()
    assert re.match(rf"<script-\w+>:{2 + len(body.splitlines())}: ", heading)
    assert quoted.strip() in body.splitlines()[-1]


@pytest.mark.parametrize(
    ("parameters", "cause"),
    [
        ("A", "`A` needs a type"),
        ("A: int", "must be T.Buffer"),
        ("A: T.handle", "needs a T.match_buffer"),
        ("A: T.Buffer((8,), 'complex64')", "not a type"),
        ("A: T.Buffer((8.5,))", "expected an integer"),
        ("A: T.Buffer(('n +',))", "is not a size"),
        ("A: T.Buffer(('2 * n',))", "no parameter has `n` alone"),
        ("A: T.Buffer((8,), colour=1)", "no option `colour`"),
        ("x: T.float32, A: T.Buffer(('x',))", "expected an integer"),
        ("N: T.Buffer((1,), 'int32'), A: T.Buffer((N[0],))", "depends on the contents"),
        ("a: T.int32, a: T.int32", "two parameters"),
        ("*buffers", "positional"),
    ],
)
def test_bad_parameters(parameters, cause):
    with pytest.raises(tb.ScriptError, match=rf"<script-\w+>:2: .*{re.escape(cause)}"):
        script(parameters, "pass")


def test_an_error_in_a_file_points_at_its_cause():
    line = inspect.currentframe().f_lineno + 5
    with pytest.raises(tb.ScriptError) as caught:

        @T.prim_func
        def broken(A: T.Buffer((8,), "float32")):
            A[0] = 1 + missing

    assert str(caught.value).splitlines() == [
        f"test_script_errors.py:{line}: `missing` is not defined",
        "    A[0] = 1 + missing",
        "               ^",
    ]


def test_a_python_function_cannot_branch_on_a_value():
    def relu(x):
        return x if x > 0 else 0

    with pytest.raises(tb.ScriptError, match=r"use T\.if_then_else"):

        @T.prim_func
        def broken(A: T.Buffer((8,), "float32")):
            A[0] = relu(A[0])


def test_a_value_cannot_escape_to_another_function():
    kept = []

    def keep(x):
        kept.append(x)
        return kept[0]

    def make():
        @T.prim_func
        def copy(A: T.Buffer((8,), "float32")):
            A[1] = keep(A[0])

    make()
    with pytest.raises(tb.ScriptError, match="a value of another function"):
        make()


def test_text_is_never_executed(tmp_path):
    marker = tmp_path / "marker"
    call = f"open({str(marker)!r}, 'w')"
    for text in (
        call,
        f"x = {call}",
        f"def f(A: {call}): pass",
        f"def f(A: T.Buffer([{call!r}])): 0",
    ):
        with pytest.raises(tb.ScriptError):
            T.from_source(text)
    assert T.from_source(f"@{call}\ndef f(): pass").name == "f"
    assert not marker.exists()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no function"),
        ("def f(): pass\ndef f(): pass", "two functions are named `f`"),
        ("def f(): \0", "null bytes"),
        ("#" * 2_000_000, "2,000,000 characters"),
        ("def f(): x = " + "(" * 5000 + ")" * 5000, "nested"),
        ("def f(): x = " + "-" * 100_000 + "1", "nested"),
        ("def f(): x = " + "-" * 900 + "1", "nested"),
        ("def f(s: T.int32): x = s" + " + s" * 100_000, "nested"),
        ("def f(s: T.int32):\n if s: pass\n" + " elif s: pass\n" * 200, "nested"),
        ("x = " + "1 if 0 else " * 800 + "1", "nested"),
    ],
    ids=range(10),
)
def test_text_that_is_no_script_or_too_much_of_one(text, cause):
    with pytest.raises(tb.ScriptError, match=cause) as caught:
        T.from_source(text)
    assert len(str(caught.value)) < 500


def test_a_function_with_no_source():
    namespace = {}
    exec("def hidden(): pass", namespace)
    with pytest.raises(tb.ScriptError, match=r"pass its text to T\.from_source"):
        T.prim_func(namespace["hidden"])


def test_a_file_that_changed_after_it_was_loaded(tmp_path):
    path = tmp_path / "kernels.py"
    path.write_text("def first(): pass\n")
    loaded = runpy.run_path(str(path))
    path.write_text("def second(): pass\ndef first(): pass\n")
    with pytest.raises(tb.ScriptError, match=r"kernels\.py:1: `first` is no longer here"):
        T.prim_func(loaded["first"])
