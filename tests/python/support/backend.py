"""Running a function through torch.compile, and comparing all that can be seen with eager."""

import copy

import torch
from torch.utils._pytree import tree_leaves

import tirbridge as tb


def compiled(function, dynamic=None, **options):
    torch._dynamo.reset()
    return torch.compile(function, backend="tirbridge", dynamic=dynamic, options=options)


def _memory(tensors):
    """For each tensor, the first that shares its storage."""
    addresses = [tensor.untyped_storage().data_ptr() for tensor in tensors]
    return [addresses.index(address) for address in addresses]


def assert_like_eager(function, fast, *inputs, fallbacks=(), **tolerances):
    """Results, their strides and aliases, and the inputs afterwards. Gives the explanation."""
    ours, theirs = copy.deepcopy(inputs), copy.deepcopy(inputs)
    torch.manual_seed(0)
    expected = function(*theirs)
    torch.manual_seed(0)
    report = tb.explain(fast, *ours)
    assert report.graphs
    assert sorted(set(report.fallbacks)) == sorted(fallbacks), report
    got, wanted = tree_leaves([report.result, ours]), tree_leaves([expected, theirs])
    torch.testing.assert_close(got, wanted, **tolerances)
    got, wanted = ([x for x in each if torch.is_tensor(x) and x.numel()] for each in (got, wanted))
    assert [_strides(x) for x in got] == [_strides(x) for x in wanted]
    assert _memory(got) == _memory(wanted)
    return report


def _strides(tensor):
    return [stride for size, stride in zip(tensor.shape, tensor.stride()) if size > 1]


def check(function, *inputs, dynamic=None, **expectations):
    return assert_like_eager(function, compiled(function, dynamic), *inputs, **expectations)


def count_calls(report):
    return sum(len(graph.calls) for graph in report.graphs)
