"""The benchmark suite runs, and writes its table and its chart. No speed is asserted."""

import re
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from support.paths import ROOT

pytest.importorskip("tvm")

# The suite configures thread pools as it loads, so it gets a process of its own.
PROGRAM = """
import pathlib, sys
import suite
from operators import matmul
from peak import build_peak
build_peak(10**6)
operators = [(matmul, 8, 32, 16), (matmul, 4, 4, 4)]
sys.exit(suite.main(["8x32", "--write"], operators, pathlib.Path(sys.argv[1])))
"""


@pytest.mark.long
def test_one_operator_is_raced_and_written(tmp_path):
    page = tmp_path / "performance.md"
    page.write_text("Before\n<!-- suite: begin -->\nstale\n<!-- suite: end -->\nAfter\n")
    done = subprocess.run(
        [sys.executable, "-c", PROGRAM, tmp_path],
        cwd=ROOT / "tests/benchmarks",
        capture_output=True,
        text=True,
    )
    text = page.read_text()
    assert "stale" not in text, done.stderr
    assert done.returncode == ("Misses its target" in done.stderr), done.stderr
    assert text.startswith("Before\n<!-- suite: begin -->\n")
    assert text.endswith(f"{done.stdout}\n<!-- suite: end -->\nAfter\n")

    (name, row), (_, threaded) = re.findall(r"^\| (matmul \S+) (.*)", text, re.M)
    assert name.replace("\N{MULTIPLICATION SIGN}", "x") == "matmul 8x32x16"
    # Three peers and the fastest, on one thread and on two.
    assert (row + threaded).count("\N{MULTIPLICATION SIGN}") == 8, done.stderr
    assert name in ElementTree.parse(tmp_path / "performance.svg").getroot().itertext()
