"""Functions of upstream `linalg`, as tensor programs."""

from mlir import ir
from mlir.passmanager import PassManager

from tirbridge.errors import ScriptError
from tirbridge.ir.context import copy_module, reported_as
from tirbridge.ir.modules import read_module
from tirbridge.ir.structure import name_of
from tirbridge.script.program import Module, PrimFunc


def from_linalg(
    program: str | bytes | ir.Module | ir.Operation | ir.OpView, *, filename: str | None = None
) -> Module:
    """Convert MLIR text, bytecode, or a module or function of any context, which is not changed.

    Each structured op becomes a block of its name. Each result becomes a parameter, after the
    others. `filename` is for error messages.
    """
    if isinstance(program, str | bytes):
        module = read_module(program, filename)
    else:
        module = _copy(program, filename)
    functions = _convert(module, filename)
    if not functions:
        raise ScriptError(f"{filename or 'the module'} has no function")
    return functions


def parse_any(data: bytes, filename: str) -> Module:
    """`tb.parse`, or `from_linalg` if the module has anything of linalg or on tensors."""
    module = read_module(data, filename)
    found: list[ir.Operation] = []

    def visit(op: ir.Operation) -> ir.WalkResult:
        is_function = name_of(op) == "func.func"
        on_tensors = is_function and "tensor<" in str(op.attributes["function_type"])
        if on_tensors or name_of(op).startswith(("linalg.", "tensor.")):
            found.append(op)
        return ir.WalkResult.INTERRUPT if found else ir.WalkResult.ADVANCE

    module.operation.walk(visit)
    return _convert(module, filename) if found else Module._split(module, filename)


def _copy(program: object, filename: str | None) -> ir.Module:
    kind = type(program).__name__
    if isinstance(program, ir.Module | ir.Operation | ir.OpView):
        op = program.operation
        if (kind := op.name) == "func.func":
            # This brings along the functions and the globals that it uses.
            return PrimFunc(op)._module
        if kind == "builtin.module":
            with reported_as(ScriptError, filename):
                op.verify()
                return copy_module(op)
    raise TypeError(f"from_linalg needs MLIR text, bytecode, a module or a function, not {kind}")


def _convert(module: ir.Module, filename: str | None) -> Module:
    with reported_as(ScriptError, filename):
        passes = PassManager.parse("builtin.module(convert-linalg-to-tir)", module.context)
        passes.run(module.operation)
    return Module._split(module, filename)
