"""The GPU kit's model in the simulator, and against the stand-in for the driver. No GPU runs it."""

import gc
import tempfile

import numpy as np
import pytest

import tirbridge as tb
from gpu_kit.model import make_graph, make_weights
from gpu_kit.runner.model import reference
from support.mock_cuda import (
    capturing,
    emulating_stages,
    fail_once,
    on_device,
    take_history,
    to_host,
    with_mock_driver,
)

WAITS = ("cuStreamSynchronize", "cuCtxSynchronize")
UPLOAD, LAUNCH = "cuMemcpyHtoDAsync_v2", "cuLaunchKernel"


def draw(count):
    random = np.random.default_rng(count)
    x = random.standard_normal((count, 32), "float32")
    return random.integers(20, size=count), x, np.array(0.5, "float32")


def check(y, ids, x, scale):
    weights = {name: each.astype("float64") for name, each in make_weights().items()}
    np.testing.assert_allclose(y, reference(ids, x, scale, **weights), atol=1e-3, strict=False)
    assert y.shape == x.shape


def test_a_graph_in_the_simulator():
    model = tb.compile(make_graph(), "gpusim")
    for count in 0, 5:
        check(model(*draw(count)), *draw(count))


@with_mock_driver
def test_a_graph_on_the_stand_in():
    with emulating_stages():
        compiled = tb.compile(make_graph(), "cuda")
    with tempfile.TemporaryDirectory() as folder:
        compiled.export(f"{folder}/model.so")
        loaded = tb.load(f"{folder}/model.so")
    check_results(compiled)
    check_results(loaded)
    check_streams(compiled)
    check_errors(compiled)
    del compiled, loaded
    gc.collect()


def check_results(model):
    """The weights go once to each GPU that has inputs."""
    take_history()
    for count, device in (7, 0), (0, 0), (1, 1), (70, 0), (7, 1):
        y = model(*on_device(*draw(count), device=device))
        assert y.__dlpack_device__() == (2, device)
        check(to_host(y), *draw(count))
    weights = len(model.program.weights)
    assert [call[-1] for call in take_history(UPLOAD)] == [0] * weights + [1] * weights
    ids, x, scale = draw(9)
    check(to_host(model(*on_device(ids, np.asfortranarray(x)), 0.5)), ids, x, scale)


def check_streams(model):
    import tvm_ffi

    inputs = on_device(*draw(7))
    take_history()
    with tvm_ffi.use_raw_stream(tvm_ffi.device("cuda", 0), 4096):
        y = model(*inputs)
    calls = take_history(LAUNCH, "cuMemAllocFromPoolAsync", "cuMemFreeAsync", *WAITS)
    launches = [LAUNCH] * len(model.program.calls)
    assert [name for name, *_ in calls] == ["cuMemAllocFromPoolAsync", *launches, "cuMemFreeAsync"]
    assert all(4096 in call for call in calls)
    check(to_host(y), *draw(7))
    with capturing(4096):
        y = model(*inputs)
    assert not take_history(*WAITS)


def check_errors(model):
    ids, x, scale = draw(7)
    with pytest.raises(ValueError, match="`ids` must be on a CUDA device"):
        model(ids, x, 0.5)
    with pytest.raises(ValueError, match="`x` must be on cuda:0"):
        model(*on_device(ids), *on_device(x, device=1), 0.5)
    fail_once(LAUNCH)
    with pytest.raises(tb.DeviceError, match="cuLaunchKernel failed"):
        model(*on_device(ids, x, scale))
    with pytest.raises(tb.BoundsError, match="the index is 20"):
        model(*on_device(np.full_like(ids, 20), x, scale))
        tb.synchronize()
    check(to_host(model(*on_device(ids, x, scale))), ids, x, scale)
