"""Runs torch functions through their lowering to linalg alone, to compare them with eager."""

import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._pytree import tree_leaves

import tirbridge as tb
from tirbridge.bridges.torch.lowering import decompositions, lower


def trace(function, *examples, mode="fake"):
    def flat(arguments):
        return tree_leaves(function(*arguments))

    traced = make_fx(flat, decompositions(), tracing_mode=mode, _allow_non_fake_inputs=True)
    return traced(examples)


def lowered(function, *examples, mode="fake"):
    """A function that gives the results of the compiled linalg, and eager's."""
    kernel = tb.compile(tb.from_linalg(lower(trace(function, *examples, mode=mode))))

    def run(*arguments):
        expected = tree_leaves(function(*arguments))
        results = [torch.full(each.shape, 77, dtype=each.dtype) for each in expected]
        kernel(*arguments, *results)
        return results, expected

    return run
