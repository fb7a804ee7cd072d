// RUN: tir-opt %s --tir-lower-loops --tir-outline-parallel | FileCheck %s

// CHECK-LABEL: func.func @fill(
// CHECK:   constant @fill.range.task
// CHECK:   llvm.call @tirbridge_parallel_for(
// CHECK: func.func private @fill.range(
// CHECK-SAME: memref<9xf32> {llvm.noalias}, %[[FIRST:.*]]: index, %[[END:.*]]: index)
// CHECK:   scf.for %{{.*}} = %[[FIRST]] to %[[END]]
// CHECK: func.func private @fill.range.task(%{{.*}}: !llvm.ptr
// CHECK:   call @fill.range(
// EXAMPLE: --tir-lower-loops --tir-outline-parallel
// EXCERPT: call @|memref.store
func.func @fill(%Y: memref<9xf32>, %x: f32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c9 = arith.constant 9 : index
  tir.for parallel %i from %c0 extent %c9 step %c1 {
    memref.store %x, %Y[%i] : memref<9xf32>
  }
  return
}
