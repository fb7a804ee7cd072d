// RUN: tir-opt %s --tir-apply-layout-transforms --tir-flatten-buffers --tir-simplify-indices | FileCheck %s

// CHECK-LABEL: @nchw4c(%arg0: memref<16x32x64x64x4xf32>
// CHECK: memref.store %{{.*}}[%c24165, %c93] : memref<32768x256xf32>
func.func @nchw4c(%Y: memref<16x64x64x128xf32> {tir.layout = #tir.index_map<
    (n, h, w, c) -> (n, c floordiv 4, h, w, c mod 4), separators = [3]>}, %x: f32) {
  %n = arith.constant 11 : index
  %h = arith.constant 37 : index
  %w = arith.constant 23 : index
  %c = arith.constant 101 : index
  memref.store %x, %Y[%n, %h, %w, %c] : memref<16x64x64x128xf32>
  return
}

// CHECK-LABEL: @fused
// CHECK: memref.store %{{.*}}[%f] : memref<256xf32>
func.func @fused(%Y: memref<16x16xf32>, %x: f32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c16 = arith.constant 16 : index
  %c256 = arith.constant 256 : index
  tir.for serial %f from %c0 extent %c256 step %c1 {
    %i = tir.floordiv %f, %c16 : index
    %j = tir.floormod %f, %c16 : index
    memref.store %x, %Y[%i, %j] : memref<16x16xf32>
  }
  return
}
