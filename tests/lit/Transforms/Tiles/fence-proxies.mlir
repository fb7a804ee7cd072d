// RUN: tir-opt %s --tir-fence-proxies | FileCheck %s --implicit-check-not=nvvm.fence

// Only the barrier after the store needs a fence.
// CHECK:      gpu.barrier
// CHECK-NEXT: memref.store
// CHECK-NEXT: nvvm.fence.proxy
// CHECK-NEXT: gpu.barrier
// EXAMPLE
func.func @store(%Y: memref<32xf32>, %x: f32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c32 = arith.constant 32 : index
  %map = tir.tensor_map %Y[%c0] extents [%c32] strides [] box [32] swizzle 0 : memref<32xf32> -> !llvm.ptr
  %S = tir.alloc() : memref<32xf32, #tir.scope<"shared">>
  tir.for thread_binding "threadIdx.x" %t from %c0 extent %c32 step %c1 {
    gpu.barrier
    memref.store %x, %S[%t] : memref<32xf32, #tir.scope<"shared">>
    gpu.barrier
    tir.tensor_store %S[%c0] to %map[%c0] : memref<32xf32, #tir.scope<"shared">>, !llvm.ptr
  }
  return
}
