"""Argmax and argmin as people and compilers write them, and rows that tell those forms apart."""

import numpy as np

import tirbridge as tb
from support.running import numpy_type
from tirbridge import script as T
from tirbridge.ir.structure import body_of, dtype_of


def _selects(test):
    return f"c = {test}; B[vi] = T.Select(c, x, B[vi]); I[vi] = T.Select(c, vk, I[vi])"


FORMS = {
    "selects": _selects("x > B[vi]"),
    "if": "if X[vi, vk] > B[vi]: B[vi] = X[vi, vk]; I[vi] = vk",
    "last": _selects("x >= B[vi]"),
    "least": "if x < B[vi]: I[vi] = vk; B[vi] = x",
    "negated": "c = B[vi] >= x; I[vi] = T.Select(c, I[vi], vk); B[vi] = T.Select(c, B[vi], x)",
    "topi": "c = B[vi] > x or (B[vi] == x and I[vi] < vk); "
    "I[vi] = T.Select(c, I[vi], vk); B[vi] = T.Select(B[vi] > x, B[vi], x)",
    "topi last": "c = B[vi] < x or (B[vi] == x and I[vi] > vk); "
    "I[vi] = T.Select(c, I[vi], vk); B[vi] = T.Select(B[vi] < x, B[vi], x)",
    "torch": "I[vi] = T.Select(x > B[vi], vk, I[vi]); B[vi] = T.max(x, B[vi])",
    "numpy": "if x > B[vi] or (x != x and B[vi] == B[vi]): B[vi] = x; I[vi] = vk",
}


def paired(form, dtype="float32", index="int32", start="", columns="n"):
    """`form` is a key of `FORMS`, or a body. With `start=None` it goes on from the outputs."""
    body = FORMS.get(form, form)
    is_least = form in ("least", "topi last")
    if start == "" and "float" in dtype:
        start = "float('inf')" if is_least else "float('-inf')"
    elif start == "":
        start = f"T.{'max' if is_least else 'min'}_value('{dtype}')"
    init = "pass" if start is None else f"with T.init(): B[vi] = {start}; I[vi] = 0"
    return T.from_source(f"""
@T.prim_func
def f(X: T.Buffer(("m", {columns!r}), "{dtype}"), B: T.Buffer(("m",), "{dtype}"),
      I: T.Buffer(("m",), "{index}")):
    for i, k in T.grid(m, {columns}):
        with T.block("arg"):
            vi, vk = T.axis.remap("SR", [i, k])
            {init}
            x = X[vi, vk]
            {body}
""")


def awkward_rows(columns, dtype="float32", count=60):
    """Each row draws from a few values, so that there are ties of every kind."""
    rng = np.random.default_rng(columns)
    if "float" in dtype:
        values = [-np.inf, np.inf, np.nan, 0.0, -0.0, 0.0, -0.0, 1, -1, 2, -2]
    else:
        values = [np.iinfo(dtype).min, np.iinfo(dtype).max, 0, 1, 2, 3, 100]
    pools = (rng.choice(np.array(values, dtype), rng.integers(1, 5)) for _ in range(count))
    return np.stack([rng.choice(pool, columns) for pool in pools])


def assert_same_bits(function, kernel, inputs):
    """As the interpreter gives for the unscheduled function."""
    kinds = [numpy_type(dtype_of(each)) for each in body_of(function.operation).arguments][1:]
    for x in inputs:
        expected, found = ([(np.arange(len(x)) % 3).astype(k) for k in kinds] for _ in range(2))
        tb.interpret(function)(x, *expected)
        kernel(x, *found)
        for wanted, got in zip(expected, found):
            np.testing.assert_array_equal(got, wanted)
            numbers = wanted == wanted
            np.testing.assert_array_equal(np.signbit(got[numbers]), np.signbit(wanted[numbers]))
