"""The math functions: accurate, right at the edges, and the same in vectors as in scalars."""

import platform
import re
from functools import partial

import ml_dtypes
import numpy as np
import pytest

import tirbridge as tb
from accuracy import BINARY, DTYPES, REFERENCES, draw, draw_arguments, elementwise, errors, evaluate
from support.emulating import emulate, missing_tool
from support.running import script

# For float32 and float64, in units in the last place, as docs/lowering.md promises.
BOUNDS = {
    name: bounds
    for names, bounds in {
        "exp log rsqrt asin acos sinh cosh asinh acosh hypot": (1.5, 1.5),
        "tanh erf erfc atan atan2": (2, 2),
        "sigmoid": (3, 3),
        "sin cos exp2 log2 log10 log1p": (0.6, 1),
        "tan expm1 pow": (0.6, 1.5),
        "atanh cbrt": (1, 1),
        "fmod": (0, 0),
    }.items()
    for name in names.split()
}
# 16-bit types round once more.
HALF_BOUND = 0.51

INF, NAN = np.inf, np.nan
WIDE = ("float32", "float64")

on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="runs x86-64 code")
OLD_CPU = "cpu -mcpu=x86-64"
on_both_cpus = pytest.mark.parametrize("target", ["cpu", pytest.param(OLD_CPU, marks=on_x86)])


def every_case(*dtypes):
    cases = [(name, dtype) for name in REFERENCES for dtype in dtypes]
    return pytest.mark.parametrize(("name", "dtype"), cases)


def bound(name, dtype):
    return BOUNDS[name][WIDE.index(dtype)] if dtype in WIDE else HALF_BOUND


def special_arguments(name, dtype):
    info = ml_dtypes.finfo(DTYPES[dtype])
    last_odd = 2 ** (info.nmant + 1) - 1
    sizes = [0.0, 1, 0.5, 2, 3, 4, 2.5, 60000, last_odd, last_odd + 1, INF]
    sizes += map(float, [info.smallest_subnormal, info.smallest_normal, info.max])
    x = np.array([*sizes, *np.negative(sizes), NAN], DTYPES[dtype])
    return [each.flatten() for each in np.meshgrid(x, x)] if name in BINARY else [x]


def assert_same_bits(got, expected):
    """The sign of zero counts, and the payload of a NaN does not."""
    unsigned = f"u{got.itemsize}"
    with np.errstate(invalid="ignore"):
        got, expected = (np.where(a != a, a.dtype.type(NAN), a) for a in (got, expected))
    np.testing.assert_array_equal(got.view(unsigned), expected.view(unsigned))


def check_bound(name, kernel, x, *others):
    y = evaluate(kernel, x, *others)
    error = errors(name, x, y, *others)
    worst = error.argmax()
    assert error[worst] <= bound(name, x.dtype.name), [each[worst] for each in (x, *others, y)]
    return y


def check_accuracy(name, dtype, target):
    arguments = draw_arguments(name, dtype, 30_000)
    kernel = tb.compile(elementwise(name, dtype), target=target)
    y = check_bound(name, kernel, *arguments)

    scalar = tb.compile(elementwise(name, dtype, "serial"), target=target)
    # LLVM may vectorize a serial loop too, but not one of a single iteration.
    alone = [evaluate(scalar, *(a[at : at + 1] for a in arguments)) for at in range(0, len(y), 97)]
    assert_same_bits(np.concatenate(alone), y[::97])
    assert_same_bits(evaluate(scalar, *arguments), y)

    arguments = special_arguments(name, dtype)
    y = check_bound(name, kernel, *arguments)
    with np.errstate(all="ignore"):
        expected = REFERENCES[name](*(each.astype(np.longdouble) for each in arguments))
        expected = expected.astype("float64").astype(y.dtype)
    is_exact = ~np.isfinite(expected) | np.isin(expected, [-1, 0, 1])
    assert_same_bits(y[is_exact], expected[is_exact])


@every_case(*WIDE)
def test_accuracy(name, dtype):
    check_accuracy(name, dtype, "cpu")


@every_case("float16", "bfloat16")
@pytest.mark.sampled(7)
def test_accuracy_in_16_bits(name, dtype):
    check_accuracy(name, dtype, "cpu")


@on_x86
@every_case(*WIDE)
@pytest.mark.sampled(5)
def test_accuracy_without_fused_multiply_add(name, dtype):
    check_accuracy(name, dtype, OLD_CPU)


@every_case(*DTYPES)
@pytest.mark.sampled(7)
def test_stays_in_vector_registers(name, dtype):
    target = "cpu -mtriple=x86_64-linux-gnu -mcpu=skylake-avx512"
    assembly = tb.compile(elementwise(name, dtype), target=target).source("asm")
    assert re.search(r"v(fn?madd\d+|div)p[sd].*%zmm", assembly)
    assert not re.search(r"v(fn?madd\d+|add|mul|div|sqrt)s[sd]\b", assembly)
    assert set(re.findall(r"(\w+)@PLT", assembly)) == {"tirbridge_call"}


def test_exp_has_the_same_bits_in_vectors_down_to_zero_and_up_to_infinity():
    x = np.concatenate([np.linspace(-112, -86, 3000), np.linspace(87, 112, 200)]).astype("float32")
    results = []
    for kind in "serial", "vectorized":
        body = f"for i in range(200):\n  for j in T.{kind}(16): Y[i, j] = T.exp(X[i, j])"
        kernel = tb.compile(script("X: T.Buffer((200, 16)), Y: T.Buffer((200, 16))", body))
        kernel(x.reshape(200, 16), y := np.empty((200, 16), "float32"))
        results.append(y.ravel())
    assert_same_bits(*results)
    with np.errstate(over="ignore"):
        np.testing.assert_allclose(
            results[1], np.exp(x.astype("float64")).astype("float32"), 3e-7, 2e-45
        )
    target = "cpu -mtriple=x86_64-linux-gnu -mcpu=skylake-avx512"
    assert "vscalefps" in tb.compile(elementwise("exp", "float32"), target).source("asm")


@on_both_cpus
@every_case(*WIDE)
@pytest.mark.sampled(9)
def test_a_constant_gets_the_result_of_a_variable(name, dtype, target):
    """Unrolling makes the arguments constant."""
    texts = [f"T.{dtype}(i) * 0.0625 + 0.1", f"T.{dtype}(0.7)"][: 1 + (name in BINARY)]
    body = f"for i in T.unroll(40): Y[i] = T.{name}({', '.join(texts)})"
    x = np.arange(40, dtype=dtype) * 0.0625 + 0.1
    y, arguments = np.empty_like(x), [x, np.full_like(x, 0.7)][: len(texts)]
    tb.compile(script(f"Y: T.Buffer((40,), {dtype!r})", body), target)(y)
    assert_same_bits(y, evaluate(tb.compile(elementwise(name, dtype), target), *arguments))


@pytest.mark.parametrize("dtype", WIDE)
@pytest.mark.parametrize("name", ["sin", "cos", "tan"])
def test_arguments_that_are_nearly_multiples_of_a_right_angle(name, dtype):
    """`nearest` comes nearest of all the values of its type."""
    nearest = 16367173 * 2.0**72 if dtype == "float32" else 6381956970095103 * 2.0**797
    multiples = np.concatenate([np.arange(1, 20_000), np.arange(660_000, 680_000)])
    x = np.array([*multiples * (np.pi / 2), *nearest * 2.0 ** np.arange(-2, 8)], dtype)
    check_bound(name, tb.compile(elementwise(name, dtype)), x)


def test_a_result_that_the_type_can_hold_is_exact():
    whole, twos, tens = np.arange(1.0, 1000), np.arange(-1074.0, 1024), np.arange(23.0)
    powers_of_two = np.ldexp(1.0, twos.astype(int))
    cases = [
        ("exp2", [twos], powers_of_two),
        ("log2", [powers_of_two], twos),
        ("log10", [np.array([float(10**n) for n in range(23)])], tens),
        ("cbrt", [whole * whole * whole], whole),
        ("pow", [whole, np.full_like(whole, 5)], whole.astype("int64") ** 5),
        ("pow", [np.full_like(twos, 2), twos], powers_of_two),
    ]
    for name, arguments, expected in cases:
        got = evaluate(tb.compile(elementwise(name, "float64")), *arguments)
        np.testing.assert_array_equal(got, expected, name)


def apply(formula, dtype, second=None):
    """Y = `formula`, which may read X[i] and E[i]."""
    types = {"X": dtype, "E": second or dtype, "Y": dtype}
    buffers = ", ".join(f'{name}: T.Buffer(("n",), {kind!r})' for name, kind in types.items())
    return script(buffers, f"for i in T.vectorized(n): Y[i] = {formula}")


@pytest.mark.parametrize("dtype", WIDE)
@pytest.mark.parametrize("exponent", [-1, 0.5, 2, 3, 1.7, 5])
@pytest.mark.sampled(3)
def test_a_constant_exponent_gets_the_result_of_a_variable(exponent, dtype):
    x = draw(dtype, 4_000)
    e = np.full_like(x, exponent)
    kernel = tb.compile(apply(f"T.pow(X[i], T.{dtype}({exponent}))", dtype))
    y = check_bound("pow", kernel, x, e)
    assert_same_bits(y, evaluate(tb.compile(elementwise("pow", dtype)), x, e))
    # Only the exponential shifts bits into an exponent.
    assert bool(re.search(r"shl .*x i64>.* 52", kernel.source("llvm"))) == (exponent in (1.7, 5))
    assert "llvm.pow" not in kernel.source("llvm")


@pytest.mark.parametrize("dtype", WIDE)
def test_an_integer_exponent(dtype):
    kernel = tb.compile(apply(f'T.mlir_op("math.fpowi", "{dtype}", X[i], E[i])', dtype, "int64"))
    x, e = draw_arguments("pow", dtype, 4_000)
    n = np.nan_to_num(e).clip(-(2**40), 2**40).astype("int64")
    check_bound("pow", kernel, x, n)
    huge = np.array([2**62, 2**62 + 1])
    assert evaluate(kernel, np.full(2, -1, dtype), huge).tolist() == [1, -1]
    assert "powi" not in kernel.source("asm")


def round_away(x):
    return np.where(np.abs(np.modf(x)[0]) == 0.5, x + np.copysign(0.5, x), np.rint(x))


ROUNDINGS = {"floor": np.floor, "ceil": np.ceil, "trunc": np.trunc, "roundeven": np.rint}


@on_x86
@pytest.mark.parametrize("dtype", WIDE)
@pytest.mark.parametrize(("name", "reference"), [*ROUNDINGS.items(), ("round", round_away)])
def test_rounding_without_an_instruction_for_it(name, reference, dtype):
    kernel = tb.compile(apply(f'T.mlir_op("math.{name}", "{dtype}", X[i])', dtype), OLD_CPU)
    halves = np.add.outer([0, 2.0 ** np.finfo(dtype).nmant], np.arange(-9, 9) / 2).astype(dtype)
    x = np.concatenate([draw(dtype, 4_000), *halves, *-halves, *np.nextafter(halves, 0)])
    with np.errstate(invalid="ignore"):
        assert_same_bits(evaluate(kernel, x, x), reference(x))
    assert set(re.findall(r"(\w+)@PLT", kernel.source("asm"))) == {"tirbridge_call"}


@pytest.mark.skipif(missing_tool() is not None, reason=missing_tool() or "")
@every_case(*WIDE)
@pytest.mark.sampled(19)
def test_accuracy_on_arm(name, dtype):
    """The emulated program has no C library to call."""
    kernel = tb.compile(elementwise(name, dtype), "cpu -mtriple=aarch64-linux-gnu")
    check_bound(name, partial(emulate, kernel), *draw_arguments(name, dtype, 3_000))


@pytest.mark.parametrize("dtype", ["float16", "float64"])
def test_a_sine_and_a_cosine_from_one_op(dtype):
    kind = dtype.replace("loat", "")
    module = tb.parse(f"""
    func.func @f(%X: memref<{kind}>, %S: memref<{kind}>, %C: memref<{kind}>) {{
      %x = memref.load %X[] : memref<{kind}>
      %sine, %cosine = math.sincos %x : {kind}
      memref.store %sine, %S[] : memref<{kind}>
      memref.store %cosine, %C[] : memref<{kind}>
      return
    }}""")
    kernel = tb.compile(module)
    x, sine, cosine = (np.array(2, dtype) for _ in range(3))
    kernel(x, sine, cosine)
    np.testing.assert_allclose([sine, cosine], [np.sin(2), np.cos(2)], np.finfo(dtype).eps)
    assert not re.search(r"(sin|cos)f?@PLT", kernel.source("asm"))
