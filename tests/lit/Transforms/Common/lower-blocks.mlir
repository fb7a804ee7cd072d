// RUN: tir-opt %s --tir-lower-blocks | FileCheck %s

// CHECK-LABEL: @predicate
// CHECK:      %[[INSIDE:.*]] = arith.cmpi slt, %i
// CHECK-NEXT: scf.if %[[INSIDE]] {
// CHECK-NEXT:   memref.store %arg1, %arg0[%i]
// CHECK-NOT:  tir.block
// EXAMPLE
func.func @predicate(%Y: memref<7xf32>, %x: f32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c7 = arith.constant 7 : index
  %c8 = arith.constant 8 : index
  tir.for serial %i from %c0 extent %c8 step %c1 {
    %inside = arith.cmpi slt, %i, %c7 : index
    tir.block "fill" (spatial %vi from %c0 extent %c7 = %i) where %inside {
      memref.store %x, %Y[%vi] : memref<7xf32>
    }
  }
  return
}

// CHECK-LABEL: @keeps_init
// CHECK: tir.block "fill"
func.func @keeps_init(%Y: memref<f32>, %x: f32) {
  tir.block "fill" {
    tir.init {
      memref.store %x, %Y[] : memref<f32>
    }
  }
  return
}
