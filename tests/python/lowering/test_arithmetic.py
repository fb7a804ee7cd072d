"""Every operator, function and cast on every type: the kernel, the interpreter and NumPy agree."""

import itertools
import math

import ml_dtypes
import numpy as np
import pytest

import tirbridge as tb
from support.running import (
    DTYPES,
    FLOATS,
    INTEGERS,
    assert_round_trips,
    assert_same,
    check,
    numpy_type,
    run_both,
    script,
)

LOOPS = ["range", "T.vectorized"]
RELATIONS = {
    "a == b": np.equal,
    "a != b": np.not_equal,
    "a < b": np.less,
    "a <= b": np.less_equal,
    "a > b": np.greater,
    "a >= b": np.greater_equal,
    "a and b": lambda a, b: np.where(a != 0, b, a),
    "a or b": lambda a, b: np.where(a != 0, a, b),
    "not a": lambda a, b: np.logical_not(a),
}


def edge_values(dtype):
    if dtype == "bool":
        return np.array([False, True])
    if dtype in FLOATS:
        limits = ml_dtypes.finfo(numpy_type(dtype))
        values = [
            0.0,
            -0.0,
            1,
            -1,
            0.5,
            2.5,
            -3.5,
            7.25,
            100.7,
            -200.2,
            3e4,
            np.inf,
            -np.inf,
            np.nan,
        ]
        return np.array([*values, limits.max, limits.min, limits.tiny], numpy_type(dtype))
    limits = np.iinfo(dtype)
    values = [0, 1, 2, 3, 7, limits.bits - 1, limits.bits, 100, limits.max - 1, limits.max]
    return np.array(
        values + ([-1, -2, -7, limits.min + 1, limits.min] if limits.min else []), dtype
    )


def all_pairs(first, second=None):
    a, b = np.meshgrid(edge_values(first), edge_values(second or first))
    return a.ravel(), b.ravel()


def check_table(table, a, b, result, loop="range", rtol=0.0):
    """One kernel computes a row for each expression of `table`."""
    rows = "".join(f"\n    C[{row}, i] = {text}" for row, text in enumerate(table))
    function = script(
        f'A: T.Buffer(({a.size},), "{a.dtype}"), B: T.Buffer(({a.size},), "{b.dtype}"), '
        f'C: T.Buffer(({len(table)}, {a.size}), "{result}")',
        f"for i in {loop}({a.size}):\n    a, b = A[i], B[i]{rows}",
    )
    assert_round_trips(function)
    outputs = run_both(function, a, b, np.zeros((len(table), a.size), numpy_type(result)))
    for runner, (_, _, c) in zip(("interpreted", "compiled"), outputs):
        for row, (text, reference) in zip(c, table.items()):
            with np.errstate(all="ignore"):
                expected = np.asarray(reference(a, b)).astype(c.dtype)
            assert_same(row, expected, rtol, f"{text}, {runner}")


def exactly(formula):
    """`formula` on Python's integers, wrapped to the type of its operands."""

    def reference(a, b):
        values = [formula(x, y) % 2**64 for x, y in zip(a.tolist(), b.tolist())]
        return np.array(values, np.uint64).astype(a.dtype)

    return reference


def toward_zero(x, y):
    return y and abs(x) // abs(y) * (1 if (x < 0) == (y < 0) else -1)


@pytest.mark.parametrize("loop", LOOPS)
@pytest.mark.parametrize("dtype", INTEGERS)
@pytest.mark.sampled(3)
def test_integer_operators(dtype, loop):
    bits = np.iinfo(dtype).bits
    table = {
        "a + b": np.add,
        "a - b": np.subtract,
        "a * b": np.multiply,
        "a // b": np.floor_divide,
        "a % b": np.remainder,
        "a // 7 + a % 4": lambda a, b: a // 7 + a % 4,
        "100 - a": lambda a, b: 100 - a,
        "a ** 3": lambda a, b: a * a * a,
        "a & b": np.bitwise_and,
        "a | b": np.bitwise_or,
        "a ^ b": np.bitwise_xor,
        "a << b": np.left_shift,
        "a >> b": np.right_shift,
        "~a": lambda a, b: ~a,
        "-a": lambda a, b: -a,
        "T.abs(a)": lambda a, b: abs(a),
        "T.min(a, b)": np.minimum,
        "max(a, b)": np.maximum,
        "T.truncdiv(a, b)": exactly(toward_zero),
        "T.truncmod(a, b)": exactly(lambda x, y: y and x - toward_zero(x, y) * y),
        "T.ceildiv(a, b)": exactly(lambda x, y: y and -(-x // y)),
        "T.popcount(a)": exactly(lambda x, y: (x % 2**bits).bit_count()),
        "T.clz(a)": exactly(lambda x, y: bits - (x % 2**bits).bit_length()),
        "T.Select(a < b, a, 5)": lambda a, b: np.where(a < b, a, 5),
        f'T.min_value("{dtype}")': lambda a, b: np.full_like(a, np.iinfo(dtype).min),
        f'T.max_value("{dtype}")': lambda a, b: np.full_like(a, np.iinfo(dtype).max),
    }
    check_table(table | RELATIONS, *all_pairs(dtype), dtype, loop)


@pytest.mark.parametrize("loop", LOOPS)
@pytest.mark.parametrize("dtype", FLOATS)
def test_float_operators(dtype, loop):
    kind = numpy_type(dtype)
    table = {
        "a + b": np.add,
        "a - b": np.subtract,
        "a * b": np.multiply,
        "a / b": np.divide,
        "a % b": np.remainder,
        "a // b": np.floor_divide,
        "T.fmod(a, b)": np.fmod,
        "a ** 2": lambda a, b: a * a,
        "0.1 * a": lambda a, b: kind.type(0.1) * a,
        "-a": lambda a, b: -a,
        "abs(a)": lambda a, b: abs(a),
        "T.min(a, b)": np.minimum,
        "T.max(a, b)": np.maximum,
        "T.floor(a)": lambda a, b: np.floor(a),
        "T.ceil(a)": lambda a, b: np.ceil(a),
        "T.trunc(a)": lambda a, b: np.trunc(a),
        "T.round(a)": lambda a, b: np.rint(a),
        "T.sqrt(a)": lambda a, b: np.sqrt(a),
        "T.copysign(a, b)": np.copysign,
        "T.isnan(a)": lambda a, b: np.isnan(a),
        "T.isinf(a)": lambda a, b: np.isinf(a),
        "T.isfinite(a)": lambda a, b: np.isfinite(a),
        f'T.min_value("{dtype}")': lambda a, b: np.full_like(a, ml_dtypes.finfo(kind).min),
        f'-T.infinity("{dtype}")': lambda a, b: np.full_like(a, -np.inf),
    }
    check_table(table | RELATIONS, *all_pairs(dtype), dtype, loop)


@pytest.mark.parametrize("loop", LOOPS)
def test_bool_operators(loop):
    table = {
        "a & b": np.logical_and,
        "a | b": np.logical_or,
        "a ^ b": np.logical_xor,
        "~a": lambda a, b: ~a,
        "T.min(a, b)": np.minimum,
        "T.max(a, b)": np.maximum,
        "a + b": lambda a, b: a.astype(int) + b,
        "a * 200 + 100": lambda a, b: a * 200 + 100,
    }
    check_table(table | RELATIONS, *all_pairs("bool"), "int32", loop)


@pytest.mark.parametrize("loop", LOOPS)
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.sampled(3)
def test_math_functions(dtype, loop):
    names = "exp exp2 expm1 log log2 log10 log1p cbrt sin cos tan asin acos atan sinh cosh tanh"
    unary = {name: getattr(np, name) for name in [*names.split(), "asinh", "acosh", "atanh"]}
    unary |= {
        "erf": np.vectorize(math.erf),
        "erfc": np.vectorize(math.erfc),
        "rsqrt": lambda x: x**-0.5,
        "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
        "exp10": lambda x: 10**x,
    }
    table = {f"T.{name}(a)": lambda a, b, f=f: f(a) for name, f in unary.items()}
    table |= {
        "T.pow(a, b)": np.power,
        "T.atan2(a, b)": np.atan2,
        "T.hypot(a, b)": np.hypot,
        "T.fma(a, b, a)": lambda a, b: a * b + a,
    }
    table = {t: lambda a, b, f=f: f(a.astype(float), b.astype(float)) for t, f in table.items()}
    a, b = np.random.default_rng(0).uniform(-3, 3, (2, 37)).astype(numpy_type(dtype))
    check_table(table, a, b, dtype, loop, rtol=4 * float(ml_dtypes.finfo(a.dtype).eps))


def converted(values, dtype):
    """As NumPy, except that a float saturates on its way to an integer."""
    if values.dtype.name in FLOATS and dtype in INTEGERS:
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        exact = values.astype(float).tolist()
        return np.array([0 if x != x else int(min(max(x, low), high)) for x in exact], dtype)
    through = np.float32 if "bfloat16" in (values.dtype.name, dtype) else values.dtype
    with np.errstate(all="ignore"):
        return values.astype(through).astype(numpy_type(dtype))


@pytest.mark.parametrize("loop", LOOPS)
@pytest.mark.parametrize("source", DTYPES)
@pytest.mark.sampled(3)
def test_casts(source, loop):
    values = edge_values(source)
    n = values.size
    outputs = "".join(f', {dtype}: T.Buffer(({n},), "{dtype}")' for dtype in DTYPES)
    spellings = itertools.cycle(['T.Cast("{}", A[i])', "T.{}(A[i])", 'A[i].astype("{}")', "A[i]"])
    stores = "".join(f"\n    {dtype}[i] = {next(spellings).format(dtype)}" for dtype in DTYPES)
    function = script(f'A: T.Buffer(({n},), "{source}"){outputs}', f"for i in {loop}({n}):{stores}")
    assert_round_trips(function)
    for _, *results in run_both(function, values, *(np.zeros(n, numpy_type(t)) for t in DTYPES)):
        for dtype, result in zip(DTYPES, results):
            assert_same(result, converted(values, dtype), label=f"to {dtype}")


@pytest.mark.parametrize(
    ("first", "second", "meeting"),
    [
        ("int8", "int32", "int32"),
        ("uint8", "int8", "int16"),
        ("uint32", "int32", "int64"),
        ("uint16", "uint64", "uint64"),
        ("bool", "int8", "int8"),
        ("int8", "float16", "float16"),
        ("int32", "float32", "float32"),
        ("int32", "float16", "float64"),
        ("float16", "bfloat16", "float32"),
        ("float32", "float64", "float64"),
    ],
)
def test_two_types_meet_in_one(first, second, meeting):
    table = {
        "a + b": lambda a, b: converted(a, meeting) + converted(b, meeting),
        "b < a": lambda a, b: converted(b, meeting) < converted(a, meeting),
    }
    check_table(table, *all_pairs(first, second), "float64")


def test_uint64_compares_with_signed_types_by_value():
    table = {text: RELATIONS[text] for text in list(RELATIONS)[:6]}
    check_table(table, *all_pairs("uint64", "int64"), "bool")
    check_table(table, *all_pairs("int8", "uint64"), "bool")


@pytest.mark.parametrize(
    ("source", "dtype"),
    [("float32", "uint32"), ("int64", "float64"), ("bfloat16", "int16"), ("int8", "uint8")],
)
def test_reinterpret(source, dtype):
    values = edge_values(source)
    table = {f'T.reinterpret("{dtype}", a)': lambda a, b: a.view(numpy_type(dtype))}
    check_table(table, values, values, dtype)


def test_literals_and_weak_floats_take_the_type_that_they_meet():
    i = np.arange(300)
    for dtype, text, expected in [
        ("float64", "i * 0.1", i * 0.1),
        ("float32", "i * 0.1", i.astype("float32") * np.float32(0.1)),
        ("float64", "0.1 if i % 2 else 0.2", np.where(i % 2, 0.1, 0.2)),
        ("float64", "T.sqrt(i)", np.sqrt(i)),
        ("float16", "i * 1000 * 0.125", i * 125),
        ("int8", "T.int8(1) + i", (1 + i).astype("int8")),
        ("int64", "i * 10**10", i * 10**10),
        ("uint64", "T.if_then_else(i < 7, 2**64 - 1, 0)", np.where(i < 7, np.uint64(2**64 - 1), 0)),
    ]:
        function = script(f'B: T.Buffer((300,), "{dtype}")', f"for i in range(300): B[i] = {text}")
        check(function, gives=expected.astype(dtype))


def test_narrow_data_is_widened_in_subscripts_bounds_and_comparisons():
    function = script(
        'A: T.Buffer((4,), "int8"), B: T.Buffer((4, 600), "int32")',
        """
        for i, j in T.grid(4, 300):
            if j > A[i] and A[i] < 1000:
                B[i, A[i] + 128 + j] = j
        """,
    )
    a, expected = np.array([-128, -1, 100, 127], "int8"), np.zeros((4, 600), "int32")
    for i, j in itertools.product(range(4), range(300)):
        expected[i, int(a[i]) + 128 + j] = j if j > int(a[i]) else 0
    check(function, a, gives=expected)


@pytest.mark.parametrize("dtype", INTEGERS)
@pytest.mark.parametrize("loop", ["serial", "vectorized"])
@pytest.mark.sampled(3)
def test_divisions_round_down(dtype, loop):
    info = np.iinfo(dtype)
    values = [v for v in (0, 1, 2, 7, 8, 100, -1, -2, -7, -8, -100) if v >= info.min]
    a, b = (x.ravel() for x in np.meshgrid(*[np.array([*values, info.min, info.max], dtype)] * 2))
    constants = [3, 8] + ([-3, -8, -1] if info.min else [])
    divisors = ["B[i]", *map(str, constants)]
    buffer = f'T.Buffer(("n",), "{dtype}")'
    function = script(
        f'A: {buffer}, B: {buffer}, Y: T.Buffer(({len(divisors)}, 2, "n"), "{dtype}")',
        f"for i in T.{loop}(n):\n"
        + "".join(
            f"    Y[{at}, 0, i] = A[i] // {by}\n    Y[{at}, 1, i] = A[i] % {by}\n"
            for at, by in enumerate(divisors)
        ),
    )
    got = np.zeros((len(divisors), 2, len(a)), dtype)
    tb.compile(function)(a, b, got)
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(got, [np.divmod(a, by) for by in [b, *constants]])


@pytest.mark.parametrize("target", ["cpu", "gpusim"])
def test_an_integer_becomes_bfloat16_through_float32(target):
    body = 'for i in T.thread_binding(1, "threadIdx.x")' if target != "cpu" else "for i in range(1)"
    function = script(
        'X: T.Buffer((1,), "int32"), Y: T.Buffer((1,), "bfloat16")', body + ": Y[i] = X[i]"
    )
    x, y = np.array([2**24 + 2**16 + 1], "int32"), np.zeros(1, ml_dtypes.bfloat16)
    for runner in (tb.interpret(function), tb.compile(function, target)):
        runner(x, y)
        assert y == x.astype("float32").astype(y.dtype)
    if target != "cpu":
        assert "bf16.s32" not in tb.compile(function, "cuda -arch=sm_90").source("ptx")
