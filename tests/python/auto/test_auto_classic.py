"""The rules on classic loops, against the same loops in C."""

import re
import warnings
from itertools import pairwise

import numpy as np
import pytest

import tirbridge as tb
from support.image_pipelines import PIPELINES
from support.plain_programs import PlainProgram
from support.polybench import POLYBENCH
from support.running import script
from tirbridge.analysis.thread_bindings import find_kernels

PROGRAMS = POLYBENCH | PIPELINES
STENCILS = {
    "fdtd-2d": (19, 310),
    "heat-3d": (17, 53),
    "jacobi-2d": (35, 410),
    "seidel-2d": (17, 590),
}
# What each must get, at sizes that are small but pass the rules' thresholds.
PLANS = {
    **dict.fromkeys(
        ["syrk", "syr2k", "covariance", "correlation", "doitgen", "2mm"], "register tile"
    ),
    **dict.fromkeys(["lu", "ludcmp", "cholesky", "trmm", "symm"], "blocking: "),
    **dict.fromkeys(["fdtd-2d", "heat-3d", "jacobi-2d"], "time tiling: "),
    "adi": "run in turns",
    "deriche": "run in lanes",
    "jacobi-1d": "LLVM vectorizes it",
    **dict.fromkeys(["blur", "harris", "unsharp mask", "opening"], "a window slides"),
    "seidel-2d": "run in a wavefront",
    "floyd-warshall": "on both sides of k",
    "nussinov": "k runs outermost",
    "trisolv": "instruction: vector, on \\d+ of j",
}


def shrink(name, first=171, step=-4):
    program = PROGRAMS[name]
    sizes = {key: first + step * at for at, key in enumerate(program.sizes)}
    if name in PIPELINES:
        sizes = {"h": 712, "w": 1544} if first > 100 else {"h": 24, "w": 16}
    elif name in STENCILS and first > 100:
        sizes = dict.fromkeys(sizes, STENCILS[name][1]) | {"steps": STENCILS[name][0]}
    elif "steps" in sizes:
        sizes["steps"] = 3
    return program.resized(**sizes)


def schedule(program, target):
    with warnings.catch_warnings(action="ignore"):
        return tb.auto_schedule(program.function(), target)


@pytest.mark.sampled(12)
@pytest.mark.parametrize("name", PROGRAMS)
def test_each_gets_its_plan(name):
    program = shrink(name)
    sch = schedule(program, "cpu -num-cores=1")
    assert re.search(PLANS.get(name, "vector"), sch.explain()), sch.explain()
    program.check(tb.compile(sch))
    again = tb.Schedule(program.function())
    tb.Trace.from_json(sch.trace.as_json()).apply_to_schedule(again)
    assert tb.structural_equal(again.func, sch.func)


@pytest.mark.sampled(5)
@pytest.mark.parametrize("name", PROGRAMS)
def test_with_threads(name):
    program = shrink(name)
    sch = schedule(program, "cpu -num-cores=2")
    if name in ("jacobi-2d", "seidel-2d"):
        assert "in parallel wavefronts" in sch.explain()
    if name == "equalization":
        assert "each update a copy" in sch.explain()
    program.check(tb.compile(sch))


@pytest.mark.sampled(4)
@pytest.mark.parametrize("name", [name for name in PROGRAMS if name != "bilateral grid"])
def test_with_symbolic_sizes(name):
    program = PROGRAMS[name]
    symbols = [key for key in program.sizes if key != "steps" or name == "fdtd-2d"]
    kernel = tb.compile(schedule(shrink(name, 9, 0).resized(*symbols), "cpu"))
    for first, step in (3, 0), (20, -3), (139, -4):
        other = shrink(name, first, step)
        (
            other if "steps" in symbols or "steps" not in other.sizes else other.resized(steps=3)
        ).check(kernel)


@pytest.mark.sampled(4)
@pytest.mark.parametrize("name", PROGRAMS)
def test_on_a_gpu(name):
    program = shrink(name, 14, -1)
    sch = schedule(program, "gpusim")
    with warnings.catch_warnings(action="ignore"):
        program.check(tb.compile(sch, "gpusim"))
    assert find_kernels(sch.func.operation) or name in ("seidel-2d", "floyd-warshall", "nussinov")


def test_a_gpu_runs_wavefronts_where_no_loop_is_independent():
    program = POLYBENCH["seidel-2d"].resized(steps=6, n=16)
    sch = schedule(program, "gpusim")
    assert "wavefronts of 3" in sch.explain() and find_kernels(sch.func.operation)
    program.check(tb.compile(sch, "gpusim"))


def test_a_blur_with_clamped_edges_has_an_interior_without_clamps():
    body = """
    for y in range(h):
        for x in range(w):
            total = real(0.0)
            for i in range(-1, 2):
                for j in range(-1, 2):
                    total += X[min(max(y + i, 0), h - 1), min(max(x + j, 0), w - 1)]
            Y[y, x] = total / 9.0"""
    program = PlainProgram({"h": 37, "w": 91}, "X: h w; Y: h w", body, real="float32")
    sch = schedule(program, "cpu")
    assert "with borders of 1 and 1 apart" in sch.explain()
    program.check(tb.compile(sch))


def test_a_table_of_edit_distances_runs_in_a_wavefront():
    body = """
    for i in range(1, m):
        for j in range(1, n):
            cost = int32(0) if int32(a[i]) // 64 == int32(b[j]) // 64 else int32(1)
            D[i, j] = min(min(D[i - 1, j], D[i, j - 1]) + 1, D[i - 1, j - 1] + cost)"""
    program = PlainProgram({"m": 45, "n": 70}, "a: m uint8; b: n uint8; D: m n int32", body)
    sch = schedule(program, "cpu")
    assert "run in a wavefront" in sch.explain()
    program.check(tb.compile(sch))


@pytest.mark.parametrize("columns", ["", ", j"])
def test_sparse_rows_are_shared_among_threads(columns):
    width, loop = ("48,", "for j in range(48):") if columns else ("", "if True:")
    function = script(
        'starts: T.Buffer(("m + 1",), "int32"), at: T.Buffer(("z",), "int32"), '
        f'V: T.Buffer(("z",)), X: T.Buffer((70, {width})), Y: T.Buffer(("m", {width}))',
        f"""
        for i in range(m):
            {loop}
                Y[i{columns}] = 0.0
                for k in range(starts[i], starts[i + 1]):
                    Y[i{columns}] += V[k] * X[at[k]{columns}]
        """,
    )
    sch = tb.auto_schedule(function, "cpu -num-cores=2")
    assert "T.parallel" in sch.func.script()
    rng = np.random.default_rng(0)
    dense = rng.normal(size=(300, 70)) * (rng.random((300, 70)) < rng.random((300, 1)) - 0.2)
    rows, at = dense.nonzero()
    starts, x = (
        np.searchsorted(rows, np.arange(301)),
        rng.normal(size=(70, 48)[: 1 + bool(columns)]),
    )
    y = np.full((dense @ x).shape, np.nan, "f4")
    tb.compile(sch)(
        starts.astype("i4"), at.astype("i4"), dense[rows, at].astype("f4"), x.astype("f4"), y
    )
    np.testing.assert_allclose(y, dense @ x, 1e-4, 1e-4)


ROWS = "for i in range(m):\n    for j in range(1, n):\n        "
OTHERS = {
    "a sum of integers": (ROWS + "N[i, j] += N[i, j - 1]", "^(?!.*in turns)"),
    "a filter": (ROWS + "X[i, j] += 0.3 * X[i, j - 1]", "run in turns"),
    "a search": (
        ROWS + "if X[i, j] > 0.9:\n            N[i, 0] = j\n            break",
        "^(?!.*(in turns|in lanes|register tile))",
    ),
    "a ring": (
        "for i in range(m):\n for j in range(n):\n  Y[i, j] = X[i, (j + 1) % n] + X[i, j]",
        "with borders of 0 and 1",
    ),
    "colours": (
        "for i in range(m):\n for j in range(n):\n  for c in range(3):\n"
        "   Q[i, j, c] = P[i, max(j - 1, 0), c] + P[i, min(j + 1, n - 1), c]",
        "vectors along j and c, with borders",
    ),
}


@pytest.mark.parametrize("name", OTHERS)
def test_a_plan_is_taken_only_where_it_pays(name):
    body, plan = OTHERS[name]
    buffers = "X: m n; Y: m n; N: m n int32; P: m n 3; Q: m n 3"
    program = PlainProgram({"m": 70, "n": 90}, buffers, "\n" + body, real="float32")
    sch = schedule(program, "cpu -num-cores=2")
    assert re.search(plan, sch.explain(), re.S), sch.explain()
    program.check(tb.compile(sch))


def test_a_long_chain_of_stencils_slides():
    names = ["X", *(f"P{at}" for at in range(11)), "Y"]
    head = "\nfor y in range(h):\n for x in range(w):\n  "
    body = "".join(
        f"{head}{new}[y, x] = 0.5 * ({old}[max(y - 1, 0), x] + {old}[min(y + 1, h - 1), x])"
        for old, new in pairwise(names)
    )
    scratch = "; ".join(f"{name}: h w" for name in names[1:-1])
    program = PlainProgram({"h": 300, "w": 500}, "X: h w; Y: h w", body, scratch)
    sch = schedule(program, "cpu -num-cores=1")
    assert "a window slides" in sch.explain()
    program.check(tb.compile(sch))


def test_the_transpose_of_a_product_with_a_symbolic_batch_gets_squares_and_threads():
    body = """
    for i in range(m):
        for j in range(40):
            for k in range(9):
                Y[i, j] += X[i, k] * W[k, j]
    for i in range(m):
        for j in range(40):
            Z[j, i] = Y[i, j] / 3.0"""
    program = PlainProgram({"m": 37}, "X: m 9; W: 9 40; Y: m 40; Z: 40 m", body, symbolic=("m",))
    sch = schedule(program, "cpu -num-cores=2")
    assert "transposed in squares, vectors along i, outer loops parallel" in sch.explain()
    program.check(tb.compile(sch))
