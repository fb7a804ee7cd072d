"""Runs torch functions through their lowering and the graph compiler, to compare with eager."""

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
    """A function that gives the compiled results and eager's.

    Unlike torch.compile, it leaves nothing to torch, and never traces again for other sizes.
    """
    model = tb.compile(tb.Graph.from_linalg(lower(trace(function, *examples, mode=mode))))
    return lambda *arguments: (
        model.run(arguments, torch.empty(0)),
        tree_leaves(function(*arguments)),
    )
