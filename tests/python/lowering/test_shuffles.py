"""Vector accesses with constant offsets, which become plain accesses and shuffles."""

import ctypes
import mmap
import random
import re

import numpy as np
import pytest

import tirbridge as tb
from support.cpu_programs import TARGETS
from support.emulating import emulate, missing_tool
from support.running import numpy_type, script
from support.seeds import each_seed

NARROW = ["int8", "uint8", "int16", "float16", "bfloat16"]
HASWELL = "cpu -mtriple=x86_64-linux-gnu -mcpu=haswell"
SKYLAKE = "cpu -mtriple=x86_64-linux-gnu -mcpu=skylake-avx512"
NEOVERSE = "cpu -mtriple=aarch64-linux-gnu -mcpu=neoverse-n1"
RUNNABLE = TARGETS + [HASWELL] * tb.Target("cpu").has("avx2")


def before_a_gap(array):
    """A copy whose last byte is followed by a page that cannot be accessed."""
    size = -(-array.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, size + mmap.PAGESIZE), "u1")
    gap = ctypes.c_void_p(memory.ctypes.data + size)
    assert ctypes.CDLL(None).mprotect(gap, ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    copy = memory[size - array.nbytes : size].view(array.dtype)
    copy[...] = array
    return copy


def an_index(rng, columns, is_store):
    """Of the unrolled variable `u` and the vectorized one `i`."""
    cell, part, stride = rng.choice([1, 2, 4]), rng.choice([2, 3, 8, 32]), rng.choice([2, 3, 5, 9])
    row = columns * cell + rng.choice([0, 1, 37])
    distinct = [f"i // {cell} * {row} + u * {cell} + i % {cell}"] * 3 + [f"i * {columns} + u"] * 2
    distinct += ["u * 300 + i", "u * 2000 + i % 4 * 300 + i // 4", f"(300 - i) * {row} + u"]
    repeated = [f"(i + u * {stride}) // {part}", f"u + i % {part}", f"i * {stride} + u"]
    return rng.choice(distinct if is_store else distinct + repeated)


@each_seed(4, 300)
def test_random_offsets_stay_inside_their_buffers(seed):
    rng = random.Random(seed)
    dtype = rng.choice([*NARROW, "float32", "float32", "int64"])
    columns, count = rng.choice([1, 2, 3, 4, 4, 8, 16, 20]), rng.choice([3, 8, 16, 23, 64, 70])
    source, target = an_index(rng, columns, False), an_index(rng, columns, True)
    test = rng.choice(["i >= 0"] * 4 + ["i % 2 == 1", "i >= 2", "i < n", "i * n % 3 == 0"])
    (u, i), n = np.indices((columns, count)), rng.randint(1, count)
    is_on = eval(test)
    reads, writes = eval(source)[is_on], eval(target)[is_on]
    x_size, y_size = (each.max() + 1 for each in (reads, writes))
    function = script(
        f'X: T.Buffer(({x_size},), "{dtype}"), Y: T.Buffer(({y_size},), "{dtype}"),'
        ' N: T.Buffer(("n",), "int8")',
        f"""
        for u in T.unroll({columns}):
            for i in T.vectorized({count}):
                if {test}:
                    Y[{target}] = X[{source}]
        """,
    )
    kind = numpy_type(dtype)
    x, y = (np.frombuffer(rng.randbytes(s * kind.itemsize), kind) for s in (x_size, y_size))
    expected = y.copy()
    expected[writes] = x[reads]
    runners = [tb.compile(function, each, check_bounds=False) for each in RUNNABLE]
    if seed % 4 == 0 and not missing_tool():
        on_arm = tb.compile(function, NEOVERSE, check_bounds=False)
        runners.append(lambda *arrays: emulate(on_arm, *arrays))
    for run in runners:
        run(before_a_gap(x), got := before_a_gap(y), np.zeros(n, "int8"))
        assert got.tobytes() == expected.tobytes(), function.script()


@pytest.mark.parametrize("target", [HASWELL, SKYLAKE, NEOVERSE])
@pytest.mark.parametrize(("dtype", "count"), [("int32", 8), ("uint8", 2)])
@pytest.mark.sampled(2)
def test_packed_nibbles_are_unpacked_without_a_gather(target, dtype, count):
    function = script(
        f'W: T.Buffer(({1024 // count},), "{dtype}"), S: T.Buffer((32,)), Y: T.Buffer((1024,))',
        f"""
        for k in T.vectorized(1024):
            Y[k] = T.float32((W[k // {count}] >> (k % {count} * 4)) & 15) * S[k // 32]
        """,
    )
    assert "gather" not in tb.compile(function, target).source("llvm")
    rng = np.random.default_rng(0)
    packed, scales = rng.integers(0, 256, 512, "uint8"), rng.random(32, "float32")
    tb.compile(function)(packed.view(dtype), scales, got := np.zeros(1024, "float32"))
    nibbles = np.stack([packed & 15, packed >> 4], 1).ravel()
    np.testing.assert_array_equal(got, nibbles * scales.repeat(32))


@pytest.mark.parametrize("dtype", NARROW)
@pytest.mark.sampled(1)
def test_avx2_masks_narrow_elements_by_words(dtype):
    function = script(
        f'X: T.Buffer(("n",), "{dtype}"), Y: T.Buffer(("n",), "{dtype}")',
        "for i in T.vectorized(n):\n    Y[i] += X[i]",
    )
    code = tb.compile(function, HASWELL).source("asm")
    assert re.search(r"maskmov(d|ps)", code) and "__trunc" not in code
    for kernel in (tb.compile(function, each) for each in RUNNABLE):
        for x in (np.arange(n).astype(numpy_type(dtype)) for n in range(1, 40)):
            kernel(before_a_gap(x), y := before_a_gap(x))
            np.testing.assert_array_equal(y, x + x)
