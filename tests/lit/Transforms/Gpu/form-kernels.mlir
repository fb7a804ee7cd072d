// RUN: tir-opt %s --tir-form-kernels --split-input-file --verify-diagnostics | FileCheck %s

// CHECK-LABEL: @loaded
// CHECK:      %value = tir.alloc() : memref<f32>
// CHECK-NEXT: tir.for thread_binding "blockIdx.x" %unit
// CHECK-NEXT:   %[[X:.*]] = memref.load %arg0
// CHECK-NEXT:   memref.store %[[X]], %value[]
// CHECK-NEXT: }
// CHECK-NEXT: tir.for thread_binding "threadIdx.x" %t
// CHECK:        annotations {tir.independent = "threadIdx.x"}
// CHECK-NEXT:     memref.load %value[]
// EXAMPLE
func.func @loaded(%A: memref<4xf32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c4 = arith.constant 4 : index
  %x = memref.load %A[%c0] : memref<4xf32>
  tir.for thread_binding "threadIdx.x" %t from %c0 extent %c4 step %c1 {
    memref.store %x, %A[%t] : memref<4xf32>
  }
  return
}

// -----

func.func @grid_from_memory(%N: memref<index>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  // expected-note @+1 {{the value comes from here}}
  %n = memref.load %N[] : memref<index>
  // expected-error @+1 {{this runs on the host}}
  tir.for thread_binding "blockIdx.x" %b from %c0 extent %n step %c1 {
  }
  return
}

// -----

func.func @two_kernels(%x: f32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c4 = arith.constant 4 : index
  // expected-error @+1 {{two kernels use `S`, but shared memory does not outlive a kernel}}
  %S = tir.alloc() : memref<4xf32, #tir.scope<"shared">>
  // expected-note @+1 {{here}}
  tir.for thread_binding "threadIdx.x" %i from %c0 extent %c4 step %c1 {
    memref.store %x, %S[%i] : memref<4xf32, #tir.scope<"shared">>
  }
  // expected-note @+1 {{here}}
  tir.for thread_binding "threadIdx.x" %j from %c0 extent %c4 step %c1 {
    %y = memref.load %S[%j] : memref<4xf32, #tir.scope<"shared">>
  }
  return
}

// -----

func.func @fragment() {
  // expected-error @+1 {{a kernel has only global, shared and local memory}}
  %W = tir.alloc() : memref<4xf32, #tir.scope<"warp">>
  return
}
