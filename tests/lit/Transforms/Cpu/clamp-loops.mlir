// RUN: tir-opt %s --tir-clamp-loops | FileCheck %s

// CHECK-LABEL: @two_stages
// CHECK:     %[[ROWS:.*]] = arith.minsi %c4096{{.*}}, %dim
// CHECK:     tir.for serial %i from %c0 extent %[[ROWS]]
// CHECK-NOT:   scf.if
// CHECK:     return
// EXAMPLE
func.func @two_stages(%X: memref<?x8xf32>, %x: f32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c8 = arith.constant 8 : index
  %c4096 = arith.constant 4096 : index
  %n = memref.dim %X, %c0 : memref<?x8xf32>
  tir.for serial %i from %c0 extent %c4096 step %c1 {
    %inside = arith.cmpi slt, %i, %n : index
    tir.for vectorized %j from %c0 extent %c8 step %c1 {
      scf.if %inside {
        memref.store %x, %X[%i, %j] : memref<?x8xf32>
      }
    }
    scf.if %inside {
      %zero = arith.constant 0.0 : f32
      memref.store %zero, %X[%i, %c0] : memref<?x8xf32>
    }
  }
  return
}

// CHECK-LABEL: @one_stage_has_no_guard
// CHECK: tir.for serial %i from %c0 extent %c64 step
// CHECK:   scf.if
func.func @one_stage_has_no_guard(%X: memref<?xf32>, %Y: memref<64xf32>, %x: f32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c64 = arith.constant 64 : index
  %n = memref.dim %X, %c0 : memref<?xf32>
  tir.for serial %i from %c0 extent %c64 step %c1 {
    %inside = arith.cmpi slt, %i, %n : index
    scf.if %inside {
      memref.store %x, %X[%i] : memref<?xf32>
    }
    memref.store %x, %Y[%i] : memref<64xf32>
  }
  return
}

// CHECK-LABEL: @tiles_left_of_the_diagonal
// CHECK:      %[[FEWER:.*]] = tir.floordiv
// CHECK:      %[[COUNT:.*]] = arith.addi %[[FEWER]], %c8
// CHECK:      tir.for serial %tile from %c0 extent %[[COUNT]]
// CHECK-NEXT:   arith.addi %tile,
func.func @tiles_left_of_the_diagonal(%X: memref<64x64xf32>, %x: f32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c8 = arith.constant 8 : index
  %c64 = arith.constant 64 : index
  tir.for serial %i from %c0 extent %c64 step %c1 {
    tir.for serial %tile from %c0 extent %c8 step %c1 {
      tir.for vectorized %lane from %c0 extent %c8 step %c1 {
        %first = arith.muli %tile, %c8 : index
        %j = arith.addi %first, %lane : index
        %inside = arith.cmpi sle, %i, %j : index
        scf.if %inside {
          memref.store %x, %X[%i, %j] : memref<64x64xf32>
        }
      }
    }
  }
  return
}
