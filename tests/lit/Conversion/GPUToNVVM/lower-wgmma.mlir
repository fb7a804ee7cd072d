// RUN: tir-opt %s --tir-lower-wgmma | FileCheck %s --implicit-check-not=tir.

// CHECK: nvvm.wgmma.mma_async {{.*}}<m = 64, n = 8, k = 16>
// EXAMPLE
// EXCERPT: wgmma
gpu.module @descriptors {
  llvm.func @product(%a: i64, %b: i64, %c: vector<4xf32>) -> vector<4xf32> {
    %d = tir.wgmma %a, %b, %c {a_type = "f16", b_type = "f16"} : i64, vector<4xf32>
    llvm.return %d : vector<4xf32>
  }
}

// CHECK: llvm.inline_asm {{.*}}wgmma.mma_async.sync.aligned.m64n8k16.f32.bf16.bf16
// CHECK: llvm.inline_asm has_side_effects
gpu.module @registers {
  llvm.func @product(%a: vector<8xbf16>, %b: i64, %c: vector<4xf32>) -> vector<4xf32> {
    %d = tir.wgmma %a, %b, %c {a_type = "bf16", b_type = "bf16"} : vector<8xbf16>, vector<4xf32>
    %done = tir.pin %d : vector<4xf32>
    llvm.return %done : vector<4xf32>
  }
}
