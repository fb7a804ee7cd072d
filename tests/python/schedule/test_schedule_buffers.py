"""Caches, reindex, padding, and the storage of scratch."""

import numpy as np
import pytest

import tirbridge as tb
from support.programs import (
    matmul,
    padded_convolution,
    reduction,
    row_sum,
    stages,
    two_stages,
)
from support.running import script
from support.scheduling import block_names, extents, refused, scheduled


@pytest.mark.parametrize("shape", [(16, 32, 8), (13, 37, 9), ("m", 20, 6), ("m", "n", "r")])
@pytest.mark.sampled(3)
def test_the_reference_matmul_schedule(shape):
    with scheduled(matmul(*shape), sizes=(1, 18)) as sch:
        i, j, k = sch.get_loops("C")
        (i0, i1), (j0, j1), (k0, k1) = map(sch.split, (i, j, k), ([None, 4], [None, 16], [None, 4]))
        sch.reorder(j0, i0, k0, k1, i1, j1)
        tile, panel = sch.cache_write("C", 0, "local"), sch.cache_read("C", 1, "global")
        sch.reverse_compute_at(tile, i0)
        sch.compute_at(panel, j0)
        for loop in (j1, sch.get_loops(tile)[-1], sch.get_loops(panel)[-1]):
            sch.vectorize(loop)
        sch.unroll(i1), sch.unroll(k1), sch.parallel(j0)
        sch.decompose_reduction("C", k0)
        assert extents(sch, tile)[2:] == [4, 16]


@pytest.mark.parametrize(
    ("loops", "body", "copies_in"),
    [
        ("i:11", "Y[vi] = X[vi]", False),
        ("i:3..9", "Y[15 - vi] = X[vi]", False),
        ("i:5", "Y[3 * vi + 1] = X[vi]", False),
        ("i:16", "if vi % 3 != 1:\n    Y[vi] = X[vi]", False),
        ("i:4 j:i", "Y[4 * vi + vj] = X[vj]", False),
        ("i:16", "Y[vi] += X[vi]", True),
        ("i:15", "Y[vi + 1] = Y[vi] + X[vi]", True),
        ("i:16", "if X[vi] > 0:\n    Y[vi] = X[vi]", True),
        ("i:6", "Y[T.int32(X[vi]) % 16] = 9", True),
    ],
)
def test_cache_write_leaves_other_elements_alone(loops, body, copies_in):
    with scheduled(stages("X[16] Y[16]", ("Y", loops, body))) as sch:
        sch.split(sch.get_loops("Y")[0], [None, 3])
        sch.cache_write("Y", 0, "local")
        assert block_names(sch) == ["Y_local_in"] * copies_in + ["Y", "Y_local"]


def test_cache_write_after_decompose():
    with scheduled(matmul()) as sch:
        sch.decompose_reduction("C", sch.get_loops("C")[1])
        sch.cache_write("C_update", 0, "local")


def test_cache_read_copies_what_is_read():
    with scheduled(stages("X[32] Y[8]", ("Y", "i:8", "Y[vi] = X[vi + 5] + X[vi + 7]"))) as sch:
        assert extents(sch, sch.cache_read("Y", 0, "shared")) == [10]
        assert sch.get(sch.get_block("Y")).reads == ["X_shared"]


def test_cache_read_stays_behind_the_writes():
    with scheduled(stages("X[9]", ("X", "i:8", "X[vi + 1] = X[vi] * 2"))) as sch:
        assert extents(sch, sch.cache_read("X", 0, "local")) == [8, 1]
    with scheduled(stages("X[9]", ("X", "i:8", "X[vi] = X[vi + 1] * 2"))) as sch:
        assert extents(sch, sch.cache_read("X", 0, "local")) == [8]


def test_consumer_blocks():
    function = stages(
        "X[8] Y[8] Z[8]",
        ("Y", "i:4", "Y[vi] = X[vi]"),
        ("Z", "i:8", "Z[vi] = X[vi] + Y[vi // 2]"),
    )
    with scheduled(function) as sch:
        sch.cache_read("Y", 0, "local", consumer_blocks=["Y", "Z"])
        sch.cache_write("Y", 0, "local", consumer_blocks=["Z"])
        assert sch.get(sch.get_block("Z")).reads == ["X_local", "Y_local"]


def test_buffers_are_numbered_as_they_are_written():
    function = stages("I[4]:int32 X[4] Y[4]", ("Y", "i:4", "Y[vi] += X[I[vi] % 4]"))
    sch = tb.Schedule(function)
    assert sch.get(sch.get_block("Y")).reads == ["Y", "X", "I"]
    with refused(sch, "no buffer 3; it reads 0: `Y`, 1: `X`, 2: `I`"):
        sch.cache_read("Y", 3, "local")
    with refused(sch, "scope"):
        sch.cache_read("Y", 0, "nowhere")


def test_reindex_makes_a_convolution_a_matmul():
    with scheduled(padded_convolution) as sch:
        assert extents(sch, sch.reindex("conv", ("read", 0))) == [5, 5, 3, 3, 3]
        assert extents(sch, sch.reindex("conv", "W")) == [5, 3, 3, 3]
        assert extents(sch, sch.reindex("conv", ("write", 0))) == [5, 5, 5]
        assert "Pad_reindex[vh, vw, vc, vr, vs]" in sch.func.script()


def test_reindex_may_not_split_an_element():
    sch = tb.Schedule(stages("X[4, 4] Y[7]", ("Y", "i:4 j:4", "Y[vi + vj] += X[vi, vj]")))
    with refused(sch, "would stand for one element"):
        sch.reindex("Y", ("write", 0))


@pytest.mark.parametrize("shape", [(7, 8, 5), ("m", 6, "r")])
def test_pad_einsum(shape):
    with scheduled(matmul(*shape), sizes=(1, 6)) as sch:
        sch.pad_einsum("C", [4, 4, 4])
        assert block_names(sch) == ["A_pad", "B_pad", "C", "C_pad"]
        assert extents(sch, "C")[1] == 8
        for loop in sch.get_loops("C"):
            sch.split(loop, [None, 4], disable_predication=True)
        sch.compute_inline("A_pad")


@pytest.mark.parametrize(
    "update",
    [
        "T.max(Y[vi], X[vi, vk])",
        "T.min(Y[vi], X[vi, vk])",
        "Y[vi] * X[vi, vk]",
        "Y[vi] + (X[vi, vk] + 1)",
        "Y[vi] + X[vi, vk] * S[vi]",
        "Y[vi] * 2 + X[vi, vk]",
    ],
)
def test_padding_does_not_reach_the_result(update):
    def prepare(x, s, y):
        x[0], x[1], s[:2] = -3, 3, np.inf

    function = stages(
        "X[3, 5] S[3] Y[3]", ("Y", "i:3 k!5", reduction("Y[vi]", "X[vi, vk]", update))
    )
    with scheduled(function, prepare=prepare) as sch:
        sch.pad_einsum("Y", [2, 4])


def test_padding_an_output_that_is_only_partly_written():
    with scheduled(stages("X[5] Y[5, 3]", ("Y", "i:5", "Y[vi, 1] = X[vi]"))) as sch:
        sch.pad_einsum("Y", [4])


def test_padding_needs_plain_subscripts():
    sch = tb.Schedule(padded_convolution)
    with refused(sch, "must index `Pad` by itself"):
        sch.pad_einsum("conv", [1, 4, 1, 1, 1, 1])
    with refused(sch, "must list 6 integers"):
        sch.pad_einsum("conv", [4])


def test_set_scope_and_storage_align():
    with scheduled(padded_convolution) as sch:
        sch.set_scope("pad", 0, "shared")
        sch.storage_align("pad", 0, -2, 16, 4)
        sch.storage_align("pad", 0, 0, 8, 1)
        sch.storage_align("pad", 0, 1, 16, 2)
        assert "align [0, 8, 1, 1, 16, 2]" in str(sch.func)
        assert '#tir.scope<"shared">' in str(sch.func)
        with refused(sch, "other than the last"):
            sch.storage_align("pad", 0, 2, 8, 0)


def test_a_parameter_keeps_its_storage():
    sch = tb.Schedule(row_sum())
    with refused(sch, "it is a parameter"):
        sch.set_scope("Y", 0, "local")
    sch = tb.Schedule(two_stages())
    with refused(sch, "it is a parameter"):
        sch.storage_align("Y", 0, 0, 8, 0)


SUM = reduction("Y[vi]", 0, "Y[vi] + X[vi, vk]")


def test_padding_is_not_asserted_on():
    def prepare(x, y):
        x[...] = abs(x) + 1

    function = stages("X[5, 9] Y[5]", ("Y", "i:5 k!9", f"assert X[vi, vk] > 0\n{SUM}"))
    with scheduled(function, prepare=prepare) as sch:
        sch.pad_einsum("Y", [4, 4])
    with pytest.raises(RuntimeError):
        tb.compile(sch)(np.zeros((5, 9), "float32"), np.zeros(5, "float32"))


def test_padded_copies_may_not_race():
    body = """
        for b in T.parallel(4):
            for i in range(9):
                with T.block("Y"):
                    vi = T.axis.spatial(9, i)
                    Y[b, vi] = X[b, vi] + 1
        """
    sch = tb.Schedule(script("X: T.Buffer((4, 9)), Y: T.Buffer((4, 9))", body))
    with refused(sch, "loop `b` is parallel"):
        sch.pad_einsum("Y", [8])
