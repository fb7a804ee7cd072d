// RUN: tir-opt %s --convert-tir-to-nvgpu=arch=sm_90a | FileCheck %s
// RUN: not tir-opt %s --convert-tir-to-nvgpu=arch=sm_75 2>&1 | FileCheck %s --check-prefix=OLD

// CHECK-LABEL: @product
// CHECK: nvgpu.mma.sync{{.*}}[16, 8, 16]{{.*}}(vector<4x2xf16>, vector<2x2xf16>, vector<2x2xf32>)
// OLD: this tir.mma needs sm_80 or later, but the target is sm_75
// EXAMPLE
func.func @product(%a: vector<8xf16>, %b: vector<4xf16>, %c: vector<4xf32>) -> vector<4xf32> {
  %d = tir.mma "f16" %a, "f16" %b, %c : vector<8xf16>, vector<4xf16>, vector<4xf32>
  return %d : vector<4xf32>
}

// CHECK-LABEL: @row_in_registers
// CHECK-COUNT-16: gpu.shuffle idx
// CHECK-NOT: ldmatrix
func.func @row_in_registers(%row: vector<8xf16>) -> vector<2xf16> {
  %f = tir.load_matrix %row transposed : vector<8xf16> -> vector<2xf16>
  return %f : vector<2xf16>
}

// CHECK-LABEL: @copies
// CHECK: nvgpu.device_async_copy {{.*}}, 8 {bypassL1}
// CHECK: nvgpu.device_async_copy {{.*}}, 2 :
// CHECK-NEXT: %[[GROUP:.*]] = nvgpu.device_async_create_group
// CHECK-NEXT: nvgpu.device_async_wait %[[GROUP]] {numGroups = 1 : i32}
func.func @copies(%X: memref<64xf16>, %i: index) {
  %S = tir.alloc() : memref<64xf16, #tir.scope<"shared">>
  tir.async_copy 8 from %X[%i] to %S[%i] : memref<64xf16>, memref<64xf16, #tir.scope<"shared">>
  tir.async_copy 2 from %X[%i] to %S[%i] : memref<64xf16>, memref<64xf16, #tir.scope<"shared">>
  %group = tir.commit
  tir.wait %group pending 1
  return
}
