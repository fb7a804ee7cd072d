// RUN: tir-opt %s --tir-normalize-loops | FileCheck %s

// CHECK-LABEL: @strided
// CHECK:      tir.for unrolled %i from %c0 extent %c4 step %c1 annotations {hint} {
// CHECK-NEXT:   %[[SCALED:.*]] = arith.muli %i, %c3
// CHECK-NEXT:   %[[OLD:.*]] = arith.addi %[[SCALED]], %c2
// CHECK-NEXT:   memref.store %arg1, %arg0[%[[OLD]]]
// EXAMPLE
func.func @strided(%Y: memref<16xf32>, %x: f32) {
  %c2 = arith.constant 2 : index
  %c3 = arith.constant 3 : index
  %c10 = arith.constant 10 : index
  tir.for unrolled %i from %c2 extent %c10 step %c3 annotations {hint} {
    memref.store %x, %Y[%i] : memref<16xf32>
  }
  return
}

// CHECK-LABEL: @narrow
// CHECK: tir.for serial %i from %c0 extent %c5 step %c1 {
// CHECK:   arith.index_cast %{{.*}} : index to i8
func.func @narrow(%Y: memref<8xi8>) {
  %c3 = arith.constant 3 : index
  %first = arith.constant -3 : i8
  %extent = arith.constant 5 : i8
  %step = arith.constant 1 : i8
  tir.for serial %i from %first extent %extent step %step : i8 {
    %wide = arith.index_cast %i : i8 to index
    %at = arith.addi %wide, %c3 : index
    memref.store %i, %Y[%at] : memref<8xi8>
  }
  return
}
