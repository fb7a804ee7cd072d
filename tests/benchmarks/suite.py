"""Races `tb.auto_schedule` against torch, NumPy and TVM, on 1 and 2 threads.

Every result is checked before it is timed. Each side gets the same plain arrays, aligned to 64
bytes, and both packs them and allocates its output inside the timed call. TVM's own rules leave a
matmul as scalar loops, so TVM compiles our schedule, which compares the two code generators.
The exit status is 1 if a target is missed.
"""

import os

# These are read as the libraries load. A turn waits for idle pools to sleep (see `race_pools`), so
# they spin for a millisecond or so, which still spans the gap between two calls.
os.environ.update(
    GOMP_SPINCOUNT="30000", OPENBLAS_THREAD_TIMEOUT="21", TVM_THREAD_POOL_SPIN_COUNT="300"
)
# TVM would otherwise pin the thread that everybody calls from.
os.environ.update(TVM_BIND_THREADS="0", TVM_NUM_THREADS="2")
# Whatever times a compile must time the compiler.
os.environ.update(TIRBRIDGE_CACHE_SIZE="0")

import argparse
import multiprocessing
import platform
import re
import statistics
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import tvm
from threadpoolctl import threadpool_limits

import chart
import tirbridge as tb
from operators import SUITE
from peak import build_peak
from timing import describe_blas, race_pools, show, speed

DOCS = Path(__file__).parents[2] / "docs"
BEGIN, END = "<!-- suite: begin -->", "<!-- suite: end -->"
THREADS = {1: "1 thread", 2: "2 threads"}
PEERS = {"torch": "torch", "NumPy": "NumPy", "TVM": "TVM on our schedule"}
HEADLINE = "matmul 1024x1024x1024"
TVM_COMPILE_SECONDS = 5
# A narrow type on which torch is this much slower than on float32 flatters the mean.
FLATTERING = 5
TIMES = "\N{MULTIPLICATION SIGN}"


class Result(NamedTuple):
    name: str
    flops: int
    schedule_seconds: float
    compile_seconds: float
    # By the number of threads and then by rival, the seconds of a call in each round.
    samples: dict

    def speed(self, threads, peer="torch"):
        samples = self.samples[threads]
        return speed(samples["ours"], samples[peer]) if peer in samples else None

    def lead(self, threads):
        """The speed against the faster of the two libraries."""
        return min(filter(None, (self.speed(threads, peer) for peer in ("torch", "NumPy"))))

    def flatters(self, threads):
        samples = self.samples[threads]
        return "float32" in samples and speed(samples["float32"], samples["torch"]) > FLATTERING


def set_threads(count):
    tb.set_num_threads(count)
    torch.set_num_threads(count)
    threadpool_limits(count, "blas")
    tvm.get_global_func("runtime.config_threadpool")(1, count)


def build_with_tvm(sch):
    """A child process compiles, so that it can be stopped."""
    module = tvm.IRModule({"main": tb.to_tvm(sch).with_attr("global_symbol", "main")})
    target = tvm.target.Target({"kind": "llvm", "mcpu": tb.Target().cpu})
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/kernel.so"
        child = multiprocessing.get_context("fork").Process(
            target=lambda: tvm.compile(module, target=target).export_library(path)
        )
        child.start()
        child.join(TVM_COMPILE_SECONDS)
        if child.is_alive():
            child.kill()
            child.join()
            raise TimeoutError(f"compiling takes over {TVM_COMPILE_SECONDS} s")
        if child.exitcode:
            raise RuntimeError("it does not compile")
        return tvm.runtime.load_module(path)["main"]


def check_kernel(operator, kernel, inputs):
    # A fresh allocation may well hold the previous rival's answer.
    output = operator.output()
    kernel(*inputs, output.fill_(torch.nan if output.is_floating_point() else -1))
    operator.check(inputs, output)


def measure(operator):
    start = time.perf_counter()
    sch = tb.auto_schedule(operator.function)
    scheduled = time.perf_counter()
    kernels = {"ours": tb.compile(sch)}
    compiled = time.perf_counter()

    inputs, like = operator.inputs(), operator.output()
    try:
        theirs = build_with_tvm(sch)
        check_kernel(operator, theirs, inputs)
        kernels["TVM"] = theirs
    except (tb.Error, TimeoutError, RuntimeError, AssertionError) as error:
        reason = "its result is wrong" if isinstance(error, AssertionError) else error
        print(f"  no TVM for {operator.name}: {reason}", file=sys.stderr)

    def allocate_and_call(kernel):
        kernel(*inputs, torch.empty_like(like))

    rivals = {name: partial(allocate_and_call, kernel) for name, kernel in kernels.items()}
    libraries = {"torch": partial(operator.with_torch, *inputs)}
    if operator.with_numpy:
        libraries["NumPy"] = partial(operator.with_numpy, *(each.numpy() for each in inputs))
    for call in libraries.values():
        operator.check(inputs, torch.as_tensor(call()))
    # The pair that the targets compare run next to each other.
    rivals |= libraries
    rivals = {name: rivals[name] for name in ("ours", *PEERS) if name in rivals}
    if inputs[0].dtype != torch.float32:
        wide = torch.matmul if operator.with_torch is torch._int_mm else operator.with_torch
        rivals["float32"] = partial(wide, *(each.float() for each in inputs))

    samples = {}
    for threads in THREADS:
        set_threads(threads)
        check_kernel(operator, kernels["ours"], inputs)
        if operator.name == HEADLINE and threads == 1:
            peak, flops = build_peak(operator.flops)
            samples[1] = race_pools({"peak": peak} | rivals, seconds=4)
            # The time that the operator would take at the peak rate.
            samples[1]["peak"] = [each * operator.flops / flops for each in samples[1]["peak"]]
        else:
            samples[threads] = race_pools(rivals)
    return Result(operator.name, operator.flops, scheduled - start, compiled - scheduled, samples)


def ratio(value):
    return "\N{EN DASH}" if value is None else f"{value:.2f}{TIMES}"


def pretty(name):
    return re.sub(r"(?<=\d)x(?=\d)", TIMES, name)


def label(result):
    return pretty(result.name) + " †" * any(map(result.flatters, THREADS))


def cells(result, threads):
    seconds = statistics.median(result.samples[threads]["ours"])
    speeds = [result.lead(threads), *(result.speed(threads, peer) for peer in PEERS)]
    return [label(result), show(seconds), *map(ratio, speeds)]


def judge(results):
    """Each figure's name, its value, its target, and whether that is met."""
    fair = [result for result in results if not any(map(result.flatters, THREADS))]
    for threads, on in THREADS.items():
        groups = {"": results} | ({", without †": fair} if 0 < len(fair) < len(results) else {})
        for note, group in groups.items():
            lead = statistics.geometric_mean(result.lead(threads) for result in group)
            yield f"Geometric mean against the fastest peer, {on}{note}", ratio(lead), "none", True
            mean = statistics.geometric_mean(result.speed(threads) for result in group)
            yield f"Geometric mean against torch, {on}{note}", ratio(mean), f"1.0{TIMES}", mean >= 1
        least, name = min((result.speed(threads), pretty(result.name)) for result in results)
        yield f"Worst against torch, {on}: {name}", ratio(least), f"0.7{TIMES}", least >= 0.7
    most, name = max((result.schedule_seconds, pretty(result.name)) for result in results)
    yield f"Slowest `auto_schedule`: {name}", f"{most:.2f} s", "under 2 s", most < 2
    for result in results:
        if result.name == HEADLINE:
            name, seconds = pretty(HEADLINE), result.schedule_seconds + result.compile_seconds
            yield f"Schedule and compile {name}", f"{seconds:.2f} s", "under 3 s", seconds < 3
            part = result.speed(1, "peak")
            rate = result.flops / statistics.median(result.samples[1]["peak"]) / 1e9
            figure = f"Its share of one core's peak, {rate:.0f} GFLOP/s"
            # More than the peak means that the machine was too busy to measure it.
            yield figure, f"{part:.1%}", "85% to 100%", 0.85 <= part <= 1


def table(header, rows):
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def describe_machine():
    target = tb.Target()
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return (
        f"{model[1] if model else platform.machine()} (`{target.cpu}`), {target.num_cores} cores, "
        f"{target.vector_bits}-bit vectors. torch {torch.__version__}, NumPy {np.__version__}, "
        f"TVM {tvm.__version__}. {describe_blas()}."
    )


def report(results, figures):
    legend = (
        "Each ratio is the peer's time divided by ours, so more than 1 means that we are faster. "
        "The fastest peer is the faster of torch and NumPy. A dash marks a peer that has no such "
        f"kernel, or TVM failing to compile a correct one in {TVM_COMPILE_SECONDS} s."
    )
    if any(result.flatters(threads) for result in results for threads in THREADS):
        legend += f"\n† torch is over {FLATTERING}{TIMES} slower here than on float32."
    summary = table(["Figure", "Measured", "Target"], [row[:3] for row in figures])
    parts = [describe_machine(), legend, summary]
    for threads, on in THREADS.items():
        header = [f"Operator, on {on}", "Time", "Fastest peer", *PEERS.values()]
        parts.append(table(header, [cells(result, threads) for result in results]))
    return "\n\n".join(parts)


def write(docs, results, text):
    series = {on: [result.lead(threads) for result in results] for threads, on in THREADS.items()}
    names = list(map(label, results))
    title = "Speed of auto_schedule, relative to the faster of torch and NumPy"
    chart.draw(docs / "performance.svg", names, series, title)
    page = docs / "performance.md"
    before, _, rest = page.read_text().partition(BEGIN)
    image = "![The speed of each operator, relative to the fastest peer](performance.svg)"
    page.write_text(f"{before}{BEGIN}\n\n{image}\n\n{text}\n\n{END}{rest.partition(END)[2]}")


def main(arguments=None, suite=SUITE, docs=DOCS):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="name", help="part of an operator's name")
    parser.add_argument("--write", action="store_true", help="update docs/performance.{md,svg}")
    options = parser.parse_args(arguments)
    page = docs / "performance.md"
    if options.write and END not in page.read_text().partition(BEGIN)[2]:
        parser.error(f"{page} needs the lines {BEGIN} and {END}")
    operators = [make(*sizes) for make, *sizes in suite]
    for name in options.names:
        if not any(name in operator.name for operator in operators):
            parser.error(f"no operator's name has {name!r}: {[each.name for each in operators]}")

    results = []
    for operator in operators:
        if any(name in operator.name for name in options.names or [""]):
            results.append(measure(operator))
            print(" | ".join(cells(results[-1], 1)), file=sys.stderr)
    figures = list(judge(results))
    text = report(results, figures)
    print(f"\n{text}")
    if options.write:
        write(docs, results, text)
    missed = [name for name, *_, is_met in figures if not is_met]
    for name in missed:
        print(f"Misses its target: {name}", file=sys.stderr)
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main())
