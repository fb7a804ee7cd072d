// RUN: tir-opt %s --tir-mark-convergent | FileCheck %s

// CHECK: llvm.call @llvm.nvvm.mma.m16n8k8.row.col.bf16({{.*}}) {convergent}
// CHECK: llvm.call_intrinsic "llvm.ctpop"
// CHECK: llvm.func @llvm.nvvm.mma.m16n8k8.row.col.bf16
// EXAMPLE
gpu.module @kernels {
  llvm.func @product(%a: i32, %c: f32) {
    %d = llvm.call_intrinsic "llvm.nvvm.mma.m16n8k8.row.col.bf16"(%a, %a, %a, %c, %c, %c, %c)
        : (i32, i32, i32, f32, f32, f32, f32) -> !llvm.struct<(f32, f32, f32, f32)>
    %ones = llvm.call_intrinsic "llvm.ctpop"(%a) : (i32) -> i32
    llvm.return
  }
}
