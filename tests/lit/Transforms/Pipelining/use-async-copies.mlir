// RUN: tir-opt %s --tir-use-async-copies | FileCheck %s

!tile = memref<64xf16, #tir.scope<"shared">>

// CHECK-LABEL: @widths
// CHECK:      tir.async_copy 8 from
// CHECK:      tir.async_copy 2 from
// Too narrow, and then not known to be aligned.
// CHECK-NEXT: memref.load
// CHECK-NEXT: memref.store
// CHECK-NEXT: vector.load
// CHECK-NEXT: vector.store
func.func @widths(%X: memref<64xf16>, %n: index) {
  %S = tir.alloc() {tir.async, tir.synchronized} : !tile
  tir.launch_thread "threadIdx.x" %t extent %n {
    %a = vector.load %X[%t] {alignment = 16} : memref<64xf16>, vector<8xf16>
    vector.store %a, %S[%t] {alignment = 16} : !tile, vector<8xf16>
    %b = vector.load %X[%t] {alignment = 4} : memref<64xf16>, vector<2xf16>
    vector.store %b, %S[%t] {alignment = 16} : !tile, vector<2xf16>
    %c = memref.load %X[%t] : memref<64xf16>
    memref.store %c, %S[%t] : !tile
    %d = vector.load %X[%t] : memref<64xf16>, vector<4xf16>
    vector.store %d, %S[%t] {alignment = 8} : !tile, vector<4xf16>
  }
  return
}

// CHECK-LABEL: @padding
// CHECK:      scf.if %arg2 {
// CHECK:        tir.async_copy
// CHECK-NEXT: } else {
// CHECK-NEXT:   memref.store %arg3
// EXAMPLE
func.func @padding(%X: memref<64xf32>, %n: index, %inside: i1, %pad: f32) {
  %S = tir.alloc() {tir.async, tir.synchronized} : memref<64xf32, #tir.scope<"shared">>
  tir.launch_thread "threadIdx.x" %t extent %n {
    %value = scf.if %inside -> f32 {
      %x = memref.load %X[%t] : memref<64xf32>
      scf.yield %x : f32
    } else {
      scf.yield %pad : f32
    }
    memref.store %value, %S[%t] : memref<64xf32, #tir.scope<"shared">>
  }
  return
}

// CHECK-LABEL: @source_changes
// CHECK-NOT:   tir.async_copy
func.func @source_changes(%X: memref<64xf32>, %n: index, %new: f32) {
  %S = tir.alloc() {tir.async, tir.synchronized} : memref<64xf32, #tir.scope<"shared">>
  tir.launch_thread "threadIdx.x" %t extent %n {
    %x = memref.load %X[%t] : memref<64xf32>
    memref.store %new, %X[%t] : memref<64xf32>
    memref.store %x, %S[%t] : memref<64xf32, #tir.scope<"shared">>
  }
  return
}

// CHECK-LABEL: @padded_vector
// CHECK:      scf.if %arg2 {
// CHECK:        tir.async_copy 2 from
// CHECK-NEXT: } else {
// CHECK:        vector.store
func.func @padded_vector(%X: memref<64xf16>, %n: index, %inside: i1, %pad: f16) {
  %S = tir.alloc() {tir.async, tir.synchronized} : !tile
  tir.launch_thread "threadIdx.x" %t extent %n {
    %x:2 = scf.if %inside -> (f16, f16) {
      %pair = vector.load %X[%t] {alignment = 4} : memref<64xf16>, vector<2xf16>
      %low = vector.extract %pair[0] : f16 from vector<2xf16>
      %high = vector.extract %pair[1] : f16 from vector<2xf16>
      scf.yield %low, %high : f16, f16
    } else {
      scf.yield %pad, %pad : f16, f16
    }
    %both = vector.from_elements %x#0, %x#1 : vector<2xf16>
    vector.store %both, %S[%t] {alignment = 4} : !tile, vector<2xf16>
  }
  return
}
