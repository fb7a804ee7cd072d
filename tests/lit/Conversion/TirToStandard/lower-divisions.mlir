// RUN: tir-opt %s --tir-lower-divisions | FileCheck %s --implicit-check-not=tir.floor

// CHECK-LABEL: @natural
// CHECK-NOT: arith.select
// CHECK:     arith.divui %i, %c3
// CHECK:     arith.shrsi
// CHECK-NOT: arith.select
// EXAMPLE
func.func @natural(%Y: memref<9xindex>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %c3 = arith.constant 3 : index
  %c9 = arith.constant 9 : index
  tir.for serial %i from %c0 extent %c9 step %c1 {
    %q = tir.floordiv %i, %c3 : index
    %signed = arith.subi %q, %c3 : index
    %y = tir.floordiv %signed, %c2 : index
    memref.store %y, %Y[%i] : memref<9xindex>
  }
  return
}

// The divisors run from -2 to 2.
// CHECK-LABEL: @any_divisor
// CHECK-DAG: arith.cmpi eq, %{{.*}}, %c0_i32
// CHECK-DAG: arith.cmpi eq, %{{.*}}, %c-1_i32
// CHECK:     arith.remsi
// CHECK:     arith.divsi
func.func @any_divisor(%Q: memref<5xi32>, %R: memref<5xi32>, %x: i32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %c5 = arith.constant 5 : index
  tir.for serial %i from %c0 extent %c5 step %c1 {
    %wide = arith.subi %i, %c2 : index
    %divisor = arith.index_cast %wide : index to i32
    %q = tir.floordiv %x, %divisor : i32
    %r = tir.floormod %x, %divisor : i32
    memref.store %q, %Q[%i] : memref<5xi32>
    memref.store %r, %R[%i] : memref<5xi32>
  }
  return
}
