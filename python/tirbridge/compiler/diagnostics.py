"""The warnings of passes, as text for Python's own."""

from collections.abc import Iterator
from contextlib import contextmanager

from mlir import ir

from tirbridge.ir.locations import quote


@contextmanager
def collect_warnings(context: ir.Context, notes: list[str]) -> Iterator[None]:
    """Add each warning to `notes`, with the source lines that it points at."""

    def collect(diagnostic: ir.Diagnostic) -> bool:
        if is_warning := diagnostic.severity == ir.DiagnosticSeverity.WARNING:
            marks = [(note.location, note.message) for note in diagnostic.notes]
            notes.append(diagnostic.message + quote(marks))
        return bool(is_warning)

    with context.attach_diagnostic_handler(collect):
        yield
