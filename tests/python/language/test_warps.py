import numpy as np
import pytest

import tirbridge as tb
from support import simt_programs
from support.assembling import assemble
from support.running import assert_same, noise, run_everywhere
from support.simt_programs import kernel


def check(function, *inputs, gives, folder, rtol=0.0):
    for *_, got in run_everywhere(function, *inputs, np.zeros_like(gives), targets=["gpusim"]):
        assert_same(got, gives, rtol)
    assemble(tb.compile(function, "cuda"), folder)


@pytest.mark.parametrize(("dtype", "width"), [("float32", 32), ("float64", 8), ("int8", 16)])
def test_a_warp_scan(dtype, width, tmp_path):
    x = (noise(2, 64) * 5).astype(dtype)
    sums = x.reshape(-1, width).cumsum(1, dtype).reshape(x.shape)
    check(simt_programs.warp_scan(dtype, width), x, gives=sums, folder=tmp_path, rtol=1e-5)


LANE = np.arange(64)


@pytest.mark.parametrize(
    ("call", "source"),
    [
        ("T.warp_shuffle(X[t], 37 - t)", LANE // 32 * 32 + (37 - LANE) % 32),
        ("T.warp_shuffle(X[t], 5, 4)", LANE // 4 * 4 + 1),
        ("T.warp_shuffle_down(X[t], 3, 8)", np.where(LANE % 8 < 5, LANE + 3, LANE)),
        ("T.warp_shuffle_xor(X[t], 9)", LANE ^ 9),
        (
            "T.tvm_warp_shuffle_up(T.tvm_warp_activemask(), X[t], 2, 16, 32)",
            LANE - 2 * (LANE % 16 > 1),
        ),
        ("T.cuda.__shfl_xor_sync(0xFFFFFFFF, X[t], 1)", LANE ^ 1),
    ],
)
def test_each_shuffle_reads_its_lane(call, source, tmp_path):
    buffers = 'X: T.Buffer(64, "float16"), Y: T.Buffer(64, "float16")'
    x = noise(64, dtype="float16")
    check(
        kernel(buffers, f"for t in TX(64):\n    Y[t] = {call}"), x, gives=x[source], folder=tmp_path
    )


def test_a_ballot_counts_only_the_lanes_that_reach_it(tmp_path):
    x = noise(80)
    ranks = np.concatenate([np.cumsum(part > 0) - 1 for part in np.split(x, [32, 64])])
    expected = np.where(x > 0, ranks, -1).astype("int32")
    check(simt_programs.ranks_of_positives(), x, gives=expected, folder=tmp_path)


def test_votes(tmp_path):
    body = "for t in TX(96):\n    Y[t] = T.warp_any(X[t] > 0) + T.warp_all(X[t] > 0)"
    x = np.concatenate([-abs(noise(32)), noise(32), abs(noise(32))])
    function = kernel('X: T.Buffer(96), Y: T.Buffer(96, "int32")', body)
    check(function, x, gives=np.int32([0, 1, 2]).repeat(32), folder=tmp_path)


@pytest.mark.parametrize(("x", "y"), [(48, 3), (8, 8), (32, 2), (256, 1), (5, 7)])
def test_all_threads_get_the_total(x, y, tmp_path):
    data = noise(y, x)
    expected = data - data.sum(1, keepdims=True)
    check(simt_programs.block_sums(x, y), data, gives=expected, folder=tmp_path, rtol=1e-4)


@pytest.mark.parametrize("x", [50, 16])
def test_a_reducer_of_the_scripts_own(x, tmp_path):
    data = noise(2, x)
    expected = data.argmax(1).astype("int32")
    check(simt_programs.block_argmax(x), data, gives=expected, folder=tmp_path)


def test_a_read_of_a_lane_that_is_elsewhere_is_reported():
    body = "for t in TX(32):\n    if t < 16:\n        Y[t] = T.warp_shuffle_down(X[t], 4)"
    simulated = tb.compile(kernel("X: T.Buffer(32), Y: T.Buffer(32)", body), "gpusim")
    with pytest.raises(tb.SimulationError, match="thread 12 of block 0 reads from lane 16"):
        simulated(noise(32), noise(32))


REBOUND = """
    {}
    for y in TY(4):
        own = T.alloc_local(4)
        for inner in TY(4):
            own[inner] = X[inner] * 2 + y
        for inner in TY(4):
            Y[inner] = own[inner]
    """


def test_a_kernel_with_two_meanings_must_say_which_it_has(tmp_path):
    buffers, x = "X: T.Buffer(4), Y: T.Buffer(4)", noise(4)
    with pytest.raises(tb.CompileError, match=r"cannot be bound|is_scheduled"):
        tb.compile(kernel(buffers, REBOUND.format("pass")), "cuda")
    by_hand = kernel(buffers, REBOUND.format('T.func_attr({"tirx.is_scheduled": True})'))
    check(by_hand, x, gives=x * 2 + np.arange(4, dtype="float32"), folder=tmp_path, rtol=1e-6)


def test_the_simulator_finds_the_races_of_a_simt_kernel():
    body = "for t in TX(64):\n    Y[t // 2] = T.warp_shuffle_xor(X[t], 2)"
    simulated = tb.compile(kernel("X: T.Buffer(64), Y: T.Buffer(32)", body), "gpusim")
    with pytest.raises(tb.SimulationError, match="data race in global memory"):
        simulated(noise(64), noise(32))
