"""What an executor runs: it hands a task to a warm worker process on its own machine."""

import fcntl
import os
import socket
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, cast

from tirbridge.compiler.workers import WorkerDiedError, WorkerProcess
from tirbridge.errors import DeviceError, Error
from tirbridge.runtime.gpu_timer import find_gpu
from tirbridge.target.target import Target
from tirbridge.tuning.trials import Proposal, Trial
from tirbridge.tuning.worker import Job, Reference, Worker

# Nothing can be sent to every worker of an executor, so what a run leaves there expires.
_IDLE_SECONDS = 10.0


@dataclass(frozen=True)
class Task:
    run: str
    number: int
    """Some executors take equal calls for one."""
    source: Proposal | Trial | str
    """A candidate, or else `reference` or `warm`."""
    seconds: float
    """What is left of the run."""
    patience: float
    best: float
    known: frozenset[str]
    job: Job | None = None
    """It is large, so it is sent only once a machine turns out to lack it."""


class Answer(NamedTuple):
    runner: tuple[str, int, int]
    result: Trial | Reference | None
    needs_job: bool = False
    files: Mapping[str, bytes] = {}
    """Those of an exported candidate."""


class _RunOverError(Exception):
    """The time is up, which says nothing about the candidate."""


def _check_gpu(arch: str, wanted: str | None) -> str:
    start = f"{socket.gethostname()} cannot time 'cuda -arch={arch}'"
    try:
        gpu = find_gpu()
    except DeviceError as error:
        cause = str(error).partition(": ")[2]
        raise DeviceError(f"{start}: {cause}; export the candidates to a kit instead") from None
    if not gpu.runs(arch):
        raise DeviceError(f"{start}: its GPU, {gpu.name}, is sm_{gpu.capability}")
    if wanted is not None and wanted not in str(gpu):
        raise DeviceError(f"{start}: its GPU is {gpu}, not {wanted:.80}")
    return str(gpu)


def check_hardware(target: Target, gpu: str | None = None) -> str | None:
    """Returns the model of the GPU, if the target has one. `gpu` must be a part of that."""
    if target.arch:
        return _check_gpu(target.arch, gpu)
    here = Target("cpu")
    reason = target.missing_here()
    # A level of the architecture is a promise about instructions, which any such CPU keeps.
    if target.cpu != here.cpu and not target.cpu.startswith(("x86-64", "generic")):
        reason = reason or f"its CPU is {here.cpu}, not {target.cpu}"
    if here.num_cores < target.num_cores:
        reason = reason or f"it has {here.num_cores} cores, not {target.num_cores}"
    if reason:
        raise DeviceError(f"{socket.gethostname()} cannot time {str(target)!r:.80}: {reason}")
    return None


@contextmanager
def _locked(name: str, mode: int) -> Iterator[None]:
    path = os.path.join(tempfile.gettempdir(), f"tirbridge-tune-{os.geteuid()}.{name}")
    file = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
    try:
        fcntl.flock(file, mode)
        yield
    finally:
        # Closing is not enough if the process has forked since.
        fcntl.flock(file, fcntl.LOCK_UN)
        os.close(file)


@contextmanager
def _cores(alone: bool) -> Iterator[None]:
    """Builds share a machine, and a timing has it alone. While one waits, no build starts."""
    if alone:
        with _locked("gate", fcntl.LOCK_EX), _locked("cores", fcntl.LOCK_EX):
            yield
    else:
        with _locked("gate", fcntl.LOCK_EX):
            pass
        with _locked("cores", fcntl.LOCK_SH):
            yield


class _Process(WorkerProcess):
    def __init__(self) -> None:
        super().__init__(Worker)
        self.compile_seconds: float | None = None
        self.run_seconds: float | None = None

    def call(self, end: float, limit: float, method: str, *arguments: object) -> Any:
        if (left := end - time.monotonic()) <= 0:
            raise _RunOverError
        try:
            return self.ask(method, *arguments, seconds=min(left, limit, 1e6))
        except TimeoutError:
            late = Error(f"no answer in {limit:.3g} s")
            raise _RunOverError if left < limit else late from None


class _Pool:
    """The processes that serve one run from this one."""

    def __init__(self) -> None:
        self.job: Job | None = None
        self.is_closed = False
        self.idle: list[_Process] = []
        self.busy: set[_Process] = set()
        self.programs: set[str] = set()
        self.expiry: threading.Timer | None = None

    def empty(self) -> None:
        for process in (*self.idle, *self.busy):
            process.kill()
        self.idle, self.job, self.programs = [], None, set()
        if self.expiry:
            self.expiry.cancel()

    def expire(self) -> None:
        with _lock:
            if not self.busy:
                self.empty()

    @contextmanager
    def lend(self) -> Iterator[_Process]:
        with _lock:
            if self.is_closed:
                raise _RunOverError
            for each in [each for each in self.idle if each.child.poll() is not None]:
                each.kill()
                self.idle.remove(each)
            process = self.idle.pop() if self.idle else _Process()
            self.busy.add(process)
        try:
            yield process
        finally:
            with _lock:
                self.busy.remove(process)
                if self.expiry:
                    self.expiry.cancel()
                if not self.is_closed:
                    self.idle.append(process)
                    self.expiry = threading.Timer(_IDLE_SECONDS, self.expire)
                    self.expiry.daemon = True
                    self.expiry.start()

    def claim(self, program: str) -> bool:
        with _lock:
            is_new = program not in self.programs
            self.programs.add(program)
        return is_new


_lock = threading.Lock()
_pools: dict[str, _Pool] = {}


def release(run: str, number: int = 0) -> None:
    """End the run's processes here, and let no late task start another."""
    with _lock:
        pool = _pools.setdefault(run, _Pool())
        pool.is_closed = True
        pool.empty()


def _try(
    task: Task, job: Job, pool: _Pool, process: _Process, end: float
) -> tuple[Trial, Mapping[str, bytes]]:
    assert process.compile_seconds is not None
    trial, is_running = Trial([]), False
    limit = task.patience + 10 * process.compile_seconds
    try:
        with _cores(alone=False):
            if is_running := process.run_seconds is None and not job.is_exported:
                process.run_seconds = process.call(end, float("inf"), "prepare", job.reference)
            is_running = False
            trial = cast(Trial, process.call(end, limit, "schedule", task.source))
            if trial.program in task.known or not pool.claim(trial.program):
                return replace(trial, status="repeat", trace=""), {}
            process.call(end, limit, "build")
            if job.is_exported:
                return replace(trial, status="built"), process.call(end, float("inf"), "export")
        with _cores(alone=True):
            limit, is_running = task.patience + 60 * (process.run_seconds or 0), True
            return cast(Trial, process.call(end, limit, "measure", task.best)), {}
    except Error as error:
        if is_running and job.gpu:
            # A fault spoils the context for good, and a wrong kernel may have written anywhere.
            process.kill()
        return replace(trial, error=f"{error!s:.500}"), {}


def perform(task: Task) -> Answer:
    end = time.monotonic() + task.seconds
    runner = socket.gethostname(), os.getpid(), threading.get_ident()
    with _lock:
        pool = _pools.setdefault(task.run, _Pool())
        if task.job and not pool.is_closed and not (pool.job and pool.job.reference):
            pool.job = task.job
        job = pool.job
    if job is None or (job.reference is None and not isinstance(task.source, str)):
        return Answer(runner, None, needs_job=True)
    if not job.is_exported:
        check_hardware(job.target, job.gpu)
    with suppress(_RunOverError), pool.lend() as process:
        try:
            with _cores(alone=False):
                if process.compile_seconds is None:
                    lean = replace(job, reference=None)
                    process.compile_seconds = process.call(end, float("inf"), "load", lean)
                if task.source == "reference":
                    return Answer(runner, process.call(end, float("inf"), "compute_reference"))
        except WorkerDiedError as error:
            # No candidate has had a part in it, so the task is lost rather than failed.
            raise ChildProcessError(f"{error}, before any candidate ran") from None
        if task.source != "warm":
            trial, files = _try(task, job, pool, process, end)
            return Answer(runner, trial, files=files)
    return Answer(runner, None)
