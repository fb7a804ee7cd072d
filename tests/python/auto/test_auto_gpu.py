"""`auto_schedule` for GPUs, in the simulator and through ptxas. None of this runs on a GPU."""

import json
import random
import re
import textwrap
from contextlib import nullcontext

import numpy as np
import pytest
import torch

import tirbridge as tb
from gpu_kit.cases import half_matmul, weights, with_constant
from nests import Size, function, stage
from support import operators
from support.assembling import assemble
from support.gpu_programs import bound
from support.operators import Operator
from support.random_programs import Program
from support.running import script
from support.scheduling import assert_same_results
from support.seeds import each_seed
from tirbridge.analysis.thread_bindings import find_kernels, tag_of
from tirbridge.auto.choices import Choices
from tirbridge.auto.gpu.device import Gpu
from tirbridge.auto.gpu.plan import MULTIPLY_ADD
from tirbridge.auto.gpu.planner import GpuPlanner, warp_instruction
from tirbridge.auto.rules import apply_rules
from tirbridge.ir.structure import ancestors, collect
from tirbridge.tensorize.instruction import read_instruction

# A warning would mean that a rule gave scratch too narrow a scope.
pytestmark = pytest.mark.filterwarnings("error:.* (is made (shared|global)|single GPU thread)")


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
        (operators.softmax, (7, 33), 1, "threadIdx.y"),
        (operators.layer_norm, (1, 1024), 1, '"local"'),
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


@pytest.mark.sampled(2)
@pytest.mark.parametrize("sizes", [{"m": 32, "n": 64, "k": 32}, None])
def test_symbolic_sizes(sizes):
    original = operators.matmul_less_row_sums()
    sch = tb.auto_schedule(original, "gpusim", sizes=sizes)
    # Rows of up to the expected length have a version of their own.
    assert count_kernels(sch) == (3 if sizes else 5) and '"shared"' in sch.func.script()
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-4, 5, shape).astype("float32") for shape in ((5, 19), (19, 70)))
    tb.compile(sch, "gpusim")(a, b, y := np.zeros((5, 70), "float32"))
    np.testing.assert_array_equal(y, a @ b - (a @ b).sum(1, keepdims=True))


def test_a_sum_that_is_said_to_be_long_is_right_when_it_is_short():
    original = total(Size("m", 1), Size("n", 1)).function
    sch = tb.auto_schedule(original, "gpusim", sizes={"m": 64, "n": 1024})
    assert count_kernels(sch) == 2 and "thread per result" not in sch.explain()
    tb.compile(sch, "gpusim")(np.full((3, 50), 2, "float32"), y := np.ones(1, "float32"))
    assert y[0] == 600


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
    done = tb.auto_schedule(operators.softmax(8, 64).function, "cuda").func
    with pytest.warns(match="block `X` runs on a single GPU thread: it has no loop whose"):
        assert tb.structural_equal(tb.auto_schedule(scan, "cuda").func, scan)
    assert tb.structural_equal(tb.auto_schedule(done, "cuda").func, done)


def test_a_stage_that_is_placed_on_the_cpu_is_not_bound():
    placed = tb.Schedule(operators.layer_norm(9, 80).function)
    placed.place("S", "cpu")
    sch = tb.auto_schedule(placed.func, "cuda")
    tags = {name: sch.get(sch.get_loops(name)[0]).thread for name in "SY"}
    assert tags == {"S": None, "Y": "blockIdx.x"}
    assert "it is not placed on a GPU" in sch.explain()


@pytest.mark.parametrize("targets", [("gpusim", "cpu"), ("cpu", "gpusim")])
def test_each_kind_of_device_gets_its_own_rules(targets):
    stages = stage("P[i, j] = X[i, j] * 0.3", {"i": 64, "j": 64})
    stages = [stages, stage("Y[i, j] = P[63 - i, j] + 1.0", {"i": 64, "j": 64})]
    sch = tb.Schedule(function({"X": (64, 64), "Y": (64, 64)}, {"P": (64, 64)}, *stages))
    sch.place("P", "gpu")
    sch.place("Y", "host")
    for target in targets:
        sch = tb.auto_schedule(sch.func, target)
    assert sch.get(sch.get_loops("P")[0]).thread == "blockIdx.x"
    assert sch.get(sch.get_loops("Y")[-1]).kind == "vectorized"
    x, y = np.random.default_rng(0).standard_normal((2, 64, 64), "float32")
    tb.compile(sch, devices={"host": "cpu", "gpu": "gpusim"})(x, y)
    np.testing.assert_allclose(y, x[::-1] * 0.3 + 1, atol=1e-6)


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
    with nullcontext() if is_bound else pytest.warns(match="launch would depend on the contents"):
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


@pytest.mark.parametrize(
    ("body", "is_warned"),
    [
        ("for b in BX(1):\n for t in TX(1):\n  for i in range(64):\n   X[i] = X[i] + 1", True),
        ("for b in BX(1):\n for t in TX(2):\n  for i in range(32):\n   X[t * 32 + i] = 1", False),
        ("for b in BX(1):\n for i in range(8):\n  X[i] = 1\n for t in TX(8):\n  X[t] += 1", False),
        ("for i in range(8):\n X[0] = 1\n for t in TX(8):\n  X[t] += 1", False),
        ("total = X[0]\nfor i in range(64):\n total += total * X[i]\nX[0] = total", True),
        ("while X[0] < 9:\n X[0] += 1", True),
        ("for i in range(1):\n with T.block('X'):\n  X[i] = 1", False),
    ],
)
def test_a_kernel_of_one_thread_is_a_warning(body, is_warned):
    notes = []
    apply_rules(script("X: T.Buffer(64)", bound(body)), tb.Target("cuda"), Choices(), notes=notes)
    assert ["runs on a single GPU thread" in note for note in notes] == [True] * is_warned


def test_each_stage_is_explained():
    text = tb.auto_schedule(operators.softmax(8, 64).function, "cuda").explain()
    assert "row reduction: 16 threads for each row, 8 to a block" in text
    assert "row reduction: scheduled with `Y`" in text
    text = tb.auto_schedule(add(64, 64).function, "cuda").explain()
    assert "transpose declined: it reads no input across" in text and "element-wise: blocks" in text
    text = tb.auto_schedule(half_matmul(16, 16, 16), "cuda -arch=sm_75").explain()
    assert re.search("tensor cores declined: .* lacks sm_80", text) and "multiply-add" in text


def best_plan(program, arch="sm_80", sizes=None):
    device = Gpu(tb.Schedule(program), tb.Target(f"cuda -arch={arch}"), sizes=sizes or {})
    nest, instruction = device.read("C"), MULTIPLY_ADD
    if nest.inputs[0].dtype == "float16":
        instruction = warp_instruction(read_instruction("cuda.mma.f16"))
    return GpuPlanner(device, nest).choices([[instruction]])[0]


@pytest.mark.parametrize("arch", ["sm_80", "sm_86", "sm_87", "sm_89", "sm_90a", "sm_100", "sm_120"])
def test_large_products_get_large_tiles(arch):
    for program in operators.matmul(4096, 4096, 4096).function, half_matmul(4096, 4096, 4096):
        plan = best_plan(program, arch)
        assert (plan.block[:2], plan.stages) == ((128, 128), 3)


def test_tiles_follow_the_chip_and_the_sizes():
    few, many = (best_plan(half_matmul(512, 512, 512), arch).block for arch in ("sm_87", "sm_90"))
    assert few[0] * few[1] > many[0] * many[1]
    rows = half_matmul(Size("m", 1), 4096, 4096)
    assert best_plan(rows).block[0] == 128 and best_plan(rows, sizes={"m": 16}).block[0] == 16


def whole_numbers(*shapes):
    return [np.random.default_rng(each).integers(-4, 5, each).astype("float16") for each in shapes]


@each_seed(1, 40)
def test_a_search_can_take_any_plan(seed):
    rng = random.Random(seed)
    (m, n, k), layout = (rng.randrange(8, 90) for _ in "mnk"), rng.choice(["NN", "NT", "TN", "TT"])
    offered = []

    def choose(name, options):
        offered.extend(options)
        return rng.randrange(len(options))

    sch = apply_rules(half_matmul(m, n, k, layout), tb.Target("gpusim"), Choices(choose))
    assert sum("cuda.mma" in each for each in offered) > 1
    assert (
        any("multiply-add" in each for each in offered) and "a plan declined" not in sch.explain()
    )
    a, b = whole_numbers((m, k), (k, n))
    given = [each.T.copy() if letter == "T" else each for each, letter in zip((a, b), layout)]
    tb.compile(sch, "gpusim")(*given, c := np.ones((m, n), "float32"))
    np.testing.assert_array_equal(c, a.astype("float32") @ b)


@pytest.mark.sampled(4)
@pytest.mark.parametrize(("channels", "filters"), [(3, 13), (3, 16), (8, 13), (8, 16)])
def test_a_constant_filter_needs_no_packing_kernel(channels, filters):
    x, w = whole_numbers((2, channels, 6, 6), (filters, channels, 3, 3))
    y = np.ones((2, filters, 4, 4), "float32")
    statement = "Y[n, o, i, j] += T.float32(X[n, c, i + r, j + s]) * T.float32(W[o, c, r, s])"
    body = stage(statement, dict(zip("noij", y.shape)), dict(zip("crs", w.shape[1:])))
    buffers = {"X": (x.shape, "float16"), "W": (w.shape, "float16"), "Y": y.shape}
    sch = tb.auto_schedule(function(buffers, {}, body), "gpusim", constants=["W"])
    assert count_kernels(sch) == 2 and re.findall(r"(\w) packed by", sch.explain()) == ["X"]
    tb.compile(sch, "gpusim").with_constants(W=w)(x, y)
    windows = np.lib.stride_tricks.sliding_window_view(x.astype("float32"), (3, 3), axis=(2, 3))
    np.testing.assert_array_equal(y, np.einsum("ncijrs,ocrs->noij", windows, w))


@pytest.mark.sampled(2)
@pytest.mark.parametrize("columns", [21, 32])
def test_a_constant_global_gets_tensor_cores(columns):
    sch = tb.auto_schedule(with_constant(16, columns, 32, "float16"), "gpusim")
    assert count_kernels(sch) == 1 and "cuda.mma.f16" in str(sch.func)
    (x,), y = whole_numbers((16, 32)), np.ones((16, columns), "float32")
    tb.compile(sch, "gpusim")(x, y)
    expected = x.astype("float32") @ weights((32, columns), "float16")
    np.testing.assert_allclose(y, expected, atol=1e-4)
