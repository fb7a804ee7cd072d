// RUN: tir-opt %s --tir-tighten-loops | FileCheck %s

// CHECK-LABEL: @both_ends
// CHECK:      scf.if %arg2 {
// CHECK-NEXT:   tir.for serial %i from %c0 extent %c4 step
// CHECK-NEXT:     arith.addi %i, %c3
// CHECK-NOT:      scf.if
// EXAMPLE
func.func @both_ends(%Y: memref<16xf32>, %x: f32, %enabled: i1) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %c5 = arith.constant 5 : index
  %c13 = arith.constant 13 : index
  %c16 = arith.constant 16 : index
  tir.for serial %i from %c0 extent %c16 step %c1 {
    %twice = arith.muli %i, %c2 : index
    %low = arith.cmpi sge, %twice, %c5 : index
    %high = arith.cmpi slt, %twice, %c13 : index
    %inside = arith.andi %low, %high : i1
    %runs = arith.andi %inside, %enabled : i1
    scf.if %runs {
      memref.store %x, %Y[%i] : memref<16xf32>
    }
  }
  return
}

// CHECK-LABEL: @unrolled
// CHECK: tir.for unrolled %i from %c0 extent %c8 step
// CHECK:   scf.if
func.func @unrolled(%Y: memref<8xf32>, %x: f32, %n: index) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c8 = arith.constant 8 : index
  tir.for unrolled %i from %c0 extent %c8 step %c1 {
    %inside = arith.cmpi slt, %i, %n : index
    scf.if %inside {
      memref.store %x, %Y[%i] : memref<8xf32>
    }
  }
  return
}
