"""A size may be 0, and a reduction over nothing leaves its init."""

import numpy as np
import pytest

import tirbridge as tb
from support.running import script

PRODUCT = """
for i, j, r in T.grid(m, n, k):
    with T.block("C"):
        vi, vj, vk = T.axis.remap("SSR", [i, j, r])
        with T.init():
            C[vi, vj] = 0.0
        C[vi, vj] += A[vi, vk] * B[vk, vj]"""
PEAK = """
for i, r in T.grid(m, k):
    with T.block("Y"):
        vi, vk = T.axis.remap("SR", [i, r])
        with T.init():
            Y[vi] = -5.0
        Y[vi] = T.max(Y[vi], X[vi, vk])"""


def product():
    return script(
        'A: T.Buffer(("m", "k")), B: T.Buffer(("k", "n")), C: T.Buffer(("m", "n"))', PRODUCT
    )


def peak():
    return script('X: T.Buffer(("m", "k")), Y: T.Buffer(("m",))', PEAK)


def build(function, way):
    if way == "interpreted":
        return tb.interpret(function)
    return (
        tb.compile(function) if way == "plain" else tb.compile(tb.auto_schedule(function, way), way)
    )


def check_product(kernel):
    for m, n, k in (3, 5, 0), (0, 5, 2), (3, 0, 0), (3, 5, 2):
        a, b = (np.random.default_rng(0).random(shape, "float32") for shape in [(m, k), (k, n)])
        c = np.full((m, n), 7, "float32")
        kernel(a, b, c)
        np.testing.assert_allclose(c, a @ b, rtol=1e-6)


@pytest.mark.parametrize("way", ["interpreted", "plain", "cpu"])
def test_a_product(way):
    check_product(build(product(), way))


@pytest.mark.parametrize("way", ["interpreted", "plain", "cpu", "gpusim"])
def test_a_maximum(way):
    kernel = build(peak(), way)
    for k in (0, 3):
        x, y = np.random.default_rng(0).random((5, k), "float32"), np.zeros(5, "float32")
        kernel(x, y)
        np.testing.assert_array_equal(y, x.max(1, initial=-5))


@pytest.mark.parametrize("step", ["reorder", "decompose", "rfactor", "cache"])
def test_a_schedule_keeps_the_init(step):
    sch = tb.Schedule(product())
    i, j, r = sch.get_loops("C")
    outer, inner = sch.split(r, [None, 4])
    if step == "rfactor":
        sch.rfactor(outer, 0)
    elif step == "cache":
        sch.reverse_compute_at(sch.cache_write("C", 0, "local"), j)
        sch.compute_at(sch.cache_read("C", "A", "local"), outer)
    else:
        sch.reorder(outer, i, inner, j)
        sch.vectorize(j)
    if step == "decompose":
        sch.decompose_reduction("C", outer)
    check_product(tb.compile(sch))


def test_an_empty_row_of_a_ragged_sum():
    body = """
        for i in range(m):
            for at in range(S[i], S[i + 1]):
                with T.block("Y"):
                    vi, vk = T.axis.remap("SR", [i, at])
                    with T.init():
                        Y[vi] = 0
                    Y[vi] += X[vk]"""
    shapes = {"S": "m + 1", "X": "n", "Y": "m"}
    function = script(
        ", ".join(f'{k}: T.Buffer(("{v}",), "int32")' for k, v in shapes.items()), body
    )
    for run in tb.interpret(function), tb.compile(function):
        y = np.full(3, 7, "int32")
        run(np.array([0, 2, 2, 3], "int32"), np.array([1, 2, 4], "int32"), y)
        assert y.tolist() == [3, 0, 4]


@pytest.mark.parametrize("way", ["interpreted", "plain", "cpu", "gpusim"])
def test_joining_with_an_empty_part(way):
    body = """
        for i in range(m + n):
            with T.block("Y"):
                vi = T.axis.spatial(m + n, i)
                Y[vi] = T.if_then_else(vi < m, A[vi], B[vi - m])"""
    kernel = build(
        script('A: T.Buffer(("m",)), B: T.Buffer(("n",)), Y: T.Buffer(("m + n",))', body), way
    )
    for m, n in (0, 3), (3, 0), (0, 0):
        a, b, y = np.ones(m, "float32"), np.full(n, 2, "float32"), np.zeros(m + n, "float32")
        kernel(a, b, y)
        np.testing.assert_array_equal(y, np.concatenate([a, b]))


@pytest.mark.parametrize(
    ("is_output", "start", "is_refused"),
    [(True, "0.5", True), (False, "P[v]", True), (False, "0.5", False)],
)
def test_a_producer_that_an_empty_sum_would_skip(is_output, start, is_refused):
    function = script(
        'X: T.Buffer(("m", "k")), Y: T.Buffer(("m",))' + ', P: T.Buffer(("m",))' * is_output,
        f"""
        {"pass" if is_output else "P = T.alloc_buffer((m,))"}
        for i in range(m):
            with T.block("P"):
                v = T.axis.remap("S", [i])
                P[v] = v + 0.25
        for i, r in T.grid(m, k):
            with T.block("Y"):
                v, w = T.axis.remap("SR", [i, r])
                with T.init():
                    Y[v] = {start}
                Y[v] += X[v, w] * P[v]
        """,
    )
    sch = tb.Schedule(function)
    if is_refused:
        with pytest.raises(tb.ScheduleError, match=r"would see in P\[0\] the value from before"):
            sch.compute_at("P", sch.get_loops("Y")[1])
        return
    sch.compute_at("P", sch.get_loops("Y")[1])
    for k in 0, 3:
        x = np.random.default_rng(k).standard_normal((5, k), "float32")
        tb.compile(sch)(x, y := np.zeros(5, "float32"))
        np.testing.assert_allclose(y, 0.5 + x.sum(1) * (np.arange(5) + 0.25), 1e-5)


def test_an_index_that_is_clamped_by_a_reduced_size():
    function = script(
        'X: T.Buffer(("k",)), P: T.Buffer((2,)), Y: T.Buffer((3,))',
        """
        for i, r in T.grid(3, k):
            with T.block("sum"):
                v, w = T.axis.remap("SR", [i, r])
                with T.init():
                    Y[v] = 0.0
                Y[v] += X[w]
        for i in range(3):
            with T.block("add"):
                v = T.axis.remap("S", [i])
                Y[v] += P[T.min(k, 1)]
        """,
    )
    sch, p = tb.Schedule(function), np.array([0.3, 0.7], "float32")
    sch.compute_at(sch.cache_read("add", "P", "local"), *sch.get_loops("add"))
    for k in 0, 2:
        tb.compile(sch)(np.zeros(k, "float32"), p, y := np.ones(3, "float32"))
        assert (y == p[min(k, 1)]).all()


def sums_over(extent):
    return script(
        'X: T.Buffer((8, 8)), K: T.Buffer(("k",)), Y: T.Buffer((8,))',
        f"""
        S = T.alloc_buffer((8,))
        for i in range(8):
            for r in range({extent}):
                with T.block("S"):
                    v, w = T.axis.remap("SR", [i, r])
                    with T.init():
                        S[v] = 0.3
                    S[v] += X[v, w]
        for i in range(8):
            with T.block("Y"):
                v = T.axis.remap("S", [i])
                Y[v] = S[v] / T.max(k, 1)
        """,
    )


@pytest.mark.parametrize("extent", ["i", "k"])
def test_a_cache_of_an_empty_sum_holds_its_init(extent):
    function, x = sums_over(extent), np.random.default_rng(0).random((8, 8), "float32")
    cached = tb.Schedule(function)
    cached.reverse_compute_at(cached.cache_write("S", 0, "local"), cached.get_loops("S")[0])
    for sch in cached, tb.auto_schedule(function):
        for k in 0, 3:
            tb.interpret(sch.func)(x, np.zeros(k, "float32"), y := np.zeros(8, "float32"))
            sums = [0.3 + row[: i if extent == "i" else k].sum() for i, row in enumerate(x)]
            np.testing.assert_allclose(y, np.divide(sums, max(k, 1)), 1e-6)


def test_a_loop_that_may_be_empty_is_not_fused_with_the_elements_of_its_sum():
    sch = tb.Schedule(sums_over("k"))
    with pytest.raises(tb.ScheduleError, match="would skip the init"):
        sch.fuse(*sch.get_loops("S"))


@pytest.mark.parametrize("first", [0, 1])
def test_a_loop_of_one_element_is_fused_with_an_empty_sum(first):
    function = script(
        'A: T.Buffer((1, "k")), B: T.Buffer(("k", 1)), C: T.Buffer((1, 1))',
        PRODUCT.replace("(m, n, k)", "(1, 1, k)"),
    )
    sch = tb.Schedule(function)
    sch.fuse(*sch.get_loops("C")[first:])
    for k in 0, 3:
        a, c = np.random.default_rng(0).random((1, k), "float32"), np.full((1, 1), 7, "float32")
        tb.compile(sch)(a, a.T.copy(), c)
        np.testing.assert_allclose(c, a @ a.T, 1e-6)


def test_partial_results_do_not_move_into_a_loop_that_may_be_empty():
    sch = tb.Schedule(peak())
    partial = sch.rfactor(sch.split(sch.get_loops("Y")[1], [None, 4])[1], 0)
    cache = sch.cache_read(partial, "X", "local")
    with pytest.raises(tb.ScheduleError, match="when it reduces over nothing"):
        sch.reverse_compute_at(partial, sch.get_loops(cache)[-1])


def test_partial_results_do_not_move_to_where_their_init_is_lost():
    body = PEAK.replace('"SR"', '"RR"').replace("Y[vi]", "Y[0]")
    sch = tb.Schedule(script('X: T.Buffer(("m", "k")), Y: T.Buffer((1,))', body))
    partial = sch.rfactor(sch.get_loops("Y")[1], 0)
    _, loop = sch.split(sch.split(sch.get_loops("Y")[0], [2, None])[0], [2, None])
    with pytest.raises(tb.ScheduleError, match="when it reduces over nothing"):
        sch.compute_at(partial, loop)


@pytest.mark.parametrize("is_tiled", [False, True])
@pytest.mark.parametrize("move", ["to the consumer", "to the producer", "partial results"])
def test_a_product_that_moves_keeps_its_init(move, is_tiled):
    sch = tb.Schedule(product())
    block = "C"
    if move == "to the consumer":
        host = sch.cache_write("C", 0, "local")
    elif move == "to the producer":
        host = sch.cache_read("C", "A", "local")
    else:
        host, block = "C", sch.rfactor(sch.split(sch.get_loops("C")[2], [None, 4])[1], 0)
    loop = sch.get_loops(host)[0]
    loop = sch.split(loop, [None, 2])[0] if is_tiled else loop
    (sch.reverse_compute_at if move == "to the producer" else sch.compute_at)(block, loop)
    check_product(tb.interpret(sch.func))
    check_product(tb.compile(sch))


def test_a_copy_for_an_init_stays_outside_a_loop_that_may_be_empty():
    sch = tb.Schedule(product())
    _, j, r = sch.get_loops("C")
    with pytest.raises(tb.ScheduleError, match="`r` reduces and may be empty"):
        sch.write_at(r, "C", 0, "local")
    sch.read_at(r, "C", "A", "local")
    sch.write_at(j, "C", 0, "local")
    c = np.full((2, 3), 0.5, "float32")
    tb.compile(sch)(np.ones((2, 0), "float32"), np.ones((0, 3), "float32"), c)
    np.testing.assert_array_equal(c, 0)


def test_scratch_that_an_init_names_stays_outside_a_loop_that_may_be_empty():
    body = PEAK.replace("-5.0", "T.if_then_else(k > 0, X[vi, vk], 0.25)")
    sch = tb.Schedule(script('X: T.Buffer(("m", "k")), Y: T.Buffer(("m",))', body))
    outer, _ = sch.split(sch.get_loops("Y")[1], [None, 4])
    sch.compute_at(sch.cache_read("Y", "X", "local"), outer)
    tb.compile(sch)(np.ones((2, 0), "float32"), y := np.zeros(2, "float32"))
    np.testing.assert_array_equal(y, 0.25)


def test_a_triangle_whose_reduction_is_its_outer_loop_has_no_inits_beyond_it():
    body = """
        for j in range(7):
            for k in range(j + 1):
                with T.block("Y"):
                    vj, vk = T.axis.spatial(7, j), T.axis.reduce(j + 1, k)
                    with T.init():
                        Y[vj] = 0.0
                    Y[vj] += X[vk]"""
    sch = tb.Schedule(script("X: T.Buffer(7), Y: T.Buffer(7)", body))
    sch.reorder(*sch.get_loops("Y")[::-1])
    tb.compile(sch)(x := np.linspace(0.1, 1, 7, dtype="float32"), y := np.ones(7, "float32"))
    np.testing.assert_allclose(y, x.cumsum(), 1e-6)
