"""`version`, and the other primitives inside a version."""

import numpy as np
import pytest

import tirbridge as tb
from support.scheduling import assert_equivalent, block_names, refused, scheduled
from tirbridge import script as T

SIZES = (0, 1, 2, 3, 5, 6)


@T.prim_func
def layer(a: T.handle, w: T.handle, y: T.handle):
    n, k = T.int64(), T.int64()
    A = T.match_buffer(a, (n, k))
    W = T.match_buffer(w, (k, 6))
    Y = T.match_buffer(y, (n, 6))
    S = T.alloc_buffer((n, k))
    P = T.alloc_buffer((n, 6))
    for i, r in T.grid(n, k):
        with T.block("S"):
            vi, vr = T.axis.remap("SS", [i, r])
            S[vi, vr] = A[vi, vr] + 1.0
    for i, j, r in T.grid(n, 6, k):
        with T.block("P"):
            vi, vj, vr = T.axis.remap("SSR", [i, j, r])
            with T.init():
                P[vi, vj] = 0.0
            P[vi, vj] += S[vi, vr] * W[vr, vj]
    for i, j in T.grid(n, 6):
        with T.block("Y"):
            vi, vj = T.axis.remap("SS", [i, j])
            Y[vi, vj] = T.max(P[vi, vj], 0.0)


def test_each_version_has_its_own_blocks_scratch_and_schedule():
    with scheduled(layer, sizes=SIZES) as sch:
        own = list(map(sch.get_block, "SPY"))
        s0, p0, y0, s1, p1, y1, s2, p2, y2 = sch.version(own, "n", [1, 4])
        assert [s2, p2, y2] == own
        assert block_names(sch)[::3] == ["S_v0", "S_v1", "S"]
        assert sch.get(p1).reads == ["S_v1", "W"] and sch.get_producers(y1) == [p1]
        assert sch.get_consumers(y0) == []

        sch.compute_inline(s0)
        sch.rfactor(sch.split(sch.get_loops(p0)[2], [None, 2])[1], 0)

        sch.pad_einsum(p1, [1, 4, 1])
        sch.reindex(p1, ("read", 0))
        sch.parallel(sch.get_loops(s1)[0])

        packed, tile = sch.cache_read(p2, "W", "global"), sch.cache_write(p2, 0, "local")
        sch.transform_layout(p2, "W_global", lambda r, j: (j // 4, r, j % 4), pad_value=0)
        rows, _ = sch.split(sch.get_loops(p2)[0], [None, 4])
        sch.compute_at(s2, rows)
        sch.reverse_compute_at(tile, rows)
        sch.reverse_compute_inline(y2)
        sch.parallel(rows)
        assert p2 in sch.get_consumers(packed)
    first, second, third = sch.func.script().replace("elif", "else:").split("\n    else:")
    assert "_rf" in first and "W_pad" in second and "W_global" in third
    assert "W_pad" not in first + third and "W_global" not in first + second


def test_versions_nest_and_share_what_other_statements_use():
    sch = tb.Schedule(layer)
    few, many = sch.version(["P"], "n", [2])
    short, _, _ = sch.version([few], "k", [0, 3])
    sch.version([many], "k", [3])
    assert sch.get(short).reads == ["S", "W"] and sch.get(short).writes == ["P"]
    assert len(sch.get_producers("Y")) == 5
    sch.cache_write(short, 0, "local")
    assert_equivalent(layer, sch, sizes=())
    kernel, rng = tb.compile(sch), np.random.default_rng(0)
    for n, k in np.ndindex(5, 6):
        a, w, y = (rng.integers(-4, 5, s).astype("float32") for s in [(n, k), (k, 6), (n, 6)])
        kernel(a, w, y)
        np.testing.assert_array_equal(y, np.maximum((a + 1) @ w, 0))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((["S", "Y"], "n", [4]), "another statement stands between"),
        ((["S"], "m", [4]), "no size is named 'm'; the function has `n`, `k`"),
        ((["S"], "n", [4, 4]), "rising"),
        ((["S"], "n", [-1]), "rising"),
        ((["S"], "n", []), "rising"),
        (("S", "n", [4]), "a list of blocks"),
    ],
)
def test_bad_arguments_are_refused(arguments, message):
    sch = tb.Schedule(layer)
    with refused(sch, message):
        sch.version(*arguments)


def test_blocks_of_different_versions_are_refused():
    sch = tb.Schedule(layer)
    blocks = sch.version(["P"], "n", [2])
    with refused(sch, "not in the same block and version"):
        sch.version(blocks, "k", [2])
