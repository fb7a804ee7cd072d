"""Calls, views, copies and globals of upstream's dialects go through the lowering."""

import numpy as np
import pytest

import tirbridge as tb
from support.running import run_both

NUMBERS = "".join(f"%c{n} = arith.constant {n} : index\n" for n in (0, 1, 4))
MODULES = {
    "one buffer for two parameters": f"""
        func.func private @add(%X: memref<4xi32>, %Y: memref<4xi32>) {{
          {NUMBERS}
          scf.for %i = %c0 to %c4 step %c1 {{
            %x = memref.load %X[%i] : memref<4xi32>
            %y = memref.load %Y[%c1] : memref<4xi32>
            %s = arith.addi %x, %y : i32
            memref.store %s, %Y[%c1] : memref<4xi32>
          }}
          return
        }}
        func.func @main(%k: index, %A: memref<4xi32>) {{
          call @add(%A, %A) : (memref<4xi32>, memref<4xi32>) -> ()
          return
        }}""",
    "an empty view for a parameter": f"""
        !view = memref<?xi32, strided<[1], offset: 3>>
        func.func private @first(%X: !view, %Y: memref<4xi32>) {{
          {NUMBERS}
          %n = memref.dim %X, %c0 : !view
          %any = arith.cmpi sgt, %n, %c0 : index
          scf.if %any {{
            %x = memref.load %X[%c0] : !view
            memref.store %x, %Y[%c1] : memref<4xi32>
          }}
          return
        }}
        func.func @main(%k: index, %A: memref<4xi32>) {{
          %v = memref.subview %A[3][%k][1] : memref<4xi32> to !view
          call @first(%v, %A) : (!view, memref<4xi32>) -> ()
          return
        }}""",
    "a strided copy": """
        func.func @main(%k: index, %A: memref<4xi32>) {
          %x = memref.subview %A[0][2][2] : memref<4xi32> to memref<2xi32, strided<[2]>>
          %y = memref.subview %A[1][2][2] : memref<4xi32> to memref<2xi32, strided<[2], offset: 1>>
          memref.copy %x, %y : memref<2xi32, strided<[2]>> to memref<2xi32, strided<[2], offset: 1>>
          return
        }""",
    "a constant mask, read by affine.load": """
        memref.global "private" constant @mask : memref<4xi1> = dense<[false, true, false, true]>
        func.func @main(%k: index, %A: memref<4xi32>) {
          %mask = memref.get_global @mask : memref<4xi1>
          affine.for %i = 0 to 4 {
            %m = affine.load %mask[%i] : memref<4xi1>
            %x = arith.extui %m : i1 to i32
            affine.store %x, %A[%i] : memref<4xi32>
          }
          return
        }""",
}


@pytest.mark.parametrize(("name", "second"), [*zip(MODULES, [1122, 10, 1, 1])])
def test_upstream_ops(name, second):
    (_, expected), (_, got) = run_both(
        tb.parse(MODULES[name]), 0, 10 ** np.arange(4, dtype="int32")
    )
    assert got.tolist() == expected.tolist() and got[1] == second
