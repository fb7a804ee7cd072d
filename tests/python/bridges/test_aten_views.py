"""Views, copies and creation ops agree with eager torch, at static, symbolic and empty sizes."""

import pytest
import torch

import tirbridge as tb
from support.aten import lowered, trace
from tirbridge.bridges.torch.lowering import lower, why_unsupported

F = torch.nn.functional


def reshapes(x):
    n, m, _ = x.shape
    return (
        x.view(-1),
        x.view(n * m, 2, x.shape[2] // 2),
        x.reshape(m, n, x.shape[2]),
        x[None, :, None].squeeze(),
        x.permute(2, 0, -2).flatten(1),
        x[:, :, 0].t(),
        x[:, None].expand(2, n, 3, m, -1),
        x.repeat(2, 1, 3, 1),
        x.view(torch.uint8),
        x.view(torch.int64),
        x.view(torch.int32),
    )


def slices(x):
    m = x.shape[1]
    return (
        x[:, 1:],
        x[:, -2:],
        x[:, 1:-1],
        x[:, ::2, 1::3],
        x[:, -99:99],
        x[:, 99:],
        x[:, m // 2 :],
        x[:, m - 4 : m - 1],
        x[:, -1],
        x.select(1, m // 2),
        x.split([1, m - 1], 1),
        x[..., :4].chunk(2, -1),
        x[..., :3].unbind(-1),
        x.unfold(1, 2, 2),
        x.diagonal(1, 1, 2),
        x.diagonal(-2, 2, 1),
    )


def copies(x):
    y = x.clone()
    diagonal = x.diagonal(1, 1, 2)
    return (
        torch.cat([x, x.new_zeros(0), x[:, :1].double(), x], 1),
        torch.stack([x, -x], -1),
        x.flip(0, -1),
        x.roll((1, -7), (1, 2)),
        x.roll(3),
        x.tril(1),
        x.triu(-1),
        x.slice_scatter(-x[:, 1::2], 1, 1, None, 2),
        x.slice_scatter(-x[:, -2:], 1, -2),
        x.select_scatter(-x[:, 0], 1, -1),
        x.diagonal_scatter(-diagonal, 1, 1, 2),
        torch.ops.aten.copy(y, x[:, :1, :1].int()),
    )


def pads(x):
    return (
        F.pad(x, (1, 2, 0, 1), value=1.5),
        F.pad(x, (-1, 2, 1, -2)),
        F.pad(x, (0, -x.shape[2] % 4)),
        F.pad(x, (x.shape[1] - 4, 0)),
        *(F.pad(x, (2, 1), mode) for mode in ("reflect", "replicate")),
        *(F.pad(x[:, None], (-1, 2, 2, 1), mode) for mode in ("reflect", "replicate")),
    )


def creations(x):
    n, m, _ = x.shape
    return (
        torch.arange(m),
        torch.arange(m + 3, n, -2, dtype=torch.int8),
        torch.arange(5) * 0.5 + torch.arange(0.5, 1, 0.1),
        torch.eye(n, m),
        torch.full((n, 2), m, dtype=torch.float16),
        torch.ones_like(x, dtype=torch.bool),
        x.new_zeros(m + 1, 2 * n),
        torch.scalar_tensor(-0.0),
        torch.tensor([[1.5, -2], [3, 4e9]]) * m,
        torch.tensor([True, False, True]),
        torch.tensor(7, dtype=torch.uint8) + n,
        x * (m**-0.5) + m / 3 + max(n, 1) % 2 + torch.sym_min(m, 4),
    )


def check(run, *arguments):
    torch.testing.assert_close(*run(*arguments), rtol=1e-6, atol=1e-6)


FAMILIES = [reshapes, slices, copies, pads, creations]


@pytest.mark.parametrize("function", FAMILIES)
def test_static_sizes(function):
    x = torch.randn(3, 5, 6)
    check(lowered(function, x), x)


@pytest.mark.parametrize("function", FAMILIES)
def test_symbolic_sizes_are_not_specialized(function):
    run = lowered(function, torch.randn(3, 7, 6), mode="symbolic")
    for shape in [(3, 7, 6), (2, 5, 8), (4, 8, 10)]:
        check(run, torch.randn(shape))


@pytest.mark.sampled(2)
@pytest.mark.parametrize("function", FAMILIES)
def test_empty_tensors(function):
    x = torch.randn(0, 5, 6)
    check(lowered(function, x), x)


def test_strided_views_of_a_storage():
    def function(x):
        view = x.as_strided((3, 2), (1, 5), 2)
        return view, x.as_strided((4, 2), (0, 1), 0), x.as_strided_scatter(-view, (3, 2), (1, 5), 2)

    x = torch.randn(12)
    check(lowered(function, x), x)


def test_a_strided_view_of_a_matrix_is_left_to_torch():
    *_, node, _ = trace(lambda x: x.as_strided((2,), (3,), 0), torch.randn(3, 3)).graph.nodes
    assert why_unsupported(node) == "it depends on how its input is stored"


def test_a_symbolic_size_that_is_one_is_broadcast():
    run = lowered(lambda x, y: x[::4] + y, torch.randn(3), torch.randn(5), mode="symbolic")
    check(run, torch.randn(4), torch.randn(7))


def test_sizes_that_are_related_are_checked():
    examples = torch.randn(3), torch.randn(6)
    module = lower(trace(lambda x, y: torch.cat([x, x]) + y, *examples, mode="symbolic"))
    kernel, out = tb.compile(tb.from_linalg(module)), torch.empty(8)
    kernel(torch.ones(4), torch.ones(8), out)
    assert out.tolist() == [2] * 8
    with pytest.raises(ValueError, match="arguments_2"):
        kernel(torch.ones(4), torch.ones(9), out)


def test_the_message_of_an_assertion_stays_text():
    def function(x):
        torch._assert_async(x[0] > 0, 'not "positive" \\ {0}\né')
        return -x

    kernel = tb.compile(tb.from_linalg(lower(trace(function, torch.ones(2)))))
    kernel(torch.ones(2), torch.empty(2))
    with pytest.raises(RuntimeError) as caught:
        kernel(-torch.ones(2), torch.empty(2))
    assert 'not "positive" \\ {0}\né' in str(caught.value)
