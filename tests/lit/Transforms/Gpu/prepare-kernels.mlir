// RUN: tir-opt %s --tir-prepare-kernels --split-input-file --verify-diagnostics | FileCheck %s

// CHECK-NOT:   @fill
// CHECK-LABEL: @kernel
// CHECK:      tir.for thread_binding "threadIdx.x" %t {{.*}}tir.launch
// CHECK:        tir.for serial %j
// CHECK-NEXT:     memref.store %{{.*}}, %arg0[%t, %j]
// EXAMPLE
func.func private @fill(%A: memref<4x8xf32>, %i: index, %x: f32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c8 = arith.constant 8 : index
  tir.for parallel %j from %c0 extent %c8 step %c1 {
    memref.store %x, %A[%i, %j] : memref<4x8xf32>
  }
  return
}
func.func @kernel(%A: memref<4x8xf32>, %x: f32) {
  %c4 = arith.constant 4 : index
  tir.launch_thread "threadIdx.x" %t extent %c4 {
    func.call @fill(%A, %t, %x) : (memref<4x8xf32>, index, f32) -> ()
  }
  return
}
// END OF EXAMPLE

// -----

func.func @recursive() {
  %c4 = arith.constant 4 : index
  tir.launch_thread "threadIdx.x" %t extent %c4 {
    // expected-error @+1 {{a kernel cannot call `recursive`}}
    func.call @recursive() : () -> ()
  }
  return
}
