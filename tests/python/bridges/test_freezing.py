"""A compiled model never computes with old weights."""

import gc
import weakref

import pytest
import torch
from torch import nn

import tirbridge as tb
from support.backend import compiled
from tirbridge.graph.driver import CompiledGraph


class Scaled(nn.Module):
    """Freezing folds `exp`, so that the model holds something other than the weight."""

    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(6))
        self.register_buffer("shift", torch.randn(6))

    def forward(self, x):
        return x * self.weight.exp() + self.shift.sin()


@pytest.fixture
def bound(monkeypatch):
    """Weak references to the models that have been given weights."""
    models, bind = [], CompiledGraph.bind

    def recording_bind(self, weights):
        model = bind(self, weights)
        models.extend([weakref.ref(model)] if weights else [])
        return model

    monkeypatch.setattr(CompiledGraph, "bind", recording_bind)
    return models


def assert_fresh(fast, model):
    x = torch.randn(6)
    with torch.no_grad():
        torch.testing.assert_close(fast(x), model(x))


def optimize(model, fused=False):
    model(torch.ones(6)).sum().backward()
    torch.optim.SGD(model.parameters(), 0.1, fused=fused).step()


def replace_data(model):
    # The second tensor may be given the address that the weight had at first.
    for _ in range(2):
        model.weight.data = model.weight.data + 0.5


CHANGES = [
    lambda model: model.load_state_dict(Scaled().state_dict()),
    lambda model: model.load_state_dict(Scaled().state_dict(), assign=True),
    lambda model: model.shift[2:].zero_(),
    lambda model: model.double().float().shift.add_(1),
    optimize,
    replace_data,
    # torch records none of these.
    lambda model: optimize(model, fused=True),
    lambda model: model.weight.data.mul_(2),
    lambda model: model.shift.numpy().fill(3),
]


@pytest.mark.parametrize("freezing", [False, True])
def test_every_change_to_a_weight_is_seen(freezing, bound):
    model = Scaled()
    fast = compiled(model, freezing=freezing)
    assert_fresh(fast, model)
    for change in CHANGES:
        change(model)
        assert_fresh(fast, model)
        assert_fresh(fast, model)
    assert len(bound) == freezing * (len(CHANGES) + 1)
    assert sum(each() is not None for each in bound) == freezing


def test_statistics_that_eager_updates_are_seen():
    model = nn.Sequential(nn.Linear(6, 6), nn.Unflatten(0, (1, 6)), nn.BatchNorm1d(6)).eval()
    fast = compiled(model, freezing=True)
    assert_fresh(fast, model)
    model[2].train()(torch.randn(9, 6) + 2)
    assert_fresh(fast, model.eval())


def test_each_instance_has_its_own_copies_which_die_with_it(bound):
    first, second = Scaled(), Scaled()
    fast = compiled(lambda model, x: model(x), freezing=True)
    for model in first, second, first, second:
        assert_fresh(lambda x: fast(model, x), model)
    with torch.no_grad():
        graphs = [tb.explain(fast, each, torch.ones(6)).graphs for each in (first, second)]
    assert graphs[0] == graphs[1]
    del model, second
    gc.collect()
    assert [each() is not None for each in bound] == [True, False]


def test_what_needs_a_gradient_is_not_frozen(bound):
    model, x = Scaled(), torch.randn(6)
    fast = compiled(model, freezing=True)
    for _ in range(2):
        report = tb.explain(fast, x)
        gradients = (torch.autograd.grad(y.sum(), model.weight) for y in (report.result, model(x)))
        torch.testing.assert_close(*gradients)
        model.weight.data.add_(1)
    assert [len(call.frozen) for call in report.graphs[0].calls] == [1]
    assert len(bound) == 1


def test_what_the_graph_writes_is_not_frozen(bound):
    model, x = Scaled(), torch.randn(6)
    fast = compiled(lambda x: (model(x), model.shift.add_(1))[0], freezing=True)
    with torch.no_grad():
        for _ in range(3):
            expected = model(x)
            torch.testing.assert_close(fast(x), expected)
    assert len(bound) == 1


def test_a_tensor_that_has_no_version_is_not_frozen(bound):
    ordinary = Scaled()
    fast = compiled(lambda model, x: model(x), freezing=True)
    with torch.inference_mode():
        for model in ordinary, Scaled():
            for _ in range(2):
                assert_fresh(lambda x: fast(model, x), model)
                model.load_state_dict(Scaled().state_dict())
    assert len(bound) == 2
