// RUN: tir-opt %s --tir-lay-out-tiles --split-input-file --verify-diagnostics | FileCheck %s

// CHECK-LABEL: @panels
// CHECK: tir.alloc() {{.*}}tir.swizzle = 64{{.*}} memref<3x32x32xf16
// EXAMPLE
func.func @panels() {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c32 = arith.constant 32 : index
  %S = tir.alloc() : memref<32x96xf16, #tir.scope<"shared">>
  tir.for thread_binding "threadIdx.x" %t from %c0 extent %c32 step %c1 {
    %row = tir.tile %S[%t, %c0] : memref<32x96xf16, #tir.scope<"shared">>, vector<8xf16>
    %f = tir.load_matrix %row : vector<8xf16> -> vector<8xf16>
  }
  return
}

// Rows that are 9 units apart already lie in different banks.
// CHECK-LABEL: @odd_pitch
// CHECK-NOT: tir.swizzle
// CHECK: tir.tile
func.func @odd_pitch() {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c32 = arith.constant 32 : index
  %S = tir.alloc() : memref<32x72xf16, #tir.scope<"shared">>
  tir.for thread_binding "threadIdx.x" %t from %c0 extent %c32 step %c1 {
    %row = tir.tile %S[%t, %c0] : memref<32x72xf16, #tir.scope<"shared">>, vector<8xf16>
    %f = tir.load_matrix %row : vector<8xf16> -> vector<8xf16>
  }
  return
}

// CHECK-LABEL: @unaligned_rows
// CHECK-COUNT-8: memref.load
func.func @unaligned_rows() {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c32 = arith.constant 32 : index
  %S = tir.alloc() : memref<32x12xf16, #tir.scope<"shared">>
  tir.for thread_binding "threadIdx.x" %t from %c0 extent %c32 step %c1 {
    %row = tir.tile %S[%t, %c0] : memref<32x12xf16, #tir.scope<"shared">>, vector<8xf16>
    %f = tir.load_matrix %row : vector<8xf16> -> vector<8xf16>
  }
  return
}

// -----

func.func @two_warps(%c: vector<8xf32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %S = tir.alloc() : memref<64x16xf16, #tir.scope<"shared">>
  tir.for thread_binding "threadIdx.y" %w from %c0 extent %c2 step %c1 {
    %a = tir.tile %S[%c0, %c0] : memref<64x16xf16, #tir.scope<"shared">>, vector<16x16xf16>
    %b = tir.tile %S[%c0, %c0] : memref<64x16xf16, #tir.scope<"shared">>, vector<16x16xf16>
    // expected-error @+1 {{its extent is not a multiple of 4}}
    %d = tir.mma "f16" %a, "f16" %b, %c : vector<16x16xf16>, vector<16x16xf16>, vector<8xf32>
  }
  return
}
