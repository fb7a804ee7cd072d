"""compute_at, reverse_compute_at, and inlining."""

import pytest

import tirbridge as tb
from support.programs import (
    matmul,
    padded_convolution,
    reduction,
    stages,
    two_stages,
    with_line_moved,
)
from support.running import script
from support.scheduling import block_names, extents, refused, scheduled


@pytest.mark.parametrize(
    ("read", "count", "width"),
    [
        ("P[vi]", 16, 4),
        ("P[vi] + P[vi + 2]", 14, 6),
        ("P[15 - vi]", 15, 4),
        ("P[2 * vi + 1]", 7, 7),
        ("P[vi // 2]", 16, 2),
        ("P[T.max(vi - 1, 0)] + P[T.min(vi + 1, 15)]", 16, 6),
        ("P[T.int32(X[vi]) % 16]", 16, 16),
    ],
)
def test_compute_at_finds_the_region(read, count, width):
    with scheduled(two_stages(f"Y[vi] = {read}", count=count)) as sch:
        outer, _ = sch.split(*sch.get_loops("Y"), [None, 4])
        sch.compute_at("P", outer)
        sch.parallel(outer)
        assert extents(sch, "P")[1:] == [width]


def test_compute_at_again_further_in_and_out():
    with scheduled(two_stages("Y[vi] = P[vi] - P[vi + 1]", count=15)) as sch:
        outer, middle, _ = sch.split(*sch.get_loops("Y"), [None, 2, 3])
        for loop, expected in [(outer, [3, 7]), (middle, [3, 2, 4]), (outer, [3, 7])]:
            sch.compute_at("P", loop)
            assert extents(sch, "P") == expected


def test_unit_loops_are_kept_on_request():
    for keeps, expected in [(False, [16]), (True, [16, 1])]:
        with scheduled(two_stages()) as sch:
            sch.compute_at("P", *sch.get_loops("Y"), preserve_unit_loops=keeps)
            assert extents(sch, "P") == expected


def test_compute_at_under_fused_symbolic_loops():
    function = stages(
        "X[n, m] Y[n, m]",
        ("P", "i:n j:m", "P[vi, vj] = X[vi, vj] * 2"),
        ("Y", "i:n j:m", "Y[vi, vj] = P[vi, vj] + 1"),
        scratch="P[n, m]",
    )
    with scheduled(function, sizes=(1, 5)) as sch:
        outer, inner = sch.split(sch.fuse(*sch.get_loops("Y")), [None, 4])
        sch.compute_at("P", inner)
        sch.parallel(outer)


def test_a_second_consumer_keeps_the_producer_whole():
    function = stages(
        "X[8] Y[8] Z[8]",
        ("P", "i:8", "P[vi] = X[vi] * 3"),
        ("Y", "i:4", "Y[vi] = P[vi]"),
        ("Z", "i:8", "Z[vi] = P[vi]"),
        scratch="P[8]",
    )
    sch = tb.Schedule(function)
    with refused(sch, r"of `Z` would see in P\[4\] the value from before"):
        sch.compute_at("P", *sch.get_loops("Y"))
    with refused(sch, r"of `Y` would see in P\[0\] the value from before"):
        sch.compute_at("P", *sch.get_loops("Z"))


def test_a_producer_may_not_pass_a_write_to_its_input():
    function = stages(
        "X[8]",
        ("P", "i:8", "P[vi] = X[7 - vi]"),
        ("X", "i:8", "X[vi] = P[vi] + 1"),
        scratch="P[8]",
    )
    sch = tb.Schedule(function)
    with refused(sch, "would see in X"):
        sch.compute_at("P", *sch.get_loops("X"))
    with refused(sch, "would see in X"):
        sch.reverse_compute_at("X", *sch.get_loops("P"))
    with refused(sch, "would move past"):
        sch.compute_inline("P")
    with refused(sch, "would move past"):
        sch.reverse_compute_inline("X")


def test_an_accumulation_is_never_recomputed():
    function = stages(
        "X[9] Y[8]", ("X", "i:9", "X[vi] += 1"), ("Y", "i:8", "Y[vi] = X[vi] + X[vi + 1]")
    )
    sch = tb.Schedule(function)
    with refused(sch, "would see in X"):
        sch.compute_at("X", *sch.get_loops("Y"))


@pytest.mark.parametrize("size", [13, "n"])
@pytest.mark.parametrize("read", ["P[vi]", "P[vi] + P[T.max(vi - 1, 0)]", "P[vi // 2]"])
def test_reverse_compute_at_ragged_tiles(size, read):
    with scheduled(two_stages(f"Y[vi] += {read}", size, size), sizes=(1, 10)) as sch:
        outer, _ = sch.split(*sch.get_loops("P"), [None, 4])
        sch.reverse_compute_at("Y", outer)
        assert sch.get_loops("Y")[0] == outer


def test_reverse_compute_at_keeps_instances_with_no_input():
    with scheduled(two_stages("Y[vi] = T.if_then_else(vi > 2, P[vi - 3], 7)")) as sch:
        outer, _ = sch.split(*sch.get_loops("P"), [None, 4])
        sch.reverse_compute_at("Y", outer)


def test_a_consumer_waits_for_the_end_of_the_reduction():
    with scheduled(matmul()) as sch:
        i, j, k = sch.get_loops("C")
        outer, inner = sch.split(k, [None, 4])
        sch.reorder(outer, i, j, inner)
        sch.reverse_compute_at(sch.cache_write("C", 0, "local"), i)
        sch.parallel(i)


def test_a_tile_may_not_read_its_parallel_neighbour():
    sch = tb.Schedule(two_stages("Y[vi] = P[vi] + P[vi + 1]", count=15))
    outer, _ = sch.split(*sch.get_loops("P"), [None, 4])
    sch.parallel(outer)
    with refused(sch, "loop `i_0` is parallel"):
        sch.reverse_compute_at("Y", outer)


def test_index_chooses_the_place():
    for index, expected in [
        (-1, ["B_global", "A_global", "C"]),
        (-2, ["A_global", "B_global", "C"]),
    ]:
        with scheduled(matmul()) as sch:
            i = sch.get_loops("C")[0]
            sch.compute_at(sch.cache_read("C", 1, "global"), i)
            stage = sch.cache_read("C", 0, "global")
            with refused(sch, "from 0 to 1"):
                sch.compute_at(stage, i, index=2)
            sch.compute_at(stage, i, index=index)
            assert block_names(sch, i) == expected


@pytest.mark.parametrize("is_inlined", [False, True])
@pytest.mark.sampled(2)
def test_a_tiled_convolution(is_inlined):
    with scheduled(padded_convolution) as sch:
        o, h, w, c, r, s = sch.get_loops("conv")
        (o0, o1), (w0, w1) = sch.split(o, [None, 2]), sch.split(w, [None, 4])
        sch.reorder(o0, h, w0, c, r, s, o1, w1)
        tile = sch.fuse(o0, h, w0)
        sch.reverse_compute_at("relu", tile)
        sch.compute_inline("pad") if is_inlined else sch.compute_at("pad", tile)
        sch.vectorize(w1)
        sch.decompose_reduction("conv", c)
        sch.parallel(tile)


@pytest.mark.parametrize("index", ["vi, vj", "vj, vi", "3 - vi, vj", "vi, (vj + 1) % 4"])
def test_inlining_inverts_the_subscript(index):
    function = stages(
        "X[4, 4] Y[4, 4]",
        ("P", "i:4 j:4", f"P[{index}] = X[vi, vj] + vi * 10"),
        ("Y", "i:4 j:4", f"Y[vi, vj] = P[{index}] * vj"),
        scratch="P[4, 4]",
    )
    for primitive, block in [
        (tb.Schedule.compute_inline, "P"),
        (tb.Schedule.reverse_compute_inline, "Y"),
    ]:
        with scheduled(function) as sch:
            primitive(sch, block)
            assert len(block_names(sch)) == 1
            assert "alloc" not in sch.func.script()


def test_inlining_a_flattening():
    function = stages(
        "X[3, 5] Y[15]",
        ("P", "i:3 j:5", "P[vi * 5 + vj] = X[vi, vj] * 2"),
        ("Y", "i:14", "Y[vi] = P[vi] + P[vi + 1]"),
        scratch="P[15]",
    )
    with scheduled(function) as sch:
        sch.compute_inline("P")


def test_an_output_is_not_inlined_away():
    function = stages(
        "X[8] Y[8] Z[8]", ("Y", "i:8", "Y[vi] = X[vi]"), ("Z", "i:8", "Z[vi] = -Y[vi]")
    )
    with scheduled(function) as sch:
        with refused(sch, "the caller can see"):
            sch.compute_inline("Y")
        sch.reverse_compute_inline("Z")
        assert block_names(sch) == ["Y"]


@pytest.mark.parametrize(("read", "count"), [("vi", 11), ("vi + 3", 9), ("2 * vi", 8)])
def test_reverse_inlining_a_crop(read, count):
    with scheduled(two_stages(f"Y[vi] += P[{read}]", count=count)) as sch:
        sch.reverse_compute_inline("Y")
        sch.vectorize(*sch.get_loops("P"))


def test_reverse_inlining_needs_one_element_for_each_instance():
    for read, cause in [("P[vi] + P[vi + 1]", "just one element"), ("P[vi // 2]", "several")]:
        sch = tb.Schedule(two_stages(f"Y[vi] = {read}", count=15))
        with refused(sch, cause):
            sch.reverse_compute_inline("Y")


def sum_then(consumer, rows=4):
    body = reduction("S[vi, vj]", 1, "S[vi, vj] + X[vi, vj, vk]")
    return stages(
        "X[4, 3, 5] Y[3, 4]",
        ("S", "i:4 j:3 k!5", body),
        ("Y", f"j:3 i:{rows}", consumer),
        scratch="S[4, 3]",
    )


@pytest.mark.parametrize("rows", [4, 3])
@pytest.mark.parametrize("is_decomposed", [False, True])
def test_a_copy_folds_into_a_reduction(rows, is_decomposed):
    with scheduled(sum_then("Y[vj, vi] = S[vi, vj]", rows)) as sch:
        if is_decomposed:
            sch.decompose_reduction("S", sch.get_loops("S")[1])
        sch.reverse_compute_inline("Y")
        assert "alloc" not in sch.func.script()


def test_reductions_are_not_inlined():
    sch = tb.Schedule(sum_then("Y[vj, vi] = T.max(S[vi, vj], 0)"))
    with refused(sch, "more than a plain copy"):
        sch.reverse_compute_inline("Y")
    with refused(sch, "it is a reduction"):
        sch.compute_inline("S")


def test_scratch_that_leaves_a_parallel_loop_may_not_race():
    function = stages(
        "X[4] Y[4, 3]",
        ("P", "i:4 j:3", "P[vi, vj] = X[vi] + vj"),
        ("Y", "i:4 j:3", "Y[vi, vj] = P[vi, 2]"),
        scratch="P[4, 3]",
    )
    sch = tb.Schedule(function)
    _, j = sch.get_loops("P")
    sch.compute_at(sch.cache_read("P", 0, "local"), j)
    sch.parallel(j)
    with refused(sch, r"loop `j` is parallel, and then .* writes X_local\[0\]"):
        sch.compute_at("P", sch.get_loops("Y")[0])


def test_an_update_that_a_loop_repeats_is_not_moved():
    function = script(
        'X: T.Buffer(4, "float32"), Y: T.Buffer(4, "float32")',
        """
        P = T.alloc_buffer(4, "float32")
        for i in range(4):
            with T.block("P"):
                vi = T.axis.spatial(4, i)
                P[vi] = X[vi]
        for i, again in T.grid(4, 3):
            with T.block("Y"):
                vi = T.axis.spatial(4, i)
                Y[vi] += P[vi]
        """,
    )
    sch = tb.Schedule(function)
    with refused(sch, "again=1 reads"):
        sch.reverse_compute_at("Y", *sch.get_loops("P"))
    with refused(sch, "would move past"):
        sch.reverse_compute_inline("Y")


def test_a_read_does_not_move_past_a_free():
    copies = [(b, "i:8", f"{b}[vi] = {a}[7 - vi]") for a, b in ("XQ", "QP", "PY")]
    function = stages("X[8] Y[8]", *copies, scratch="Q[8] P[8]")
    text = with_line_moved(function, "memref.dealloc %Q : memref<8xf32>", "tir.for")
    sch = tb.Schedule(tb.parse(text.replace("%Q = tir.alloc", "%Q = memref.alloc")))
    sch.parallel(sch.get_loops("P")[0])
    with refused(sch, "used after it is freed"):
        sch.compute_inline("P")


def test_inlining_a_block_whose_own_loop_reads_it():
    text = two_stages().script()
    function = tb.script.from_source(
        text.replace("X[vi] * 3.0\n", "X[vi] * 3.0\n        last = P[i]\n")
    )
    assert "last" in function.script()
    with scheduled(function) as sch:
        sch.compute_inline("P")
