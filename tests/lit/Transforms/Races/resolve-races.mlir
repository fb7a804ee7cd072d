// RUN: tir-opt %s --split-input-file --verify-diagnostics --tir-resolve-races | FileCheck %s

// CHECK-LABEL: @private_scratch
// CHECK: tir.for parallel
// CHECK-NEXT: tir.alloc
// EXAMPLE
func.func @private_scratch(%A: memref<8xf32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c8 = arith.constant 8 : index
  %S = tir.alloc() : memref<f32>
  tir.for parallel %i from %c0 extent %c8 step %c1 {
    %x = memref.load %A[%i] : memref<8xf32>
    memref.store %x, %S[] : memref<f32>
    %y = memref.load %S[] : memref<f32>
    memref.store %y, %A[%i] : memref<8xf32>
  }
  return
}

// -----

// CHECK-LABEL: @scatter
// CHECK-NOT: parallel
func.func @scatter(%N: memref<8xindex>, %A: memref<8xindex>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c8 = arith.constant 8 : index
  // expected-warning @below {{loop `i` is not parallel but runs in order}}
  tir.for parallel %i from %c0 extent %c8 step %c1 {
    %n = memref.load %N[%i] : memref<8xindex>
    // expected-note @below {{the write}}
    memref.store %i, %A[%n] : memref<8xindex>
  }
  return
}
