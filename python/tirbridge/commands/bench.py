"""`tirbridge bench`."""

import json
import math
import timeit
from argparse import Namespace
from collections.abc import Callable

import numpy as np

import tirbridge as tb
from tirbridge.commands.arguments import CallArguments, reporting_failures
from tirbridge.commands.programs import load_callable
from tirbridge.runtime.arrays import randomize, safe_index
from tirbridge.runtime.clocks import spell_seconds
from tirbridge.runtime.devices import type_of

# Long enough that the clock's own cost does not show.
_SAMPLE_SECONDS = 0.01


def _randomize(call: CallArguments) -> None:
    random = np.random.default_rng(0)
    parameters = zip(call.signature.parameters, call.values)
    arrays = {each: array for each, array in parameters if each.is_buffer}
    bound = safe_index(array.shape for array in arrays.values())
    # A model's integers index tables that no shape shows, or are masks. 0 and 1 suit nearly all.
    bound = bound if isinstance(call.compiled, tb.Kernel) else 2
    for each, array in arrays.items():
        if each.name not in call.given:
            randomize(each, array, random, 0, bound)


def prepare_call(options: Namespace) -> tuple[CallArguments, Callable[[], None]]:
    """A call on random inputs that has run once, and what puts its outputs back."""
    if options.repeat < 1:
        raise tb.Error(f"--repeat must be at least 1, not {options.repeat}")
    compiled = load_callable(options)
    code = compiled._code if isinstance(compiled, tb.Kernel) else compiled._runner.code
    if (kind := type_of(str(code.target))) != "cpu":
        raise tb.Error(f"bench times only CPU kernels, and this one is for {kind}")
    call = CallArguments(compiled, options, needs_inputs=False)
    _randomize(call)
    call()
    pairs = zip(call.signature.parameters, call.values)
    outputs = [(array, array.copy()) for each, array in pairs if each.is_written]

    def restore() -> None:
        """Or a kernel that works in place would drift to infinities or denormals."""
        for array, contents in outputs:
            array[...] = contents

    return call, restore


def main(options: Namespace) -> None:
    call, restore = prepare_call(options)
    timer = timeit.Timer(call.bound(), restore)
    with reporting_failures():
        calls = math.ceil(_SAMPLE_SECONDS / max(min(timer.repeat(2, 1)), 1e-7))
        samples = np.array(timer.repeat(options.repeat, calls)) / calls
    least, low, median, high = map(float, np.percentile(samples, [0, 25, 50, 75]))
    name, threads = call.signature.name, tb.get_num_threads()
    if options.json:
        setup = {"function": name, "sizes": call.sizes, "threads": threads, "calls": calls}
        times = {"median": median, "quartiles": [low, high], "samples": samples.tolist()}
        print(json.dumps(setup | times))
        return
    sizes = "".join(f" {symbol}={size}" for symbol, size in call.sizes.items())
    print(
        f"{name}{sizes}: median {spell_seconds(median)}, "
        f"quartiles {spell_seconds(low)} to {spell_seconds(high)}, least {spell_seconds(least)} "
        f"({options.repeat} samples of {calls} calls, threads: {threads})"
    )
