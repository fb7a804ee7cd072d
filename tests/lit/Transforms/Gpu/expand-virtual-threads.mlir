// RUN: tir-opt %s --tir-expand-virtual-threads | FileCheck %s

// CHECK-LABEL: @interleaved
// CHECK:      "threadIdx.x" %t
// CHECK-NEXT:   %[[FIRST:.*]] = tir.alloc
// CHECK-NEXT:   %[[SECOND:.*]] = tir.alloc
// CHECK-NEXT:   tir.for serial %k
// CHECK-NEXT:     memref.load %arg1[%k]
// CHECK-NEXT:     memref.load %arg0[%c0, %t]
// CHECK-NEXT:     memref.load %arg0[%c1, %t]
// CHECK-NEXT:     arith.mulf
// CHECK-NEXT:     arith.mulf
// CHECK-NEXT:     memref.store %{{.*}}, %[[FIRST]][%k]
// CHECK-NEXT:     memref.store %{{.*}}, %[[SECOND]][%k]
// EXAMPLE
func.func @interleaved(%A: memref<2x4xf32>, %W: memref<8xf32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %c4 = arith.constant 4 : index
  %c8 = arith.constant 8 : index
  tir.for thread_binding "threadIdx.x" %t from %c0 extent %c4 step %c1 {
    tir.for thread_binding "vthread.x" %v from %c0 extent %c2 step %c1 {
      %L = tir.alloc() : memref<8xf32, #tir.scope<"local">>
      tir.for serial %k from %c0 extent %c8 step %c1 {
        %w = memref.load %W[%k] : memref<8xf32>
        %a = memref.load %A[%v, %t] : memref<2x4xf32>
        %p = arith.mulf %w, %a : f32
        memref.store %p, %L[%k] : memref<8xf32, #tir.scope<"local">>
      }
      %l = memref.load %L[%t] : memref<8xf32, #tir.scope<"local">>
      memref.store %l, %A[%v, %t] : memref<2x4xf32>
    }
  }
  return
}
