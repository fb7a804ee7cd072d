// RUN: tir-opt %s --tir-allow-backward-strides | FileCheck %s

// CHECK: llvm.getelementptr
// CHECK-NOT: nuw
// EXAMPLE
module attributes {tir.backward} {
  llvm.func @element(%first: !llvm.ptr, %i: i64) -> !llvm.ptr {
    %address = llvm.getelementptr inbounds|nuw %first[%i] : (!llvm.ptr, i64) -> !llvm.ptr, f32
    llvm.return %address : !llvm.ptr
  }
}
