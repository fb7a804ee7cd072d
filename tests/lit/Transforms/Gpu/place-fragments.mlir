// RUN: tir-opt %s --split-input-file --verify-diagnostics --tir-prepare-kernels --tir-place-fragments | FileCheck %s

// EXAMPLE: --tir-prepare-kernels --tir-place-fragments
!fragment = memref<32x2xf32, #tir.scope<"warp">>

// CHECK-LABEL: @scopes
// CHECK:      tir.alloc() : memref<32x2xf32, #tir.scope<"local">>
// CHECK-NEXT: tir.alloc() : memref<32x2xf32, #tir.scope<"shared.auto">>
func.func @scopes(%x: f32) {
  %c0 = arith.constant 0 : index
  %c4 = arith.constant 4 : index
  %c32 = arith.constant 32 : index
  %Own = tir.alloc() : !fragment
  %Other = tir.alloc() : !fragment
  tir.launch_thread "threadIdx.x" %t extent %c32 {
    %group = tir.floordiv %t, %c4 : index
    %member = tir.floormod %t, %c4 : index
    %first = arith.muli %group, %c4 : index
    %lane = arith.addi %first, %member : index
    memref.store %x, %Own[%lane, %c0] : !fragment
    memref.store %x, %Other[%t, %c0] : !fragment
    %y = memref.load %Other[%first, %c0] : !fragment
  }
  return
}

// -----

func.func @no_lanes(%row: vector<8xf16>) {
  // expected-error @+1 {{no loop around it is bound to that}}
  %f = tir.intrinsic "warp.ldmatrix"(%row) : (vector<8xf16>) -> vector<8xf16>
  return
}

// -----

func.func @half_a_warp(%row: vector<8xf16>) {
  %c16 = arith.constant 16 : index
  %c32 = arith.constant 32 : index
  tir.launch_thread "threadIdx.x" %t extent %c32 {
    %is_low = arith.cmpi slt, %t, %c16 : index
    // expected-note @+1 {{see here}}
    scf.if %is_low {
      // expected-error @+1 {{some of them may skip it}}
      %f = tir.intrinsic "warp.ldmatrix"(%row) : (vector<8xf16>) -> vector<8xf16>
    }
  }
  return
}

// -----

func.func @a_tile_for_each_lane(%row: vector<8xf16>) {
  %c32 = arith.constant 32 : index
  // expected-note @+1 {{see here}}
  tir.launch_thread "threadIdx.x" %tile extent %c32 {
    tir.launch_thread "threadIdx.x" %t extent %c32 {
      // expected-error @+1 {{loop `tile` gives each of them its own}}
      %f = tir.intrinsic "warp.ldmatrix"(%row) : (vector<8xf16>) -> vector<8xf16>
    }
  }
  return
}

// -----

!parts = memref<32xf32, #tir.scope<"warp">>
!rows = memref<8xf32, #tir.scope<"warp">>

// CHECK-LABEL: @rows_of_four_lanes
// CHECK:      tir.alloc() : memref<32xf32, #tir.scope<"local">>
// CHECK-NEXT: tir.alloc() : memref<8xf32, #tir.scope<"local">>
// CHECK-NEXT: tir.alloc() : memref<8xf32, #tir.scope<"shared.auto">>
// CHECK:      gpu.shuffle idx
func.func @rows_of_four_lanes(%x: f32) {
  %c0 = arith.constant 0 : index
  %c3 = arith.constant 3 : index
  %c4 = arith.constant 4 : index
  %c32 = arith.constant 32 : index
  %Parts = tir.alloc() : !parts
  %ByFirst = tir.alloc() : !rows
  %ByLast = tir.alloc() : !rows
  tir.launch_thread "threadIdx.x" %t extent %c32 {
    memref.store %x, %Parts[%t] : !parts
    %row = tir.floordiv %t, %c4 : index
    %member = tir.floormod %t, %c4 : index
    %is_last = arith.cmpi eq, %member, %c3 : index
    scf.if %is_last {
      memref.store %x, %ByLast[%row] : !rows
    }
  }
  tir.launch_thread "threadIdx.x" %t extent %c32 {
    %row = tir.floordiv %t, %c4 : index
    %member = tir.floormod %t, %c4 : index
    %is_first = arith.cmpi eq, %member, %c0 : index
    scf.if %is_first {
      %last = arith.addi %t, %c3 : index
      %y = memref.load %Parts[%last] : !parts
      memref.store %y, %ByFirst[%row] : !rows
    }
  }
  return
}
