// RUN: tir-opt %s --tir-init-empty-reductions | FileCheck %s

// CHECK-LABEL: @symbolic
// CHECK:      %[[EMPTY:.*]] = arith.cmpi sle, %arg2, %c0
// CHECK-NEXT: scf.if %[[EMPTY]] {
// CHECK-NEXT:   memref.store %arg1, %arg0[]
// CHECK-NEXT: }
// CHECK-NEXT: tir.for serial %k
// CHECK:        tir.init
// EXAMPLE
func.func @symbolic(%Y: memref<i32>, %x: i32, %n: index) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  tir.for serial %k from %c0 extent %n step %c1 {
    tir.block "Y" (reduce %vk from %c0 extent %n = %k) {
      tir.init {
        memref.store %x, %Y[] : memref<i32>
      }
      %y = memref.load %Y[] : memref<i32>
      %sum = arith.addi %y, %x : i32
      memref.store %sum, %Y[] : memref<i32>
    }
  }
  return
}

// CHECK-LABEL: @never_empty
// CHECK-NOT: scf.if
func.func @never_empty(%Y: memref<i32>, %x: i32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c4 = arith.constant 4 : index
  tir.for serial %k from %c0 extent %c4 step %c1 {
    tir.block "Y" (reduce %vk from %c0 extent %c4 = %k) {
      tir.init {
        memref.store %x, %Y[] : memref<i32>
      }
      %y = memref.load %Y[] : memref<i32>
      %sum = arith.addi %y, %x : i32
      memref.store %sum, %Y[] : memref<i32>
    }
  }
  return
}
