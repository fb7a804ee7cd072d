// RUN: tir-opt %s --tir-lower-warp-ops | FileCheck %s

// CHECK-LABEL: @some_lanes
// CHECK: %[[TAKEN:.*]] = nvvm.vote.sync ballot
// CHECK: scf.if
// CHECK: nvvm.shfl.sync bfly %[[TAKEN]]
// EXAMPLE
func.func @some_lanes(%A: memref<32xf32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c16 = arith.constant 16 : index
  %c32 = arith.constant 32 : index
  %one = arith.constant 1 : i32
  tir.for thread_binding "threadIdx.x" %t from %c0 extent %c32 step %c1 {
    %is_low = arith.cmpi slt, %t, %c16 : index
    scf.if %is_low {
      %x = memref.load %A[%t] : memref<32xf32>
      %y = tir.warp_shuffle <xor> %x, %one width 32 : f32
      memref.store %y, %A[%t] : memref<32xf32>
    }
  }
  return
}
