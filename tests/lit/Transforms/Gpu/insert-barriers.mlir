// RUN: tir-opt %s --tir-insert-barriers | FileCheck %s --implicit-check-not=gpu.barrier

// One barrier serves both fills, and one both refills.
// CHECK-LABEL: @refilled
// CHECK:      gpu.barrier
// CHECK-NEXT: memref.store %{{.*}}, %P
// CHECK-NEXT: memref.store %{{.*}}, %Q
// CHECK-NEXT: gpu.barrier
// CHECK-NEXT: memref.load %P
// EXAMPLE
func.func @refilled(%A: memref<8x4xf32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c4 = arith.constant 4 : index
  %c8 = arith.constant 8 : index
  tir.for thread_binding "threadIdx.x" %t from %c0 extent %c4 step %c1 attributes {tir.launch} {
    %P = tir.alloc() : memref<4xf32, #tir.scope<"shared">>
    %Q = tir.alloc() : memref<4xf32, #tir.scope<"shared">>
    tir.for serial %k from %c0 extent %c8 step %c1 {
      %a = memref.load %A[%k, %t] : memref<8x4xf32>
      memref.store %a, %P[%t] : memref<4xf32, #tir.scope<"shared">>
      memref.store %a, %Q[%t] : memref<4xf32, #tir.scope<"shared">>
      %p = memref.load %P[%c0] : memref<4xf32, #tir.scope<"shared">>
      %q = memref.load %Q[%c1] : memref<4xf32, #tir.scope<"shared">>
      %sum = arith.addf %p, %q : f32
      memref.store %sum, %A[%k, %t] : memref<8x4xf32>
    }
  }
  return
}

// Each thread keeps to its own elements, even with a symbolic row length.
// CHECK-LABEL: @private
func.func @private(%A: memref<?x?xf32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c4 = arith.constant 4 : index
  %n = memref.dim %A, %c1 : memref<?x?xf32>
  tir.for thread_binding "threadIdx.x" %t from %c0 extent %c4 step %c1 attributes {tir.launch} {
    tir.for serial %k from %c0 extent %n step %c1 {
      %round = arith.muli %k, %c4 : index
      %fused = arith.addi %round, %t : index
      %i = tir.floordiv %fused, %n : index
      %j = tir.floormod %fused, %n : index
      %a = memref.load %A[%i, %j] : memref<?x?xf32>
      memref.store %a, %A[%i, %j] : memref<?x?xf32>
    }
  }
  return
}

// The program's barrier counts, unless its loop may not run.
// CHECK-LABEL: @present
// CHECK:      tir.for serial %i
// CHECK-NEXT:   gpu.barrier
// CHECK:      tir.for serial %j
// CHECK-NEXT:   gpu.barrier
// CHECK-NEXT: }
// CHECK-NEXT: gpu.barrier
// CHECK-NEXT: memref.store
func.func @present(%x: f32, %n: index) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c4 = arith.constant 4 : index
  tir.for thread_binding "threadIdx.x" %t from %c0 extent %c4 step %c1 attributes {tir.launch} {
    %S = tir.alloc() : memref<4xf32, #tir.scope<"shared">>
    memref.store %x, %S[%t] : memref<4xf32, #tir.scope<"shared">>
    tir.for serial %i from %c0 extent %c4 step %c1 {
      gpu.barrier
    }
    %s = memref.load %S[%c0] : memref<4xf32, #tir.scope<"shared">>
    tir.for serial %j from %c0 extent %n step %c1 {
      gpu.barrier
    }
    memref.store %s, %S[%t] : memref<4xf32, #tir.scope<"shared">>
  }
  return
}
