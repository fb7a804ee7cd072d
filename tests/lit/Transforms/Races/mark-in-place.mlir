// RUN: tir-opt %s --tir-mark-in-place | FileCheck %s

// CHECK-LABEL: @negate
// CHECK-SAME: tir.in_place = array<i64: 1>
// EXAMPLE
func.func @negate(%A: memref<8xf32>, %B: memref<8xf32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c8 = arith.constant 8 : index
  tir.for parallel %i from %c0 extent %c8 step %c1 {
    %x = memref.load %A[%i] : memref<8xf32>
    %y = arith.negf %x : f32
    memref.store %y, %B[%i] : memref<8xf32>
  }
  return
}
