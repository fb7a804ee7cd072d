"""Worker processes, each of which holds one object and answers calls of its methods."""

import fcntl
import os
import pkgutil
import signal
import sys
from multiprocessing.connection import Connection, Pipe
from typing import Any

from tirbridge.errors import Error
from tirbridge.runtime.subprocesses import start_python

START = "from tirbridge.compiler.workers import serve; serve()"


class WorkerDiedError(Error):
    pass


class WorkerProcess:
    """Not multiprocessing's, which would import the user's script again or fork its threads."""

    def __init__(self, served: type) -> None:
        self._connection, theirs = Pipe()
        with theirs:
            file, name = theirs.fileno(), f"{served.__module__}:{served.__qualname__}"
            # It has a session of its own since Ctrl-C is for the parent, which then ends it.
            self.child = start_python(
                "-c", START, str(file), name, pass_fds=[file], start_new_session=True
            )

    def ask(self, method: str, *arguments: object, seconds: float | None = None) -> Any:
        """If there is no answer in `seconds`, this ends the worker and raises `TimeoutError`."""
        try:
            self._connection.send((method, arguments))
            is_answered = self._connection.poll(seconds)
            answer = self._connection.recv() if is_answered else None
        except (EOFError, OSError):
            self.kill()
            code = self.child.returncode
            cause = signal.strsignal(-code) if code < 0 else f"status {code}"
            raise WorkerDiedError(f"the worker process died: {cause}") from None
        if not is_answered:
            self.kill()
            raise TimeoutError
        if isinstance(answer, Error):
            raise answer
        return answer

    def kill(self) -> None:
        self.child.kill()
        self.child.wait()
        assert self.child.stdin is not None
        self.child.stdin.close()


def serve() -> None:
    # Only the parent holds this pipe, and its closing sends SIGIO, which ends even a hung kernel.
    fcntl.fcntl(0, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(0, fcntl.F_SETFL, os.O_ASYNC)
    # tvm-ffi would import torch at the first call, for seconds, and all arrays here are NumPy's.
    sys.modules["torch"] = None  # type: ignore[assignment]
    connection, served = Connection(int(sys.argv[1])), pkgutil.resolve_name(sys.argv[2])()
    while True:
        method, arguments = connection.recv()
        try:
            answer: Any = getattr(served, method)(*arguments)
        except Error as error:
            answer = error
        except Exception as error:
            answer = Error(f"{type(error).__name__}: {error}")
        connection.send(answer)
