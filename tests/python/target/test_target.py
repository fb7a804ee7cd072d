import os
import pickle
import platform
import subprocess
from pathlib import Path

import numpy as np
import pytest

import tirbridge as tb
from tirbridge import script as T
from tirbridge.commands.cli import main
from tirbridge.target import hardware

HASWELL = "cpu -mtriple=x86_64-linux-gnu -mcpu=haswell"
NEOVERSE = "cpu -mtriple=aarch64-linux-gnu -mcpu=neoverse-v1"


@T.prim_func
def double(A: T.Buffer((64,)), B: T.Buffer((64,))):
    for i in T.parallel(64):
        B[i] = A[i] * 2


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("cpu", "llvm -mcpu=native"),
        ("cpu", tb.Target("cpu")._in_full()),
        (HASWELL, "llvm -mcpu haswell -mtriple amd64-pc-linux-gnu -mattr=+avx2"),
        (HASWELL + " -mattr=+sha,+adx", HASWELL + " -mattr=adx -mattr=sha"),
        (HASWELL + " -mattr=+avx512f,-avx512f", HASWELL),
        (
            HASWELL + " -mattr=+sha,-fma -num-cores=3",
            {"kind": "llvm", "mtriple": "x86_64-linux-gnu", "mcpu": "haswell"}
            | {"mattr": ["+sha", "-fma"], "num-cores": 3},
        ),
        ("cuda", {"kind": "cuda", "arch": "sm_80", "max_num_threads": 1024}),
    ],
)
def test_two_spellings_of_one_machine_are_equal(first, second):
    one, other = tb.Target(first), tb.Target(second)
    assert one == other and hash(one) == hash(other)
    assert one == tb.Target(str(other)) == tb.Target(other._in_full())
    assert one == tb.Target(pickle.loads(pickle.dumps(other)))


def test_different_machines_differ():
    texts = [HASWELL, NEOVERSE, "cuda", "cuda -arch=sm_90", "gpusim"]
    texts += [f"{HASWELL} {each}" for each in ("-mattr=-fma", "-num-cores=777", "-mcpu=skylake")]
    assert len(set(map(tb.Target, texts))) == len(texts)


@pytest.mark.parametrize(
    ("description", "cause"),
    [
        ("cudaa", "did you mean 'cuda'"),
        ("cuda -arch=sm90", "did you mean 'sm_90'"),
        ("cpu -mpcu=haswell", "did you mean '-mcpu='"),
        ("cpu -mtriple=arch64-linux-gnu", "did you mean 'aarch64-linux-gnu'"),
        ("cpu -mtriple=x86_64-linux-gnux32", "unknown triple"),
        (HASWELL + " -mcpu=Skylake", "did you mean 'skylake'"),
        (HASWELL + " -mattr=+avx512vnn", "did you mean 'avx512vnni'"),
        ("cpu -num-cores=0", "-num-cores must be from 1"),
        ("cuda -max_num_threads=256", "is 1024 on sm_80, and cannot be changed"),
        ({"mcpu": "haswell"}, 'needs a "kind"'),
        ({"kind": "llvm", "num_cores": 2}, "did you mean '-num-cores='"),
        ({"kind": "llvm", "mcpu": "generic -num-cores=2"}, "unknown .* CPU"),
    ],
)
def test_what_is_unknown_is_refused(description, cause):
    with pytest.raises(tb.CompileError, match=cause):
        tb.compile(double, description)


def test_the_sizes_of_a_named_cpu():
    targets = [tb.Target(each) for each in (HASWELL, HASWELL + " -mattr=+avx512f", NEOVERSE)]
    assert [each.vector_registers for each in targets] == [16, 32, 32]
    assert hardware.typical_caches("neoverse-v1") == (64 << 10, 1 << 20, 32 << 20, 64)
    assert tb.Target("cpu -mcpu=generic -num-cores=12").num_cores == 12
    assert 1 <= tb.Target("cpu").num_cores <= len(os.sched_getaffinity(0))
    assert not hasattr(targets[0], "max_num_threads")


def test_the_caches_of_this_machine_are_read(tmp_path, monkeypatch):
    monkeypatch.setattr(hardware, "_CPUS", str(tmp_path))
    assert hardware.host_caches.__wrapped__() is None
    levels = [("Data", 1, "40K"), ("Instruction", 1, "8K"), ("Unified", 2, "3072K")]
    for number, values in enumerate(levels):
        folder = Path(tmp_path, f"cpu{min(os.sched_getaffinity(0))}/cache/index{number}")
        folder.mkdir(parents=True)
        for name, value in zip(("type", "level", "size", "coherency_line_size"), (*values, 128)):
            (folder / name).write_text(f"{value}\n")
    assert hardware.host_caches.__wrapped__() == (40 << 10, 3 << 20, 3 << 20, 128)


@pytest.mark.parametrize(("arch", "kib"), [("sm_75", 64), ("sm_80", 163), ("sm_90a", 227)])
def test_the_limits_of_a_gpu(arch, kib):
    target = tb.Target(f"cuda -arch={arch}")
    assert target.max_shared_memory_per_block == kib << 10
    assert (target.max_num_threads, target.thread_warp_size) == (1024, 32)
    assert target.max_block_extents == (1024, 1024, 64)
    assert target.max_grid_extents == (2**31 - 1, 65535, 65535)


@pytest.mark.parametrize(("target", "machine"), [(HASWELL, 62), (NEOVERSE, 183)])
def test_an_object_file_for_any_triple(target, machine, tmp_path):
    (tmp_path / "k.py").write_text(double.script())
    tb.compile(double, target).export(tmp_path / "a.o")
    for output in (["-o", f"{tmp_path}/b.o"], ["--emit=object", "-o", f"{tmp_path}/c.bin"]):
        assert main(["compile", f"{tmp_path}/k.py", "--target", target, *output]) == 0
    for name in ("a.o", "b.o", "c.bin"):
        data = (tmp_path / name).read_bytes()
        # A relocatable ELF file, and its architecture's number.
        assert (data[:4], data[16], data[18]) == (b"\x7fELF", 1, machine)
        assert b"__tvm_ffi_double" in data
    with pytest.raises(tb.CompileError, match="has no object file"):
        tb.compile(double, "gpusim").export(tmp_path / "a.o")


def test_an_object_file_links_and_runs(tmp_path, capsys):
    import tvm_ffi

    tb.compile(double, f"cpu -mtriple={platform.machine()}-linux-gnu").export(tmp_path / "k.o")
    main(["info", "--runtime"])
    runtime = capsys.readouterr().out.strip()
    command = [
        "c++",
        "-shared",
        "-o",
        "k.so",
        "k.o",
        runtime,
        "-pthread",
        "-ldl",
        "-Wl,-z,nodelete",
    ]
    subprocess.run(command, cwd=tmp_path, check=True)
    a, b = np.arange(64, dtype="float32"), np.zeros(64, "float32")
    tvm_ffi.load_module(str(tmp_path / "k.so"))["double"](a, b)
    np.testing.assert_array_equal(b, a * 2)


@pytest.mark.parametrize(
    "options",
    [
        "-mtriple=x86_64-linux-gnu -mattr=-64bit-mode",
        "-mtriple=x86_64-linux-gnu -mattr=+x32",
        "-mtriple=aarch64-linux-gnu -mattr=+reserve-x1",
    ],
)
def test_features_that_break_the_calling_convention(options):
    with pytest.raises(tb.CompileError):
        tb.compile(T.from_source("def f(A: T.Buffer((2,))): A[0] = 1"), f"cpu {options}")


@pytest.mark.parametrize(
    ("arch", "offered"),
    [
        ("sm_80", ["sm_80"]),
        ("sm_90", ["sm_80", "sm_90"]),
        ("sm_90a", ["sm_80", "sm_90", "sm_90a"]),
        ("sm_100", ["sm_80", "sm_90", "sm_100"]),
    ],
)
def test_only_its_own_architecture_offers_a_specific_feature(arch, offered):
    features = ["sm_80", "sm_80a", "sm_90", "sm_90a", "sm_100", "avx2"]
    for kind in "cuda", "gpusim":
        assert list(filter(tb.Target(f"{kind} -arch={arch}")._offers, features)) == offered
