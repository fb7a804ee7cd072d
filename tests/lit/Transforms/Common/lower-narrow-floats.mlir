// RUN: tir-opt %s --tir-lower-narrow-floats | FileCheck %s

// CHECK-LABEL: @widen
// CHECK-SAME: memref<i8>
// CHECK-NOT: f8E5M2
// CHECK: arith.bitcast
// EXAMPLE
func.func @widen(%A: memref<f8E5M2>, %B: memref<f32>) {
  %x = memref.load %A[] : memref<f8E5M2>
  %y = arith.extf %x : f8E5M2 to f32
  memref.store %y, %B[] : memref<f32>
  return
}
