// RUN: tir-opt %s --tir-apply-swizzles | FileCheck %s

// Rows that are 128 bytes apart would all start in one bank.
// CHECK:      %[[HIGH:.*]] = arith.shrui %[[ROW:.*]], %c3
// CHECK:      %[[FLIPS:.*]] = arith.andi %[[HIGH]], %c56
// CHECK-NEXT: %[[MOVED:.*]] = arith.xori %[[ROW]], %[[FLIPS]]
// CHECK-NEXT: tir.tile %{{.*}}[%[[MOVED]]]
// EXAMPLE
func.func @rows(%t: index) -> vector<8xf16> {
  %c64 = arith.constant 64 : index
  %S = tir.alloc() {tir.swizzle = 128} : memref<2048xf16, #tir.scope<"shared">>
  %at = arith.muli %t, %c64 : index
  %row = tir.tile %S[%at] : memref<2048xf16, #tir.scope<"shared">>, vector<8xf16>
  %f = tir.load_matrix %row : vector<8xf16> -> vector<8xf16>
  return %f : vector<8xf16>
}
