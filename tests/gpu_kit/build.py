"""Writes the GPU kit to a folder. It needs no GPU."""

import argparse
import json
import os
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
from gpu_kit import cases, model
from tirbridge import _calls
from tirbridge.runtime.arrays import evaluate

# Each library holds a copy of the runtime, which is larger than most kernels.
_CASES_IN_LIBRARY = 8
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
    entry = {key: getattr(case, key) for key in ("name", "kind", "tolerance", "peer", "goal")}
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


def write_library(folder, target, chosen, keeps_llvm=False):
    """`chosen` has cases with the same options, by number. Returns their entries."""
    functions = {}
    for number, case in chosen.items():
        made = case.make(target)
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


def _write_numbered(folder, target, keeps_llvm, numbers):
    return write_library(folder, target, {at: all_cases()[at] for at in numbers}, keeps_llvm)


def _batches(numbers):
    def needs(at):
        case = all_cases()[at]
        return case.kind, bool(case.peer) and at, str(case.options)

    for _, group in groupby(numbers, needs):
        alike = list(group)
        for first in range(0, len(alike), _CASES_IN_LIBRARY):
            yield alike[first : first + _CASES_IN_LIBRARY]


def write_runner(folder, target, entries):
    """With the part of tirbridge that loads and calls a library, on any version of Python."""
    package, no_caches = Path(tb.__file__).parent, shutil.ignore_patterns("__pycache__")
    copy = partial(shutil.copytree, ignore=no_caches, dirs_exist_ok=True)
    copy(Path(__file__).with_name("runner"), folder / "runner")
    copy(package / "runtime", folder / "tirbridge/runtime")
    for name in "__init__.py", "errors.py", "kernel.py":
        shutil.copy(package / name, folder / "tirbridge")
    shutil.copy(_calls.__file__, folder / "tirbridge")
    (folder / "run.py").write_text(_RUN)
    (folder / "kit.json").write_text(json.dumps({"target": target, "cases": entries}, indent=1))


def build(folder, target, keep=lambda case: True, keeps_llvm=False, jobs=1):
    (folder / "kernels").mkdir(parents=True, exist_ok=True)
    write = partial(_write_numbered, folder, target, keeps_llvm)
    batches = list(_batches(at for at, case in enumerate(all_cases()) if keep(case)))
    with ProcessPoolExecutor(jobs, get_context("spawn")) as pool:
        entries = [
            each for part in (pool.map if jobs > 1 else map)(write, batches) for each in part
        ]
    if keep(cases.Case("model", "models", make=None)):
        model.write_model(folder / "kernels", target)
    write_runner(folder, target, entries)
    return entries


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--arch", default="sm_80", help="the oldest GPU that the kit will run on")
    parser.add_argument("--only", default="", help="a part of the names or the kinds to keep")
    options = parser.parse_args()
    target = f"cuda -arch={options.arch}"

    def keep(case):
        return options.only in f"{case.kind} {case.name}"

    entries = build(options.folder, target, keep, jobs=len(os.sched_getaffinity(0)))
    size = sum(path.stat().st_size for path in options.folder.rglob("*") if path.is_file())
    print(f"{len(entries)} kernels in {size / 2**20:.1f} MiB; run `python {options.folder}/run.py`")


if __name__ == "__main__":
    main()
