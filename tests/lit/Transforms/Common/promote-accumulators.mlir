// RUN: tir-opt %s --tir-lower-loops --tir-promote-accumulators | FileCheck %s

// The address may be invalid if the loop does not run.
// CHECK-LABEL: @sum
// CHECK:      scf.if
// CHECK-NEXT:   %[[START:.*]] = memref.load %arg1[%c1]
// CHECK-NEXT:   %[[SUM:.*]] = scf.for {{.*}} iter_args(%{{.*}} = %[[START]])
// CHECK-NOT:      %arg1
// CHECK:        memref.store %[[SUM]], %arg1[%c1]
// EXAMPLE: --tir-lower-loops --tir-promote-accumulators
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
