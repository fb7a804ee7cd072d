// RUN: tir-opt %s --tir-keep-host-variables | FileCheck %s

// CHECK-LABEL: @steer
// CHECK: %[[STEP:.*]] = memref.alloca() {tir.host}
// CHECK: %seen = tir.alloc
// CHECK: memref.load %[[STEP]]
// CHECK-NEXT: tir.for
// EXAMPLE
func.func @steer(%A: memref<8xi32>, %first: i32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c8 = arith.constant 8 : index
  %step = tir.alloc() : memref<i32, #tir.scope<"local">>
  %seen = tir.alloc() : memref<i32, #tir.scope<"local">>
  memref.store %first, %step[] : memref<i32, #tir.scope<"local">>
  %old = memref.load %A[%c0] : memref<8xi32>
  memref.store %old, %seen[] : memref<i32, #tir.scope<"local">>
  tir.for thread_binding "threadIdx.x" %t from %c0 extent %c8 step %c1 {
    %value = memref.load %step[] : memref<i32, #tir.scope<"local">>
    memref.store %value, %A[%t] : memref<8xi32>
  }
  return
}
