// RUN: tir-opt %s --tir-plan-pipelines --tir-pipeline-loops --tir-use-async-copies | FileCheck %s
// RUN: tir-opt %s --tir-plan-pipelines --tir-pipeline-loops=async=false --tir-use-async-copies \
// RUN:   | FileCheck %s --check-prefix=OLD --implicit-check-not=tir.async_copy

// Three slots of 6 elements, each rounded up to 16 bytes.
// CHECK:      tir.alloc() {{.*}}tir.synchronized{{.*}} memref<24xf32
// CHECK:      tir.async_copy
// CHECK:      tir.commit
// CHECK:      tir.async_copy
// CHECK:      tir.commit
// CHECK-NEXT: tir.wait {{.*}} pending 1
// CHECK-NEXT: tir.for serial %k
// CHECK-NEXT:   gpu.barrier
// CHECK-NEXT:   %[[NEXT:.*]] = arith.addi %k, %c2
// CHECK-NEXT:   arith.cmpi slt, %[[NEXT]], %arg2
// CHECK:        tir.async_copy 1 from %arg0[%[[NEXT]], %t]
// CHECK:        tir.commit
// CHECK-NOT:    gpu.barrier
// CHECK:        memref.load %S
// CHECK:        tir.wait {{.*}} pending 1

// OLD:         memref<24xf32
// OLD-COUNT-2: memref.store %{{.*}}, %S
// OLD:         tir.for serial %k
// OLD-NEXT:      gpu.barrier
// EXAMPLE: --tir-plan-pipelines --tir-pipeline-loops
// EXCERPT: tir.alloc|gpu.barrier|tir.commit|tir.wait|load %S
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
