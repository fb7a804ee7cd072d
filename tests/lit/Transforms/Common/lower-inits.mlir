// RUN: tir-opt %s --tir-lower-inits | FileCheck %s

// The init runs where every reduce iterator is at its own minimum, which need not be 0.
// CHECK-LABEL: @two_reductions
// CHECK:      %[[J:.*]] = arith.cmpi eq, %vj, %c1
// CHECK-NEXT: %[[K:.*]] = arith.cmpi eq, %vk, %c0
// CHECK-NEXT: %[[BOTH:.*]] = arith.andi %[[J]], %[[K]]
// CHECK-NEXT: scf.if %[[BOTH]] {
// CHECK-NEXT:   memref.store
// CHECK-NOT:  tir.init
// EXAMPLE
func.func @two_reductions(%A: memref<4x3xi32>, %S: memref<i32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c3 = arith.constant 3 : index
  %start = arith.constant 100 : i32
  tir.for serial %j from %c1 extent %c3 step %c1 {
    tir.for serial %k from %c0 extent %c3 step %c1 {
      tir.block "sum" (reduce %vj from %c1 extent %c3 = %j, reduce %vk from %c0 extent %c3 = %k) {
        tir.init {
          memref.store %start, %S[] : memref<i32>
        }
        %s = memref.load %S[] : memref<i32>
        %a = memref.load %A[%vj, %vk] : memref<4x3xi32>
        %sum = arith.addi %s, %a : i32
        memref.store %sum, %S[] : memref<i32>
      }
    }
  }
  return
}
