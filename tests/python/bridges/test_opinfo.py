"""PyTorch's own samples of its ops give eager's results through the back end."""

import random

import pytest
import torch

from support.opinfo import Mode, Tally, all_ops, draw_cases
from support.seeds import each_seed

MODES = {
    "float32": Mode(),
    "symbolic": Mode(is_symbolic=True),
    "gradients": Mode(has_gradients=True),
    **{
        name: Mode(getattr(torch, name))
        for name in ("float16", "bfloat16", "float64", "int64", "uint8", "bool")
    },
}
SHARDS = 64


def check(cases, mode):
    tally = Tally().check(cases, mode)
    assert not tally.faults, "\n".join(tally.faults)
    return tally.counts


@pytest.mark.parametrize("mode", MODES)
@each_seed(1, 8)
def test_a_draw_of_ops(mode, seed):
    names = random.Random(f"{mode} {seed}").sample(
        sorted(all_ops()), 60 if mode == "float32" else 24
    )
    cases = [case for name in names for case in draw_cases(name, MODES[mode], 1, seed)]
    assert check(cases, MODES[mode])["compiled"] > 0


@pytest.mark.long
@pytest.mark.parametrize("shard", range(SHARDS))
def test_every_sample_in_float32(shard):
    names = sorted(all_ops())[shard::SHARDS]
    cases = [case for name in names for case in draw_cases(name, Mode())]
    assert check(cases, Mode())["compiled"] > 0
