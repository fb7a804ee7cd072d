// RUN: tir-opt %s --tir-lower-loops | FileCheck %s

// CHECK-LABEL: @nested
// CHECK:      scf.parallel (%{{.*}}) = (%c0) to (%c4) step (%c1)
// CHECK-NEXT:   scf.for %{{.*}} = %c2 to %c6 step %c3
// EXAMPLE
func.func @nested(%Y: memref<4x8xf32>, %x: f32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %c3 = arith.constant 3 : index
  %c4 = arith.constant 4 : index
  tir.for parallel %i from %c0 extent %c4 step %c1 {
    tir.for parallel %j from %c2 extent %c4 step %c3 {
      memref.store %x, %Y[%i, %j] : memref<4x8xf32>
    }
  }
  return
}
