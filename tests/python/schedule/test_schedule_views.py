"""`fold_views` and `unflatten` leave plain subscripts, and the result as it was."""

import numpy as np
import pytest

import tirbridge as tb
from support.scheduling import extents, refused, scheduled
from support.views import VIEWS, through
from tirbridge import script as T


def run(program, x, shape):
    tb.compile(program)(x, y := np.zeros(shape, "float32"))
    return y


@pytest.mark.parametrize("name", VIEWS)
@pytest.mark.sampled(3)
def test_a_view_folds_into_the_subscript(name):
    sch = tb.Schedule(through(name))
    sch.fold_views("copy")
    sch.unflatten("copy")
    script = sch.func.script()
    assert "%" not in script
    x = np.arange(5 * 4 * 6, dtype="float32").reshape(5, 4, 6)
    expected = VIEWS[name].reference(x)
    np.testing.assert_array_equal(run(sch, x, expected.shape), expected)


def test_a_view_that_does_not_fit_is_still_an_error():
    sch = tb.Schedule(through("window"))
    sch.fold_views("root")
    with pytest.raises(tb.BoundsError, match="view of `arg0`"):
        run(sch, np.zeros((2, 4, 6), "float32"), (2, 3))


def test_an_access_that_may_leave_its_view_is_refused():
    sch = tb.Schedule(through("window", columns="%c4"))
    with refused(sch, "may leave its view of `arg0`"):
        sch.fold_views("copy")


@T.prim_func
def heads(X: T.Buffer(("m", "n", 6)), Y: T.Buffer(("m", 2, "n"))):
    P = T.alloc_buffer((m * n, 6))
    for i, j in T.grid(m * n, 6):
        with T.block("P"):
            vi, vj = T.axis.remap("SS", [i, j])
            P[vi, vj] = X[vi // n, vi % n, vj] + vi
    for b, h, i, d in T.grid(m, 2, n, 3):
        with T.block("Y"):
            vb, vh, vi, vd = T.axis.remap("SSSR", [b, h, i, d])
            with T.init():
                Y[vb, vh, vi] = 0.0
            Y[vb, vh, vi] += P[vb * n + vi, vh * 3 + vd]


def test_scratch_and_loops_split_together():
    with scheduled(heads, sizes=(0, 1, 3)) as sch:
        sch.unflatten("root")
        assert extents(sch, "P") == ["m", "n", 6]
        assert "P[vb, vi, vh * 3 + vd]" in sch.func.script()
        sch.compute_at("P", sch.get_loops("Y")[0])


def test_one_block_leaves_shared_scratch_alone():
    with scheduled(heads, sizes=(3,)) as sch:
        sch.unflatten("P")
        assert "P[vi_0 * n + vi_1, vj]" in sch.func.script()


@pytest.mark.parametrize(
    ("extent", "subscript", "loops"),
    [
        (24, "vk // 6, vk % 6", [4, 6]),
        (22, "vk // 6, vk % 6", [22]),
        (24, "vk % 4, vk // 4", [24]),
        (8, "vk // 2, 0", [8]),
        (24, "vk // 3 // 2, vk // 3 % 2 * 3 + vk % 3", [4, 2, 3]),
    ],
)
@pytest.mark.sampled(2)
def test_only_a_reshape_that_comes_out_even_splits_a_loop(extent, subscript, loops):
    function = T.from_source(f"""
@T.prim_func
def f(X: T.Buffer((4, 6)), Y: T.Buffer(())):
    for k in range({extent}):
        with T.block("Y"):
            vk = T.axis.reduce({extent}, k)
            with T.init():
                Y[()] = 1.0
            Y[()] += X[{subscript}] * vk
""")
    with scheduled(function) as sch:
        sch.unflatten("Y")
        assert extents(sch, "Y") == loops
