"""The primitives for classic loops, against the same loops in C."""

from contextlib import contextmanager

import numpy as np
import pytest

import tirbridge as tb
from support.plain_programs import PlainProgram
from support.polybench import POLYBENCH
from support.running import assert_round_trips, script
from support.scheduling import assert_replays_as_transform, block_names, extents, refused

CLAMPED = PlainProgram(
    {"n": 19},
    "X: n; Y: n",
    """
    for x in range(n):
        Y[x] = X[max(x - 1, 0)] + X[min(x + 2, n - 1)] * (0.5 if x > 0 else 0.25)""",
)
WAVE = PlainProgram(
    {"m": 11, "n": 14},
    "A: m n",
    """
    for i in range(1, m):
        for j in range(1, n - 1):
            A[i, j] = 0.4 * A[i - 1, j + 1] + 0.3 * A[i, j - 1]""",
)
TRIANGLE = PlainProgram(
    {"n": 13},
    "A: n n; x: n",
    """
    for i in range(n):
        for j in range(i + 1):
            A[i, j] += x[i] * x[j]""",
)
STAGES = PlainProgram(
    {"h": 12, "w": 9},
    "X: h+2 w; Y: h w",
    """
    for y in range(h + 2):
        for x in range(w):
            P[y, x] = X[y, x] / 3.0
    for y in range(h):
        for x in range(w):
            Y[y, x] = P[y, x] + 0.3 * P[y + 1, x] + P[y + 2, x]""",
    "P: h+2 w",
)
JACOBI = POLYBENCH["jacobi-1d"].resized(steps=7, n=40)


@contextmanager
def steps_on(program, sizes=()):
    """With `sizes`, they are all symbolic, and take each of those values."""
    function = (program.resized(*program.sizes) if sizes else program).function()
    yield (sch := tb.Schedule(function))
    assert_round_trips(sch.func)
    again = tb.Schedule(function)
    tb.Trace.from_json(sch.trace.as_json()).apply_to_schedule(again)
    assert tb.structural_equal(again.func, sch.func)
    assert_replays_as_transform(function, sch)
    kernel = tb.compile(sch)
    for size in (None, *sizes):
        program.resized(**dict.fromkeys(program.sizes if size else (), size)).check(kernel)


@pytest.mark.parametrize("sizes", [(), (1, 2, 3, 4)])
def test_the_interior_of_a_partition_has_no_clamp(sizes):
    with steps_on(CLAMPED, sizes) as sch:
        _, interior, _ = sch.loop_partition(*sch.get_loops("Y"), [1, None, 2])
        sch.vectorize(interior)
    assert "Y[vx] = X[vx - 1] + X[vx + 2] * " in sch.func.script()
    assert block_names(sch) == ["Y_0", "Y", "Y_2"]


def test_a_partition_ends_with_the_rest():
    with steps_on(CLAMPED) as sch:
        parts = sch.loop_partition(*sch.get_loops("Y"), [2, 5])
        assert [sch.get(each).extent for each in parts] == [2, 5, 12]


def test_a_partition_at_an_outer_loop_frees_both_sides():
    with steps_on(POLYBENCH["floyd-warshall"].resized(n=21)) as sch:
        *_, j = sch.get_loops("path")
        with refused(sch, r"j=\d+ reads path\[.*which iteration j=\d+ writes"):
            sch.vectorize(j)
        for part in sch.loop_partition(j, ["k", 1, None])[::2]:
            sch.vectorize(part)


@pytest.mark.parametrize(
    ("factors", "cause"),
    [
        ([10, 10], "20 iterations, but it has 19"),
        ([None, 1, None], "at most one"),
        ([-1], "from 0 up"),
        (["q"], "an outer loop's name"),
        (3, "must be a list"),
    ],
)
def test_bad_factors_of_a_partition(factors, cause):
    sch = tb.Schedule(CLAMPED.function())
    with refused(sch, cause):
        sch.loop_partition(*sch.get_loops("Y"), factors)


@pytest.mark.parametrize("sizes", [(), (1, 3, 6)])
def test_a_skew_gives_a_wavefront(sizes):
    with steps_on(WAVE, sizes) as sch:
        i, j = sch.get_loops("A")
        with refused(sch, r"iteration i=2, j=1 reads A\[1, 2\], which iteration i=1, j=2 writes"):
            sch.reorder(j, i)
        sch.skew(j, i, 2)
        sch.reorder(j, i)
        sch.parallel(i)


@pytest.mark.parametrize("sizes", [(), (1, 3, 6)])
def test_a_unimodular_map(sizes):
    with steps_on(WAVE, sizes) as sch:
        loops = sch.get_loops("A")
        with refused(sch, "reads A.*which iteration.*writes"):
            sch.transform_loops(loops, lambda i, j: (i, -j))
        with refused(sch, "not unimodular"):
            sch.transform_loops(loops, lambda i, j: (2 * i, j))
        with refused(sch, "sums of multiples"):
            sch.transform_loops(loops, lambda i, j: (i // 2, j))
        sch.vectorize(sch.transform_loops(loops, lambda i, j: (2 * i + j, i))[1])


def test_tiles_need_a_skew_where_a_dependence_points_back():
    with steps_on(WAVE) as sch:
        i, j = sch.get_loops("A")
        with refused(sch, "reads A.*which iteration.*writes"):
            sch.tile([i, j], [4, 4])
        with refused(sch, "a size must be an integer from 1"):
            sch.tile([i, j], [4, 0])
        with refused(sch, "not directly inside"):
            sch.tile([j, i], [4, 4])
        sch.skew(j, i)
        assert len(sch.tile([i, j], [4, 4])) == 4


@pytest.mark.parametrize("sizes", [(), (1, 4, 5)])
def test_tiles_of_a_triangle_leave_out_the_empty_ones(sizes):
    with steps_on(TRIANGLE, sizes) as sch:
        rows, columns, _, lanes = sch.tile(sch.get_loops("A"), [4, 4])
        assert sch.get(columns).extent == "i_0 + 1"
        sch.parallel(rows)
        sch.vectorize(lanes)


@pytest.mark.parametrize("sizes", [(), (1, 2)])
def test_interchange_of_a_triangle(sizes):
    with steps_on(TRIANGLE, sizes) as sch:
        i, j = sch.get_loops("A")
        sch.reorder(j, i)
        assert sch.get(i).min == "j" and "T.where" not in sch.func.script()


def test_a_triangle_becomes_a_square_with_a_predicate():
    with steps_on(TRIANGLE) as sch:
        i, j = sch.get_loops("A")
        with refused(sch, "not inside"):
            sch.rectangularize(i, j)
        sch.rectangularize(j, i)
        assert extents(sch, "A") == [13, 13]
        sch.parallel(sch.fuse(i, j))


def test_tiles_in_time():
    with steps_on(JACOBI) as sch:
        t, _ = sch.get_loops("B")
        with refused(sch, r"iteration .*t=\d.* reads [AB]\[\d+\], which iteration .* writes"):
            sch.reschedule(t, "{ B[t, i] -> [t // 4, i // 8]; A[t, i] -> [t // 4, i // 8] }")
        times = "{ B[t, i] -> [t // 4, (i + 2t) // 8]; A[t, i] -> [t // 4, (i + 2t + 1) // 8] }"
        sch.reschedule(t, times)
        assert len(sch.get_loops("B")) == 4


@pytest.mark.parametrize(
    ("times", "cause"),
    [
        ("{ B[t, i] -> [t] }", "instances of `A` have no time"),
        ("{ B[t] -> [t]; A[t, i] -> [t] }", r"`B` with 1 loops .* each of B\[t, i\], A\[t, i\]"),
        ("{ B[t, i] -> [x] : x > t; A[t, i] -> [t] }", "several times"),
        ("{ B[t, i] -> [t * i] }", "isl cannot read"),
        ("[q] -> { B[t, i] -> [q]; A[t, i] -> [q] }", "`q` is not one of its sizes"),
        ("{ B[t, i] -> [" + "(" * 5000, "nests brackets"),
        ("{ B[t, i] -> [4611686018427387904t] }", "more than 10 digits"),
        (None, "must be text"),
    ],
    ids=range(8),
)
def test_bad_times(times, cause):
    sch = tb.Schedule(JACOBI.function())
    with refused(sch, cause):
        sch.reschedule(sch.get_loops("B")[0], times)


def test_fission_expands_a_variable_and_keeps_a_cycle_together():
    body = """
    for i in range(1, n):
        s = X[i] * 0.3
        for k in range(3):
            s += A[i - 1] / 7.0
        A[i] = s - X[i]
        for k in range(2):
            Y[i] += s / 3.0"""
    with steps_on(PlainProgram({"n": 17}, "X: n; A: n; Y: n", body), (1, 2)) as sch:
        i, _ = sch.get_loops("Y")
        with refused(sch, r"iteration i=2.* reads A\[1\], which iteration i=1 .*writes"):
            sch.fission(i)
        *cycle, last = sch.get_child_blocks(i)
        with refused(sch, "exactly one group"):
            sch.fission(i, [cycle[1:], [last]])
        sch.parallel(sch.fission(i, [cycle, [last]])[1])


def test_only_private_scratch_is_expanded():
    body = """
    for i in range(n):
        t[0] = X[i] * 0.3
        X[i] = t[0] + t[0] * X[i]"""
    with steps_on(PlainProgram({"n": 9}, "X: n", body, "t: 1")) as sch:
        (i,) = sch.get_loops("t")
        with refused(sch, "not scratch"):
            sch.expand_scratch("X", "X", i)
        sch.expand_scratch("t", "t", i)
    assert "T.alloc_buffer((9, 1)" in sch.func.script()


@pytest.mark.parametrize("sizes", [(), (1, 2)])
def test_a_shift_lets_a_stencil_merge_with_its_producer(sizes):
    with steps_on(STAGES, sizes) as sch:
        rows = [sch.get_loops(name)[0] for name in ("P", "Y")]
        with refused(sch, r"iteration .*y=0.* reads P\[2, \d\], which iteration .*y=2.* writes"):
            sch.merge(*rows, shifts=[0, 1])
        with refused(sch, "an integer for each loop"):
            sch.merge(*rows, shifts=[2])
        sch.merge(*rows, shifts=[0, 2])
        sch.rolling_buffer("P", 0)
    assert "P = T.alloc_buffer((3, " in sch.func.script()


@pytest.mark.parametrize("sizes", [(), (1, 5)])
@pytest.mark.parametrize(("rows", "window"), [(1, 3), (4, 6)])
def test_a_rolling_buffer_keeps_a_window(rows, window, sizes):
    with steps_on(STAGES, sizes) as sch:
        outer, _ = sch.split(sch.get_loops("Y")[0], [None, rows])
        with refused(sch, "no loop around it and its readers"):
            sch.rolling_buffer("P", 0)
        sch.compute_at("P", outer)
        sch.rolling_buffer("P", 0)
        with refused(sch, r"iteration y_0=\d.* P\[.*which iteration y_0=0.*writes"):
            sch.parallel(outer)
    assert f"P = T.alloc_buffer(({window}, " in sch.func.script()


def test_a_rolling_buffer_under_tiles_of_two_axes():
    with steps_on(STAGES) as sch:
        y, x = sch.get_loops("Y")
        (y0, y1), (x0, x1) = sch.split(y, [None, 5]), sch.split(x, [None, 4])
        sch.reorder(y0, x0, y1, x1)
        sch.compute_at("P", x0)
        sch.rolling_buffer("P", 0)
    assert "P = T.alloc_buffer((7, 9)" in sch.func.script()


def test_a_producer_whose_input_changes_does_not_roll():
    body = """
    for y in range(n):
        for r in range(y, y + 2):
            P[r] = X[r] * 0.3
        X[y + 1] = P[y] + P[y + 1]"""
    sch = tb.Schedule(PlainProgram({"n": 8}, "X: n+1", body, "P: n+1").function())
    with refused(sch, "reads `X`, which changes in the loop"):
        sch.rolling_buffer("P", 0)
    with refused(sch, "not scratch"):
        sch.rolling_buffer("X", 0)


@pytest.mark.parametrize("sizes", [(), (1, 2, 5)])
def test_rfactor_of_the_dot_product_in_cholesky(sizes):
    with steps_on(POLYBENCH["cholesky"].resized(n=23), sizes) as sch:
        _, lanes = sch.split(sch.get_loops("A")[-1], [None, 4])
        sch.vectorize(sch.get_loops(sch.rfactor(lanes, -1))[-1])


def test_rfactor_is_refused_if_a_term_may_be_the_sum_itself():
    body = """
    for i in range(n):
        for k in range(i + 1):
            x[i] += A[i, k] * x[k]"""
    sch = tb.Schedule(PlainProgram({"n": 9}, "A: n n; x: n", body).function())
    with refused(sch, r"running value: iteration k=\d.* x\[.*which iteration"):
        sch.rfactor(sch.get_loops("x")[-1], 0)


@pytest.mark.parametrize("part", [0, 1])
def test_rfactor_of_a_sparse_row(part):
    def prepare(starts, at, *_):
        starts[:] = sorted(starts % 60)
        starts[3] = starts[2]
        at %= 10

    body = """
    for i in range(m):
        Y[i] = 0.0
        for k in range(starts[i], starts[i + 1]):
            Y[i] += V[k] * X[at[k]]"""
    buffers = "starts: m+1 int32; at: 60 int32; V: 60; X: 10; Y: m"
    with steps_on(PlainProgram({"m": 9}, buffers, body, prepare=prepare)) as sch:
        i, k = sch.get_loops("Y")
        sch.rfactor(sch.split(k, [None, 4])[part], 0)
        sch.parallel(i)


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize(
    "update", ["H[N[i]] += W[i]", "H[N[i]] = max(H[N[i]], W[i])", "H[int32(N[i]) // 32] *= W[i]"]
)
def test_rfactor_of_a_histogram(update, axis):
    body = f"""
    for i in range(n):
        {update}"""
    with steps_on(PlainProgram({"n": 700}, "N: n uint8; W: n; H: 256", body)) as sch:
        parts, _ = sch.split(*sch.get_loops("H"), [3, None])
        sch.parallel(sch.get_loops(sch.rfactor(parts, axis))[0])
    assert "atomic" not in sch.func.script()


def test_the_rules_share_a_histogram_of_symbolic_length():
    body = "for i in range(n):\n    H[N[i]] += 1"
    function = script('N: T.Buffer(("n",), "uint8"), H: T.Buffer(256, "int32")', body)
    sch = tb.auto_schedule(function, "cpu -num-cores=2")
    assert "2 threads each update a copy" in sch.explain()
    kernel = tb.compile(sch)
    for length in 0, 5, 100_003:
        values = np.random.default_rng(0).integers(256, size=length, dtype="uint8")
        kernel(values, counts := np.ones(256, "int32"))
        np.testing.assert_array_equal(counts, 1 + np.bincount(values, minlength=256))
