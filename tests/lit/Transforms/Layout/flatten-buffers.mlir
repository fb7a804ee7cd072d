// RUN: tir-opt %s --tir-flatten-buffers -o %t
// RUN: FileCheck %s --input-file %t
// RUN: tir-opt %t --tir-flatten-buffers | diff %t -

// CHECK-LABEL: @symbolic(%arg0: memref<?x?xf32>
// CHECK: %[[M:.*]] = memref.dim %arg0, %c1
// CHECK: %[[FLAT:.*]] = memref.reinterpret_cast %arg0 {{.*}} to memref<?xf32>
// CHECK: %[[ROW:.*]] = arith.muli %i, %[[M]]
// CHECK: %[[AT:.*]] = arith.addi %[[ROW]], %c2
// CHECK: memref.store %arg1, %[[FLAT]][%[[AT]]]
func.func @symbolic(%Y: memref<?x?xf32>, %x: f32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %n = memref.dim %Y, %c0 : memref<?x?xf32>
  tir.for serial %i from %c0 extent %n step %c1 {
    memref.store %x, %Y[%i, %c2] : memref<?x?xf32>
  }
  return
}

// CHECK-LABEL: @aligned
// CHECK: %T = tir.alloc() : memref<272xf32>
// CHECK: arith.muli %i, %c17
// EXAMPLE
func.func @aligned(%Y: memref<f32>, %x: f32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c3 = arith.constant 3 : index
  %c16 = arith.constant 16 : index
  %T = tir.alloc() align [0, 16, 1] : memref<16x16xf32>
  tir.for serial %i from %c0 extent %c16 step %c1 {
    memref.store %x, %T[%i, %i] : memref<16x16xf32>
  }
  %t = memref.load %T[%c3, %c3] : memref<16x16xf32>
  memref.store %t, %Y[] : memref<f32>
  return
}
