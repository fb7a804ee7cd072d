"""Profiles, remarks, source lines, dumps of the IR, and what a step has changed."""

import json
import os
import pickle
import re
import subprocess
import sys
import time
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest

import tirbridge as tb
from support.polybench import POLYBENCH
from support.running import noise, script
from tirbridge import script as T
from tirbridge.commands.cli import main

DENSE = """from tirbridge import script as T
@T.prim_func
def dense(X: T.Buffer(("n", 50)), W: T.Buffer((50, 70)), Y: T.Buffer(("n", 70)), S: T.Buffer(70)):
    for i, j in T.grid(n, 70):
        Y[i, j] = 0.0
        for k in range(50):
            Y[i, j] += X[i, k] * W[k, j]
    for i, j in T.grid(n, 70):
        S[j] += Y[i, j]
"""
MODEL = """
!x = tensor<?x32xf32>
func.func @f(%x: !x, %w: tensor<32x32xf32>) -> !x {
  %a = linalg.matmul ins(%x, %w : !x, tensor<32x32xf32>) outs(%x : !x) -> !x
  %b = linalg.matmul ins(%a, %w : !x, tensor<32x32xf32>) outs(%x : !x) -> !x
  return %b : !x
}"""


@pytest.fixture
def file(tmp_path):
    (path := tmp_path / "dense.py").write_text(DENSE)
    return path


def read(file):
    return T.from_source(file.read_text(), filename=str(file))


def call_dense(kernel, n):
    x, w, y, s = noise(n, 50), noise(50, 70), noise(n, 70), np.zeros(70, "f4")
    kernel(x, w, y, s)
    np.testing.assert_allclose(s, (x.astype("f8") @ w).sum(0), 1e-3, 1e-3)


def test_a_profile_counts_each_stage_at_the_sizes_of_the_calls(file):
    kernel = tb.compile(tb.Schedule(read(file)), profile=True)
    with pytest.raises(tb.Error, match="call it first"):
        kernel.profile()
    began = time.perf_counter()
    for n in 100, 300:
        call_dense(kernel, n)
    elapsed = time.perf_counter() - began
    product, total = (profile := kernel.profile(reset=True)).stages
    assert (product.name, product.source, total.source) == ("Y", "dense.py:7", "dense.py:9")
    assert (product.flops, total.flops) == (2 * 200 * 50 * 70, 200 * 70)
    assert total.bytes == 4 * (200 * 70 + 2 * 70)
    assert 0 < 2 * profile.seconds < elapsed and product.share + total.share == pytest.approx(1)
    assert re.search(r"Y +dense.py:7 +1 .*%", str(profile)) and "GFLOP/s in float32" in str(profile)
    call_dense(kernel, 1)
    assert kernel.profile().calls == 1


def test_a_schedule_keeps_the_count_of_a_product(file):
    kernel = tb.compile(tb.auto_schedule(read(file), constants=["W"]), profile=True)
    w, x, y = noise(50, 70), noise(37, 50), noise(37, 70)
    (layer := pickle.loads(pickle.dumps(kernel.with_constants(W=w))))(x, y, noise(70))
    np.testing.assert_allclose(y, x @ w, 1e-4, 1e-4)
    assert max(each.flops for each in layer.profile().stages) == 2 * 37 * 50 * 70


def test_a_triangle_is_sampled_and_a_sparse_row_is_unknown():
    program = POLYBENCH["cholesky"].resized(n=200)
    program.check(kernel := tb.compile(program.function(), profile=True))
    (stage,) = (profile := kernel.profile()).stages
    assert stage.flops == pytest.approx(200**3 / 3, 0.02)
    assert stage.roof.flops == profile.roofs[1].flops / 2
    body = "for i in range(2):\n for k in range(N[i]):\n  Y[i] += 1.5"
    kernel = tb.compile(script('N: T.Buffer(2, "int32"), Y: T.Buffer(2)', body), profile=True)
    kernel(np.int32([2, 3]), noise(2))
    assert kernel.profile().stages[0].flops is None and " ? " in str(kernel.profile())


@pytest.mark.parametrize(
    ("body", "flops", "moved"),
    [
        ("B[i] = A[i % 8] * 2.0", 1000, 4032),
        ("B[i] = A[i // 10] * A[i // 10 + 1]", 1000, 4404),
        ("T.atomic_add(B[i], A[i])", 1000, 12000),
        ("if A[i] > 0.0:\n  break\n B[i] = A[i] + 1.0", None, None),
    ],
)
def test_an_element_counts_once(body, flops, moved):
    function = script("A: T.Buffer(1000), B: T.Buffer(1000)", f"for i in range(1000):\n {body}")
    (kernel := tb.compile(function, profile=True))(noise(1000), noise(1000))
    (stage,) = kernel.profile().stages
    assert (stage.name, stage.runs, stage.flops, stage.bytes) == ("B", 1, flops, moved)


def test_a_model_has_a_row_for_each_call():
    model = tb.compile(tb.Graph.from_linalg(MODEL), profile=True)
    x, w = noise(20, 32), noise(32, 32)
    np.testing.assert_allclose(model(x, w), (x @ w + x) @ w + x, 1e-3, 1e-3)
    profile = model.profile()
    assert [each.name for each in profile.spans] == [each.label for each in model.program.calls]
    assert sum(each.flops for each in profile.stages) == pytest.approx(4 * 20 * 32 * 32, 0.3)


def test_what_cannot_be_profiled(file, tmp_path):
    with pytest.raises(tb.Error, match="not compiled with `profile=True`"):
        tb.compile(read(file)).profile()
    with pytest.raises(tb.CompileError, match="is for CPUs"):
        tb.compile(read(file), "cuda", profile=True)
    with pytest.raises(tb.CompileError, match="cannot be exported"):
        tb.compile(read(file), profile=True).export(tmp_path / "k.so")


def test_the_command_writes_a_table_a_plot_and_a_trace(file, tmp_path, capsys):
    outputs = "--plot", str(tmp_path / "roof.svg"), "--timeline", str(tmp_path / "calls.json")
    assert main(["profile", str(file), "--size", "n=64", "--repeat", "3", *outputs]) == 0
    assert "as the mean of 3" in capsys.readouterr().out
    drawn = (tmp_path / "roof.svg").read_text()
    assert "operations for each byte" in drawn and ">100<" in drawn and "$" not in drawn
    events = json.loads((tmp_path / "calls.json").read_text())["traceEvents"]
    assert [each["ph"] for each in events] == ["X"] * 6
    assert all(a["ts"] + a["dur"] <= b["ts"] + 1e-3 for a, b in pairwise(events))
    assert main(["profile", str(file), "--size", "n=64", "--timeline", str(file)]) == 1
    assert file.read_text() == DENSE


TILE = """
S = T.alloc_buffer(({0}, 64), scope="local")
for i in T.unroll({0}):
    for j in T.vectorized(64):
        S[i, j] = 0.0
for k in range(64):
    for i in T.unroll({0}):
        for j in T.vectorized(64):
            S[i, j] += X[k, i] * X[k, j]
for i in T.unroll({0}):
    for j in T.vectorized(64):
        Y[i, j] = S[i, j]"""


@pytest.mark.parametrize(
    ("body", "wanted"),
    [
        ("for i in T.vectorized(64):\n Y[0, i] = X[i, 0]", "load of `X` is a gather.*\n.*X.i, 0"),
        ("for i in T.vectorized(64):\n Y[i, 0] = X[0, i]", "store to `Y` is a scatter"),
        ("for i in T.vectorized(64):\n for k in range(i):\n  Y[0, i] += X[k, i]", "stays scalar"),
        ("for i in range(64):\n Y[0, i] = X[0, N[i]]", "bounds check of `X`.*\n.*N.i"),
        ("for i in T.parallel(64):\n Y[0, i] = X[0, N[i]]", "bounds check of `X`"),
        ("for i in T.parallel(63):\n Y[0, i + 1] = Y[0, i] / 3.0", "runs (serially|in order)"),
        ("for i in range(63):\n Y[1, N[i] % 64] /= 3.0", "one element at a time"),
        ("for i, j in T.grid(64, 64):\n Y[i, j] = X[j, i]", "`j` strides through `X`"),
        ("for i, k in T.grid(64, 64):\n Y[0, i] += X[i, k]", "`k` adds to `Y` one term at"),
        ("for i, j in T.grid(64, 64):\n Y[i, j] = X[i, j]", "^$"),
        (TILE.format(7), "spills \\d+ values"),
        (TILE.format(32), "sums in `S` are spilled"),
        (TILE.format(1), "^$"),
    ],
    ids=range(13),
)
def test_remarks(body, wanted):
    function = script(
        'X: T.Buffer((64, 64)), N: T.Buffer(64, "int32"), Y: T.Buffer((64, 64))', body
    )
    remarks = tb.remarks(function, "cpu -mtriple=x86_64-linux-gnu -mcpu=haswell")
    assert re.search(wanted, "\n".join(map(str, remarks)))
    assert all(each.place for each in remarks)


WINDOW = """
S = T.alloc_buffer((4, 24), scope="local")
for i in T.unroll(4):
    for j in T.vectorized(24):
        S[i, j] = 0.0
for c, s in T.grid(64, 3):
    for i in T.unroll(4):
        for j in T.vectorized(24):
            S[i, j] += X[c, i + s] * W[c, s, j]
for i in T.unroll(4):
    for j in T.vectorized(24):
        Y[i, j] = S[i, j]"""


def test_a_window_does_not_push_a_full_tile_out_of_its_registers():
    function = script(
        "X: T.Buffer((64, 6)), W: T.Buffer((64, 3, 24)), Y: T.Buffer((4, 24))", WINDOW
    )
    assert tb.remarks(function, "cpu -mtriple=x86_64-linux-gnu -mcpu=haswell") == []
    tb.compile(function)(x := noise(64, 6), w := noise(64, 3, 24), y := noise(4, 24))
    windows = np.lib.stride_tricks.sliding_window_view(x.astype("f8"), 3, 1)
    np.testing.assert_allclose(y, np.einsum("cis,csj->ij", windows, w), 1e-4, 1e-4)


def test_a_remark_names_its_version():
    body = "for i in T.vectorized(64):\n  Y[i] = X[i, 0]"
    function = script(
        'X: T.Buffer((64, "n")), Y: T.Buffer(64)', f"if n < 9:\n {body}\nelse:\n Y[0] = 1.0"
    )
    assert "version for sizes below 9" in tb.remarks(function)[0].message


def test_the_command_gives_remarks_and_dumps(file, tmp_path, capsys):
    for folder in tmp_path / "a", tmp_path / "b":
        assert main(["compile", str(file), "--dump-ir", str(folder), "--remarks"]) == 0
        (path,) = folder.glob("0??_tir-vectorize.mlir")
        assert path < min(folder.glob("*_tir-lower-loops.mlir"))
        assert "func.func" in path.read_text()


def lines_in(text, name):
    (number,) = re.findall(rf'\.file\s+(\d+) .*{name}"', text)
    return {int(each) for each in re.findall(rf"\.loc\s+{number} (\d+)", text)}


@pytest.mark.parametrize(("target", "form"), [("cpu", "asm"), ("cuda", "ptx")])
def test_code_carries_the_present_lines(file, target, form):
    for above in 0, 20:
        file.write_text("\n" * above + DENSE)
        text = tb.compile(tb.auto_schedule(read(file), target), target).source(form)
        assert {7 + above, 9 + above} <= lines_in(text, "dense.py")
        assert ", debug" not in text


def test_a_folder_gets_libraries_with_lines_for_perf_and_gdb(file, tmp_path):
    env = os.environ | {"TIRBRIDGE_CODE_DIR": str(tmp_path / "code")}
    tb.compile(read(file)).export(tmp_path / "k.so")
    for source in file, tmp_path / "k.so":
        command = Path(sys.executable).with_name("tirbridge"), "bench", source, "--size", "n=3"
        subprocess.run([*command, "--repeat", "1"], env=env, check=True, capture_output=True)
    libraries = list((tmp_path / "code").iterdir())
    assert len(libraries) == 2
    for each in libraries:
        table = subprocess.check_output(["readelf", "--debug-dump=decodedline", each], text=True)
        assert re.search(r"dense.py +7 ", table)


def test_show_gives_what_the_last_step_changed(file, capsys):
    sch = tb.Schedule(read(file))
    with pytest.raises(tb.ScheduleError, match="no step"):
        sch.show(diff=True)
    i, j, k = sch.get_loops("Y")
    sch.parallel(i)
    sch.vectorize(sch.get_loops("S")[1])
    with pytest.raises(tb.ScheduleError):
        sch.parallel(k)
    before = sch.func
    for each in sch, sch.copy():
        each.show(diff=True)
        changed = re.findall(r"^([-+]) +(.*)", capsys.readouterr().out, re.M)
        assert ("+", "for j in T.vectorized(70):") in changed and "parallel" not in str(changed)
    assert tb.structural_equal(sch.func, before)
    sch.unroll(j)
    call_dense(tb.compile(sch), 5)
