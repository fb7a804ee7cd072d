"""Whether a function means what its loops do in order, or what its threads do together."""

from contextlib import suppress

from mlir import ir

from tirbridge.errors import CompileError
from tirbridge.ir.context import apply_passes, copy_module
from tirbridge.ir.structure import collect

_DECIDING = "tir-choose-target-code, tir-lower-exits, tir-resolve-races{gpu simulated}"


def is_simt(module: ir.Module) -> bool:
    """The lowering decides, so this runs the start of it on a copy."""
    loops = collect(module.operation, "tir.for", "tir.launch_thread")
    if not any("thread" in loop.attributes for loop in loops):
        return False
    copy = copy_module(module.operation)
    silence = copy.context.attach_diagnostic_handler(
        lambda note: note.severity != ir.DiagnosticSeverity.ERROR
    )
    with silence, suppress(CompileError):
        apply_passes(copy, _DECIDING)
    return any("tir.simt" in op.attributes for op in copy.body.operations)
