"""Sets up the libraries for a race, and says which instructions each of them really uses.

The libraries read their settings as they load, so this module imports them late.
"""

import ctypes
import os
import platform
import re
import sys
import tempfile
from functools import cache
from pathlib import Path

# This machine's caches, and none of its instructions that came after AVX2.
AVX2_TARGET = "cpu -mattr=-avx512f,-avxvnni,-avxvnniint8,-avxneconvert,-amx-tile"
AVX2_PEERS = {
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "OPENBLAS_CORETYPE": "Haswell",
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
}


def configure(avx2=False):
    """Call this before importing NumPy, torch or tirbridge. It returns our target."""
    if loaded := {"numpy", "torch"} & sys.modules.keys():
        raise RuntimeError(f"it is too late to configure {' and '.join(sorted(loaded))}")
    # A turn waits for idle pools to sleep (see `race_pools`), so they spin for a millisecond or
    # so, which still spans the gap between two calls.
    os.environ.update(GOMP_SPINCOUNT="30000", OPENBLAS_THREAD_TIMEOUT="21")
    # Whatever times a compile must time the compiler.
    os.environ.update(TIRBRIDGE_CACHE_SIZE="0")
    # An inherited limit on a peer would flatter us.
    for name in AVX2_PEERS:
        os.environ.pop(name, None)
    os.environ.update(AVX2_PEERS if avx2 else {})
    return AVX2_TARGET if avx2 else "cpu"


@cache
def _blas():
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


def set_threads(count):
    import torch

    import tirbridge as tb

    tb.set_num_threads(count)
    torch.set_num_threads(count)
    _blas().limit(limits=count)


def _printed_by(library, call):
    """What a library's C code prints in its verbose mode."""
    sys.stdout.flush()
    with tempfile.TemporaryFile("w+") as file:
        saved = os.dup(1)
        os.dup2(file.fileno(), 1)
        try:
            with library.verbose(library.VERBOSE_ON):
                call()
            ctypes.CDLL(None).fflush(None)
        finally:
            os.dup2(saved, 1)
            os.close(saved)
        file.seek(0)
        return file.read()


@cache
def peer_instructions():
    """Each library's own account of the code that it has chosen."""
    import numpy as np
    import torch

    chosen = np.lib.introspect.opt_func_info("^exp$", "float32")["exp"]
    accounts = {
        "torch": torch.backends.cpu.get_cpu_capability(),
        "NumPy": next(iter(chosen.values()))["current"],
    }
    for blas in _blas().select(internal_api="openblas").info():
        accounts["OpenBLAS"] = blas["architecture"]
    x = torch.ones(64, 64)
    if torch.backends.mkldnn.is_available():
        text = _printed_by(torch.backends.mkldnn, lambda: x.to_mkldnn().relu())
        accounts["oneDNN"] = re.search(r"isa:(.*)", text)[1]
    if torch.backends.mkl.is_available():
        text = _printed_by(torch.backends.mkl, lambda: x @ x)
        accounts["MKL"] = re.search(r"64 architecture (.*), Lnx", text)[1]
    return {name: re.sub(r"\(R\)| with .*", "", text) for name, text in accounts.items()}


def peers_beyond_avx2():
    wide = "512|AMX|VNNI|AVX10|X86_V4|SkylakeX|Cooperlake|SapphireRapids"
    return {name: text for name, text in peer_instructions().items() if re.search(wide, text)}


def describe(target):
    import numpy as np
    import torch

    import tirbridge as tb

    target = tb.Target(target)
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    peers = ", ".join(f'{name} "{text}"' for name, text in peer_instructions().items())
    return (
        f"{model[1] if model else platform.machine()} (`{target.cpu}`), {target.num_cores} cores, "
        f"{target.vector_bits}-bit vectors. torch {torch.__version__}, NumPy {np.__version__}. "
        f"The peers report these instruction sets: {peers}."
    )
