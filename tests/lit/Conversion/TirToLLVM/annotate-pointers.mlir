// RUN: tir-opt %s --tir-annotate-pointers | FileCheck %s

// CHECK: !llvm.ptr {llvm.noalias}
// CHECK: llvm.getelementptr
// CHECK-NOT: nuw
// EXAMPLE
module attributes {tir.backward} {
  llvm.func @element(%first: !llvm.ptr, %i: i64) -> !llvm.ptr attributes {tir.distinct = array<i64: 0>} {
    %address = llvm.getelementptr inbounds|nuw %first[%i] : (!llvm.ptr, i64) -> !llvm.ptr, f32
    llvm.return %address : !llvm.ptr
  }
}
