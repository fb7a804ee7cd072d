// RUN: tir-opt %s --tir-split-vector-accesses --tir-merge-vector-accesses | FileCheck %s

// CHECK-LABEL: @neighbours
// CHECK-NOT:  memref.load
// CHECK:      %[[A:.*]] = vector.load %arg0[%c4]
// CHECK-NEXT: %[[Y:.*]] = arith.negf %[[A]]
// CHECK-NOT:  memref.store
// CHECK:      vector.store %[[Y]], %arg1[%c4]
// CHECK-NEXT: return
// EXAMPLE: --tir-split-vector-accesses --tir-merge-vector-accesses
func.func @neighbours(%A: memref<8xf32>, %Y: memref<8xf32>) {
  %c4 = arith.constant 4 : index
  %a = vector.load %A[%c4] : memref<8xf32>, vector<2xf32>
  %y = arith.negf %a : vector<2xf32>
  vector.store %y, %Y[%c4] : memref<8xf32>, vector<2xf32>
  return
}

// The first element changes before the second is read.
// CHECK-LABEL: @overwritten
// CHECK-NOT: vector.load
// CHECK:     vector.from_elements
func.func @overwritten(%A: memref<8xf32>, %Y: memref<8xf32>, %x: f32) {
  %c4 = arith.constant 4 : index
  %c5 = arith.constant 5 : index
  %low = memref.load %A[%c4] : memref<8xf32>
  memref.store %x, %A[%c4] : memref<8xf32>
  %high = memref.load %A[%c5] : memref<8xf32>
  %a = vector.from_elements %low, %high : vector<2xf32>
  vector.store %a, %Y[%c4] : memref<8xf32>, vector<2xf32>
  return
}
