// RUN: tir-opt %s --tir-flatten-buffers -o %t
// RUN: FileCheck %s --input-file %t
// RUN: tir-opt %t --tir-flatten-buffers | diff %t -
// RUN: tir-opt %t --tir-flatten-buffers=ignore-separators | FileCheck %s --check-prefix=FULLY

// CHECK-LABEL: @dense(%arg0: memref<16x16xf32>
// CHECK: %[[FLAT:.*]] = memref.reinterpret_cast %arg0 {{.*}} to memref<256xf32>
// CHECK: %[[ROW:.*]] = arith.muli %i, %c16
// CHECK: %[[AT:.*]] = arith.addi %[[ROW]], %c1
// CHECK: memref.store %arg1, %[[FLAT]][%[[AT]]]
func.func @dense(%Y: memref<16x16xf32>, %x: f32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c16 = arith.constant 16 : index
  tir.for serial %i from %c0 extent %c16 step %c1 {
    memref.store %x, %Y[%i, %c1] : memref<16x16xf32>
  }
  return
}

// CHECK-LABEL: @separated(%arg0: memref<2x3x5x7x11x13xf32>
// CHECK: %[[VIEW:.*]] = memref.reinterpret_cast %arg0 {{.*}} to memref<30x1001xf32>
// CHECK: memref.store %arg1, %[[VIEW]][%c28, %c643]
// FULLY-LABEL: @separated(%arg0: memref<2x3x5x7x11x13xf32>
// FULLY: %[[VIEW:.*]] = memref.reinterpret_cast %arg0 {{.*}} to memref<30030xf32>
// FULLY: memref.store %arg1, %[[VIEW]][%c28671]
func.func @separated(%Y: memref<2x3x5x7x11x13xf32> {tir.separators = array<i64: 3>}, %x: f32) {
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %c3 = arith.constant 3 : index
  %c4 = arith.constant 4 : index
  %c5 = arith.constant 5 : index
  %c6 = arith.constant 6 : index
  memref.store %x, %Y[%c1, %c2, %c3, %c4, %c5, %c6] : memref<2x3x5x7x11x13xf32>
  return
}

// CHECK-LABEL: @scratch
// CHECK: %S = tir.alloc() {tir.separators = array<i64: 1>} : memref<6x4xf32>
// CHECK: %S[%c5, %c1]
// FULLY-LABEL: @scratch
// FULLY: %S = tir.alloc() : memref<24xf32>
// FULLY: %S[%c21]
func.func @scratch(%Y: memref<f32>, %x: f32) {
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %S = tir.alloc() {tir.separators = array<i64: 2>} : memref<2x3x4xf32>
  memref.store %x, %S[%c1, %c2, %c1] : memref<2x3x4xf32>
  %s = memref.load %S[%c1, %c2, %c1] : memref<2x3x4xf32>
  memref.store %s, %Y[] : memref<f32>
  return
}
