// RUN: tir-opt %s --tir-vectorize=vector-bits=512 --tir-lower-loops --tir-prefetch | FileCheck %s

// The second pass does more work, so it fetches the next row for the first.
// CHECK-LABEL: @two_passes
// CHECK:     scf.parallel
// CHECK:       scf.for
// CHECK-NOT:     memref.prefetch
// CHECK:       scf.for
// CHECK:         %[[NEXT:.*]] = arith.addi %{{.*}}, %c512
// CHECK-NEXT:    memref.prefetch %arg0[%[[NEXT]]]
// CHECK-NOT:     memref.prefetch
func.func @two_passes(%A: memref<262144xf32>, %Y: memref<1024xf32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %c512 = arith.constant 512 : index
  tir.for parallel %i from %c0 extent %c2 step %c1 {
    %T = tir.alloc() : memref<512xf32>
    %row = arith.muli %i, %c512 : index
    tir.for vectorized %j from %c0 extent %c512 step %c1 {
      %at = arith.addi %row, %j : index
      %a = memref.load %A[%at] : memref<262144xf32>
      memref.store %a, %T[%j] : memref<512xf32>
    }
    tir.for vectorized %j from %c0 extent %c512 step %c1 {
      %at = arith.addi %row, %j : index
      %t = memref.load %T[%j] : memref<512xf32>
      %square = arith.mulf %t, %t : f32
      %y = math.tanh %square : f32
      memref.store %y, %Y[%at] : memref<1024xf32>
    }
  }
  return
}
