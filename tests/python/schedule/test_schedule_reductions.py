"""decompose_reduction, rfactor and blockize."""

import numpy as np
import pytest

import tirbridge as tb
from support.programs import matmul, reduction, row_sum, stages, two_stages, with_line_moved
from support.running import script
from support.scheduling import block_names, extents, refused, scheduled


@pytest.mark.parametrize(("depth", "expected"), [(0, [12, 20]), (1, [12, 20]), (2, [12, 20])])
def test_decompose_at_each_loop(depth, expected):
    with scheduled(matmul()) as sch:
        loops = sch.get_loops("C")
        assert extents(sch, sch.decompose_reduction("C", loops[depth])) == expected
        assert block_names(sch) == ["C_init", "C_update"]
        assert "where" not in sch.func.script()
        sch.parallel(loops[0])


def test_decompose_below_a_reduction_loop():
    with scheduled(row_sum(start=2)) as sch:
        i, k = sch.get_loops("Y")
        outer, inner = sch.split(k, [None, 4])
        sch.reorder(outer, i, inner)
        sch.decompose_reduction("Y", i)


def test_decompose_a_fused_reduction():
    with scheduled(row_sum(start=2)) as sch:
        sch.decompose_reduction("Y", sch.split(sch.fuse(*sch.get_loops("Y")), [None, 7])[0])


def test_an_empty_reduction_keeps_its_init():
    body = reduction("Y[vi]", 0, "Y[vi] + X[vi, vk]")
    with scheduled(stages("X[5, 5] Y[5]", ("Y", "i:5 k!i", body))) as sch:
        sch.decompose_reduction("Y", sch.get_loops("Y")[0])


def test_an_init_may_not_pass_a_reader():
    body = reduction("Y[vi]", 0, "Y[vi] + Y[vi + 1] * X[vk]")
    sch = tb.Schedule(stages("X[3] Y[6]", ("Y", "i:5 k!3", body)))
    with refused(sch, "the init would move past"):
        sch.decompose_reduction("Y", sch.get_loops("Y")[0])


@pytest.mark.parametrize(
    ("dtype", "update"),
    [
        ("float32", "Y[vi] + X[vi, vk]"),
        ("float32", "Y[vi] - X[vi, vk]"),
        ("float64", "X[vi, vk] * Y[vi]"),
        ("float32", "T.max(Y[vi], X[vi, vk] - 9)"),
        ("float32", "T.min(Y[vi], X[vi, vk] + 9)"),
        ("int8", "T.max(Y[vi], X[vi, vk] - 9)"),
        ("uint8", "T.min(Y[vi], X[vi, vk] | 128)"),
        ("uint8", "T.max(Y[vi], X[vi, vk] & 3)"),
        ("int32", "Y[vi] & (X[vi, vk] | 24)"),
        ("int32", "Y[vi] | (X[vi, vk] & 3)"),
        ("bool", "Y[vi] and X[vi, vk]"),
        ("bool", "Y[vi] or not X[vi, vk]"),
    ],
)
def test_rfactor_knows_each_identity(dtype, update):
    body = reduction("Y[vi]", "S[vi]", update)
    function = stages(f"X[9, 3]:{dtype} S[9]:{dtype} Y[9]:{dtype}", ("Y", "i:9 k!3", body))
    with scheduled(function) as sch:
        sch.rfactor(sch.split(sch.get_loops("Y")[1], [None, 4])[1], 1)


@pytest.mark.parametrize("columns", [12, 11, 2, "n"])
@pytest.mark.parametrize("part", [0, 1])
@pytest.mark.sampled(3)
def test_rfactor_then_more(columns, part):
    with scheduled(row_sum(columns=columns, start=5), sizes=(1, 10)) as sch:
        i, k = sch.get_loops("Y")
        factor = sch.split(k, [None, 4])[part]
        partial = sch.rfactor(factor, -part)
        sch.vectorize(factor)
        sch.reverse_compute_at("Y", i)
        sch.decompose_reduction(partial, sch.get_loops(partial)[1])
        sch.parallel(i)
        assert block_names(sch) == ["Y_rf_init", "Y_rf_update", "Y"]


def test_rfactor_twice_and_without_an_init():
    with scheduled(stages("X[30] Y[]", ("Y", "k!3..30", "Y[()] += X[vk]"))) as sch:
        outer, _, inner = sch.split(*sch.get_loops("Y"), [None, 2, 4])
        sch.rfactor(outer, 0)
        sch.rfactor(inner, 1)
        sch.parallel(outer)
        sch.vectorize(inner)


def test_rfactor_two_sums_at_once():
    body = """
        with T.init():
            S[vi] = 0
            Q[vi] = 1
        S[vi] += X[vi, vk]
        Q[vi] += X[vi, vk] * X[vi, vk]
    """
    with scheduled(stages("X[3, 9] S[3] Q[3]", ("S", "i:3 k!9", body))) as sch:
        sch.rfactor(sch.split(sch.get_loops("S")[1], [None, 4])[1], 1)


def test_what_rfactor_refuses():
    sch = tb.Schedule(row_sum())
    i, k = sch.get_loops("Y")
    with refused(sch, "the output depends on it"):
        sch.rfactor(i, 0)
    with refused(sch, "from -2 to 1"):
        sch.rfactor(k, 2)


def tile(sch, size):
    i, j, k = (sch.split(loop, [None, size]) for loop in sch.get_loops("C"))
    sch.reorder(i[0], j[0], k[0], i[1], j[1], k[1])
    return i, j, k


@pytest.mark.parametrize("size", [2, 3])
def test_blockize_a_tile(size):
    with scheduled(matmul()) as sch:
        i, j, k = tile(sch, size)
        outer = sch.blockize(i[1])
        iterators = [(it.name, it.kind, it.extent) for it in sch.get(outer).iterators]
        counts = [-(-extent // size) for extent in (12, 20, 10)]
        assert iterators == list(
            zip(["vi_o", "vj_o", "vk_o"], ["spatial"] * 2 + ["reduce"], counts)
        )
        assert block_names(sch, outer) == ["C_init", "C"]
        assert sch.get_loops("C") == [i[1], j[1], k[1]]
        sch.reverse_compute_at(sch.cache_write(outer, 0, "local"), j[0])
        sch.compute_at(sch.cache_read(outer, 0, "local"), k[0])
        sch.decompose_reduction(outer, k[0])
        sch.parallel(i[0])


def test_a_blockized_producer_moves_in_whole_tiles():
    with scheduled(two_stages(size=14, count=14)) as sch:
        outer = sch.blockize(sch.split(*sch.get_loops("P"), [None, 4])[1])
        sch.compute_at(outer, sch.split(*sch.get_loops("Y"), [None, 8])[0])
        assert extents(sch, outer) == [2, 2]


def test_blockize_several_blocks():
    with scheduled(two_stages()) as sch:
        outer, _ = sch.split(*sch.get_loops("Y"), [None, 4])
        sch.compute_at("P", outer)
        both = sch.blockize(["P", "Y"])
        assert block_names(sch, both) == ["P", "Y"]
        assert sch.get_loops(both) == [outer]


SUM = reduction("Y[vi]", 0, "Y[vi] + X[vi, vk]")


@pytest.mark.parametrize("test", ["i < 4 and I[i] > 0", "i >= 4 or I[i] > 0"])
@pytest.mark.parametrize(
    "take",
    [
        lambda sch, loop: sch.decompose_reduction("Y", loop),
        lambda sch, loop: sch.blockize(loop),
        lambda sch, loop: sch.rfactor(loop, 0),
    ],
)
def test_a_guarded_load_stays_in_bounds(test, take):
    function = stages("I[4]:int32 X[6, 8] Y[6]", ("Y", "i:6 k!8", f"T.where({test})\n{SUM}"))
    with scheduled(function) as sch:
        take(sch, sch.get_loops("Y")[1])


def test_a_binding_under_an_if_stays_in_bounds():
    body = """
        for i, j in T.grid(6, 8):
            if i < 4:
                with T.block("Y"):
                    v = T.axis.spatial(64, I[i] + i * 8 + j + 4)
                    Y[v] = 1
        """
    with scheduled(script('I: T.Buffer((4,), "int32"), Y: T.Buffer((64,))', body)) as sch:
        sch.blockize(sch.get_loops("Y")[1])


def test_an_accumulator_that_is_read_before_its_init():
    body = "y = Y[vi]\n" + reduction("Y[vi]", 100, "y + X[vi, vk]")
    function = stages("X[4, 8] Y[4]", ("Y", "i:4 k!8", body))
    sch = tb.Schedule(tb.parse(with_line_moved(function, '"y"', "tir.init")))
    with refused(sch, "read before the init"):
        sch.rfactor(sch.get_loops("Y")[1], 0)


def test_a_decomposed_init_runs_for_an_empty_row():
    body = """
    for i in range(3):
        for at in range(C[i], C[i + 1]):
            with T.block("Y"):
                vi, vk = T.axis.remap("SR", [i, at])
                with T.init():
                    Y[vi] = 0
                Y[vi] += X[vk]
    """
    sch = tb.Schedule(script('C: T.Buffer(4, "int32"), X: T.Buffer(3), Y: T.Buffer(3)', body))
    outer, inner = sch.split(sch.get_loops("Y")[1], [None, 2])
    with refused(sch, "may be empty"):
        sch.decompose_reduction("Y", inner)
    sch.decompose_reduction("Y", outer)
    y = np.full(3, 7, "float32")
    tb.compile(sch)(np.int32([0, 2, 2, 3]), np.float32([1, 2, 4]), y)
    assert y.tolist() == [3, 0, 4]
