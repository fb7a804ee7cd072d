// RUN: tir-opt %s --tir-check-bounds | FileCheck %s

// Only the index that comes from memory needs a check.
// CHECK-LABEL: @gather
// CHECK-NOT:  cf.assert
// CHECK:      %[[AT:.*]] = arith.index_cast
// CHECK:      %[[INSIDE:.*]] = arith.cmpi ult, %[[AT]], %c16
// CHECK-NEXT: cf.assert %[[INSIDE]], "read of `A` at {{.*}}:[[@LINE+10]] is out of bounds on axis 1"
// CHECK-NOT:  cf.assert
// EXAMPLE
func.func @gather(%A: memref<8x16xf32> {tir.name = "A"}, %I: memref<8xi32>, %Y: memref<8xf32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c8 = arith.constant 8 : index
  tir.for serial %i from %c0 extent %c8 step %c1 {
    %raw = memref.load %I[%i] : memref<8xi32>
    %at = arith.index_cast %raw : i32 to index
    %a = memref.load %A[%i, %at] : memref<8x16xf32>
    memref.store %a, %Y[%i] : memref<8xf32>
  }
  return
}

// CHECK-LABEL: @guarded
// CHECK-NOT: cf.assert
func.func @guarded(%Y: memref<?xf32>, %x: f32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c64 = arith.constant 64 : index
  %n = memref.dim %Y, %c0 : memref<?xf32>
  tir.match_shape %Y[%n] : memref<?xf32>
  tir.for serial %i from %c0 extent %c64 step %c1 {
    %inside = arith.cmpi slt, %i, %n : index
    scf.if %inside {
      memref.store %x, %Y[%i] : memref<?xf32>
    }
  }
  return
}
