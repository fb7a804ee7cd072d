// RUN: tir-opt %s --tir-privatize-atomics | FileCheck %s

// CHECK-LABEL: @histogram
// CHECK: tir.for parallel
// CHECK: tir.alloc
// CHECK: arith.addi
// CHECK: memref.atomic_rmw addi
// EXAMPLE
// EXCERPT: tir.alloc|memref.load|memref.store|atomic_rmw
func.func @histogram(%N: memref<100000xindex>, %H: memref<16xi32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %n = arith.constant 100000 : index
  %one = arith.constant 1 : i32
  tir.for parallel %i from %c0 extent %n step %c1 {
    %bin = memref.load %N[%i] : memref<100000xindex>
    %old = memref.atomic_rmw addi %one, %H[%bin] : (i32, memref<16xi32>) -> i32
  }
  return
}
