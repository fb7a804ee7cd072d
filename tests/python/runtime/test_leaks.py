"""Memory stays flat over many calls and compiles."""

import ctypes
import gc
import linecache
import mmap
import weakref
from pathlib import Path

import numpy as np
import pytest
from mlir import ir

import tirbridge as tb
from support.programs import matmul
from support.running import script
from support.runtime_programs import TWO_CPUS, diamond
from tirbridge import script as T


def resident_megabytes():
    gc.collect()
    # How much freed memory the heap keeps depends on when the collector last ran.
    ctypes.CDLL(None).malloc_trim(0)
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE / 2**20


def growth(work, count):
    """Megabytes that stay after `count` rounds, once the pools have filled."""
    for number in range(count // 4):
        work(number)
    before = resident_megabytes()
    for number in range(count, 2 * count):
        work(number)
    return resident_megabytes() - before


def test_calls_leave_memory_flat():
    x, y = np.ones(8, "float32"), np.zeros(8, "float32")
    body = "S = T.alloc_buffer((n,))\nfor i in T.parallel(n):\n    S[i] = X[i]\n"
    body += "for i in range(n):\n    Y[i] = S[n - 1 - i]"
    kernel = tb.compile(script("X: T.Buffer(('n',)), Y: T.Buffer(('n',))", body))
    spread, short = tb.compile(diamond, devices=TWO_CPUS), y[:1]

    def refused(_):
        with pytest.raises(ValueError, match="shape"):
            kernel(x, short)

    threads = tb.get_num_threads()
    tb.set_num_threads(1)
    try:
        assert growth(lambda _: kernel(x, y), 400_000) < 1
        assert growth(lambda _: spread(x, 2.0, y), 1_500) < 1
        assert growth(refused, 1_500) < 1
    finally:
        tb.set_num_threads(threads)


@pytest.mark.parametrize("count", [40, pytest.param(1000, marks=pytest.mark.long)])
def test_compiles_leave_memory_flat(count):
    a = np.zeros(8, "int32")

    def work(number):
        sch = tb.Schedule(
            script(
                "A: T.Buffer((8,), 'int32')",
                f"for i in range(8):\n    with T.block('A'):\n"
                f"        v = T.axis.spatial(8, i)\n        A[v] = {number}",
            )
        )
        sch.split(*sch.get_loops(sch.get_block("A")), [2, 4])
        tb.compile(sch)(a)
        assert a[7] == number

    assert growth(work, count) < 4


@pytest.mark.parametrize("is_called", [False, True])
def test_a_compile_frees_its_ir_without_the_collector(is_called):
    """The collector does not see how large a context is, so it would let thousands pile up."""
    a = np.ones((64, 64), "float32")

    def work():
        kernel = tb.compile(tb.auto_schedule(matmul(64, 64, 64)))
        if is_called:
            kernel(a, a, c := np.zeros_like(a))
            assert (c == 64).all()
        return weakref.ref(kernel)

    work()
    gc.collect()
    gc.disable()
    try:
        before = ir.Context._get_live_count()
        assert work()() is None
        assert ir.Context._get_live_count() == before
    finally:
        gc.enable()


def test_old_script_texts_are_forgotten():
    def parse(number):
        text = f"# {'-' * 500_000}\n@T.prim_func\ndef f(A: T.Buffer((1,))):\n    A[0] = {number}"
        T.from_source(text, filename=f"text{number}")

    for number in range(12):
        parse(number)
    assert "text11" in linecache.cache and "text0" not in linecache.cache
