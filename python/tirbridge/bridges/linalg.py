"""Functions of upstream `linalg`, as tensor programs."""

from collections.abc import Callable
from typing import TypeAlias

from mlir import ir
from mlir.passmanager import PassManager

from tirbridge.errors import ScriptError
from tirbridge.ir.context import copy_module, reported_as
from tirbridge.ir.foreign_input import advise_on_dialect
from tirbridge.ir.locations import find_place, point_at
from tirbridge.ir.modules import MOST_BYTES, read_module
from tirbridge.ir.structure import name_of
from tirbridge.script.program import Module, PrimFunc

Source: TypeAlias = str | bytes | ir.Module | ir.Operation | ir.OpView
# A model holds its weights.
MOST_MODEL_BYTES = 2 << 30
_FEWEST_WEIGHTS = 1024


def read_program(
    program: Source, filename: str | None, most_bytes: int = MOST_MODEL_BYTES
) -> ir.Module:
    """A verified module in a context of its own."""
    if isinstance(program, str | bytes):
        return _refuse_tosa(read_module(program, filename, most_bytes))
    return _refuse_tosa(_copy(program, filename))


def from_linalg(program: Source, *, filename: str | None = None) -> Module:
    """Convert MLIR text, bytecode, or a module or function of any context, which is not changed.

    Each structured op becomes a block of its name. Each result becomes a parameter, after the
    others. `filename` is for error messages.
    """
    functions = _convert(read_program(program, filename, MOST_BYTES), filename)
    if not functions:
        raise ScriptError(f"{filename or 'the module'} has no function")
    return functions


def holds_weights(module: ir.Module) -> bool:
    """Whether it is a model by its looks: all on tensors, and with a large constant."""

    def is_weight(op: ir.Operation) -> bool:
        value = op.attributes.get("value")
        if isinstance(value, ir.DenseElementsAttr):
            return not value.is_splat and len(value) >= _FEWEST_WEIGHTS
        return isinstance(value, ir.DenseResourceElementsAttr)

    def is_on_buffers(op: ir.Operation) -> bool:
        kind = op.attributes["function_type"].value if name_of(op) == "func.func" else None
        return kind is not None and (not kind.results or "memref<" in str(kind))

    return bool(_find(module, is_weight)) and not _find(module, is_on_buffers)


def to_functions(module: ir.Module, filename: str) -> Module:
    """As `tb.parse` gives them, or `from_linalg` if anything is of linalg or on tensors."""

    def needs_converting(op: ir.Operation) -> bool:
        is_function = name_of(op) == "func.func"
        on_tensors = is_function and "tensor<" in str(op.attributes["function_type"])
        return on_tensors or name_of(op).startswith(("linalg.", "tensor."))

    if _find(module, needs_converting):
        return _convert(module, filename)
    return Module._split(module, filename)


def _find(module: ir.Module, is_wanted: Callable[[ir.Operation], bool]) -> ir.Operation | None:
    found: list[ir.Operation] = []

    def visit(op: ir.Operation) -> ir.WalkResult:
        found.extend([op] if is_wanted(op) else [])
        return ir.WalkResult.INTERRUPT if found else ir.WalkResult.ADVANCE

    module.operation.walk(visit)
    return found[0] if found else None


def _refuse_tosa(module: ir.Module) -> ir.Module:
    """It is the one dialect for models that upstream has, so it parses."""
    if op := _find(module, lambda op: name_of(op).startswith("tosa.")):
        raise ScriptError(point_at(find_place(op.location), advise_on_dialect("tosa")))
    return module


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
