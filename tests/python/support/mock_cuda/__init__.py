"""Runs CUDA kernels with no GPU, through a stand-in for the driver.

The host code is the real one. The device code is the optimized LLVM IR that the PTX is made from,
rebuilt for the CPU, so everything but LLVM's last step and the GPU itself is under test.
"""

import contextlib
import ctypes
import functools
import importlib
import multiprocessing
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

import tirbridge as tb
from tirbridge.runtime.binaries import find_binary
from tirbridge.target.toolkit import find_ptxas

HERE = Path(__file__).parent
DRIVER = None
"""The stand-in, in the process that has loaded it."""


@functools.cache
def build_driver():
    """The folder that holds libcuda.so.1, for as long as it lives."""
    folder = tempfile.TemporaryDirectory()
    headers = Path(find_ptxas()).parents[1] / "include"
    options = ["-std=c++17", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", f"-I{headers}"]
    output = Path(folder.name, "libcuda.so.1")
    subprocess.run(["c++", *options, HERE / "driver.cpp", "-o", output, "-ldl"], check=True)
    return folder


def load_driver(folder):
    global DRIVER
    # tvm-ffi would import it, and it may bring the real driver.
    sys.modules["torch"] = None
    DRIVER = ctypes.CDLL(f"{folder}/libcuda.so.1", ctypes.RTLD_GLOBAL)
    DRIVER.mock_take_history.restype = ctypes.c_char_p


@functools.cache
def _worker():
    context = multiprocessing.get_context("spawn")
    return ProcessPoolExecutor(1, context, load_driver, (build_driver().name,))


def _run(module, name, arguments):
    DRIVER.mock_use_kernels(None)
    DRIVER.mock_fail_once(b"", 0)
    DRIVER.mock_forget_arrays()
    take_history()
    try:
        getattr(importlib.import_module(module), name).__wrapped__(**arguments)
    except pytest.fail.Exception as error:
        raise AssertionError(str(error)) from error
    assert DRIVER.mock_count_held() == 0, "device memory or a context was left behind"


def with_mock_driver(test):
    """Runs a test in another process, since a process keeps the first driver that it loads."""

    @functools.wraps(test)
    def run_there(**arguments):
        try:
            _worker().submit(_run, test.__module__, test.__name__, arguments).result()
        except BrokenProcessPool:
            _worker.cache_clear()
            raise

    return run_there


def take_history(*calls):
    """The driver calls since the last time, as names with numbers. `calls` picks some."""
    lines = (line.split() for line in DRIVER.mock_take_history().decode().splitlines())
    return [(name, *map(int, rest)) for name, *rest in lines if not calls or name in calls]


def fail_once(call, code=999):
    DRIVER.mock_fail_once(call.encode(), code)


@contextlib.contextmanager
def capturing(stream, device=0):
    """Calls go on `stream`, which records a graph: it runs nothing, and cannot be waited for."""
    import tvm_ffi

    DRIVER.mock_capture(ctypes.c_void_p(stream))
    try:
        with tvm_ffi.use_raw_stream(tvm_ffi.device("cuda", device), stream):
            yield
    finally:
        DRIVER.mock_capture(None)


class DeviceArray:
    """Host memory that DLPack describes as a GPU's, and that the stand-in lets a kernel reach."""

    def __init__(self, array, device=0, lead=0):
        """A kernel gets a buffer with an `elem_offset` as an address up to `lead` bytes before."""
        self.array, self.device, self._lead = array, device, lead

    def __dlpack__(self, **_):
        is_bfloat = self.array.dtype.name == "bfloat16"
        capsule = (self.array.view("uint16") if is_bfloat else self.array).__dlpack__()
        signature = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        tensor = signature(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
        (ctypes.c_int32 * 2).from_address(tensor + 8)[:] = self.__dlpack_device__()
        if DRIVER:
            first, end = np.lib.array_utils.byte_bounds(self.array)
            first -= self._lead
            kind, device = self.__dlpack_device__()
            span = ctypes.c_void_p(first), ctypes.c_size_t(end - first)
            DRIVER.mock_add_array(*span, device if kind == 2 else -1)
        if is_bfloat:
            ctypes.c_uint8.from_address(tensor + 20).value = 4
        return capsule

    def __dlpack_device__(self):
        return 2, self.device


def on_device(*arguments, device=0):
    return [DeviceArray(a, device) if isinstance(a, np.ndarray) else a for a in arguments]


def compile_and_emulate(program, target="cuda", **options):
    """A kernel whose launches the stand-in really runs, until the next one is made."""
    kernel = tb.compile(program, target, **options)
    gpus = [None]
    if "devices" in options:
        used = {stage.device for stage in kernel.plan.stages}
        gpus = [name for name in used if kernel.plan.targets[name].startswith("cuda")]
    DRIVER.mock_use_kernels(_rebuild(*(kernel.source("llvm", gpu) for gpu in gpus)))
    return kernel


@contextlib.contextmanager
def emulating_stages():
    """Afterwards, the stand-in really runs the kernels of the models that were compiled inside."""
    from tirbridge.compiler import lowering
    from tirbridge.graph import kernels

    sources = []

    class Recorded(lowering.CudaCode):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            sources.append(self.source("llvm"))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(lowering, "CudaCode", Recorded)
        patch.setattr(kernels, "_count_workers", lambda seconds: 0)
        yield
    DRIVER.mock_use_kernels(_rebuild(*dict.fromkeys(sources)))


def to_host(tensor):
    """A copy of a tensor of tvm-ffi that is in the stand-in's memory."""
    array = np.empty(tuple(tensor.shape), str(tensor.dtype))
    ctypes.memmove(array.ctypes.data, tensor.data_ptr(), array.nbytes)
    return array


@functools.cache
def _rebuild(*sources):
    """The handle of a library that holds this device code, compiled for the CPU."""
    with tempfile.TemporaryDirectory() as folder:
        build_for_the_cpu(sources, library := Path(folder, "k.so"))
        return ctypes.c_void_p(ctypes.CDLL(library)._handle)


def build_for_the_cpu(sources, library):
    llc = Path(*find_spec("llvm").submodule_search_locations, "bin", "llc")
    runtime, parts = find_binary("libTirRuntime.a"), range(len(sources))
    with tempfile.TemporaryDirectory() as folder:
        for at, source in enumerate(sources):
            Path(folder, f"{at}.ll").write_text(_for_the_cpu(source))
        for command in (
            *([llc, "-O1", "--relocation-model=pic", "--filetype=obj", f"{at}.ll"] for at in parts),
            ["c++", "-shared", *(f"{at}.o" for at in parts), runtime, "-o", library],
        ):
            subprocess.run(command, cwd=folder, check=True)


def run_library(path, name, memories, views):
    """Runs an exported kernel, whose LLVM IR lies beside it, and returns its memories after.

    Each view is the shape, the type and the offset in bytes of an argument in its memory.
    """
    return _worker().submit(_run_library, path, name, memories, views).result()


def _run_library(path, name, memories, views):
    DRIVER.mock_use_kernels(_rebuild(path.with_suffix(".ll").read_text()))
    arrays = [np.ndarray(s, dtype, m, offset) for m, (s, dtype, offset) in zip(memories, views)]
    tb.load(path)[name](*on_device(*arrays))
    tb.synchronize()
    return memories


def _for_the_cpu(text):
    if re.search(r"\bcall .* asm ", text):
        raise NotImplementedError("the stand-in lacks inline PTX")
    text = re.sub(r"^target .*| addrspace\(\d\)|ptx_kernel ", "", text, flags=re.M)
    text = text.replace("addrspacecast", "bitcast")
    text = re.sub(r"external (.*global) \[0 x i8\]", r"\1 [262144 x i8] undef", text)
    text = re.sub(r"^declare .*@llvm\.nvvm\.([\w.]+).*", _define, text, flags=re.M)
    parts = [text.replace("@llvm.nvvm.", "@nvvm."), _DECLARATIONS]
    for name, parameters in re.findall(r"^define void @(\w+)\((.*)\) .*\{$", text, re.M):
        types = [each.split()[0] for each in re.findall(r"(?:^|, )(.*? %\d+)", parameters)]
        parts.append(f"define void @run.{name}(ptr %all) {{")
        for at, kind in enumerate(types):
            parts.append(f"%s{at} = getelementptr ptr, ptr %all, i32 {at}")
            parts.append(f"%p{at} = load ptr, ptr %s{at}\n%v{at} = load {kind}, ptr %p{at}")
        arguments = ", ".join(f"{kind} %v{at}" for at, kind in enumerate(types))
        parts.append(f"call void @{name}({arguments})\nret void }}")
    return "\n".join(parts)


_DECLARATIONS = """
declare i32 @mock_register(i32, i32)
declare i32 @mock_lane()
declare i64 @mock_shuffle(i32, i32, i32, i32, i32)
declare i32 @mock_barrier()
declare i32 @mock_ballot(i32)
declare void @mock_exit()
declare void @mock_copy(ptr, ptr, i32, i32)
declare void @mock_commit()
declare void @mock_wait(i32)
"""


def _define(declaration):
    """An NVVM intrinsic as a call of the stand-in."""
    name = declaration[1]

    def forward(call, parameters="", result="void"):
        body = f"call void {call}\nret void"
        if result != "void":
            body = f"%r = call {result} {call}\nret {result} %r"
        return f"define weak {result} @nvvm.{name}({parameters}) {{\n{body}\n}}"

    match name.split("."):
        case ["read", "ptx", "sreg", "laneid"]:
            return forward("@mock_lane()", result="i32")
        case ["read", "ptx", "sreg", register, axis]:
            which = ["tid", "ctaid", "ntid", "nctaid"].index(register)
            return forward(f"@mock_register(i32 {which}, i32 {'xyz'.index(axis)})", result="i32")
        case ["barrier", "cta", "red", "popc", "aligned", "all"]:
            return forward("@mock_barrier()", "i32, i1", "i32")
        case ["barrier", "cta", "sync", "aligned", "all"]:
            return forward("@mock_barrier()", "i32")
        case ["vote", "ballot", "sync"]:
            return forward("@mock_ballot(i32 %mask)", "i32 %mask, i1", "i32")
        case ["exit"]:
            return forward("@mock_exit()")
        case ["cp", "async", "commit", "group"]:
            return forward("@mock_commit()")
        case ["cp", "async", "wait", "group"]:
            return forward("@mock_wait(i32 %n)", "i32 %n")
        case ["cp", "async", _, "shared", "global", size, *is_partial]:
            call = f"@mock_copy(ptr %to, ptr %from, i32 {size}, i32 {'%n' if is_partial else size})"
            return forward(call, "ptr %to, ptr %from" + ", i32 %n" * len(is_partial))
        case ["shfl", "sync", mode, kind]:
            value = "float" if kind.startswith("f") else "i32"
            pair, which = f"{{ {value}, i1 }}", ["up", "down", "bfly", "idx"].index(mode)
            result, returned = (pair, "%pair") if kind.endswith("p") else (value, "%value")
            return f"""define weak {result} @nvvm.{name}(i32 %mask, {value} %x, i32 %b, i32 %c) {{
              %in = bitcast {value} %x to i32
              %out = call i64 @mock_shuffle(i32 {which}, i32 %mask, i32 %in, i32 %b, i32 %c)
              %low = trunc i64 %out to i32
              %value = bitcast i32 %low to {value}
              %valid = icmp ugt i64 %out, 4294967295
              %half = insertvalue {pair} poison, {value} %value, 0
              %pair = insertvalue {pair} %half, i1 %valid, 1
              ret {result} {returned} }}"""
    raise NotImplementedError(f"the stand-in lacks llvm.nvvm.{name}")
