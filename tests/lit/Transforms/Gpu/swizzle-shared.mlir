// RUN: tir-opt %s --tir-swizzle-shared | FileCheck %s

// Rows that are 128 bytes apart would all start in one bank.
// CHECK-LABEL: @even_pitch
// CHECK:      %[[HIGH:.*]] = arith.shrui %[[ROW:.*]], %c3
// CHECK:      %[[FLIPS:.*]] = arith.andi %[[HIGH]], %c56
// CHECK-NEXT: %[[MOVED:.*]] = arith.xori %[[ROW]], %[[FLIPS]]
// CHECK-NEXT: nvgpu.ldmatrix %{{.*}}[%[[MOVED]]]
// EXAMPLE
func.func @even_pitch() {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c32 = arith.constant 32 : index
  %c64 = arith.constant 64 : index
  %S = tir.alloc() : memref<2048xf16, #tir.scope<"shared">>
  %V = memref.memory_space_cast %S : memref<2048xf16, #tir.scope<"shared">> to memref<2048xf16, #gpu.address_space<workgroup>>
  tir.for thread_binding "threadIdx.x" %t from %c0 extent %c32 step %c1 {
    %row = arith.muli %t, %c64 : index
    %f = nvgpu.ldmatrix %V[%row] {numTiles = 4 : i32, transpose = false}
        : memref<2048xf16, #gpu.address_space<workgroup>> -> vector<4x2xf16>
  }
  return
}

// Rows that are 9 units apart already lie in different banks.
// CHECK-LABEL: @odd_pitch
// CHECK-NOT: arith.xori
func.func @odd_pitch() {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c32 = arith.constant 32 : index
  %c72 = arith.constant 72 : index
  %S = tir.alloc() : memref<2304xf16, #tir.scope<"shared">>
  %V = memref.memory_space_cast %S : memref<2304xf16, #tir.scope<"shared">> to memref<2304xf16, #gpu.address_space<workgroup>>
  tir.for thread_binding "threadIdx.x" %t from %c0 extent %c32 step %c1 {
    %row = arith.muli %t, %c72 : index
    %f = nvgpu.ldmatrix %V[%row] {numTiles = 4 : i32, transpose = false}
        : memref<2304xf16, #gpu.address_space<workgroup>> -> vector<4x2xf16>
  }
  return
}
