// RUN: tir-opt %s --tir-lower-exits | FileCheck %s

// CHECK-LABEL: @search
// CHECK: %[[FLAG:.*]] = tir.alloc
// CHECK: tir.for
// CHECK: memref.load %[[FLAG]]
// CHECK-NOT: tir.break
// EXAMPLE
func.func @search(%A: memref<8xi1>, %B: memref<index>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c8 = arith.constant 8 : index
  tir.for serial %i from %c0 extent %c8 step %c1 {
    %found = memref.load %A[%i] : memref<8xi1>
    scf.if %found {
      tir.break
    }
    memref.store %i, %B[] : memref<index>
  }
  return
}
