"""Random graphs give what NumPy gives, for each of several sizes, 0 and 1 among them."""

import numpy as np

import tirbridge as tb
from support.random_graphs import CASES, RandomGraph
from support.seeds import each_seed
from tirbridge.graph.driver import compile_graph
from tirbridge.ir.modules import read_module


def check(graph, target):
    compiled = compile_graph(read_module(str(graph), None), graph.frozen, tb.Target(target))
    model = compiled.bind([graph.arguments[at].arrays[0] for at in graph.frozen])
    inputs = [each for at, each in enumerate(graph.arguments) if at not in graph.frozen]
    for case in range(CASES):
        given = [each.arrays[case].copy() for each in inputs]
        for got, wanted in zip(model.run(given), graph.results, strict=True):
            np.testing.assert_allclose(got, wanted.arrays[case], 1e-3, 1e-4, strict=True)
        for array, each in zip(given, inputs):
            np.testing.assert_array_equal(array, each.arrays[case])


@each_seed(8, 400)
def test_on_a_cpu(seed):
    check(RandomGraph(seed), "cpu")


@each_seed(2, 60)
def test_in_the_simulator(seed):
    check(RandomGraph(seed, steps=6), "gpusim")
