"""Concurrent loops that are independent only for some sizes and scalars."""

import itertools

import numpy as np
import pytest

import tirbridge as tb
from support.gpu_programs import bound
from support.mock_cuda import compile_and_emulate, on_device, with_mock_driver
from support.running import script

PARAMETERS = 'Y: T.Buffer(("size",)), n: T.int64, s: T.int64, r: T.int32'
# The body, with `{}` for the loop, and scalars `(n, s, r)` that keep its iterations apart.
CASES = {
    "rows": ("for b in {}(4):\n for t in range(n): Y[200 + b * s + t] = @", (5, 5, 0)),
    "columns": ("for t in {}(n):\n for b in range(4): Y[200 + b * r + t] = @", (5, 0, 7)),
    "backwards": ("for t in {}(n): Y[200 + t * s] = @", (8, -2, 0)),
    "two strides": (
        "for b in {}(n):\n for h in range(3):\n  for t in range(2): Y[200 + b * s + h * r + t] = @",
        (4, 2, 8),
    ),
    "fused": ("for t in {}(3 * n): Y[200 + t // n * s + t % n] = @", (4, 6, 0)),
    "shift": ("for t in {}(n): Y[200 + t + s] = Y[200 + t] * 0.7 + 1", (8, -8, 0)),
    "narrow": ("for b in {}(4):\n for t in range(3): Y[200 + T.int32(b) * r + t] = @", (1, 0, 3)),
}
SCALARS = list(itertools.product([0, 1, 2, 5], [-9, -2, -1, 0, 1, 2, 4, 5, 6, 9], [-3, 0, 1, 2, 7]))


def define(name, loop):
    body = CASES[name][0].format(loop)
    target = body.split(": ")[-1].split(" = ")[0]
    return script(PARAMETERS, bound(body.replace("@", f"{target} * 0.7 + T.float32(t)")))


def start():
    return np.random.default_rng(0).standard_normal(400, "float32")


def run(runner, scalars):
    y = start()
    runner(y, *scalars)
    return y


@pytest.mark.sampled(3)
@pytest.mark.parametrize("kind", ["T.parallel", "T.vectorized"])
@pytest.mark.parametrize("name", CASES)
def test_a_cpu_keeps_a_serial_version(name, kind):
    kernel, serial = tb.compile(define(name, kind)), tb.compile(define(name, "range"))
    assert kernel.source("llvm") != serial.source("llvm")
    for scalars in [CASES[name][1], *SCALARS]:
        np.testing.assert_array_equal(run(kernel, scalars), run(serial, scalars), str(scalars))


@pytest.mark.parametrize("name", CASES)
@with_mock_driver
def test_a_gpu_refuses_the_calls_that_could_race(name):
    function = define(name, "BX")
    kernel, simulated = compile_and_emulate(function), tb.compile(function, "gpusim")
    taken = []
    for scalars in [CASES[name][1], *SCALARS[::3]]:
        (y,) = on_device(start())
        try:
            kernel(y, *scalars)
        except RuntimeError as error:
            assert "cannot run on blockIdx.x with these sizes and scalars" in str(error)
            np.testing.assert_array_equal(y.array, start())
            continue
        taken.append(scalars)
        # The simulator raises if the blocks race.
        np.testing.assert_array_equal(y.array, run(simulated, scalars))
    assert taken[0] == CASES[name][1] and len(taken) <= len(SCALARS[::3])


@pytest.mark.parametrize("store", ["Y[t + 8] = Y[t]", "if s > 0: Y[0] = t"])
def test_a_condition_that_leaves_little_to_do_is_not_enough(store):
    with pytest.raises(tb.CompileError, match=r"as when .*n=\d"):
        tb.compile(script(PARAMETERS, bound(f"for t in BX(n):\n {store}")), "cuda")


@pytest.mark.parametrize("scalars", [(9, 2**32, 2**32), (2, 2**62, 4), (9, 3, 5)])
def test_strides_that_wrap_are_not_taken_to_be_apart(scalars):
    parameters = 'Y: T.Buffer((400,), "float32"), n: T.int64, s: T.int64, r: T.int64'
    body = "for b in {}(n): Y[b * s * r] = Y[b * s * r] * 0.7 + T.float32(b)"
    kernel, serial = (
        tb.compile(script(parameters, body.format(kind))) for kind in ("T.vectorized", "range")
    )
    np.testing.assert_array_equal(run(kernel, scalars), run(serial, scalars))
