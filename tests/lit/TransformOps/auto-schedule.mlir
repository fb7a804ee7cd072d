// RUN: tir-opt %s --tir-auto-schedule=target=gpusim | FileCheck %s
// RUN: not tir-opt %s --tir-auto-schedule=sizes=n=x 2>&1 | FileCheck %s --check-prefix=SIZE
// RUN: not env TIRBRIDGE_PYTHON=%t.none tir-opt %s --tir-auto-schedule 2>&1 \
// RUN:   | FileCheck %s --check-prefix=ALONE
// RUN: mlir-opt %s --load-dialect-plugin=%plugin \
// RUN:   --pass-pipeline='builtin.module(tir-auto-schedule{target=gpusim})' | FileCheck %s

// CHECK: tir.for thread_binding "threadIdx.x"
// SIZE:  error: a size is like `n=64` or `n=1:512`, not `n=x`
// ALONE: error: schedules need a Python that has tirbridge; use its `tir-opt`
// EXAMPLE: --tir-auto-schedule=target=gpusim
// EXCERPT: tir.for|store
func.func @fill(%Y: memref<4096xf32>, %x: f32) {
  affine.for %i = 0 to 4096 {
    affine.store %x, %Y[%i] : memref<4096xf32>
  }
  return
}
