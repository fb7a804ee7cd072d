"""Pretrained models, with their real weights, give eager's results and leave nothing to torch."""

import numpy as np
import pytest
import torch

import tirbridge as tb
from support.pretrained import MODELS


@pytest.fixture(autouse=True)
def _without_gradients_or_old_graphs():
    torch.compiler.reset()
    with torch.no_grad():
        yield


def assert_close(result, wanted):
    torch.testing.assert_close(result, wanted, rtol=0, atol=2e-4 * float(wanted.abs().max()))


def assert_native_and_right(compiled, model, inputs):
    report = tb.explain(compiled, *inputs)
    assert report.graphs and report.fallbacks == []
    assert_close(report.result, model(*inputs))


@pytest.mark.parametrize(
    ("name", "freezing"),
    [
        pytest.param(name, freezing, marks=[pytest.mark.long] * (name != "minilm" or not freezing))
        for name in MODELS
        for freezing in (True, False)
    ],
)
def test_a_model_is_compiled_whole(name, freezing):
    model = MODELS[name].load()
    compiled = torch.compile(model, backend="tirbridge", options={"freezing": freezing})
    assert_native_and_right(compiled, model, MODELS[name].inputs(batch=2))


@pytest.mark.long
@pytest.mark.parametrize(
    ("name", "sizes"),
    [("minilm", (13, 70)), ("distilgpt2", (13, 70)), ("resnet18", (96, 96)), ("vit", (224, 224))],
)
def test_a_model_is_compiled_once_for_every_size(name, sizes):
    model = MODELS[name].load()
    compiled = torch.compile(model, backend="tirbridge", options={"freezing": True}, dynamic=True)
    assert_native_and_right(compiled, model, MODELS[name].inputs(2, sizes[0]))
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_native_and_right(compiled, model, MODELS[name].inputs(5, sizes[1]))


@pytest.mark.long
@pytest.mark.parametrize("name", MODELS)
def test_an_exported_model_runs_on_numpy_arrays(name, tmp_path):
    model, inputs = MODELS[name].load(), MODELS[name].inputs()
    tb.compile(tb.Graph.from_torch(torch.export.export(model, inputs))).export(tmp_path / "m.so")
    result = tb.load(tmp_path / "m.so")(*(each.numpy() for each in inputs))
    assert isinstance(result, np.ndarray)
    assert_close(torch.from_numpy(result), model(*inputs))
