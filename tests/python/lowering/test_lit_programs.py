"""The programs of the lit suite compute what the interpreter does, once lowered."""

import ml_dtypes
import numpy as np
import pytest
from mlir import ir

import tirbridge as tb
from support.cpu_programs import TARGETS, paired_results
from support.paths import LIT

PROGRAMS = sorted(
    path
    for pattern in [
        "Transforms/Common/*",
        "Transforms/Cpu/*",
        "Transforms/Layout/flatten-[bl]*",
        "Conversion/TirToStandard/*",
        "Conversion/TirToLLVM/outline-parallel",
        "Pipelines/matmul",
    ]
    for path in LIT.glob(f"{pattern}.mlir")
    if not path.stem.startswith(("substitute-intrinsics", "expand-", "approximate-in"))
)
MLIR_TYPES = {
    "i1": "bool",
    "index": "int64",
    "bf16": ml_dtypes.bfloat16,
    "f8E5M2": ml_dtypes.float8_e5m2,
}


def make_arguments(function, rng):
    """Integers are small enough to serve as indices, and every symbolic size is 37."""
    signature = function.operation
    arguments = []
    for at, kind in enumerate(signature.type.inputs):
        is_buffer = isinstance(kind, ir.MemRefType)
        name = str(kind.element_type if is_buffer else kind)
        dtype = MLIR_TYPES.get(name) or {"i": "int", "f": "float"}[name[0]] + name[1:]
        if "arg_attrs" in signature.attributes and "tir.unsigned" in signature.arg_attrs[at]:
            dtype = "u" + dtype
        shape = [37 if size < 0 else size for size in kind.shape] if is_buffer else []
        data = rng.uniform(-2, 2, shape) if "f" in name else rng.integers(0, 10, shape)
        arguments.append(np.array(data, dtype) if is_buffer else data.astype(dtype).item())
    return arguments


OTHER_WAYS = [*((target, False) for target in TARGETS[1:]), ("cpu", True)]


@pytest.mark.parametrize(
    ("target", "debug"),
    [("cpu", False), *(pytest.param(*way, marks=pytest.mark.long) for way in OTHER_WAYS)],
)
@pytest.mark.parametrize("path", PROGRAMS, ids=lambda path: path.stem)
def test_lit_programs_keep_their_meaning(path, target, debug):
    functions = tb.parse(path.read_text()).values()
    assert functions
    rng = np.random.default_rng(0)
    for function in functions:
        arguments = make_arguments(function, rng)
        for got, expected in paired_results(function, arguments, target, debug=debug):
            tolerance = 1e-5 if got.dtype.kind == "f" else 0
            np.testing.assert_allclose(got, expected, tolerance, tolerance, True, function.name)
