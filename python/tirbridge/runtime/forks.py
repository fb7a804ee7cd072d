"""Keeps a forked child from waiting for locks whose threads are not there."""

import os
import sys
import threading
from functools import cached_property
from importlib import import_module
from weakref import WeakSet

_locks: "WeakSet[threading.Lock]" = WeakSet()


def create_lock() -> threading.Lock:
    lock = threading.Lock()
    _locks.add(lock)
    return lock


def _open_locks() -> None:
    for lock in _locks:
        lock._at_fork_reinit()  # type: ignore[attr-defined]
    # Before Python 3.12, all the objects of a class share a lock for each cached property.
    modules = [each for name, each in sys.modules.items() if name.startswith("tirbridge.")]
    values = (each for module in modules for each in vars(module).values())
    classes = {each for each in values if issubclass(type(each), type)}
    for member in (member for each in classes for member in vars(each).values()):
        if type(member) is cached_property and hasattr(member, "lock"):
            member.lock = threading.RLock()


def _finish_imports() -> None:
    """A first call may import tvm-ffi, and with it torch, which is a long time to hold a lock."""
    modules = sys.modules.copy()
    for unfinished in (name for name in modules if name.startswith(("tirbridge.", "tvm_ffi"))):
        if getattr(getattr(modules[unfinished], "__spec__", None), "_initializing", False):
            import_module(unfinished)


os.register_at_fork(before=_finish_imports, after_in_child=_open_locks)
