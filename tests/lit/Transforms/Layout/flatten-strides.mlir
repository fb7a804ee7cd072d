// RUN: tir-opt %s --tir-flatten-buffers -o %t
// RUN: FileCheck %s --input-file %t
// RUN: tir-opt %t --tir-flatten-buffers | diff %t -

// CHECK-LABEL: @constant(%arg0: memref<16x16xf32, strided<[17, 1]>>
// CHECK: %[[FLAT:.*]] = memref.reinterpret_cast %arg0 {{.*}} to memref<271xf32>
// CHECK: %[[ROW:.*]] = arith.muli %arg1, %c17
// CHECK: %[[AT:.*]] = arith.addi %[[ROW]], %arg2
// CHECK: memref.store %arg3, %[[FLAT]][%[[AT]]]
func.func @constant(%Y: memref<16x16xf32, strided<[17, 1]>>, %i: index, %j: index, %x: f32) {
  memref.store %x, %Y[%i, %j] : memref<16x16xf32, strided<[17, 1]>>
  return
}

// CHECK-LABEL: @dynamic
// CHECK: %{{.*}}, %[[OFFSET:.*]], %{{.*}}, %[[STRIDE:.*]] = memref.extract_strided_metadata %arg0
// CHECK: %[[FLAT:.*]] = memref.reinterpret_cast %arg0 to offset: [0]{{.*}} to memref<?xf32>
// CHECK: %[[STEP:.*]] = arith.muli %arg1, %[[STRIDE]]
// CHECK: %[[AT:.*]] = arith.addi %[[OFFSET]], %[[STEP]]
// CHECK: memref.store %arg2, %[[FLAT]][%[[AT]]]
func.func @dynamic(%Y: memref<8xf32, strided<[?], offset: ?>>, %i: index, %x: f32) {
  memref.store %x, %Y[%i] : memref<8xf32, strided<[?], offset: ?>>
  return
}

// CHECK-LABEL: @tied
// CHECK: arith.muli %arg2, %arg1
func.func @tied(%Y: memref<8xf32, strided<[?]>>, %step: index, %i: index, %x: f32) {
  tir.match_shape %Y[%step] : memref<8xf32, strided<[?]>>
  memref.store %x, %Y[%i] : memref<8xf32, strided<[?]>>
  return
}

// CHECK-LABEL: @scratch
// CHECK: %S = tir.alloc() : memref<22xf32>
// CHECK: memref.store %arg0, %S[%c9]
func.func @scratch(%x: f32) {
  %c1 = arith.constant 1 : index
  %S = tir.alloc() : memref<4x4xf32, strided<[5, 1], offset: 3>>
  memref.store %x, %S[%c1, %c1] : memref<4x4xf32, strided<[5, 1], offset: 3>>
  return
}
