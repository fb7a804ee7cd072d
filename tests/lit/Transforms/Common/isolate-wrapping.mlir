// RUN: tir-opt %s --tir-isolate-wrapping | FileCheck %s

// CHECK-LABEL: @hash
// CHECK: tir.floormod {{.*}} : i64
// CHECK: tir.floordiv {{.*}} : index
// EXAMPLE
func.func @hash(%Y: memref<97xindex>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c97 = arith.constant 97 : index
  %large = arith.constant 7046029254386353131 : index
  tir.for serial %i from %c0 extent %c97 step %c1 {
    %mixed = arith.muli %i, %large : index
    %slot = tir.floormod %mixed, %c97 : index
    %small = tir.floordiv %slot, %c97 : index
    memref.store %small, %Y[%slot] : memref<97xindex>
  }
  return
}

// The sizes of one buffer cannot all be large at once.
// CHECK-LABEL: @flat
// CHECK-NOT: i64
func.func @flat(%Y: memref<?x?x?xindex>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %n = memref.dim %Y, %c0 : memref<?x?x?xindex>
  %m = memref.dim %Y, %c1 : memref<?x?x?xindex>
  %k = memref.dim %Y, %c2 : memref<?x?x?xindex>
  %plane = arith.muli %n, %m : index
  %all = arith.muli %plane, %k : index
  %half = tir.floordiv %all, %c2 : index
  memref.store %half, %Y[%c0, %c0, %c0] : memref<?x?x?xindex>
  return
}
