"""The math functions: accurate, right at the edges, and the same in vectors as in scalars."""

import platform
import re

import numpy as np
import pytest

import tirbridge as tb
from accuracy import (
    DTYPES,
    IN_DOUBLE,
    REFERENCES,
    draw,
    draw_powers,
    elementwise,
    errors,
    evaluate,
    power,
)
from support.running import run_both, script
from tirbridge import script as T

# In units in the last place, as docs/lowering.md promises. 16-bit types round once more.
BOUNDS = {"exp": 1.5, "log": 1.5, "tanh": 2, "erf": 2, "sigmoid": 3, "rsqrt": 1.5}
BOUNDS |= dict.fromkeys([*IN_DOUBLE, "pow"], 0.6)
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
    **{name: [0.0, -0.0, NAN, NAN, NAN] for name in ("sin", "tan")},
    "cos": [1, 1, NAN, NAN, NAN],
    "exp2": [1, 1, INF, 0, NAN, INF, 0],
    "expm1": [0.0, -0.0, INF, -1, NAN, INF, -1],
    **{name: [-INF, -INF, INF, NAN, NAN, None, NAN] for name in ("log2", "log10")},
    "log1p": [0.0, -0.0, INF, NAN, NAN, None, NAN],
}


def every_case(*dtypes):
    cases = [(name, dtype) for name in REFERENCES for dtype in dtypes]
    kept = [(n, t) for n, t in cases if n not in IN_DOUBLE or t != "float64"]
    return pytest.mark.parametrize(("name", "dtype"), kept)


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


@every_case(*DTYPES)
def test_accuracy(name, dtype):
    check_accuracy(name, dtype, "cpu")


@on_x86
@every_case("float32", "float64")
@pytest.mark.sampled(3)
def test_accuracy_without_fused_multiply_add(name, dtype):
    check_accuracy(name, dtype, "cpu -mcpu=x86-64")


@every_case(*DTYPES)
@pytest.mark.sampled(3)
def test_stays_in_vector_registers(name, dtype):
    target = "cpu -mtriple=x86_64-linux-gnu -mcpu=skylake-avx512"
    assembly = tb.compile(elementwise(name, dtype), target=target).source("asm")
    assert re.search(r"v(fn?madd\d+|div)p[sd].*%zmm", assembly)
    assert not re.search(r"v(fn?madd\d+|add|mul|div|sqrt)s[sd]\b", assembly)
    assert set(re.findall(r"(\w+)@PLT", assembly)) == {"tirbridge_call"}


@pytest.mark.parametrize("name", REFERENCES)
@pytest.mark.sampled(2)
def test_a_constant_gets_the_result_of_a_variable(name):
    x = np.linspace(0.1, 3, 50, dtype="float32")
    stores = "".join(f"    Y[{at}] = T.{name}(T.float32({v}))\n" for at, v in enumerate(x.tolist()))
    function = T.from_source(f'@T.prim_func\ndef f(Y: T.Buffer((50,), "float32")):\n{stores}')
    y = np.empty_like(x)
    tb.compile(function)(y)
    assert_same_bits(y, evaluate(tb.compile(elementwise(name, "float32")), x))


def test_arguments_that_are_nearly_multiples_of_a_right_angle():
    """Of all float32 values, 16367173 * 2**72 comes nearest."""
    near = np.arange(1, 20_000) * (np.pi / 2)
    x = np.array([*near, *(16367173 * 2.0 ** np.arange(70, 80))], "float32")
    for name in ("sin", "cos", "tan"):
        y = evaluate(tb.compile(elementwise(name, "float32")), x)
        assert errors(name, x, y).max() <= BOUNDS[name]


SPECIAL = [0.0, 1, 0.5, 2, 3, 4, 2.5, 1e-45, 2**24 - 1, 2**24, 3e38, INF]
SPECIAL = np.array([*SPECIAL, *np.negative(SPECIAL), NAN], "float32")


@pytest.mark.parametrize("target", ["cpu", pytest.param("cpu -mcpu=x86-64", marks=on_x86)])
def test_powers(target):
    kernel = tb.compile(power(), target)
    x, e = draw_powers(40_000)
    assert errors("pow", x, evaluate(kernel, x, e), e).max() <= BOUNDS["pow"]

    x, e = (each.flatten() for each in np.meshgrid(SPECIAL, SPECIAL))
    with np.errstate(all="ignore"):
        expected = np.power(x.astype("float64"), e.astype("float64")).astype("float32")
    y, is_special = evaluate(kernel, x, e), ~np.isfinite(expected) | np.isin(expected, [-1, 0, 1])
    assert errors("pow", x, y, e).max() <= BOUNDS["pow"]
    assert_same_bits(y[is_special], expected[is_special])


@pytest.mark.parametrize("exponent", [-1, 0.5, 2, 3, 1.7, 5])
def test_a_constant_exponent_gets_the_result_of_a_variable(exponent):
    x = draw("float32", 4_000)
    e, kernel = np.full_like(x, exponent), tb.compile(power(f"T.float32({exponent})"))
    assert_same_bits(evaluate(kernel, x, e), evaluate(tb.compile(power()), x, e))
    assert ("llvm.fmuladd" in kernel.source("llvm")) == (exponent in (1.7, 5))
    assert "llvm.pow" not in kernel.source("llvm")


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
