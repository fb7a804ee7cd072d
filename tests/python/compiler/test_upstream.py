"""A stock `mlir-opt`, with no plugin, reads what the pipelines give."""

import re
import subprocess

import numpy as np
import pytest

import tirbridge as tb
from support import contractions
from support.contractions import contraction
from support.paths import MLIR_OPT
from support.running import script
from tirbridge.runtime.binaries import find_binary


def dot_products():
    sch = tb.Schedule(contractions.dense(16, 32, 16))
    target = "cpu -mtriple=x86_64-linux-gnu -mcpu=cascadelake"
    tb.auto_tensorize(sch, sch.get_child_blocks("root")[0], target=target)
    return sch.mod


def tensor_cores():
    loops = dict.fromkeys("ijk", 32)
    sch = tb.Schedule(contraction("float16", [(32, 32)] * 3, loops, "i, j", "i, k", "k, j"))
    tb.auto_tensorize(sch, "C", target="gpusim")
    return sch.mod


def strided():
    parameters = 'A: T.Buffer(("n",), "uint8", strides=("s",)), B: T.Buffer(("n",), "uint8")'
    return script(parameters, "for i in range(n):\n    B[i] = A[i] // B[i]")


def placed():
    body = """
    S = T.alloc_buffer((8,))
    for i in range(8):
        with T.block("S"):
            S[i] = A[i] + 1
    for i in range(8):
        with T.block("A"):
            A[i] = S[7 - i]
    """
    sch = tb.Schedule(script("A: T.Buffer((8,))", body))
    sch.place("S", tb.VirtualDevice("first", target="cpu"))
    sch.place("A", tb.VirtualDevice("second", target="cpu"))
    return sch.mod


def packed():
    body = 'for i in range(14):\n    with T.block("B"):\n        B[i] = A[i]'
    sch = tb.Schedule(script("A: T.Buffer((14,)), B: T.Buffer((14,))", body))
    sch.transform_layout("B", "A", lambda i: (i // 4, i % 4), pad_value=0)
    return sch.mod


@pytest.mark.parametrize(
    ("make", "pipeline"),
    [
        (dot_products, "--tir-to-upstream"),
        (tensor_cores, "--tir-to-gpu"),
        *((m, p) for m in (strided, placed, packed) for p in ("--tir-to-upstream", "--tir-to-gpu")),
    ],
)
def test_no_op_or_type_of_tir_is_left(make, pipeline):
    def run(*command, given):
        done = subprocess.run(command, input=given, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr[:500]
        return done.stdout

    lowered = run(find_binary("tir-opt"), pipeline, given=str(make()))
    # Shared buffers keep these two, whose values are builtin attributes.
    labels = {"tir.name", "tir.shape"} if make is tensor_cores else set()
    assert set(re.findall(r"\btir\.\w+", run(MLIR_OPT, given=lowered))) <= labels


@pytest.mark.parametrize("writer", ["func.call @set(%T) : (memref<2xi8>) -> ()", "{store}"])
def test_a_store_to_a_constant_is_refused(writer):
    store = "%x = affine.load %T[0] : memref<2xi8> affine.store %x, %T[1] : memref<2xi8>"
    module = tb.parse(f"""
        memref.global "private" constant @table : memref<2xi8> = dense<[1, 2]>
        func.func private @set(%T: memref<2xi8>) {{ {store} return }}
        func.func @main() {{
          %T = memref.get_global @table : memref<2xi8>
          {writer.format(store=store)}
          return
        }}""")
    with pytest.raises(tb.CompileError, match="`table` is constant"):
        tb.compile(module)


def test_a_write_through_a_base_buffer_is_an_output():
    module = tb.parse("""func.func @main(%x: f32, %B: memref<2xf32>) {
        %base, %rest:3 = memref.extract_strided_metadata %B
            : memref<2xf32> -> memref<f32>, index, index, index
        memref.store %x, %base[] : memref<f32>
        return }""")
    for prepare in tb.interpret, tb.compile:
        prepare(module)(3.0, b := np.zeros(2, "float32"))
        assert b.tolist() == [3, 0]
