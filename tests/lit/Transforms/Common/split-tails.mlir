// RUN: tir-opt %s --tir-split-tails --tir-simplify-indices | FileCheck %s
// RUN: tir-opt %s --tir-split-tails=budget=0 | FileCheck %s --check-prefix=BROKE

// BROKE-COUNT-3: memref.store
// BROKE-NOT:     memref.store

// CHECK-LABEL: @ragged
// CHECK:     tir.for serial %i from %c0 extent %c3 step
// CHECK-NOT:   scf.if
// CHECK:       memref.store
// CHECK:     tir.for serial %j from %c0 extent %c2 step
// CHECK-NOT:   scf.if
// EXAMPLE: --tir-split-tails --tir-simplify-indices --cse
// EXCERPT: memref.store
func.func @ragged(%Y: memref<14xf32>, %x: f32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c4 = arith.constant 4 : index
  %c14 = arith.constant 14 : index
  tir.for serial %i from %c0 extent %c4 step %c1 {
    tir.for serial %j from %c0 extent %c4 step %c1 {
      %row = arith.muli %i, %c4 : index
      %at = arith.addi %row, %j : index
      %inside = arith.cmpi slt, %at, %c14 : index
      scf.if %inside {
        memref.store %x, %Y[%at] : memref<14xf32>
      }
    }
  }
  return
}

// A parallel loop stays one loop, so that the tail shares its threads.
// CHECK-LABEL: @parallel
// CHECK:     tir.for parallel
// CHECK:       scf.if
// CHECK-NOT:     scf.if
// CHECK:       } else {
// CHECK:         %[[REST:.*]] = arith.maxsi
// CHECK:         tir.for serial %j from %c0 extent %[[REST]]
// CHECK-NOT: tir.for parallel
func.func @parallel(%Y: memref<?xf32>, %x: f32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c4 = arith.constant 4 : index
  %c16 = arith.constant 16 : index
  %n = memref.dim %Y, %c0 : memref<?xf32>
  tir.for parallel %i from %c0 extent %c16 step %c1 {
    tir.for serial %j from %c0 extent %c4 step %c1 {
      %row = arith.muli %i, %c4 : index
      %at = arith.addi %row, %j : index
      %inside = arith.cmpi slt, %at, %n : index
      scf.if %inside {
        memref.store %x, %Y[%at] : memref<?xf32>
      }
    }
  }
  return
}

// CHECK-LABEL: @padding
// CHECK-NOT: scf.if
// CHECK:     tir.for serial %i from %c0 extent %c8 step
// CHECK-NOT: scf.if
func.func @padding(%A: memref<8xf32>, %Y: memref<10xf32>, %pad: f32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c9 = arith.constant 9 : index
  %c10 = arith.constant 10 : index
  tir.for serial %i from %c0 extent %c10 step %c1 {
    %low = arith.cmpi sge, %i, %c1 : index
    %high = arith.cmpi slt, %i, %c9 : index
    %inside = arith.andi %low, %high : i1
    %y = scf.if %inside -> f32 {
      %at = arith.subi %i, %c1 : index
      %a = memref.load %A[%at] : memref<8xf32>
      scf.yield %a : f32
    } else {
      scf.yield %pad : f32
    }
    memref.store %y, %Y[%i] : memref<10xf32>
  }
  return
}
