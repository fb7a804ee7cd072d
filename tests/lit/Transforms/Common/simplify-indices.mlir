// RUN: tir-opt %s --tir-simplify-indices | FileCheck %s

// CHECK-LABEL: @split_then_divided
// CHECK-NOT: {{tir.floor|scf.if}}
// CHECK:     memref.store %arg1, %arg0[%i, %j]
// EXAMPLE
func.func @split_then_divided(%Y: memref<3x4xf32>, %x: f32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c3 = arith.constant 3 : index
  %c4 = arith.constant 4 : index
  %c12 = arith.constant 12 : index
  tir.for serial %i from %c0 extent %c3 step %c1 {
    tir.for serial %j from %c0 extent %c4 step %c1 {
      %row = arith.muli %i, %c4 : index
      %flat = arith.addi %row, %j : index
      %q = tir.floordiv %flat, %c4 : index
      %r = tir.floormod %flat, %c4 : index
      %inside = arith.cmpi slt, %flat, %c12 : index
      scf.if %inside {
        memref.store %x, %Y[%q, %r] : memref<3x4xf32>
      }
    }
  }
  return
}

// CHECK-LABEL: @rejoined
// CHECK: memref.store %arg1, %arg0[%f]
func.func @rejoined(%Y: memref<?xf32>, %x: f32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c5 = arith.constant 5 : index
  %n = memref.dim %Y, %c0 : memref<?xf32>
  tir.for serial %f from %c0 extent %n step %c1 {
    %q = tir.floordiv %f, %c5 : index
    %r = tir.floormod %f, %c5 : index
    %row = arith.muli %q, %c5 : index
    %flat = arith.addi %row, %r : index
    memref.store %x, %Y[%flat] : memref<?xf32>
  }
  return
}

// The first iteration divides -1, so the remainder must stay.
// CHECK-LABEL: @negative
// CHECK: tir.floormod
func.func @negative(%Y: memref<4xf32>, %x: f32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c3 = arith.constant 3 : index
  %c4 = arith.constant 4 : index
  tir.for serial %i from %c0 extent %c3 step %c1 {
    %before = arith.subi %i, %c1 : index
    %r = tir.floormod %before, %c4 : index
    memref.store %x, %Y[%r] : memref<4xf32>
  }
  return
}

// CHECK-LABEL: @short_loops
// CHECK-NOT: tir.for
// CHECK:     memref.store %arg1, %arg0[%c2]
// CHECK-NOT: memref.store
func.func @short_loops(%Y: memref<4xf32>, %x: f32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  tir.for serial %once from %c2 extent %c1 step %c1 {
    memref.store %x, %Y[%once] : memref<4xf32>
  }
  tir.for serial %never from %c0 extent %c0 step %c1 {
    memref.store %x, %Y[%never] : memref<4xf32>
  }
  return
}
