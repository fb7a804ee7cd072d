"""Runs Python in another process."""

import os
import subprocess
import sys

from support.paths import TESTS

# tvm-ffi imports torch if it can, which takes seconds.
_START = "import sys; sys.modules['torch'] = None\n"


def try_python(code, *arguments, before=(), cwd=None, input=None, **variables):
    """The finished process. It can import `support`, and has only the `OMP_` variables given."""
    inherited = {key: value for key, value in os.environ.items() if not key.startswith("OMP_")}
    return subprocess.run(
        [*before, sys.executable, "-c", _START + code, *map(str, arguments)],
        cwd=cwd,
        input=input,
        env=inherited | {"PYTHONPATH": str(TESTS)} | variables,
        capture_output=True,
        text=True,
        timeout=300,
    )


def run_python(code, *arguments, **options):
    """What the process prints. It must succeed."""
    done = try_python(code, *arguments, **options)
    assert done.returncode == 0, f"status {done.returncode}\n{done.stdout}{done.stderr[-3000:]}"
    return done.stdout
