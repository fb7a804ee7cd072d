"""Times kernels and the compiler beside their peers: python tests/benchmarks/run.py [name ...]

Every kernel's result is checked before it is timed. The exit status is 1 if a target is missed.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
from functools import partial
from itertools import pairwise, starmap
from typing import NamedTuple

import numpy as np
import torch
import torch.utils.mkldnn
from threadpoolctl import threadpool_limits

import gpu_workloads
import schedules
import tensorized
import tirbridge as tb
import workloads
from indirect import indirect
from overlap import overlap
from timing import TimedSchedule, describe_blas, race, show
from tirbridge import script as T

SIDE = 1024
ROWS = 4096


class Row(NamedTuple):
    """A speed is the peer's time over ours. A cost is the inverse."""

    work: str
    seconds: float
    peer: str
    peer_seconds: float
    least_speed: float | None = None
    most_cost: float | None = None

    @property
    def is_met(self):
        if self.most_cost:
            return self.seconds <= self.most_cost * self.peer_seconds
        return self.peer_seconds >= (self.least_speed or 0) * self.seconds

    def __str__(self):
        speed = self.peer_seconds / self.seconds
        if self.most_cost:
            ratio, target = f"{1 / speed:.2f}x the time", f"at most {self.most_cost}x"
        else:
            ratio = f"{speed:.2f}x the speed"
            target = f"at least {self.least_speed}x" if self.least_speed else ""
        times = show(self.seconds), self.peer, show(self.peer_seconds)
        cells = self.work, *times, ratio, target + ("" if self.is_met else ": MISSED")
        return f"| {' | '.join(cells)} |"


def aligned(array):
    """A copy on a 64-byte boundary, where torch and TVM put theirs. NumPy promises only 16."""
    return torch.from_numpy(array).clone().numpy()


def arrays(*shapes):
    rng = np.random.default_rng(0)
    return [aligned(rng.standard_normal(shape, "float32")) for shape in shapes]


def build(name, *sizes, **options):
    function = getattr(workloads, name)(*sizes)
    return tb.compile(getattr(schedules, name)(tb.Schedule(function), **options))


def build_with_tvm(*sizes, tile):
    import tvm
    from tvm.script import tirx

    sch = schedules.matmul(tvm.s_tir.Schedule(workloads.matmul(*sizes, T=tirx)), tile)
    target = tvm.target.Target({"kind": "llvm", "mcpu": tb.Target().cpu})
    return tvm.compile(sch.mod, target=target).jit()


def checked(kernel, *inputs, gives):
    """A call of `kernel`, which has been seen to give the right result."""
    output = aligned(np.full_like(gives, np.nan))
    kernel(*inputs, output)
    np.testing.assert_allclose(output, gives, rtol=1e-4, atol=1e-5 * np.abs(gives).max())
    return lambda: kernel(*inputs, output)


def matmul():
    for (m, n, k), least in [((SIDE, SIDE, SIDE), 1.0), ((997, 1013, 1009), 0.8)]:
        a, b, c = arrays((m, k), (k, n), (m, n))
        ours = checked(build("matmul", m, n, k), a, b, gives=a @ b)
        seconds, numpy = race(ours, lambda: np.matmul(a, b, out=c))
        yield Row(f"matmul {m}x{n}x{k}", seconds, "NumPy", numpy, least)


def threads():
    a, b = arrays((SIDE, SIDE), (SIDE, SIDE))
    call = checked(build("matmul", SIDE, SIDE, SIDE), a, b, gives=a @ b)

    def on(count):
        tb.set_num_threads(count)
        call()

    two, one = race(lambda: on(2), lambda: on(1))
    yield Row("matmul, two threads", two, "one thread", one, 1.7)


def symbolic():
    a, b = arrays((SIDE, SIDE), (SIDE, SIDE))
    calls = [checked(build("matmul", m, SIDE, SIDE), a, b, gives=a @ b) for m in ("m", SIDE)]
    seconds, static = race(*calls)
    yield Row("matmul, symbolic M", seconds, "static M", static, 0.9)


def dense_relu():
    a, b, bias, y = arrays((SIDE, SIDE), (SIDE, SIDE), SIDE, (SIDE, SIDE))

    def three_calls():
        return np.maximum(np.add(np.matmul(a, b, out=y), bias, out=y), 0, out=y)

    ours = checked(build("dense_relu", SIDE, SIDE, SIDE), a, b, bias, gives=three_calls())
    seconds, numpy = race(ours, three_calls)
    yield Row("matmul, bias and relu", seconds, "NumPy", numpy, 1.05)


def softmax():
    x, y = arrays((ROWS, SIDE), (ROWS, SIDE))
    x_torch, y_torch = torch.from_numpy(x), torch.from_numpy(y)
    ours = checked(build("softmax", ROWS, SIDE), x, gives=torch.softmax(x_torch, 1).numpy())
    seconds, peer = race(ours, lambda: torch.softmax(x_torch, 1, out=y_torch))
    yield Row(f"softmax {ROWS}x{SIDE}", seconds, "torch", peer, 1.3)


def layer_norm():
    x, gain, bias = map(torch.from_numpy, arrays((ROWS, SIDE), SIDE, SIDE))
    kernel = build("layer_norm", ROWS, SIDE)

    def with_torch():
        return torch.nn.functional.layer_norm(x, (SIDE,), gain, bias)

    checked(kernel, x, gain, bias, gives=with_torch().numpy())
    # torch has no form that takes the output, so both allocate one.
    seconds, peer = race(lambda: kernel(x, gain, bias, torch.empty_like(x)), with_torch)
    yield Row(f"layer norm {ROWS}x{SIDE}", seconds, "torch", peer, 0.9)


def convolution():
    x, w = map(torch.from_numpy, arrays((1, 64, 56, 56), (64, 64, 3, 3)))
    kernel = build("convolution", 1, 64, 56, 64)

    def with_torch():
        return torch.nn.functional.conv2d(x, w, padding=1)

    plain = zip("XWY", (x, w, with_torch()))
    packed = [aligned(np.asarray(kernel.layouts[name].map_array(a))) for name, a in plain]
    ours = checked(kernel, *packed[:2], gives=packed[2])
    # oneDNN's own blocked layouts, packed beforehand as ours are.
    layer = torch.nn.Conv2d(64, 64, 3, padding=1, bias=False).requires_grad_(False)
    blocked, image = torch.utils.mkldnn.to_mkldnn(layer), x.to_mkldnn()
    seconds, peer, best = race(ours, with_torch, lambda: blocked(image))
    yield Row("convolution in NCHW16c", seconds, "torch", peer, 0.95)
    yield Row("convolution in NCHW16c", seconds, "torch, packed", best)


def call():
    a, b, c = arrays(4, 4, 4)
    kernel = tb.compile(workloads.add(4))
    checked(kernel, a, b, gives=a + b)
    seconds, numpy = race(lambda: kernel(a, b, c), lambda: np.add(a, b, out=c), repeats=5000)
    yield Row("a call on three tiny arrays", seconds, "np.add", numpy, most_cost=2.5)


def compiling():
    import tvm

    # TVM is many times slower with a tile that does not divide the sizes.
    rows, columns = schedules.get_tile()
    sizes, tile = (SIDE,) * 3, (rows, columns if SIDE % columns == 0 else 16)
    a, b = arrays((SIDE, SIDE), (SIDE, SIDE))
    tensors = [tvm.runtime.tensor(x) for x in (a, b, a)]
    theirs = build_with_tvm(*sizes, tile=tile)
    theirs(*tensors)
    ours = checked(build("matmul", *sizes, tile=tile), a, b, gives=tensors[2].numpy())
    seconds, peer = race(ours, lambda: theirs(*tensors))
    yield Row(f"matmul, a {tile[0]}x{tile[1]} tile", seconds, "TVM", peer)

    seconds, peer = race(
        lambda: build("matmul", *sizes, tile=tile),
        lambda: build_with_tvm(*sizes, tile=tile),
        rounds=9,
        warm_up=False,
    )
    yield Row("parse, schedule and compile", seconds, "TVM", peer, most_cost=1.5)


def stages():
    from tvm import te, topi

    def chain(count):
        """Layers of four stages: a product, a bias, a row's maximum, and a scaling by it."""
        x, w = (te.placeholder((32, 32), name=name) for name in "XW")
        y = x
        for _ in range(count // 4):
            y = topi.add(topi.nn.dense(y, w), x)
            y = topi.divide(y, topi.max(y, axis=1, keepdims=True))
        return te.create_prim_func([x, w, y])

    x, w = map(np.abs, arrays((32, 32), (32, 32)))
    y, long, short = x, chain(200), chain(20)
    for _ in range(50):
        y = y @ w.T + x
        y /= y.max(axis=1, keepdims=True)
    checked(tb.compile(tb.from_tvm(long)), x, w, gives=y)
    seconds, peer = race(
        lambda: tb.compile(tb.from_tvm(long)),
        lambda: tb.compile(tb.from_tvm(short)),
        rounds=3,
        warm_up=False,
    )
    yield Row("import and compile 200 stages", seconds, "20 stages", peer, most_cost=15)


def growth():
    def text(count):
        """Sums of a matrix and its transpose, which nothing can fuse."""
        names = ["X", *(f"S{at}" for at in range(count - 1)), "Y"]
        lines = ["@T.prim_func", "def f(X: T.Buffer((64, 64)), Y: T.Buffer((64, 64))):"]
        lines += [f"    {name} = T.alloc_buffer((64, 64))" for name in names[1:-1]]
        for a, b in pairwise(names):
            lines += ["    for i, j in T.grid(64, 64):", f'        with T.block("{b}"):']
            lines += ['            vi, vj = T.axis.remap("SS", [i, j])']
            lines += [f"            {b}[vi, vj] = ({a}[vi, vj] + {a}[vj, vi]) * 0.5"]
        return "\n".join(lines)

    def step(sch):
        sch.parallel(sch.split(sch.get_loops(sch.get_block("Y"))[0], [None, 8])[0])

    texts = text(100), text(10)
    functions = list(map(T.from_source, texts))
    for work, call, inputs in [
        ("parse", T.from_source, texts),
        ("print", tb.PrimFunc.script, functions),
        ("split and parallel in", lambda each: step(tb.Schedule(each)), functions),
        ("`auto_schedule`", tb.auto_schedule, functions),
    ]:
        seconds, peer = race(*(partial(call, each) for each in inputs), rounds=3, warm_up=False)
        yield Row(f"{work} 100 stages", seconds, "10 stages", peer, most_cost=15)


def cache():
    command = [sys.executable, os.path.join(os.path.dirname(__file__), "first_compile.py")]
    with tempfile.TemporaryDirectory() as folder:
        # Python's bytecode is cached too, as it is in any installed package.
        settings = {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": f"{folder}/python"}

        def measure(size):
            own = {"TIRBRIDGE_CACHE_DIR": folder, "TIRBRIDGE_CACHE_SIZE": size}
            return float(subprocess.check_output(command, env=os.environ | settings | own))

        measure("1G")
        hit, miss = statistics.median(measure("1G") for _ in range(7)), measure("0")
    yield Row("a cache hit in a new process", hit, "budget", 0.02, most_cost=1)
    yield Row("a cache hit in a new process", hit, "no cache", miss)


def steps():
    cases = [("matmul", size) for size in [(SIDE,) * 3, (997, 1013, 1009), ("m", SIDE, SIDE)]]
    cases += [("dense_relu", (SIDE,) * 3), ("softmax", (ROWS, SIDE)), ("layer_norm", (ROWS, SIDE))]
    taken = []
    for name, sizes in cases:
        runs = [TimedSchedule(tb.Schedule(getattr(workloads, name)(*sizes))) for _ in range(5)]
        for sch in runs:
            getattr(schedules, name)(sch)
        taken += map(statistics.median_low, zip(*(sch.steps for sch in runs)))
    median = statistics.median(seconds for seconds, _ in taken)
    yield Row(f"median of {len(taken)} schedule steps", median, "budget", 0.005, most_cost=1)
    yield Row(f"slowest step, a `{max(taken)[1]}`", max(taken)[0], "budget", 0.1, most_cost=1)


def simulator():
    a, b = arrays((128, 128), (128, 128))
    for stages in (1, 3):
        sch = gpu_workloads.matmul(128, 128, 128, stages=stages)
        (seconds,) = race(
            lambda: checked(tb.compile(sch, target="gpusim"), a, b, gives=a @ b),
            rounds=3,
            warm_up=False,
        )
        work = f"compile and simulate a {'pipelined ' * (stages > 1)}128x128x128 GPU matmul"
        yield Row(work, seconds, "budget", 5, most_cost=1)


BENCHMARKS = {
    benchmark.__name__: benchmark
    for benchmark in [
        *(matmul, threads, overlap, symbolic, dense_relu, softmax, layer_norm, convolution),
        *tensorized.BENCHMARKS,
        indirect,
        *(call, compiling, stages, growth, cache, steps, simulator),
    ]
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="name", help=", ".join(BENCHMARKS))
    names = parser.parse_args().names or list(BENCHMARKS)
    if unknown := set(names) - set(BENCHMARKS):
        parser.error(f"no benchmark is named {unknown.pop()}")

    os.environ["TVM_NUM_THREADS"] = "1"
    # Whatever times a compile must time the compiler.
    os.environ["TIRBRIDGE_CACHE_SIZE"] = "0"
    threadpool_limits(1)
    torch.set_num_threads(1)
    target = tb.Target()
    rows, columns = schedules.get_tile()
    print(f"{target.cpu}, {target.vector_bits}-bit vectors, a {rows}x{columns} tile")
    print(describe_blas(), end="\n\n")
    print("| Work | Time | Peer | Its time | Ratio | Target |\n" + "|---" * 6 + "|")
    all_met = True
    for name in names:
        tb.set_num_threads(1)
        for row in starmap(Row, BENCHMARKS[name]()):
            print(row, flush=True)
            all_met &= row.is_met
    return 0 if all_met else 1


if __name__ == "__main__":
    sys.exit(main())
