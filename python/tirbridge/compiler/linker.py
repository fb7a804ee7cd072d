"""Links object code and the runtime into one shared library."""

import os
import shlex
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from tirbridge.errors import CompileError
from tirbridge.runtime.binaries import find_binary
from tirbridge.runtime.elf import seal

# Everything else is private, so libraries from different releases can share a process.
# Some linkers refuse an exact name that is absent, as the executor's are from most libraries.
_EXPORTS = """{
  global: __tvm_ffi_*; tirbridge_manifest; tirbridge_set_num_threads;
          tirbridge_release; tirbridge_list_cores;
          tirbridge_*_mapped; tirbridge_check_*; %s
  local: *;
};"""
_OPTIONS = (
    *("-shared", "-pthread", "-ldl", "-lm", "-Wl,--gc-sections", "-Wl,--no-undefined"),
    *("-Wl,--version-script=exports", "-Wl,--undefined=tirbridge_set_num_threads"),
    # Its threads, and its work on a GPU, may outlive any user of the library.
    "-Wl,-z,nodelete",
)
MODEL_EXPORTS = (
    *("tirbridge_create_model", "tirbridge_destroy_model", "tirbridge_call_model"),
    "tirbridge_plan_arena",
)


def link_library(objects: Sequence[bytes], symbols: Sequence[str] = ()) -> bytes:
    """It also exports `symbols`, even those that none of `objects` uses."""
    options = [find_binary("libTirRuntime.a"), *_OPTIONS]
    options += [f"-Wl,--undefined={each}" for each in symbols]
    return seal(_link(objects, options, _EXPORTS % "".join(f"{each};" for each in symbols)))


def link_to_runtime(code: bytes, runtime: str) -> bytes:
    """A library that uses the runtime which the process's other kernels share."""
    return _link([code], ["-shared", runtime, "-lm"])


def _link(objects: Sequence[bytes], options: Sequence[str], exports: str = "") -> bytes:
    linker = shlex.split(os.environ.get("CXX", "")) or ["c++"]
    names = [f"{position}.o" for position in range(len(objects))]
    command = [*linker, "-o", "library.so", *names, *options]
    with tempfile.TemporaryDirectory() as folder:
        for name, code in zip(names, objects):
            Path(folder, name).write_bytes(code)
        Path(folder, "exports").write_text(exports)
        try:
            done = subprocess.run(command, cwd=folder, capture_output=True, errors="replace")
        except OSError as error:
            raise CompileError(
                f"export links with `{linker[0]}`, which cannot be run ({error.strerror}); "
                "install a C++ compiler, or name one in CXX"
            ) from None
        if done.returncode != 0:
            raise CompileError(f"`{linker[0]}` cannot link the library: {done.stderr.strip():.400}")
        return Path(folder, "library.so").read_bytes()
