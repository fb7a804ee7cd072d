"""`auto_schedule` for CPUs: every result is kept, and the usual operators get the usual forms."""

import json
import random

import numpy as np
import pytest

import tirbridge as tb
from families import windows
from nests import function, stage
from support import operators
from support.programs import reduction, stages, two_stages
from support.random_programs import Program
from support.running import script
from support.scheduling import assert_equivalent, assert_same_results
from support.seeds import each_seed
from tirbridge.auto.choices import Choices
from tirbridge.auto.rules import apply_rules

AVX512 = "cpu -mtriple=x86_64-linux-gnu -mcpu=skylake-avx512 -num-cores=4"


@pytest.mark.sampled(2)
@pytest.mark.parametrize(
    ("make", "sizes"),
    [
        (operators.matmul, (67, 203, 131)),
        (operators.matmul, (130, 70, 50, "NT")),
        (operators.matmul, (100, 300, 90, "TN")),
        (operators.matmul, (3, 1100, 600)),
        (operators.matmul, (5, 37, 301, "NT")),
        (operators.matmul, (70, 70, 9001)),
        (operators.matmul, (2101, 530, 5, "NT")),
        (operators.matmul, (50, 3, 3)),
        (operators.matmul, (20, 64, 9001, "TN")),
        (operators.gemv, (301, 517)),
        (operators.gemv, (1030, 517, True)),
        (operators.batched_matmul, (3, 20, 33, 17)),
        (operators.dense_relu, (45, 100, 64)),
        (operators.int8_matmul, (33, 40, 50)),
        (operators.bfloat16_matmul, (33, 40, 50)),
        (operators.convolution, (2, 20, 14, 40, 3)),
        (operators.convolution, (1, 3, 21, 24, 5, 2)),
        (operators.convolution, (1, 48, 13, 70, 1)),
        (operators.convolution, (1, 12, 19, 0, 3)),
        (operators.softmax, (70, 333)),
        (operators.softmax, (1, 20000)),
        (operators.layer_norm, (70, 96)),
        (operators.attention, (1, 3, 100, 24)),
    ],
    ids=lambda each: getattr(each, "__name__", None) or "-".join(map(str, each)),
)
def test_operators_agree_with_torch(make, sizes):
    operator = make(*sizes)
    sch = tb.auto_schedule(operator.function)
    assert str(sch.func.operation.type) == str(operator.function.operation.type)
    assert "T.vectorized" in sch.func.script() or "T.tensorized" in sch.func.script()
    inputs, output = operator.inputs(), operator.output().fill_(7)
    tb.compile(sch)(*inputs, output)
    operator.check(inputs, output)


def text_for(operator, target=AVX512):
    return tb.auto_schedule(operator.function, target).func.script()


def test_a_matmul_packs_a_panel_and_fuses_its_epilogue():
    sch = tb.auto_schedule(operators.dense_relu(512, 768, 256).function, AVX512)
    text = sch.func.script()
    assert text.count("T.parallel") == 1 and "_global" in text and "D[" not in text
    assembly = tb.compile(sch, AVX512).source("asm")
    assert assembly.count("vfmadd") >= 24 and "gather" not in assembly


def test_a_shallow_product_writes_its_large_output_row_by_row():
    sch = tb.auto_schedule(operators.matmul(2400, 2048, 8, "NT").function, AVX512)
    rows, _, *_, height, _ = (sch.get(loop) for loop in sch.get_loops("C_update"))
    assert rows.kind == "parallel" and rows.extent == -(-2400 // height.extent)


def test_threads_share_the_sum_of_a_small_deep_product():
    sch = tb.auto_schedule(operators.matmul(64, 64, 50_000, "TN").function, AVX512)
    parts, *others = (sch.get(loop) for loop in sch.get_loops("C_rf_update"))
    assert max(each.extent for each in others) <= 2048
    assert parts.kind == "parallel"


def test_the_tile_follows_the_registers():
    def sums(target):
        sch = tb.auto_schedule(operators.matmul(480, 768, 256).function, target)
        return np.prod([sch.get(loop).extent for loop in sch.get_loops("C_update")[-2:]])

    assert sums(AVX512) > 16 * 16 >= 2 * sums(AVX512.replace("skylake-avx512", "haswell"))


def test_an_instruction_is_used_where_one_fits():
    target = AVX512.replace("skylake-avx512", "cascadelake")
    assert "x86.avx512vnni.s8s8" in text_for(operators.int8_matmul(64, 64, 64), target)


def test_the_stages_of_a_row_run_together():
    text = text_for(operators.softmax(512, 512))
    assert text.count("\n    for ") == 1 and "T.parallel" in text


def test_names_do_not_matter():
    def steps(text):
        trace = tb.auto_schedule(tb.script.from_source(text), AVX512).trace.as_json()
        return [step["primitive"] for step in trace["steps"]]

    text = operators.layer_norm(256, 512).function.script()
    assert steps(text) == steps(text.replace("X", "weights").replace('"S"', '"matmul"'))


def test_symbolic_sizes():
    original = operators.matmul_less_row_sums()
    sch = tb.auto_schedule(original)
    assert sch.func.script().count("T.vectorized") >= 3
    # The tiles are too large to interpret.
    assert_equivalent(original, sch, sizes=())
    kernel, rng = tb.compile(sch), np.random.default_rng(0)
    for m, k, n in [(1, 1, 1), (7, 7, 7), (100, 2100, 70)]:
        a, b = (rng.integers(-4, 5, shape).astype("float32") for shape in [(m, k), (k, n)])
        kernel(a, b, y := np.ones((m, n), "float32"))
        np.testing.assert_array_equal(y, a @ b - (a @ b).sum(axis=1, keepdims=True))


def test_a_long_sum_is_shared_among_threads():
    total = function(
        {"X": (1200, 1001), "Y": (1,)},
        {},
        stage("Y[u] += X[i, j]", {"u": 1}, {"i": 1200, "j": 1001}),
    )
    sch = tb.auto_schedule(total, "cpu -num-cores=4")
    assert "T.parallel" in sch.func.script()
    tb.compile(sch)(np.ones((1200, 1001), "float32"), y := np.zeros(1, "float32"))
    assert y == 1200 * 1001


@pytest.mark.parametrize("shape", [(64, 48), (37, 203), (5, 7)])
@pytest.mark.parametrize("dtype", ["float32", "int8", "float64"])
def test_transposes(shape, dtype):
    points = {"i": shape[1], "j": shape[0]}
    buffers = {"X": (shape, dtype), "Y": (shape[::-1], dtype)}
    x = np.random.default_rng(0).integers(-99, 99, shape).astype(dtype)
    kernel = tb.compile(tb.auto_schedule(function(buffers, {}, stage("Y[i, j] = X[j, i]", points))))
    kernel(x, y := np.zeros(shape[::-1], dtype))
    np.testing.assert_array_equal(y, x.T)


def test_what_cannot_be_improved_is_left_alone():
    scan = function({"X": (64,)}, {}, stage("X[i + 1] = X[i + 1] + X[i]", {"i": 63}))
    done = tb.auto_schedule(operators.matmul(64, 64, 64).function).func
    for each in (scan, done):
        assert tb.structural_equal(tb.auto_schedule(each).func, each)


def test_the_trace_replays_on_each_function_of_a_module():
    module = tb.Module(
        {"a": operators.gemv(40, 70).function, "b": operators.softmax(9, 80).function}
    )
    sch, again = tb.auto_schedule(module), tb.Schedule(module)
    tb.Trace.from_json(json.dumps(sch.trace.as_json())).apply_to_schedule(again)
    assert tb.structural_equal(again.mod, sch.mod) and sch.mod.script().count("T.vectorized") > 2


@each_seed(4, 200)
def test_random_programs_and_choices(seed):
    rng = random.Random(seed)
    program = Program(rng)
    choices = Choices(lambda name, options: rng.randrange(len(options)) * (seed % 2))
    kernel = tb.compile(apply_rules(program.function(), tb.Target(), choices))
    assert_same_results(program, program.function(), {"compiled": kernel}, seed)


def test_the_rules_on_a_sum_that_reads_nothing():
    body = reduction("Y[vi, vj]", 0, "Y[vi, vj] + T.float32(vk % 7)")
    function = stages("Y[2, 3]", ("Y", "i:2 j:2 k!512", body))
    assert_equivalent(function, tb.auto_schedule(function))


def test_the_rules_leave_a_function_of_vectors_alone():
    body = 'X[0:4] = X[4:8]\nwith T.block("b"):\n    X[0] = 1'
    vectors = script("X: T.Buffer((8,))", body)
    module = tb.auto_schedule(tb.Module({"f": vectors, "g": two_stages()})).mod
    assert tb.structural_equal(module["f"], vectors) and "vectorized" in module["g"].script()


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
def test_a_depthwise_convolution_gets_a_register_tile(layout):
    operator = windows.convolution(1, 384, 28, 384, 5, groups=384, layout=layout)
    explanation = tb.auto_schedule(operator.function).explain()
    assert "register tiling:" in explanation and "stencil" not in explanation
