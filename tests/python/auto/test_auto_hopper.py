"""The rules for sm_90a, in the simulator and through ptxas. None of this runs on a GPU."""

import re

import numpy as np
import pytest

import tirbridge as tb
from support.assembling import assemble
from support.contractions import nhwc
from support.formulas import CAUSAL, NO_SCORE, attention
from support.hopper_programs import (
    CUDA,
    LOAD,
    SIMULATED,
    STORE,
    Forced,
    check,
    launched_by,
    product,
)
from support.running import noise, script
from tirbridge import script as T
from tirbridge.auto.rules import apply_rules
from tirbridge.target.toolkit import find_ptxas

RELU = "T.max(C[{0}] + Bias[j], 0.0)"
PRODUCTS = {
    "plain": product(256, 128, 192),
    "ragged": product(200, 72, 136, out="float16"),
    "bfloat16": product(130, 48, 80, b="j k", dtype="bfloat16"),
    "both transposed": product(136, 64, 96, a="k i"),
    "first transposed": product(72, 40, 200, a="k i", b="j k"),
    "epilogue": product(150, 96, 64, b="j k", then=RELU, out="float16"),
    "batch": product(70, 32, 72, a="h i k", b="h j k"),
    "batch inside": product(70, 32, 72, a="i h k", b="k h j"),
    "e4m3": product(100, 48, 288, b="j k", dtype="float8_e4m3fn"),
    "two kinds of fp8": product(64, 32, 96, b="j k", dtype=("float8_e5m2", "float8_e4m3fn")),
}


def build(program, choices=None):
    return tb.compile(apply_rules(program.function(), SIMULATED, choices or Forced()), SIMULATED)


@pytest.mark.sampled(5)
@pytest.mark.parametrize("name", PRODUCTS)
def test_a_product_uses_wgmma_and_the_copy_engine(name):
    program = PRODUCTS[name]
    kernel = tb.compile(tb.auto_schedule(program.function(), SIMULATED), SIMULATED)
    ran = check(program, kernel, 2e-3 if "Y" in program.outputs else 2e-5)
    assert "tir.wgmma" in ran and LOAD in ran and STORE in ran


@pytest.mark.sampled(1)
@pytest.mark.parametrize("dtypes", [("int8", "int8"), ("uint8", "int8"), ("int8", "uint8")])
@pytest.mark.parametrize("b", ["j k", "k j"])
def test_integers_are_exact(dtypes, b):
    program, rng = product(90, 48, 208, b=b, dtype=dtypes), np.random.default_rng(0)
    shapes = {name: [program.sizes[x] for x in axes] for name, axes in program.inputs.items()}
    given = {name: rng.integers(0, 256, shape) for name, shape in shapes.items()}
    assert "tir.wgmma" in check(program, build(program), 0, **given)


def test_float32_is_rounded_to_tf32_only_where_that_is_asked_for():
    program = product(64, 32, 72, b="j k", dtype="float32")
    assert "wgmma" not in check(program, build(program))
    text = (
        program.function().script().replace(":\n", ':\n    T.func_attr({"allow_tf32": True})\n', 1)
    )
    kernel = tb.compile(tb.auto_schedule(T.from_source(text), SIMULATED), SIMULATED)
    assert '"tf32"' in check(program, kernel, 3e-2)
    with pytest.raises(AssertionError):
        check(program, kernel)


@pytest.mark.sampled(2)
@pytest.mark.parametrize("shifted", ["A", "B", "Y", "ABY"])
def test_an_array_off_alignment_gets_another_version(shifted):
    program = product(136, 32, 128, out="float16")
    ran = check(program, build(program), 2e-3, shifted)
    assert "tir.wgmma" in ran and LOAD not in ran and STORE not in ran


@pytest.mark.sampled(1)
@pytest.mark.parametrize("sizes", [(67, 33, 45), (129, 17, 64), (1, 24, 100), (300, 2, 3)])
def test_rows_of_odd_lengths(sizes):
    program = product(*sizes)
    check(program, build(program))


def test_each_call_with_symbolic_sizes_takes_the_version_that_it_can():
    program = product(0, 0, 0, b="j k", symbolic="i j k")
    kernel = build(program)
    for i, j, k, used in [
        (130, 264, 72, [LOAD, STORE]),
        (1, 4, 8, [LOAD, STORE]),
        (70, 33, 200, [LOAD]),
        (65, 40, 45, []),
        (5, 8, 0, []),
        (0, 8, 8, []),
    ]:
        program.sizes |= {"i": i, "j": j, "k": k}
        ran = check(program, kernel)
        assert [each for each in (LOAD, STORE) if each in ran] == used, (i, j, k)


@pytest.mark.sampled(1)
@pytest.mark.parametrize(("rows", "count"), [(128, 1270), (64, 1150), (64, 2304)])
def test_clusters_share_their_columns_over_several_turns(rows, count):
    program = product(count, 48, 136, b="j k")
    assert "multicast_mask" in check(program, build(program, Forced(rows, cluster=2)))


@pytest.mark.sampled(2)
@pytest.mark.parametrize(("columns", "cluster"), [(32, 3), (32, 8), (8, 2), (24, 2), (24, 3)])
def test_a_cluster_by_hand_whose_blocks_cannot_share_a_tile_evenly(columns, cluster):
    program = product(32 * 24, columns, 160, b="j k")
    sch = tb.Schedule(program.function())
    i, j, k = sch.get_loops("C")
    (block, row), (k0, k1) = sch.split(i, [None, 32]), sch.split(k, [None, 32])
    sch.reorder(block, row, k0, j, k1)
    sch.bind(block, "blockIdx.x")
    sch.bind(row, "threadIdx.x")
    sch.compute_at(load := sch.cache_read("C", "B", "shared"), k0)
    sch.bind(sch.get_loops(load)[-1], "threadIdx.x")
    sch.annotate(load, "tensor_copy", True)
    sch.annotate(k0, "software_pipeline_stage", [0, 1])
    sch.annotate(block, "cluster", cluster)
    ran = check(program, tb.compile(sch, SIMULATED))
    assert LOAD in ran and ("multicast" in ran) == (columns >= 8 * cluster)


@pytest.mark.parametrize("has_epilogue", [False, True])
def test_a_ragged_product_that_updates_its_result(has_epilogue):
    target = "S" if has_epilogue else "Y"
    function = script(
        'A: T.Buffer((136, 72), "float16"), B: T.Buffer((88, 72), "float16"), '
        "Y: T.Buffer((136, 88))",
        f"""
        S = T.alloc_buffer((136, 88))
        for i, j, k in T.grid(136, 88, 72):
            with T.block("C"):
                vi, vj, vk = T.axis.remap("SSR", [i, j, k])
                {"with T.init(): S[vi, vj] = 0.0" * has_epilogue}
                {target}[vi, vj] += T.float32(A[vi, vk]) * T.float32(B[vj, vk])
        """
        + has_epilogue
        * """for i, j in T.grid(136, 88):
            with T.block("Y"):
                vi, vj = T.axis.remap("SS", [i, j])
                Y[vi, vj] = S[vi, vj] + Y[vi, vj]
        """,
    )
    sch = tb.auto_schedule(function, SIMULATED)
    assert "wgmma" in sch.explain() and "a plan declined" not in sch.explain()
    a, b, y = noise(136, 72, dtype="float16"), noise(88, 72, dtype="float16"), noise(136, 88)
    expected = y + a.astype("f8") @ b.astype("f8").T
    tb.compile(sch, SIMULATED)(a, b, y)
    np.testing.assert_allclose(y, expected, 1e-4, 1e-4)


def test_a_convolution():
    x, w = noise(2, 15, 15, 32).astype("f2"), noise(3, 3, 32, 24, seed=1).astype("f2")
    windows = np.lib.stride_tricks.sliding_window_view(x.astype("f8"), (3, 3), (1, 2))
    expected = np.einsum("nhwcyx,yxcf->nhwf", windows, w.astype("f8"))
    sch = tb.auto_schedule(nhwc(2, 13, 32, 24, ("float16", "float16", "float32")), SIMULATED)
    y = np.zeros(expected.shape, "f4")
    assert "tir.wgmma" in str(launched_by(tb.compile(sch, SIMULATED), x, w, y)[-1])
    np.testing.assert_allclose(y, expected, 1e-4, 1e-4)


ATTENTIONS = {
    "causal": {"score": CAUSAL, "h": 1, "i": 300, "j": 300, "k": 128},
    "grouped": {"h": 4, "g": 2, "i": 40, "j": 150, "k": 80, "v": 32, "dtype": "bfloat16"},
    "any lengths": {"score": CAUSAL, "i": 140, "j": 270, "k": 64, "symbolic": "i j"},
    "wide": {"h": 1, "i": 70, "j": 100, "k": 256},
    "bias": {"score": "{} + B[i, j]", "more": {"B": "i j"}, "k": 16},
    "lengths": {
        "score": f"T.if_then_else(j <= L[h], {{}}, {NO_SCORE})",
        "more": {"L": "h"},
        "dtypes": {"L": "uint8"},
        "j": 200,
        "k": 32,
    },
}


@pytest.mark.sampled(2)
@pytest.mark.parametrize("name", ATTENTIONS)
def test_attention(name):
    program = attention(**{"dtype": "float16"} | ATTENTIONS[name])
    kernel = tb.compile(tb.auto_schedule(program.function(), SIMULATED), SIMULATED)
    tolerance = 2e-2 if name == "grouped" else 3e-3
    ran = check(program, kernel, tolerance, L=[150, 3])
    assert ran.count("gpu.func") == 1 and "tir.wgmma" in ran and LOAD in ran
    assert LOAD not in check(program, kernel, tolerance, "Q", L=[150, 3])


def test_a_schedule_prints_as_a_script_and_replays():
    function = PRODUCTS["ragged"].function()
    sch = tb.auto_schedule(function, CUDA)
    assert tb.structural_equal(T.from_source(sch.func.script()), sch.func)
    again = tb.Schedule(function)
    tb.Trace.from_json(sch.trace.as_json()).apply_to_schedule(again)
    assert tb.structural_equal(again.func, sch.func)


def test_other_architectures_keep_mma_sync():
    for arch in "sm_80", "sm_90", "sm_100":
        assert (
            "cuda.mma.f16"
            in tb.auto_schedule(PRODUCTS["plain"].function(), f"cuda -arch={arch}").explain()
        )


LARGE = {
    "float16": product(4096, 4096, 4096, b="j k", out="float16"),
    "bfloat16": product(2048, 2048, 2048, dtype="bfloat16", then=RELU, out="bfloat16"),
    "int8": product(4096, 4096, 4096, b="j k", dtype=("uint8", "int8")),
    "fp8": product(4096, 4096, 4096, b="j k", dtype="float8_e4m3fn", out="float16"),
    "any rows": product(1, 4096, 4096, b="j k", out="float16", symbolic="i"),
    "attention": attention(CAUSAL, dtype="float16", h=32, i=8192, j=8192, k=128),
}


@pytest.mark.skipif(not find_ptxas(), reason="it needs ptxas")
@pytest.mark.sampled(2)
@pytest.mark.parametrize("name", LARGE)
def test_ptxas_neither_spills_nor_serializes(name, tmp_path):
    kernel = tb.compile(tb.auto_schedule(LARGE[name].function(), CUDA), CUDA, fast_math=True)
    report = assemble(kernel, tmp_path)
    assert "serialized" not in report and "Performance Loss" not in report
    entries = [x for x in kernel.source("ptx").split(".entry ") if "cp.async.bulk.tensor" in x]
    assert entries
    for entry in entries:
        own = re.search(rf"properties for {entry.split('(')[0]}\n(.*)", report)[1]
        assert "0 bytes stack frame, 0 bytes spill stores" in own and own.split()[0] == "0"
        assert ".param .align 64 .b8" in entry and "setmaxnreg" in entry
