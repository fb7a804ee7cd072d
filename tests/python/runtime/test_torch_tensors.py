"""What a torch tensor knows beyond its memory: lazy signs, autograd, and having no memory."""

import gc
import sys

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode

import tirbridge as tb
from tirbridge import script as T


@T.prim_func
def double(A: T.Buffer((4,), strides=("step",)), B: T.Buffer((4,))):
    for i in range(4):
        B[i] = A[i] * 2


@pytest.fixture(scope="module", params=["cpu", "gpusim", "interpreter"])
def run(request):
    is_compiled = request.param != "interpreter"
    return tb.compile(double, request.param) if is_compiled else tb.interpret(double)


def test_a_lazily_negated_view_is_refused(run):
    a, b = torch.complex(torch.zeros(4), torch.arange(4.0)).conj().imag, torch.zeros(4)
    with pytest.raises(ValueError, match=r"`A` must .* negated .*resolve_neg"):
        run(a, b)
    with pytest.raises(ValueError, match=r"`B` must .* negated"):
        run(torch.ones(4), torch._neg_view(b))
    assert not b.any()
    run(a.resolve_neg(), b)
    assert b.tolist() == [0, -2, -4, -6]


def test_a_conjugated_view_is_refused(run):
    with pytest.raises((TypeError, ValueError), match="`A` must"):
        run(torch.ones(4, dtype=torch.cfloat).conj(), torch.zeros(4))


@pytest.mark.parametrize("view", [lambda x: x[:4], lambda x: x.detach()[4:]])
def test_backward_notices_that_a_saved_tensor_was_written(run, view):
    w, x = torch.ones(8, requires_grad=True), torch.arange(8.0)
    loss = (w * x).sum()
    run(view(x), torch.zeros(4))
    loss.backward(retain_graph=True)
    assert w.grad.tolist() == list(range(8))
    run(torch.ones(4), view(x))
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_only_a_call_that_starts_counts_as_a_write():
    @T.prim_func
    def halting(A: T.Buffer((4,)), B: T.Buffer((4,))):
        B[0] = 1
        assert A[0] > 0, "negative"

    kernel, b = tb.compile(halting), torch.zeros(4)
    with pytest.raises(ValueError, match="shape"):
        kernel(torch.ones(5), b)
    assert b._version == 0
    with pytest.raises(RuntimeError, match="negative"):
        kernel(-torch.ones(4), b)
    assert b._version == 1


@pytest.mark.parametrize("derive", [lambda w: w, lambda w: w * 1, lambda w: w[:]])
def test_an_output_may_require_a_gradient_only_while_none_is_recorded(run, derive):
    b = derive(torch.nn.Parameter(torch.zeros(4)))
    with pytest.raises(ValueError, match=r"`B` must not require a gradient.*no_grad"):
        run(torch.ones(4), b)
    assert not b.any()
    with torch.no_grad():
        run(torch.ones(4), b)
    assert b.tolist() == [2] * 4 and b._version == 1


def test_inference_tensors(run):
    with torch.inference_mode():
        run(torch.ones(4), b := torch.zeros(4))
    assert b.tolist() == [2] * 4


def fake():
    with FakeTensorMode():
        return torch.ones(1 << 40)[-4:]


def freed():
    tensor = torch.ones(8)[4:]
    tensor.untyped_storage().resize_(0)
    return tensor


@pytest.mark.parametrize("make", [fake, freed, lambda: torch._efficientzerotensor(8)[4:]])
def test_a_slice_of_no_memory_is_refused(run, make):
    for arguments in (make(), torch.zeros(4)), (torch.ones(4), make()):
        with pytest.raises(ValueError, match="must have memory"):
            run(*arguments)


@pytest.mark.parametrize("kind", [torch.Tensor, type("Derived", (torch.Tensor,), {})])
@pytest.mark.parametrize(
    ("at", "part", "needed"),
    [(0, slice(4), 16), (1, slice(4), 16), (1, slice(3, 7), 28), (0, slice(1, 8, 2), 32)],
)
def test_a_tensor_must_lie_inside_its_storage(run, kind, at, part, needed):
    arguments = [torch.ones(4), torch.zeros(4)]
    arguments[at] = torch.ones(8)[part].as_subclass(kind)
    arguments[at].untyped_storage().resize_(needed)
    run(*arguments)
    assert arguments[1].tolist() == [2] * 4
    arguments[at].untyped_storage().resize_(needed - 1)
    with pytest.raises(ValueError, match=f"`{'AB'[at]}` must lie inside its storage.* {needed} "):
        run(*arguments)


def test_a_call_keeps_no_reference(run):
    a, b, short = torch.ones(4), torch.zeros(4), torch.zeros(3)
    counts = [sys.getrefcount(each) for each in (a, b, short)]
    run(a, b)
    with pytest.raises(ValueError, match="`B`"):
        run(a, short)
    gc.collect()
    assert [sys.getrefcount(each) for each in (a, b, short)] == counts


@pytest.mark.parametrize("transform", [torch.func.functionalize, torch.func.vmap])
def test_a_tensor_inside_a_transform_is_refused(run, transform):
    b = torch.zeros(4)
    with pytest.raises(ValueError, match="`A` must"):
        transform(lambda a: run(a.flatten()[4:8], b))(torch.ones(2, 8))
