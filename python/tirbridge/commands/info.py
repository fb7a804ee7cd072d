"""`tirbridge info`."""

from argparse import Namespace
from pathlib import Path

from mlir import ir

import tirbridge as tb
from tirbridge.runtime.binaries import find_binary


def main(options: Namespace) -> None:
    plugin, runtime = find_binary("libTirPlugin.so"), find_binary("libTirRuntime.a")
    cmake, mlir = find_binary("cmake"), Path(ir.__file__).parent
    for name, path in {"plugin": plugin, "runtime": runtime, "cmake": cmake, "mlir": mlir}.items():
        if getattr(options, name):
            print(path)
            return
    from tirbridge.compiler.cache_store import find_folder
    from tirbridge.target.toolkit import find_libdevice, find_ptxas

    target = tb.Target("cpu")
    print(f"tirbridge {tb.__version__}")
    print(f"host:     {target.triple}, {target.cpu}, {target.vector_bits}-bit vectors")
    print(f"threads:  {tb.get_num_threads()}")
    print(f"tir-opt:  {find_binary('tir-opt')}")
    print(f"plugin:   {plugin}")
    print(f"runtime:  {runtime}")
    print(f"cmake:    {cmake}")
    print(f"MLIR:     {mlir}")
    print(f"cache:    {find_folder() or 'off'}")
    print(f"ptxas:    {find_ptxas() or 'not installed'}")
    print(f"GPU math: {find_libdevice() or 'not installed'}")
