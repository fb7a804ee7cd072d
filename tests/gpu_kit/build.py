"""Writes the GPU kit to a folder. It needs no GPU."""

import argparse
import json
import os
import re
import shutil
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from itertools import groupby
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import torch

import tirbridge as tb
from gpu_kit import cases, model, probes
from tirbridge.runtime.arrays import evaluate
from tirbridge.tuning.kit_export import write_runtime
from tirbridge.tuning.kit_timings import TimingsFile

# Each library holds a copy of the runtime, which is larger than most kernels.
_CASES_IN_LIBRARY = 8
_MOST_SECONDS = 3600
_RUN = "import sys\n\nfrom runner.main import main\n\nsys.exit(main())\n"


@cache
def all_cases():
    return cases.checks() + cases.benchmarks()


def _to_tensor(array):
    array = np.array(array)
    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.view("int16")).view(torch.bfloat16)
    return torch.from_numpy(array)


def _interpret(program, kernel, path):
    """Stores the arguments before and after the unscheduled program, as the kernel takes them."""
    before, after = (program.arguments(0, 5) for _ in range(2))
    tb.interpret(program.function())(*after)
    maps = [kernel.layouts.get(each.name) for each in kernel._signature.parameters]
    stored = [
        [_to_tensor(each.map_array(array) if each else array) for each, array in zip(maps, arrays)]
        for arrays in (before, after)
    ]
    torch.save(stored, path)


def _describe(case, kernel, folder, symbol):
    signature = kernel._signature
    keys = "name", "kind", "tolerance", "peer", "goal", "unit", "flops"
    entry = {key: getattr(case, key) for key in keys}
    if case.original:
        _interpret(case.original, kernel, folder / f"kernels/{symbol}.pt")
        return entry | {"stored": f"kernels/{symbol}.pt"}
    parameters = [
        {
            "name": each.name,
            "dtype": each.dtype,
            "shape": [evaluate(size, case.sizes) for size in signature.shapes[each.name]],
            "fill": case.fills.get(each.name),
        }
        for each in signature.parameters
    ]
    return entry | {"reference": case.reference, "parameters": parameters}


def _tune(case, target, seconds, database, **options):
    fast_math = case.options.get("fast_math", False)
    named = tb.Module({re.sub(r"\W+", "_", case.name): case.function()})
    return tb.tune(named, target, seconds, database, fast_math=fast_math, **options)


def _schedule(case, target, database):
    if case.function is None:
        return case.make(target)
    if database is None:
        return tb.auto_schedule(case.function(), target)
    return _tune(case, target, 0, database)


def write_library(folder, target, chosen, keeps_llvm=False, database=None):
    """`chosen` has cases with the same options, by number. Returns their entries."""
    functions = {}
    for number, case in chosen.items():
        made = _schedule(case, target, database)
        functions[f"kit{number}"] = made.func if isinstance(made, tb.Schedule) else made
    with warnings.catch_warnings(action="ignore"):
        kernel = tb.compile(tb.Module(functions), target, **case.options)
    library = f"kernels/{min(chosen)}.so"
    kernel.export(folder / library)
    if keeps_llvm:
        (folder / library).with_suffix(".ll").write_text(kernel.source("llvm"))
    return [
        _describe(case, kernel[symbol], folder, symbol) | {"library": library, "symbol": symbol}
        for symbol, case in zip(functions, chosen.values())
    ]


def _write_numbered(folder, target, keeps_llvm, database, numbers):
    chosen = {at: all_cases()[at] for at in numbers}
    return write_library(folder, target, chosen, keeps_llvm, database)


def _batches(numbers):
    def needs(at):
        case = all_cases()[at]
        return case.kind, bool(case.peer) and at, str(case.options)

    for _, group in groupby(numbers, needs):
        alike = list(group)
        for first in range(0, len(alike), _CASES_IN_LIBRARY):
            yield alike[first : first + _CASES_IN_LIBRARY]


def write_runner(folder, target, entries):
    write_runtime(folder)
    runner, no_caches = Path(__file__).with_name("runner"), shutil.ignore_patterns("__pycache__")
    shutil.copytree(runner, folder / "runner", ignore=no_caches, dirs_exist_ok=True)
    (folder / "run.py").write_text(_RUN)
    (folder / "kit.json").write_text(json.dumps({"target": target, "cases": entries}, indent=1))


def build(folder, target, keep=lambda case: True, keeps_llvm=False, jobs=1, database=None):
    (folder / "kernels").mkdir(parents=True, exist_ok=True)
    write = partial(_write_numbered, folder, target, keeps_llvm, database)
    batches = list(_batches(at for at, case in enumerate(all_cases()) if keep(case)))
    with ProcessPoolExecutor(jobs, get_context("spawn")) as pool:
        entries = [
            each for part in (pool.map if jobs > 1 else map)(write, batches) for each in part
        ]
    if keep(cases.Case("model", "models", make=None)):
        model.write_model(folder / "kernels", target)
    if keep(cases.Case("instructions", "probes", make=None)):
        probes.write_probes(folder, target)
    write_runner(folder, target, entries)
    return entries


def read_timings(chosen, target, database, path):
    """A case that the kit's time did not reach, or whose timings are stale, is only reported."""
    TimingsFile(path)
    for case in chosen:
        try:
            _tune(case, target, 0, database, timings=path)
        except tb.Error as error:
            print(f"{case.name}: {error}")


def export_candidates(chosen, target, database, folder, count):
    for case in chosen:
        _tune(case, target, _MOST_SECONDS, database, trials=count, export=folder)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--arch", default="sm_80", help="the oldest GPU that the kit will run on")
    parser.add_argument("--only", default="", help="a part of the names or the kinds to keep")
    parser.add_argument("--database", help="take the best known schedules from this")
    parser.add_argument("--timings", type=Path, help="first read these into the database")
    parser.add_argument("--candidates", type=int, help="add so many of each case that is tuned")
    options = parser.parse_args(arguments)
    if options.timings and not options.database:
        parser.error("--timings needs a --database")
    target = f"cuda -arch={options.arch}"

    def keep(case):
        return options.only in f"{case.kind} {case.name}"

    tuning = (
        [case for case in all_cases() if case.function and keep(case)],
        target,
        options.database,
    )
    if options.timings:
        read_timings(*tuning, options.timings)
    jobs = len(os.sched_getaffinity(0))
    entries = build(options.folder, target, keep, jobs=jobs, database=options.database)
    if options.candidates:
        export_candidates(*tuning, options.folder, options.candidates)
    size = sum(path.stat().st_size for path in options.folder.rglob("*") if path.is_file())
    print(f"{len(entries)} kernels in {size / 2**20:.1f} MiB; run `python {options.folder}/run.py`")


if __name__ == "__main__":
    main()
