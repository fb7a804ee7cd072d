"""Says what to do about MLIR of a dialect that cannot be compiled, or from a later release."""

import io
import re

from mlir import ir

_TOSA_PASSES = (
    "builtin.module(func.func(tosa-to-linalg-named,tosa-to-linalg,"
    "tosa-to-arith,tosa-to-tensor,tosa-to-scf))"
)
_TORCH = (
    "use `tb.Graph.from_torch` on the exported program, "
    'or ask torch-mlir for `output_type="linalg-on-tensors"`'
)
_STABLEHLO = "lower it with `stablehlo-opt --stablehlo-legalize-to-linalg`"
_REMEDIES = {
    "torch": _TORCH,
    "torch_c": _TORCH,
    "tm_tensor": "use `tb.Graph.from_torch` on the exported program, in place of torch-mlir",
    "stablehlo": _STABLEHLO,
    "chlo": f"turn it into StableHLO, and {_STABLEHLO}",
    "mhlo": f"turn it into StableHLO, and {_STABLEHLO}",
    "vhlo": f"deserialize it to StableHLO, and {_STABLEHLO}",
    "onnx": "import the model with torch-mlir, and lower it to linalg on tensors there",
    "tosa": f"lower it with `tir-opt --pass-pipeline='{_TOSA_PASSES}'`",
}
# MLIR words it differently for an op, an op in bytecode, and a type or an attribute.
_UNKNOWN = re.compile(
    r"Dialect `([\w$]+)' not found|dialect '([\w$]+)' is unknown"
    r'|[!#]"([\w$]+)"<.* created with unregistered dialect'
)
_GENERIC_OP = re.compile(r'"([\w$]+)\.[^"]*"[^"]*$')
# The magic number, the format's version in one byte, and the name of the writer.
_HEADER = re.compile(rb"ML\xefR.MLIR(\d{1,4})\.", re.S)


def find_foreign_dialect(message: str, text_before: str = "") -> str | None:
    """The dialect whose lack an error of MLIR's is about. Some name it only in the text."""
    if found := _UNKNOWN.search(message):
        return found[found.lastindex or 0]
    found = _GENERIC_OP.search(text_before) if "an unregistered dialect" in message else None
    return found[1] if found else None


def advise_on_dialect(dialect: str) -> str:
    remedy = _REMEDIES.get(dialect, "lower it to linalg with the tools of its own project")
    return f"the dialect `{dialect:.60}` is not supported; {remedy}"


def _release_of(bytecode: bytes) -> int:
    found = _HEADER.match(bytecode)
    return int(found[1]) if found else 0


def advise_on_bytecode(data: bytes, cause: str) -> str:
    """A later release may encode an op in a way that only looks damaged to this one."""
    sample = io.BytesIO()
    ir.Module.create(ir.Location.unknown(ir.Context())).operation.write_bytecode(sample)
    theirs, ours = _release_of(data), _release_of(sample.getvalue())
    if theirs <= ours and "is newer than" not in cause:
        return cause
    writer = f"MLIR {theirs}" if theirs > ours else "a later MLIR"
    return (
        f"{writer} wrote it, and tirbridge has MLIR {ours} ({cause}); "
        "save the module as text instead, with `str(module)` or that release's `mlir-opt`"
    )
