"""Padding an axis that several stages hand on."""

import pytest

import tirbridge as tb
from support.formulas import Formulas
from support.running import assert_round_trips
from support.scheduling import extents, refused

LINES = """
    P[i, j] = X[i, j] * 2.0 + B[i]
    S[i] += P[i, j] * P[i, j]
    Y[i, j] = P[i, j] / S[i]"""


def program(symbolic=""):
    return Formulas(LINES, {"X": "i j", "B": "i"}, {"i": 13, "j": 5}, symbolic)


def outermost(sch, names):
    return [sch.get_loops(name)[0] for name in names]


@pytest.mark.parametrize("symbolic", ["", "i"])
@pytest.mark.parametrize("names", ["PS", "P", "S"])
def test_the_results_stay(names, symbolic):
    sch = tb.Schedule((own := program(symbolic)).function())
    sch.pad_stages(outermost(sch, names), 8)
    assert symbolic or [extents(sch, name)[0] for name in names] == [16] * len(names)
    assert_round_trips(sch.func)
    kernel = tb.compile(sch)
    for own.sizes["i"] in (13, 8, 0) if symbolic else (13,):
        own.check(kernel)


def test_a_sum_whose_init_is_apart_reads_no_new_element():
    sch = tb.Schedule((own := program()).function())
    sch.decompose_reduction("S", loop := sch.get_loops("S")[0])
    sch.pad_stages([loop], 8)
    own.check(tb.compile(sch))


def test_what_cannot_be_padded_is_refused():
    sch = tb.Schedule(program().function())
    with refused(sch, "must write dense scratch"):
        sch.pad_stages(outermost(sch, "PY"), 8)
    with refused(sch, "must run over one whole dimension"):
        sch.pad_stages([sch.get_loops("S")[1]], 8)
    with refused(sch, "has the extent 13, not 5"):
        sch.pad_stages([sch.get_loops("P")[1], sch.get_loops("S")[0]], 8)
    with refused(sch, "the multiple must be"):
        sch.pad_stages(outermost(sch, "P"), 0)
