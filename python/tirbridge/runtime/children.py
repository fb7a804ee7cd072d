"""Starts another Python that imports what this one would."""

import os
import subprocess
import sys
from typing import Any


def start_python(*arguments: str, **options: Any) -> "subprocess.Popen[bytes]":
    """It reads from a pipe, and what it prints is dropped. `options` are those of `Popen`."""
    # With `-P`, a file in the current folder cannot stand in for a module.
    return subprocess.Popen(
        [sys.executable, "-P", *arguments],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
        **options,
    )
