"""A schedule keeps every bit, but for a sum's order and its own multiply and add."""

import random
import re
import warnings
from collections import Counter

import numpy as np
import pytest

import tirbridge as tb
from support import operators
from support.random_programs import RoundingProgram
from support.random_steps import take_steps
from support.running import FLOATS, assert_round_trips, numpy_type, script
from support.scheduling import parameter_names, run_packed
from support.seeds import each_seed

HASWELL = "cpu -mtriple=x86_64-linux-gnu -mcpu=haswell"
NEOVERSE = "cpu -mtriple=aarch64-linux-gnu -mcpu=neoverse-v1"
FUSED = re.compile(r"\t(vfn?m(add|sub)|fml[as]|fn?m(add|sub)|fma\.rn)")
# ptxas may fuse a multiply and an add that name no rounding mode.
LOOSE = re.compile(r"\t(mul|add|sub)(\.ftz)?\.b?f\d\d")
FUSING = ["gpusim", *["cpu"] * any(map(tb.Target("cpu").has, ["fma", "neon"]))]


def assert_same_bits(actual, expected, label=""):
    """Any NaN is as good as another."""
    actual, expected = (np.asarray(each).astype("float64") for each in (actual, expected))
    np.testing.assert_array_equal(actual, expected, label)
    np.testing.assert_array_equal(
        np.signbit(actual[actual == 0]), np.signbit(expected[actual == 0])
    )


def check_one(rng, target):
    program = RoundingProgram(rng)
    original = program.function()
    sch = tb.Schedule(original)
    try:
        take_steps(rng, sch, Counter(), target)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".* is made (shared|global)")
            kernels = [
                tb.compile(each, target) for each in (sch, tb.auto_schedule(original, target))
            ]
        reference = tb.interpret(original) if program.is_exact else tb.compile(original, target)
        seed = rng.randrange(1000)
        expected = program.arguments(seed, 5)
        reference(*expected)
        for name, kernel in zip(["by steps", "by rules"], kernels):
            actual = program.arguments(seed, 5)
            run_packed(kernel, kernel.layouts, parameter_names(original), actual)
            for got, wanted in zip(actual, expected):
                assert_same_bits(got, wanted, name)
    except Exception as error:
        error.add_note("\n".join([program.text(), sch.func.script()]))
        raise


@pytest.mark.parametrize("target", ["cpu", "gpusim"])
@each_seed(3, 200)
def test_random_schedules_keep_every_bit(seed, target):
    check_one(random.Random(f"{seed} {target}"), target)


def elementwise(formula, dtype="float32", size=64):
    return script(
        ", ".join(f"{name}: T.Buffer(({size},), {dtype!r})" for name in "ABY"),
        f"""
        for i in range({size}):
            with T.block("Y"):
                v = T.axis.spatial({size}, i)
                a = A[v]
                b = B[v]
                Y[v] = {formula}
        """,
    )


def assembly(function, target, **options):
    return tb.compile(tb.auto_schedule(function, target), target, **options).source("asm")


@pytest.mark.parametrize("dtype", FLOATS)
def test_no_back_end_fuses_on_its_own(dtype):
    function = elementwise("Y[v] + a * b - a * a", dtype)
    for target in (HASWELL, NEOVERSE, "cuda -arch=sm_90"):
        text = assembly(function, target)
        assert "mul" in text and not FUSED.search(text) and not LOOSE.search(text)


def cancelling(dtype, size=64):
    """Factors, and minus their rounded products. Only a fused sum of those is not 0."""
    a, b = np.random.default_rng(0).uniform(1, 2, (2, size)).astype(numpy_type(dtype))
    return a, b, -(a * b)


SUMS = {
    "loop": "for i, k in T.grid(64, n):\n    Y[i] += A[i] * B[i]",
    "reversed": "for i, k in T.grid(64, n):\n    Y[63 - i] = A[63 - i] * B[63 - i] + Y[63 - i]",
    "local": """
        for i in range(64):
            total = Y[i]
            for k in range(n):
                total -= -A[i] * B[i]
            Y[i] = total
        """,
    "vectors": """
        for i, k in T.grid(16, n):
            Y[i * 4 : i * 4 + 4] += A[i * 4 : i * 4 + 4] * B[i * 4 : i * 4 + 4]
        """,
    "loop in a block": """
        for i in range(64):
            with T.block("Y"):
                v = T.axis.spatial(64, i)
                for k in range(n):
                    Y[v] += A[v] * B[v]
        """,
}


@pytest.mark.filterwarnings("ignore:.* is made global")
@pytest.mark.parametrize("target", FUSING)
@pytest.mark.parametrize("form", SUMS)
def test_a_sum_fuses_its_own_product(form, target):
    function = script(
        "A: T.Buffer((64,)), B: T.Buffer((64,)), Y: T.Buffer((64,)), n: T.int32", SUMS[form]
    )
    a, b, y = cancelling("float32")
    expected = a.astype("float64") * b + y
    tb.compile(function, target)(a, b, y, 1)
    assert expected.any()
    assert_same_bits(y, expected)


def staged_sum(dtype, staged, summed):
    return script(
        ", ".join(f"{name}: T.Buffer((64,), {dtype!r})" for name in "ABY"),
        f"""
        P = T.alloc_buffer((64, 1), {dtype!r})
        for i, k in T.grid(64, 1):
            with T.block("P"):
                v, r = T.axis.remap("SS", [i, k])
                P[v, r] = {staged}
        for i, k in T.grid(64, 1):
            with T.block("Y"):
                v, r = T.axis.remap("SR", [i, k])
                Y[v] = {summed}
        """,
    )


@pytest.mark.parametrize("target", ["cpu", "gpusim"])
@pytest.mark.parametrize(
    ("dtype", "staged", "summed"),
    [
        *((dtype, "A[v] * B[v]", "Y[v] + P[v, r]") for dtype in FLOATS),
        ("float32", "Y[v] + A[v] * B[v]", "P[v, r]"),
        ("float32", "-A[v] * B[v]", "Y[v] - P[v, r] + 0.0"),
    ],
)
def test_an_inlined_product_is_still_rounded(dtype, staged, summed, target):
    sch = tb.Schedule(staged_sum(dtype, staged, summed))
    sch.compute_inline("P")
    assert_round_trips(sch.func)
    a, b, y = cancelling(dtype)
    tb.compile(sch, target)(a, b, y)
    assert not y.any()


def test_a_product_that_cannot_fuse_is_inlined_as_written():
    for summed in ("Y[v] + T.exp(P[v, r] - A[v])", "T.max(Y[v], P[v, r])", "Y[v] + P[v, r] * A[v]"):
        sch = tb.Schedule(staged_sum("float32", "A[v] * B[v]", summed))
        sch.compute_inline("P")
        assert "fma" not in sch.func.script()


@pytest.mark.parametrize("target", [HASWELL, "cuda"])
@pytest.mark.parametrize(
    "operator",
    [
        (operators.matmul, 64, 96, 128),
        (operators.matmul, 8, 16, 4096),
        (operators.gemv, 64, 1024),
        (operators.convolution, 1, 8, 12, 16, 3),
        (operators.convolution, 1, 8, 12, 0, 3),
    ],
    ids=lambda each: "-".join(map(str, [each[0].__name__, *each[1:]])),
)
@pytest.mark.sampled(3)
def test_contractions_keep_their_fused_instructions(operator, target):
    text = assembly(operator[0](*operator[1:]).function, target)
    # The first term of a thread's sum is a plain product.
    assert len(FUSED.findall(text)) > 4 * len(re.findall(r"\t(vmul[ps]s|mul\.rn\.f32)", text))


def test_a_blockized_sum_still_fuses():
    sch = tb.Schedule(operators.matmul(8, 8, 8).function)
    i, j, k = sch.get_loops("C")
    sch.reorder(k, i, j)
    sch.decompose_reduction("C", k)
    sch.blockize(j)
    assert FUSED.search(tb.compile(sch, HASWELL).source("asm"))


@pytest.mark.parametrize("target", ["cpu", "gpusim"])
def test_a_scaled_softmax_of_masked_rows_is_finite(target):
    rows, summed = {"i": 4}, {"j": 96}
    function = operators.function(
        {"X": (4, 96), "Y": (4, 96)},
        {"S": (4, 96), "M": (4,), "E": (4, 96), "Z": (4,)},
        operators.stage("S[i, j] = X[i, j] * 0.11", rows | summed),
        operators.stage("M[i] = T.max(M[i], S[i, j])", rows, summed, "-3.4e38"),
        operators.stage("E[i, j] = T.exp(S[i, j] - M[i])", rows | summed),
        operators.stage("Z[i] += E[i, j]", rows, summed),
        operators.stage("Y[i, j] = E[i, j] / Z[i]", rows | summed),
    )
    x = np.repeat(np.float32([[-1e9], [-7e12], [-1e30], [-3e38]]), 96, axis=1)
    y = np.zeros_like(x)
    tb.compile(tb.auto_schedule(function, target), target)(x, y)
    assert (y == np.float32(1) / 96).all()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_power_of_a_half_is_no_square_root(dtype):
    function, a = elementwise("T.pow(a, 0.5)", dtype, 3), np.array([-np.inf, -0.0, 4], dtype)
    for runner in (tb.interpret(function), tb.compile(function), tb.compile(function, "gpusim")):
        runner(a, a, y := np.ones_like(a))
        assert_same_bits(y, [np.inf, 0, 2])


def test_fast_math_contracts_and_takes_reciprocals():
    for target in (HASWELL, NEOVERSE, "cuda"):
        text = assembly(elementwise("a * b + a / 3.0"), target, fast_math=True)
        assert FUSED.search(text) and not re.search(r"\t[vf]?div", text)


def test_fast_math_keeps_infinities_and_negative_bases():
    a, b = np.float32([-np.inf, np.nan, -2]), np.float32([1, 1, 3])
    function, y = elementwise("T.exp(a) * 0.0 + T.pow(a, b)", size=3), np.zeros(3, "float32")
    tb.compile(function, fast_math=True)(a, b, y)
    assert_same_bits(y, [-np.inf, np.nan, -8])


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("formula", ["T.max(a, b)", "T.min(a, b)", "T.min(a, 0.0)"])
def test_the_negative_zero_is_the_lesser(formula, dtype):
    function = elementwise(formula, dtype, 25)
    pairs = np.meshgrid(*[[0.0, -0.0, np.nan, -np.inf, 1.5]] * 2)
    a, b, y, expected = (each.ravel().astype(numpy_type(dtype)) for each in [*pairs, *pairs])
    tb.interpret(function)(a, b, expected)
    tb.compile(tb.auto_schedule(function))(a, b, y)
    assert_same_bits(y, expected)


FAST = {
    "T.exp(a) + T.exp2(b)": (lambda a, b: np.exp(a) + np.exp2(b), "ex2"),
    "T.log(a) + T.log2(b) + T.log10(a)": (lambda a, b: np.log(a) + np.log2(b) + np.log10(a), "lg2"),
    "T.sin(a) - T.cos(b)": (lambda a, b: np.sin(a) - np.cos(b), "sin cos"),
    "T.tanh(a) / b": (lambda a, b: np.tanh(a) / b, "tanh div"),
    "T.sqrt(a) + T.rsqrt(b)": (lambda a, b: np.sqrt(a) + b**-0.5, "sqrt rsqrt"),
}


@pytest.mark.parametrize("formula", FAST)
def test_fast_math_uses_approximate_instructions(formula):
    function, (reference, instructions) = elementwise(formula), FAST[formula]
    ptx = assembly(function, "cuda", fast_math=True)
    assert {*re.findall(r"(\w+)\.approx", ptx)} == {*instructions.split()}
    a, b, y = cancelling("float32")
    for target in ("cpu", "gpusim"):
        tb.compile(tb.auto_schedule(function, target), target, fast_math=True)(a, b, y.fill(0) or y)
        np.testing.assert_allclose(y, reference(a.astype(float), b.astype(float)), 2e-6, 2e-7)


@pytest.mark.parametrize("name", ["sinh", "atan", "sin", "log1p"])
def test_unrolling_on_a_gpu_does_not_fold_with_the_hosts_library(name):
    body = "for i in {}(64): Y[i] = T.{}(T.float32(i) * 0.037)"
    functions = [script("Y: T.Buffer((64,))", body.format(k, name)) for k in ("range", "T.unroll")]
    results = np.zeros((2, 64), "float32")
    for function, result in zip(functions, results):
        tb.compile(function, "gpusim")(result)
    np.testing.assert_array_equal(*results)
    assert f"__nv_{name}f" in tb.compile(functions[1], "cuda").source("mlir")
