"""The commands, as installed."""

import os
import resource
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest

import tirbridge as tb
from tirbridge import script as T
from tirbridge.commands.cli import main

SCRIPT = """\
from tirbridge import script as T

@T.prim_func
def double(A: T.Buffer((64,), "float32")):
    for i in T.vectorized(64):
        A[i] = A[i] * 2
"""
MODULE = tb.Module({"double": T.from_source(SCRIPT)})


@pytest.fixture(autouse=True)
def _in_a_folder_with_programs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("k.py").write_text(SCRIPT)
    Path("k.mlir").write_text(str(MODULE))
    Path("k.mlirbc").write_bytes(MODULE.bytecode())


def installed(command, *arguments, given=b""):
    path = Path(sys.executable).with_name(command)
    return subprocess.run([path, *arguments], input=given, capture_output=True, check=True).stdout


def test_info(capsys):
    assert main(["info"]) == 0
    assert tb.Target("cpu").cpu in capsys.readouterr().out
    plugin = installed("tirbridge", "info", "--plugin").decode().removesuffix("\n")
    assert Path(plugin).read_bytes().startswith(b"\x7fELF")


@pytest.mark.parametrize("file", ["k.py", "k.mlir", "k.mlirbc"])
def test_each_input_gives_the_same_program_from_a_file_and_from_a_pipe(file, capsys):
    assert main(["compile", file, "--emit", "tir"]) == 0
    assert capsys.readouterr().out == str(MODULE)
    piped = installed("tirbridge", "compile", "-", "--emit=script", given=Path(file).read_bytes())
    assert piped.decode() == MODULE.script()


@pytest.mark.parametrize(
    ("output", "sign"),
    [("o.py", "T.vectorized"), ("o.mlir", "llvm.func"), ("o.ll", "define "), ("o.s", "ymm")],
)
def test_the_suffix_chooses_the_output(output, sign):
    target = "cpu -mtriple=x86_64-linux-gnu -mcpu=haswell"
    assert main(["compile", "k.py", "-o", output, "--target", target]) == 0
    assert sign in Path(output).read_text()


def test_a_full_disk_leaves_every_old_file(capsys):
    Path("two.py").write_text(
        "@T.prim_func\ndef f(A: T.Buffer((1,)), B: T.Buffer((999,))): A[0], B[0] = 1, 1"
    )
    for name in "o.s", "A.npy", "B.npy":
        Path(name).write_text("earlier")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (200, limits[1]))
    try:
        statuses = main(["compile", "k.py", "-o", "o.s"]), main(["run", "two.py"])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    output = capsys.readouterr()
    assert statuses == (1, 1) and not output.out
    assert "'o.s'" in output.err and "'B.npy'" in output.err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_an_output_stays_the_kind_of_file_that_it_was():
    Path("private.py").touch(0o600)
    Path("link.py").symlink_to("private.py")
    os.mkfifo("pipe.py")
    with open(os.open("pipe.py", os.O_RDONLY | os.O_NONBLOCK)) as pipe, open("log", "a+") as log:
        print("earlier", file=log, flush=True)
        for output in "link.py", "pipe.py", f"/dev/fd/{log.fileno()}":
            assert main(["compile", "k.py", "--emit=script", "-o", output]) == 0
        assert pipe.read() == Path("private.py").read_text() == MODULE.script()
    assert Path("log").read_text() == "earlier\n" + MODULE.script()
    assert Path("link.py").is_symlink() and Path("private.py").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("flags", "changed"),
    [
        ([], {}),
        (["--no-check-bounds"], {"check_bounds": False}),
        (["--fast-math"], {"fast_math": True}),
    ],
)
def test_the_options_reach_the_compiler(flags, changed, monkeypatch):
    monkeypatch.setattr(tb, "compile", spy := Mock(wraps=tb.compile))
    assert main(["compile", "k.py", "-o", "k.o", *flags]) == main(["run", "k.py", *flags]) == 0
    expected = {"debug": False, "check_bounds": True, "fast_math": False} | changed
    expected |= {"profile": False, "dump_ir": None}
    assert [call.kwargs for call in spy.call_args_list] == [expected] * 2


def test_a_library():
    assert main(["compile", "k.py", "-o", "k.so"]) == 0
    a = np.ones(64, "float32")
    tb.load("k.so")(a)
    assert a.tolist() == [2] * 64


@pytest.mark.parametrize(("options", "arch"), [([], 80), (["--target=cuda -arch=sm_90"], 90)])
def test_ptx(options, arch):
    assert main(["compile", "k.py", "-o", "k.ptx", *options]) == 0
    assert f".target sm_{arch}" in Path("k.ptx").read_text()


def test_tir_opt_reads_what_tirbridge_writes_and_the_reverse():
    bytecode = installed("tir-opt", "--emit-bytecode", given=str(MODULE).encode())
    assert tb.structural_equal(tb.parse(bytecode), MODULE)
    assert b"@__tvm_ffi_double" in installed("tir-opt", "k.mlirbc", "--tir-to-llvm")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["missing.py", "-o", "o.s"], "No such file or directory: 'missing.py'"),
        (["bad.py", "-o", "o.s"], "bad.py:6: `B` is not defined"),
        (["k.py", "-o", "o.s", "--target", "gpu"], "unknown target 'gpu'"),
        (["empty.mlir", "--emit=tir", "-o", "o.s"], "empty.mlir has no function"),
        (["k.py", "-o", "o.exe"], "cannot tell what to write to o.exe"),
        (["k.py", "--emit=library"], "a library needs a file"),
        (["k.py", "-o", "o.ptx", "--target=cpu"], "not 'ptx'"),
        (["k.py", "-o", "./k.py"], "./k.py is the input"),
    ],
)
def test_a_failure_is_short_and_writes_nothing(arguments, cause, capsys):
    Path("bad.py").write_text(SCRIPT.replace("= A[i]", "= B[i]"))
    Path("empty.mlir").touch()
    Path("o.s").write_text("earlier")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert main(["compile", *arguments]) == 1
    output = capsys.readouterr()
    assert cause in output.err and len(output.err.splitlines()) <= 3 and not output.out
    assert {path: path.read_bytes() for path in Path().iterdir()} == before
