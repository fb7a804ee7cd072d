"""A step edits in place: what a refusal puts back, and what a step leaves unread."""

import gc
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import pytest

import tirbridge as tb
from support.programs import stages
from support.scheduling import assert_equivalent, current_text, refused, scheduled
from tirbridge.analysis.accesses import Analysis
from tirbridge.schedule import step


def chain(count, size=6):
    names = ["X", *(f"S{at}" for at in range(count - 1)), "Y"]
    loops, shape = f"i:{size} j:{size}", f"[{size},{size}]"
    nests = [(b, loops, f"{b}[vi, vj] = {a}[vi, vj] - {a}[vj, vi] * 2") for a, b in pairwise(names)]
    scratch = " ".join(name + shape for name in names[1:-1])
    return stages(f"X{shape} Y{shape}", *nests, scratch=scratch)


EDITS = {
    "one nest": lambda sch: sch.split(sch.get_loops("S1")[0], [None, 4]),
    "a new statement": lambda sch: sch.cache_read("S2", 0, "local"),
    "a lost statement": lambda sch: sch.compute_inline("S0"),
    "a moved statement": lambda sch: sch.compute_at("S2", sch.get_loops("Y")[0]),
    "an allocation": lambda sch: sch.storage_align("S1", 0, 0, 8, 1),
    "the type of scratch": lambda sch: sch.transform_layout("S1", "S1", lambda i, j: (j, i)),
    "the signature": lambda sch: sch.transform_layout("Y", "Y", lambda i, j: (j, i)),
    "the attributes": lambda sch: sch.annotate(sch.get_block("root"), "hint", 1),
}


@pytest.mark.parametrize("size", [6, "n"])
@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.sampled(5)
def test_nested_attempts_are_undone(edit, size):
    with scheduled(chain(4, size)) as sch:
        inner = sch.get_loops("Y")[1]
        start = current_text(sch)
        with refused(sch, "outer"), sch._all_or_nothing():
            EDITS[edit](sch)
            assert current_text(sch) != start
            for other in (each for name, each in EDITS.items() if name != edit):
                with refused(sch, "inner"), sch._all_or_nothing():
                    other(sch)
                    raise tb.ScheduleError("inner")
            raise tb.ScheduleError("outer")
        EDITS[edit](sch)
        sch.unroll(inner)


def test_an_interrupted_step_is_undone(monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    with scheduled(chain(3)) as sch:
        start = current_text(sch)
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(step.Step, "tidy", interrupt)
            sch.compute_at("S1", sch.get_loops("Y")[0])
        assert current_text(sch) == start
        sch.compute_inline("S0")


def test_a_step_inside_a_step_is_refused():
    def index_map(i, j):
        sch.compute_inline("S0")
        return j, i

    sch = tb.Schedule(chain(3))
    with refused(sch, "inside another"):
        sch.transform_layout("S0", "S0", index_map)


def test_a_copy_outlives_its_schedule():
    sch = tb.Schedule(chain(3))
    sch.compute_inline("S0")
    other = sch.copy()
    del sch
    gc.collect()
    other.compute_inline("S1")
    assert_equivalent(chain(3), other)


def test_a_thread_never_sees_half_a_step():
    sch = tb.Schedule(chain(12))
    with ThreadPoolExecutor(1) as pool:
        steps = pool.submit(lambda: [sch.cache_read(f"S{at}", 0, "local") for at in range(11)])
        while not steps.done():
            text = str(sch._drafts[sch._current].copy_module())
            assert text.count("tir.block") == text.count("tir.alloc") + 1
        assert len(steps.result()) == 11


@pytest.mark.parametrize("target", ["cpu", "gpusim"])
def test_the_rules_read_each_stage_a_fixed_number_of_times(target, monkeypatch):
    def count_reads(count):
        read.clear()
        tb.auto_schedule(chain(count, 64), target)
        return len(read)

    read, original = [], Analysis._read_accesses
    monkeypatch.setattr(
        Analysis, "_read_accesses", lambda self, ops: read.extend(ops) or original(self, ops)
    )
    assert 0 < count_reads(24) <= 2.5 * count_reads(12)


def test_an_analysis_lasts_until_more_than_a_kind_changes():
    sch = tb.Schedule(chain(2))

    def analysis():
        with sch._look(sch.func.name, "look") as look:
            return look.analysis

    first = analysis()
    i, j = sch.get_loops("Y")
    sch.parallel(i)
    sch.unroll(j)
    assert analysis() is first
    sch.reorder(j, i)
    assert (second := analysis()) is not first
    with refused(sch, "undone"), sch._all_or_nothing():
        sch.split(j, [None, 2])
        third = analysis()
        raise tb.ScheduleError("undone")
    assert analysis() not in (second, third)
    assert_equivalent(chain(2), sch)
