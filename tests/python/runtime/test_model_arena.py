"""The arena: buffers share memory only when they may, and calls reuse it."""

import random
import re
import resource
from functools import cache
from itertools import combinations

import numpy as np
import pytest

import tirbridge as tb
from nests import function, stage
from support.model_programs import load_functions, sample_inputs, sample_model
from support.seeds import each_seed
from tirbridge.runtime.arena import list_lifetimes, place_buffers
from tirbridge.runtime.arrays import evaluate
from tirbridge.runtime.loader import shared_runtime
from tirbridge.runtime.programs import KernelCall, ModelBuffer, ModelProgram, ShapedBuffer
from tirbridge.runtime.sizes import spell_size

SIZES = [
    *("n", "m", 7, 300, ["mul", "n", "n"], ["mul", "n", "m"], ["add", ["mul", 3, "n"], 1]),
    ["add", ["div", ["add", "n", -30], 4], 9],
    ["add", ["mod", ["mul", -1, "m"], 5], 1],
    ["min", "n", ["max", "m", 4]],
]


@cache
def mixing_code():
    mix = stage("Y[i] = A[i % a] * 0.5 - B[(i + 1) % b]", {"i": "c"})
    return load_functions([function({"A": ("a",), "B": ("b",), "Y": ("c",)}, {}, mix)])


def chain(sizes, sources):
    """Each buffer after the inputs of sizes `n` and `m` mixes two earlier ones."""
    buffers = [
        ModelBuffer(f"b{at}", "float32", (size,)) for at, size in enumerate(["n", "m", *sizes])
    ]
    views = [ShapedBuffer(at, each.shape) for at, each in enumerate(buffers)]
    calls = [
        KernelCall(0, (views[a], views[b], y), (y.buffer,), "")
        for (a, b), y in zip(sources, views[2:])
    ]
    return ModelProgram(tuple(buffers), (0, 1), (), (views[-1],), tuple(calls))


@each_seed(6, 300)
def test_random_programs(seed):
    draw = random.Random(seed)
    sources = [(at - 1, max(0, at - draw.choice([1, 2, 3, 9, 40]))) for at in range(2, 50)]
    program = chain([*draw.choices(SIZES, k=47), 300], sources)
    model, lifetimes = tb.Model(program, mixing_code(), []), list_lifetimes(program)
    for n, m in [(1, 1), (200, 3), (3, 5000), (40, 40)]:
        sizes = {"n": n, "m": m}
        values = [np.random.default_rng(n).random(size, "float32") for size in (n, m)]
        result = model(*values)
        for (a, b), buffer in zip(sources, program.buffers[2:]):
            at = np.arange(eval(spell_size(buffer.shape[0]), dict(sizes)))
            values.append(values[a].take(at, mode="wrap") / 2 - values[b].take(at + 1, mode="wrap"))
        np.testing.assert_array_equal(result, values[-1])

        total, spans = place_buffers(program, sizes, shared_runtime())
        assert all(span.start % 64 == 0 and span.stop <= total for span in spans.values())
        for a, b in combinations(spans, 2):
            if lifetimes[b][0] <= lifetimes[a][1]:
                assert spans[a].stop <= spans[b].start or spans[b].stop <= spans[a].start
        needs = {at: -(-evaluate(program.buffers[at].shape[0], sizes) // 16) * 64 for at in spans}
        live = ([needs[at] for at, (a, b) in lifetimes.items() if a <= t <= b] for t in range(48))
        assert total <= 1.5 * max(map(sum, live))


def test_later_calls_touch_no_new_pages():
    """The arena is larger than any block that the C library would keep."""
    model = tb.Model(chain([["mul", "n", "m"], 7], [(0, 1), (2, 2)]), mixing_code(), [])
    x = np.ones(3000, "float32")
    model(x, x)
    before = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
    for size in 3000, 2000, 3000:
        assert model(x[:size], x)[0] == 0.25
    assert resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - before < 16


@pytest.mark.parametrize("power", [3, 4, 5])
def test_an_impossible_arena_is_a_memory_error(power):
    size = "n"
    for _ in range(power - 1):
        size = ["mul", size, "n"]
    model = tb.Model(chain([size, 7], [(0, 1), (2, 2)]), mixing_code(), [])
    x = np.ones(70_000, "float32")
    with pytest.raises(MemoryError, match=r"arena|overflows"):
        model(x, x)
    assert model(x[:2], x)[0] == 0.25


def test_the_explanation_lists_the_arena():
    model = sample_model()
    model(*sample_inputs())
    text = model.explain({"n": 100})
    assert text.startswith("seven calls\n\narena: 9,600 bytes for 4 buffers of 12,800 bytes in all")
    assert re.search(r"^h1 +float32\(n, 8\) +1 to 3 +3,200 +3,200$", text, re.M)
    assert "with n = 64" in model.explain()
    with pytest.raises(ValueError, match=r"no size 'm'; it has \['n'\]"):
        model.explain({"m": 1})
