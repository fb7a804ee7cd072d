"""Runs ptxas on a kernel."""

import subprocess

from tirbridge.target.toolkit import find_ptxas


def assemble(kernel, folder):
    """What ptxas reports."""
    (folder / "k.ptx").write_text(kernel.source("ptx"))
    command = [find_ptxas(), "-v", f"-arch={kernel.target.arch}", "k.ptx", "-o", "k.cubin"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stderr
