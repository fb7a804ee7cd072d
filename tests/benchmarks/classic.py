"""Races `auto_schedule` on plain loops against gcc, Polly, Numba and Halide.

Each figure is a time over ours, so more is better. A peer that is not installed is left out.
"""

import argparse
import os
import re
import shutil
import statistics
import sys
import time
from importlib.util import find_spec
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "python"))

import tirbridge as tb
from support.image_pipelines import PIPELINES
from support.plain_programs import assert_agree
from support.polybench import POLYBENCH

_PEERS = "gcc", "Polly", "Numba", "Halide"
_FAST = "-O3", "-march=native"
_POLLY = "-mllvm", "-polly", "-mllvm", "-polly-vectorizer=stripmine"
_TARGETS = {("PolyBench", "gcc"): 3, ("PolyBench", "best peer"): 1, ("images", "Halide"): 1}
_LEAST_SPEED, _MOST_SECONDS = 0.95, 5


def list_rivals(name, program, options):
    rivals = {"gcc": program.compile_c("gcc", *_FAST)}
    if "unscheduled" in options.peers:
        rivals["unscheduled"] = tb.compile(program.function())
    if "Polly" in options.peers and shutil.which(options.clang):
        rivals["Polly"] = program.compile_c(options.clang, *_FAST, *_POLLY)
    if "Numba" in options.peers and find_spec("numba"):
        import numba

        types = tuple(map(numba.typeof, program.arguments() + program.temporaries()))
        compiled = numba.njit(types, error_model="numpy")(program.python())
        rivals["Numba"] = program.with_scratch(compiled)
    if "Halide" in options.peers and name in PIPELINES and find_spec("halide"):
        import halide_pipelines

        for each in halide_pipelines.AUTOSCHEDULERS:
            rivals[each] = halide_pipelines.build(name, each, *program.arguments(), options.threads)
    return rivals


def race(program, rivals, seconds):
    """The median time of each, in turns. Each call gets fresh arguments. The first is checked."""
    given, expected, times = program.arguments(), None, {name: [] for name in rivals}
    arrays = [each.copy() for each in given]
    for turn in range(51):
        for name, run in rivals.items():
            if turn and sum(times[name]) > seconds:
                continue
            for array, start in zip(arrays, given):
                array[...] = start
            began = time.perf_counter()
            run(*arrays)
            times[name].append(time.perf_counter() - began)
            expected = expected or [each.copy() for each in arrays]
            if turn == 0:
                assert_agree(arrays, expected, name)
    return {name: statistics.median(each[1:] or each) for name, each in times.items()}


def measure(name, program, options):
    function, target = program.function(), f"cpu -num-cores={options.threads}"
    began = time.perf_counter()
    sch = tb.auto_schedule(function, target)
    scheduling = time.perf_counter() - began
    rivals = list_rivals(name, program, options) | {"ours": tb.compile(sch, target)}
    times = race(program, rivals, options.seconds)
    ours = times.pop("ours")
    if halide := [times.pop(each) for each in list(times) if re.search(r"\d", each)]:
        times["Halide"] = min(halide)
    times["best peer"] = min(times[each] for each in _PEERS if each in times)
    speeds = {peer: each / ours for peer, each in times.items()}
    listing = "".join(f"  {peer} {each:.2f}" for peer, each in speeds.items())
    print(f"{name:15}{ours * 1e3:9.2f} ms, scheduled in {scheduling:.1f} s:{listing}", flush=True)
    return speeds, scheduling


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="")
    parser.add_argument("--peers", nargs="*", default=["unscheduled", *_PEERS])
    parser.add_argument("--clang", default="clang", help="one that has Polly")
    parser.add_argument("--threads", type=int, default=1, help="for us and Halide")
    parser.add_argument("--seconds", type=float, default=0.5, help="for each rival")
    options, misses = parser.parse_args(), []
    os.environ["TIRBRIDGE_CACHE_SIZE"] = "0"
    tb.set_num_threads(options.threads)
    for suite, programs in {"PolyBench": POLYBENCH, "images": PIPELINES}.items():
        chosen = [name for name in programs if re.search(options.pattern, name)]
        results = {name: measure(name, programs[name], options) for name in chosen}
        for name, (speeds, scheduling) in results.items():
            if speeds.get("unscheduled", 1) < _LEAST_SPEED or scheduling > _MOST_SECONDS:
                misses.append(name)
        for peer in next(iter(results.values()), [()])[0]:
            mean = statistics.geometric_mean(speeds[peer] for speeds, _ in results.values())
            print(f"{suite}: a geometric mean of {mean:.2f} against {peer}")
            misses += [f"{suite} against {peer}"] * (mean < _TARGETS.get((suite, peer), 0))
    return f"missed: {', '.join(misses)}" if misses else 0


if __name__ == "__main__":
    sys.exit(main())
