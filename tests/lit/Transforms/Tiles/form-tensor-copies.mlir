// RUN: tir-opt %s --tir-form-tensor-copies 2>%t | FileCheck %s
// RUN: FileCheck %s --check-prefix=REMARK <%t
// RUN: tir-opt %s --tir-form-tensor-copies=arch=sm_80 | not grep tir.tensor_map

// CHECK-LABEL: @box
// CHECK:      memref.extract_aligned_pointer_as_index
// CHECK:      scf.if
// CHECK:        %[[MAP:.*]] = tir.tensor_map {{.*}} box [8, 32] swizzle 128
// CHECK:        %[[TOKEN:.*]] = tir.tensor_load %[[MAP]]
// CHECK-NEXT:   tir.wait %[[TOKEN]]
// CHECK-NEXT:   memref.load
// CHECK-NEXT:   tir.release %[[TOKEN]]
// CHECK:      } else {
// CHECK:        memref.load %arg0
// EXAMPLE: --tir-form-tensor-copies --canonicalize
// EXCERPT: tir\.(tensor|wait|release)
func.func @box(%X: memref<8x32xf32>, %Y: memref<32xf32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c8 = arith.constant 8 : index
  %c32 = arith.constant 32 : index
  tir.for thread_binding "threadIdx.x" %t from %c0 extent %c32 step %c1 {
    %S = tir.alloc() {tir.tensor_load} : memref<8x32xf32, #tir.scope<"shared">>
    tir.for serial %i from %c0 extent %c8 step %c1 {
      %x = memref.load %X[%i, %t] : memref<8x32xf32>
      memref.store %x, %S[%i, %t] : memref<8x32xf32, #tir.scope<"shared">>
    }
    %s = memref.load %S[%c1, %c0] : memref<8x32xf32, #tir.scope<"shared">>
    memref.store %s, %Y[%t] : memref<32xf32>
  }
  return
}

// REMARK: the threads copy `S`: the array's rows are not multiples of 16 bytes
func.func @odd_rows(%X: memref<8x33xf32>, %Y: memref<32xf32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c8 = arith.constant 8 : index
  %c32 = arith.constant 32 : index
  tir.for thread_binding "threadIdx.x" %t from %c0 extent %c32 step %c1 {
    %S = tir.alloc() {tir.tensor_load} : memref<8x32xf32, #tir.scope<"shared">>
    tir.for serial %i from %c0 extent %c8 step %c1 {
      %x = memref.load %X[%i, %t] : memref<8x33xf32>
      memref.store %x, %S[%i, %t] : memref<8x32xf32, #tir.scope<"shared">>
    }
    %s = memref.load %S[%c1, %c0] : memref<8x32xf32, #tir.scope<"shared">>
    memref.store %s, %Y[%t] : memref<32xf32>
  }
  return
}

// REMARK: the threads copy `S`: it is not a box whose rows run along the array's last axis
func.func @transpose(%X: memref<32x8xf32>, %Y: memref<32xf32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c8 = arith.constant 8 : index
  %c32 = arith.constant 32 : index
  tir.for thread_binding "threadIdx.x" %t from %c0 extent %c32 step %c1 {
    %S = tir.alloc() {tir.tensor_load} : memref<8x32xf32, #tir.scope<"shared">>
    tir.for serial %i from %c0 extent %c8 step %c1 {
      %x = memref.load %X[%t, %i] : memref<32x8xf32>
      memref.store %x, %S[%i, %t] : memref<8x32xf32, #tir.scope<"shared">>
    }
    %s = memref.load %S[%c1, %c0] : memref<8x32xf32, #tir.scope<"shared">>
    memref.store %s, %Y[%t] : memref<32xf32>
  }
  return
}
