"""`auto_schedule` takes any valid program, and what it gives compiles for its target."""

import random
from itertools import pairwise

import numpy as np
import pytest

import tirbridge as tb
from nests import function, stage
from support.operators import matmul
from support.random_models import Model
from support.seeds import each_seed

X86 = "cpu -mtriple=x86_64-linux-gnu -num-cores=8 -mcpu="
TARGETS = [
    X86 + "haswell",
    X86 + "sapphirerapids",
    "cpu -mtriple=aarch64-linux-gnu -mcpu=neoverse-v1",
]
TARGETS += ["cuda -arch=sm_75", "cuda -arch=sm_86", "cuda -arch=sm_90"]
SQUARE = {"i": 64, "j": 64}


@each_seed(3, 100)
def test_random_models(seed):
    rng, is_small = random.Random(seed), seed % 3 == 0
    model, target = Model(rng, is_small), rng.choice(["cpu", "gpusim"] if is_small else TARGETS)
    print(target, model.text())
    kernel = tb.compile(tb.auto_schedule(model.function(), target), target)
    if is_small:
        actual, expected = model.arguments(), model.arguments()
        kernel(*actual)
        tb.compile(model.function())(*expected)
        for got, wanted in zip(actual, expected):
            np.testing.assert_allclose(got.astype(float), wanted.astype(float), rtol=1e-3)


def chain(statement, reduce=None):
    """A dozen stages from X to Y."""
    names = ["X", *(f"S{at}" for at in range(11)), "Y"]
    stages = (stage(statement.format(y, x), SQUARE, reduce) for x, y in pairwise(names))
    buffers = (dict.fromkeys(each, (64, 64)) for each in ("WXY", names[1:-1]))
    return function(*buffers, *stages)


def test_a_chain_of_shuffles_does_not_become_one_huge_subscript():
    sch = tb.auto_schedule(chain("{}[i, j] = {}[j % 32 * 2 + i // 32, (i * 64 + j) // 32 % 64]"))
    assert len(sch.func.script()) < 20_000
    x = expected = np.arange(4096, dtype="float32").reshape(64, 64)
    i, j = np.indices(x.shape)
    for _ in range(12):
        expected = expected[j % 32 * 2 + i // 32, (i * 64 + j) // 32 % 64]
    tb.compile(sch)(x, x, y := np.zeros_like(x))
    np.testing.assert_array_equal(y, expected)


def test_a_sum_under_a_loop_that_no_iterator_uses():
    operator = matmul(5, 17, 4096, "NT")
    sch = tb.Schedule(operator.function)
    sch.add_unit_loop(sch.get_loops("C")[0])
    sch = tb.auto_schedule(sch.func)
    assert "_rf" in sch.func.script()
    inputs, output = operator.inputs(), operator.output()
    tb.compile(sch)(*inputs, output)
    operator.check(inputs, output)


def test_many_small_products_take_few_steps():
    sch = tb.auto_schedule(chain("{}[i, j] += {}[i, k] * W[k, j]", {"k": 64}), "gpusim")
    text = sch.func.script()
    assert text.count('"threadIdx.x"') == 12 and '"shared"' not in text


def test_rows_are_packed_from_a_slice():
    product = stage("Y[i, j] += A[k + 3, i + 1] * B[k, j]", {"i": 200, "j": 300}, {"k": 500})
    sch = tb.auto_schedule(
        function({"A": (510, 600), "B": (500, 300), "Y": (200, 300)}, {}, product)
    )
    rng = np.random.default_rng(0)
    a, b = (rng.standard_normal(shape, "float32") for shape in [(510, 600), (500, 300)])
    tb.compile(sch)(a, b, y := np.zeros((200, 300), "float32"))
    np.testing.assert_allclose(y, a[3:503, 1:201].T.astype(float) @ b, atol=1e-3)


@pytest.mark.parametrize("x", ["X[0, a, b, j]", "X[I[0], a, b, j]"])
def test_the_rows_of_a_block_fit_in_shared_memory(x):
    """A block of four rows would straddle two values of `a`."""
    rows, row, shape = {"a": 2, "b": 146}, {"j": 146}, (2, 146, 146)
    centred = function(
        {"X": (300, *shape), "I": ((1,), "int32"), "Y": shape},
        {"M": shape[:2]},
        stage(f"M[a, b] += {x}", rows, row),
        stage(f"Y[a, b, j] = {x} - M[a, b]", rows | row),
    )
    kernel = tb.compile(tb.auto_schedule(centred, "gpusim"), "gpusim")
    data, y = np.zeros((300, *shape), "float32"), np.zeros(shape, "float32")
    data[0] = np.random.default_rng(0).standard_normal(shape)
    kernel(data, np.zeros(1, "int32"), y)
    np.testing.assert_allclose(y, data[0] - data[0].sum(-1, keepdims=True), atol=1e-4)


def test_a_gathered_transpose_is_not_staged():
    buffers = {"X": (500, 64, 64), "I": ((2,), "int32"), "Y": (2, 64, 64)}
    turned = function(buffers, {}, stage("Y[b, i, j] = X[I[b], j, i]", {"b": 2} | SQUARE))
    x, y = (np.random.default_rng(0).random(buffers[name], "float32") for name in "XY")
    tb.compile(tb.auto_schedule(turned, "gpusim"), "gpusim")(x, np.int32([499, 7]), y)
    np.testing.assert_array_equal(y, x[[499, 7]].transpose(0, 2, 1))
