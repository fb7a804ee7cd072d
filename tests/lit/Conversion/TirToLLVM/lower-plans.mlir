// RUN: tir-opt %s --tir-plan-devices --tir-lower-plans | FileCheck %s
// RUN: tir-opt %s --tir-plan-devices --tir-lower-plans --tir-to-llvm | FileCheck %s --check-prefix=ENTRY

// EXAMPLE: --tir-plan-devices --tir-lower-plans
// EXCERPT: call @
module attributes {tir.devices = [
    #tir.virtual_device<name = "host", target = "cpu">,
    #tir.virtual_device<name = "gpu", id = 1, target = "cuda -arch=sm_90">]} {
  // CHECK: func.func @f(%{{.*}}: memref<1xf32> {{.*}}tir.executor = 1 : i64
  // CHECK-SAME: tir.executor = array<i64: 2, 0, 0, 80, 1, 1, 90>
  // CHECK: llvm.call @tirbridge_add_buffer
  // CHECK: llvm.mlir.addressof @__tirbridge_stage_f.stage0
  // CHECK: llvm.call @tirbridge_add_stage
  // CHECK: llvm.call @tirbridge_add_copy
  // CHECK: llvm.func extern_weak @__tirbridge_stage_f.stage0
  // ENTRY: llvm.func @__tvm_ffi_f
  // ENTRY: llvm.call @tirbridge_execute
  func.func @f(%A: memref<1xf32>, %x: f32) {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    tir.for serial %i from %c0 extent %c1 step %c1 {
      memref.store %x, %A[%i] {tir.device = #tir.virtual_device<name = "gpu">} : memref<1xf32>
    }
    return
  }
}
