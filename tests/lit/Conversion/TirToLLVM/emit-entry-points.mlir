// RUN: tir-opt %s --tir-emit-entry-points | FileCheck %s

// CHECK: func.func private @copy.body(%arg0: memref<?xi8> {llvm.noalias,
// CHECK: func.func private @copy.sizes(
// CHECK: func.func @__tvm_ffi_copy(%{{.*}}: !llvm.ptr, %{{.*}}: !llvm.ptr, %{{.*}}: i32,
// CHECK:   llvm.call @tirbridge_call(
// Two parameters in five slots: uint8 that is read, and int8 that is written.
// CHECK: @copy.layout(dense<[2, 5, 1, 8, 1, 0, -1, 0, 8, 2, 1, -1, 2]>
// CHECK: @copy.names("copy\00A\00(n,)\00Y\00(n + 1, 2)\00\00")
// EXAMPLE
// EXCERPT: call @|llvm.mlir.global|memref.store
func.func @copy(%A: memref<?xi8> {tir.name = "A", tir.unsigned},
                %Y: memref<?x2xi8> {tir.name = "Y"}) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %n = memref.dim {tir.name = "n"} %A, %c0 : memref<?xi8>
  tir.match_shape %A[%n] : memref<?xi8>
  %more = arith.addi %n, %c1 : index
  tir.match_shape %Y[%more] : memref<?x2xi8>
  %a = memref.load %A[%c0] : memref<?xi8>
  memref.store %a, %Y[%n, %c1] : memref<?x2xi8>
  return
}
