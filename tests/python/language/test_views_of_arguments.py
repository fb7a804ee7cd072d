"""Arrays as people pass them: backwards, and as both input and output."""

import numpy as np
import pytest
import torch

import tirbridge as tb
from gpu_kit.cases import single
from support.running import assert_same, noise, script


def runners(function):
    scheduled = (tb.compile(tb.auto_schedule(function, each), each) for each in ("cpu", "gpusim"))
    return tb.interpret(function), tb.compile(function), *scheduled


STRIDED = ", ".join(f'{n}: T.Buffer(("m", "n"), strides=("{n}0", "{n}1"))' for n in "XY")
SCALE = """
    for i, j in T.grid(m, n):
        with T.block("Y"):
            vi, vj = T.axis.remap("SS", [i, j])
            Y[vi, vj] = X[vi, vj] * 2 + vj
    """


def test_negative_strides():
    every = runners(script(STRIDED, SCALE))
    for steps in (-1, 1), (1, -1), (-2, -3):
        view = tuple(slice(None, None, step) for step in steps)
        for runner in every:
            x, whole = noise(10, 75)[view], noise(10, 75, seed=1)
            expected = whole.copy()
            expected[view][::-1] = x * 2 + np.arange(x.shape[1])
            runner(x, whole[view][::-1])
            assert_same(whole, expected, rtol=1e-6)


def test_a_reversed_view_of_the_output_still_overlaps():
    for runner in runners(script(STRIDED, SCALE)):
        with pytest.raises(ValueError, match="overlap"):
            runner((x := noise(4, 9))[::-1], x)


@pytest.mark.parametrize("wrap", [np.asarray, torch.from_numpy])
def test_an_elementwise_kernel_runs_in_place(wrap):
    buffers = dict.fromkeys("ABY", (33, 130))
    function = single("Y[i, j] = A[i, j] * B[i, j] + A[i, j]", buffers, {"i": 33, "j": 130})
    for runner in runners(function):
        x = noise(33, 130)
        runner(*[wrap(y := x.copy())] * 3)
        assert_same(y, x * x + x, rtol=1e-5)


@pytest.mark.parametrize("value", ["X[j, i]", "X[i, (j + 1) % 40]", "X[i, j] - X[0, 0]"])
def test_a_kernel_that_would_read_its_own_output_refuses(value):
    function = single(f"Y[i, j] = {value}", dict.fromkeys("XY", (40, 40)), {"i": 40, "j": 40})
    for runner in runners(function)[:2]:
        with pytest.raises(ValueError, match="overlap"):
            runner(x := noise(40, 40), x)


def test_a_shifted_view_is_not_the_same_array():
    function = single("Y[i] = X[i] + 1", dict.fromkeys("XY", (40,)), {"i": 40})
    for runner in runners(function):
        with pytest.raises(ValueError, match="overlap"):
            runner((x := noise(41))[:-1], x[1:])
