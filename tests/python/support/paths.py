"""Where things are in the checkout."""

from pathlib import Path

import mlir

ROOT = Path(__file__).parents[3]
TESTS = ROOT / "tests/python"
SAMPLES = TESTS / "samples"
LIT = ROOT / "tests/lit"
MLIR_OPT = next(path for folder in mlir.__path__ for path in Path(folder).glob("bin/mlir-opt"))
