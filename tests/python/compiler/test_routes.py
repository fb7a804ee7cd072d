"""A printed module gives one result through `tb.compile` and through `tir-opt`."""

import random
import subprocess
import warnings
from collections import Counter

import numpy as np
import pytest
from mlir import ir

import tirbridge as tb
from support.random_programs import Program
from support.random_steps import pipeline_fetches, take_steps
from support.running import script
from support.scheduling import parameter_names, run_packed
from support.seeds import each_seed
from tirbridge.compiler.machine_code import MachineCode
from tirbridge.compiler.simulated import SimulatedCode
from tirbridge.ir.context import create_context
from tirbridge.runtime.binaries import find_binary


def compile_both(function, target):
    """The two kernels, which must have drawn the same warnings, and those."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        kernel = tb.compile(function, target)
    machine, signatures = kernel.target, kernel._signatures
    flag = (
        f"--tir-to-gpu=arch={machine.arch} simulated=true"
        if target == "gpusim"
        else f"--tir-to-llvm=vector-bits={machine.vector_bits}"
    )
    done = subprocess.run(
        [find_binary("tir-opt"), flag], input=str(function), capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    notes = [str(each.message).splitlines()[0] for each in caught]
    lines = (line.partition(": warning: ")[2] for line in done.stderr.splitlines())
    assert list(filter(None, lines)) == notes
    module = ir.Module.parse(done.stdout, create_context())
    is_simulated = target == "gpusim"
    code = (
        SimulatedCode(module, machine, signatures) if is_simulated else MachineCode(module, machine)
    )
    return [kernel, type(kernel)(code, signatures)], notes


@pytest.mark.parametrize("target", ["cpu", "gpusim"])
@each_seed(3, 1000)
def test_a_random_schedule(seed, target):
    rng = random.Random(seed)
    program = Program(rng)
    sch = tb.Schedule(original := program.function())
    take_steps(rng, sch, Counter(), target)
    if target != "cpu":
        pipeline_fetches(rng, sch)
    print(sch.func.script())
    kernels, notes = compile_both(sch.func, target)
    assert not [note for note in notes if "runs in order" in note]
    results = [program.arguments(seed, 5) for _ in kernels]
    for kernel, arrays in zip(kernels, results):
        run_packed(kernel, kernels[0].layouts, parameter_names(original), arrays)
    for first, second in zip(*results):
        np.testing.assert_array_equal(first, second)


ROW = "for j in range(8): S[j] = X[i, j] * 2\n    for j in range(8): Y[i, j] = S[7 - j]"
BLOCKS = 'for i in T.thread_binding(64, thread="blockIdx.x"):'
THREADS = 'T.thread_binding(8, thread="threadIdx.x")'


@pytest.mark.parametrize(
    ("target", "scope", "loops", "note"),
    [
        ("cpu", "global", f"for i in T.parallel(64):\n    {ROW}", None),
        ("cpu", "global", f"for i in T.vectorized(64):\n    {ROW}", None),
        ("gpusim", "global", f"{BLOCKS}\n    {ROW}", None),
        ("gpusim", "local", f"{BLOCKS}\n    {ROW.replace('range(8)', THREADS)}", "made shared"),
    ],
)
def test_scratch_that_iterations_share(target, scope, loops, note):
    body = f'S = T.alloc_buffer(8, scope="{scope}")\n{loops}'
    function = script("X: T.Buffer((64, 8)), Y: T.Buffer((64, 8))", body)
    kernels, notes = compile_both(function, target)
    assert [note in each for each in notes] == [True] * bool(note)
    x = np.random.default_rng(0).standard_normal((64, 8), "float32")
    for kernel in kernels:
        kernel(x, y := np.zeros_like(x))
        np.testing.assert_array_equal(y, 2 * x[:, ::-1])
