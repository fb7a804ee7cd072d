// RUN: tir-opt %s --tir-unify-thread-binding | FileCheck %s

// CHECK-LABEL: @to_the_loop_inside
// CHECK:      "threadIdx.x" %t from %c0 extent %c4 step %c1 attributes
// CHECK-NEXT:   tir.for serial %k {{.*}} annotations {hint = 1 : i64, own = 2 : i64}
func.func @to_the_loop_inside(%A: memref<4x8xf32>, %x: f32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c4 = arith.constant 4 : index
  %c8 = arith.constant 8 : index
  tir.for thread_binding "threadIdx.x" %t from %c0 extent %c4 step %c1 annotations {hint = 1} {
    tir.for serial %k from %c0 extent %c8 step %c1 annotations {own = 2} {
      memref.store %x, %A[%t, %k] : memref<4x8xf32>
    }
  }
  return
}

// CHECK-LABEL: @to_a_new_loop
// CHECK:      "threadIdx.x" %t from %c0 extent %c4 step %c1 attributes
// CHECK:        tir.for serial %unit from %c0{{.*}} extent %c1{{.*}} annotations {hint = 1 : i64}
// CHECK-NEXT:     memref.store
func.func @to_a_new_loop(%A: memref<4xf32>, %x: f32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c4 = arith.constant 4 : index
  tir.for thread_binding "threadIdx.x" %t from %c0 extent %c4 step %c1 annotations {hint = 1} {
    memref.store %x, %A[%t] : memref<4xf32>
  }
  return
}

// CHECK-LABEL: @never_overwrites
// CHECK:      tir.for serial %unit {{.*}} annotations {hint = 1 : i64}
// CHECK-NEXT:   tir.for serial %k {{.*}} annotations {hint = 2 : i64}
func.func @never_overwrites(%A: memref<4x8xf32>, %x: f32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c4 = arith.constant 4 : index
  %c8 = arith.constant 8 : index
  tir.for thread_binding "threadIdx.x" %t from %c0 extent %c4 step %c1 annotations {hint = 1} {
    tir.for serial %k from %c0 extent %c8 step %c1 annotations {hint = 2} {
      memref.store %x, %A[%t, %k] : memref<4x8xf32>
    }
  }
  return
}
