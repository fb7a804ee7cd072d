"""`rfactor` takes an argmax or an argmin however it is written, and keeps every bit of it."""

import numpy as np
import pytest

import tirbridge as tb
from support.paired import FORMS, assert_same_bits, awkward_rows, paired
from support.running import assert_round_trips
from support.scheduling import block_names, refused, scheduled
from tirbridge import script as T


def in_lanes(function, lanes=4):
    sch = tb.Schedule(function)
    _, inner = sch.split(sch.get_loops("arg")[-1], [None, lanes])
    sch.rfactor(inner, -1)
    sch.vectorize(inner)
    return sch


@pytest.mark.sampled(5)
@pytest.mark.parametrize("form", FORMS)
def test_each_form_keeps_its_bits(form):
    function = paired(form)
    sch = in_lanes(function)
    assert block_names(sch) == ["arg_rf", "arg_best", "arg_position", "arg"]
    assert_round_trips(sch.func)
    assert_same_bits(function, tb.compile(sch), [awkward_rows(n) for n in (0, 1, 3, 11)])


@pytest.mark.sampled(60)
@pytest.mark.parametrize("index", ["int32", "int64", "index"])
@pytest.mark.parametrize("dtype", ["float16", "float64", "int8", "uint8", "int64"])
@pytest.mark.parametrize("form", ["if", "last", "least", "topi"])
def test_types(form, dtype, index):
    function = paired(form, dtype, index)
    rows = [awkward_rows(n, dtype) for n in (0, 5, 70)]
    assert_same_bits(function, tb.compile(in_lanes(function, 16)), rows)


@pytest.mark.sampled(36)
@pytest.mark.parametrize("start", [None, "0.0", "float('nan')", "X[vi, 0]"])
@pytest.mark.parametrize("form", FORMS)
def test_any_start(form, start):
    function = paired(form, start=start)
    assert_same_bits(function, tb.compile(in_lanes(function)), map(awkward_rows, (1, 9)))


@pytest.mark.sampled(26)
@pytest.mark.parametrize("factors", [(0,), (1,), (0, 2), (2, 0)])
@pytest.mark.parametrize("form", FORMS)
def test_any_loop_and_parts_of_parts(form, factors):
    function = paired(form, columns=22)
    sch = tb.Schedule(function)
    loops = sch.split(sch.get_loops("arg")[-1], [None, 3, 2])
    for at in factors:
        sch.rfactor(loops[at], 0)
    assert_same_bits(function, tb.compile(sch), [awkward_rows(22)])


def test_the_result_is_numpys():
    x = awkward_rows(37)
    best, found = np.empty(len(x), "float32"), np.empty(len(x), "int32")
    tb.compile(in_lanes(paired("numpy"), 8))(x, best, found)
    np.testing.assert_array_equal(found, x.argmax(1))
    np.testing.assert_array_equal(best, x.max(1))


@pytest.mark.long
def test_a_masked_argmax_of_a_whole_array_with_indices_from_a_table():
    @T.prim_func
    def masked(X: T.Buffer((7, 9)), Ids: T.Buffer((7, 9), "int32"), At: T.Buffer((), "int32")):
        Best = T.alloc_buffer(())
        for i, j in T.grid(7, 9):
            with T.block("arg"):
                vi, vj = T.axis.remap("RR", [i, j])
                with T.init():
                    Best[()] = -9.0
                    At[()] = 99
                if Ids[vi, vj] != 0:
                    if X[vi, vj] > Best[()]:
                        Best[()] = X[vi, vj]
                        At[()] = Ids[vi, vj] * 100 + vj

    for at in (0, 1):
        with scheduled(masked, sizes=(1, 2, 3)) as sch:
            sch.rfactor(sch.get_loops("arg")[at], 0)


OTHERS = [
    # The index sees the new maximum, so it is never better.
    "B[vi] = T.max(B[vi], x); I[vi] = T.Select(x > B[vi], vk, I[vi])",
    "I[vi] = T.Select(x < B[vi], vk, I[vi]); B[vi] = T.max(B[vi], x)",
    "I[vi] = T.Select(x > B[vi], I[vi] + 1, I[vi]); B[vi] = T.max(B[vi], x)",
    "I[vi] = T.Select(x > B[vi] + 1, vk, I[vi]); B[vi] = T.max(B[vi], x)",
    "I[vi] = T.Select(x > B[vi], vk, I[vi]); B[vi] = T.max(B[vi], x * 2)",
    "I[vi] = T.Select(x > B[vi] and vk % 2 == 0, vk, I[vi]); B[vi] = T.max(B[vi], x)",
    "I[vi] = T.Select(x > B[vi], vk, 0); B[vi] = T.max(B[vi], x)",
    "I[vi] = T.Select(x > B[0], vk, I[vi]); B[vi] = T.max(B[vi], x)",
]


@pytest.mark.parametrize("body", OTHERS)
def test_what_only_looks_like_one_is_refused(body):
    sch = tb.Schedule(paired(body))
    with refused(sch, "is not reduced by|running value"):
        sch.rfactor(sch.get_loops("arg")[1], 0)


def test_ties_by_an_index_that_falls_are_refused():
    sch = tb.Schedule(paired(FORMS["topi"].replace("vk", "(50 - vk)"), columns=9))
    with refused(sch, "index that may not rise"):
        sch.rfactor(sch.get_loops("arg")[1], 0)
