// RUN: tir-opt %s --tir-plan-pipelines | FileCheck %s

// CHECK: annotations {other = 1 : i64, tir.pipeline}
// CHECK-NEXT: tir.alloc() {{.*}}tir.async, tir.slots = 3
// EXAMPLE
func.func @tiles(%X: memref<?x6xf32>, %Y: memref<?x6xf32>, %n: index) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c6 = arith.constant 6 : index
  tir.for thread_binding "threadIdx.x" %t from %c0 extent %c6 step %c1 {
    tir.for serial %k from %c0 extent %n step %c1
        annotations {software_pipeline_stage = [0, 2], other = 1} {
      %S = tir.alloc() : memref<6xf32, #tir.scope<"shared">>
      %x = memref.load %X[%k, %t] : memref<?x6xf32>
      memref.store %x, %S[%t] : memref<6xf32, #tir.scope<"shared">>
      %s = memref.load %S[%c0] : memref<6xf32, #tir.scope<"shared">>
      memref.store %s, %Y[%k, %t] : memref<?x6xf32>
    }
  }
  return
}
