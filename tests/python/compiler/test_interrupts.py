"""Signals during kernels and compiles, and exits during those of daemon threads."""

import os
import signal
import sys
import threading
import time
from contextlib import contextmanager

import numpy as np
import pytest

import tirbridge as tb
from support.children import try_python
from support.running import script
from tirbridge import script as T


@T.prim_func
def collatz(N: T.Buffer(("n",), "int64"), S: T.Buffer(("n",), "int64")):
    """It never ends for a 0."""
    for i in T.parallel(n):
        x = N[i]
        while x != 1:
            x = T.if_then_else(x % 2 == 0, x // 2, 3 * x + 1)
            S[i] += 1


@contextmanager
def alarm(handler):
    old = signal.signal(signal.SIGALRM, handler)
    signal.setitimer(signal.ITIMER_REAL, 0.05)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, old)


def check_interrupted(work, *arguments, kind=KeyboardInterrupt):
    def interrupt(*_):
        raise kind("from the handler")

    with pytest.raises(kind, match="from the handler") as caught, alarm(interrupt):
        work(*arguments)
    assert type(caught.value) is kind


def check_steps(kernel):
    steps = np.zeros(3, "int64")
    kernel(np.array([6, 27, 1]), steps)
    assert steps.tolist() == [8, 111, 0]


def interrupt_while_loops():
    kernel = tb.compile(collatz)
    kernel.export("k.so")
    spread = tb.compile(collatz, devices=[tb.VirtualDevice("a", target="cpu")])
    on_worker = spread.with_devices({"a": tb.Device("cpu", cores=os.sched_getaffinity(0))})
    tb.set_num_threads(3)
    for each in kernel, tb.load("k.so"), on_worker:
        check_steps(each)
        # The caller takes the first range, and so is left to wait for another thread's.
        for numbers in [0], [27] * 20000 + [0] * 2:
            check_interrupted(each, np.array(numbers), np.zeros(len(numbers), "int64"))
            check_steps(each)
    for kind in ValueError, IndexError, TimeoutError:
        check_interrupted(kernel, np.array([0]), np.zeros(1, "int64"), kind=kind)


def interrupt_a_loop_with_a_long_body():
    body = "while A[0] == 0:\n    for i in range(1, n):\n        A[i] = T.exp(-A[i - 1])"
    kernel, a = tb.compile(script("A: T.Buffer(('n',))", body)), np.ones(10**6, "float32")
    kernel(a)
    a[0] = 0
    check_interrupted(kernel, a)


def run_once_whatever_a_handler_raises():
    body = "S[1] += 1\nwhile S[1] == 1:\n    S[0] = S[0] * 3 + 1"
    kernel = tb.compile(script("S: T.Buffer((2,), 'uint32')", body))
    kernel(np.ones(2, "uint32"))
    for kind in OverflowError, BufferError:
        check_interrupted(kernel, state := np.zeros(2, "uint32"), kind=kind)
        assert state[1] == 1


def run_on_after_a_handler_that_returns():
    body = "for t in range(1):\n    while S[0] < n:\n        S[0] += 1 + S[0] // n"
    count, heard = tb.compile(script("n: T.int64, S: T.Buffer((1,), 'int64')", body)), []
    kernel, total = tb.compile(collatz), np.zeros(1, "int64")
    count(1, total)
    with alarm(lambda *_: heard.append(check_steps(kernel))):
        count(5 * 10**7, total)
        time.sleep(0.1)
    assert heard and total[0] == 5 * 10**7


def interrupt_a_compile():
    from tirbridge.compiler import interrupts

    body = "for i in T.unroll(20000):\n    B[i] = A[i] * 2 + 1"
    function = script("A: T.Buffer((20000,)), B: T.Buffer((20000,))", body)
    compiling = interrupts.run_interruptibly

    def interrupt_the_next(work):
        threading.Timer(0.05, signal.raise_signal, [signal.SIGINT]).start()
        return compiling(work)

    signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(interrupts, "run_interruptibly", interrupt_the_next)
        tb.compile(function)
    check_steps(tb.compile(collatz))
    # Left alone, it would take many minutes.
    while len(sys._current_frames()) > 1:
        time.sleep(0.01)


def outcome(code, folder, first=""):
    start = "from compiler.test_interrupts import *\n"
    done = try_python(first + start + code, cwd=folder)
    return done.returncode, done.stdout, done.stderr


def test_signals(tmp_path):
    """In another process, which can be ended if it hangs."""
    code = """
interrupt_while_loops()
interrupt_a_loop_with_a_long_body()
run_once_whatever_a_handler_raises()
run_on_after_a_handler_that_returns()
interrupt_a_compile()
"""
    assert outcome(code, tmp_path) == (0, "", "")


DAEMONS = """
import atexit, ctypes, queue

kernel, requests, answers = tb.compile(collatz), queue.Queue(), queue.Queue()
check_steps(kernel)
libc = ctypes.CDLL(None)
semaphore = np.zeros(8, "int64")
libc.sem_init(semaphore.ctypes, 0, 0)
wait = tb.compile(tb.parse('''
func.func private @sem_wait(i64) -> i32
func.func @main(%semaphore: i64, %out: memref<i32>) {
  %status = func.call @sem_wait(%semaphore) : (i64) -> i32
  memref.store %status, %out[] : memref<i32>
  return
}'''))


def repeat(work):
    while True:
        work()


class Finalizing:
    '''It ends the waiting kernel once Python has begun to end threads.'''

    def __del__(self, post=libc.sem_post, address=semaphore.ctypes, sleep=time.sleep):
        post(address)
        sleep(0.2)


for work in (
    lambda: check_steps(kernel),
    lambda: kernel.source("asm"),
    lambda: tb.compile(tb.Schedule(T.from_source(collatz.script()))),
    lambda: wait(semaphore.ctypes.data, np.zeros((), "int32")),
    lambda: answers.put(requests.get()()),
):
    threading.Thread(target=repeat, args=(work,), daemon=True).start()
sys.finalizing = Finalizing()
time.sleep(0.3)
sys.exit(7)
"""

# It runs after those of tirbridge, and needs a daemon thread to call a kernel.
EARLIER_HANDLER = """
import atexit

@atexit.register
def finish():
    requests.put(lambda: check_steps(kernel) or "served")
    print(answers.get())
    assert "tirbridge_poll" in kernel.source()
"""


def test_an_exit_while_daemon_threads_call_and_compile(tmp_path):
    assert outcome(DAEMONS, tmp_path, EARLIER_HANDLER) == (7, "served\n", "")


def test_an_exit_while_a_daemon_thread_only_calls(tmp_path):
    code = """
import threading
kernel, numbers = tb.compile(collatz), np.full(20000, 27)
check_steps(kernel)
def repeat():
    while True:
        kernel(numbers, np.zeros(20000, "int64"))
threading.Thread(target=repeat, daemon=True).start()
time.sleep(0.2)
"""
    assert outcome(code, tmp_path) == (0, "", "")
