"""Starts another Python that imports what this one would."""

import os
import subprocess
import sys
from typing import Any

from tirbridge.runtime.loader import shared_runtime
from tirbridge.runtime.threads import list_cores


def start_python(*arguments: str, **options: Any) -> "subprocess.Popen[bytes]":
    """It reads from a pipe, and what it prints is dropped. `options` are those of `Popen`."""
    # With `-P`, a file in the current folder cannot stand in for a module.
    child = subprocess.Popen(
        [sys.executable, "-P", *arguments],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
        **options,
    )
    # It starts on the cores of this thread, which OpenMP may have bound to one.
    os.sched_setaffinity(child.pid, list_cores(shared_runtime()))
    return child
