// RUN: tir-opt %s --tir-prepare-for-nvvm | FileCheck %s

// EXAMPLE
gpu.module @kernels {
  // CHECK: gpu.shuffle xor {{.*}} : i32
  // CHECK: "llvm.sqrt"
  // CHECK: arith.divf
  // CHECK: math.sin
  gpu.func @f(%x: f16, %lanes: i32) -> f16 {
    %moved, %valid = gpu.shuffle xor %x, %lanes, %lanes : f16
    %root = math.rsqrt %moved : f16
    %wave = math.sin %root : f16
    gpu.return %wave : f16
  }
}
