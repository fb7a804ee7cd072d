"""Exported libraries: what runs them, what refuses them, and the stored samples."""

import os
import platform
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tirbridge as tb
from support.children import run_python
from support.paths import SAMPLES
from support.running import numpy_type, script
from tirbridge import script as T

IS_X86 = platform.machine() == "x86_64"


@T.prim_func
def wave(A: T.Buffer(("n", 16)), scale: T.float32, B: T.Buffer(("n", 16))):
    S = T.alloc_buffer((n, 16))
    for i in T.parallel(n):
        for j in T.vectorized(16):
            S[i, j] = T.sin(A[i, j])
    for i, j in T.grid(n, 16):
        B[i, j] = S[n - 1 - i, j] * scale


def fill(value):
    return script("A: T.Buffer((4,))", f"for i in range(4):\n    A[i] = {value}")


def check_wave(kernel):
    a = np.linspace(0, 3, 80, dtype="float32").reshape(5, 16)
    a.flags.writeable = False
    b = np.zeros_like(a)
    kernel(a, 2.0, b)
    np.testing.assert_allclose(b, 2 * np.sin(a[::-1]), rtol=1e-6)


def python(text, *arguments):
    return run_python("import numpy as np\n" + text, *arguments)


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    path = tmp_path_factory.mktemp("export") / "wave ü.so"
    tb.compile(wave).export(path)
    return path


def test_a_loaded_kernel_is_like_the_compiled_one(library, tmp_path):
    kernel = tb.load(library)
    check_wave(kernel)
    check_wave(kernel["wave"])
    assert kernel.target == tb.Target("cpu") and repr(kernel).startswith("<Kernel wave for cpu")
    with pytest.raises(TypeError, match="wave: `B` must have dtype float32, but got float64"):
        kernel(np.zeros((5, 16), "float32"), 1.0, np.zeros((5, 16)))
    with pytest.raises(ValueError, match="keeps no source"):
        kernel.source()
    kernel.export(tmp_path / "copy.so")
    assert (tmp_path / "copy.so").read_bytes() == library.read_bytes()


@pytest.mark.parametrize(
    ("absent", "load"),
    [
        ("tirbridge", "import tvm_ffi; f = tvm_ffi.load_module(sys.argv[1])['wave']"),
        ("tirbridge._native", "import tirbridge as tb; f = tb.load(sys.argv[1])"),
    ],
)
def test_it_runs_without_the_compiler(library, absent, load):
    text = f"""
sys.modules.update(dict.fromkeys(["mlir", "llvm", "islpy", {absent!r}]))
{load}
a, b = np.ones((3, 16), "float32"), np.zeros((3, 16), "float32")
f(a, 2.0, b)
np.testing.assert_allclose(b, 2 * np.sin(a), rtol=1e-6)
print(open("/proc/self/maps").read())
"""
    mapped = python(text, library)
    assert "libtvm_ffi" in mapped
    assert not [name for name in ("libLLVM", "libMLIR", "libTir") if name in mapped]


def test_it_follows_the_number_of_threads(library):
    text = """
import os
import tirbridge as tb
a, counts = np.ones((4096, 16), "float32"), []
tb.set_num_threads(1)
kernel = tb.load(sys.argv[1])
for count in (None, 5):
    count and tb.set_num_threads(count)
    kernel(a, 2.0, a.copy())
    counts.append(len(os.listdir("/proc/self/task")))
print(counts[1] - counts[0])
"""
    assert python(text, library) == "4\n"


def test_several_functions_bfloat16_and_debug(tmp_path):
    pick = script(
        'A: T.Buffer((4,), "bfloat16"), i: T.int32, B: T.Buffer((1,), "bfloat16")',
        "B[0] = A[i] + 1",
    )
    tb.compile(tb.Module({"größe": pick, "wave": wave}), debug=True).export(tmp_path / "k.so")
    kernel = tb.load(tmp_path / "k.so")
    check_wave(kernel["wave"])
    a, b = np.arange(4).astype(numpy_type("bfloat16")), np.zeros(1, numpy_type("bfloat16"))
    kernel["größe"](a, 2, b)
    assert b[0] == 3
    with pytest.raises(tb.BoundsError, match="the index is 4"):
        kernel["größe"](a, 4, b)
    with pytest.raises(TypeError, match="choose one"):
        kernel(a, 2, b)


def test_a_path_that_is_exported_again_gives_the_new_kernel_and_the_old_one_lives(tmp_path):
    kernels, a = [], np.zeros(4, "float32")
    for value in (1, 2):
        tb.compile(fill(value)).export(tmp_path / "k.so")
        kernels.append(tb.load(tmp_path / "k.so"))
    for value, kernel in enumerate(kernels, 1):
        kernel(a)
        assert a.tolist() == [value] * 4
    assert os.listdir(tmp_path) == ["k.so"]


def test_a_failed_export_keeps_the_old_file(tmp_path, monkeypatch):
    kernel, path = tb.compile(fill(1)), tmp_path / "k.so"
    path.write_text("earlier")
    other = "aarch64" if IS_X86 else "x86_64"
    with pytest.raises(tb.CompileError, match=f"it is for {other}"):
        tb.compile(fill(1), f"cpu -mtriple={other}-linux-gnu").export(path)
    with pytest.raises(tb.CompileError, match="'gpusim' cannot be exported"):
        tb.compile(fill(1), "gpusim").export(path)
    with pytest.raises(FileNotFoundError, match=r"nowhere/k\.so"):
        kernel.export(tmp_path / "nowhere/k.so")
    with pytest.raises(OSError, match="not a regular file"):
        kernel.export(tmp_path)
    for linker, cause in (("no-such-linker", "install a C"), ("false", "cannot link")):
        monkeypatch.setenv("CXX", linker)
        with pytest.raises(tb.CompileError, match=cause):
            kernel.export(path)
    assert os.listdir(tmp_path) == ["k.so"] and path.read_text() == "earlier"


def test_a_cpu_that_lacks_instructions_gets_an_error(tmp_path):
    import tvm_ffi

    # No CPU has all of these.
    features = "+xop,+avx10.2,+avx512vp2intersect,+egpr" if IS_X86 else "+sve2p1,+cssc,+mops"
    kernel, a = tb.compile(fill(1), f"cpu -mattr={features}"), np.zeros(4, "float32")
    kernel.export(tmp_path / "k.so")
    if not kernel.target.missing_here():
        pytest.skip("this CPU has every feature that the test asks for")
    with pytest.raises(tb.DeviceError, match="this machine lacks") as caught:
        tb.load(tmp_path / "k.so")(a)
    with pytest.raises((RuntimeError, tb.DeviceError), match="this machine lacks"):
        tvm_ffi.load_module(tmp_path / "k.so")["f"](a)
    listed = str(caught.value).partition("lacks ")[2].split(", ")
    assert not any(map(tb.Target("cpu").has, listed)) and not a.any()
    assert {f[1:] for f in features.split(",") if not tb.Target("cpu").has(f[1:])} <= set(listed)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda data: b"", "is not a library that tirbridge exported"),
        (lambda data: b"text", "is not a library that tirbridge exported"),
        (lambda data: Path(sys.executable).read_bytes(), "is not a library that tirbridge"),
        (lambda data: data[:20], "is cut short"),
        (lambda data: data[:-1000], "is cut short"),
        (lambda data: data.replace(b'library": 1', b'library": 9'), "version 9.*upgrade"),
        (lambda data: data.replace(b'"functions"', b'"fun\xffions"_'), "is damaged"),
        (lambda data: data.replace(b'"machine": "', b'"machine":"_'), "and this machine is"),
    ],
)
def test_what_cannot_be_loaded(library, tmp_path, change, cause):
    (tmp_path / "k.so").write_bytes(change(library.read_bytes()))
    with pytest.raises(tb.Error, match=rf"k\.so .*{cause}"):
        tb.load(tmp_path / "k.so")


def test_damage_is_refused_wherever_it_is_loaded_from(library, tmp_path):
    data, path = library.read_bytes(), tmp_path / "k.so"
    headers = [struct.unpack_from("<I4xQ16xQ", data, 64 + 56 * at) for at in range(data[56])]
    segments = [(start, start + size) for kind, start, size in headers if kind == 1]
    places = [at for start, end in segments for at in (*range(start, end, 509), end - 1)]
    for at in [*places, *range(40), *range(48, 58), *range(64, 64 + 56 * len(headers), 5)]:
        path.write_bytes(data[:at] + bytes([data[at] ^ 4]) + data[at + 1 :])
        # With the checksum's own name spoiled, the code is whole.
        if b"checksum" in path.read_bytes():
            with pytest.raises(tb.Error, match=r"k\.so "):
                tb.load(path)


def test_a_stripped_library_loads(library, tmp_path):
    subprocess.run(["strip", "-R", ".comment", "-o", tmp_path / "k.so", library], check=True)
    assert (tmp_path / "k.so").read_bytes() != library.read_bytes()
    check_wave(tb.load(tmp_path / "k.so"))


@pytest.mark.parametrize("version", [1, 2])
def test_a_sample_still_runs(version):
    """Samples are what a release wrote, here of `wave`. Never write them again: add a version.

    That of version 2 holds the inputs of `check_wave` as constants.
    """
    path = SAMPLES / f"v{version}" / "library-x86_64.so"
    if IS_X86:
        kernel = tb.load(path)
        check_wave(kernel if version == 1 else lambda a, scale, b: kernel(b))
        assert tb.load(path).target == tb.Target("cpu -mcpu=x86-64")
    else:
        with pytest.raises(tb.DeviceError, match="is for x86_64"):
            tb.load(path)
