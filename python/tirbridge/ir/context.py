"""Contexts, and moving IR between them."""

import io
from collections.abc import Iterator
from contextlib import contextmanager

from mlir import ir
from mlir.passmanager import PassManager

from tirbridge.dialects import tir
from tirbridge.errors import CompileError, Error, ScriptError
from tirbridge.ir.foreign_input import advise_on_dialect, find_foreign_dialect
from tirbridge.ir.input_checks import screen
from tirbridge.ir.locations import find_place, point_at, remember_source

# Loading every dialect costs more than most schedule steps. The rest load on demand.
_DIALECTS = ["arith", "func", "math", "memref", "scf"]
# What MLIR calls a string that it parses.
_UNNAMED = ("", "-")
_LONGEST_MESSAGE = 400


def create_context() -> ir.Context:
    """A context for one program, since a context never frees its attributes."""
    context = ir.Context(load_on_create_dialects=_DIALECTS)
    context.enable_multithreading(False)
    tir.register(context)
    return context


def to_bytecode(operation: ir.Operation) -> bytes:
    stream = io.BytesIO()
    operation.write_bytecode(stream)
    return stream.getvalue()


def copy_module(operation: ir.Operation, context: ir.Context | None = None) -> ir.Module:
    """A module, in `context` or a new one, that holds a copy of a module or a function."""
    return ir.Module.parse(to_bytecode(operation), context or create_context())


def parse_text(text: str, filename: str | None, *, is_ours: bool = False) -> ir.Module:
    """A verified module, whose ops point into `text` unless they have locations of their own.

    Text that the compiler did not write itself is first tried in another process.
    """
    file, lines = remember_source(text, filename, "mlir")
    if not is_ours:
        screen(file, lines)
    with reported_as(ScriptError, file):
        module = ir.Module.parse("".join(lines).encode(errors="replace"), create_context())

    def relocate(op: ir.Operation) -> ir.WalkResult:
        if op.location.is_a_file() and op.location.filename in _UNNAMED:
            line, column = op.location.start_line, op.location.start_col
            op.location = ir.Location.file(file, line, column, context=op.context)
        return ir.WalkResult.ADVANCE

    module.operation.walk(relocate)
    return module


@contextmanager
def reported_as(kind: type[Error], file: str | None = None) -> Iterator[None]:
    """Turn MLIR's diagnostics into a short error: the first, with its place and its notes."""
    try:
        yield
    except ir.MLIRError as error:
        if not error.error_diagnostics:
            raise kind(str(error)) from None
        first = error.error_diagnostics[0]
        # As when a module is copied from a context that knows more dialects.
        if dialect := find_foreign_dialect(first.message):
            raise kind(advise_on_dialect(dialect)) from None
        notes = [note for note in first.notes if not note.message.startswith("see current op")]
        parts = []
        for each in [first, *notes]:
            place = find_place(each.location)
            if place and place.file in _UNNAMED:
                place = place._replace(file=file) if file else None
            parts.append(point_at(place, f"{each.message:.{_LONGEST_MESSAGE}}"))
        raise kind("\n  ".join(parts)) from None


def apply_passes(module: ir.Module, passes: str, kind: type[Error] = CompileError) -> ir.Module:
    """In place. `module` may also be its operation."""
    with reported_as(kind):
        PassManager.parse(f"builtin.module({passes})", module.context).run(module.operation)
    return module
