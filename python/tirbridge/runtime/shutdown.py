"""Lets Python exit cleanly while a daemon thread is compiling or calling a kernel.

Before 3.14, Python ends such a thread with `pthread_exit` when it next wants the GIL. That unwinds
its stack, and aborts the process if a frame is C++. Here the thread waits forever instead.
"""

import atexit
import os
import sys
import time
from types import FrameType

from tirbridge._calls import stop_other_threads

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
# Each lets the other threads have the GIL.
_ROUNDS, _SECONDS_EACH = 50, 0.005


def _is_inside(frame: FrameType | None) -> bool:
    while frame and not frame.f_code.co_filename.startswith(_PACKAGE):
        frame = frame.f_back
    return frame is not None


def _park_threads() -> None:
    import ctypes
    import threading

    done, asked, never = {threading.get_ident()}, set[int](), threading.Event()

    class Park(BaseException):
        """The thread that is to raise it makes it first."""

        def __init__(self) -> None:
            done.add(threading.get_ident())
            never.wait()

    for _ in range(_ROUNDS):
        frames = sys._current_frames().items()
        running = {thread for thread, frame in frames if thread not in done and _is_inside(frame)}
        # A kernel's call has no Python frame.
        if not stop_other_threads() and not running:
            return
        for thread in running - asked:
            ctypes.pythonapi.PyThreadState_SetAsyncExc(
                ctypes.c_ulong(thread), ctypes.py_object(Park)
            )
        asked |= running
        time.sleep(_SECONDS_EACH)
    # What is left is in a long kernel or pass, whose way back leads to `std::terminate`.
    set_terminate = ctypes.CDLL("libstdc++.so.6")["_ZSt13set_terminatePFvvE"]
    set_terminate(ctypes.CDLL(None).pause)


class _LastHandler:
    """`atexit` drops its handlers once all have run. Until then, any may need a daemon thread."""

    has_run = False

    def __call__(self) -> None:
        self.has_run = True

    def __del__(self) -> None:
        if self.has_run and len(sys._current_frames()) > 1:
            _park_threads()


if sys.version_info < (3, 14):
    atexit.register(_LastHandler())
