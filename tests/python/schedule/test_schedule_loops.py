"""split, fuse, reorder, and the kinds of loops."""

import numpy as np
import pytest

import tirbridge as tb
from support.programs import argmax, matmul, reduction, row_sum, stages, with_line_moved
from support.running import script
from support.scheduling import extents, refused, scheduled


@pytest.mark.parametrize(
    ("factors", "expected"),
    [([None, 4], [3, 4]), ([3, None], [3, 4]), ([2, None, 2], [2, 3, 2]), ([5, 4], [5, 4])],
)
def test_split_a_loop_that_starts_late(factors, expected):
    function = stages("X[16] Y[16]", ("Y", "i:3..14", "Y[vi] = X[vi + 1] - X[vi - 1]"))
    with scheduled(function) as sch:
        sch.split(*sch.get_loops("Y"), factors)
        assert extents(sch, "Y") == expected


def test_a_ragged_split_guards_statements_outside_blocks():
    function = script(
        'X: T.Buffer((7, 3), "float32"), Y: T.Buffer((7, 3), "float32"), Z: T.Buffer(7, "float32")',
        """
        for i in range(1, 7, 2):
            first = X[i, 0]
            Z[i] = first
            for j in range(3):
                with T.block("Y"):
                    Y[i, j] = X[i, j] - first
        """,
    )
    with scheduled(function) as sch:
        sch.split(sch.get_loops("Y")[0], [None, 2])


@pytest.mark.parametrize(
    ("factors", "cause"),
    [
        ([2, 2], "give 4 iterations, but it has 5"),
        ([None, None], "at most one"),
        ([0, None], "positive"),
        ([2.5, None], "positive"),
        ([], "list of 1 to"),
        (4, "list of 1 to"),
        ([2**40, 2**40], r"2\*\*60"),
    ],
)
def test_bad_factors(factors, cause):
    sch = tb.Schedule(row_sum())
    with refused(sch, cause):
        sch.split(sch.get_loops("Y")[0], factors)


def test_numpy_integers_are_factors():
    with scheduled(row_sum()) as sch:
        sch.split(sch.get_loops("Y")[0], factors=(None, np.int64(2)))


def test_a_needed_predicate_cannot_be_disabled():
    sch = tb.Schedule(row_sum())
    with refused(sch, "needs a predicate"):
        sch.split(sch.get_loops("Y")[0], [None, 2], disable_predication=True)


def test_split_passes_kinds_on():
    with scheduled(matmul()) as sch:
        i, j, k = sch.get_loops("C")
        sch.reorder(k, j)
        sch.parallel(i), sch.vectorize(j), sch.unroll(k)
        parts = [part for loop in (i, k, j) for part in sch.split(loop, [None, 3])]
        kinds = ["parallel", "serial", "unrolled", "unrolled", "serial", "vectorized"]
        assert [sch.get(part).kind for part in parts] == kinds


def test_fuse_and_split_symbolic_loops():
    function = stages("X[n, m] Y[n, m]", ("Y", "i:n j:m", "Y[vi, vj] = X[n - 1 - vi, vj] + vj"))
    with scheduled(function, sizes=(1, 5)) as sch:
        outer, inner = sch.split(sch.fuse(*sch.get_loops("Y")), [None, 8])
        sch.parallel(outer)
        sch.vectorize(inner)


def test_two_empty_loops_fuse_into_an_empty_one():
    function = stages("Y[n, n]", ("Y", "i:3..n j:3..n", "Y[vi, vj] = 1"))
    with scheduled(function, sizes=(1, 3, 6)) as sch:
        sch.fuse(*sch.get_loops("Y"))


def test_bounds_that_depend_on_another_loop():
    sch = tb.Schedule(stages("Y[6, 6]", ("Y", "i:6 j:i+1", "Y[vi, vj] = 1")))
    i, j = sch.get_loops("Y")
    with refused(sch, "the bounds of loop `j` depend on loop `i`"):
        sch.fuse(i, j)


def test_fuse_needs_neighbours_in_order():
    sch = tb.Schedule(matmul())
    i, j, k = sch.get_loops("C")
    for loops in [(i, k), (j, i), (i, i)]:
        with refused(sch, "not directly inside"):
            sch.fuse(*loops)


def test_fusing_a_reduction_into_a_parallel_loop():
    sch = tb.Schedule(row_sum())
    i, k = sch.get_loops("Y")
    sch.parallel(i)
    with refused(sch, "is parallel, and then iteration"):
        sch.fuse(i, k)


@pytest.mark.parametrize(
    ("offset", "is_legal"), [("vj - 1", True), ("vj", True), ("vj + 1", False)]
)
def test_reorder_follows_the_dependence(offset, is_legal):
    function = stages("X[8, 8]", ("X", "i:1..8 j:1..7", f"X[vi, vj] += X[vi - 1, {offset}]"))
    with scheduled(function) as sch:
        i, j = sch.get_loops("X")
        if is_legal:
            sch.reorder(j, i)
        else:
            with refused(sch, r"i=2, j=1 reads X\[1, 2\], which iteration i=1, j=2 writes"):
                sch.reorder(j, i)


def test_a_parallel_loop_may_not_take_over_a_dependence():
    function = stages("X[8, 8]", ("X", "i:1..8 j:1..8", "X[vi, vj] += X[vi - 1, vj - 1]"))
    with scheduled(function) as sch:
        i, j = sch.get_loops("X")
        sch.parallel(j)
        with refused(sch, "loop `j` is parallel"):
            sch.reorder(j, i)


@pytest.mark.parametrize(
    ("update", "is_legal"),
    [
        ("Y[()] + X[vi, vj]", True),
        ("T.max(X[vi, vj], Y[()])", True),
        ("Y[()] - X[vi, vj]", True),
        ("X[vi, vj] - Y[()]", False),
        ("Y[()] * 2 + X[vi, vj]", False),
        ("T.max(Y[()] + X[vi, vj], 0)", False),
    ],
)
def test_only_reducers_may_be_reassociated(update, is_legal):
    with scheduled(stages("X[3, 4] Y[]", ("Y", "i!3 j!4", reduction("Y[()]", 1, update)))) as sch:
        i, j = sch.get_loops("Y")
        if is_legal:
            sch.reorder(j, i)
        else:
            with refused(sch, "would swap"):
                sch.reorder(j, i)


def test_a_refusal_shows_both_accesses():
    sch = tb.Schedule(stages("X[9]", ("scan", "i:8", "X[vi + 1] = X[vi + 1] + X[vi]")))
    with pytest.raises(tb.ScheduleError) as caught:
        sch.parallel(*sch.get_loops("scan"))
    first, source, marks = str(caught.value).splitlines()
    assert first == (
        "cannot make loop `i` parallel: iteration i=1 reads X[1], which iteration i=0 writes"
    )
    assert source[marks.index("^ write") :].startswith("X[vi + 1] =")
    assert source[marks.index("^ read") :] == "X[vi]"


def test_declared_kinds_are_not_trusted():
    lying = stages("X[4, 6] Y[4]", ("Y", "i:4 k:6", "Y[vi] += X[vi, vk]"))
    sch = tb.Schedule(lying)
    with refused(sch, r"reads Y\[0\]"):
        sch.vectorize(sch.get_loops("Y")[1])
    with scheduled(stages("X[6] Y[6]", ("Y", "k!6", "Y[vk] = X[vk]"))) as sch:
        sch.parallel(*sch.get_loops("Y"))


def test_predicates_count():
    body = "if vi % 2 == 0:\n    X[vi] = X[vi + 1]"
    with scheduled(stages("X[17]", ("X", "i:16", body))) as sch:
        sch.vectorize(*sch.get_loops("X"))


def test_a_scatter_needs_vouching():
    function = stages("I[8]:int32 X[8] Y[8]", ("Y", "i:8", "Y[I[vi]] = X[vi]"))

    def permute(indices, *_):
        indices[:] = [3, 1, 4, 0, 5, 7, 2, 6]

    with scheduled(function, prepare=permute) as sch:
        outer, _ = sch.split(*sch.get_loops("Y"), [2, None])
        with refused(sch, "may write.*unchecked=True"):
            sch.parallel(outer)
        sch.parallel(outer, unchecked=True)


def test_private_scratch_moves_into_the_loop():
    function = script(
        'X: T.Buffer((16, 4), "float32"), Y: T.Buffer((16, 4), "float32")',
        """
        Row = T.alloc_buffer(4, "float32")
        for i in range(16):
            for j in range(4):
                Row[j] = X[i, j] * 2
            for j in range(4):
                with T.block("Y"):
                    Y[i, j] = Row[3 - j]
        """,
    )
    with scheduled(function) as sch:
        sch.parallel(sch.get_loops("Y")[0])
        text = sch.func.script()
        assert text.index("T.parallel") < text.index("alloc_buffer")


def test_scratch_that_is_read_later_is_not_private():
    function = script(
        'X: T.Buffer(8, "float32"), Y: T.Buffer(9, "float32")',
        """
        Last = T.alloc_buffer((), "float32")
        for i in range(8):
            with T.block("Y"):
                Last[()] = X[i]
                Y[i] = Last[()]
        Y[8] = Last[()]
        """,
    )
    sch = tb.Schedule(function)
    with refused(sch, "Last"):
        sch.parallel(*sch.get_loops("Y"))


def test_argmax_on_its_spatial_loops():
    with scheduled(argmax) as sch:
        i, k = sch.get_loops("argmax")
        outer, inner = sch.split(i, [None, 4])
        sch.reorder(k, inner)
        sch.vectorize(inner)
        sch.parallel(outer)
        sch.decompose_reduction("argmax", k)
        k0, k1 = sch.split(k, [None, 2])
        with refused(sch, "would swap"):
            sch.reorder(k1, k0)


def test_add_unit_loop():
    with scheduled(row_sum()) as sch:
        sch.add_unit_loop(sch.get_loops("Y")[1])
        sch.parallel(sch.add_unit_loop(sch.get_block("Y")))
        assert extents(sch, "Y") == [5, 1, 11, 1]


def test_fusing_across_a_division_that_cannot_be_speculated():
    lines = "%d = arith.addi %i, %c1 : index\n%q = arith.divsi %i, %d : index"
    text = with_line_moved(row_sum(), lines, "tir.for").replace("%X[%vi,", "%X[%q,")
    assert "%X[%q," in text
    with scheduled(tb.parse(text)["main"]) as sch:
        sch.fuse(*sch.get_loops("Y"))


def test_a_size_that_no_output_has_may_be_zero():
    body = """
    for i, j in T.grid(n, m):
        with T.block("last"):
            Y[i] = X[i, j]
    for i in range(n):
        with T.block("none"):
            if m == 0:
                Y[0] += Y[i]
    """
    sch = tb.Schedule(script('X: T.Buffer(("n", "m")), Y: T.Buffer("n")', body))
    with refused(sch, r"Y\[0\].*m=0"):
        sch.parallel(*sch.get_loops("none"))
    sch.cache_write("last", 0, "global")
    for m in (0, 2):
        x, y = np.full((1, m), 3, "float32"), np.full(1, 5, "float32")
        tb.compile(sch)(x, y)
        assert y.tolist() == [3 if m else 10]
