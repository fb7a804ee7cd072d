"""The rules on signed bytes and on quantized weights."""

import numpy as np
import pytest

import tirbridge as tb
from support.programs import reduction, stages

VNNI = "cpu -mtriple=x86_64-linux-gnu -mcpu=cascadelake"


def dense(buffers, term, m, n, k):
    body = reduction("Y[vi, vj]", 1, f"Y[vi, vj] + {term}")
    return stages(buffers, ("Y", f"i:{m} j:{n} k!{k}", body))


@pytest.mark.parametrize("constants", [[], ["W"]])
@pytest.mark.parametrize(
    ("m", "n", "k", "instruction"),
    [(9, 100, 131, "s8s8.shifted"), (20, 64, 128, "s8s8.shifted"), (301, 70, 130, "u8s8")],
)
@pytest.mark.sampled(1)
def test_signed_bytes_take_one_dot_product(m, n, k, instruction, constants):
    buffers = f"X[{m}, {k}]:int8 W[{n}, {k}]:int8 Y[{m}, {n}]:int32"
    function = dense(buffers, "T.int32(X[vi, vk]) * T.int32(W[vj, vk])", m, n, k)
    sch = tb.auto_schedule(function, VNNI, constants=constants)
    assert f"instruction: x86.avx512vnni.{instruction}," in sch.explain()
    if not tb.Target("cpu").has("avx512vnni"):
        pytest.skip("this CPU lacks avx512vnni")
    x, w = (np.random.default_rng(rows).integers(-128, 128, (rows, k), "int8") for rows in (m, n))
    tb.compile(sch).with_constants(W=w)(x, y := np.zeros((m, n), "int32"))
    np.testing.assert_array_equal(y, 1 + x.astype("int32") @ w.T)


@pytest.mark.parametrize("constants", [[], ["W", "S"]])
@pytest.mark.parametrize(("m", "n", "k"), [(1, 70, 256), (100, 128, 256), (67, 90, 96)])
@pytest.mark.sampled(1)
def test_weights_of_four_bits(m, n, k, constants):
    buffers = f"X[{m}, {k}] W[{n}, {k // 2}]:uint8 S[{n}, {k // 32}] Y[{m}, {n}]"
    weight = "(T.float32((W[vj, vk // 2] >> (vk % 2 * 4)) & 15) - 8) * S[vj, vk // 32]"
    function = dense(buffers, f"X[vi, vk] * ({weight})", m, n, k)
    kernel = tb.compile(tb.auto_schedule(function, "cpu", constants=constants))
    rng = np.random.default_rng(0)
    x, s = (rng.integers(-3, 4, shape).astype("float32") for shape in ((m, k), (n, k // 32)))
    w = rng.integers(0, 256, (n, k // 2), "uint8")
    kernel.with_constants(W=w, S=s)(x, y := np.zeros((m, n), "float32"))
    levels = np.stack([w & 15, w >> 4], -1).reshape(n, k) - 8.0
    np.testing.assert_array_equal(y, 1 + x @ (levels * s.repeat(32, 1)).T)
