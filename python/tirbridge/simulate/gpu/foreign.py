"""Printing in a kernel, and calls of CUDA's math library, for which the host's stands in."""

from functools import cache

import numpy as np
from mlir import ir

from tirbridge.ir.structure import is_buffer
from tirbridge.simulate.closures import refuse
from tirbridge.simulate.foreign import find_c_function, printer_of
from tirbridge.simulate.gpu.arithmetic import one_by_one
from tirbridge.simulate.gpu.code import DeviceFunction, Rules, Step
from tirbridge.simulate.gpu.threads import Threads
from tirbridge.simulate.gpu.values import Scalar, compute, spread

RULES = Rules()


@RULES.add("tir.print")
def _print(code: DeviceFunction, op: ir.OpView) -> Step:
    show = printer_of(op)

    def run(threads: Threads, *values: Scalar) -> None:
        columns = [spread(threads.use(each, op), threads.count) for each in values]
        lists = [x.astype(np.int64 if x.dtype.kind in "ib" else float).tolist() for x in columns]
        for at in range(threads.count):
            show(*(each[at] for each in lists))

    return code.simple(op, run)


@RULES.add("tir.call_extern")
def _call(code: DeviceFunction, op: ir.OpView) -> Step:
    name = op.attributes["callee"].value
    if not op.results or any(map(is_buffer, op.operands)):
        refuse(op, f"the simulator calls only functions from numbers to a number, not `{name}`")
    find = cache(lambda: find_c_function(op, name.removeprefix("__nv_").removeprefix("fast_")))
    formula = one_by_one(lambda *numbers: find()(*numbers), op.result.type)
    return code.simple(op, lambda _, *operands: compute(formula, *operands))
