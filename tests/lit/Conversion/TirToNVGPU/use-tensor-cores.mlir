// RUN: tir-opt %s --tir-prepare-kernels --tir-use-tensor-cores --tir-swizzle-shared | FileCheck %s
// RUN: not tir-opt %s --tir-use-tensor-cores=arch=sm_75 2>&1 | FileCheck %s --check-prefix=OLD

// CHECK-LABEL: @product
// CHECK: nvgpu.mma.sync{{.*}}[16, 8, 16]{{.*}}(vector<4x2xf16>, vector<2x2xf16>, vector<2x2xf32>)
// OLD: warp.mma needs sm_80 or later, but the target is sm_75
// EXAMPLE
func.func @product(%a: vector<8xf16>, %b: vector<4xf16>, %c: vector<4xf32>) -> vector<4xf32> {
  %d = tir.intrinsic "warp.mma"(%a, %b, %c)
      : (vector<8xf16>, vector<4xf16>, vector<4xf32>) -> vector<4xf32>
  return %d : vector<4xf32>
}

// CHECK-LABEL: @row_in_registers
// CHECK-COUNT-16: gpu.shuffle idx
// CHECK-NOT: ldmatrix
func.func @row_in_registers(%row: vector<8xf16>) -> vector<2xf16> {
  %f = tir.intrinsic "warp.ldmatrix.trans"(%row) : (vector<8xf16>) -> vector<2xf16>
  return %f : vector<2xf16>
}
