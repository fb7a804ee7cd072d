// RUN: tir-opt %s --tir-apply-layout-transforms | FileCheck %s
// RUN: tir-opt %s --tir-to-llvm | FileCheck %s --check-prefix=LLVM

// CHECK-LABEL: func.func @parameter(
// CHECK-SAME: memref<4x4xf32> {tir.packed = [{map = {{.*}}, shape = array<i64: 14>}], tir.separators = array<i64: 1>}
// CHECK: scf.for %[[I:.*]] =
// CHECK: %[[OUTER:.*]] = tir.floordiv %[[I]],
// CHECK: %[[INNER:.*]] = tir.floormod %[[I]],
// CHECK: memref.store %{{.*}}[%[[OUTER]], %[[INNER]]] : memref<4x4xf32>
// LLVM: llvm.func @__tvm_ffi_parameter
// EXAMPLE
func.func @parameter(
    %X: memref<14xf32> {tir.layout = #tir.index_map<(i) -> (i floordiv 4, i mod 4), separators = [1]>},
    %value: f32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c14 = arith.constant 14 : index
  scf.for %i = %c0 to %c14 step %c1 {
    memref.store %value, %X[%i] : memref<14xf32>
  }
  return
}

// A remainder keeps its full extent, and a dynamic size is rounded up.
// CHECK-LABEL: func.func @scratch(
// CHECK: %[[N:.*]] = memref.dim
// CHECK: %[[SUM:.*]] = arith.addi %[[N]], %c7
// CHECK: %[[TILES:.*]] = tir.floordiv %[[SUM]], %c8
// CHECK: tir.alloc(%[[TILES]]) : memref<?x1x8x4xf32>
// CHECK: affine.load %{{.*}}[0, 0, 5, 2]
func.func @scratch(%X: memref<?xf32>) {
  %c0 = arith.constant 0 : index
  %n = memref.dim %X, %c0 : memref<?xf32>
  %B = tir.alloc(%n)
      {tir.layout = #tir.index_map<(i, j) -> (i floordiv 8, j floordiv 4, i mod 8, j mod 4)>}
      : memref<?x3xf32>
  %value = affine.load %B[5, 2] : memref<?x3xf32>
  memref.store %value, %X[%c0] : memref<?xf32>
  return
}
