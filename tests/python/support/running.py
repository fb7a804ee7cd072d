"""Runs a function in every way that must agree."""

import re
import textwrap

import ml_dtypes
import numpy as np

import tirbridge as tb
from tirbridge import script as T

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
FLOATS = ["float16", "bfloat16", "float32", "float64"]
DTYPES = ["bool", *INTEGERS, *FLOATS]


def numpy_type(dtype):
    return np.dtype(ml_dtypes.bfloat16 if dtype == "bfloat16" else dtype)


def script(parameters, body):
    """A function from the text of its parameters and its body."""
    lines = textwrap.indent(textwrap.dedent(body).strip("\n"), "    ")
    return T.from_source(f"@T.prim_func\ndef f({parameters}):\n{lines}\n")


def assert_round_trips(function):
    text = function.script()
    again = T.from_source(text)
    assert tb.structural_equal(again, function), f"{text}\nreads back as\n{again.script()}"
    return text


def assert_same(actual, expected, rtol=0.0, label=""):
    actual, expected = np.asarray(actual), np.asarray(expected)
    if actual.dtype.name not in FLOATS:
        np.testing.assert_array_equal(actual, expected, err_msg=label)
        return
    with np.errstate(invalid="ignore"):
        actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    np.testing.assert_allclose(actual, expected, rtol=rtol, atol=rtol / 8, err_msg=label)


def run_both(function, *arguments):
    """The arguments after the interpreter, and after the compiled kernel. Each gets copies."""
    results = []
    for runner in (tb.interpret(function), tb.compile(function)):
        copies = [a.copy() if isinstance(a, np.ndarray) else a for a in arguments]
        runner(*copies)
        results.append(copies)
    return results


def check(function, *inputs, gives, rtol=0.0):
    """`function` must round-trip, and write `gives` to its last parameter in both runners."""
    assert_round_trips(function)
    for arguments in run_both(function, *inputs, np.zeros_like(gives)):
        assert_same(arguments[-1], gives, rtol)


def run_everywhere(function, *arguments, targets=("cpu",)):
    """As `run_both`, on each target. The function must also round-trip, as script and as MLIR.

    On a CPU, bound loops become serial ones.
    """
    assert_round_trips(function)
    assert tb.structural_equal(tb.parse(str(function))["main"], function)
    serial = re.sub(r'T.thread_binding\((.*), thread="[\w.]+"\)', r"range(\1)", function.script())
    kernels = (
        tb.compile(T.from_source(serial) if each == "cpu" else function, each) for each in targets
    )
    for runner in tb.interpret(function), *kernels:
        copies = [a.copy() if isinstance(a, np.ndarray) else a for a in arguments]
        runner(*copies)
        yield copies


def noise(*shape, dtype="float32", seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(numpy_type(dtype))
