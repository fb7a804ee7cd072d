"""Runs the .mlir files here with the installed tir-opt: `lit tests/lit`."""

import os
import shutil
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

import lit.formats

config.name = "tirbridge"
config.suffixes = [".mlir"]
config.test_format = lit.formats.ShTest()
config.test_source_root = str(Path(__file__).parent)
# The suite's own folder stays clean, and runs that overlap share no file.
config.test_exec_root = lit_config.params.get("output") or tempfile.mkdtemp(prefix="tirbridge-lit-")

native = Path(find_spec("tirbridge._native").origin).parent
# FileCheck and the stock mlir-opt come from MLIR's packages, or else from PATH.
packages = [spec for name in ("llvm", "mlir") if (spec := find_spec(name))]
tools = [Path(folder, "bin") for spec in packages for folder in spec.submodule_search_locations]
config.environment["PATH"] = os.pathsep.join(map(str, [native, *tools, os.environ["PATH"]]))
config.environment["TIRBRIDGE_PYTHON"] = sys.executable
config.environment["TIRBRIDGE_CACHE_SIZE"] = "0"

# Checks the printed text, then that each other form reads back to that same text.
ROUNDTRIP = " && ".join(
    [
        "tir-opt %s -o %t.text",
        "FileCheck %s --input-file %t.text",
        "tir-opt %t.text | diff %t.text -",
        "tir-opt %s --mlir-print-op-generic | tir-opt | diff %t.text -",
        "tir-opt %s --emit-bytecode | tir-opt | diff %t.text -",
    ]
)
config.substitutions += [("%roundtrip", ROUNDTRIP), ("%plugin", str(native / "libTirPlugin.so"))]
config.recursiveExpansionLimit = 2
libraries = Path(shutil.which("mlir-runner", path=config.environment["PATH"])).parents[1] / "lib"
config.substitutions.append(("%runner_utils", str(libraries / "libmlir_c_runner_utils.so")))
