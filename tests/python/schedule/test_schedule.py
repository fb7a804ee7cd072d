"""Handles, queries, annotations, copies and traces."""

import re

import pytest

import tirbridge as tb
from support.programs import matmul, padded_convolution, row_sum, two_stages
from support.running import script
from support.scheduling import assert_equivalent, extents, refused, scheduled
from tirbridge.analysis import isl_encoding


def names(sch, blocks):
    return [sch.get(block).name for block in blocks]


def test_queries():
    sch = tb.Schedule(padded_convolution)
    conv, root = sch.get_sblock("conv"), sch.get_block("root")
    assert names(sch, sch.get_child_blocks(root)) == ["pad", "conv", "relu"]
    assert names(sch, sch.get_producers(conv)) == ["pad"]
    assert names(sch, sch.get_consumers(conv)) == ["relu"]
    assert names(sch, sch.get_output_blocks(root)) == ["relu"]
    assert sch.get_child_blocks(sch.get_loops(conv)[2]) == [conv]
    assert sch.get_loops(root) == sch.get_producers(root) == []
    assert (sch.get(conv).reads, sch.get(conv).writes) == (["Pad", "W"], ["Sum"])
    assert tb.structural_equal(sch.func, padded_convolution)


def test_handles_follow_their_loops():
    sch = tb.Schedule(matmul("m"))
    i, j, k = sch.get_loops("C")
    sch.reorder(k, i)
    assert sch.get_loops("C") == [k, j, i]
    assert len({i, j, k, *sch.get_loops("C")}) == 3
    assert (sch.get(i).name, sch.get(i).extent, sch.get(k).extent) == ("i", "m", 10)
    assert "tir.id" not in str(sch.func)


def test_stale_and_foreign_handles():
    sch, other = tb.Schedule(two_stages()), tb.Schedule(two_stages())
    block, (loop,) = sch.get_block("P"), sch.get_loops("P")
    sch.compute_inline(block)
    for use in (sch.get, sch.unroll, sch.add_unit_loop):
        with refused(sch, "an earlier step removed this loop"):
            use(loop)
    with refused(sch, "an earlier step removed this block"):
        sch.get_loops(block)
    with refused(other, "another schedule"):
        other.unroll(loop)
    with refused(sch, "expected a loop"):
        sch.unroll(sch.get_block("Y"))
    with refused(sch, "no block is named `Q`; `f` has `Y`"):
        sch.get_block("Q")
    with refused(sch, "takes handles"):
        sch.unroll(object())
    with pytest.raises(TypeError, match="split: missing"):
        sch.split(loop)


def test_annotations():
    value = {"order": [0, 2.5, True], "note": 'a "quoted"\nline', "limit": float("inf")}
    with scheduled(row_sum()) as sch:
        i, _ = sch.get_loops("Y")
        for target in (i, sch.get_block("Y"), sch.get_block("root")):
            sch.annotate(target, "kept", value)
            sch.annotate(target, "dropped", 1)
            sch.unannotate(target, "dropped")
            assert sch.get(target).annotations == {"kept": value}
        assert sch.get(sch.split(i, [None, 2])[0]).annotations == {"kept": value}
        with refused(sch, "no annotation 'dropped'"):
            sch.unannotate("Y", "dropped")
        with refused(sch, "64-bit"):
            sch.annotate("Y", "big", 2**70)
    again = tb.Schedule(row_sum())
    exec(str(sch.trace), {"sch": again})
    assert str(again.func) == str(sch.func)


def test_copies_are_independent():
    sch = tb.Schedule(row_sum())
    i, k = sch.get_loops("Y")
    other = sch.copy()
    sch.split(i, [None, 2])
    other.reorder(k, i)
    assert (extents(sch, "Y"), extents(other, "Y")) == ([3, 2, 11], [11, 5])
    assert_equivalent(row_sum(), sch)
    assert_equivalent(row_sum(), other)


def test_a_module_of_several_functions():
    module = tb.Module({"sum": row_sum(), "product": matmul()})
    sch = tb.Schedule(module)
    with pytest.raises(tb.ScheduleError, match="call work_on with one of: `sum`, `product`"):
        sch.get_block("Y")
    rows = sch.get_loops(sch.get_block("Y", func_name="sum"))
    sch.work_on("product")
    sch.fuse(*sch.get_loops("C")[:2])
    sch.parallel(rows[0])
    with pytest.raises(tb.ScheduleError, match="belong to `sum` and to `product`"):
        sch.reorder(rows[0], sch.get_loops("C")[0])
    replay = tb.Schedule(module)
    tb.Trace.from_json(sch.trace.as_json()).apply_to_schedule(replay)
    assert str(replay.mod) == str(sch.mod) != str(module)


def test_show(capsys, monkeypatch):
    sch = tb.Schedule(row_sum())
    sch.parallel(sch.get_loops("Y")[0])
    sch.show()
    plain = capsys.readouterr().out
    assert "T.parallel(5)" in plain and plain.endswith("sch.parallel(l0)\n")
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    sch.show()
    coloured = capsys.readouterr().out
    assert coloured != plain and re.sub(r"\x1b\[[\d;]*m", "", coloured) == plain


def test_a_spent_budget_is_a_refusal(monkeypatch):
    sch = tb.Schedule(matmul())
    i, _, k = sch.get_loops("C")
    monkeypatch.setattr(isl_encoding, "BUDGET", 20)
    with refused(sch, "isl did not settle the question within 20 operations"):
        sch.reorder(k, i)
    monkeypatch.undo()
    sch.reorder(k, i)


def test_a_loop_around_a_while_is_proved_independent():
    function = script(
        'X: T.Buffer(4, "int32")',
        """
        for i in range(4):
            with T.block("X"):
                while X[i] < 0:
                    X[i] += 3
        """,
    )
    with scheduled(function) as sch:
        outer, _ = sch.split(*sch.get_loops("X"), [None, 3])
        sch.parallel(outer)
