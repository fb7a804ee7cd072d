// RUN: tir-opt %s --tir-unify-thread-binding -o %t
// RUN: FileCheck %s --input-file %t
// RUN: tir-opt %t --tir-unify-thread-binding | diff %t -

// The guard takes in the whole statement, but not the store to local scratch.
// CHECK-LABEL: @outside
// CHECK:      %[[FIRST:.*]] = arith.cmpi eq, %t, %c0
// CHECK-NEXT: %L = tir.alloc
// CHECK-NEXT: memref.store %{{.*}}, %L[]
// CHECK-NEXT: scf.if %[[FIRST]] {
// CHECK-NEXT:   memref.load
// CHECK-NEXT:   arith.addf
// CHECK-NEXT:   memref.store %{{.*}}, %arg1[%b]
// CHECK-NEXT: }
// CHECK-NEXT: memref.load %L[]
func.func @outside(%A: memref<2x4xf32>, %S: memref<2xf32>, %x: f32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %c4 = arith.constant 4 : index
  tir.for thread_binding "blockIdx.x" %b from %c0 extent %c2 step %c1 {
    %L = tir.alloc() : memref<f32, #tir.scope<"local">>
    memref.store %x, %L[] : memref<f32, #tir.scope<"local">>
    %old = memref.load %S[%b] : memref<2xf32>
    %new = arith.addf %old, %x : f32
    memref.store %new, %S[%b] : memref<2xf32>
    tir.for thread_binding "threadIdx.x" %t from %c0 extent %c4 step %c1 {
      %l = memref.load %L[] : memref<f32, #tir.scope<"local">>
      memref.store %l, %A[%b, %t] : memref<2x4xf32>
    }
  }
  return
}

// The fetch is cooperative along x, and every y would repeat it.
// CHECK-LABEL: @repeated
// CHECK:      %[[FIRST:.*]] = arith.cmpi eq, %y, %c0
// CHECK-NEXT: %S = tir.alloc
// CHECK-NEXT: scf.if %[[FIRST]] {
// CHECK-NEXT:   memref.store %{{.*}}, %S[%x]
func.func @repeated(%value: f32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %c4 = arith.constant 4 : index
  tir.for thread_binding "threadIdx.y" %y from %c0 extent %c2 step %c1 {
    tir.for thread_binding "threadIdx.x" %x from %c0 extent %c4 step %c1 {
      %S = tir.alloc() : memref<4xf32, #tir.scope<"shared">>
      tir.for thread_binding "threadIdx.x" %fetch from %c0 extent %c4 step %c1 {
        memref.store %value, %S[%fetch] : memref<4xf32, #tir.scope<"shared">>
      }
    }
  }
  return
}
