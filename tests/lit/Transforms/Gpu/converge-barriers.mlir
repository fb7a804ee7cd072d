// RUN: tir-opt %s --tir-converge-barriers | FileCheck %s

// CHECK-LABEL: @branch
// CHECK:      %[[SOME:.*]] = arith.cmpi slt, %t, %c2
// CHECK-NEXT: %[[A:.*]] = scf.if %[[SOME]] -> (f32)
// CHECK-NEXT:   memref.load
// CHECK:      tir.for serial %k
// CHECK-NEXT:   gpu.barrier
// CHECK-NEXT:   scf.if %[[SOME]] {
// CHECK-NEXT:     memref.store %[[A]]
func.func @branch(%A: memref<4xf32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %c4 = arith.constant 4 : index
  tir.for thread_binding "threadIdx.x" %t from %c0 extent %c4 step %c1 attributes {tir.launch} {
    %some = arith.cmpi slt, %t, %c2 : index
    scf.if %some {
      %a = memref.load %A[%t] : memref<4xf32>
      tir.for serial %k from %c0 extent %c4 step %c1 {
        gpu.barrier
        memref.store %a, %A[%k] : memref<4xf32>
      }
    }
  }
  return
}

// CHECK-LABEL: @uneven
// CHECK:      tir.for serial %k from %c0 extent %c3
// CHECK-NEXT:   %[[RUNS:.*]] = arith.cmpi slt, %k, %t
// CHECK-NEXT:   gpu.barrier
// CHECK-NEXT:   scf.if %[[RUNS]]
// EXAMPLE
func.func @uneven(%A: memref<4xf32>, %x: f32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c4 = arith.constant 4 : index
  tir.for thread_binding "threadIdx.x" %t from %c0 extent %c4 step %c1 attributes {tir.launch} {
    tir.for serial %k from %c0 extent %t step %c1 {
      gpu.barrier
      memref.store %x, %A[%k] : memref<4xf32>
    }
  }
  return
}

// CHECK-LABEL: @uniform
// CHECK:      scf.if
// CHECK-NEXT:   gpu.barrier
func.func @uniform() {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %c4 = arith.constant 4 : index
  tir.for thread_binding "blockIdx.x" %b from %c0 extent %c4 step %c1 attributes {tir.launch} {
    %some = arith.cmpi slt, %b, %c2 : index
    scf.if %some {
      gpu.barrier
    }
  }
  return
}
