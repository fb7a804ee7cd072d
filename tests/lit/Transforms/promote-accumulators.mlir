// RUN: tir-opt %s --tir-lower-loops --tir-promote-accumulators | FileCheck %s

// The address may be invalid if the loop does not run.
// CHECK-LABEL: @sum
// CHECK:      scf.if
// CHECK-NEXT:   %[[START:.*]] = memref.load %arg1[%c1]
// CHECK-NEXT:   %[[SUM:.*]] = scf.for {{.*}} iter_args(%{{.*}} = %[[START]])
// CHECK-NOT:      %arg1
// CHECK:        memref.store %[[SUM]], %arg1[%c1]
func.func @sum(%A: memref<16xi32>, %S: memref<2xi32>, %n: index) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  tir.for serial %k from %c0 extent %n step %c1 {
    %s = memref.load %S[%c1] : memref<2xi32>
    %a = memref.load %A[%k] : memref<16xi32>
    %sum = arith.addi %s, %a : i32
    memref.store %sum, %S[%c1] : memref<2xi32>
  }
  return
}

// One iteration reads the accumulator through the other address.
// CHECK-LABEL: @overlap
// CHECK-NOT: iter_args
func.func @overlap(%S: memref<4xi32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c4 = arith.constant 4 : index
  tir.for serial %k from %c0 extent %c4 step %c1 {
    %s = memref.load %S[%c1] : memref<4xi32>
    %a = memref.load %S[%k] : memref<4xi32>
    %sum = arith.addi %s, %a : i32
    memref.store %sum, %S[%c1] : memref<4xi32>
  }
  return
}

// CHECK-LABEL: @swap
// CHECK: iter_args(%[[X:.*]] = %{{.*}}, %[[Y:.*]] = %{{.*}})
// CHECK-NEXT: scf.yield %[[Y]], %[[X]]
func.func @swap(%S: memref<2xi32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c3 = arith.constant 3 : index
  tir.for serial %k from %c0 extent %c3 step %c1 {
    %x = memref.load %S[%c0] : memref<2xi32>
    %y = memref.load %S[%c1] : memref<2xi32>
    memref.store %y, %S[%c0] : memref<2xi32>
    memref.store %x, %S[%c1] : memref<2xi32>
  }
  return
}

// Rows of three share the lanes of their vectors, but not an element.
// CHECK-LABEL: @forwarded
// CHECK-SAME: %[[FIRST:[^:]*]]: vector<4xf32>,
// CHECK: %[[KEPT:.*]] = arith.select %{{.*}}, %[[FIRST]],
// CHECK: %[[READ:.*]] = vector.maskedload
// CHECK: return %[[KEPT]], %[[READ]]
func.func @forwarded(%first: vector<4xf32>, %second: vector<4xf32>) -> (vector<4xf32>, vector<4xf32>) {
  %c0 = arith.constant 0 : index
  %c2 = arith.constant 2 : index
  %c3 = arith.constant 3 : index
  %zero = arith.constant dense<0.0> : vector<4xf32>
  %mask = vector.create_mask %c3 : vector<4xi1>
  %S = tir.alloc() : memref<6xf32>
  vector.maskedstore %S[%c0], %mask, %first : memref<6xf32>, vector<4xi1>, vector<4xf32>
  vector.maskedstore %S[%c3], %mask, %second : memref<6xf32>, vector<4xi1>, vector<4xf32>
  %kept = vector.maskedload %S[%c0], %mask, %zero : memref<6xf32>, vector<4xi1>, vector<4xf32> into vector<4xf32>
  vector.maskedstore %S[%c2], %mask, %second : memref<6xf32>, vector<4xi1>, vector<4xf32>
  %mixed = vector.maskedload %S[%c0], %mask, %zero : memref<6xf32>, vector<4xi1>, vector<4xf32> into vector<4xf32>
  return %kept, %mixed : vector<4xf32>, vector<4xf32>
}
