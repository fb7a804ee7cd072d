"""Deletes each wait, fence, barrier and arrival of compiled Hopper kernels, and sees it caught."""

import re
from collections import Counter

import numpy as np
import pytest
from mlir import ir

import tirbridge as tb
from support.contractions import nhwc
from support.formulas import CAUSAL, attention
from support.hopper_programs import SIMULATED, Forced, launched_by, placed, product
from support.running import noise
from tirbridge.auto.rules import apply_rules
from tirbridge.ir.context import copy_module
from tirbridge.ir.structure import collect, name_of, ops_in
from tirbridge.simulate.gpu import simulate

ORDERING = re.compile(r"barrier|\.bar\.|fence|wait|commit|cluster\.arrive")


def from_formulas(program):
    arrays = program.arguments()
    return program.function(), list(arrays.values()), program.evaluate(arrays)[program.outputs[-1]]


def matmul(i, j, k):
    return from_formulas(product(i, j, k, out="float16"))


def convolution():
    x, w = noise(3, 16, 16, 64).astype("f2"), noise(3, 3, 64, 16, seed=1).astype("f2")
    windows = np.lib.stride_tricks.sliding_window_view(x.astype("f8"), (3, 3), (1, 2))
    expected = np.einsum("nhwcyx,yxcf->nhwf", windows, w.astype("f8"))
    function = nhwc(3, 14, 64, 16, ("float16", "float16", "float32"))
    return function, [x, w, np.zeros(expected.shape, "f4")], expected


def causal():
    return from_formulas(attention(CAUSAL, dtype="float16", h=1, i=512, j=512, k=64))


# Each has a program, its plan, how far its arrays are from alignment, and ops that it must run.
CASES = {
    "cluster": (lambda: matmul(768, 16, 256), Forced(128, cluster=2), 0, "multicast_mask mapa"),
    "ring": (lambda: matmul(64, 16, 320), Forced(64, cluster=1, staged=0), 0, "expect_tx"),
    "persistent": (lambda: matmul(1152, 16, 192), Forced(128, cluster=1), 0, "global.shared.cta"),
    "unaligned": (lambda: matmul(640, 16, 256), Forced(128, cluster=1), 8, "wgmma"),
    "convolution": (convolution, Forced(64, cluster=1), 0, "device_async_copy wgmma"),
    "attention": (causal, Forced(), 0, "wgmma shuffle"),
}
# What orders nothing in that kernel, so that its deletion is no fault.
SPARE = {
    # Either fence shows the new barriers to TMA.
    "cluster": ["nvvm.fence.mbarrier.init 1", "nvvm.fence.proxy 1"],
    # The loop before it ends with a fence of its own.
    "unaligned": ["nvvm.fence.proxy 2"],
    # The last tile's store has a barrier already, and the last step has no copies.
    "convolution": ["nvvm.barrier 1", "nvgpu.device_async_wait 3", "nvvm.fence.proxy 4"],
    # Nothing is loaded after the queries, or after the last keys and values.
    "attention": ["nvvm.mbarrier.init 2", "nvvm.mbarrier.arrive 3", "nvvm.mbarrier.arrive 4"],
}


def mutate(module, kernel, at, is_trap=False):
    """Deletes an op. A trap in its place fails if the op would have run."""
    mutant = copy_module(module.operation)
    op = list(ops_in(collect(mutant.operation, "gpu.func")[kernel]))[at]
    with ir.InsertionPoint(op), op.location:
        if is_trap:
            bit = ir.IntegerType.get_signless(1)
            no = ir.Operation.create("arith.constant", [bit], [], {"value": ir.BoolAttr.get(False)})
            ir.Operation.create("cf.assert", [], [no.result], {"msg": ir.StringAttr.get("trap")})
    op.erase()
    return mutant


@pytest.mark.sampled(2)
@pytest.mark.parametrize("name", CASES)
def test_each_deletion_is_caught(name):
    make, choices, shift, needed = CASES[name]
    function, arrays, expected = make()
    arrays = [placed(array, shift) for array in arrays]
    compiled = tb.compile(apply_rules(function, SIMULATED, choices), SIMULATED)
    module, (symbol,) = compiled._code._module, compiled._signatures
    kernel = launched_by(compiled, *arrays)[-1]
    np.testing.assert_allclose(arrays[-1], expected, rtol=3e-3, atol=3e-3)
    assert all(word in str(kernel) for word in needed.split())
    number = collect(module.operation, "gpu.func").index(kernel)

    def find_fault(at, is_trap=False):
        mutant = mutate(module, number, at, is_trap)
        try:
            simulate(mutant, symbol, compiled._signature, SIMULATED.arch)(*arrays)
        except tb.SimulationError as error:
            return str(error)
        return None

    seen, survivors, caught = Counter(), [], 0
    for at, op in enumerate(ops_in(kernel)):
        if not ORDERING.search(name_of(op)):
            continue
        seen[name_of(op)] += 1
        label = f"{name_of(op)} {seen[name_of(op)]}"
        if message := find_fault(at):
            assert re.search(r"\n  \S+:\d+ ", message), message
            caught += 1
        elif find_fault(at, is_trap=True):
            survivors.append(label)
    assert caught >= 5 and survivors == SPARE.get(name, [])
