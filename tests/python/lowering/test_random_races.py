"""Random loops written as parallel or bound: what the lowering accepts keeps its result."""

import random
import re
import warnings
from collections import Counter

import numpy as np
import pytest
from mlir.passmanager import PassManager

import tirbridge as tb
from support.gpu_programs import bound
from support.running import script
from support.scheduling import run_backwards
from support.seeds import seeds
from tirbridge.compiler.diagnostics import collect_warnings
from tirbridge.ir.context import copy_module, reported_as

SIZE = 64
PARAMETERS = f'X: T.Buffer({SIZE}, "int64"), Y: T.Buffer({SIZE}, "int64"), n: T.int64'


def draw_index(rng, names, depth=2):
    if depth == 0 or rng.random() < 0.2:
        return rng.choice([*names, *names, "n", str(rng.randrange(4))])
    a, b, k = (
        draw_index(rng, names, depth - 1),
        draw_index(rng, names, depth - 1),
        rng.randint(1, 5),
    )
    forms = [f"{a} + {b}", f"{a} - {b}", f"{a} * {k} + {b}", f"{a} * n + {b}", f"{a} // {k}"]
    forms += [f"{a} % {k}", f"{a} % n", f"{a} // n", f"T.min({a}, {b})", f"{a} ^ {k}", f"{a} & {k}"]
    return f"({rng.choice(forms)})"


def draw_body(rng, names, indent):
    """Statements on `Y` and the scratch `S`, most of which share one subscript."""
    usual, lines = draw_index(rng, [*names, "j"]), []

    def element(buffer, choices=None):
        index = rng.choice(choices or [usual, usual, names[-1], draw_index(rng, [*names, "j"])])
        return f"{buffer}[{index} % {SIZE}]"

    own = f"({names[0]} * 4 + {names[-1]})" if len(names) > 1 else names[0]
    for at in range(rng.randint(1, 3)):
        guard = rng.choice(
            ["", "", "", f"if {draw_index(rng, [*names, 'j'])} < 2: ", "if X[j] > 4: "]
        )
        target = element("S") if at == 0 and rng.random() < 0.6 else element("Y", [usual, own])
        source = element(rng.choice("XSS" if at else "XXY"))
        update = rng.choice(["=", "=", "+="]) if target[0] == "Y" else "="
        lines.append(f"for j in range({rng.choice('1234n')}):")
        lines.append(f" {guard}{target} {update} {source} + {rng.choice([*names, '1'])}")
    return "".join(f"\n{' ' * indent}{line}" for line in lines)


def run(runner, n):
    rng = np.random.default_rng(n)
    runner(rng.integers(0, 9, SIZE), y := rng.integers(0, 99, SIZE), n)
    return y


def serial_results(function):
    """Nothing for a program that reads unwritten scratch."""
    try:
        return {n: run(tb.interpret(function), n) for n in (0, 1, 3)}
    except tb.Error:
        return {}


def in_64_bits(resolved):
    """A call tests its scalars in 128 bits, which the interpreter lacks and these do not need."""
    text = re.sub(r"\bi128\b", "i64", str(resolved))
    return tb.parse(
        re.sub(r"arith\.(?:extsi|trunci)( \S+ : i64 to i64)", r"arith.bitcast\1", text)
    )["f"]


def test_what_stays_parallel_may_run_backwards():
    tally = Counter()
    for seed in seeds(24, 3000):
        rng = random.Random(seed)
        text = f'S = T.alloc_buffer({SIZE}, "int64")\nfor i in T.parallel({rng.choice("245n")}):'
        function = script(PARAMETERS, text := text + draw_body(rng, ["i"], 1))
        module, notes = copy_module(function.operation), []
        with collect_warnings(module.context, notes):
            passes = PassManager.parse("builtin.module(tir-resolve-races)", module.context)
            passes.run(module.operation)
        tally[bool(notes)] += 1
        for n, expected in ({} if notes else serial_results(function)).items():
            backwards = tb.interpret(run_backwards(in_64_bits(module)))
            np.testing.assert_array_equal(run(backwards, n), expected, f"n={n}\n{text}")
    assert min(tally[False], tally[True]) > tally.total() / 10


def is_refused_at_call(resolved, n):
    try:
        if "cannot run on" in str(resolved):
            run(tb.interpret(in_64_bits(resolved)), n)
    except tb.SimulationError as error:
        return "cannot run on" in str(error)
    return False


def test_what_is_bound_gives_the_serial_result():
    compared, drawn = 0, seeds(20, 1500)
    for seed in drawn:
        rng = random.Random(seed)
        scope = rng.choice(["global", "shared", "local"])
        text = f'for b in BX(2):\n S = T.alloc_buffer({SIZE}, "int64", scope="{scope}")'
        text += f"\n for k in range({SIZE}): S[k] = X[k]"
        for _ in range(rng.randint(1, 2)):
            text += "\n for t in TX(4):" + draw_body(rng, ["b", "t"], 2)
        function = script(PARAMETERS, bound(text))
        try:
            with warnings.catch_warnings(action="ignore"):
                # Unlike the simulator, this target lets no race through.
                passes = "builtin.module(tir-resolve-races{gpu=true})"
                module = copy_module(function.operation)
                with reported_as(tb.CompileError), collect_warnings(module.context, []):
                    PassManager.parse(passes, module.context).run(module.operation)
                kernel = tb.compile(function, "gpusim")
        except tb.CompileError:
            continue
        for n, expected in serial_results(function).items():
            if is_refused_at_call(module, n):
                continue
            compared += 1
            try:
                np.testing.assert_array_equal(run(kernel, n), expected)
            except Exception as error:
                error.add_note(f"n={n}\n{text}")
                raise
    assert compared > len(drawn) / 5


def test_the_simulator_has_the_atomics_of_a_loop_that_is_tested_at_each_call():
    text = "for b in BX(2):\n for t in TX(4):\n  Y[0] += Y[n] + b"
    function = script(PARAMETERS, bound(text))
    kernel = tb.compile(function, "gpusim")
    np.testing.assert_array_equal(run(kernel, 3), run(tb.interpret(function), 3))
    with pytest.raises(tb.SimulationError, match="data race"):
        run(kernel, 0)
