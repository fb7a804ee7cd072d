// RUN: tir-opt %s --tir-vectorize=vector-bits=256 | FileCheck %s

// CHECK-LABEL: @masked_tail
// CHECK: vector.load {{.*}} vector<8xf32>
// CHECK: arith.mulf {{.*}} : vector<8xf32>
// CHECK: vector.store
// CHECK: vector.maskedload {{.*}} into vector<4xf32>
// CHECK: vector.maskedstore
// EXAMPLE
func.func @masked_tail(%A: memref<11xf32>, %Y: memref<11xf32>, %scale: f32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c11 = arith.constant 11 : index
  tir.for vectorized %i from %c0 extent %c11 step %c1 {
    %a = memref.load %A[%i] : memref<11xf32>
    %y = arith.mulf %a, %scale : f32
    memref.store %y, %Y[%i] : memref<11xf32>
  }
  return
}

// CHECK-LABEL: @symbolic
// CHECK: tir.for serial
// CHECK:   vector.store {{.*}} vector<4xf64>
// CHECK: scf.if
// CHECK:   vector.create_mask
// CHECK:   vector.maskedstore
func.func @symbolic(%Y: memref<?xf64>, %x: f64) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %n = memref.dim %Y, %c0 : memref<?xf64>
  tir.for vectorized %i from %c0 extent %n step %c1 {
    memref.store %x, %Y[%i] : memref<?xf64>
  }
  return
}

// CHECK-LABEL: @reversed_and_strided
// CHECK: vector.load
// CHECK: vector.shuffle {{.*}} [7, 6, 5, 4, 3, 2, 1, 0]
// CHECK: vector.scatter
func.func @reversed_and_strided(%A: memref<8xf32>, %Y: memref<24xf32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c3 = arith.constant 3 : index
  %c7 = arith.constant 7 : index
  %c8 = arith.constant 8 : index
  tir.for vectorized %i from %c0 extent %c8 step %c1 {
    %from = arith.subi %c7, %i : index
    %to = arith.muli %i, %c3 : index
    %a = memref.load %A[%from] : memref<8xf32>
    memref.store %a, %Y[%to] : memref<24xf32>
  }
  return
}
