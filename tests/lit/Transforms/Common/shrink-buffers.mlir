// RUN: tir-opt %s --tir-shrink-buffers | FileCheck %s

// CHECK-LABEL: @window
// CHECK: %T = tir.alloc() : memref<1x3xf32>
// CHECK: memref.store %{{.*}}, %T[%c0, %j]
// CHECK: memref.load %T[%c0, %c2]
// EXAMPLE
func.func @window(%A: memref<10xf32>, %Y: memref<8xf32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %c3 = arith.constant 3 : index
  %c8 = arith.constant 8 : index
  tir.for serial %i from %c0 extent %c8 step %c1 {
    %T = tir.alloc() : memref<8x10xf32>
    tir.for serial %j from %c0 extent %c3 step %c1 {
      %at = arith.addi %i, %j : index
      %a = memref.load %A[%at] : memref<10xf32>
      memref.store %a, %T[%i, %at] : memref<8x10xf32>
    }
    %last = arith.addi %i, %c2 : index
    %t = memref.load %T[%i, %last] : memref<8x10xf32>
    memref.store %t, %Y[%i] : memref<8xf32>
  }
  return
}

// CHECK-LABEL: @unbounded
// CHECK: %T = tir.alloc() : memref<16xi32>
func.func @unbounded(%I: memref<8xi32>, %Y: memref<8xi32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c8 = arith.constant 8 : index
  %T = tir.alloc() : memref<16xi32>
  tir.for serial %i from %c0 extent %c8 step %c1 {
    %raw = memref.load %I[%i] : memref<8xi32>
    %at = arith.index_cast %raw : i32 to index
    memref.store %raw, %T[%at] : memref<16xi32>
    %t = memref.load %T[%at] : memref<16xi32>
    memref.store %t, %Y[%i] : memref<8xi32>
  }
  return
}
