"""`auto_tensorize` takes a plain block all the way to an instruction."""

import json
import re

import numpy as np
import pytest

import tirbridge as tb
from support.contractions import dense, nchwc, nhwc
from support.running import script
from support.scheduling import block_names, random_arguments, refused, scheduled
from tirbridge import script as T

FLOATS = ("float32",) * 3
S8S8 = "int8", "int8", "int32"
BF16 = "bfloat16", "bfloat16", "float32"

needs_library = pytest.mark.skipif(not tb.Target().has("avx2"), reason="this CPU lacks avx2")


def extreme_arguments(function, size):
    """Bytes take their whole range, and floats are small and whole, so that sums are exact."""
    rng, arrays = np.random.default_rng(size), random_arguments(function, size)
    for array in arrays:
        if array.dtype.itemsize == 1:
            array.view("uint8")[...] = rng.choice([0, 1, 127, 128, 255, 77], array.shape)
    return arrays


def tensorized(function, intrin=None, sizes=(5,), **options):
    """The schedule, once it has replayed and given the interpreter's result."""
    sch = tb.Schedule(function)
    tb.auto_tensorize(sch, "Y", intrin, **options)
    replay = tb.Schedule(function)
    tb.Trace.from_json(json.dumps(sch.trace.as_json())).apply_to_schedule(replay)
    assert str(replay.func) == str(sch.func) and "tir.tensorized" in str(sch.func)
    kernel = tb.compile(sch)
    for size in sizes:
        actual = extreme_arguments(function, size)
        expected = [array.copy() for array in actual]
        kernel(*actual)
        tb.interpret(function)(*expected)
        for got, wanted in zip(actual, expected):
            np.testing.assert_array_equal(got, wanted)
    return sch


def copies(sch):
    """The blocks that copy inputs."""
    return [name for name in block_names(sch) if not name.startswith("Y")]


@needs_library
@pytest.mark.parametrize(
    "function",
    [
        lambda: dense(13, 37, 11),
        lambda: dense(1, 1, 1),
        lambda: dense(7, 80, 8, S8S8),
        lambda: dense(9, 20, 7, BF16),
        lambda: nhwc(1, 3, 3, 20, stride=2),
        lambda: nhwc(2, 2, 1, 8, dilation=2),
    ],
)
@pytest.mark.sampled(3)
def test_the_library_takes_ragged_shapes(function):
    tensorized(function())


@needs_library
def test_symbolic_extents():
    tensorized(dense("m", 32, 8), sizes=(1, 15))
    tensorized(dense("m", "n", "k"), sizes=(3, 21))


@needs_library
def test_a_grouped_convolution_is_not_unfolded():
    sch = tensorized(nhwc(1, 2, 8, 32, groups=2))
    assert copies(sch) == ["W_global"]


@needs_library
@pytest.mark.parametrize("dtypes", [S8S8, BF16])
def test_rows_of_weights_are_interleaved_with_no_gather(dtypes):
    kernel = tb.compile(tensorized(nhwc(1, 2, 8, 32, dtypes)))
    assert "masked.gather" not in kernel.source("llvm")


@needs_library
def test_packed_operands_are_used_in_place():
    assert copies(tensorized(nchwc(3, 16, 32, side=2))) == []
    assert copies(tensorized(nchwc(9, 16, 64, side=1))) == []

    sch = tb.Schedule(dense(300, 1024, 1024))
    sch.transform_layout("Y", "W", lambda n, k: (n // 16, k // 4, n % 16, k % 4))
    tb.auto_tensorize(sch, "Y")
    assert copies(sch) == [] and "T.parallel" in sch.func.script()
    assert "by 1 along" not in sch.explain()
    kernel = tb.compile(sch)
    x, w, y = extreme_arguments(dense(300, 1024, 1024), 0)
    kernel(x, kernel.layouts["W"].map_array(w), y)
    np.testing.assert_array_equal(y, x.astype("float64") @ w.T.astype("float64"))


@T.prim_func
def layer(
    X: T.Buffer((5, 3, 3), "uint8"),
    W: T.Buffer((6, 5, 3, 3), "int8"),
    bias: T.Buffer((6,), "int32"),
    Z: T.Buffer((6, 3, 3), "int32"),
):
    P = T.alloc_buffer((5, 5, 5), "uint8")
    Y = T.alloc_buffer((6, 3, 3), "int32")
    for c, h, w in T.grid(5, 5, 5):
        with T.block("P"):
            vc, vh, vw = T.axis.remap("SSS", [c, h, w])
            inside = 1 <= vh <= 3 and 1 <= vw <= 3
            P[vc, vh, vw] = T.if_then_else(inside, X[vc, vh - 1, vw - 1], 0)
    for c, f, h, w, y, x in T.grid(5, 6, 3, 3, 3, 3):
        with T.block("Y"):
            vf, vh, vw, vc, vy, vx = T.axis.remap("SSSRRR", [f, h, w, c, y, x])
            with T.init():
                Y[vf, vh, vw] = bias[vf]
            Y[vf, vh, vw] += T.int32(W[vf, vc, vy, vx]) * T.int32(P[vc, vh + vy, vw + vx])
    for f, h, w in T.grid(6, 3, 3):
        with T.block("relu"):
            vf, vh, vw = T.axis.remap("SSS", [f, h, w])
            Z[vf, vh, vw] = T.max(Y[vf, vh, vw], 0)


@needs_library
def test_a_producer_a_bias_and_an_epilogue():
    assert {"P", "relu"} <= {*block_names(tensorized(layer))}


def batched(n, statement, init="", shapes=("3, 5, 8", "3, 8, {n}", "3, 5, {n}")):
    x, w, y = (shape.format(n=n) for shape in shapes)
    return script(
        f'X: T.Buffer(({x}), "int8"), W: T.Buffer(({w}), "int8"), Y: T.Buffer(({y}), "int32")',
        f"""
        for b, i, j, k in T.grid(3, 5, {n}, 8):
            with T.block("Y"):
                vb, vi, vj, vk = T.axis.remap("SSSR", [b, i, j, k])
                {init and "with T.init(): " + init}
                Y[vb, vi, vj] += {statement}
        """,
    )


@needs_library
@pytest.mark.parametrize("n, init", [(16, ""), (19, ""), (19, "Y[vb, vi, vj] *= 2")])
def test_a_batch_that_goes_on_from_earlier_values(n, init):
    tensorized(batched(n, "T.int32(X[vb, vi, vk]) * T.int32(W[vb, vk, vj])", init))


@needs_library
@pytest.mark.parametrize("n", [16, 7])
def test_one_buffer_as_both_operands(n):
    shapes = "3, 16, 8", "1,", "3, 5, {n}"
    tensorized(batched(n, "T.int32(X[vb, vi, vk]) * T.int32(X[vb, vj, vk])", shapes=shapes))


@needs_library
def test_a_loop_variable_in_place_of_its_iterator():
    tensorized(batched(7, "T.int32(X[b, i, vk]) * T.int32(W[vb, k, j])", "Y[b, i, j] = 0"))


def test_reindex_picks_one_of_several_subscripts():
    function = batched(5, "T.int32(X[vb, vi, vk]) * T.int32(X[vb, 4 - vj, vk])")
    with scheduled(function) as sch:
        with refused(sch, "subscript must be from 0 to 1"):
            sch.reindex("Y", "X", subscript=2)
        sch.reindex("Y", "X", subscript=1)
        assert "X[vb, vi, vk]) * T.int32(X_reindex[vb, vj, vk]" in sch.func.script()


def register(name, shapes, loops, statement, impl=None):
    """An instruction on float32, by default with a scalar implementation."""
    parameters = ", ".join(f'{n}: T.Buffer({s}, "float32")' for n, s in zip("ABC", shapes))
    nest = [f"{'    ' * at}for {v} in range({n}):" for at, (v, n) in enumerate(loops.items())]
    body = "\n".join([*nest, "    " * len(loops) + statement])
    desc = script(parameters, body)
    tb.TensorIntrin.register(name, desc, script(parameters, impl or body), override=True)
    return name


CUBE = {"i": 4, "j": 4, "k": 4}
OWN = {
    "dot": ([(8,), (8,), (1,)], {"k": 8}, "C[0] += A[k] * B[k]"),
    "outer": (
        [(2,), (8,), (2, 8)],
        {"i": 2, "j": 8},
        "C[i, j] += A[i] * B[j]",
        "for i in T.unroll(2):\n    C[i, 0:8] += T.broadcast(A[i], 8) * B[0:8]",
    ),
    "transposed": ([(4, 4)] * 3, CUBE, "C[j, i] += A[k, i] * B[k, j]"),
    "interleaved": ([(4, 4), (2, 4, 2), (4, 4)], CUBE, "C[i, j] += A[i, k] * B[k // 2, j, k % 2]"),
}


@pytest.mark.parametrize("name", OWN)
@pytest.mark.sampled(2)
def test_an_instruction_of_the_users(name):
    tensorized(dense(7, 9, 10, FLOATS), register(f"test.{name}", *OWN[name]))


def test_a_convolution_becomes_a_matmul():
    loops = dict.fromkeys("ijk", 16)
    name = register("test.matmul", [(16, 16)] * 3, loops, "C[i, j] += A[i, k] * B[k, j]")
    sch = tb.Schedule(nhwc(4, 16, 64, 64, FLOATS))
    tb.auto_tensorize(sch, "Y", name)
    *_, step = [line for line in sch.trace.as_python() if "transform_block_layout" in line]
    fused = tb.IndexMap.from_func(eval(step[step.index("lambda") : -1]))
    assert fused.is_equivalent_to(
        lambda n, h, w, c, rh, rw, rc: (256 * n + 16 * h + w, c, 192 * rh + 64 * rw + rc)
    )
    tensorized(nhwc("n", 2, 4, 6, FLOATS, groups=2, stride=2), name, sizes=(1, 5))


@pytest.mark.parametrize(
    "target, dtypes, mnemonic",
    [
        ("cpu -mtriple=x86_64-linux-gnu -mcpu=cascadelake", ("uint8", "int8", "int32"), "vpdpbusd"),
        ("cpu -mtriple=x86_64-linux-gnu -mcpu=znver4", BF16, "vdpbf16ps"),
        ("cpu -mtriple=aarch64-linux-gnu -mcpu=neoverse-v1", S8S8, "sdot"),
    ],
)
def test_the_sums_stay_in_registers(target, dtypes, mnemonic):
    sch = tb.Schedule(dense(48, 64, 1024, dtypes))
    tb.auto_tensorize(sch, "Y", target=target)
    stretches = re.split(r"^\.LBB.*$", tb.compile(sch, target).source("asm"), flags=re.M)
    loop = max(stretches, key=lambda text: text.count(mnemonic))
    loop = loop[: loop.rindex(mnemonic)]
    assert loop.count(mnemonic) >= 20 and not re.search(r"\b(r?sp)\b", loop)


def test_refusals_change_nothing():
    old = "cpu -mtriple=x86_64-linux-gnu -mcpu=nehalem"
    depthwise = batched(5, "T.int32(X[vb, vi, vk]) * T.int32(W[vb, vk, vi])")
    split = tb.Schedule(dense(8, 16, 8))
    split.split(split.get_loops("Y")[1], [2, 8])
    split.reorder(*split.get_loops("Y")[::-1])
    for function, options, reason in [
        (dense(4, 4, 4, FLOATS), {}, r"it computes addf\(float32, mulf\(float32, float32\)\)"),
        (dense(4, 4, 4), {"intrin": "arm.sdot"}, r"muli\(uint8, int8\)\), not .*\(int8, int8\)"),
        (dense(4, 4, 4), {"target": old}, "`x86.avx2.u8s8` matches, but .* lacks avx2"),
        (dense(4, 4, 4), {"intrin": "x86.avx2.u8"}, "did you mean"),
        (depthwise, {"intrin": "arm.sdot"}, "no spatial iterator indexes just `Y` and `W`"),
        (split.func, {"intrin": "x86.avx2.u8s8"}, "not split"),
        (T.from_source(depthwise.script().replace("5, 8):", "5, 0):")), {}, "`vk` never runs"),
    ]:
        sch = tb.Schedule(function)
        with refused(sch, reason):
            tb.auto_tensorize(sch, "Y", **options)
        assert len(sch.trace) == 0
