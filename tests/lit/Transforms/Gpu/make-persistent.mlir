// RUN: tir-opt %s --tir-make-persistent --split-input-file --verify-diagnostics | FileCheck %s

// CHECK: tir.multiprocessors
// CHECK: tir.for thread_binding "blockIdx.x" %block
// CHECK: tir.for thread_binding "threadIdx.x"
// CHECK: tir.for serial %turn
// CHECK: memref.store
// EXAMPLE
// EXCERPT: multiprocessors|store
func.func @rows(%Y: memref<1024x32xf32>, %x: f32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c32 = arith.constant 32 : index
  %c1024 = arith.constant 1024 : index
  tir.for thread_binding "blockIdx.x" %b from %c0 extent %c1024 step %c1 annotations {persistent = 2} {
    tir.for thread_binding "threadIdx.x" %t from %c0 extent %c32 step %c1 {
      memref.store %x, %Y[%b, %t] : memref<1024x32xf32>
    }
  }
  return
}

// -----

func.func @too_many(%n: index) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  // expected-error @+1 {{persistent}}
  tir.for thread_binding "blockIdx.x" %b from %c0 extent %n step %c1 annotations {persistent = 99} {
  }
  return
}
