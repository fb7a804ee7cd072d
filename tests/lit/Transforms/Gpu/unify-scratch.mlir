// RUN: tir-opt %s --tir-unify-thread-binding | FileCheck %s

// CHECK-LABEL: @rows
// CHECK: %Row = tir.alloc() : memref<2x4xf32, #tir.scope<"shared.auto">>
// CHECK: %Apart = tir.alloc() : memref<2x4xf32, #tir.scope<"shared">>
// CHECK: %Same = tir.alloc() : memref<4xf32, #tir.scope<"shared">>
// CHECK: %Own = tir.alloc() : memref<f32, #tir.scope<"local.auto">>
// CHECK: memref.store %{{.*}}, %Row[%y, %x]
func.func @rows(%A: memref<2x4xf32>, %one: f32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %c4 = arith.constant 4 : index
  tir.for thread_binding "threadIdx.y" %y from %c0 extent %c2 step %c1 {
    %Row = tir.alloc() : memref<4xf32>
    %Apart = tir.alloc() : memref<2x4xf32, #tir.scope<"shared">>
    %Same = tir.alloc() : memref<4xf32, #tir.scope<"shared">>
    tir.for thread_binding "threadIdx.x" %x from %c0 extent %c4 step %c1 {
      %Own = tir.alloc() : memref<f32>
      %a = memref.load %A[%y, %x] : memref<2x4xf32>
      memref.store %a, %Own[] : memref<f32>
      memref.store %a, %Row[%x] : memref<4xf32>
      memref.store %a, %Apart[%y, %x] : memref<2x4xf32, #tir.scope<"shared">>
      memref.store %one, %Same[%x] : memref<4xf32, #tir.scope<"shared">>
    }
  }
  return
}
