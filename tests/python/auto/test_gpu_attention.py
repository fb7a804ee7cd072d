"""Attention on tensor cores, in the simulator and through ptxas. None of this runs on a GPU."""

import re

import numpy as np
import pytest
import torch
from torch.nn import functional

import tirbridge as tb
from support.assembling import assemble
from support.formulas import CAUSAL, LOWEST, NO_SCORE, attention
from tirbridge.analysis.thread_bindings import find_kernels
from tirbridge.auto.choices import Choices
from tirbridge.auto.rules import apply_rules

PROGRAMS = {
    "causal": {"score": CAUSAL, "i": 70, "j": 100, "k": 32, "symbolic": "i j"},
    "grouped": {"h": 4, "g": 2, "k": 40, "v": 24, "dtype": "bfloat16"},
    "one head": {"h": 1, "i": 5, "j": 130, "k": 7},
    "window": {"score": f"T.Select(T.And(j < i - 3, j > i - 40), {{}}, {LOWEST})", "j": 200},
    "soft cap and bias": {"score": "T.tanh({} / 2.0) * 2.0 + B[i, j]", "more": {"B": "i j"}},
    "lengths": {
        "score": f"T.if_then_else(j <= L[h], {{}}, {NO_SCORE})",
        "more": {"L": "h"},
        "dtypes": {"L": "uint8"},
        "j": 200,
    },
    "paged": {
        "cache": "h // {}, W[j]",
        "more": {"W": "j"},
        "dtypes": {"W": "int32"},
        "k": 20,
    },
    "any keys": {"symbolic": "j", "k": 24},
    "wide": {"h": 1, "k": 144},
}


def is_one_kernel(sch):
    return "online softmax" in sch.explain() and len(find_kernels(sch.func.operation)) == 1


@pytest.mark.sampled(3)
@pytest.mark.parametrize("name", PROGRAMS)
def test_attention_is_one_kernel(name):
    program = attention(**{"dtype": "float16"} | PROGRAMS[name])
    sch = tb.auto_schedule(program.function(), "gpusim")
    assert is_one_kernel(sch), sch.explain()
    kernel = tb.compile(sch, "gpusim")
    program.check(kernel, 2e-2 if name == "grouped" else 3e-3, L=[150, 3], W=np.arange(37)[::-1])
    for i, j in [(1, 1), (65, 64), (3, 0)] if program.symbolic else ():
        program.sizes |= {"j": j} | ({"i": i} if "i" in program.symbolic else {})
        program.check(kernel, 3e-3)


@pytest.mark.sampled(1)
@pytest.mark.parametrize("option", range(1, 8))
def test_each_plan_of_the_tuner_is_right(option):
    program = attention(CAUSAL, dtype="float16", h=1, i=150, j=150, k=16)
    choices = Choices(lambda name, texts: option if name.endswith("attention") else 0)
    sch = apply_rules(program.function(), tb.Target("gpusim"), choices)
    assert is_one_kernel(sch)
    program.check(tb.compile(sch, "gpusim"), 3e-3)


@pytest.mark.sampled(1)
@pytest.mark.parametrize("size", [64, 80, 128, 256])
def test_the_scores_stay_in_registers(size, tmp_path):
    program = attention(CAUSAL, symbolic="i j", dtype="float16", h=32, k=size)
    target = "cuda -arch=sm_90"
    kernel = tb.compile(tb.auto_schedule(program.function(), target), target)
    assert set(re.findall(r"(\d+) bytes (?:spill|stack)", assemble(kernel, tmp_path))) == {"0"}
    ptx = kernel.source("ptx")
    assert "shfl.sync" in ptx and "cp.async" in ptx and "ld.shared" not in ptx


class Attention(torch.nn.Module):
    def __init__(self, is_by_hand):
        super().__init__()
        self.is_by_hand = is_by_hand

    def forward(self, q, k, v):
        q, k, v = (each.transpose(1, 2) for each in (q, k, v))
        if not self.is_by_hand:
            return functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        is_seen = torch.ones(q.shape[2], k.shape[2], dtype=torch.bool).tril()
        return (q @ k.mT / 4).masked_fill(~is_seen, -torch.inf).softmax(-1) @ v


@pytest.mark.parametrize("is_by_hand", [False, True])
def test_a_torch_module_gets_it(is_by_hand, plans):
    module, inputs = Attention(is_by_hand), [torch.randn(1, 70, 2, 16).half() for _ in "qkv"]
    model = tb.compile(tb.Graph.from_torch(torch.export.export(module, tuple(inputs))), "gpusim")
    assert "warps with 16 queries" in plans[0], plans
    expected = module(*(each.double() for each in inputs))
    torch.testing.assert_close(model(*inputs).double(), expected, atol=5e-3, rtol=5e-3)
