// RUN: tir-opt %s --tir-upgrade-intrinsics | FileCheck %s --implicit-check-not=tir.intrinsic

// CHECK-LABEL: @product
// CHECK:      %[[ROW:.*]] = tir.tile
// CHECK-NEXT: %[[A:.*]] = tir.load_matrix %[[ROW]] transposed
// CHECK-NEXT: tir.mma "f16" %[[A]], "f16"
// EXAMPLE
func.func @product(%i: index, %b: vector<4xf16>, %c: vector<4xf32>) -> vector<4xf32> {
  %S = tir.alloc() : memref<256xf16, #tir.scope<"shared">>
  %row = vector.load %S[%i] : memref<256xf16, #tir.scope<"shared">>, vector<8xf16>
  %a = tir.intrinsic "warp.ldmatrix.trans"(%row) : (vector<8xf16>) -> vector<8xf16>
  %d = tir.intrinsic "warp.mma"(%a, %b, %c)
      : (vector<8xf16>, vector<4xf16>, vector<4xf32>) -> vector<4xf32>
  return %d : vector<4xf32>
}

// CHECK-LABEL: @row_that_changes
// CHECK:      %[[ROW:.*]] = vector.load
// CHECK:      tir.load_matrix %[[ROW]]
func.func @row_that_changes(%i: index, %x: f16) -> vector<2xf16> {
  %S = tir.alloc() : memref<256xf16, #tir.scope<"shared">>
  %row = vector.load %S[%i] : memref<256xf16, #tir.scope<"shared">>, vector<8xf16>
  memref.store %x, %S[%i] : memref<256xf16, #tir.scope<"shared">>
  %a = tir.intrinsic "warp.ldmatrix"(%row) : (vector<8xf16>) -> vector<2xf16>
  return %a : vector<2xf16>
}
