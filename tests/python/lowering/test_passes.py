"""Runs what the lowering makes, and compares it with the interpreter."""

import os
import platform

import ml_dtypes
import numpy as np
import pytest
from mlir import ir
from mlir.passmanager import PassManager

import tirbridge as tb
from support.paths import LIT
from support.random_loops import RandomProgram
from support.running import DTYPES, INTEGERS, numpy_type, script
from tirbridge import script as T

PROGRAMS = sorted(
    path
    for pattern in [
        "Transforms/Common/*",
        "Transforms/Cpu/*",
        "Transforms/Layout/flatten-[bl]*",
        "Conversion/TirToStandard/*",
        "Conversion/TirToLLVM/outline-parallel",
        "Pipelines/matmul",
    ]
    for path in LIT.glob(f"{pattern}.mlir")
    if not path.stem.startswith(("substitute-intrinsics", "expand-extrema", "approximate-in"))
)
# The second has narrow vectors, and no masks, gathers or fused multiply-add.
TARGETS = ["cpu", "cpu -mcpu=x86-64"] if platform.machine() == "x86_64" else ["cpu"]
MLIR_TYPES = {"i1": "bool", "index": "int64", "bf16": ml_dtypes.bfloat16}


def run_both(function, arguments, target="cpu", **options):
    """The arrays after the compiled function, each beside that after the interpreter."""
    compiled, interpreted = (
        [a.copy() if isinstance(a, np.ndarray) else a for a in arguments] for _ in range(2)
    )
    tb.interpret(function)(*interpreted)
    tb.compile(function, target=target, **options)(*compiled)
    return [pair for pair in zip(compiled, interpreted) if isinstance(pair[0], np.ndarray)]


def make_arguments(function, rng):
    """Integers are small enough to serve as indices, and every symbolic size is 37."""
    signature = function.operation
    arguments = []
    for at, kind in enumerate(signature.type.inputs):
        is_buffer = isinstance(kind, ir.MemRefType)
        name = str(kind.element_type if is_buffer else kind)
        dtype = MLIR_TYPES.get(name) or {"i": "int", "f": "float"}[name[0]] + name[1:]
        if "arg_attrs" in signature.attributes and "tir.unsigned" in signature.arg_attrs[at]:
            dtype = "u" + dtype
        shape = [37 if size < 0 else size for size in kind.shape] if is_buffer else []
        data = rng.uniform(-2, 2, shape) if "f" in name else rng.integers(0, 10, shape)
        arguments.append(np.array(data, dtype) if is_buffer else data.astype(dtype).item())
    return arguments


@pytest.mark.parametrize("path", PROGRAMS, ids=lambda path: path.stem)
def test_lit_programs_keep_their_meaning(path):
    functions = tb.parse(path.read_text()).values()
    assert functions
    rng = np.random.default_rng(0)
    for function in functions:
        for target, debug in [*((target, False) for target in TARGETS), ("cpu", True)]:
            arguments = make_arguments(function, rng)
            for got, expected in run_both(function, arguments, target, debug=debug):
                tolerance = 1e-5 if got.dtype.kind == "f" else 0
                np.testing.assert_allclose(got, expected, tolerance, tolerance, True, function.name)


def check(function, *arguments, targets=TARGETS):
    for target in targets:
        for got, expected in run_both(function, arguments, target):
            np.testing.assert_array_equal(got, expected, target)


def numbers(shape, dtype="float32", seed=0):
    """Small whole numbers, so that sums are exact in any order."""
    least = 0 if dtype.startswith(("u", "b")) else -9
    return np.random.default_rng(seed).integers(least, 10, shape).astype(numpy_type(dtype))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("size", [5, 75, "n"])
@pytest.mark.sampled(4)
def test_vector_accesses_of_every_shape(dtype, size):
    function = script(
        f'At: T.Buffer(({size!r},), "int32"), A: T.Buffer((1000,), "{dtype}"),'
        f' Y: T.Buffer((11, 1000), "{dtype}")',
        f"""
        for i in T.vectorized(2, {size}, annotations={{"independent": True}}):
            Y[0, i] = A[i + 1]
            Y[1, i] = T.if_then_else(At[i] > 300, A[5 * i % 1000], A[3 * i])
            Y[9, i] = A[2 * i]
            Y[10, i] = A[3 * i + 1]
            Y[2, 2 * i] = A[999 - i]
            Y[3, 500 - i] = A[At[i]]
            Y[4, At[i]] = A[i // 3]
            Y[5, i] = T.if_then_else(i >= 4, A[i - 4], A[7])
            if At[i] % 3 == 0:
                Y[6, 500 - i] = A[400 - i]
            else:
                Y[7, i] = A[5]
            if At[i] < 0:
                Y[8, i] = A[At[0] * 100000000]
        """,
    )
    kernels = [tb.compile(function, target=target) for target in TARGETS]
    assert "vector<" in kernels[0].source("mlir")
    for length in [1, 3, 34, 300] if size == "n" else [size]:
        places = np.random.default_rng(length).permutation(1000)[:length].astype("int32")
        a, before = numbers(1000, dtype), numbers((11, 1000), dtype, seed=1)
        expected = before.copy()
        tb.interpret(function)(places, a, expected)
        for kernel in kernels:
            got = before.copy()
            kernel(places, a, got)
            np.testing.assert_array_equal(got, expected)


@pytest.mark.parametrize("dtype", INTEGERS)
@pytest.mark.parametrize("loop", ["serial", "vectorized"])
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


@pytest.mark.parametrize("loop", ["serial", "parallel", "vectorized", "unroll"])
def test_loops_from_a_negative_minimum(loop):
    function = script(
        'Y: T.Buffer((4, 21), "int64"), s: T.int32',
        f"""
        for i in T.{loop}(-11, 10):
            Y[0, i + 11] = i // 4
            Y[1, i + 11] = i % 3
            Y[2, i + 11] = i // s
            Y[3, i + 11] = i % s
        """,
    )
    kernel, i = tb.compile(function), np.arange(-11, 10)
    for s in [5, -5, 0, -1]:
        got = np.zeros((4, 21), "int64")
        kernel(got, s)
        with np.errstate(all="ignore"):
            np.testing.assert_array_equal(got, [i // 4, i % 3, i // s, i % s])


@pytest.mark.parametrize("loop", ["serial", "parallel", "vectorized"])
def test_comparisons_with_the_extremes_of_int64(loop):
    function = script(
        'Y: T.Buffer((3, 21), "bool"), End: T.Buffer((1,), "int64"), s: T.int64',
        f"""
        for i in T.{loop}(21):
            if i <= s:
                Y[0, i] = True
        for i in T.{loop}(21):
            Y[1, i] = i > End[0]
        for i in T.{loop}(21):
            Y[2, i] = i < s
        """,
    )
    kernel, i = tb.compile(function), np.arange(21)
    for s in [3, 2**31, -(2**31), 2**32 + 1, 3 - 2**32, 2**63 - 1, -(2**63)]:
        got = np.zeros((3, 21), "bool")
        kernel(got, np.array([s]), s)
        np.testing.assert_array_equal(got, [i <= s, i > s, i < s], str(s))


def test_a_mask_counts_beyond_32_bits():
    function = script(
        'Y: T.Buffer((16,), "bool"), s: T.int32',
        """
        for i in T.vectorized(16):
            Y[i] = i + 4294967296 < s
        """,
    )
    check(function, np.ones(16, "bool"), 5)


def test_a_vector_loop_known_to_have_no_tail():
    function = script(
        'Y: T.Buffer(("n",), "float32")',
        """
        if n % 64 == 0:
            for i in T.vectorized(n):
                Y[i] += 1.0
        """,
    )
    check(function, numbers(128))
    check(function, numbers(65))


def test_a_lane_has_its_own_scratch_in_a_loop_of_any_length():
    function = script(
        'A: T.Buffer(("n", 3), "int32"), Y: T.Buffer(("n",), "int32")',
        """
        for i in T.vectorized(n):
            S = T.alloc_buffer((3,), "int32")
            for k in range(3):
                S[k] = A[i, k] * 2
            if A[i, 1] > 0:
                S[i % 3] = 100
            Y[i] = S[A[i, 0] % 3] - S[1]
        """,
    )
    assert "vector<" in tb.compile(function).source("mlir")
    for n in [1, 33, 200]:
        check(function, numbers((n, 3), "int32"), numbers(n, "int32"))


@pytest.mark.parametrize("width", [16, 3_000_000, "n"])
@pytest.mark.parametrize("is_inside", [False, True])
def test_scratch_of_a_parallel_loop(width, is_inside):
    """The largest would overflow a thread's stack."""
    shape = f"({width},)" if is_inside else f"(6, {width})"
    allocation, row = f'S = T.alloc_buffer({shape}, "float32")', "" if is_inside else "i, "
    buffer = f'T.Buffer((6, {width!r}), "float32")'
    function = script(
        f"A: {buffer}, Y: {buffer}",
        f"""
        {"" if is_inside else allocation}
        for i in T.parallel(6):
            {allocation if is_inside else ""}
            for j in range({width}):
                S[{row}j] = A[i, j] + 1.0
            for j in range({width}):
                Y[i, j] = S[{row}{width} - 1 - j]
        """,
    )
    a = numbers((6, 100_003 if width == "n" else width))
    got = np.zeros_like(a)
    tb.compile(function)(a, got)
    np.testing.assert_array_equal(got, a[:, ::-1] + 1)


def test_scratch_whose_size_is_negative_where_it_is_not_reached():
    function = script(
        'Y: T.Buffer(("n",), "float32")',
        """
        for r in range(2):
            if n > r + 50:
                S = T.alloc_buffer((n - 50,), "float32")
                for i in range(n - 50):
                    S[i] = Y[i]
                for i in range(n - 50):
                    Y[i] = S[n - 51 - i]
        """,
    )
    check(function, numbers(16))
    check(function, numbers(51))


@pytest.mark.parametrize("width", [3, 10, 23])
def test_rows_that_end_inside_a_vector_accumulate_in_registers(width):
    function = script(
        f'A: T.Buffer((3, 50), "float32"), B: T.Buffer((50, {width}), "float32"),'
        f' Y: T.Buffer((3, {width}), "float32")',
        f"""
        for k in range(50):
            for i in T.unroll(3):
                for j in T.vectorized({width}):
                    Y[i, j] += A[i, k] * B[k, j]
        """,
    )
    check(function, numbers((3, 50)), numbers((50, width)), numbers((3, width)))
    module = ir.Module.parse(str(function), function.operation.context)
    PassManager.parse("builtin.module(tir-to-upstream)", module.context).run(module.operation)
    assert "iter_args" in str(module)


@pytest.mark.parametrize("sizes", [(2, 3, 5, 7), ("a", "b", "c", "d"), (2, "b", 5, "d")])
@pytest.mark.parametrize(
    "indices",
    [
        "f // {3} // {2} // {1}, f // {3} // {2} % {1}, f // {3} % {2}, f % {3}",
        "f // ({1} * {2} * {3}), f % ({1} * {2} * {3}) // ({2} * {3}),"
        " f % ({2} * {3}) // {3}, f % {3}",
    ],
)
def test_a_fused_loop_over_a_whole_buffer_is_contiguous(sizes, indices):
    function = script(
        f'Y: T.Buffer({sizes}, "int32")',
        f"""
        for f in T.vectorized({" * ".join(map(str, sizes))}):
            Y[{indices.format(*sizes)}] = f
        """,
    )
    kernel, got = tb.compile(function), np.zeros((2, 3, 5, 7), "int32")
    kernel(got)
    np.testing.assert_array_equal(got.ravel(), np.arange(got.size))
    assert "scatter" not in kernel.source("mlir")


def test_a_long_chain_of_branches_on_fixed_values_compiles():
    function = script(
        'A: T.Buffer((4,), "float64"), Y: T.Buffer(("n",), "float64")',
        """
        for i in range(n):
            Best = T.alloc_buffer((1,), "float64")
            Best[0] = -9.0
            for k in T.unroll(64):
                if A[k % 4] > Best[0]:
                    Best[0] = A[k % 4]
                    Y[i] = T.float64(k)
        """,
    )
    check(function, numbers(4, "float64"), numbers(20, "float64"))


def test_many_guards_in_a_deep_nest_compile():
    guards = " and ".join(f"(f + {c}) // {c + 2} < n - {c} + s" for c in range(3))
    guards += "".join(f" and f * {c} >= s - n and f * {c} < n * 3 + s" for c in range(1, 6))
    function = script(
        'Y: T.Buffer(("n",), "int32"), s: T.int32',
        f"""
        for a, b, c, d, e, g in T.grid(n, 2, 4, 4, 2, 3):
            f = a * 192 + b * 96 + c * 24 + d * 6 + e * 3 + g
            if {guards}:
                Y[f % n] += f
        """,
    )
    check(function, numbers(40, "int32"), 45, targets=["cpu"])


# For a longer search: TIRBRIDGE_LOWERING_SEEDS=5000 pytest -k random_programs
@pytest.mark.parametrize("seed", range(int(os.environ.get("TIRBRIDGE_LOWERING_SEEDS", "60"))))
@pytest.mark.sampled(2)
def test_random_programs_keep_their_meaning(seed):
    program = RandomProgram(seed)
    function = T.from_source(program.text())
    interpreter = tb.interpret(function)
    kernel = tb.compile(function, target=TARGETS[seed % len(TARGETS)])
    rng = np.random.default_rng(seed)
    for n, s in [(1, 0), (6, -3), (17, 5), (33, 2)]:
        shapes = [n, 4096, [program.SIDE] * 3]
        a, b, got = (rng.integers(-9, 10, shape).astype(program.dtype) for shape in shapes)
        expected = got.copy()
        interpreter(a, b, expected, s)
        kernel(a, b, got, s)
        np.testing.assert_array_equal(got, expected, f"n={n}, s={s} in\n{program.text()}")


@pytest.mark.parametrize("size", ["n", 50_000])
def test_heap_scratch_outlives_the_parallel_loop_that_uses_it(size):
    function = script(
        f'X: T.Buffer(({size!r},), "float32"), Y: T.Buffer(({size!r},), "float32")',
        f"""
        P = T.alloc_buffer({size}, "float32")
        Q = T.alloc_buffer({size}, "float32")
        for i in T.parallel(2):
            for j in range(i, {size}, 2):
                P[j] = X[j] + 1
                Q[j] = X[j] * 3
            for j in range(i, {size}, 2):
                Y[j] = P[j] - Q[j]
        """,
    )
    x = np.arange(50_000, dtype="float32")
    y = np.zeros_like(x)
    tb.compile(function)(x, y)
    np.testing.assert_array_equal(y, 1 - 2 * x)
