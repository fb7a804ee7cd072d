"""Users' text stays text, and files read the same however they were saved."""

import ast
import json
import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from xml.etree import ElementTree

import numpy as np
import pytest

import tirbridge as tb
from support.paths import SAMPLES
from support.running import assert_round_trips, check
from tirbridge import script as T
from tirbridge.commands.cli import main
from tirbridge.tuning.database import Database, Key
from tirbridge.tuning.plot import write_plot

NAMES = ["a\"b'c\\", "%s%n%d{0}", "one\ntwo\r\u2028", "名前 שם", "<b>&$(exit 1); -o `x`", "\x01_"]
NAMES += ["llvm", '{"tirbridge library": ']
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


def named(name):
    """A function in which all that can have a name has this one."""
    text = f"""
def f(A: T.Buffer((8,), "int32"), B: T.Buffer((8,), "int32")):
    T.func_name({name!r})
    assert A[0] == 0, {name!r}
    for i in T.serial(8, annotations={{{name!r}: {name!r}}}):
        with T.block({name!r}):
            B[i] = A[i] * 2
"""
    spelled = "".join(f"\\{byte:02X}" for byte in name.encode())
    mlir = str(T.from_source(text)).replace('tir.name = "A"', f'tir.name = "{spelled}"')
    return tb.parse(mlir.replace("%i from", f'%i as "{spelled}" from'))[name]


@pytest.mark.parametrize("name", NAMES)
def test_a_name_survives_scripts_traces_and_linking(name, tmp_path):
    function = named(name)
    assert_round_trips(function)
    sch = tb.Schedule(function)
    (loop,) = sch.get_loops(sch.get_block(name))
    assert sch.get(loop).name == name
    sch.annotate(loop, name, [name, {name: 1}])
    sch.place(name, name)
    typed, stored = tb.Schedule(function), tb.Schedule(function)
    exec(str(sch.trace), {"sch": typed})
    tb.Trace.from_json(json.dumps(sch.trace.as_json())).apply_to_schedule(stored)
    for again in (typed.func, stored.func, T.from_source(sch.func.script())):
        assert tb.structural_equal(again, sch.func)

    kernel = tb.compile(sch, devices={name: "cpu"})
    assert kernel.plan.placement == {name: name}
    assert len(str(kernel.plan).splitlines()) == 1 + len(kernel.plan.steps)
    path = tmp_path / f"-{name}.so"
    tb.compile(function).export(path)
    for runner in (kernel, tb.load(path)[name]):
        runner(A, b := np.zeros_like(A))
        assert (b == A * 2).all()
        with pytest.raises(RuntimeError) as caught:
            runner(A + 1, b)
        assert name in str(caught.value)
        with pytest.raises(ValueError, match="8") as caught:
            runner(A[:3], b)
        assert f"`{name}`" in str(caught.value)


def test_names_in_a_plot(tmp_path):
    write_plot(path := str(tmp_path / "a plot.svg"), {name: [] for name in NAMES[:2] + NAMES[4:]})
    assert {NAMES[0], NAMES[1], NAMES[4]} <= set(ElementTree.parse(path).getroot().itertext())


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


@pytest.mark.parametrize("column", ["decisions", "trace"])
def test_a_database_cannot_hold_code(column, tmp_path, capsys):
    path = tmp_path / "tuning.db"
    path.write_bytes((SAMPLES / "v1/tuning.db").read_bytes())
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute(f"UPDATE trials SET {column} = '[print(1)]'")
        key = connection.execute("SELECT function, target, arguments FROM trials").fetchone()
    with closing(Database(path)) as database, pytest.raises(tb.Error, match="damaged"):
        database.read(Key(*key))
    assert not capsys.readouterr().out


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


@pytest.mark.parametrize("name", ["memset", "tirbridge_call", "llvm.memset"])
def test_a_private_function_hides_nothing(name):
    text = """
    func.func private @NAME(%A: memref<?xi32>) attributes {no_inline} {
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %n = memref.dim %A, %c0 : memref<?xi32>
      %zero = arith.constant 0 : i32
      scf.for %i = %c0 to %n step %c1 { memref.store %zero, %A[%i] : memref<?xi32> }
      return
    }
    func.func @main(%A: memref<?xi32>) {
      func.call @NAME(%A) : (memref<?xi32>) -> ()
      return
    }"""
    tb.compile(tb.parse(text.replace("NAME", name)))(a := np.ones(400, "int32"))
    assert not a.any()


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
    done = subprocess.run(
        [sys.executable, "-c", NOTEBOOK],
        input=json.dumps(cells),
        env=os.environ | {"IPYTHONDIR": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("start", ["", "x"])
def test_a_long_message_is_cut_between_characters(start):
    function = T.from_source(f"def f(A: T.Buffer((1,))): assert A[0] < 0, '{start}{'é' * 900}'")
    with pytest.raises(RuntimeError, match=r"éé$"):
        tb.compile(function)(np.ones(1, "float32"))


def test_a_name_that_a_linker_would_misread(tmp_path):
    with pytest.raises(tb.CompileError, match="reads `@` as a version"):
        tb.compile(named("a@b")).export(tmp_path / "k.so")
