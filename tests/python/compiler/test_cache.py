import errno
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tirbridge as tb
from tirbridge import script as T
from tirbridge.compiler import cache, cache_store, lowering, machine_code
from tirbridge.compiler.options import Options

TEXT = """
@T.prim_func
def gather(A: T.Buffer((8,)), N: T.Buffer((8,), "int32"), B: T.Buffer((8,))):
    for i in range(8):
        with T.block("B"):
            vi = T.axis.remap("S", [i])
            B[vi] = A[N[vi]] * 2
"""
A, N = np.arange(8, dtype="float32"), np.arange(8, dtype="int32")[::-1].copy()


def gather(text=TEXT, file="one.py"):
    return T.from_source(text, filename=file)


def on_gpu(function):
    sch = tb.Schedule(function)
    sch.bind(sch.get_loops("B")[0], "threadIdx.x")
    return sch


def check(kernel, factor=2):
    b = np.zeros_like(A)
    kernel(A, N, b)
    np.testing.assert_array_equal(b, A[N] * factor)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TIRBRIDGE_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("TIRBRIDGE_CACHE_SIZE")
    return tmp_path / "cache"


@pytest.fixture
def builds(monkeypatch):
    """Gains an item whenever something is really compiled."""
    done, lower = [], lowering.lower_module
    monkeypatch.setattr(lowering, "lower_module", lambda *given: done.append(1) or lower(*given))
    return done


@pytest.mark.parametrize("target", ["cpu", "cuda", "gpusim"])
def test_a_hit_is_the_same_kernel(target, builds, tmp_path):
    program = gather if target == "cpu" else lambda: on_gpu(gather())
    first, second = tb.compile(program(), target), tb.compile(program(), target)
    assert len(builds) == 1 and type(first) is type(second) and first.target == second.target
    for form in first._code.forms:
        assert first.source(form) == second.source(form)
    if target != "cuda":
        check(second)
    if target == "cpu":
        tb.compile(program()).export(tmp_path / "k.so")
        check(tb.load(tmp_path / "k.so"))


def test_a_hit_has_the_layouts(builds):
    sch = tb.Schedule(gather())
    sch.transform_layout("B", "B", lambda i: (i // 3, i % 3), pad_value=float("inf"))
    first, second = tb.compile(sch), tb.compile(sch)
    packed = np.zeros((3, 3), "float32")
    second(A, N, packed)
    assert len(builds) == 1 and packed[2, 2] == np.inf
    for kernel in (first, second):
        np.testing.assert_array_equal(packed, kernel.layouts["B"].map_array(A[N] * 2))


def test_whatever_changes_the_code_changes_the_key(builds, monkeypatch):
    tb.compile(gather(), check_bounds=False)
    check(tb.compile(gather(), "llvm", check_bounds=False))
    assert len(builds) == 1
    check(tb.compile(gather("\n" + TEXT, "other.py"), check_bounds=False))
    check(tb.compile(gather(TEXT.replace("* 2", "* 2.0000002"))), np.float32(2.0000002))
    assert "renamed" in repr(tb.compile(tb.Module({"renamed": gather()})))
    tb.compile(gather(), "cpu -mcpu=generic")
    tb.compile(gather(), debug=True)
    monkeypatch.setattr(cache, "_first_build", lambda: "another compiler")
    tb.compile(gather())
    assert len(builds) == 7


def test_the_build_is_told_by_sources_and_libraries(folder, monkeypatch):
    for name in ("compiler/checks.py", "libTirbridge.so", "_native."):
        assert name in cache._describe_build()
    cache._first_build()
    monkeypatch.setattr(cache, "_describe_build", lambda: "upgraded while running")
    check(tb.compile(gather()))
    assert not folder.exists()


@pytest.mark.parametrize(("target", "error"), [("cpu", tb.BoundsError), ("gpusim", tb.Error)])
def test_errors_name_the_present_place(target, error, builds):
    for file in ("one.py", "two.py", "two.py"):
        function = gather(file=file) if target == "cpu" else on_gpu(gather(file=file))
        with pytest.raises(error, match=f"{file}:7"):
            tb.compile(function, target)(A, N + 1, A * 0)
    assert len(builds) == 2


def test_a_hit_warns_too(builds):
    for file in ("one.py", "one.py", "two.py"):
        sch = on_gpu(gather(file=file))
        sch.cache_write("B", 0, "local")
        with pytest.warns(match="`B_local` is made global") as caught:
            tb.compile(sch, "cuda")
        assert [each.filename for each in caught] == [__file__]
    # A warning may quote the source.
    assert len(builds) == 2


def test_libdevice_counts_where_it_is_used(builds, monkeypatch):
    plain, needy = on_gpu(gather()), on_gpu(gather(TEXT.replace("* 2", "* T.sin(A[vi])")))
    for sch in (plain, needy, needy):
        tb.compile(sch, "cuda")
    monkeypatch.setattr(machine_code, "find_libdevice", lambda: None)
    tb.compile(plain, "cuda")
    assert len(builds) == 2
    with pytest.raises(tb.CompileError, match="needs libdevice"):
        tb.compile(needy, "cuda")


def test_a_damaged_entry_is_rebuilt(folder, builds):
    tb.compile(gather(TEXT.replace("* 2", "* 3")))
    (other,) = folder.iterdir()
    tb.compile(gather())
    (path,) = set(folder.iterdir()) - {other}
    whole = path.read_bytes()
    flipped = whole[:-99] + bytes([whole[-99] ^ 1]) + whole[-98:]
    damages = b"", whole[:-1], flipped, whole[:16] + b"\2" + whole[17:], other.read_bytes()
    for count, damaged in enumerate(damages, 3):
        path.write_bytes(damaged)
        check(tb.compile(gather()))
        check(tb.compile(gather()))
        assert len(builds) == count


def test_entries_are_private(folder):
    key = cache_store.digest(b"")
    cache_store.write(str(folder), key, [b"code", b""])
    (path,) = folder.iterdir()
    assert (folder.stat().st_mode & 0o777, path.stat().st_mode & 0o777) == (0o700, 0o600)
    assert cache_store.read(str(folder), key) == [b"code", b""]
    path.chmod(0o660)
    assert cache_store.read(str(folder), key) is None


def test_the_least_recently_used_go_and_nothing_else(folder, monkeypatch):
    monkeypatch.setenv("TIRBRIDGE_CACHE_SIZE", "10K")
    folder.mkdir()
    keys = [cache_store.digest(bytes([number])) for number in range(5)]
    foreign, stale = folder / "notes.tirkernel", folder / f"{'0' * 64}.tirkernel-draft"
    for path in (foreign, stale):
        path.write_bytes(bytes(50_000))
        os.utime(path, (0, 0))
    for key in keys[:3]:
        cache_store.write(str(folder), key, [bytes(3000)])
    cache_store.read(str(folder), keys[0])
    cache_store.write(str(folder), keys[3], [bytes(3000)])
    cache_store.write(str(folder), keys[4], [bytes(20_000)])
    assert [bool(cache_store.read(str(folder), key)) for key in keys] == [1, 0, 1, 1, 0]
    assert foreign.exists() and not stale.exists()


def test_a_folder_that_cannot_be_written_fails_nothing(folder, monkeypatch):
    def full(*arguments):
        raise OSError(errno.ENOSPC, "full")

    folder.write_text("a file")
    check(tb.compile(gather()))
    folder.unlink()
    monkeypatch.setattr(os, "replace", full)
    check(tb.compile(gather()))
    assert not list(folder.iterdir())


def test_the_settings(folder, monkeypatch):
    monkeypatch.setenv("TIRBRIDGE_CACHE_SIZE", "0")
    tb.compile(gather())
    assert not folder.exists()
    monkeypatch.setenv("TIRBRIDGE_CACHE_SIZE", "lots")
    with pytest.raises(tb.CompileError, match="TIRBRIDGE_CACHE_SIZE is 'lots'"):
        tb.compile(gather())
    monkeypatch.setenv("TIRBRIDGE_CACHE_SIZE", "1.5GiB")
    monkeypatch.delenv("TIRBRIDGE_CACHE_DIR")
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder))
    assert (cache_store.size_limit(), cache_store.find_folder()) == (3 << 29, f"{folder}/tirbridge")


def test_a_reader_never_sees_part_of_an_entry(folder, monkeypatch):
    monkeypatch.setenv("TIRBRIDGE_CACHE_SIZE", "350K")

    def work(number):
        key, parts = cache_store.digest(bytes([number % 5])), [bytes([number % 5]) * 100_000]
        cache_store.write(str(folder), key, parts)
        return cache_store.read(str(folder), key) in (None, parts)

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(200)))
    assert 1 <= len(list(folder.iterdir())) <= 3


def test_processes_share_entries_and_a_hit_imports_little(folder):
    code = f"""
import sys, tirbridge as tb
function = tb.script.from_source({TEXT!r})
before = set(sys.modules)
tb.compile(function)
heavy = "isl", "tirbridge.analysis", "tirbridge.schedule", "tirbridge.compiler.checks"
print(any(name.startswith(heavy) for name in set(sys.modules) - before))
"""
    command = [sys.executable, "-c", code]
    with ThreadPoolExecutor(2) as pool:
        assert b"True\n" in list(pool.map(subprocess.check_output, [command] * 2))
    assert len(list(folder.iterdir())) == 1
    assert subprocess.check_output(command) == b"False\n"


def test_the_code_of_one_device_is_cached(builds):
    signatures = tb.compile(gather())._signatures
    for _ in range(2):
        module = tb.Module({"gather": gather()})._link()
        code = lowering.compile_module(module, signatures, tb.Target("cpu"), Options())
        check(tb.Kernel(code, signatures))
    assert len(builds) == 2
