"""`auto_schedule` for GPUs, in the simulator and through ptxas. None of this runs on a GPU."""

import json
import random
import re
import textwrap

import numpy as np
import pytest
import torch

import tirbridge as tb
from nests import function, stage
from support import operators
from support.assembling import assemble
from support.operators import Operator
from support.random_programs import Program
from support.running import script
from support.scheduling import assert_same_results
from support.seeds import each_seed
from tirbridge.analysis.thread_bindings import find_kernels, tag_of
from tirbridge.auto.choices import Choices
from tirbridge.auto.rules import apply_rules
from tirbridge.ir.structure import ancestors, collect

# A warning would mean that a rule gave scratch too narrow a scope.
pytestmark = pytest.mark.filterwarnings("error:.* is made (shared|global)")


def single(statement, inputs, spatial, reduce, with_torch):
    buffers = inputs | {"Y": tuple(spatial.values())}
    return Operator(statement, function(buffers, {}, stage(statement, spatial, reduce)), with_torch)


def add(m, n):
    inputs = {"X": (m, n), "B": (n,)}
    return single("Y[i, j] = X[i, j] + B[j]", inputs, {"i": m, "j": n}, None, torch.add)


def transpose(b, m, n):
    points = {"b": b, "i": n, "j": m}
    return single("Y[b, i, j] = X[b, j, i]", {"X": (b, m, n)}, points, None, lambda x: x.mT)


def total(m, n):
    inputs, summed = {"X": (m, n)}, {"i": m, "j": n}
    return single("Y[u] += X[i, j] * X[i, j]", inputs, {"u": 1}, summed, lambda x: (x * x).sum())


def count_kernels(sch):
    blocks = collect(sch.func.operation, "tir.block")
    assert all(any(map(tag_of, ancestors(block))) for block in blocks), "a block is not bound"
    return len(find_kernels(sch.func.operation))


@pytest.mark.sampled(2)
@pytest.mark.parametrize(
    ("make", "sizes", "kernels", "mark"),
    [
        (add, (37, 36), 1, "T.vectorized(4)"),
        (add, (5, 33), 1, "threadIdx.x"),
        (transpose, (2, 45, 70), 1, '"shared"'),
        (operators.softmax, (7, 133), 1, "threadIdx.y"),
        (operators.layer_norm, (1, 1024), 1, '"shared"'),
        (operators.gemv, (9, 516), 1, "T.vectorized(4)"),
        (operators.gemv, (40, 201, True), 2, "_rf"),
        (total, (40, 1001), 2, "_rf"),
        (operators.convolution, (1, 3, 9, 0, 3), 1, '"local"'),
        (operators.matmul, (45, 70, 35), 1, "software_pipeline_stage"),
        (operators.matmul, (24, 20, 32, "TT"), 1, '"shared"'),
        (operators.matmul, (8, 16, 1024), 2, "_rf"),
        (operators.batched_matmul, (3, 20, 33, 17), 1, '"shared"'),
        (operators.dense_relu, (20, 32, 36), 1, '"shared"'),
        (operators.convolution, (2, 4, 7, 9, 3, 2), 1, '"shared"'),
        (operators.int8_matmul, (17, 24, 32), 1, '"shared"'),
        (operators.bfloat16_matmul, (30, 40, 48), 1, "cuda.mma.bf16"),
    ],
    ids=lambda each: getattr(each, "__name__", None) or str(each).replace(" ", ""),
)
def test_operators_agree_with_torch(make, sizes, kernels, mark):
    operator = make(*sizes)
    sch = tb.auto_schedule(operator.function, "gpusim")
    assert count_kernels(sch) == kernels and mark in sch.func.script()
    inputs, output = operator.inputs(), operator.output().fill_(7)
    tb.compile(sch, "gpusim")(*inputs, output)
    operator.check(inputs, output)


def test_symbolic_sizes():
    original = operators.matmul_less_row_sums()
    sch = tb.auto_schedule(original, "gpusim")
    assert count_kernels(sch) == 2 and '"shared"' in sch.func.script()
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-4, 5, shape).astype("float32") for shape in ((5, 19), (19, 70)))
    tb.compile(sch, "gpusim")(a, b, y := np.zeros((5, 70), "float32"))
    np.testing.assert_array_equal(y, a @ b - (a @ b).sum(1, keepdims=True))


def test_no_size_is_too_long_for_the_grid():
    points = {name: f"X.shape[{at}]" for at, name in enumerate("abcd")}
    buffers = dict.fromkeys("XY", ("p", "q", "r", "s"))
    sch = tb.auto_schedule(
        function(buffers, {}, stage("Y[a, b, c, d] = -X[a, b, c, d]", points)), "cuda"
    )
    loops = {each.thread: each.extent for each in map(sch.get, sch.get_loops("Y"))}
    assert loops["blockIdx.y"] <= 65535 and loops["blockIdx.z"] <= 65535


def test_the_independent_loop_of_a_scan_is_bound():
    body = stage("X[i + 1, j] = X[i + 1, j] + X[i, j]", {"i": 8, "j": 40})
    sch = tb.auto_schedule(function({"X": (9, 40)}, {}, body), "gpusim")
    assert count_kernels(sch) == 1
    tb.compile(sch, "gpusim")(x := np.ones((9, 40), "float32"))
    np.testing.assert_array_equal(x, np.ones((9, 40)).cumsum(0))


def test_what_cannot_be_improved_is_left_alone():
    scan = function({"X": (64,)}, {}, stage("X[i + 1] = X[i + 1] + X[i]", {"i": 63}))
    bare = script('X: T.Buffer((8,), "int32")', "for i in range(8):\n    X[i] = i")
    done = tb.auto_schedule(operators.softmax(8, 64).function, "cuda").func
    for each, reason in (
        (scan, "block `X` .*: it has no loop whose"),
        (bare, "loop `i` .* no block"),
    ):
        with pytest.warns(match=reason.replace(".*", "runs on a single GPU thread.*", 1)):
            assert tb.structural_equal(tb.auto_schedule(each, "cuda").func, each)
    assert tb.structural_equal(tb.auto_schedule(done, "cuda").func, done)


def test_a_stage_that_is_placed_on_the_cpu_is_not_bound():
    placed = tb.Schedule(operators.layer_norm(9, 80).function)
    placed.place("S", "cpu")
    sch = tb.auto_schedule(placed.func, "cuda")
    tags = {name: sch.get(sch.get_loops(name)[0]).thread for name in "SY"}
    assert tags == {"S": None, "Y": "blockIdx.x"}


def test_the_trace_replays():
    original = operators.layer_norm(9, 80).function
    sch, again = tb.auto_schedule(original, "cuda"), tb.Schedule(original)
    tb.Trace.from_json(json.dumps(sch.trace.as_json())).apply_to_schedule(again)
    assert tb.structural_equal(again.func, sch.func)


@pytest.mark.parametrize(
    ("make", "instruction"),
    [(operators.dense_relu, "ld.shared.v4"), (operators.bfloat16_matmul, "mma.sync")],
)
@pytest.mark.long
def test_large_matmuls_do_not_spill(make, instruction, tmp_path):
    kernel = tb.compile(tb.auto_schedule(make(4096, 4096, 4096).function, "cuda"), "cuda")
    assert instruction in kernel.source("ptx") and "cp.async.cg" in kernel.source("ptx")
    assert set(re.findall(r"(\d+) bytes (?:stack frame|spill)", assemble(kernel, tmp_path))) == {
        "0"
    }


@each_seed(4, 200)
def test_random_programs_and_choices(seed):
    rng = random.Random(seed)
    program = Program(rng)
    choices = Choices(lambda name, options: rng.randrange(len(options)) * (seed % 2))
    kernel = tb.compile(apply_rules(program.function(), tb.Target("gpusim"), choices), "gpusim")
    assert_same_results(program, program.function(), {"compiled": kernel}, seed)


@pytest.mark.parametrize(
    ("guard", "rows", "columns", "is_bound"),
    [("N[0] > 1", 6, 8, False), ("True", "N[0]", 8, True), ("True", 6, "N[0]", True)],
)
def test_no_launch_depends_on_a_buffer(guard, rows, columns, is_bound):
    body = textwrap.indent(stage("Y[i, j] = X[i, j] + 1", {"i": rows, "j": columns}), "    ")
    buffers = {"X": (6, 8), "N": ((1,), "int32"), "Y": (6, 8)}
    original = function(buffers, {}, f"    if {guard}:\n", body)
    sch = tb.auto_schedule(original, "gpusim")
    assert bool(find_kernels(sch.func.operation)) == is_bound
    x, n = np.arange(48, dtype="float32").reshape(6, 8), np.array([5], "int32")
    tb.compile(sch, "gpusim")(x, n, actual := np.zeros_like(x))
    tb.interpret(original)(x, n, expected := np.zeros_like(x))
    np.testing.assert_array_equal(actual, expected)


def test_a_sum_whose_init_reads_the_result_is_one_kernel():
    body = stage("Y[j] += X[i, j]", {"j": 5}, {"i": 7}, "Y[j] * 2")
    sch = tb.auto_schedule(function({"X": (7, 5), "Y": (5,)}, {}, body), "gpusim")
    assert count_kernels(sch) == 1 and '"local"' in sch.func.script()
    tb.compile(sch, "gpusim")(np.ones((7, 5), "float32"), y := np.arange(5, dtype="float32"))
    assert y.tolist() == [7, 9, 11, 13, 15]


def test_a_product_of_no_depth_leaves_its_init():
    body = stage("Y[i, j] += X[i, k] * X[k, j]", {"i": 8, "j": 8}, {"k": 0})
    sch = tb.auto_schedule(function(dict.fromkeys("XY", (8, 8)), {}, body), "gpusim")
    tb.compile(sch, "gpusim")(np.ones((8, 8), "float32"), y := np.ones((8, 8), "float32"))
    assert (y == 0).all()
