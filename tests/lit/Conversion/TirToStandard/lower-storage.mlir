// RUN: tir-opt %s --tir-lower-storage | FileCheck %s

// CHECK-LABEL: @flags(%arg0: memref<i8>, %arg1: i1)
// CHECK: tir.alloc() : memref<i8>
// CHECK: arith.extui %arg1 : i1 to i8
// CHECK: %[[BYTE:.*]] = memref.load
// CHECK: arith.cmpi ne, %[[BYTE]], %c0_i8
// EXAMPLE
func.func @flags(%Y: memref<i1, #tir.scope<"shared">>, %flag: i1) {
  %T = tir.alloc() : memref<i1, #tir.scope<"local">>
  memref.store %flag, %T[] : memref<i1, #tir.scope<"local">>
  %t = memref.load %T[] : memref<i1, #tir.scope<"local">>
  memref.store %t, %Y[] : memref<i1, #tir.scope<"shared">>
  return
}
