// RUN: tir-opt %s --tir-sink-expressions | FileCheck %s

// CHECK-LABEL: @shared_index
// CHECK:      arith.muli {{.*}} {tir.name = "named"}
// CHECK:      %[[FIRST:.*]] = arith.addi
// CHECK-NEXT: memref.load %arg0[%[[FIRST]]]
// CHECK:      %[[SECOND:.*]] = arith.addi
// CHECK-NEXT: memref.store %{{.*}}, %arg1[%[[SECOND]]]
// CHECK-NOT:  arith.muli
// EXAMPLE
func.func @shared_index(%A: memref<8xf32>, %Y: memref<8xf32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %c4 = arith.constant 4 : index
  tir.for serial %i from %c0 extent %c4 step %c1 {
    %named = arith.muli %i, %c2 {tir.name = "named"} : index
    %at = arith.addi %named, %c1 : index
    %a = memref.load %A[%at] : memref<8xf32>
    memref.store %a, %Y[%at] : memref<8xf32>
  }
  return
}
