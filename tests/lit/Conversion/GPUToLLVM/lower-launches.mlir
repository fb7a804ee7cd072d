// RUN: tir-opt %s --tir-lower-launches --split-input-file --verify-diagnostics | FileCheck %s

// EXAMPLE
// EXCERPT: call @
module attributes {gpu.container_module} {
  gpu.module @kernels {
    // CHECK: gpu.func @k(%[[REPORT:.*]]: !llvm.ptr, %{{.*}}: i1)
    // CHECK:   llvm.getelementptr %[[REPORT]][3]
    // CHECK:   llvm.cmpxchg
    // CHECK:   "llvm.nvvm.exit"
    gpu.func @k(%holds: i1) kernel {
      cf.assert %holds, "it does not hold"
      gpu.return
    }
  }
  // CHECK: llvm.call @tirbridge_cuda_report(
  // CHECK: llvm.call @tirbridge_cuda_allocate(
  // CHECK: llvm.call @tirbridge_cuda_launch(
  // CHECK: llvm.call @tirbridge_cuda_free(
  // CHECK: llvm.mlir.global external constant @kernels.ptx()
  // CHECK: @f.checks("it does not hold\00
  func.func @f(%n: index, %holds: i1) {
    %scratch = gpu.alloc (%n) : memref<?xf32>
    gpu.launch_func @kernels::@k blocks in (%n, %n, %n) threads in (%n, %n, %n) args(%holds : i1)
    gpu.dealloc %scratch : memref<?xf32>
    return
  }
}

// -----

func.func @f(%a: memref<8xf32>, %b: memref<8xf32>) {
  // expected-error @below {{this `gpu.memcpy` cannot run on the host}}
  gpu.memcpy %a, %b : memref<8xf32>, memref<8xf32>
  return
}
