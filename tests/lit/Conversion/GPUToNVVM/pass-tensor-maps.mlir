// RUN: tir-opt %s --tir-pass-tensor-maps | FileCheck %s

// CHECK: @__dynamic_shmem__0() {{.*}}alignment = 1024
// CHECK: @store(%arg0: !llvm.ptr {llvm.align = 64 : i64, llvm.byval = !llvm.array<128 x i8>, nvvm.grid_constant}, %arg1: i32)
// EXAMPLE
gpu.module @kernels {
  llvm.mlir.global internal @__dynamic_shmem__0() {addr_space = 3 : i32, alignment = 16 : i64} : !llvm.array<0 x i8>
  llvm.func @store(%map: !llvm.ptr, %at: i32) attributes {nvvm.kernel} {
    %tile = llvm.mlir.addressof @__dynamic_shmem__0 : !llvm.ptr<3>
    nvvm.cp.async.bulk.tensor.global.shared.cta %map, %tile, box[%at] : !llvm.ptr, !llvm.ptr<3>
    llvm.return
  }
}
