import pickle
import re

import ml_dtypes
import numpy as np
import pytest
import torch

import tirbridge as tb
from gpu_kit.cases import single
from support import simt_programs
from support.assembling import assemble
from support.running import assert_same, noise, run_everywhere, script
from support.simt_programs import kernel

FLOAT8S, NIBBLES = ["float8_e4m3fn", "float8_e5m2"], ["int4", "uint4"]
EVERYWHERE = {"targets": ["cpu", "gpusim"]}


def copy(source, target, count, value="X[i]"):
    buffers = f'X: T.Buffer({count}, "{source}"), Y: T.Buffer({count}, "{target}")'
    body = f"""
        for b in BX({-(-count // 64)}):
            for t in TX(64):
                i = b * 64 + t
                if i < {count}:
                    Y[i] = {value}
        """
    return kernel(buffers, body)


def assert_equal_floats(got, expected):
    got, expected = got.astype("float64"), expected.astype("float64")
    np.testing.assert_array_equal(got, expected)
    np.testing.assert_array_equal(np.signbit(got[got == 0]), np.signbit(expected[got == 0]))


@pytest.mark.parametrize("dtype", FLOAT8S)
@pytest.mark.parametrize("wide", ["float32", "float16", "bfloat16", "float64"])
def test_every_float8_converts_as_ml_dtypes_has_it(dtype, wide, tmp_path):
    every = np.arange(256, dtype="uint8").view(dtype)
    with np.errstate(all="ignore"):
        for _, got in run_everywhere(
            copy(dtype, wide, 256), every, every.astype("f").astype(wide), **EVERYWHERE
        ):
            assert_equal_floats(got, every)
        exact = np.sort(every.astype("float32"))
        ties = (exact[1:] + exact[:-1]) / 2
        beside = [np.nextafter(ties, np.float32(end)) for end in (-np.inf, np.inf)]
        ends = np.float32([464, 465, 61439, 61440, 1e30, np.inf, 1e-30])
        x = np.concatenate([exact, ties, *beside, ends, -ends]).astype(wide)
        expected = x.astype("float32").astype(dtype)
    function = copy(wide, dtype, len(x))
    for _, got in run_everywhere(function, x, np.zeros(len(x), dtype), **EVERYWHERE):
        assert_equal_floats(got, expected)
    assemble(tb.compile(function, "cuda"), tmp_path)


@pytest.mark.parametrize("dtype", FLOAT8S)
def test_float8_arithmetic_rounds_each_step(dtype):
    x = noise(100).astype(dtype)
    function = copy(dtype, dtype, 100, "T.max(X[i] * X[i] + 1.5, -X[i] * 3)")
    three, half = (np.array(each, dtype) for each in (3, 1.5))
    for _, got in run_everywhere(function, x, x, **EVERYWHERE):
        assert_equal_floats(got, np.maximum(x * x + half, -x * three))


@pytest.mark.parametrize("target", ["cpu", "gpusim"])
@pytest.mark.parametrize("dtype", FLOAT8S)
def test_float8_tensors_and_scalars(dtype, target):
    buffers = f'X: T.Buffer("n", "{dtype}"), s: T.{dtype}, Y: T.Buffer("n", "{dtype}")'
    function = script(buffers, "for i in range(n):\n    Y[i] = T.float32(X[i]) * s")
    x = torch.randn(37).to(getattr(torch, dtype))
    tb.compile(function, target)(x, 0.76, y := torch.empty_like(x))
    assert torch.equal(y.float(), (x.float() * 0.75).to(x.dtype).float())


@pytest.mark.parametrize("dtype", NIBBLES)
@pytest.mark.parametrize("count", [101, 128])
def test_nibbles_wrap_and_extend(dtype, count, tmp_path):
    wide = np.arange(count, dtype="int32") * 7 - 300
    narrow = wide.astype(dtype)
    for _, got in run_everywhere(
        copy("int32", dtype, count), wide, narrow[::-1].copy(), **EVERYWHERE
    ):
        assert got.tolist() == narrow.tolist()
    function = copy(dtype, "float32", count, "T.float32(X[i] * X[i] + 3) + T.float32(X[i] >> 1)")
    values = narrow.astype("int32")
    expected = (values * values + 3).astype(dtype).astype("float32") + (values >> 1)
    for _, got in run_everywhere(function, narrow, noise(count), **EVERYWHERE):
        np.testing.assert_array_equal(got, expected)
    assemble(tb.compile(copy("int32", dtype, count), "cuda"), tmp_path)


@pytest.mark.parametrize("dtype", NIBBLES)
@pytest.mark.parametrize("given", ["bytes", "torch bytes", "unpacked", "torch unpacked"])
def test_a_quantized_product_takes_weights_in_each_form(dtype, given):
    buffers = {"W": ((24, 64), dtype), "S": (24, 2), "X": (64,), "Y": (24,)}
    statement = "Y[i] += T.float32(W[i, k]) * S[i, k // 32] * X[k]"
    function = single(statement, buffers, {"i": 24}, {"k": 64})
    bits = np.random.default_rng(0).integers(0, 16, (24, 64)).astype("uint8")
    packed, scales, x = bits[:, ::2] | bits[:, 1::2] << 4, noise(24, 2), noise(64)
    weights = {
        "bytes": packed,
        "torch bytes": torch.from_numpy(packed),
        "unpacked": bits.view(getattr(ml_dtypes, dtype)),
        "torch unpacked": torch.from_numpy(bits).view(getattr(torch, dtype)),
    }[given]
    expected = (bits.view(dtype).astype("float64") * scales.repeat(32, 1)) @ x
    scheduled = (tb.compile(tb.auto_schedule(function, each), each) for each in ("cpu", "gpusim"))
    for runner in tb.interpret(function), *scheduled:
        runner(weights, scales, x, y := noise(24))
        assert_same(y, expected, rtol=1e-4)


def test_threads_that_share_a_byte_lose_no_store():
    buffers = 'X: T.Buffer((2, 50001), "int32"), Y: T.Buffer((50001, 2), "uint4")'
    body = "for j in T.parallel(2):\n    for i in range(50001):\n        Y[i, j] = X[j, i]"
    x, y = np.arange(100002, dtype="int32").reshape(2, -1) % 13, np.zeros((50001, 1), "uint8")
    tb.compile(script(buffers, body))(x, y)
    np.testing.assert_array_equal(y[:, 0], x[0] | x[1] << 4)


@pytest.mark.parametrize("dtype", [*FLOAT8S, *NIBBLES])
def test_shared_memory_holds_them(dtype, tmp_path):
    function = simt_programs.through_narrow_type(dtype)
    x = (noise(64) * 9).astype("float32" if "float" in dtype else "int32")
    for _, got in run_everywhere(function, x, x, **EVERYWHERE):
        np.testing.assert_array_equal(got, x.astype(dtype).astype(x.dtype)[::-1])
    assemble(tb.compile(function, "cuda"), tmp_path)


def test_an_array_of_another_type_is_refused():
    function = script('X: T.Buffer(8, "int4"), Y: T.Buffer(8, "int32")', "Y[0] = X[0]")
    for runner in tb.interpret(function), tb.compile(function):
        with pytest.raises(TypeError, match="`X` must have dtype int4"):
            runner(np.zeros(8, "int8"), np.zeros(8, "int32"))
        with pytest.raises(ValueError, match="`X` must have shape"):
            runner(np.zeros(8, "uint8"), np.zeros(8, "int32"))


def test_half_arithmetic_is_paired_on_a_gpu():
    buffers = dict.fromkeys("ABY", ((64, 4096), "float16"))
    function = single("Y[i, j] = A[i, j] * B[i, j] + A[i, j]", buffers, {"i": 64, "j": 4096})
    ptx = tb.compile(tb.auto_schedule(function, "cuda"), "cuda").source("ptx")
    assert re.search(r"(mul|fma)[.a-z]*\.f16x2", ptx)


def test_a_product_with_half_sums_uses_tensor_cores():
    buffers = dict.fromkeys("ABC", ((64, 64), "float16"))
    function = single("C[i, j] += A[i, k] * B[k, j]", buffers, {"i": 64, "j": 64}, {"k": 64})
    assert "mma.sync" in tb.compile(tb.auto_schedule(function, "cuda"), "cuda").source("ptx")
    a, b = (noise(64, 64, dtype="float16", seed=seed) for seed in (1, 2))
    tb.compile(tb.auto_schedule(function, "gpusim"), "gpusim")(a, b, c := a.copy())
    np.testing.assert_allclose(c, a.astype("f") @ b.astype("f"), atol=0.1)


def test_a_maximum_of_a_type_with_no_infinity():
    buffers = {"X": ((100,), "float8_e4m3fn"), "Y": ((1,), "float8_e4m3fn")}
    sch = tb.Schedule(single("Y[u] = T.max(Y[u], X[k])", buffers, {"u": 1}, {"k": 100}))
    sch.rfactor(sch.split(sch.get_loops("Y")[1], [None, 4])[0], 0)
    x = noise(100).astype("float8_e4m3fn")
    tb.compile(sch)(x, y := x[:1].copy())
    assert y[0] == x.astype("float32").max()


def test_unpacked_nibbles_are_never_read_as_packed():
    buffers = 'X: T.Buffer("n", "uint4"), Y: T.Buffer(1, "int32")'
    compiled = tb.compile(script(buffers, "for i in range(n):\n    Y[0] += T.int32(X[i]) + 100"))
    x, y = np.uint8([1, 2, 3, 4]), np.zeros(1, "int32")
    compiled(torch.from_numpy(x).view(torch.uint4), y)
    assert y[0] == 410


@pytest.mark.parametrize("target", ["cpu", "gpusim"])
def test_nibbles_can_be_constants(target, tmp_path):
    buffers = 'X: T.Buffer((3, "n"), "int4"), Y: T.Buffer((3, "n"), "int32")'
    compiled = tb.compile(script(buffers, "for i, j in T.grid(3, n): Y[i, j] = X[i, j]"), target)
    x = (np.arange(18).reshape(3, 6) * 5 % 16 - 8).astype("int8")
    packed = x.view("uint8")[:, ::2] & 15 | x.view("uint8")[:, 1::2] << 4
    for given, expected in [
        (x.astype("int4"), x),
        (packed, x),
        (x.astype("int4")[:, :5], x[:, :5]),
    ]:
        kernels = [bound := compiled.with_constants(X=given), pickle.loads(pickle.dumps(bound))]
        if target == "cpu":
            bound.export(tmp_path / "nibbles.so")
            kernels.append(tb.load(tmp_path / "nibbles.so"))
        for each in kernels:
            each(y := np.zeros(expected.shape, "int32"))
            np.testing.assert_array_equal(y, expected)
