// RUN: tir-opt %s --tir-plan-unrolling | FileCheck %s

// CHECK: tir.for serial %k
// CHECK: tir.for unrolled %register
// CHECK: tir.for unrolled %short
// EXAMPLE
func.func @loops(%A: memref<64xf32>, %x: f32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c4 = arith.constant 4 : index
  %c64 = arith.constant 64 : index
  tir.for thread_binding "threadIdx.x" %t from %c0 extent %c4 step %c1 attributes {tir.launch} {
    %L = tir.alloc() : memref<64xf32, #tir.scope<"local">>
    tir.for serial %k from %c0 extent %c64 step %c1 {
      %a = memref.load %A[%k] : memref<64xf32>
      tir.for serial %register from %c0 extent %c64 step %c1 {
        memref.store %a, %L[%register] : memref<64xf32, #tir.scope<"local">>
      }
    }
    tir.for serial %short from %c0 extent %c4 step %c1 {
      memref.store %x, %A[%short] : memref<64xf32>
    }
  }
  return
}
