"""Calls: arguments are shared, not copied, and a bad one is named before anything is written."""

import gc
import re
import subprocess
import sys

import numpy as np
import pytest
import torch

import tirbridge as tb
from support.children import run_python
from support.running import DTYPES, numpy_type, script
from tirbridge import script as T


@T.prim_func
def axpy(A: T.Buffer(("n", 4)), B: T.Buffer(("n", 4)), by: T.int8, C: T.Buffer(("n", 4))):
    for i in range(n):
        for j in T.vectorized(4):
            C[i, j] = A[i, j] * by + B[i, j]


@pytest.fixture(scope="module", params=[tb.compile, tb.interpret], ids=["compiled", "interpreted"])
def make(request):
    return request.param


@pytest.fixture(scope="module")
def run(make):
    return make(axpy)


def matrix(rows=3, columns=4, dtype="float32"):
    return np.arange(rows * columns).reshape(rows, columns).astype(dtype)


def frozen(array):
    array.flags.writeable = False
    return array


def shifted(array, by):
    """A copy that starts `by` bytes after a multiple of 64."""
    memory = np.zeros(array.nbytes + 128, "uint8")
    start = -memory.ctypes.data % 64 + by
    copy = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


class Exporter:
    """An array of a library that tirbridge knows only through DLPack."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


INPUTS = {
    "plain": lambda a: a,
    "read-only": frozen,
    "element-aligned": lambda a: shifted(a, 4),
    "byte-aligned": lambda a: shifted(a, 1),
    "from bytes": lambda a: np.frombuffer(a.tobytes(), a.dtype).reshape(a.shape),
    "rows of a larger array": lambda a: np.concatenate([a, a, a])[3:6],
    "torch": torch.from_numpy,
    "torch parameter": lambda a: torch.nn.Parameter(torch.from_numpy(a)),
    "torch with an offset": lambda a: torch.from_numpy(np.concatenate([a * 0, a]))[3:],
    "foreign": Exporter,
    "foreign and read-only": lambda a: Exporter(frozen(a)),
}


@pytest.mark.parametrize("kind", INPUTS)
def test_inputs(run, kind):
    c = matrix() * 0
    run(INPUTS[kind](matrix()), matrix(), 2, c)
    np.testing.assert_array_equal(c, matrix() * 3)


@pytest.mark.parametrize("share", [np.asarray, torch.from_numpy, Exporter])
@pytest.mark.parametrize("offset", [0, 4])
def test_outputs_are_written_in_place(run, share, offset):
    c = shifted(matrix() * 0, offset)
    run(matrix(), matrix(), 2, share(c))
    np.testing.assert_array_equal(c, matrix() * 3)


def test_mapped_files(run, tmp_path):
    np.save(tmp_path / "a.npy", matrix())
    c = np.lib.format.open_memmap(tmp_path / "c.npy", "w+", "float32", (3, 4))
    run(np.load(tmp_path / "a.npy", mmap_mode="r"), matrix(), 1, c)
    c.flush()
    np.testing.assert_array_equal(np.load(tmp_path / "c.npy"), matrix() * 2)


@pytest.mark.parametrize("by", [2, np.int64(2), np.uint8(2)])
def test_scalars_of_any_integer_class(run, by):
    c = matrix() * 0
    run(matrix(), matrix(), by, c)
    np.testing.assert_array_equal(c, matrix() * 3)


def test_inputs_may_overlap_and_a_single_row_may_have_any_stride(run):
    a, c = matrix(4)[::4], matrix(1) * 0
    run(a, a, 1, c)
    np.testing.assert_array_equal(c, a * 2)


def test_empty_outputs_are_no_work(run):
    assert run(matrix(0), matrix(0), 1, matrix(0)) is None


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_type_as_an_array_and_as_a_scalar(make, dtype):
    fill = make(
        script(
            f'A: T.Buffer((2,), "{dtype}"), x: T.{dtype}, B: T.Buffer((3,), "{dtype}")',
            "B[0], B[1], B[2] = A[1], A[0], x",
        )
    )
    kind = numpy_type(dtype)
    x = np.iinfo(dtype).max if "int" in dtype else True if dtype == "bool" else -1.5
    for scalar in (x, kind.type(x)):
        b = np.zeros(3, kind)
        fill(frozen(np.array([0, 1], kind)), scalar, b)
        np.testing.assert_array_equal(b, np.array([1, 0, x], kind))
    b = torch.zeros(3, dtype=getattr(torch, dtype))
    fill(torch.tensor([0, 1], dtype=b.dtype), x, b)
    assert b.tolist() == [1, 0, x]


# The position of the bad argument, how to make it from the output, the error and its words.
BAD_CALLS = [
    (
        0,
        lambda c: matrix(dtype="float64"),
        TypeError,
        "`A` must have dtype float32, but got float64",
    ),
    (1, lambda c: matrix(dtype="int32"), TypeError, "`B` must have dtype float32, but got int32"),
    (0, lambda c: matrix(dtype=">f4"), TypeError, "`A` must have dtype float32, but got >f4"),
    (0, lambda c: matrix(dtype=object), TypeError, "`A` must have dtype float32, but got object"),
    (0, lambda c: torch.zeros(3, 4).bfloat16(), TypeError, "dtype float32, but got bfloat16"),
    (0, lambda c: matrix().tolist(), TypeError, "`A` must be an array of float32, but got a list"),
    (1, lambda c: None, TypeError, "`B` must be an array of float32, but got None"),
    (1, lambda c: 7, TypeError, "`B` must be an array of float32, but got an int"),
    (
        0,
        lambda c: matrix().ravel(),
        ValueError,
        "`A` must have rank 2 .* rank 1 and shape \\(12,\\)",
    ),
    (0, lambda c: matrix(4, 3), ValueError, r"`A` must have shape \(., 4\), but got \(4, 3\)"),
    (1, lambda c: matrix(2), ValueError, r"`B` must have shape .*\(3, 4\) .*, but got \(2, 4\)"),
    (0, lambda c: matrix(4, 3).T, ValueError, r"`A` must be contiguous.*\(4, 1\).*\(1, 3\)"),
    (0, lambda c: matrix()[::-1], ValueError, r"`A` must be contiguous.*\(-4, 1\)"),
    (1, lambda c: np.broadcast_to(matrix(1), (3, 4)), ValueError, r"`B` must be cont.*\(0, 1\)"),
    (1, lambda c: torch.zeros(4, 3).T, ValueError, r"`B` must be contiguous.*\(1, 3\)"),
    (0, lambda c: np.zeros((3, 4), "f4, u1")["f0"], ValueError, "`A` must be contiguous"),
    (0, lambda c: torch.zeros(3, 4, device="meta"), ValueError, "`A` must"),
    (0, lambda c: torch.zeros(3, 4).to_sparse(), ValueError, "`A` must"),
    (2, lambda c: 2.0, TypeError, "`by` must be a scalar of type int8, but got a float"),
    (2, lambda c: matrix(), TypeError, "`by` must be a scalar of type int8, but got an array"),
    (2, lambda c: 128, ValueError, "`by` must fit in int8, but got 128"),
    (2, lambda c: 10**30, ValueError, "`by` must fit in int8"),
    (3, lambda c: frozen(c.view()), ValueError, "`C` must be writable.* a read-only array"),
    (3, lambda c: Exporter(frozen(c.view())), ValueError, "`C` must be writable"),
    (0, lambda c: c.base[1:4], ValueError, "`C` must not overlap .* `A`"),
    (1, lambda c: torch.from_numpy(c.base[2:5]), ValueError, "`C` must not overlap .* `B`"),
    (1, lambda c: frozen(c.base[1:4]), ValueError, "`C` must not overlap .* `B`"),
]


@pytest.mark.parametrize(("position", "make_bad", "kind", "words"), BAD_CALLS)
def test_bad_calls(run, position, make_bad, kind, words):
    memory = np.full((6, 4), 7, "float32")
    arguments = [matrix(), matrix(), 2, memory[:3]]
    arguments[position] = make_bad(arguments[3])
    with pytest.raises(kind, match=f"^axpy: .*{words}") as caught:
        run(*arguments)
    assert len(str(caught.value).splitlines()) == 1
    assert (memory == 7).all()


@pytest.mark.parametrize("count", [0, 3, 5])
def test_the_wrong_number_of_arguments(run, count):
    message = f"axpy(A, B, by, C) takes 4 arguments, but got {count}"
    with pytest.raises(TypeError, match=re.escape(message)):
        run(*[matrix()] * count)


def test_an_empty_input_with_an_output_to_fill(make):
    total = make(script('A: T.Buffer(("n",)), B: T.Buffer((1,))', "B[0] = A[0]"))
    with pytest.raises(tb.Error, match=r"read of .?A.* is out of bounds"):
        total(np.zeros(0, "float32"), np.zeros(1, "float32"))


def test_a_size_that_a_scalar_gives(make):
    fill = make(script('n: T.int32, B: T.Buffer(("n + 1",))', "B[n] = 1"))
    with pytest.raises(ValueError, match=r"`B` must have shape .*\(5,\) in this call.* \(4,\)"):
        fill(4, np.zeros(4, "float32"))


def test_a_refusal_has_no_backtrace_to_look_up():
    """The first would take seconds."""
    with pytest.raises(ValueError, match="must have shape") as caught:
        tb.compile(axpy)(matrix()[:2].view(np.recarray), matrix(), 2, matrix())
    assert caught.value.__tvm_ffi_error__.backtrace == ""


def test_calls_on_numpy_arrays_do_not_import_torch(tmp_path):
    tb.compile(axpy).export(tmp_path / "axpy.so")
    code = """
import sys, numpy as np, tirbridge as tb
kernel, (a, c) = tb.load("axpy.so"), np.ones((2, 3, 4), "float32")
kernel(a, np.frombuffer(a.tobytes(), "float32").reshape(3, 4), np.int8(2), c)
try:
    kernel(a, a[1:], 2, c)
except ValueError as error:
    print(error)
print(c[2, 3], "torch" in sys.modules)
import torch
kernel(a, torch.ones(3, 4), 5, c)
print(c[2, 3])
"""
    output = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True)
    assert output.startswith("axpy: `B` must have shape")
    assert output.splitlines()[1:] == ["3.0 False", "6.0"]


def test_a_call_keeps_no_reference(run):
    arguments = [frozen(matrix()), matrix(), 2, matrix()]
    before = [sys.getrefcount(each) for each in arguments[:2]]
    run(*arguments)
    gc.collect()
    assert [sys.getrefcount(each) for each in arguments[:2]] == before


def test_a_kernel_outlives_its_program_and_its_module():
    kernel = tb.compile(tb.Module({"a": axpy, "b": axpy}))["b"]
    gc.collect()
    c = matrix() * 0
    kernel(matrix(), matrix(), 2, c)
    np.testing.assert_array_equal(c, matrix() * 3)


def test_importing_the_package_and_its_runtime_loads_no_compiler():
    code = (
        "import sys, tirbridge, tirbridge.runtime.calls; tirbridge.set_num_threads(1);"
        "print({'mlir', 'islpy', 'torch'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_torch_tensors_on_the_host_need_no_slow_import():
    code = """
del sys.modules["torch"]
import torch, tirbridge as tb
from tirbridge import script as T
kernel = tb.compile(T.from_source("def f(A: T.Buffer((2,)), B: T.Buffer((2,))): B[1] = A[0] / 3"))
kernel(torch.ones(2), b := torch.zeros(2))
print(round(b[1].item(), 4), {"tvm_ffi", "ml_dtypes"} & sys.modules.keys())"""
    assert run_python(code) == "0.3333 set()\n"
