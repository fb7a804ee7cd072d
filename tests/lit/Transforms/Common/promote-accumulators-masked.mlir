// RUN: tir-opt %s --tir-lower-loops --tir-promote-accumulators | FileCheck %s

// Rows of three share the lanes of their vectors, but not an element.
// CHECK-LABEL: @forwarded
// CHECK: %[[FIRST:.*]] = vector.load
// CHECK: %[[KEPT:.*]] = arith.select %{{.*}}, %[[FIRST]],
// CHECK: %[[READ:.*]] = vector.maskedload
// CHECK: vector.store %[[KEPT]]
// CHECK: vector.store %[[READ]]
func.func @forwarded(%X: memref<8xf32>, %Y: memref<8xf32>) {
  %c0 = arith.constant 0 : index
  %c2 = arith.constant 2 : index
  %c3 = arith.constant 3 : index
  %c4 = arith.constant 4 : index
  %first = vector.load %X[%c0] : memref<8xf32>, vector<4xf32>
  %second = vector.load %X[%c4] : memref<8xf32>, vector<4xf32>
  %zero = arith.constant dense<0.0> : vector<4xf32>
  %mask = vector.create_mask %c3 : vector<4xi1>
  %S = tir.alloc() : memref<6xf32>
  vector.maskedstore %S[%c0], %mask, %first : memref<6xf32>, vector<4xi1>, vector<4xf32>
  vector.maskedstore %S[%c3], %mask, %second : memref<6xf32>, vector<4xi1>, vector<4xf32>
  %kept = vector.maskedload %S[%c0], %mask, %zero : memref<6xf32>, vector<4xi1>, vector<4xf32> into vector<4xf32>
  vector.maskedstore %S[%c2], %mask, %second : memref<6xf32>, vector<4xi1>, vector<4xf32>
  %mixed = vector.maskedload %S[%c0], %mask, %zero : memref<6xf32>, vector<4xi1>, vector<4xf32> into vector<4xf32>
  vector.store %kept, %Y[%c0] : memref<8xf32>, vector<4xf32>
  vector.store %mixed, %Y[%c4] : memref<8xf32>, vector<4xf32>
  return
}
