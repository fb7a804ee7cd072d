"""Reductions across threads in shapes that no schedule makes. Each is right or refused."""

import numpy as np
import pytest

import tirbridge as tb
from support.gpu_programs import agrees, bound, buffers, check, numbers, refused
from support.running import script


def test_a_sweep_reads_the_totals_of_the_one_before():
    body = """
    for b in BX(1):
        for sweep, i in T.grid(2, 2):
            for t in TX(8):
                previous = Y[i]
                with T.block("sum"):
                    vi, vk = T.axis.remap("SR", [i, t])
                    Y[vi + 1] += X[vi, vk] * previous
    """
    check("X[2, 8] Y[3]", bound(body))


def test_an_update_whose_load_is_outside_its_condition():
    body = """
    for t in TX(8):
        with T.block("sum"):
            vk = T.axis.reduce(8, t)
            with T.init():
                Y[0] = 0.0
            old = Y[0]
            if X[vk] > 0:
                Y[0] = old + X[vk]
    """
    check("X[8] Y[1]", bound(body))


def test_a_sum_into_an_element_that_a_table_chooses():
    body = """
    for i in range(4):
        for t in TX(8):
            with T.block("sum"):
                vi, vk = T.axis.spatial(4, (i * 8 + t) // 8), T.axis.reduce(8, (i * 8 + t) % 8)
                Y[N[vi]] += X[vi, vk]
    """
    function = script(buffers("X[4, 8] N[4] Y[9]", "int32"), bound(body))
    agrees(function, numbers(4, 8, dtype="int32"), np.int32([5, 0, 5, 8]), np.zeros(9, "int32"))


@pytest.mark.parametrize("size", [1, 3])
def test_a_sum_beside_a_loop_that_may_be_empty(size):
    body = """
    for b in BX(1):
        for t in TX(8):
            with T.block("sum"):
                vk = T.axis.reduce(8, t)
                Y[0] += X[vk]
        for y in TY(n - 1):
            Z[y] = 0.0
    """
    function = script(buffers("X[8] Y[1] Z['n']"), bound(body))
    agrees(function, numbers(8), numbers(1), numbers(size) + 20)


def test_a_sum_into_the_scratch_of_a_warp():
    body = """
    for y in TY(2):
        W = T.alloc_buffer(1, scope="warp")
        for t in TX(32):
            with T.block("sum"):
                vk = T.axis.reduce(32, t)
                with T.init():
                    W[0] = 0.0
                W[0] += X[y, vk]
        for t in TX(32):
            Y[y, t] = W[0]
    """
    kernel = tb.compile(script(buffers("X[2, 32] Y[2, 32]"), bound(body)), "gpusim")
    kernel(x := numbers(2, 32), y := np.zeros((2, 32), "float32"))
    assert (y == x.sum(axis=1, keepdims=True)).all()


def test_two_reductions_of_one_element_are_refused():
    body = """
    for t in TX(8):
        with T.block("sum"):
            vk = T.axis.reduce(8, t)
            Y[0] += X[vk]
        with T.block("product"):
            vk = T.axis.reduce(8, t)
            Y[0] *= X[vk]
    """
    refused("X[8] Y[1]", bound(body), "cannot be bound")
