// RUN: tir-opt %s --tir-lower-to-runtime | FileCheck %s

// CHECK-LABEL: func.func private @assertion
// CHECK:      } else {
// CHECK:        llvm.call @tirbridge_fail(
// EXAMPLE
func.func private @assertion(%holds: i1) {
  cf.assert %holds, "it does not hold"
  return
}

// CHECK-LABEL: func.func private @arithmetic
// CHECK: llvm.intr.fmuladd
// CHECK: math.fma
// CHECK: call @log1pf
func.func private @arithmetic(%x: f32) -> f32 {
  %0 = math.fma %x, %x, %x fastmath<contract> : f32
  %1 = math.fma %0, %x, %x : f32
  %2 = math.log1p %1 : f32
  return %2 : f32
}
