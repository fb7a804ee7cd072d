"""Races TVM's hand-written LLM kernels for CPUs, imported as they are, against TVM's own build.

Every result is checked first. A figure is our speed over TVM's. The exit status is 1 on a miss.
"""

import argparse
import re
import sys
import warnings
from functools import partial
from pathlib import Path

import machine

LEAST_SPEED = 0.95
"""Two runs of one kernel differ by this much."""


def compare(case, scale):
    """TVM's seconds for a call, and our speed. Both sides take the same tensors."""
    import numpy as np
    import tvm

    import tirbridge as tb
    from support.tvm_kernels.cases import build_with_tvm, check_results, without_stray_reads
    from support.tvm_kernels.sources import original
    from timing import race_pools, speed

    theirs = original(case.module, case.builder, *case.arguments)
    function = without_stray_reads(case, tb.from_tvm(theirs))
    named, results = case.call(scale)
    tensors = {k: tvm.runtime.tensor(v) for k, v in named.items() if isinstance(v, np.ndarray)}
    arguments = [(named | tensors)[each.name] for each in function.params]
    with warnings.catch_warnings(action="ignore"):
        ours = partial(tb.compile(function), *arguments)
    ours()
    check_results({name: tensors[name].numpy() for name in results}, results)
    samples = race_pools(
        {"ours": ours, "TVM": partial(build_with_tvm(theirs).jit()["main"], *arguments)}
    )
    return min(samples["TVM"]), speed(samples["ours"], samples["TVM"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", type=re.compile, help="a part of a name")
    parser.add_argument("--scale", type=int, default=16, help="a factor on the tests' lengths")
    options = parser.parse_args()
    machine.configure()
    sys.path += [str(Path(__file__).parents[1] / "python")]
    from support.tvm_kernels.cases import READ_BY_TVM
    from timing import show

    misses = 0
    for case in READ_BY_TVM:
        if not case.is_for_gpu and options.pattern.search(case.name):
            seconds, ratio = compare(case, options.scale)
            misses += (is_missed := ratio < LEAST_SPEED)
            print(f"{case.name:46} {ratio:6.2f}x of {show(seconds):>10}{'   MISSED' * is_missed}")
    return int(misses > 0)


if __name__ == "__main__":
    sys.exit(main())
