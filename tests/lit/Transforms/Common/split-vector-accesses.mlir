// RUN: tir-opt %s --tir-split-vector-accesses | FileCheck %s \
// RUN:   --implicit-check-not='vector.{{load|store}}'

// CHECK-LABEL:   @pair
// CHECK-COUNT-2: memref.load %arg0
// CHECK:         vector.from_elements
// CHECK:         vector.to_elements
// CHECK-COUNT-2: memref.store {{.*}}, %arg1
// EXAMPLE
func.func @pair(%A: memref<8xf32>, %Y: memref<8xf32>) {
  %c4 = arith.constant 4 : index
  %a = vector.load %A[%c4] : memref<8xf32>, vector<2xf32>
  %y = arith.negf %a : vector<2xf32>
  vector.store %y, %Y[%c4] : memref<8xf32>, vector<2xf32>
  return
}
