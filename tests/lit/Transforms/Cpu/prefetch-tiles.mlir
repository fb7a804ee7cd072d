// RUN: tir-opt %s --tir-lower-loops --tir-prefetch | FileCheck %s

// Two rows of 512 are read side by side, so the next two start 1024 later.
// CHECK-LABEL: @two_rows
// CHECK:     scf.for
// CHECK:       scf.for
// CHECK:         %[[NEXT:.*]] = arith.addi %{{.*}}, %c1024
// CHECK-NEXT:    memref.prefetch %arg0[%[[NEXT]]]
// CHECK-NOT:     memref.prefetch
func.func @two_rows(%A: memref<262144xf32>, %Y: memref<512xf32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c3 = arith.constant 3 : index
  %c512 = arith.constant 512 : index
  %c1024 = arith.constant 1024 : index
  tir.for serial %i from %c0 extent %c3 step %c1 {
    %tile = arith.muli %i, %c1024 : index
    tir.for serial %k from %c0 extent %c512 step %c1 {
      %upper = arith.addi %tile, %k : index
      %lower = arith.addi %upper, %c512 : index
      %a = memref.load %A[%upper] : memref<262144xf32>
      %b = memref.load %A[%lower] : memref<262144xf32>
      %y = arith.mulf %a, %b : f32
      memref.store %y, %Y[%k] : memref<512xf32>
    }
  }
  return
}
