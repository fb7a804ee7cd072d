"""torch.compile keeps eager's strides, views and mutation."""

import pytest
import torch
from torch import nn

from support.backend import assert_like_eager, check, compiled, count_calls

LAYOUTS = {
    "channels_last": lambda x: x.contiguous(memory_format=torch.channels_last),
    "sliced": lambda x: x[1:, :, ::2, 1:4],
    "transposed": lambda x: x.transpose(0, 2),
    "expanded": lambda x: x[:, :1].expand(-1, 5, -1, -1).transpose(2, 3),
    "overlapping": lambda x: x.as_strided((2, 3, 4, 5), (1, 2, 1, 3), 7),
}


@pytest.mark.sampled(3)
@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_goes_in_and_eager_strides_come_out(layout, dynamic):
    x = LAYOUTS[layout](torch.randn(3, 4, 5, 6))
    check(lambda x: (x * 2 + 1, (x - 1).contiguous()), x, dynamic=dynamic)


def test_a_permuted_or_expanded_input_is_passed_without_a_copy(monkeypatch):
    from tirbridge.runtime.model import Model

    passed, run = [], Model.run
    monkeypatch.setattr(Model, "run", lambda *args: passed.extend(args[1]) or run(*args))
    x, y = torch.randn(6, 4).t(), torch.randn(6).expand(4, 6)
    torch.testing.assert_close(compiled(lambda x, y: x + y)(x, y), x + y)
    assert [(each.data_ptr(), each.is_contiguous()) for each in passed] == [
        (x.data_ptr(), True),
        (y.data_ptr(), True),
    ]


def test_results_alias_each_other_and_the_inputs_as_in_eager():
    def function(x):
        y = x + 1
        return y, y[1:].t(), y, x[:, 1], x, x.clone(), x.clone(), (x * 2).view(-1), (x * 3)[:, 1]

    assert count_calls(check(function, torch.randn(3, 4))) == 1


def test_a_result_is_an_ordinary_tensor():
    result = compiled(lambda x: x + 1)(torch.ones(3, 4).t())
    assert result._base is None
    assert result.resize_(100)[:12].tolist() == [2] * 12


def test_as_strided_reads_the_storage_of_a_computed_tensor():
    def function(x):
        y = x * 2
        window = y[:, 1:].as_strided((2, 3), (2, 1))
        written = torch.as_strided_scatter(y, window, (2, 3), (1, 4), 5)
        return window + 1, written, y.as_strided((3,), (5,), 2)

    check(function, torch.randn(5, 4).t())


def test_as_strided_on_an_input_follows_its_offset_in_each_call():
    def function(x):
        return x.as_strided((3,), (2,), 1) + 1, x.as_strided((6,), (1,)) + 1

    fast, whole = compiled(function), torch.randn(20)
    for start in 0, 3, 9:
        x = whole[start : start + 4]
        assert_like_eager(function, fast, x, fallbacks=["aten.as_strided.default"])


def test_inputs_are_written_after_their_old_values_are_read():
    def function(x, y):
        before = x * y
        old = x.clone()
        x.copy_(y)
        y.copy_(old).mul_(2)
        return before, x

    assert count_calls(check(function, torch.randn(4, 3).t(), torch.randn(3, 8)[:, ::2])) == 1


@pytest.mark.long
def test_inputs_that_overlap_see_each_other_written():
    def function(a, b):
        a.add_(1)
        return b * 2

    fast, ours, theirs = compiled(function), torch.arange(8.0), torch.arange(8.0)
    torch.testing.assert_close(fast(ours[:5], ours[2:]), function(theirs[:5], theirs[2:]))
    torch.testing.assert_close(ours, theirs)


def write_slice(cache, new, at):
    cache[:, 2:4, 1] = new[..., 0] * 2
    cache[0, 7] = new[0, 0]


def write_positions(cache, new, at):
    cache[:, at] = new * 2


def copy_positions(cache, new, at):
    cache.index_copy_(1, at, new * 2)


@pytest.mark.sampled(3)
@pytest.mark.parametrize("write", [write_slice, write_positions, copy_positions])
def test_a_write_to_part_of_an_input_copies_only_that_part(write):
    inputs = torch.randn(2, 16, 3), torch.randn(2, 2, 3), torch.tensor([9, 4])
    report = check(write, *inputs)
    assert not any("2x16x3" in text.partition("->")[2].partition("\n")[0] for text in report.linalg)
    check(lambda cache, *rest: (write(cache, *rest), cache.exp())[1], *inputs)


def test_a_part_of_an_input_may_be_written_from_the_same_input():
    def function(x, y):
        x[1:] = x[:-1].clone()
        y[0] = x[3]
        x[3] = y[1]

    check(function, torch.randn(5, 2), torch.randn(2, 2))


@pytest.mark.long
def test_batch_norm_updates_its_statistics():
    ours, theirs, x = nn.BatchNorm2d(3), nn.BatchNorm2d(3), torch.randn(4, 3, 5, 5)
    fast = compiled(ours, freezing=True)
    for mode in True, False, True, False:
        ours.train(mode), theirs.train(mode)
        with torch.no_grad():
            torch.testing.assert_close(fast(x), theirs(x))
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())
