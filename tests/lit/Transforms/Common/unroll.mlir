// RUN: tir-opt %s --tir-unroll | FileCheck %s
// RUN: not tir-opt %s --tir-unroll=limit=2 2>&1 | FileCheck %s --check-prefix=LIMIT

// LIMIT: unrolling loop `i` would make 4 ops, and the limit is 2

// CHECK-LABEL: @constant
// CHECK:      memref.store %arg1, %arg0[%c0]
// CHECK-NEXT: memref.store %arg1, %arg0[%c1]
// CHECK-NEXT: memref.store %arg1, %arg0[%c2]
// CHECK-NEXT: return
// EXAMPLE
func.func @constant(%Y: memref<4xf32>, %x: f32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c3 = arith.constant 3 : index
  tir.for unrolled %i from %c0 extent %c3 step %c1 {
    memref.store %x, %Y[%i] : memref<4xf32>
  }
  return
}

// CHECK-LABEL: @bounded
// CHECK-COUNT-2: scf.if
// CHECK-NOT:     scf.if
// CHECK:         tir.for unrolled %j
func.func @bounded(%Y: memref<16xf32>, %Z: memref<16xf32>, %x: f32, %n: index) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %few = arith.minsi %n, %c2 : index
  tir.for unrolled %i from %c0 extent %few step %c1 {
    memref.store %x, %Y[%i] : memref<16xf32>
  }
  tir.for unrolled %j from %c0 extent %n step %c1 {
    memref.store %x, %Z[%j] : memref<16xf32>
  }
  return
}
