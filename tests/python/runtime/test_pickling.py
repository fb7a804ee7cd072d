"""A kernel of any kind travels to another process."""

import multiprocessing
import pickle
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest

import tirbridge as tb
from tirbridge import script as T


@T.prim_func
def scale(A: T.Buffer((64,)), by: T.float32, B: T.Buffer((64,))):
    S = T.alloc_buffer((64,))
    for i in range(64):
        with T.block("S"):
            vi = T.axis.spatial(64, i)
            S[vi] = A[vi] * by
    for i in range(64):
        with T.block("B"):
            vi = T.axis.spatial(64, i)
            B[vi] = S[63 - vi]


X = np.random.default_rng(0).standard_normal(64, "float32")
EXPECTED = (X * np.float32(0.3))[::-1]


def run(kernel):
    kernel(X, 0.3, y := np.zeros_like(X))
    return y


def test_kernels_run_in_a_new_process(tmp_path):
    devices = [tb.VirtualDevice("a", target="cpu"), tb.VirtualDevice("b", target="gpusim")]
    sch = tb.Schedule(scale)
    sch.place("B", "b")
    kernels = [
        tb.compile(scale),
        tb.compile(scale, devices=devices[:1]),
        tb.compile(sch, devices=devices),
        tb.compile(tb.auto_schedule(scale, "gpusim"), "gpusim"),
        tb.compile(tb.Module({"first": scale, "second": scale}))["second"],
    ]
    for kernel in kernels[:2]:
        kernel.export(path := tmp_path / "scale.so")
        kernels.append(tb.load(path))
    path.unlink()
    kernels.append(kernels[1].with_devices({"a": tb.Device("cpu")}))
    here = list(map(run, kernels))
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        for result in [*here, *pool.map(run, kernels)]:
            np.testing.assert_array_equal(result, EXPECTED)


@pytest.mark.parametrize(("target", "form"), [("cpu", "asm"), ("cuda -arch=sm_90", "ptx")])
def test_a_copy_keeps_its_target_layouts_and_source(target, form):
    sch = tb.auto_schedule(scale, target)
    sch.transform_layout("B", "A", lambda i: (i % 4, i // 4))
    copy = pickle.loads(pickle.dumps(kernel := tb.compile(sch, target)))
    assert (copy.target, copy.source(form)) == (kernel.target, kernel.source(form))
    np.testing.assert_array_equal(copy.layouts["A"].map_array(X), X.reshape(16, 4).T)


def test_a_pickle_of_another_version_is_refused():
    data = pickle.dumps(tb.compile(scale))
    version = tb.__version__.encode()
    with pytest.raises(tb.Error, match="compile it again, or export it"):
        pickle.loads(data.replace(version, b"9" * len(version), 1))
