"""Runs the lit suite. `.venv/bin/lit -v FILE` runs one file."""

import re

import pytest

from support.children import try_python
from support.paths import LIT


def test_lit(tmp_path):
    options = "--succinct", "--verbose", "--no-progress-bar", f"--param=output={tmp_path}"
    done = try_python("from lit.main import main; main()", *options, LIT)
    if done.returncode:
        pytest.fail(done.stdout + done.stderr, pytrace=False)
    files = [path for path in LIT.rglob("*.mlir") if path.parent.name != "Inputs"]
    assert re.search(r"Passed: (\d+)", done.stdout)[1] == str(len(files))
