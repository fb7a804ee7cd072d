"""A script reads the same however it was saved, and from a notebook."""

import json

import numpy as np
import pytest

import tirbridge as tb
from support.children import run_python
from support.running import check
from tirbridge import script as T
from tirbridge.commands.cli import main

DOUBLE = """
from tirbridge import script as T

@T.prim_func
def double(A: T.Buffer((8,), "int32"), B: T.Buffer((8,), "int32")):
    for i in range(8):
        with T.block("B"):
            v = T.axis.spatial(8, i)
            B[v] = A[v] \\
                * 2
"""
A = np.arange(8, dtype="int32")


SAVINGS = {
    "windows": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "old mac": lambda text: text.replace("\n", "\r").encode(),
    "tabs": lambda text: text.replace("    ", "\t").rstrip().encode(),
}


@pytest.mark.parametrize("save", SAVINGS.values(), ids=SAVINGS)
@pytest.mark.parametrize("suffix", ["py", "mlir"])
def test_the_command_reads_files_as_people_save_them(save, suffix, tmp_path, capfd):
    function = T.from_source(DOUBLE)
    sch = tb.Schedule(function)
    sch.split(sch.get_loops("B")[0], [None, 2])
    program, trace = tmp_path / f"my kernel é.{suffix}", tmp_path / "my trace.json"
    program.write_bytes(save(DOUBLE if suffix == "py" else str(function)))
    trace.write_bytes(save(json.dumps(sch.trace.as_json(), indent=4)))
    assert main(["compile", str(program), "--trace", str(trace), "--emit", "script"]) == 0
    assert tb.structural_equal(T.from_source(capfd.readouterr().out), sch.mod)


@pytest.mark.parametrize("save", SAVINGS.values(), ids=SAVINGS)
def test_python_runs_such_a_file(save, tmp_path):
    path = tmp_path / "my kernel é.py"
    path.write_bytes(save(DOUBLE))
    exec(compile(path.read_bytes(), path, "exec"), namespace := {})
    check(namespace["double"], A, gives=A * 2)


NOTEBOOK = """
import json, sys
from IPython.core.interactiveshell import InteractiveShell

shell = InteractiveShell.instance()
# What tells a notebook from a terminal.
shell.kernel = None
shown = []
shell.display_pub.publish = lambda data, **_: shown.append(data)
for cell in json.load(sys.stdin):
    shell.run_cell(cell, store_history=True).raise_error()
assert len(shown) == 2 and "<span" in shown[1]["text/html"] and "* 3" in shown[1]["text/plain"]
"""


def test_a_notebook(tmp_path):
    """IPython keeps a cell only in linecache, and compiles its statements one by one."""
    cells = ["import numpy as np, tirbridge as tb\na = np.arange(8, dtype='int32'); b = a * 0"]
    for factor in (2, 3):
        cells.append(DOUBLE.replace("* 2", f"* {factor}").rstrip())
        cells.append(f"%time tb.compile(double)(a, b)\nassert (b == a * {factor}).all()")
        cells.append("tb.Schedule(double).show()")
    run_python(NOTEBOOK, input=json.dumps(cells), IPYTHONDIR=str(tmp_path))
