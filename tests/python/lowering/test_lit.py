"""Runs each file of the lit suite."""

import subprocess
import sys

import pytest

from support.paths import LIT

FILES = sorted(str(path.relative_to(LIT)) for path in LIT.rglob("*.mlir"))


@pytest.mark.parametrize("name", FILES)
def test_lit(name, tmp_path):
    lit = [sys.executable, "-c", "from lit.main import main; main()"]
    result = subprocess.run(
        [*lit, "--verbose", f"--param=output={tmp_path}", LIT / name],
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert "Passed: 1" in result.stdout
