"""The child that tries spoiled inputs: `python -m support.fuzzing KIND SEED FIRST STOP`.

It writes a line of JSON as each case starts and ends, so its parent knows which one killed it.
"""

import ast
import faulthandler
import json
import random
import resource
import signal
import sys
import tempfile
import traceback
import warnings
from contextlib import suppress
from pathlib import Path

import numpy as np
from mlir import ir

import tirbridge as tb
from support import fuzz_inputs
from support.running import numpy_type
from support.scheduling import apply_transform
from tirbridge import script as T
from tirbridge.ir.devices import has_placements
from tirbridge.ir.signature import signature_of
from tirbridge.layout.text import from_text, to_text

MOST_MEMORY = 4 << 30
MOST_SECONDS = 20
LONGEST_MESSAGE = 1500


class LongRun(BaseException):
    """A valid program may loop for as long as it likes."""


def attempt(action, *arguments, **options):
    """The result, or None after a refusal."""
    try:
        return action(*arguments, **options)
    except (tb.Error, TypeError, ValueError) as error:
        if len(str(error)) > LONGEST_MESSAGE:
            raise AssertionError(f"a message of {len(str(error))} characters") from error
        return None


def interpret(function):
    arguments = []
    values = function.operation.regions[0].blocks[0].arguments
    for parameter, value in zip(signature_of(function.operation).parameters, values):
        shape = [3 if size < 0 else size for size in getattr(value.type, "shape", ())]
        if any(size > 100 for size in shape):
            return
        arguments.append(np.ones(shape, numpy_type(parameter.dtype)) if parameter.is_buffer else 1)

    def stop(*_):
        raise LongRun

    signal.signal(signal.SIGVTALRM, stop)
    with suppress(LongRun, MemoryError):
        try:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0.2)
            tb.interpret(function)(*arguments)
        finally:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)


def use(program):
    tb.parse(str(program))
    if text := attempt(program.script):
        ast.parse(text)
    for function in program.values() if isinstance(program, tb.Module) else [program]:
        attempt(interpret, function)
        if has_placements(function.operation):
            attempt(tb.compile, function, devices={"host": "cpu", "gpu": "gpusim"})
        else:
            attempt(tb.compile, function, "gpusim" if "threadIdx" in str(function) else "cpu")


def try_program(program):
    if program is not None:
        use(program)
    return program is not None


def try_trace(text):
    if (trace := attempt(tb.Trace.from_json, text)) is None:
        return False
    ast.parse(str(trace))
    sch = tb.Schedule(T.from_source(fuzz_inputs.STAGES))
    attempt(trace.apply_to_schedule, sch)
    if len(sch.trace):
        use(sch.mod)
    return len(sch.trace) > 0


def try_target(description):
    if (target := attempt(tb.Target, description)) is not None:
        assert tb.Target(str(target)) == target
        attempt(tb.compile, T.from_source("def f(A: T.Buffer((2,))): A[0] *= A[1]"), target)
    return target is not None


def try_transform(text):
    try:
        module = apply_transform(T.from_source(fuzz_inputs.STAGES), text)
    except (ValueError, KeyError, ir.MLIRError) as error:
        assert "the step failed" not in str(error)
        return False
    return try_program(module)


def try_index_map(text):
    if (index_map := attempt(from_text, text)) is None:
        return False
    assert from_text(to_text(index_map)) == index_map
    sch = tb.Schedule(T.from_source(fuzz_inputs.STAGES))
    attempt(sch.transform_layout, "S", ("write", 0), index_map, 0)
    return try_program(sch.mod)


def try_graph(text):
    graph = attempt(tb.Graph.from_linalg, text)
    model = graph and attempt(tb.compile, graph)
    with suppress(RuntimeError, MemoryError):
        attempt(model or str, np.ones((3, 4), "float32"))
    return model is not None


def try_model(files):
    """Whatever opens must still be the model."""
    with tempfile.TemporaryDirectory() as folder:
        for name, data in files.items():
            Path(folder, name).write_bytes(data)
        if (model := attempt(tb.load, f"{folder}/m.so")) is not None:
            x = np.full((1, 4), 0.01, "float32")
            np.testing.assert_allclose(model(x), np.exp([[0.17, 0.21]]), 1e-5)
    return model is not None


KINDS = {
    "transform": (fuzz_inputs.make_transform, try_transform),
    "index map": (fuzz_inputs.make_index_map, try_index_map),
    "graph": (fuzz_inputs.make_graph, try_graph),
    "model": (fuzz_inputs.make_model, try_model),
    "script": (fuzz_inputs.make_script, lambda text: try_program(attempt(T.from_source, text))),
    "mlir": (fuzz_inputs.make_mlir, lambda text: try_program(attempt(tb.parse, text))),
    "bytecode": (fuzz_inputs.make_bytecode, lambda data: try_program(attempt(tb.parse, data))),
    "trace": (fuzz_inputs.make_trace, try_trace),
    "target": (fuzz_inputs.make_target, try_target),
}


def make_case(kind, seed, number):
    return KINDS[kind][0](random.Random(f"{kind} {seed} {number}"))


def main(kind, seed, first, stop):
    resource.setrlimit(resource.RLIMIT_AS, (MOST_MEMORY, MOST_MEMORY))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    faulthandler.enable()
    faulthandler.register(signal.SIGPROF, chain=True)
    warnings.simplefilter("ignore")
    for number in range(int(first), int(stop)):
        case = make_case(kind, seed, number)
        print(json.dumps([number, "started"]), flush=True)
        # Processor time, which a busy machine does not stretch. The signal ends the process.
        signal.setitimer(signal.ITIMER_PROF, MOST_SECONDS)
        try:
            outcome = "accepted" if KINDS[kind][1](case) else "refused"
        except Exception as error:
            frames = "".join(traceback.format_tb(error.__traceback__, -3))
            outcome = f"{frames}{error!r:.300} from {error.__cause__!r:.200}"
        print(json.dumps([number, outcome]), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
