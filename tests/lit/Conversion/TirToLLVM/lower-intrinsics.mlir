// RUN: tir-opt %s --tir-lower-intrinsics --split-input-file --verify-diagnostics | FileCheck %s

// LLVM declares this one on 16-bit elements.
// CHECK-LABEL: @reinterpreted
// CHECK:      %[[A:.*]] = llvm.bitcast %arg0 : vector<4xi32> to vector<8xi16>
// CHECK-NEXT: llvm.call_intrinsic "llvm.x86.sse2.pmadd.wd"(%[[A]], %arg1)
// EXAMPLE
func.func @reinterpreted(%a: vector<4xi32>, %b: vector<8xi16>) -> vector<4xi32> {
  %sums = tir.intrinsic "llvm.x86.sse2.pmadd.wd"(%a, %b) : (vector<4xi32>, vector<8xi16>) -> vector<4xi32>
  return %sums : vector<4xi32>
}

// -----

func.func @unknown(%a: i32) -> i32 {
  // expected-error @below {{the intrinsic "llvm.no.such" is unknown to LLVM}}
  %b = tir.intrinsic "llvm.no.such"(%a) : (i32) -> i32
  return %b : i32
}

// -----

func.func @too_narrow(%a: vector<4xi16>) -> vector<4xi32> {
  // expected-error @below {{has the type <4 x i32> (<8 x i16>, <8 x i16>)}}
  %sums = tir.intrinsic "llvm.x86.sse2.pmadd.wd"(%a, %a) : (vector<4xi16>, vector<4xi16>) -> vector<4xi32>
  return %sums : vector<4xi32>
}
