"""The pool that runs parallel loops, Python's threads, and forks."""

import ctypes
import sys
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tirbridge as tb
from support.children import run_python
from support.running import script
from support.runtime_programs import is_right, reverse_rows
from tirbridge import script as T
from tirbridge.runtime.binaries import find_binary


@pytest.fixture(scope="module")
def kernel():
    return tb.compile(reverse_rows)


@pytest.fixture(autouse=True)
def _keep_the_count():
    count = tb.get_num_threads()
    yield
    tb.set_num_threads(count)


@pytest.mark.parametrize("count", [1, 2, 7])
def test_each_iteration_runs_once(kernel, count):
    tb.set_num_threads(count)
    assert tb.get_num_threads() == count
    assert all(is_right(kernel, rows) for rows in (1, 2, 5, 301))


def test_python_threads_share_a_kernel_and_compile_at_once(kernel):
    tb.set_num_threads(3)
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(lambda rows: is_right(kernel, rows), range(1, 200)))
        assert all(pool.map(lambda rows: is_right(tb.compile(reverse_rows), rows), range(1, 5)))


@pytest.mark.parametrize(
    ("count", "kind"), [(0, ValueError), (10**9, ValueError), (1.5, TypeError)]
)
def test_a_bad_count_changes_nothing(count, kind):
    tb.set_num_threads(2)
    with pytest.raises(kind):
        tb.set_num_threads(count)
    assert tb.get_num_threads() == 2


def test_the_default_count():
    code = "import tirbridge as tb; print(tb.get_num_threads())"
    assert run_python(code, OMP_NUM_THREADS="5") == "5\n"
    assert run_python(code) == f"{tb.Target('cpu').num_cores}\n"
    pin = "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]);"
    assert run_python(pin + code) == "1\n"


FORK = """
import os, signal
import tirbridge as tb
from support.runtime_programs import is_right, reverse_rows

kernel = tb.compile(reverse_rows)
tb.set_num_threads(3)
assert is_right(kernel, 100)
if not (child := os.fork()):
    signal.alarm(60)
    print(is_right(kernel, 100), len(os.listdir("/proc/self/task")), flush=True)
    print(is_right(tb.compile(reverse_rows), 100), flush=True)
    os._exit(0)
print(os.waitpid(child, 0)[1], is_right(kernel, 100))
"""


def test_a_forked_child_starts_threads_of_its_own():
    output = run_python(FORK)
    assert output.splitlines() == ["True 3", "True", "0 True"]


def test_threads_parse_schedule_and_compile_one_function():
    shared = doubling()

    def work(factor):
        assert tb.structural_equal(T.from_source(shared.script()), shared)
        sch = tb.auto_schedule(shared) if factor % 4 == 0 else tb.Schedule(shared)
        if factor % 4:
            sch.parallel(sch.split(*sch.get_loops(sch.get_block("B")), [None, factor])[0])
        a, b = np.arange(99, dtype="int32"), np.zeros(99, "int32")
        tb.compile(sch)(a, b)
        return np.array_equal(b, 2 * a)

    assert work(4)
    filters, interval = list(warnings.filters), sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            assert all(pool.map(work, range(1, 9)))
    finally:
        sys.setswitchinterval(interval)
    assert warnings.filters == filters


def doubling():
    body = "for i in range(n):\n    with T.block('B'):\n"
    body += "        v = T.axis.spatial(n, i)\n        B[v] = A[v] * 2"
    return script("A: T.Buffer(('n',), 'int32'), B: T.Buffer(('n',), 'int32')", body)


# The kernel says that it has started, and waits for an answer that only Python can give.
WAITING = """
func.func private @sem_post(i64) -> i32
func.func private @sem_timedwait(i64, i64) -> i32
func.func @main(%started: i64, %answer: i64, %deadline: i64, %out: memref<i32>) {
  %told = func.call @sem_post(%started) : (i64) -> i32
  %heard = func.call @sem_timedwait(%answer, %deadline) : (i64, i64) -> i32
  memref.store %heard, %out[] : memref<i32>
  return
}"""


def test_a_running_kernel_releases_the_gil():
    kernel, libc = tb.compile(tb.parse(WAITING)), ctypes.CDLL(None)
    semaphores, out = np.zeros((2, 8), "int64"), np.full((), -1, "int32")
    started, answer = (ctypes.c_void_p(each.ctypes.data) for each in semaphores)
    assert libc.sem_init(started, 0, 0) == libc.sem_init(answer, 0, 0) == 0
    deadline = np.array([int(time.time()) + 60, 0])
    with ThreadPoolExecutor(1) as pool:
        call = pool.submit(kernel, started.value, answer.value, deadline.ctypes.data, out)
        assert libc.sem_timedwait(started, ctypes.c_void_p(deadline.ctypes.data)) == 0
        libc.sem_post(answer)
        call.result()
    assert out == 0


BUSY_FORK = """
import os, signal, sys, threading
import tirbridge as tb
from support.runtime_programs import TWO_CPUS, check_diamond, diamond, is_right, reverse_rows
from tirbridge.analysis.accesses import Analysis

spread, unloaded = tb.compile(diamond, devices=TWO_CPUS), tb.compile(reverse_rows)
check_diamond(spread)
has_paused, never = threading.Event(), threading.Event()


def pause(frame, event, _):
    if frame.f_code is Analysis._other_users.func.__code__:
        has_paused.set()
        never.wait()


def compile_halfway():
    sys.settrace(pause)
    tb.compile(reverse_rows)


def repeat(work):
    while True:
        work()


threading.Thread(target=compile_halfway, daemon=True).start()
has_paused.wait()
for work in (lambda: check_diamond(spread), lambda: unloaded.source("asm")):
    threading.Thread(target=repeat, args=(work,), daemon=True).start()
if not (child := os.fork()):
    signal.alarm(60)
    check_diamond(spread)
    check_diamond(tb.compile(diamond, devices=TWO_CPUS))
    os._exit(not is_right(unloaded, 100))
print(os.waitpid(child, 0)[1], flush=True)
os._exit(0)
"""


def test_a_fork_while_other_threads_call_and_compile():
    assert run_python(BUSY_FORK) == "0\n"


FIRST_CALL = """
import os, signal, sys, threading, time
import numpy as np, tirbridge as tb
from tirbridge import script as T

kernel, a = tb.compile(T.from_source("def f(A: T.Buffer((1,))): A[0] = 1")), np.zeros(1, "float32")
# Only an array of another type needs tvm-ffi.
threading.Thread(target=kernel, args=(a.copy().view(np.recarray),)).start()
while "tvm_ffi" not in sys.modules:
    time.sleep(0.001)
if not (child := os.fork()):
    signal.alarm(60)
    kernel(a)
    os._exit(int(a[0] != 1))
print(os.waitpid(child, 0)[1])
"""


def test_a_fork_during_the_first_call():
    assert run_python(FIRST_CALL) == "0\n"


def test_the_runtime_has_no_guarded_static_for_a_child_to_wait_on():
    with open(find_binary("libTirRuntime.so"), "rb") as library:
        assert b"__cxa_guard_acquire" not in library.read()
