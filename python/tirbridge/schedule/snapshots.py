"""A function that a schedule edits in place, and can put back."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from mlir import ir

from tirbridge import _native
from tirbridge.errors import ScheduleError
from tirbridge.ir.constants import name_constants
from tirbridge.ir.context import copy_module
from tirbridge.ir.structure import body_of
from tirbridge.schedule.step import TidyState


class Draft:
    """Saving and restoring copy only the top-level statements that differ."""

    def __init__(self, module: ir.Operation, name: str) -> None:
        self.module = copy_module(module).operation.clone(False)
        self._name = name
        self.known = TidyState()
        self._saved: _native.Snapshot | None = None
        self._is_saved = self._is_edited = False
        # An edit frees ops, so nobody may look on.
        self._lock = threading.RLock()
        name_constants(self._function())

    def _function(self) -> ir.OpView:
        ops = body_of(self.module).operations
        return next(op for op in ops if op.attributes["sym_name"].value == self._name)

    def copy_module(self, earlier: _native.Snapshot | None = None) -> ir.Module:
        """In a context of its own, as it is now or as it was."""
        with self._lock:
            if earlier is not None:
                present = self.save()
                try:
                    self.restore(earlier)
                    return self.copy_module()
                finally:
                    self.restore(present)
            # Bytecode keeps the order of uses, which a clone rids of the history of edits.
            return copy_module(self.module.clone(False))

    def save(self) -> _native.Snapshot:
        with self._lock:
            if self._is_edited:
                raise ScheduleError("a step cannot be taken from inside another")
            if self._saved is None or not self._is_saved:
                self._saved = _native.Snapshot(self._function().operation, self._saved)
                self._is_saved = True
            return self._saved

    def restore(self, snapshot: _native.Snapshot) -> None:
        with self._lock:
            if snapshot is not self._saved or not self._is_saved:
                self._saved, self._is_saved = snapshot, False
                self.known.forget()
                snapshot.restore(self.module)

    @contextmanager
    def look(self) -> Iterator[ir.OpView]:
        """The function, which may gain ids and nothing else."""
        with self._lock:
            self._is_saved = False
            try:
                yield self._function()
            except BaseException:
                # It may have been interrupted halfway through reading something.
                self.known.forget()
                raise

    @contextmanager
    def edit(self) -> Iterator[tuple[ir.OpView, _native.Snapshot]]:
        """The function and what it was, to which it returns if the body raises."""
        with self._lock:
            before = self.save()
            try:
                self._is_saved, self._is_edited = False, True
                yield self._function(), before
            except BaseException:
                self.restore(before)
                raise
            finally:
                self._is_edited = False
