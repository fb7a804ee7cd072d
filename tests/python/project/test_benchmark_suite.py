"""The benchmark scripts run, check their results and hold their targets. No speed is asserted."""

import re
import subprocess
import sys
from xml.etree import ElementTree

import pytest
import torch

import held_out
import operators
import report
import tirbridge as tb
from families.products import dense
from measuring import Race, Result
from nests import Size
from support.paths import ROOT

OPERATORS = operators.SUITE + held_out.SUITE


def run(script, *arguments):
    """The scripts configure the libraries as they load, so each gets a process of its own."""
    command = [sys.executable, ROOT / "tests/benchmarks" / script, *arguments]
    return subprocess.run(command, capture_output=True, text=True)


def test_the_two_sets_are_distinct_and_a_third_of_each_is_symbolic():
    assert len({each.name for each in OPERATORS}) == len(OPERATORS)
    for suite in operators.SUITE, held_out.SUITE:
        assert 3 * sum(bool(each.sizes) for each in suite) >= len(suite)


def test_a_wrong_result_is_not_timed():
    operator = dense(Size("rows", 3), 20, 7, "bias, relu, residual")
    inputs = operator.inputs()
    expected, kernel = operator.expected(inputs), tb.compile(operator.function)
    operator.check(kernel, inputs, expected)
    for call in operator.peers(*inputs).values():
        assert operator.is_right(torch.as_tensor(call()), expected)
    assert not operator.is_right(expected.float().T.contiguous().T, expected)
    for wrong in lambda *_: None, lambda x, *rest: kernel(x * 1.01, *rest):
        with pytest.raises(AssertionError, match="is wrong"):
            operator.check(wrong, inputs, expected)


@pytest.mark.parametrize(
    ("change", "missed"),
    [
        ({}, []),
        ({"races": {1: Race(1, "torch", 1, 1.1), 2: Race(0.5, "torch", 1, 2)}}, ["Geometric"]),
        ({"races": {1: Race(1, "torch", 2, 2), 2: Race(0.6, "torch", 1, 2)}}, ["Two"]),
        ({"races": {1: Race(1, "torch", 0.8, 0.8)}}, ["Geometric", "Worst"]),
        ({"over_unscheduled": 0.9}, ["Worst"]),
        ({"share_of_peak": 0.89}, ["Least"]),
        ({"compile_seconds": 0.35}, ["Schedule"]),
    ],
)
def test_each_target_can_be_missed(change, missed):
    races = {1: Race(1, "torch", 2, 2), 2: Race(0.5, "torch", 1, 2)}
    result = Result(report.HEADLINE, 1, 0.1, 0.2, races, 9, 0.95, [])._replace(**change)
    assert [each.name.split()[0] for each in report.judge([result]) if not each.is_met] == missed


@pytest.mark.long
@pytest.mark.parametrize("operator", OPERATORS, ids=range(len(OPERATORS)))
def test_each_program_agrees_with_its_reference(operator):
    inputs = operator.inputs()
    operator.check(tb.compile(operator.function), inputs, operator.expected(inputs))


@pytest.mark.long
def test_one_operator_is_raced_and_written(tmp_path):
    page = tmp_path / "performance.md"
    page.write_text("Before\n<!-- suite: begin -->\nstale\n<!-- suite: end -->\nAfter\n")
    done = run("suite.py", "^dense 9x1536x384", "--write", "--docs", tmp_path)
    text = page.read_text()
    assert "stale" not in text, done.stderr
    assert done.returncode == ("Misses its target" in done.stderr), done.stderr
    assert text.startswith("Before\n<!-- suite: begin -->\n")
    assert text.endswith(f"{done.stdout}\n<!-- suite: end -->\nAfter\n")

    ((name, row),) = re.findall(r"^\| (dense .*?) \|(.*)", text, re.M)
    # One thread, two threads, the unscheduled program, and AVX2 on a CPU that has more.
    assert row.count(report.TIMES) == 3 + ("AVX2: 1 thread" in text)
    assert name in ElementTree.parse(tmp_path / "performance.svg").getroot().itertext()


@pytest.mark.long
@pytest.mark.parametrize("command", [("suite.py", "--quick"), ("tuning.py", "--seconds=2")])
def test_a_script_gives_a_line_for_an_operator_and_the_mean(command):
    done = run(*command, "^layer norm 9x")
    assert done.returncode == 0, done.stderr
    *_, line, mean = done.stdout.splitlines()
    assert "layer norm 9" in line and re.search(r"\d\.\d\d" + report.TIMES, mean)[0] in line
