"""Softmax, norms and transposes on a GPU: their results in the simulator, and their PTX."""

import random
import re
from collections import Counter, defaultdict

import numpy as np
import pytest

import tirbridge as tb
from nests import Size, function, stage
from support.assembling import assemble
from support.memory_bound import WITH_NUMPY, layer_norm, rms_norm, softmax, transpose
from support.seeds import each_seed
from tirbridge.auto.choices import Choices
from tirbridge.auto.rules import apply_rules
from tirbridge.simulate.gpu import accesses

# A warning would mean that a thread reads what another keeps in its registers.
pytestmark = pytest.mark.filterwarnings("error:.* (is made (shared|global)|single GPU thread)")

HOPPER = "cuda -arch=sm_90a"
M, N = Size("m", 1), Size("n", 1)


def name_of(each):
    return getattr(each, "__name__", None)


def check(make, kernel, m, n, dtype):
    rng = np.random.default_rng([m, n])
    shapes = [(m, n), *[(n,)] * {layer_norm: 2, rms_norm: 1}.get(make, 0)]
    inputs = [(rng.standard_normal(shape) * 3 + 1).astype(dtype) for shape in shapes]
    expected = WITH_NUMPY[make](*(each.astype("float64") for each in inputs))
    kernel(*inputs, actual := np.full(expected.shape, 77, dtype))
    error = 0 if make is transpose else {"float16": 1e-3, "float32": 1e-5}[dtype]
    # A norm subtracts, so its small results are only as exact as its large ones.
    floor = 1e-7 if make is softmax else error
    np.testing.assert_allclose(actual, expected, rtol=error, atol=floor)


def simulate(program, **hints):
    return tb.compile(tb.auto_schedule(program, "gpusim", **hints), "gpusim")


def compile_for_hopper(program, fast_math=False, **hints):
    return tb.compile(tb.auto_schedule(program, HOPPER, **hints), HOPPER, fast_math=fast_math)


def instructions(kernel):
    """Those of the first kernel, which runs if the arrays are aligned."""
    names = re.findall(
        r"^\s+(?:@\S+ )?([a-z][\w.]+)\s", kernel.source("ptx").split(".entry")[1], re.M
    )
    return Counter(name.replace(".nc", "") for name in names)


def starting(counts, *prefixes):
    return {name: count for name, count in counts.items() if name.startswith(prefixes)}


def assert_no_spills(kernel, folder):
    report = assemble(kernel, folder)
    assert set(re.findall(r"(\d+) bytes (?:stack frame|spill)", report)) == {"0"}, report


@pytest.mark.sampled(3)
@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("make", [softmax, layer_norm, rms_norm], ids=name_of)
@pytest.mark.parametrize(("m", "n"), [(19, 16), (5, 72), (1, 1000), (3, 1001), (2, 5120)])
def test_rows_agree_with_numpy(make, m, n, dtype):
    sch = tb.auto_schedule(make(m, n, dtype), "gpusim")
    assert "in the registers" in sch.explain()
    check(make, tb.compile(sch, "gpusim"), m, n, dtype)


@pytest.mark.sampled(2)
@pytest.mark.parametrize(("make", "dtype"), [(softmax, "float32"), (layer_norm, "float16")])
def test_each_version_of_a_symbolic_length(make, dtype):
    kernel = simulate(make(M, N, dtype))
    for m, n in (9, 1), (3, 512), (2, 513), (1, 2048), (2, 2056), (1, 8192), (1, 8193):
        check(make, kernel, m, n, dtype)


@pytest.mark.parametrize(
    ("hint", "bounds"),
    [(768, [768]), ((1, 2001), [512, 2016]), ((5000, 10**6), [8192]), (10**5, [])],
)
def test_versions_follow_the_hints(hint, bounds):
    sch = tb.auto_schedule(rms_norm(M, N), "gpusim", sizes={"n": hint})
    assert list(map(int, re.findall(r"for n up to (\d+)", sch.explain()))) == bounds
    kernel = tb.compile(sch, "gpusim")
    for n in 20, 2020:
        check(rms_norm, kernel, 2, n, "float32")


@each_seed(3, 60)
def test_a_search_can_take_any_choice(seed):
    rng = random.Random(seed)
    make, dtype = rng.choice(list(WITH_NUMPY)), rng.choice(["float32", "float16"])
    m, n = (rng.randrange(2, most) * rng.choice([1, 2, 8]) for most in (12, 150))
    sizes = [rng.choice(pair) for pair in ((m, m, M), (n, n, N))]
    choices = Choices(lambda name, options: rng.randrange(len(options)))
    sch = apply_rules(make(*sizes, dtype), tb.Target("gpusim"), choices)
    check(make, tb.compile(sch, "gpusim"), m, n, dtype)


@pytest.mark.sampled(3)
@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("n", [128, 1000, 4096, 32768, N])
@pytest.mark.parametrize("make", [softmax, layer_norm, rms_norm], ids=name_of)
def test_a_row_is_read_once_and_stays_in_registers(make, n, dtype, tmp_path):
    kernel = compile_for_hopper(make(4096, n, dtype))
    counts = instructions(kernel)
    stores = counts["st.global.v4.b32"]
    arrays = {softmax: 1, rms_norm: 2, layer_norm: 3}[make]
    assert starting(counts, "ld.global", "st.global", "ld.local", "st.local") == {
        "ld.global.v4.b32": arrays * stores,
        "st.global.v4.b32": stores,
    }
    # Only the result of each warp passes through shared memory, for each of two reductions.
    assert sum(starting(counts, "st.shared").values()) <= 2
    assert_no_spills(kernel, tmp_path)


@pytest.mark.parametrize(("m", "dtype"), [(4096, "float32"), (1, "float16")])
def test_fast_softmax_has_one_power_for_each_element_and_one_reciprocal(m, dtype):
    counts = instructions(compile_for_hopper(softmax(m, 4096, dtype), fast_math=True))
    elements = counts["st.global.v4.b32"] * 16 // np.dtype(dtype).itemsize
    assert starting(counts, "ex2", "rcp", "div") == {
        "ex2.approx.ftz.f32": elements,
        "rcp.approx.f32": 1,
    }


def test_a_fast_norm_has_no_exact_division_or_root():
    counts = instructions(compile_for_hopper(layer_norm(4096, 4096), fast_math=True))
    assert starting(counts, "div", "rcp", "sqrt", "rsqrt") == {"rsqrt.approx.f32": 1}


def test_a_row_that_is_too_long_for_registers_takes_no_scratch():
    sch = tb.auto_schedule(softmax(200, 40000), HOPPER)
    counts = instructions(tb.compile(sch, HOPPER))
    assert "E[" not in sch.func.script()
    assert set(starting(counts, "ld.global", "st.global")) == {
        "ld.global.v4.b32",
        "st.global.v4.b32",
    }


def test_a_power_whose_readers_are_in_two_kernels_is_computed_in_both():
    row, across = {"i": 3}, {"j": 64}
    program = function(
        {"X": (3, 64), "Z": (3,), "Y": (3, 64)},
        {"E": (3, 64)},
        stage("E[i, j] = T.exp(X[i, j])", row | across),
        stage("Z[i] += E[i, j]", row, across),
        stage("Y[i, j] = E[i, j] / Z[i]", row | across),
    )
    sch = tb.auto_schedule(program, "gpusim")
    assert "E[" not in sch.func.script()
    x = np.random.default_rng(0).standard_normal((3, 64), "float32")
    tb.compile(sch, "gpusim")(x, np.empty(3, "float32"), y := np.empty_like(x))
    np.testing.assert_allclose(y, WITH_NUMPY[softmax](x), rtol=1e-5)


def test_a_row_that_is_read_backwards_is_not_kept_in_registers():
    row, across = {"i": 3}, {"j": 96}
    program = function(
        {"X": (3, 96), "Y": (3, 96)},
        {"E": (3, 96), "Z": (3,)},
        stage("E[i, j] = T.exp(T.exp(T.sin(T.cos(X[i, j]))))", row | across),
        stage("Z[i] += E[i, j]", row, across),
        stage("Y[i, j] = E[i, 95 - j] / Z[i]", row | across),
    )
    x = np.random.default_rng(0).standard_normal((3, 96), "float32")
    simulate(program)(x, y := np.empty_like(x))
    np.testing.assert_allclose(
        y, WITH_NUMPY[softmax](np.exp(np.sin(np.cos(x))))[:, ::-1], rtol=1e-5
    )


@pytest.fixture
def conflicts(monkeypatch):
    """For each access to shared memory, the most words of one bank that a transaction needs."""
    found, locate = [], accesses._locate

    def record(op, verb, view, operands, threads):
        elements = locate(op, verb, view, operands, threads)
        if "workgroup" in str([each.type for each in op.operands]):
            value = op.operands[0] if verb == "write" else op.result
            size = view.data.dtype.itemsize * np.prod(getattr(value.type, "shape", 1))
            # A transaction serves 128 bytes, or a whole warp.
            firsts = threads.lanes - threads.numbers % (128 // max(size, 4))
            banks = defaultdict(set)
            for first, word in np.broadcast(firsts, elements * view.data.dtype.itemsize // 4):
                banks[first, word % 32].add(word)
            found.append(max(map(len, banks.values())))
        return elements

    monkeypatch.setattr(accesses, "_locate", record)
    return found


@pytest.mark.sampled(2)
@pytest.mark.parametrize("dtype", ["float32", "float16", "int8", "float64"])
@pytest.mark.parametrize(("m", "n"), [(128, 128), (136, 200), (130, 132), (129, 136), (136, 129)])
def test_transposes_have_no_bank_conflicts(m, n, dtype, conflicts):
    check(transpose, simulate(transpose(m, n, dtype)), m, n, dtype)
    assert set(conflicts) == {1}


def test_bank_conflicts_are_seen(conflicts, monkeypatch):
    monkeypatch.setattr(tb.Schedule, "storage_align", lambda *_: None)
    check(transpose, simulate(transpose(64, 64)), 64, 64, "float32")
    assert set(conflicts) == {1, 8}


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_symbolic_transpose(dtype):
    kernel = simulate(transpose(M, N, dtype))
    for m, n in (1, 1), (72, 136), (67, 8), (8, 69):
        check(transpose, kernel, m, n, dtype)


@pytest.mark.sampled(2)
@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize(("m", "n"), [(4096, 4096), (1000, 3000), (M, N)])
def test_transposes_move_16_bytes_at_a_time(m, n, dtype, tmp_path):
    kernel = compile_for_hopper(transpose(m, n, dtype))
    found = starting(instructions(kernel), "ld.global", "st.global", "ld.shared", "st.shared")
    assert set(found) == {f"{a}.{b}.v4.b32" for a in ("ld", "st") for b in ("global", "shared")}
    assert_no_spills(kernel, tmp_path)


def test_a_long_sum_has_parts_for_the_multiprocessors_of_its_chip():
    body = stage("Y[i] += X[i, j]", {"i": 2}, {"j": 1 << 22})
    program = function({"X": (2, 1 << 22), "Y": (2,)}, {}, body)
    plans = (tb.auto_schedule(program, f"cuda -arch=sm_{arch}").explain() for arch in (87, 80, 90))
    assert [re.search(r"up to (\d+) parts", each)[1] for each in plans] == ["32", "256", "512"]


def test_a_sum_that_keeps_its_dimension_reads_the_row_once():
    program = function(
        dict.fromkeys("XY", (3, 256)),
        {"S": (3, 1)},
        stage("S[i, u] += X[i, j] * X[i, j]", {"i": 3, "u": 1}, {"j": 256}),
        stage("Y[i, j] = X[i, j] / S[i, 0]", {"i": 3, "j": 256}),
    )
    assert starting(instructions(compile_for_hopper(program)), "ld.global") == {
        "ld.global.v4.b32": 1
    }
    x = np.random.default_rng(0).standard_normal((3, 256), "float32")
    simulate(program)(x, y := np.empty_like(x))
    np.testing.assert_allclose(y, x / (x * x).sum(1, keepdims=True), rtol=1e-5)


@pytest.mark.parametrize("rows", [75, 76])
def test_a_slice_is_transposed_in_shared_memory(rows):
    body = stage("Y[i, j] = X[j + 1, i + 4]", {"i": 40, "j": 72})
    sch = tb.auto_schedule(function({"X": (rows, 44), "Y": (40, 72)}, {}, body), "gpusim")
    assert "transpose: tiles" in sch.explain()
    x = np.random.default_rng(0).standard_normal((rows, 44), "float32")
    tb.compile(sch, "gpusim")(x, y := np.empty((40, 72), "float32"))
    np.testing.assert_array_equal(y, x[1:73, 4:].T)
