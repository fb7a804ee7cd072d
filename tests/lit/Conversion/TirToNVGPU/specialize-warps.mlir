// RUN: tir-opt %s --tir-specialize-warps | FileCheck %s --implicit-check-not=tir.wait

// CHECK:      tir.alloc() {{.*}} memref<768xf32
// CHECK:      "threadIdx.x" %t from %c0 extent %c64
// CHECK-COUNT-6: nvvm.mbarrier.init
// CHECK:      gpu.barrier
// CHECK:      tir.for serial
// CHECK:        nvvm.mbarrier.try_wait.parity
// CHECK:        memref.store %{{.*}}, %arg1
// CHECK:        nvvm.mbarrier.arrive
// CHECK:      tir.for serial
// CHECK:        nvvm.mbarrier.try_wait.parity
// CHECK:        nvvm.mbarrier.arrive.expect_tx
// CHECK:        nvvm.cp.async.bulk.tensor.shared.cluster.global
// EXAMPLE
// EXCERPT: tir\.tensor_load|nvvm.cp
func.func @ring(%X: memref<64x32xf32>, %Y: memref<8x32xf32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c8 = arith.constant 8 : index
  %c32 = arith.constant 32 : index
  %c64 = arith.constant 64 : index
  %map = tir.tensor_map %X[%c0, %c0] extents [%c64, %c32] strides [%c32] box [8, 32] swizzle 0
      : memref<64x32xf32> -> !llvm.ptr
  %S = tir.alloc() {tir.slots = 3} : memref<256xf32, #tir.scope<"shared">>
  tir.for thread_binding "threadIdx.x" %t from %c0 extent %c32 step %c1 {
    tir.for serial %k from %c0 extent %c8 step %c1 {
      %row = arith.muli %k, %c8 : index
      %token = tir.tensor_load %map[%row, %c0] to %S[%c0] : !llvm.ptr, memref<256xf32, #tir.scope<"shared">>
      tir.wait %token
      %s = memref.load %S[%t] : memref<256xf32, #tir.scope<"shared">>
      memref.store %s, %Y[%k, %t] : memref<8x32xf32>
      tir.release %token
    }
  }
  return
}
