"""Traces: the stored sample, bad ones, and what they print."""

import ast
import codecs
import json

import pytest

import tirbridge as tb
from support.paths import SAMPLES
from support.programs import padded_convolution, row_sum
from support.scheduling import assert_equivalent, refused

SAMPLE = SAMPLES / "v1/trace.json"


def test_the_stored_trace_of_version_1():
    data = SAMPLE.read_bytes()
    for saved in (
        data,
        codecs.BOM_UTF8 + data.replace(b"\n", b"\r\n"),
        data.decode().encode("utf-16"),
    ):
        sch = tb.Schedule(padded_convolution)
        tb.Trace.from_json(saved).apply_to_schedule(sch)
        assert sch.trace.as_json()["steps"] == json.loads(data)["steps"]
    assert_equivalent(padded_convolution, sch)


def test_a_trace_holds_only_the_queries_that_its_steps_need():
    sch = tb.Schedule(padded_convolution)
    sch.get_loops(sch.get_block("pad"))
    block = sch.get_block("conv")
    sch.get_producers(block)
    sch.get_loops(sch.get_child_blocks("root")[1])
    sch.split(sch.get_loops(block)[0], [None, 2])
    sch.unroll(sch.get_loops(block)[1])
    sch.annotate(sch.get_loops(block)[2], "note", {"handle": "l9"})
    sch.get_consumers(block)
    assert sch.trace.as_python() == [
        'b0, b1, b2 = sch.get_child_blocks("root")',
        "l3, l4, l5, l6, l7, l8 = sch.get_loops(b1)",
        "l9, l10 = sch.split(l3, [None, 2])",
        "sch.unroll(l10)",
        'sch.annotate(l4, "note", {"handle": "l9"})',
    ]
    again = tb.Schedule(padded_convolution)
    exec(str(sch.trace), {"sch": again})
    assert str(again.func) == str(sch.func) and str(again.trace) == str(sch.trace)


def trace_of(*steps, version=1):
    listed = [dict(zip(("primitive", "arguments", "results"), step)) for step in steps]
    return {"format": "tirbridge-trace", "version": version, "steps": listed}


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ("{", "not JSON"),
        ("[" * 100_000, "not JSON"),
        ([[], []], "not a trace"),
        (trace_of(version=2), "version 2, but this tirbridge reads up to 1"),
        (trace_of(("copy", {}, None)), "step 1 .* no primitive 'copy'"),
        (trace_of(("unroll", {"loop": {"handle": "l0"}}, None)), "no earlier step gives"),
        (trace_of(("unroll", {}, None)), "missing"),
        (trace_of(("get_block", {"name": "Y", "x": 1}, "b0")), "no argument 'x'"),
        (trace_of(("get_block", {"name": "Y"}, "import os")), "malformed"),
        (trace_of(("fuse", {"loops": 3}, "l0")), "step 1"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_traces(data, cause):
    with pytest.raises(tb.ScheduleError, match=cause):
        tb.Trace.from_json(data)


def test_a_failed_replay_changes_nothing():
    source = tb.Schedule(row_sum(rows=4))
    i, k = source.get_loops("Y")
    source.unroll(k)
    source.split(i, [2, 2])
    sch = tb.Schedule(row_sum(rows=5))
    with refused(sch, "step 3, `l2, l3 = sch.split.*give 4 iterations"):
        source.trace.apply_to_schedule(sch)


def trace_with(value, results=None):
    arguments = {"block_or_loop": "B", "ann_key": "k", "ann_val": value}
    step = {"primitive": "annotate", "arguments": arguments, "results": results}
    return json.dumps({"format": "tirbridge-trace", "version": 1, "steps": [step]})


@pytest.mark.parametrize(
    "text",
    [
        trace_with({"index_map": "lambda i: print(i)"}),
        trace_with({"float": "inf", "index_map": "print(1)"}),
        trace_with({"float": '1") or print("', "dict": {}}),
        trace_with({"handle": "print(1)"}),
        trace_with(1, results="print(1); x"),
        trace_with(1, results="sch"),
        trace_with(1).replace("annotate", "__init__"),
    ],
)
def test_a_trace_cannot_hold_code(text, capsys):
    with pytest.raises(tb.ScheduleError, match="step 1"):
        tb.Trace.from_json(text)
    assert not capsys.readouterr().out


def test_a_bare_nan_in_a_trace_prints_as_python():
    assert 'float("nan")' in str(tb.Trace.from_json(trace_with(float("nan"))))


def test_a_trace_prints_only_the_map_that_it_read():
    text = trace_with({"index_map": "lambda i, j: (i, print(1).AXIS_SEPARATOR, j)  # )"})
    python = str(tb.Trace.from_json(text))
    assert sum(isinstance(node, ast.Call) for node in ast.walk(ast.parse(python))) == 1
