// RUN: tir-opt %s --tir-specialize-tiles --tir-simplify-indices | FileCheck %s

// CHECK-LABEL: @rows
// CHECK:      scf.if
// CHECK-NEXT:   tir.for serial %k
// CHECK-NEXT:     tir.for unrolled %row from %c0 extent %c3 step
// CHECK:      } else {
// CHECK:        scf.if
// CHECK-NEXT:     tir.for serial %k
// CHECK-NEXT:       tir.for unrolled %row from %c0 extent %c2 step
// CHECK:        } else {
// CHECK-NEXT:     tir.for serial %k
// CHECK-NOT:        tir.for
// CHECK:      return
// EXAMPLE: --tir-specialize-tiles --tir-simplify-indices
// EXCERPT: extent %c2
func.func @rows(%X: memref<?x8xf32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %c3 = arith.constant 3 : index
  %c8 = arith.constant 8 : index
  %n = memref.dim %X, %c0 : memref<?x8xf32>
  %more = arith.addi %n, %c2 : index
  %tiles = tir.floordiv %more, %c3 : index
  tir.for serial %tile from %c0 extent %tiles step %c1 {
    %first = arith.muli %tile, %c3 : index
    %left = arith.subi %n, %first : index
    %rows = arith.minsi %left, %c3 : index
    tir.for serial %k from %c0 extent %c8 step %c1 {
      tir.for unrolled %row from %c0 extent %rows step %c1 {
        %i = arith.addi %first, %row : index
        %x = memref.load %X[%i, %k] : memref<?x8xf32>
        %sum = memref.load %X[%i, %c0] : memref<?x8xf32>
        %new = arith.addf %sum, %x : f32
        memref.store %new, %X[%i, %c0] : memref<?x8xf32>
      }
    }
  }
  return
}

// CHECK-LABEL: @unrolled_reduction
// CHECK:     tir.for serial %k
// CHECK-NOT:   scf.if
// CHECK:       tir.for unrolled %step from %c0 extent %c4 step
// CHECK:     scf.if
// CHECK:       tir.for serial %step
func.func @unrolled_reduction(%X: memref<?xf32>, %Y: memref<1xf32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c3 = arith.constant 3 : index
  %c4 = arith.constant 4 : index
  %n = memref.dim %X, %c0 : memref<?xf32>
  %more = arith.addi %n, %c3 : index
  %groups = tir.floordiv %more, %c4 : index
  tir.for serial %k from %c0 extent %groups step %c1 {
    %first = arith.muli %k, %c4 : index
    %left = arith.subi %n, %first : index
    %steps = arith.minsi %left, %c4 : index
    tir.for unrolled %step from %c0 extent %steps step %c1 {
      %i = arith.addi %first, %step : index
      %x = memref.load %X[%i] : memref<?xf32>
      %sum = memref.load %Y[%c0] : memref<1xf32>
      %new = arith.addf %sum, %x : f32
      memref.store %new, %Y[%c0] : memref<1xf32>
    }
  }
  return
}
