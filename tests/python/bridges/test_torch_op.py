"""A kernel is an op that torch can check, trace and differentiate."""

from functools import partial

import pytest
import torch
from torch.testing import assert_close

import tirbridge as tb
from tirbridge import script as T


@T.prim_func
def split(
    Sum: T.Buffer(("m",)),
    X: T.Buffer(("m", "n")),
    scale: T.float32,
    W: T.Buffer(("n",)),
    Y: T.Buffer(("m", "2 * n")),
):
    for i, j in T.grid(m, n):
        Sum[i] += X[i, j]
        Y[i, 2 * j] = scale * X[i, j] * W[j]


@T.prim_func
def count_up(first: T.int32, is_negated: T.bool, Y: T.Buffer(("n",), "int32")):
    for i in range(n):
        Y[i] = T.int32(-(first + i) if is_negated else first + i)


@pytest.fixture(scope="module")
def kernel():
    return tb.compile(split)


def expected(x, scale, w):
    return x.sum(1), torch.stack([scale * x * w, torch.zeros_like(x)], -1).flatten(1)


def test_results_are_allocated_and_start_as_zeros(kernel):
    op = tb.torch_op(kernel, "tests::split")
    for x in (
        torch.randn(5, 7),
        torch.randn(7, 5).T,
        torch.randn(1, 7).expand(3, 7),
        torch.ones(0, 7),
    ):
        w = torch.randn(7)
        assert_close(op(x, 0.3, w), expected(x, 0.3, w))
        assert_close(torch.ops.tests.split(W=w, X=x, scale=2), expected(x, 2, w))
    torch.library.opcheck(op, (torch.randn(5, 7), 0.3, w))


def test_a_mutated_argument_is_changed_in_place(kernel):
    op = tb.torch_op(kernel, "tests::split_", mutates_args=["Sum"])
    x, w, sums = torch.randn(5, 7), torch.randn(7), torch.randn(5, 2)
    before = sums.clone()
    assert_close(op(sums[:, 1], x, 0.3, w), expected(x, 0.3, w)[1])
    assert_close(sums, before + torch.stack([torch.zeros(5), x.sum(1)], 1))
    torch.library.opcheck(op, (torch.randn(5), x, 0.3, w))
    with pytest.raises(RuntimeError, match="has no gradient"):
        op(torch.randn(5, requires_grad=True) * 2, x, 0.3, w)


def test_a_size_that_no_input_gives_is_a_parameter():
    op = tb.torch_op(tb.compile(count_up), "count_up", zero_results=False)
    assert op is torch.ops.tirbridge.count_up.default
    assert op(3, True, 4).tolist() == [-3, -4, -5, -6]
    torch.library.opcheck(op, (3, False, 4))


@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.long)])
def test_symbolic_sizes_compile_once(kernel, backend):
    w = torch.randn(7)
    op = tb.torch_op(kernel.with_constants(W=w), "tests::bound", mutates_args=["Sum"])
    compiled = torch.compile(
        lambda sums, x: op(sums, x, 0.5) + 1, backend=backend, fullgraph=True, dynamic=True
    )
    for rows, stance in (3, "default"), (9, "fail_on_recompile"):
        x, sums = torch.randn(rows, 7), torch.zeros(rows)
        with torch.compiler.set_stance(stance):
            y = compiled(sums, x)
        assert_close((sums, y - 1), expected(x, 0.5, w))


@pytest.mark.parametrize("is_method", [True, False])
def test_a_gradient_is_an_error_until_one_is_registered(kernel, is_method):
    op = tb.torch_op(kernel, f"tests::gradient_{is_method}")
    x, w = torch.randn(5, 7, requires_grad=True), torch.randn(7)
    loss = op(x, 0.3, w)[1].sum() + x.sum()
    with pytest.raises(RuntimeError, match="has no gradient"):
        loss.backward()
    with pytest.raises(Exception, match="has no gradient"):
        torch.compile(lambda x: op(x, 0.3, w), backend="aot_eager")(x)

    def backward(ctx, of_sum, of_y):
        return of_sum[:, None] + 0.3 * ctx.saved_tensors[0] * of_y[:, ::2], None, None

    register = op.register_autograd if is_method else partial(torch.library.register_autograd, op)
    register(backward, setup_context=lambda ctx, inputs, output: ctx.save_for_backward(inputs[2]))
    seeds = torch.randn(5), torch.randn(5, 14)
    assert_close(*(torch.autograd.grad(f(x, 0.3, w), x, seeds) for f in (op, expected)))
    torch.library.opcheck(op, (x, 0.3, w))


@pytest.mark.parametrize("device", ["cpu", "meta"])
@pytest.mark.parametrize(
    ("x", "w", "message"),
    [
        (torch.ones(7), torch.ones(7), "`X` must have rank 2"),
        (torch.ones(5, 7).double(), torch.ones(7), "`X` must have dtype float32"),
        (torch.ones(5, 7), torch.ones(6), "`W`"),
    ],
)
def test_wrong_arguments_are_refused(kernel, device, x, w, message):
    with pytest.raises((TypeError, ValueError, RuntimeError), match=message):
        tb.torch_op(kernel, "tests::split")(x.to(device), 1.0, w.to(device))


def test_wrong_registrations_are_refused(kernel):
    tb.torch_op(kernel, "tests::split")
    for name, options, message in [
        ("tests::split", {"mutates_args": ["Y"]}, "another op is named"),
        ("aten::add", {}, "another op is named"),
        ("tests::a(Tensor b)", {}, "needs a name such as"),
        ("tests::other", {"mutates_args": ["X"]}, "does not write 'X'"),
    ]:
        with pytest.raises(ValueError, match=message):
            tb.torch_op(kernel, name, **options)
    with pytest.raises(TypeError, match="needs a compiled kernel"):
        tb.torch_op(split, "tests::other")
