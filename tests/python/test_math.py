"""The math functions: accurate, right at the edges, and the same in vectors as in scalars."""

import platform
import re

import numpy as np
import pytest

import tirbridge as tb
from accuracy import DTYPES, REFERENCES, draw, elementwise, errors, evaluate
from running import run_both, script
from tirbridge import script as T

# In units in the last place, as docs/lowering.md promises. 16-bit types round once more.
BOUNDS = {"exp": 1.5, "log": 1.5, "tanh": 2, "erf": 2, "sigmoid": 3, "rsqrt": 1.5}
HALF_BOUND = 0.51

INF, NAN = np.inf, np.nan
EDGES = [0.0, -0.0, INF, -INF, NAN, 60000, -60000]
AT_EDGES = {
    "exp": [1, 1, INF, 0, NAN, INF, 0],
    "log": [-INF, -INF, INF, NAN, NAN, None, NAN],
    "tanh": [0.0, -0.0, 1, -1, NAN, 1, -1],
    "erf": [0.0, -0.0, 1, -1, NAN, 1, -1],
    "sigmoid": [0.5, 0.5, 1, 0, NAN, 1, 0],
    "rsqrt": [INF, -INF, 0, NAN, NAN, None, NAN],
}

every_function = pytest.mark.parametrize("name", REFERENCES)
on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="runs x86-64 code")


def assert_same_bits(got, expected):
    """The sign of zero counts, and the payload of a NaN does not."""
    unsigned = f"u{got.itemsize}"
    with np.errstate(invalid="ignore"):
        got, expected = (np.where(a != a, a.dtype.type(NAN), a) for a in (got, expected))
    np.testing.assert_array_equal(got.view(unsigned), expected.view(unsigned))


def check_accuracy(name, dtype, target):
    x = draw(dtype, 40_000)
    kernel = tb.compile(elementwise(name, dtype), target=target)
    y = evaluate(kernel, x)
    error = errors(name, x, y)
    worst = error.argmax()
    assert error[worst] <= (HALF_BOUND if "16" in dtype else BOUNDS[name]), (x[worst], y[worst])

    scalar = tb.compile(elementwise(name, dtype, "serial"), target=target)
    # LLVM may vectorize a serial loop too, but not one of a single iteration.
    alone = [evaluate(scalar, x[at : at + 1]) for at in range(0, len(x), 97)]
    assert_same_bits(np.concatenate(alone), y[::97])
    assert_same_bits(evaluate(scalar, x), y)

    pairs = [pair for pair in zip(EDGES, AT_EDGES[name]) if pair[1] is not None]
    edges, expected = (np.array(values, DTYPES[dtype]) for values in zip(*pairs))
    assert_same_bits(evaluate(kernel, edges), expected)


@every_function
@pytest.mark.parametrize("dtype", DTYPES)
def test_accuracy(name, dtype):
    check_accuracy(name, dtype, "cpu")


@on_x86
@every_function
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_accuracy_without_fused_multiply_add(name, dtype):
    check_accuracy(name, dtype, "cpu -mcpu=x86-64")


@every_function
@pytest.mark.parametrize("dtype", DTYPES)
def test_stays_in_vector_registers(name, dtype):
    target = "cpu -mtriple=x86_64-linux-gnu -mcpu=skylake-avx512"
    assembly = tb.compile(elementwise(name, dtype), target=target).source("asm")
    assert re.search(r"v(fn?madd\d+|div)p[sd].*%zmm", assembly)
    assert not re.search(r"v(fn?madd\d+|add|mul|div|sqrt)s[sd]\b", assembly)
    assert set(re.findall(r"(\w+)@PLT", assembly)) == {"tirbridge_call"}


@every_function
def test_a_constant_gets_the_result_of_a_variable(name):
    x = np.linspace(0.1, 3, 50, dtype="float32")
    stores = "".join(f"    Y[{at}] = T.{name}(T.float32({v}))\n" for at, v in enumerate(x.tolist()))
    function = T.from_source(f'@T.prim_func\ndef f(Y: T.Buffer((50,), "float32")):\n{stores}')
    y = np.empty_like(x)
    tb.compile(function)(y)
    assert_same_bits(y, evaluate(tb.compile(elementwise(name, "float32")), x))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_hypot_over_the_whole_range(dtype):
    limits = np.finfo(dtype)
    x = np.array(
        [0, limits.smallest_subnormal * 3, limits.tiny, 1e-24, 3, 3e19, limits.max / 2], dtype
    )
    buffers = ", ".join(f"{name}: T.Buffer((7,), {dtype!r})" for name in "XY")
    function = script(buffers, "for i in range(7): Y[i] = T.hypot(X[i], X[i] * 0.75)")
    for _, y in run_both(function, x, np.zeros_like(x)):
        np.testing.assert_allclose(y, np.hypot(x, x * 0.75), rtol=2 * limits.eps)
