"""Each stage of the graph compiler saves what it should, and the results are still torch's."""

import pytest
import torch
from torch.nn import functional

import tirbridge as tb
from support.aten import lowered, trace
from tirbridge.bridges.torch.lowering import lower
from tirbridge.graph.lowering import lower_graph


def outline(function, *inputs, frozen=(), mode="fake"):
    """What the graph is divided into, once its results have been checked."""
    torch.testing.assert_close(
        *lowered(function, *inputs, mode=mode)(*inputs), rtol=1e-4, atol=1e-4
    )
    return lower_graph(lower(trace(function, *inputs, mode=mode)), frozen, tb.Target())


def labels(outlined):
    return [call.label for call in outlined.main.calls]


def test_equal_layers_share_their_kernels():
    def layers(x, *weights):
        for w in weights:
            x = functional.layer_norm(x + functional.gelu(x @ w), [264])
        return x

    outlined = outline(layers, torch.randn(2, 5, 264), *torch.randn(6, 264, 264) / 16)
    assert (len(outlined.main.calls), len(outlined.kernels)) == (12, 2)


def test_work_on_weights_is_done_once():
    def scaled(x, w, variance):
        return x @ (w * (variance.abs() + 1).rsqrt()).T

    outlined = outline(
        scaled, torch.randn(3, 20), torch.randn(7, 20), torch.randn(20), frozen=[1, 2]
    )
    assert len(outlined.main.calls) == 1
    assert "rsqrt" in " ".join(call.label for call in outlined.setup.calls)
    assert "rsqrt" not in labels(outlined)[0]


def test_an_elementwise_kernel_overwrites_what_nothing_else_reads():
    outlined = outline(lambda x: x.cumsum(1).exp().cumsum(0), torch.rand(4, 9, dtype=torch.float64))
    (call,) = (call for call in outlined.main.calls if "exp" in call.label)
    assert len(call.arguments) == 1


@pytest.mark.parametrize(
    ("mode", "queries", "keys"),
    [("fake", 5, 7), ("fake", 70, 131), pytest.param("symbolic", 37, 150, marks=pytest.mark.long)],
)
@pytest.mark.parametrize("is_spelled_out", [False, True])
def test_attention_is_one_kernel_with_a_mask_for_each_key(mode, queries, keys, is_spelled_out):
    def attend(q, k, v, is_kept):
        mask = torch.where(is_kept.expand(-1, -1, q.shape[2], -1), 0, -torch.inf)
        if is_spelled_out:
            return (q @ k.mT * 0.3 + mask).softmax(-1) @ v
        return functional.scaled_dot_product_attention(q, k, v, mask)

    q, (k, v) = torch.randn(2, 3, queries, 20), torch.randn(2, 2, 3, keys, 20)
    is_kept = torch.arange(keys) < torch.tensor([keys, 3]).view(2, 1, 1, 1)
    outlined = outline(attend, q, k, v, is_kept, mode=mode)
    text = outlined.kernels[outlined.main.calls[-1].kernel].text
    assert text.count('tir.block "contraction') == 2
    assert "attention: " in tb.auto_schedule(tb.parse(text)).explain()
    assert not any(buffer.shape[-2:] == (queries, keys) for buffer in outlined.main.buffers)


@pytest.mark.parametrize("margins", [(1, 1, 1, 1), (0, 1, 2, 0), (2, 2, 0, 0)])
def test_a_tensor_is_written_into_its_padding(margins):
    def block(x, w):
        y = functional.conv2d(x, w).relu()
        return functional.conv2d(functional.pad(y, margins, value=0.3), w), y.sum(2)

    outlined = outline(block, torch.randn(2, 16, 9, 8), torch.randn(16, 16, 3, 3) / 9)
    assert not any("scf.if" in kernel.text for kernel in outlined.kernels)


def test_a_tensor_of_symbolic_size_is_written_into_its_padding():
    def block(x):
        return functional.pad(x.exp(), (1, 1, 2, 0)).unfold(1, 2, 1).sum(-1)

    outlined = outline(block, torch.randn(5, 7), mode="symbolic")
    assert not any("scf.if" in kernel.text for kernel in outlined.kernels)


def test_a_padded_tensor_that_is_also_a_result_is_copied():
    def block(x):
        y = x.cumsum(0).exp()
        return functional.avg_pool1d(y, 3, 1, 1), y

    assert any("scf.if" in kernel.text for kernel in outline(block, torch.rand(3, 9)).kernels)
