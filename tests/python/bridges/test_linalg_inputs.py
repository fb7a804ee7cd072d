"""Gathers and float tests come in from linalg, and foreign input says what to do."""

import re
import shlex
import subprocess

import numpy as np
import pytest
from mlir import ir

import tirbridge as tb
from tirbridge.ir.context import to_bytecode
from tirbridge.runtime.binaries import find_binary

VECTOR = "tensor<4xf32>"
NUMPY_TYPES = {"i8": "int8", "i32": "int32", "i64": "int64", "index": "int64"}


def gather(source, indices, axes, result):
    x, i, y = f"tensor<{source}xf32>", f"tensor<{indices}>", f"tensor<{result}xf32>"
    return f"""func.func @f(%x: {x}, %i: {i}) -> {y} {{
      %y = tensor.gather %x[%i] gather_dims({axes}) : ({x}, {i}) -> {y}
      return %y : {y}
    }}"""


@pytest.mark.parametrize(
    ("source", "indices", "axes", "result", "shape"),
    [
        ("3x4x5", "6x2x1xi32", [0], "6x2x4x5", (6, 2, 4, 5)),
        ("3x4x5", "6x2x1xindex", [1], "6x2x3x1x5", (6, 2, 3, 1, 5)),
        ("?x4x?", "?x2x2xi64", [0, 2], "?x2x4", (6, 2, 4)),
        ("?x?x?", "?x?x1xi8", [1], "?x?x?x?", (6, 2, 3, 5)),
        ("3x4x5", "6x2x3xi32", [0, 1, 2], "6x2", (6, 2)),
    ],
)
def test_gather(source, indices, axes, result, shape):
    random = np.random.default_rng(0)
    x = random.standard_normal((3, 4, 5), "float32")
    bounds = [x.shape[axis] for axis in axes]
    ids = random.integers(0, bounds, (6, 2, len(axes)))
    ids = ids.astype(NUMPY_TYPES[re.search(r"x(i.*)", indices)[1]])
    wanted = np.moveaxis(x, axes, range(len(axes)))[tuple(np.moveaxis(ids, -1, 0))]
    kernel, y = (
        tb.compile(tb.from_linalg(gather(source, indices, axes, result))),
        np.empty(shape, "f"),
    )
    kernel(x, ids, y)
    np.testing.assert_array_equal(y, wanted.reshape(shape))
    for wrong in -1, bounds[-1]:
        ids[0, 0, -1] = wrong
        with pytest.raises(tb.BoundsError):
            kernel(x, ids, y)


@pytest.mark.parametrize("real", ["f16", "f32", "f64"])
def test_clamps_and_kinds_of_floats(real):
    floats, flags = f"tensor<8x{real}>", "tensor<8xi1>"
    results = ", ".join([flags, flags, flags, floats])
    function = tb.from_linalg(f"""func.func @f(%x: {floats}) -> ({results}) {{
      %low = arith.constant dense<-0.75> : {floats}
      %high = arith.constant dense<1.5> : {floats}
      %nan = math.isnan %x : {floats}
      %inf = math.isinf %x : {floats}
      %finite = math.isfinite %x : {floats}
      %clamped = math.clampf %x to [%low, %high] : {floats}
      return %nan, %inf, %finite, %clamped : {results}
    }}""")
    x = np.array([np.nan, np.inf, -np.inf, 0, 0.3, -0.9, 60000, 1e-7], f"float{real[1:]}")
    wanted = [np.isnan(x), np.isinf(x), np.isfinite(x), x.clip(-0.75, 1.5)]
    for program in function, tb.auto_schedule(function):
        outputs = list(map(np.zeros_like, wanted))
        tb.compile(program)(x, *outputs)
        np.testing.assert_equal(outputs, wanted)


def unary(op, kind=VECTOR):
    return f"func.func @f(%x: {kind}) -> {kind} {{\n  %y = {op}\n  return %y : {kind}\n}}"


def parse_foreign(text):
    context = ir.Context()
    context.allow_unregistered_dialects = True
    return ir.Module.parse(text, context)


@pytest.mark.parametrize(
    ("op", "kind", "advice"),
    [
        ("stablehlo.abs", VECTOR, "`stablehlo` is not supported; .*legalize-to-linalg"),
        ("torch.aten.abs", "!torch.vtensor<[4],f32>", "`torch` is not supported; .*from_torch"),
        ("onnx.Abs", VECTOR, "`onnx` is not supported; .*torch-mlir"),
        ("tosa.abs", VECTOR, "`tosa` is not supported; .*tosa-to-linalg"),
        ("mine.abs", VECTOR, "`mine` is not supported; lower it to linalg"),
    ],
)
def test_a_foreign_dialect_says_how_to_lower_it(op, kind, advice):
    generic = unary(f'"{op}"(%x) : ({kind}) -> {kind}', kind)
    custom = unary(f"{op} %x : ({kind}) -> {kind}", kind)
    module = parse_foreign(generic)
    for program in generic, custom, to_bytecode(module.operation), module:
        with pytest.raises(tb.ScriptError, match=advice):
            tb.from_linalg(program)


def test_the_advice_on_tosa_works():
    text = unary(f"tosa.abs %x : ({VECTOR}) -> {VECTOR}")
    with pytest.raises(tb.ScriptError, match=r"model\.mlir:2") as caught:
        tb.from_linalg(text, filename="model.mlir")
    flags = shlex.split(re.search(r"`tir-opt (.*)`", str(caught.value))[1])
    lowered = subprocess.check_output([find_binary("tir-opt"), *flags], input=text, text=True)
    x, y = np.array([-1.5, 2, -0.25, 0], "float32"), np.zeros(4, "float32")
    tb.compile(tb.from_linalg(lowered))(x, y)
    np.testing.assert_array_equal(y, abs(x))


def test_bytecode_that_is_too_new_says_to_use_text():
    data = to_bytecode(parse_foreign("func.func @f() { return }").operation)
    later = re.sub(rb"MLIR\d\d\.", b"MLIR99.", data, count=1)
    assert list(tb.from_linalg(later)) == ["f"]
    for program, writer in [
        (data[:4] + b"\x7f" + data[5:], "a later MLIR"),
        (later.replace(b"return", b"retire"), "MLIR 99"),
    ]:
        with pytest.raises(tb.ScriptError, match=f"{writer} wrote it.*save the module as text"):
            tb.from_linalg(program)
    with pytest.raises(tb.ScriptError, match=r"cannot read the bytecode: (?!.*as text)"):
        tb.from_linalg(data[:-9])
