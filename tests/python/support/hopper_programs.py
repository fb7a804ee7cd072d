"""Programs for Hopper, and a way to see which version of a kernel the simulator ran."""

from unittest import mock

import numpy as np

import tirbridge as tb
from support.formulas import Formulas
from tirbridge.auto.choices import Choices
from tirbridge.simulate.gpu.kernels import DeviceKernel

SIMULATED, CUDA = tb.Target("gpusim -arch=sm_90a"), tb.Target("cuda -arch=sm_90a")
LOAD, STORE = "tensor.shared.cluster.global", "tensor.global.shared.cta"


class Forced(Choices):
    """The rule's own plan, with other fields. Two stages make a short loop go round its ring."""

    def __init__(self, rows=None, **fields):
        super().__init__()
        self._rows, self._fields = rows, {"stages": 2, **fields}

    def pick(self, name, options):
        plan = super().pick(name, options)
        if not name.endswith((" plan", " attention")):
            return plan
        block = {"block": (self._rows, *plan.block[1:])} if self._rows else {}
        return plan._replace(**self._fields, **block)


def placed(array, shift=0):
    """A copy that starts `shift` bytes past an aligned address."""
    room = np.empty(array.nbytes + 32, np.uint8)
    copy = room[-room.ctypes.data % 16 + shift :][: array.nbytes].view(array.dtype)
    copy[...] = array.ravel()
    return copy.reshape(array.shape)


def product(i, j, k, a="i k", b="k j", dtype="float16", then="", out=None, **options):
    """`then` is a formula of `C[{0}]` and of a `Bias[j]`. An axis `h` is a batch of 3."""
    inputs, axes = {"A": a, "B": b}, "h, i, j" if "h" in a + b else "i, j"
    first, second = (dtype, dtype) if isinstance(dtype, str) else dtype
    sums = "int32" if "int" in first else "float32"
    a, b = (f"T.{sums}({name}[{own.replace(' ', ', ')}])" for name, own in inputs.items())
    lines, dtypes = f"C[{axes}] += {a} * {b}", {"A": first, "B": second, "C": sums}
    if then or out:
        dtypes["Y"] = out or sums
        lines += f"\nY[{axes}] = T.{dtypes['Y']}({(then or 'C[{0}]').format(axes)})"
        inputs |= {"Bias": "j"} if "Bias" in then else {}
    return Formulas(lines, inputs, {"h": 3, "i": i, "j": j, "k": k}, dtypes=dtypes, **options)


def launched_by(kernel, *arrays):
    """Calls a simulated kernel, and returns each `gpu.func` that ran."""
    real = DeviceKernel.launch
    with mock.patch.object(DeviceKernel, "launch", autospec=True, side_effect=real) as spy:
        kernel(*arrays)
    return [call.args[0]._function for call in spy.call_args_list]


def check(program, kernel, tolerance=2e-5, shifted=(), **given):
    """Compares with NumPy, with the `shifted` arrays off alignment. Returns the text that ran."""
    ran = []

    def run(*arrays):
        names = [*program.inputs, *program.outputs]
        copies = [placed(x, x.itemsize * (name in shifted)) for name, x in zip(names, arrays)]
        ran.extend(launched_by(kernel, *copies))
        arrays[-1][...] = copies[-1]

    program.check(run, tolerance, **given)
    return "\n".join(map(str, ran))
