"""TVM's installed LLM kernels, by `from_tvm` and with only their imports changed."""

import importlib
import inspect
import pkgutil
import re
import warnings

import numpy as np
import pytest
import tvm
from tvm import te, topi
from tvm.relax.frontend import nn

import tirbridge as tb
from support.assembling import assemble
from support.running import assert_round_trips, noise
from support.tvm_kernels.cases import (
    CASES,
    READ_BY_TVM,
    ROPE,
    WITH_STRAY_READS,
    build_with_tvm,
    check_results,
    without_stray_reads,
)
from support.tvm_kernels.sources import CUDA, GENERIC, LLM, port

# These take steps that lose iterations on the way.
SCHEDULED = [case for case in CASES if case.is_for_gpu and re.search("prefill|tree", case.builder)]


def ported(case, route):
    return port(route, case.module, case.builder, *case.arguments)


def check(case, route, folder):
    function = ported(case, route)
    assert_round_trips(function)
    function = without_stray_reads(case, function)
    named, results = case.call(1)
    with warnings.catch_warnings(action="ignore"):
        kernel = tb.compile(function, "gpusim" if case.is_for_gpu else "cpu")
        if case.is_for_gpu:
            assemble(tb.compile(function, "cuda"), folder)
    kernel(*(named[each.name] for each in function.params))
    check_results(named, results)


@pytest.mark.sampled(4)
@pytest.mark.parametrize("case", READ_BY_TVM, ids=lambda case: case.name)
def test_from_tvm(case, tmp_path):
    check(case, "from_tvm", tmp_path)


@pytest.mark.sampled(5)
@pytest.mark.parametrize(
    "case", [each for each in CASES if each not in SCHEDULED], ids=lambda case: case.name
)
def test_with_our_imports(case, tmp_path):
    check(case, "imports", tmp_path)


@pytest.mark.sampled(8)
@pytest.mark.parametrize("case", SCHEDULED, ids=lambda case: case.name)
def test_a_step_that_would_change_the_result_is_refused(case):
    with pytest.raises(tb.ScheduleError, match="iterations would be lost: `S_local` is not shared"):
        ported(case, "imports")


@pytest.mark.parametrize("builder", WITH_STRAY_READS)
def test_a_stray_read_in_tvms_kernel_is_caught(builder):
    case = next(each for each in CASES if each.builder == builder)
    function, (named, _) = ported(case, "from_tvm"), case.call(1)
    with pytest.raises(tb.BoundsError, match=r"`scale_O`.* the index is 1 and the extent is 1"):
        tb.compile(function)(*(named[each.name] for each in function.params))


def test_the_cases_cover_every_builder():
    found = set()
    for package in map(importlib.import_module, (LLM, GENERIC)):
        for entry in pkgutil.iter_modules(package.__path__, package.__name__ + "."):
            for name, each in vars(importlib.import_module(entry.name)).items():
                is_own = inspect.isfunction(each) and each.__module__ == entry.name
                if is_own and "@T.prim_func" in inspect.getsource(each):
                    found.add(name)
    assert found == {case.builder for case in CASES} | {"llama_rope"}


def assert_agrees_with_tvm(function, *arrays, rtol=0.0):
    theirs = [tvm.runtime.tensor(each) if isinstance(each, np.ndarray) else each for each in arrays]
    build_with_tvm(function)(*theirs)
    tb.compile(tb.from_tvm(function))(*arrays)
    for got, expected in zip(arrays, theirs):
        if isinstance(got, np.ndarray):
            np.testing.assert_allclose(got, expected.numpy(), rtol=rtol, atol=rtol)


def test_the_rope_that_builds_a_relax_call(monkeypatch):
    monkeypatch.setattr(nn.op, "tensor_ir_op", lambda function, *_, **__: function)
    qkv, length = nn.Tensor.placeholder((2, 5, 8, 16), "float32"), tvm.tirx.Var("length", "int64")
    builder = importlib.import_module(ROPE).llama_rope
    function = builder(qkv, length, 1e4, 1.0, 4, 2, {"rope_type": "gptj"})
    outputs = (noise(2, 5, heads, 16) for heads in (4, 2, 2))
    assert_agrees_with_tvm(function, noise(2, 5, 8, 16), *outputs, 12, rtol=1e-5)


def from_topi(make, *arrays):
    """The function, and its arguments with the outputs last."""
    inputs = [te.placeholder(each.shape, each.dtype.name) for each in arrays]
    made = make(*inputs)
    outputs = [made] if isinstance(made, te.Tensor) else list(made)
    blanks = [np.zeros([int(size) for size in each.shape], str(each.dtype)) for each in outputs]
    return te.create_prim_func(inputs + outputs), [*arrays, *blanks]


@pytest.mark.sampled(2)
@pytest.mark.parametrize(("shape", "axis"), [((3, 300), -1), ((37, 2, 3), 0), ((1100,), 0)])
@pytest.mark.parametrize("target", ["cpu", "gpusim", "cuda"])
def test_topis_sorts(target, shape, axis, tmp_path):
    home, x = topi if target == "cpu" else topi.gpu, noise(*shape).round(1)
    falling = np.argsort(-x, axis, stable=True).take(range(5), axis)
    for make, *expected in [
        (lambda a: home.sort(a, axis), np.sort(x, axis)),
        (lambda a: home.argsort(a, axis=axis, dtype="int32"), np.argsort(x, axis, stable=True)),
        (lambda a: home.topk(a, 5, axis), np.take_along_axis(x, falling, axis), falling),
    ]:
        with CUDA:
            function, arrays = from_topi(make, x)
        kernel = tb.compile(tb.from_tvm(function), target)
        if target == "cuda":
            assemble(kernel, tmp_path)
            continue
        kernel(*arrays)
        np.testing.assert_equal(arrays[1:], expected)


def boxes(count):
    corners = abs(noise(2, count, 2)) * 4
    return np.concatenate([corners, corners + 3 + abs(noise(2, count, 2, seed=1))], -1)


@pytest.mark.parametrize(
    "options",
    [{}, {"return_indices": False, "top_k": 20}, {"force_suppress": True, "max_output_size": 5}],
)
def test_non_maximum_suppression(options):
    labels, scores = np.float32(noise(2, 50, 1) > 0), abs(noise(2, 50, 1, seed=2))
    data, order = (
        np.concatenate([labels, scores, boxes(50)], -1),
        np.tile(np.int32(range(50)), (2, 1)),
    )
    function, arrays = from_topi(
        lambda *given: topi.vision.non_max_suppression(*given, **options),
        data,
        np.int32([50, 31]),
        order,
    )
    assert_agrees_with_tvm(function, *arrays)
    assert (arrays[3] == -1).any()
    assert (arrays[3] > 0).any()


def test_non_maximum_suppression_for_all_classes():
    function, arrays = from_topi(
        lambda *given: topi.vision.all_class_non_max_suppression(*given, 6, 0.4, 0.2),
        boxes(30),
        abs(noise(2, 3, 30)),
    )
    theirs = list(map(tvm.runtime.tensor, arrays))
    build_with_tvm(function)(*theirs)
    # One of its parallel loops scatters by offsets that an earlier stage computed.
    with pytest.warns(UserWarning, match="runs in order"):
        tb.compile(tb.from_tvm(function))(*arrays)
    (count,) = theirs[-1].numpy()
    assert arrays[-1] == count > 6
    np.testing.assert_array_equal(arrays[2][:count], theirs[2].numpy()[:count])
