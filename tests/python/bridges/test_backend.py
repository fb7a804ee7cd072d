"""The back end of torch.compile: options, sizes, gradients, and the ops that it leaves to torch."""

import copy
import logging
from importlib.metadata import entry_points

import pytest
import torch
from torch import nn

import tirbridge as tb
from support.backend import assert_like_eager, check, compiled, count_calls


@torch.library.custom_op("tirbridge_test::noisy", mutates_args=())
def noisy(x: torch.Tensor) -> torch.Tensor:
    return x + torch.rand(x.shape)


noisy.register_fake(torch.empty_like)
NOISY = "tirbridge_test.noisy.default"


def test_torch_finds_the_back_end_by_name():
    assert entry_points(group="torch_dynamo_backends", name="tirbridge")
    assert "tirbridge" in torch.compiler.list_backends()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"mode": "max-autotune"}, "has no mode 'max-autotune'"),
        ({"options": {"freeze": True}}, "no option 'freeze'; it has 'freezing' and 'fast_math'"),
        ({"options": {"freezing": "no"}}, "'freezing' must be True or False, not 'no'"),
    ],
)
def test_a_setting_that_it_lacks_is_refused(settings, message):
    torch._dynamo.reset()
    with pytest.raises(RuntimeError, match=message):
        torch.compile(lambda x: x + 1, backend="tirbridge", **settings)(torch.ones(2))


@pytest.mark.long
def test_fast_math_reaches_the_kernels():
    x, y = torch.rand(4096) + 1, torch.rand(4096) + 1
    exact, fast = (compiled(lambda x, y: x * y - x, fast_math=on)(x, y) for on in (False, True))
    assert torch.equal(exact, x * y - x)
    assert not torch.equal(fast, exact)
    torch.testing.assert_close(fast, exact)


def test_an_op_that_it_lacks_runs_in_torch_and_is_named(caplog):
    def function(x):
        return noisy(x * 2).exp() + noisy(x + 1).sin() + x.cos()

    with caplog.at_level(logging.WARNING, "tirbridge"):
        report = check(function, torch.randn(5), fallbacks=[NOISY])
    line = f"{NOISY} (2 times) runs in torch: it has no lowering"
    assert caplog.messages == [line]
    assert str(report).startswith(f"inference graph: 2 native calls, and 2 ops in torch\n  {line}")
    assert str(tb.explain(function, torch.ones(2))) == "no graph of the tirbridge back end ran"


def test_random_ops_keep_their_order():
    def function(x):
        late = torch.bernoulli(x.sigmoid())
        return late + torch.rand(6), noisy(x), torch.randn(2)

    fallbacks = ["aten.rand.default", "aten.randn.default", NOISY]
    check(function, torch.randn(6), fallbacks=fallbacks)


def test_tensors_that_kernels_cannot_take_stay_in_torch():
    def function(x, z, elsewhere):
        return (z * 2).real + x.exp(), z.conj().imag + 1, elsewhere + 1

    x, z = torch.randn(4), torch.randn(4, dtype=torch.complex64)
    report = tb.explain(compiled(function), x, z, torch.ones(3, device="meta"))
    torch.testing.assert_close(report.result[:2], function(x, z, x)[:2])
    assert report.result[2].is_meta
    assert "it has a tensor on meta" in str(report)
    assert "aten.exp.default" not in report.fallbacks


def test_a_part_that_does_not_compile_runs_in_torch(monkeypatch):
    def refuse(*_):
        raise tb.CompileError("too hard\nat some place")

    monkeypatch.setattr("tirbridge.bridges.torch.native_call.compile_graph", refuse)
    report = check(lambda x: x.t().exp(), torch.randn(2, 3), fallbacks=["aten.exp.default"])
    assert "its part of the graph did not compile (too hard)" in str(report)


@pytest.mark.sampled(2)
@pytest.mark.parametrize(
    "function",
    [
        lambda x, at: x.gather(0, at[:, None]),
        lambda x, at: nn.functional.embedding(at, x),
        lambda x, at: x[at],
        lambda x, at: x.index_select(0, at),
    ],
)
def test_a_bad_index_raises_what_eager_raises(function):
    fast, x, bad = compiled(function), torch.randn(4, 3), torch.tensor([1, 4])
    with pytest.raises((IndexError, RuntimeError)) as expected:
        function(x, bad)
    with pytest.raises(expected.type):
        fast(x, bad)
    assert_like_eager(function, fast, x, torch.tensor([1, 3]))


def graphs_for(function, cases, **expectations):
    fast = compiled(function, dynamic=True)
    reports = [assert_like_eager(function, fast, *case, **expectations) for case in cases]
    return {graph for report in reports for graph in report.graphs}


def test_symbolic_sizes_compile_once():
    def function(x, y):
        joined = torch.cat([x, y], 1) * x.shape[0] ** -0.5
        return joined.t() + 1, joined.flatten()[1:] * 2, joined.shape[1], joined.numel() // 2

    sizes = (3, 4, 5), (7, 2, 9), (2, 30, 3)
    assert (
        len(graphs_for(function, [(torch.randn(b, m), torch.randn(b, n)) for b, m, n in sizes]))
        == 1
    )


def test_integers_and_floats_are_arguments_whatever_their_signs():
    cases = [(torch.randn(5), n, scale) for n, scale in [(3, 0.5), (-4, -1.25), (2**40, 3.0)]]
    assert len(graphs_for(lambda x, n, scale: (x * scale + n, n - 1), cases)) == 1


@pytest.mark.long
def test_a_negative_integer_may_decide_a_size():
    cases = [(torch.randn(9), n) for n in (-2, -5, -3, 4, 6)]
    assert len(graphs_for(lambda x, n: (x[:n] * 2, x[n] + 1), cases)) == 2


@pytest.mark.long
@pytest.mark.parametrize("factor", [2.0, 0.5, 1.7])
def test_a_symbolic_size_may_be_scaled_by_a_float(factor):
    def function(x):
        return torch.nn.functional.interpolate(x, scale_factor=factor).exp()[..., 1:] + 1

    fast = compiled(function, dynamic=True)
    for length in 10, 23:
        assert_like_eager(function, fast, torch.randn(2, 3, length))


def test_a_product_of_integers_truncates_its_scales():
    x = torch.arange(9).view(3, 3)
    check(lambda x: torch.addmm(x, x, x, beta=0.6, alpha=2.5), x)


def test_sizes_may_depend_on_data():
    def function(x):
        kept = x[x > 0]
        count = (x < -1).sum().item()
        return kept.exp() + 1, x * count, torch.ones(count) * x[0]

    cases = [
        (torch.tensor(each),) for each in ([1.0, -2, 3, -4], [-1.0, -1, -1, -1], [5.0, -3, 0, 0])
    ]
    settings = {"capture_scalar_outputs": True, "capture_dynamic_output_shape_ops": True}
    with torch._dynamo.config.patch(settings):
        fallbacks = ["aten._local_scalar_dense.default", "aten.index.Tensor"]
        assert len(graphs_for(function, cases, fallbacks=fallbacks)) == 1


@pytest.mark.sampled(2)
@pytest.mark.parametrize("dynamic", [False, True])
def test_gradients_are_right(dynamic):
    theirs = nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.Dropout(0.25))
    ours = copy.deepcopy(theirs)

    def step(model, x):
        torch.manual_seed(1)
        result = model(x).mul_(2)
        weights = [x, *model.parameters()]
        first = torch.autograd.grad(result.sum(), weights, retain_graph=True)
        return result, first, torch.autograd.grad(result.transpose(0, 1).square().mean(), weights)

    x = torch.randn(2, 3, 4, requires_grad=True)
    report = tb.explain(step, compiled(ours, dynamic), x)
    torch.testing.assert_close(report.result, step(theirs, x))
    assert [graph.kind for graph in report.graphs] == ["forward", "backward"]
    assert report.fallbacks == ["aten.native_dropout.default"]


@pytest.mark.long
@pytest.mark.parametrize("norm_first", [False, True])
def test_the_fast_path_of_an_encoder_layer_is_compiled(norm_first):
    activation = "gelu" if norm_first else "relu"
    layer = nn.TransformerEncoderLayer(8, 2, 16, 0, activation, 1e-5, True, norm_first).eval()
    x, padding = torch.randn(2, 5, 8), torch.arange(5) >= torch.tensor([[5], [3]])
    causal = torch.ones(5, 5, dtype=torch.bool).triu(1) if norm_first else None
    with torch.no_grad():
        assert count_calls(check(layer, x, causal, padding)) == 1


@pytest.mark.sampled(2)
@pytest.mark.parametrize("average", [True, False])
def test_the_fast_path_of_attention_is_compiled(average):
    layer = nn.MultiheadAttention(8, 2, batch_first=True).eval()
    nn.init.normal_(layer.in_proj_bias)
    with torch.inference_mode():
        check(lambda x: layer(x, x, x, average_attn_weights=average), torch.randn(2, 5, 8))


@pytest.mark.long
def test_autocast_is_followed():
    layer = nn.Linear(8, 4)
    with torch.autocast("cpu"), torch.no_grad():
        assert check(layer, torch.randn(3, 8)).result.dtype is torch.bfloat16


def test_a_call_has_as_many_threads_as_torch(monkeypatch):
    counts, run = [], tb.Model.run
    monkeypatch.setattr(tb.Model, "run", lambda *args: counts.append(args[3]) or run(*args))
    fast, ours, theirs = compiled(lambda x: x + 1), tb.get_num_threads(), torch.get_num_threads()
    try:
        for count in 1, 3:
            torch.set_num_threads(count)
            assert fast(torch.ones(2)).tolist() == [2, 2]
    finally:
        torch.set_num_threads(theirs)
    assert (counts, tb.get_num_threads()) == ([1, 3], ours)
