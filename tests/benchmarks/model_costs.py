"""Measures a model's compile times and peak memory, each in a fresh process."""

import multiprocessing
import os
import re
import shutil
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import model_engines
from model_engines import DEFAULT, FROZEN, ON_TORCH
from support.pretrained import MODELS
from timing import clock

LAYERED = "minilm"
COMPILE_ROUNDS = 2
# The back end of each, and whether it freezes.
RUNS = {
    "tracing": ("aot_eager", False),
    "cold": ("tirbridge", True),
    "warm": ("tirbridge", True),
    "inductor": ("inductor", True),
}


def in_child(function, *arguments):
    """The child is a fork of a process that has only imported torch and transformers."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torch._dynamo", "transformers.modeling_utils"])
    with ProcessPoolExecutor(1, context) as child:
        return child.submit(function, *arguments).result()


def load(case, **config):
    import torch

    torch.set_grad_enabled(False)
    return MODELS[case.model].load(**config), MODELS[case.model].inputs(case.batch, case.size)


def use_cache(folder):
    os.environ.update(
        TIRBRIDGE_CACHE_DIR=f"{folder}/tirbridge", TORCHINDUCTOR_CACHE_DIR=f"{folder}/inductor"
    )


def time_first_call(backend, freezing, cache, case, config):
    """The seconds by which the first call is longer than the second."""
    use_cache(cache)
    model, inputs = load(case, **config)
    expected = model(*inputs)
    start = time.perf_counter()
    call = model_engines.compiled(backend, freezing, model, inputs)
    first = time.perf_counter() - start
    model_engines.check(call(), expected)
    return first - clock(call)


def probe_compiler(cache):
    """Inductor tries out the C++ compiler once for each cache, which is no model's cost."""
    import torch

    use_cache(cache)
    model_engines.compiled("inductor", True, torch.nn.GELU(), (torch.ones(100),))


def time_compiles(cases):
    """Yields a record for each case, frozen. `aot_eager` traces, and compiles nothing."""
    with tempfile.TemporaryDirectory() as probed:
        in_child(probe_compiler, probed)
        for case in cases:
            yield case._asdict() | time_rounds(RUNS, case, {}, probed)


def time_rounds(names, case, config, probed=None):
    """The least time of each run. A round starts with no cache but Inductor's `probed` one."""
    times = {name: [] for name in names}
    for _ in range(COMPILE_ROUNDS):
        with tempfile.TemporaryDirectory() as cache:
            if probed:
                shutil.copytree(probed, cache, dirs_exist_ok=True)
            for name in names:
                times[name].append(in_child(time_first_call, *RUNS[name], cache, case, config))
    return {name: min(each) for name, each in times.items()}


def time_layers(case):
    for layers in 1, 12:
        times = time_rounds(["tracing", "cold"], case, {"num_hidden_layers": layers})
        yield case._asdict() | {"layers": layers} | times


def peak_bytes():
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def find_peak(engine, case):
    """The most resident bytes of the whole process, and the bytes of the weights."""
    model, inputs = load(case)
    call = ON_TORCH[engine](model, inputs)
    call()
    return peak_bytes(), sum(each.nbytes for each in model.parameters())


def find_peaks(cases):
    """Yields a record for each case. What a race has compiled comes from the cache."""
    for case in cases:
        record = case._asdict()
        for engine in "eager", DEFAULT, FROZEN:
            record[engine], record["weights"] = in_child(find_peak, engine, case)
        yield record
