"""Builds small GPU programs, and compares the simulator's results with the interpreter's."""

import re

import numpy as np
import pytest
from mlir import ir
from mlir.passmanager import PassManager

import tirbridge as tb
from support.running import numpy_type, script


def buffers(text, dtype="float32"):
    """Parameters from text such as `X[4, 8] Y[4]`."""
    found = re.findall(r"(\w+)\[([^]]*)\]", text)
    return ", ".join(f'{name}: T.Buffer(({shape},), "{dtype}")' for name, shape in found)


def numbers(*shape, dtype="float32"):
    """Small integers, whose sums are exact in any order."""
    return np.random.default_rng(sum(shape)).integers(-9, 10, shape).astype(numpy_type(dtype))


def unified(function):
    """`function` after `--tir-unify-thread-binding` alone."""
    with ir.Context() as context:
        tb.register(context)
        module = ir.Module.parse(str(function))
        PassManager.parse("builtin.module(tir-unify-thread-binding)").run(module.operation)
        return tb.parse(str(module))


def lowered(function):
    return tb.compile(function, target="gpusim").source("mlir")


def agrees(function, *arguments, barriers=None):
    """The simulator must give the serial result, also once unified. Returns the `gpu` module."""

    def run(runner):
        copies = [each.copy() if isinstance(each, np.ndarray) else each for each in arguments]
        runner(*copies)
        return copies

    expected, kernel = run(tb.interpret(function)), tb.compile(function, target="gpusim")
    np.testing.assert_equal(run(kernel), expected)
    np.testing.assert_equal(run(tb.compile(unified(function), target="gpusim")), expected)
    text = kernel.source("mlir")
    assert barriers in (None, text.count("gpu.barrier")), text
    return text


def check(parameters, body, barriers=None):
    shapes = [map(int, shape.split(",")) for shape in re.findall(r"\[([^]]*)\]", parameters)]
    arrays = [numbers(*shape) + at for at, shape in enumerate(shapes)]
    return agrees(script(buffers(parameters), body), *arrays, barriers=barriers)


def scratch(text, name):
    """The sizes of the kernels' buffers that are called `name`."""
    before = re.findall(rf'memref<(\d+)x\w+, [^>]*>> {{[^}}]*tir.name = "{name}"', text)
    after = re.findall(rf'tir.name = "{name}"[^}}]*}} : memref<(\d+)x\w+>\n', text)
    return sorted(map(int, before + after))


def refused(parameters, body, message, target="gpusim"):
    with pytest.raises(tb.CompileError, match=message):
        tb.compile(script(buffers(parameters), body), target=target)


def bound(body):
    """`TX(8)` is a loop bound to threadIdx.x, and likewise `TY`, `BX` and `VX`."""
    families = {"T": "threadIdx", "B": "blockIdx", "V": "vthread"}
    return re.sub(
        r"\b([TBV])([XY])\((.*)\):",
        lambda m: f'T.thread_binding({m[3]}, thread="{families[m[1]]}.{m[2].lower()}"):',
        body,
    )
