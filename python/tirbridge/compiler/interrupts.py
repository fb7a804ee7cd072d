"""Lets Ctrl-C end a compile, though a single pass of MLIR or LLVM may take minutes.

The main thread hands such work to another, and waits. If a signal's handler raises, it goes on at
once, and the other thread stops when its pass ends.
"""

import math
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeVar

from mlir import ir
from mlir.passmanager import PassManager

from tirbridge import _native

Result = TypeVar("Result")

# A signal that another thread receives does not end a wait.
_SECONDS_BETWEEN_SIGNALS = 0.1


def run_interruptibly(work: Callable[[_native.Cancellation], Result]) -> Result:
    """`work` may outlast the call, so it must own or lock all that it uses."""
    cancellation, main = _native.Cancellation(), threading.main_thread()
    # The main thread counts as dead in `atexit`, where Python may refuse to start another.
    if threading.get_ident() != main.ident or not main.is_alive():
        return work(cancellation)
    results: list[Result] = []
    errors: list[BaseException] = []

    def run() -> None:
        try:
            results.append(work(cancellation))
        except BaseException as error:
            errors.append(error)

    thread = threading.Thread(target=run, name="tirbridge compile", daemon=True)
    try:
        thread.start()
        while thread.is_alive():
            thread.join(_SECONDS_BETWEEN_SIGNALS)
    finally:
        cancellation.request()
    if errors:
        raise errors.pop()
    return results.pop()


@contextmanager
def _dumping(passes: PassManager, folder: str) -> Iterator[None]:
    """MLIR writes a tree of folders, with numbers that do not sort. This makes one list of it."""
    os.makedirs(folder, exist_ok=True)
    with TemporaryDirectory(dir=folder) as tree:
        passes.enable_ir_printing(print_after_all=True, tree_printing_dir_path=tree)
        try:
            yield
        finally:
            names = {path: path.name.split("_") for path in Path(tree).rglob("*.mlir")}
            order = sorted(names, key=lambda path: [*map(int, names[path][:-1]), math.inf])
            for at, path in enumerate(order):
                path.replace(Path(folder, f"{at:03}_{names[path][-1]}"))


def run_passes(
    module: ir.Module, pipeline: str, verifies_each: bool = True, dump_ir: str | None = None
) -> None:
    """As `PassManager.run`, for a module whose context nothing else uses."""
    passes = PassManager.parse(f"builtin.module({pipeline})", module.context)
    passes.enable_verifier(verifies_each)
    errors = []

    def keep_error(diagnostic: ir.Diagnostic) -> bool:
        if is_error := diagnostic.severity == ir.DiagnosticSeverity.ERROR:
            errors.append(ir.DiagnosticInfo(diagnostic))
        return bool(is_error)

    with nullcontext() if dump_ir is None else _dumping(passes, dump_ir):
        has_succeeded, emit_diagnostics = run_interruptibly(
            lambda cancellation: _native.run_passes(passes, module.operation, cancellation)
        )
    with module.context.attach_diagnostic_handler(keep_error):
        emit_diagnostics()
    if not has_succeeded:
        raise ir.MLIRError("a pass failed", errors)
    if not verifies_each:
        module.operation.verify()
