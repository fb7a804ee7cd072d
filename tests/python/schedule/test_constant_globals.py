"""Constant globals in schedules, in keys and in the lowering."""

import pickle
import subprocess

import numpy as np
import pytest

import tirbridge as tb
from support.running import numpy_type, script
from tirbridge.ir.dtypes import DTYPES
from tirbridge.runtime.binaries import find_binary
from tirbridge.tuning.keys import function_key

RANDOM = np.random.default_rng(0)
W = RANDOM.integers(-4, 5, (20, 24)).astype("float32")
X = RANDOM.integers(-4, 5, (4, 24)).astype("float32")


def spell(array, form):
    """The attribute, and what must follow the module."""
    if form == "resource":
        blob = f'blob: "0x08000000{array.tobytes().hex()}"'
        return "dense_resource<blob>", f"{{-# dialect_resources: {{builtin: {{{blob}}}}} #-}}"
    if form == "splat":
        return f"dense<{float(array.flat[0])}>", ""
    data = np.packbits(array, bitorder="little") if array.dtype == bool else array
    return f'dense<"0x{data.tobytes().hex()}">', ""


def dense_layer(w, form="dense", rows=4, dtype="f32", total="f32"):
    (n, k), (value, resources) = w.shape, spell(w, form)
    x, y = f"memref<{rows}x{k}x{dtype}>", f"memref<{rows}x{n}x{total}>"
    maps = ", ".join(f"affine_map<(i, j, k) -> ({each})>" for each in ("i, k", "j, k", "i, j"))
    return tb.from_linalg(f"""
        memref.global "private" constant @W : memref<{n}x{k}x{dtype}> = {value}
        func.func @layer(%X: {x}, %Y: {y}) {{
          %W = memref.get_global @W : memref<{n}x{k}x{dtype}>
          %zero = arith.constant {"0.0" if "f" in total else "0"} : {total}
          linalg.fill ins(%zero : {total}) outs(%Y : {y})
          linalg.matmul indexing_maps = [{maps}] ins(%X, %W : {x}, memref<{n}x{k}x{dtype}>)
                        outs(%Y : {y})
          return
        }}
        {resources}""")["layer"]


def check_layer(runner, w=W, x=X, dtype="float32"):
    y = np.ones((len(x), len(w)), dtype)
    runner(x, y)
    np.testing.assert_array_equal(y, x.astype(dtype) @ w.astype(dtype).T)


@pytest.mark.parametrize("form", ["dense", "resource"])
def test_a_layout_repacks_the_data(form):
    sch = tb.Schedule(dense_layer(W, form))
    sch.transform_layout("matmul", "W", lambda n, k: (n // 8, k, n % 8), pad_value=0)
    sch.transform_layout("matmul", "W", lambda a, k, b: (a, k // 4, b, k % 4))
    text = str(sch.func)
    assert "memref<3x6x8x4xf32>" in text and text.count("memref.global") == 1
    replay = tb.Schedule(dense_layer(W, form))
    sch.trace.apply_to_schedule(replay)
    assert tb.structural_equal(replay.func, sch.func)
    for program in sch.func, tb.parse(text), pickle.loads(pickle.dumps(sch.func)):
        check_layer(tb.interpret(program))
    kernel = tb.compile(sch)
    check_layer(kernel)
    assert not kernel.layouts
    command = [find_binary("tir-opt"), "--tir-to-llvm"]
    lowered = subprocess.run(command, input=text, text=True, capture_output=True, check=True)
    assert "alignment = 64 : i64} : !llvm.array<2304 x i8>" in lowered.stdout


def copier(array, form, extra=""):
    """`Y` is the constant, and `Z` its first row, which is read through a view."""
    element, (value, resources) = DTYPES[array.dtype.name], spell(array, form)
    rows, columns = array.shape
    whole, row = f"memref<{rows}x{columns}x{element}>", f"memref<{columns}x{element}>"
    return tb.parse(f"""
        memref.global "private" constant @Y : {whole} = {value}
        func.func @f(%Y: {whole} {{tir.name = "Y"}}, %Z: {row}) {{
          %c0 = arith.constant 0 : index
          %c1 = arith.constant 1 : index
          %rows = arith.constant {rows} : index
          %columns = arith.constant {columns} : index
          scf.for %i = %c0 to %rows step %c1 {{
            scf.for %j = %c0 to %columns step %c1 {{
              %W = memref.get_global @Y : {whole}
              %w = memref.load %W[%i, %j] : {whole}
              memref.store %w, %Y[%i, %j] : {whole}
            }}
          }}
          %again = memref.get_global @Y : {whole}
          %first = memref.reinterpret_cast %again to offset: [0], sizes: [{columns}], strides: [1]
                   : {whole} to {row}
          memref.copy %first, %Z : {row} to {row}
          return
        }}
        {extra}
        {resources}""")


KINDS = [("bfloat16", "dense", 5), ("bool", "dense", 41), ("float32", "splat", 41)]
KINDS += [
    pytest.param(dtype, form, rows, marks=pytest.mark.long)
    for dtype in ("bool", "int8", "float16", "bfloat16", "int64", "float64")
    for form in ("dense", "resource")
    for rows in (3, 43)
]


@pytest.mark.parametrize(("dtype", "form", "rows"), KINDS)
def test_a_view_keeps_the_old_data(dtype, form, rows):
    array = RANDOM.integers(0, 3, (rows, 30)).astype(numpy_type(dtype))
    if form == "splat":
        array[...] = 1.5
    sch = tb.Schedule(copier(array, form))
    # The parameter has the global's own name.
    sch.transform_layout("root", "Y_1", lambda i, j: (j // 4, i, j % 4), pad_value=1)
    assert str(sch.func).count("memref.global") == 2
    for runner in tb.compile(sch), tb.interpret(sch.func):
        y, z = np.zeros_like(array), np.zeros_like(array[0])
        runner(y, z)
        np.testing.assert_array_equal(y, array)
        np.testing.assert_array_equal(z, array[0])


def test_another_function_keeps_the_old_data():
    layer = dense_layer(W, "resource")
    sch = tb.Schedule(tb.Module({"a": layer, "b": layer}))
    sch.work_on("b")
    sch.transform_layout("matmul", "W", lambda n, k: (k, n))
    kernel = tb.compile(sch)
    check_layer(kernel["a"])
    check_layer(kernel["b"])


def test_a_refused_layout_changes_nothing():
    sch = tb.Schedule(dense_layer(W))
    with pytest.raises(tb.ScheduleError, match=r"lay out `W`: .* needs a pad_value"):
        sch.transform_layout("matmul", "W", lambda n, k: (n // 8, k, n % 8))
    with sch._all_or_nothing(keeps=False):
        sch.transform_layout("matmul", "W", lambda n, k: (k, n))
    with pytest.raises(tb.ScheduleError, match="it is a constant, not scratch"):
        sch.set_scope("matmul", "W", "local")
    sch.split(sch.get_loops("matmul")[0], [2, 2])
    assert "memref<20x24xf32>" in str(sch.func)
    check_layer(tb.interpret(sch.func))


def test_the_other_primitives_take_a_constant():
    sch = tb.Schedule(dense_layer(W))
    sch.pad_einsum("matmul", [1, 8, 1])
    sch.compute_inline(sch.cache_read("W_pad", "W", "global"))
    sch.reindex("matmul", "W_pad")
    check_layer(tb.compile(sch))


@pytest.mark.long
def test_tensor_cores_read_a_constant():
    w, x = (RANDOM.integers(-3, 4, (64, 64)).astype("float16") for _ in range(2))
    sch = tb.auto_schedule(dense_layer(w, "resource", 64, "f16"), "cuda")
    assert "mma.sync" in tb.compile(sch, "cuda").source("ptx")
    check_layer(tb.compile(sch, "gpusim"), w, x)


@pytest.mark.parametrize("form", ["dense", "resource"])
def test_one_element_tells_programs_apart(form, tmp_path, monkeypatch):
    monkeypatch.setenv("TIRBRIDGE_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("TIRBRIDGE_CACHE_SIZE", "10M")
    other = W.copy()
    other[-1, -1] += 1
    first, second, again = (dense_layer(each, form) for each in (W, other, W))
    assert function_key(first) == function_key(again) != function_key(second)
    assert tb.structural_equal(first, again) and not tb.structural_equal(first, second)
    for function, w in (first, W), (second, other), (again, W):
        check_layer(tb.compile(function), w, np.ones_like(X))
    assert len(list(tmp_path.iterdir())) == 2


@pytest.mark.parametrize("is_global", [False, True])
@pytest.mark.parametrize("pad_value", [0, float("inf")])
def test_pad_einsum_reads_the_padding_of_a_layout(is_global, pad_value):
    body = """
        for i, j, k in T.grid(4, 20, 24):
            with T.block("matmul"):
                vi, vj, vk = T.axis.remap("SSR", [i, j, k])
                with T.init():
                    Y[vi, vj] = 0
                Y[vi, vj] += X[vi, vk] * W[vj, vk]
    """
    parameters = "X: T.Buffer((4, 24)), W: T.Buffer((20, 24)), Y: T.Buffer((4, 20))"
    sch = tb.Schedule(dense_layer(W) if is_global else script(parameters, body))
    sch.transform_layout("matmul", "W", lambda n, k: (n // 8, k // 5, n % 8, k % 5), pad_value)
    with pytest.raises(tb.ScheduleError, match="must index `W` by itself"):
        sch.pad_einsum("matmul", [1, 16, 5])
    sch.pad_einsum("matmul", [1, 8, 5])
    text = str(sch.func)
    assert "W_pad" not in text
    # Only padding of zeros lets the extra terms into the sum.
    assert ("scf.if" in text.partition('"matmul"')[2]) == bool(pad_value)
    kernel = tb.compile(sch)
    check_layer(kernel if is_global else kernel.with_constants(W=W))


def test_the_rules_store_a_ragged_constant_for_an_instruction():
    target = "cpu -mtriple=x86_64-linux-gnu -mcpu=cascadelake"
    w, x = (RANDOM.integers(-9, 9, (n, 67)).astype("int8") for n in (41, 4))
    sch = tb.auto_schedule(dense_layer(w, "resource", 4, "i8", "i32"), target)
    text = str(sch.func)
    assert "tir.tensorized" in text and "memref<41x67xi8>" not in text and "W_pad" not in text
    check_layer(tb.interpret(sch.func), w, x, "int32")
