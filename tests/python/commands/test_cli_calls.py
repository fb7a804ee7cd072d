"""`tirbridge run` and `bench`, and the options that they share with `compile`."""

import json
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import tirbridge as tb
from tirbridge import script as T
from tirbridge.commands.cli import main

SCRIPT = """\
import os
import numpy as np
from tirbridge import script as T

WIDTH = 2 * 2
data = np.zeros(WIDTH)
os.mkdir("executed")

def plot(x=np.pi): ...

@T.prim_func
def scale(A: T.Buffer(("n", WIDTH)), by: T.float32, B: T.Buffer(("2 * n - 1", WIDTH))):
    for i, j in T.grid(2 * n - 1, WIDTH):
        with T.block("B"):
            vi, vj = T.axis.remap("SS", [i, j])
            B[vi, vj] = A[vi // 2, vj] * by

@T.prim_func
def double(X: T.Buffer((3,), "bfloat16", strides=(2,))):
    for i in range(3):
        X[i] = X[i] * 2

for size in range(3):
    print(scale)
"""
A = np.arange(12, dtype="float32").reshape(3, 4)
EXPECTED = A.repeat(2, 0)[:5] * -1.5


@pytest.fixture(autouse=True)
def _in_a_folder_with_a_program(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("k.py").write_text(SCRIPT)
    np.save("a.npy", A)
    threads = tb.get_num_threads()
    yield
    tb.set_num_threads(threads)
    assert not Path("executed").exists()


def command(line):
    return main(line.split())


@pytest.mark.parametrize(
    ("words", "output"),
    [("a.npy -1.5", "B.npy"), ("by=-1.5 -o b A=a.npy", "b"), ("f.npy -1.5 -o B=r.npy", "r.npy")],
)
def test_run(words, output):
    np.save("f.npy", np.asfortranarray(A.astype(">f4")))
    assert command(f"run k.py --function scale {words}") == 0
    np.testing.assert_array_equal(np.load(output), EXPECTED)


def test_a_constant_in_the_other_byte_order():
    np.save("f.npy", A.astype(">f4"))
    assert command("run k.py --function scale f.npy -1.5 --constant A") == 0
    np.testing.assert_array_equal(np.load("B.npy"), EXPECTED)


def test_a_library_knows_its_shapes():
    assert command("compile k.py -o k.so") == 0
    assert command("run k.so --function scale a.npy -1.5") == 0
    np.testing.assert_array_equal(np.load("B.npy"), EXPECTED)


def test_an_input_is_replaced_only_on_request():
    np.save("X.npy", np.array([1, 2, 3], ml_dtypes.bfloat16))
    assert command("run k.py --function double X.npy") == 1
    assert command("run k.py --function double X.npy --overwrite") == 0
    assert np.load("X.npy").view(ml_dtypes.bfloat16).tolist() == [2, 4, 6]


def test_a_trace_on_linalg(capsys):
    text = """func.func @f(%a: tensor<?x4xf32>) -> tensor<?x4xf32> {
      %r = linalg.square ins(%a : tensor<?x4xf32>) outs(%a : tensor<?x4xf32>) -> tensor<?x4xf32>
      return %r : tensor<?x4xf32>
    }"""
    sch = tb.Schedule(tb.from_linalg(text))
    sch.vectorize(sch.get_loops("square")[1])
    Path("f.mlir").write_text(text)
    Path("t.json").write_text(json.dumps(sch.trace.as_json()))
    assert command("compile f.mlir --trace t.json --emit script") == 0
    assert tb.structural_equal(T.from_source(capsys.readouterr().out), sch.mod)
    assert command("run f.mlir a.npy --trace t.json") == 0
    np.testing.assert_array_equal(np.load("out.npy"), A * A)


def test_bench(capsys):
    assert command("bench k.py --function scale 2 by=2 --size n=7") == 1
    assert command("bench k.py --function scale by=2 --size n=7 --threads 1 --repeat 3 --json") == 0
    report = json.loads(capsys.readouterr().out)
    assert (report["sizes"], report["threads"]) == ({"n": 7}, 1)
    assert report["median"] == sorted(report["samples"])[1] > 0
    assert command("bench k.py --function double --repeat 1") == 0
    assert capsys.readouterr().out.startswith("double: median ")


@pytest.mark.parametrize("change", ["WIDTH += 1", "if data: WIDTH = 8", "WIDTH = len(data)"])
def test_a_constant_that_only_running_could_tell_is_refused(change, capsys):
    Path("k.py").write_text(SCRIPT.replace("def plot", f"{change}\ndef plot"))
    assert command("compile k.py --emit tir") == 1
    assert "k.py:" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("run k.py a.npy 2", "choose one with --function"),
        ("run k.py --function other", "has no function 'other'"),
        ("run F a.npy", "`by` needs a value"),
        ("run F a.npy two", "not 'two'"),
        ("run F a.npy 2 C=a.npy", "no parameter is named `C`"),
        ("run F a.npy 2 b.npy", "-o names the file"),
        ("run F a.npy 2 a.npy", "must have shape"),
        ("run F a.npy 2 -o ./a.npy", "is an input"),
        ("run F a.npy 2 -o k.py --overwrite", "holds the program"),
        ("run F a.npy 2 -o no/b.npy", "not a file in a folder"),
        ("run F a.npy 2 --size n=4", "`n` is 4, but a.npy makes it 3"),
        ("run F objects.npy 2", "not a whole .npy file of numbers"),
        ("run F short.npy 2", "not a whole .npy file of numbers"),
        ("run F wide.npy 2", "must be float32, but wide.npy holds float64"),
        ("run F a.npy 2 --trace a.npy", "the trace is not JSON"),
        ("run F a.npy 2 --threads 0", "from 1 to"),
        ("bench F by=2", "add --size n=..."),
        ("bench F by=2 --size m=2", "has no size 'm'; it has n"),
        ("bench F by=2 --size n=999999999999999999", "does not fit in memory"),
    ],
)
def test_a_failure_is_one_line_and_writes_nothing(line, cause, capsys):
    np.save("objects.npy", np.array([{}]))
    np.save("wide.npy", A.astype("float64"))
    Path("short.npy").write_bytes(Path("a.npy").read_bytes()[:-1])
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert command(line.replace(" F ", " k.py --function scale ")) == 1
    output = capsys.readouterr()
    assert cause in output.err and len(output.err.splitlines()) == 1 and not output.out
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def write_copy(strides, extra=""):
    Path("c.py").write_text(f"""
n = int(input())
@T.prim_func
def f(A: T.Buffer(("m", "n"), strides={strides}), by: T.float32, B: T.Buffer(("m", "n"))):
    {extra}
    for i, j in T.grid(m, n):
        B[i, j] = A[i, j] * by
""")


@pytest.mark.parametrize("strides", [(1, "lda"), ("n + 1", 1), (100, "step"), ("a", "b")])
def test_a_file_is_copied_into_any_strides(strides):
    write_copy(strides)
    assert command("compile c.py -o c.so") == command("run c.so a.npy -2.5e-1") == 0
    np.testing.assert_array_equal(np.load("B.npy"), A / -4)


@pytest.mark.parametrize(
    ("strides", "extra", "cause"),
    [((0, 1), "", "different values in one place"), ((4, 1), "assert by < 0, 'no'", "f: no")],
)
def test_a_call_that_cannot_be_made(strides, extra, cause, capsys):
    write_copy(strides, extra)
    assert command("run c.py a.npy 2") == 1
    assert cause in capsys.readouterr().err


def test_a_file_named_like_a_module_is_not_executed():
    Path("copy.py").write_text("""
import os
os.mkdir("executed")
@T.prim_func
def f(A: T.Buffer((4,), "int32")):
    A[0:4] = T.call_llvm_pure_intrin("int32x4", "llvm.bswap", A.vload([0], "int32x4"))
""")
    np.save("i.npy", np.ones(4, "int32"))
    assert command("run copy.py i.npy") == 0
    assert np.load("A.npy").tolist() == [1 << 24] * 4
