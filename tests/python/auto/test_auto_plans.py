"""The CPU's planner: hints, versions, constants, and what it says about its work."""

import random
import warnings

import numpy as np
import pytest

import tirbridge as tb
from nests import function, stage
from support.running import script
from support.seeds import each_seed
from tirbridge.auto.choices import Choices
from tirbridge.auto.hints import read_hints
from tirbridge.auto.rules import apply_rules

AVX512 = "cpu -mtriple=x86_64-linux-gnu -mcpu=cascadelake -num-cores=4"


def dense(m, n, k, x="float32", w="float32", y="float32", layout="NT"):
    a = "X[k, i]" if layout[0] == "T" else "X[i, k]"
    b = "W[j, k]" if layout[1] == "T" else "W[k, j]"
    shapes = (k, m) if layout[0] == "T" else (m, k), (n, k) if layout[1] == "T" else (k, n)
    sizes = [f"{each}" for each in (m, n, k)]
    return function(
        {"X": (shapes[0], x), "W": (shapes[1], w), "Y": ((m, n), y)},
        {"C": ((m, n), y)},
        stage(f"C[i, j] += T.{y}({a}) * T.{y}({b})", dict(zip("ij", sizes)), {"k": sizes[2]}),
        stage("Y[i, j] = T.max(C[i, j], -1)", dict(zip("ij", sizes))),
    )


def check_dense(kernel, m, n, k, x="float32", w="float32", y="float32", layout="NT", bind=False):
    rng = np.random.default_rng(m)

    def draw(shape, dtype):
        if "int" in dtype:
            return rng.integers(0, 256, shape).astype(dtype)
        return rng.standard_normal(shape).astype(dtype)

    a, b, result = draw((m, k), x), draw((k, n), w), np.full((m, n), 7, y)
    given = [each.T.copy() if letter == "T" else each for each, letter in zip((a, b), layout)]
    kernel.with_constants(W=given[1])(given[0], result) if bind else kernel(*given, result)
    expected = np.maximum(a.astype("float64") @ b.astype("float64"), -1)
    error = 2e-6 * k * np.abs(b.astype("float64")).max()
    np.testing.assert_allclose(result, expected, rtol=0, atol=error * ("float" in y))


def test_each_version_gives_the_result_on_both_sides_of_its_bound():
    sch = tb.auto_schedule(dense("m", 200, 192))
    bounds = [
        step["arguments"]["bounds"]
        for step in sch.trace.as_json()["steps"]
        if step["primitive"] == "version"
    ]
    assert len(bounds) == 1 and f"for m up to {bounds[0][0]}" in sch.explain()
    kernel = tb.compile(sch)
    for m in {0, 1, 2, 301, *bounds[0], *(each + 1 for each in bounds[0])}:
        check_dense(kernel, m, 200, 192)


@pytest.mark.parametrize("hint", [1, 100, (1, 3), (0, 0)])
@pytest.mark.sampled(2)
def test_a_hint_changes_no_result(hint):
    sch = tb.auto_schedule(dense("m", 40, 50), sizes={"m": hint})
    assert isinstance(hint, tuple) or "version" not in sch.explain()
    kernel = tb.compile(sch)
    for m in (0, 1, 5, 130):
        check_dense(kernel, m, 40, 50)


def test_a_hint_chooses_the_plan():
    few, many = (tb.auto_schedule(dense("m", 512, 512), AVX512, sizes={"m": m}) for m in (1, 900))
    assert "packed: W" in many.explain() and "packed" not in few.explain()


def test_a_constant_is_stored_in_tiles_and_never_copied():
    sch = tb.auto_schedule(dense("m", 100, 70), constants=["W"])
    assert "stored in tiles: W" in sch.explain() and "W_" not in sch.func.script()
    kernel = tb.compile(sch)
    for m in (1, 9, 77):
        check_dense(kernel, m, 100, 70, bind=True)


def test_a_table_that_is_also_looked_up_keeps_its_layout():
    program = function(
        {"N": ((30,), "int32"), "W": (96, 64), "E": (30, 64), "Y": (30, 96)},
        {},
        stage("E[i, k] = W[N[i], k]", {"i": 30, "k": 64}),
        stage("Y[i, j] += E[i, k] * W[j, k]", {"i": 30, "j": 96}, {"k": 64}),
    )
    assert "stored in tiles" not in tb.auto_schedule(program, AVX512, constants=["W"]).explain()


@pytest.mark.parametrize(
    "options, reason",
    [
        ({"sizes": {"n": 4}}, "no symbolic size is named 'n'; the program has `m`"),
        ({"sizes": {"m": (4, 2)}}, r"size `m` needs a number or \(least, most\)"),
        ({"sizes": {"m": 1.5}}, "size `m` needs a number"),
        ({"sizes": [4]}, "a dict by name"),
        ({"constants": "W"}, "a list of names"),
        ({"constants": ["V"]}, "no parameter is named 'V'"),
        ({"constants": ["Y"]}, "`Y` is written"),
    ],
)
def test_bad_hints(options, reason):
    with pytest.raises(tb.ScheduleError, match=reason):
        tb.auto_schedule(dense("m", 4, 4), **options)


def test_explain_names_the_rule_and_the_plan_of_each_stage():
    text = tb.auto_schedule(dense(96, 128, 64, "uint8", "int8", "int32"), AVX512).explain()
    for part in ("block `C`", "register tiling", "x86.avx512vnni.u8s8", "loops:", "with `C`"):
        assert part in text
    assert "No rule" in tb.Schedule(dense(4, 4, 4)).explain()


@pytest.mark.parametrize(
    "body, reason",
    [
        ("for i in range({n} - 1):\n    X[i + 1] += X[i]", "block `X` .* cannot vectorize"),
        (
            'for i in range({n} - 1):\n    with T.block("scan"):\n'
            "        vi = T.axis.spatial({n} - 1, i)\n        X[vi + 1] += X[vi]",
            r"block `scan` is left unscheduled: .*X\[1\]",
        ),
    ],
)
def test_a_large_nest_that_no_rule_takes_is_a_warning(body, reason):
    with pytest.warns(UserWarning, match=reason) as caught:
        sch = tb.auto_schedule(script("X: T.Buffer((1 << 20,))", body.format(n=1 << 20)))
    assert len(caught) == 1 and caught[0].filename == __file__ and "declined" in sch.explain()
    with warnings.catch_warnings(action="error"):
        tb.auto_schedule(script("X: T.Buffer((64,))", body.format(n=64)))


TYPES = [
    ("float32",) * 3,
    ("float32",) * 3,
    ("float64",) * 3,
    ("float16", "float16", "float32"),
    ("uint8", "int8", "int32"),
    ("int8", "int8", "int32"),
    ("float32", "int8", "float32"),
]


@each_seed(3, 300)
def test_any_plan_gives_the_product(seed):
    """No plan that a search is offered may be refused either."""
    rng = random.Random(seed)
    sizes = [rng.choice([1, 3, 17, 48, 100, 260]) for _ in range(3)]
    x, w, y = rng.choice(TYPES)
    kind = {"x": x, "w": w, "y": y, "layout": rng.choice(["NN", "NT", "TN", "TT"])}
    program = dense(*(name if rng.random() < 0.25 else n for name, n in zip("mnp", sizes)), **kind)
    bind = rng.random() < 0.4
    hints = read_hints(program, None, ["W"] * bind)
    choices = Choices(lambda name, options: rng.randrange(len(options)))
    sch = apply_rules(program, tb.Target(), choices, hints)
    assert "a plan declined" not in sch.explain(), sch.explain()
    check_dense(tb.compile(sch), *sizes, **kind, bind=bind)


def test_every_version_reads_a_padded_constant_in_place():
    kind = {"x": "bfloat16", "w": "bfloat16"}
    target = AVX512.replace("cascadelake", "znver4")
    text = tb.auto_schedule(dense("m", 45, 131, **kind), target, constants=["W"]).explain()
    assert "stored in tiles: W" in text and "pack W" not in text


def test_few_rows_of_signed_bytes_do_not_sum_the_weights():
    program = dense("m", 64, 64, "int8", "int8", "int32")
    assert "W_sum" not in tb.auto_schedule(program, AVX512, constants=["W"]).explain()


def test_a_mask_that_is_the_same_for_all_threads_compiles():
    """LLVM aborted if the threads were passed one."""
    inside, points = "1 <= h <= 112 and 1 <= w <= 112", {"c": 8, "h": 56, "w": 56}
    program = function(
        {"X": (8, 112, 112), "W": (8, 3, 3), "Y": (8, 56, 56)},
        {"P": (8, 113, 113)},
        stage(
            f"P[c, h, w] = T.if_then_else({inside}, X[c, h - 1, w - 1], 0.0)",
            {"c": 8, "h": 113, "w": 113},
        ),
        stage("Y[c, h, w] += P[c, 2 * h + r, 2 * w + s] * W[c, r, s]", points, {"r": 3, "s": 3}),
    )
    code = tb.compile(tb.auto_schedule(program, AVX512), AVX512).source("llvm")
    assert not any("x i1>" in line for line in code.splitlines() if line.startswith("define"))


def test_threads_share_a_sum_of_symbolic_length():
    total = function({"X": ("n",), "Y": (1,)}, {}, stage("Y[u] += X[i]", {"u": 1}, {"i": "n"}))
    sch = tb.auto_schedule(total, "cpu -num-cores=2")
    assert "partial sums" in sch.explain() and "T.parallel" in sch.func.script()
    kernel = tb.compile(sch)
    for n in (0, 1, 700, 32768, 100_001):
        x = np.random.default_rng(n).random(n, "float32")
        kernel(x, y := np.ones(1, "float32"))
        np.testing.assert_allclose(y, x.sum(dtype="float64"), rtol=1e-5)


def test_a_product_with_no_init_and_a_symbolic_depth():
    """Its sums may be empty, so the copies of a ragged output do not shrink to a tile."""
    program = script(
        'X: T.Buffer((500, "k"), "uint8"), W: T.Buffer(("k", 30), "int8"), '
        'Y: T.Buffer((500, 30), "int32")',
        """
        for i, j, r in T.grid(500, 30, k):
            with T.block("Y"):
                vi, vj, vr = T.axis.remap("SSR", [i, j, r])
                Y[vi, vj] += T.int32(X[vi, vr]) * T.int32(W[vr, vj])
        """,
    )
    sch = tb.auto_schedule(program, sizes={"k": 256})
    assert "T.unroll(500)" not in sch.func.script()
    kernel, rng = tb.compile(sch), np.random.default_rng(0)
    for k in (0, 9):
        x, w = rng.integers(0, 256, (500, k), "uint8"), rng.integers(-128, 128, (k, 30), "int8")
        kernel(x, w, y := np.ones((500, 30), "int32"))
        np.testing.assert_array_equal(y, 1 + x.astype("int32") @ w)
