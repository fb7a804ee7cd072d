"""The host code of a kernel for Hopper, on the mock driver, which does not run that kernel."""

import numpy as np
import pytest

import tirbridge as tb
from support.hopper_programs import CUDA, Forced, placed, product
from support.mock_cuda import fail_once, on_device, take_history, with_mock_driver
from tirbridge.auto.rules import apply_rules
from tirbridge.target.toolkit import find_ptxas

pytestmark = pytest.mark.skipif(not find_ptxas(), reason="it needs cuda.h")


@with_mock_driver
def test_maps_are_made_at_each_call_that_can_use_them():
    function = product(1, 16, 64, b="j k", symbolic="i").function()
    kernel = tb.compile(apply_rules(function, CUDA, Forced(128)), CUDA)

    def call(rows, shift=0):
        shapes = ((rows, 64), "f2"), ((16, 64), "f2"), ((rows, 16), "f4")
        kernel(*on_device(*(placed(np.zeros(*each), shift) for each in shapes)))
        return take_history("cuTensorMapEncodeTiled", "axis", "cuLaunchKernel")

    for rows, blocks in (130, 2), (5000, 4):
        *maps, launch = call(rows)
        assert sorted(tuple(x[1:] for x in maps[at : at + 3]) for at in (0, 3, 6)) == [
            ((2, 128), (64, 2, 64), (16, 128, 16)),
            ((2, 128), (64, 2, 64), (rows, 128, 128)),
            ((4, 64), (16, 4, 16), (rows, 64, 128)),
        ]
        # One block for each of its four multiprocessors, with a warpgroup of producers.
        assert launch[1:7] == (blocks, 1, 1, 32, 12, 1)
    (launch,) = call(130, shift=4)
    assert launch[1:7] == (2, 1, 1, 32, 8, 1)
    assert call(0) == []

    fail_once("cuTensorMapEncodeTiled")
    with pytest.raises(tb.DeviceError, match="cuTensorMapEncodeTiled"):
        call(130)
    assert take_history("cuLaunchKernel") == []
